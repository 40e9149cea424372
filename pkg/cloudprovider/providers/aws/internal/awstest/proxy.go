package awstest

import (
	"cmp"
	"context"
	"net/http"
	"slices"
	"sync"
	"testing"
)

// proxy stands between the SDK and moto.
type proxy struct {
	t       *testing.T
	moto    *moto
	account string
	// policy, unless nil, has every action that the product may call.
	policy  []string
	closing chan struct{}

	// serving makes each call atomic, which moto's own are not. It guards model.
	serving sync.Mutex
	serve   handler
	model   *model

	choosing sync.Mutex

	mu      sync.Mutex
	calls   []Call
	choose  func(Call) *Fault
	allowed []string
}

func newProxy(t *testing.T) *proxy {
	t.Helper()
	server, account, err := newAccount()
	if err != nil {
		t.Fatal(err)
	}
	return &proxy{t: t, moto: server, account: account, closing: make(chan struct{})}
}

func (p *proxy) ServeHTTP(w http.ResponseWriter, in *http.Request) {
	if in.ParseForm() != nil {
		// The caller went away.
		panic(http.ErrAbortHandler)
	}
	r, ok := readRequest(in)
	if !ok {
		p.t.Errorf("%s %s is no call of EC2, ELB or STS", in.Method, in.URL)
		http.NotFound(w, in)
		return
	}
	answer := p.answer(in.Context(), r)
	w.Header().Set("Content-Type", "text/xml")
	w.WriteHeader(answer.status)
	_, _ = w.Write(answer.bytes())
}

func (p *proxy) answer(ctx context.Context, r *request) reply {
	if r.byAdmin() {
		return p.carryOut(r)
	}
	fault := p.admit(r.clone().Call)
	if fault == nil {
		return p.carryOut(r)
	}
	if fault.After {
		p.carryOut(r)
	}
	switch {
	case fault.Hang:
		select {
		case <-ctx.Done():
		case <-p.closing:
		}
		panic(http.ErrAbortHandler)
	case fault.Empty:
		return r.succeed()
	case fault.NoItems:
		listed, _ := listingOf(r.Action)
		return r.succeed(branch(listed.list))
	case fault.Code == "":
		return r.fail("InternalError", "An internal error has occurred.").withStatus(cmp.Or(fault.Status, http.StatusInternalServerError))
	}
	return r.fail(fault.Code, "The call was refused.").withStatus(cmp.Or(fault.Status, http.StatusBadRequest))
}

// admit counts a call, and returns its fault if it is to have one.
func (p *proxy) admit(call Call) *Fault {
	p.choosing.Lock()
	defer p.choosing.Unlock()
	p.mu.Lock()
	p.calls = append(p.calls, call)
	choose, allowed := p.choose, p.allowed
	p.mu.Unlock()

	// A role's trust policy, not the loops', decides who may assume it.
	lacks := func(policy []string) bool {
		return policy != nil && call.service() != "sts" && !slices.Contains(policy, call.iamAction())
	}
	if lacks(p.policy) {
		p.t.Errorf("%s was called, but the loops' IAM policy lacks it", call.iamAction())
	}
	switch {
	case lacks(allowed) && call.service() == "ec2":
		return &Fault{Code: "UnauthorizedOperation", Status: http.StatusForbidden}
	case lacks(allowed):
		return &Fault{Code: "AccessDenied", Status: http.StatusForbidden}
	case choose != nil:
		return choose(call)
	}
	return nil
}

func (p *proxy) carryOut(r *request) reply {
	p.serving.Lock()
	defer p.serving.Unlock()
	return p.serve(r)
}

// forward outlasts its caller, as a call that has reached AWS does.
func (p *proxy) forward(r *request) reply {
	answer, _, err := p.moto.post(context.Background(), p.account, r)
	if err != nil {
		p.t.Errorf("moto did not answer %s: %v", r.Action, cmp.Or(p.moto.process.Err(), err))
		return reply{status: http.StatusBadGateway}
	}
	if answer.status == http.StatusInternalServerError {
		p.t.Logf("moto cannot do %s", r.Params.Encode())
	}
	return answer
}

// adjust changes the added behaviour.
func (c *Cloud) adjust(change func(*model)) {
	c.t.Helper()
	if c.proxy.model == nil {
		c.t.Fatal("a plain Cloud has no added behaviour to adjust")
	}
	c.proxy.serving.Lock()
	defer c.proxy.serving.Unlock()
	change(c.proxy.model)
}
