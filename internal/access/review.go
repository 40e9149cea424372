package access

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	authenticationv1 "k8s.io/api/authentication/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apiserver/pkg/endpoints/request"
	"k8s.io/klog/v2"
)

// reviewInterval spaces rounds of reviews, which bounds the load that a missing
// role or a stream of admission refusals can cause.
const reviewInterval = time.Second

type need struct {
	loops    []string
	reviewed bool   // the authorizer has answered at least once
	doubted  bool   // a review is due
	refusal  string // why the permission is withheld; empty while it is granted
}

// Need records that a loop depends on these permissions, and has each checked.
func (i *Identity) Need(loop string, permissions []Permission) {
	i.mu.Lock()
	defer i.mu.Unlock()
	for _, p := range permissions {
		n := i.needs[p]
		if n == nil {
			n = &need{}
			i.needs[p] = n
		}
		if !slices.Contains(n.loops, loop) {
			n.loops = append(n.loops, loop)
			// Start afresh, so that a standing denial is logged for this loop too.
			n.reviewed, n.doubted, n.refusal = false, true, ""
		}
	}
	i.startReviews()
}

// Check returns an error, one line for each permission, while the loop lacks any
// that it needs.
func (i *Identity) Check(loop string) error {
	i.mu.Lock()
	defer i.mu.Unlock()
	var lines []string
	for p, n := range i.needs {
		switch {
		case !slices.Contains(n.loops, loop):
		case n.refusal != "":
			lines = append(lines, i.explain(loop, p, n.refusal))
		case !n.reviewed:
			lines = append(lines, "waiting for the API server to confirm permissions")
		}
	}
	if len(lines) == 0 {
		return nil
	}
	slices.Sort(lines)
	return errors.New(strings.Join(slices.Compact(lines), "\n"))
}

// Refused asks now, and describes the first permission that is withheld. No answer is no refusal.
func (i *Identity) Refused(ctx context.Context, loop string, permissions []Permission) error {
	for _, p := range permissions {
		if refusal, _ := i.ask(ctx, p); refusal != "" {
			i.learnUsername(ctx)
			i.mu.Lock()
			defer i.mu.Unlock()
			return errors.New(i.explain(loop, p, refusal))
		}
	}
	return nil
}

func (i *Identity) explain(loop string, p Permission, refusal string) string {
	return fmt.Sprintf("%s, as %s, may not %s %s: %s; %s", loop, i.displayName(), p.Verb, p.target(), refusal, i.remedy)
}

func (i *Identity) displayName() string { return cmp.Or(i.username, "the manager's own user") }

func (i *Identity) doubt(refused *request.RequestInfo) {
	i.mu.Lock()
	defer i.mu.Unlock()
	for p, n := range i.needs {
		if p.covers(refused) {
			n.doubted = true
			i.startReviews()
		}
	}
}

func (i *Identity) startReviews() {
	select {
	case i.wake <- struct{}{}:
	default:
	}
}

// reviewDoubts asks nothing while all is well.
func (i *Identity) reviewDoubts(ctx context.Context) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-i.wake:
		}
		granted := true
		for _, p := range i.takeDoubts() {
			granted = i.review(ctx, p) && granted
		}
		if granted {
			continue
		}
		select {
		case <-ctx.Done():
			return
		case <-time.After(reviewInterval):
		}
	}
}

func (i *Identity) takeDoubts() []Permission {
	i.mu.Lock()
	defer i.mu.Unlock()
	var doubts []Permission
	for p, n := range i.needs {
		if n.doubted {
			n.doubted = false
			doubts = append(doubts, p)
		}
	}
	return doubts
}

// review reports whether this was the permission's first review and it passed.
func (i *Identity) review(ctx context.Context, p Permission) bool {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	refusal, err := i.ask(ctx, p)
	if refusal != "" {
		i.learnUsername(ctx)
	}

	i.mu.Lock()
	defer i.mu.Unlock()
	n := i.needs[p]
	if err != nil || refusal != "" {
		n.doubted = true
		i.startReviews()
	}
	if err != nil {
		klog.FromContext(ctx).V(2).Info("Could not review a permission", "verb", p.Verb, "resource", p.target(), "err", err)
		return false
	}
	if refusal != n.refusal {
		i.logChange(klog.FromContext(ctx), n.loops, p, refusal)
	}
	first := !n.reviewed
	n.reviewed, n.refusal = true, refusal
	return first && refusal == ""
}

// ask returns why the permission is withheld, or nothing if it is not.
func (i *Identity) ask(ctx context.Context, p Permission) (string, error) {
	answer, err := i.reviewer.AuthorizationV1().SelfSubjectAccessReviews().Create(ctx, p.Review(), metav1.CreateOptions{})
	switch {
	case tokenRefused(err):
		failure, _ := errors.AsType[*tokenError](err)
		return failure.message, nil
	case apierrors.IsForbidden(err):
		// This cluster lets nobody review their own access. Refused requests are still logged.
		return "", nil
	case err != nil:
		return "", err
	case answer.Status.Allowed:
		return "", nil
	}
	return cmp.Or(answer.Status.Reason, answer.Status.EvaluationError, "no role grants it"), nil
}

func (i *Identity) learnUsername(ctx context.Context) {
	i.mu.Lock()
	known := i.username != ""
	i.mu.Unlock()
	if known {
		return
	}
	self, err := i.reviewer.AuthenticationV1().SelfSubjectReviews().Create(ctx, &authenticationv1.SelfSubjectReview{}, metav1.CreateOptions{})
	if err != nil {
		return
	}
	i.mu.Lock()
	defer i.mu.Unlock()
	i.username = self.Status.UserInfo.Username
}

func (i *Identity) logChange(logger klog.Logger, loops []string, p Permission, refusal string) {
	for _, loop := range loops {
		logger := logger.WithValues("controller", loop, "account", i.displayName(), "verb", p.Verb, "resource", p.target())
		if refusal == "" {
			logger.Info("Permission restored")
		} else {
			logger.Error(errors.New(i.explain(loop, p, refusal)), "Permission denied")
		}
	}
}
