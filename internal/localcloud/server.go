package localcloud

import (
	"context"
	"crypto/subtle"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"k8s.io/klog/v2"

	"github.com/tropopause/tropopause/internal/localcloud/cloudapi"
)

const maxRequestBytes = 4 << 20

// handler carries out one operation.
type handler func(ctx context.Context, body []byte) (any, error)

// server authenticates calls, applies faults and hands each to its handler.
type server struct {
	http                      *http.Server
	socket                    string
	faults                    *faults
	providerToken, adminToken string
	handlers, adminHandlers   map[cloudapi.Operation]handler
}

func (c *Cloud) handlers() map[cloudapi.Operation]handler {
	return map[cloudapi.Operation]handler{
		cloudapi.OpGetCloud: answer(c, func(struct{}) (cloudapi.Cloud, error) { return cloudapi.Cloud{Region: c.Region}, nil }),

		cloudapi.OpCreateInstance:   answer(c, c.createInstance),
		cloudapi.OpGetInstance:      answer(c, c.getInstance),
		cloudapi.OpListInstances:    answer(c, c.instances.page),
		cloudapi.OpSetInstanceState: perform(c, c.setInstanceState),

		cloudapi.OpCreateBalancer:    answer(c, c.createBalancer),
		cloudapi.OpGetBalancer:       answer(c, c.getBalancer),
		cloudapi.OpGetBalancerHealth: decode(c.balancerHealth),
		cloudapi.OpListBalancers:     answer(c, c.balancers.page),
		cloudapi.OpConfigureBalancer: perform(c, c.configureBalancer),
		cloudapi.OpSetBackends:       perform(c, c.setBackends),
		cloudapi.OpDeleteBalancer:    perform(c, c.deleteBalancer),

		cloudapi.OpCreateRoute: answer(c, c.createRoute),
		cloudapi.OpGetRoute:    answer(c, c.getRoute),
		cloudapi.OpListRoutes:  answer(c, c.listRoutes),
		cloudapi.OpDeleteRoute: perform(c, c.deleteRoute),

		cloudapi.OpCreateDisk: answer(c, c.createDisk),
		cloudapi.OpGetDisk:    answer(c, c.getDisk),
		cloudapi.OpListDisks:  answer(c, c.disks.page),
		cloudapi.OpAttachDisk: perform(c, c.attachDisk),
		cloudapi.OpDetachDisk: perform(c, c.detachDisk),
		cloudapi.OpGrowDisk:   answer(c, c.growDisk),
		cloudapi.OpTagDisk:    perform(c, c.tagDisk),
		cloudapi.OpDeleteDisk: perform(c, c.deleteDisk),
	}
}

func (s *server) faultHandlers() map[cloudapi.Operation]handler {
	var operations []string
	for operation := range s.handlers {
		operations = append(operations, string(operation))
	}
	slices.Sort(operations)
	return map[cloudapi.Operation]handler{
		cloudapi.OpAddFault: decode(func(_ context.Context, fault cloudapi.Fault) (struct{}, error) {
			return struct{}{}, s.faults.add(fault, operations)
		}),
		cloudapi.OpClearFaults: func(context.Context, []byte) (any, error) {
			s.faults.clear()
			return struct{}{}, nil
		},
		cloudapi.OpGetCalls: func(context.Context, []byte) (any, error) {
			return s.faults.counts(), nil
		},
	}
}

func decode[In, Out any](fn func(context.Context, In) (Out, error)) handler {
	return func(ctx context.Context, body []byte) (any, error) {
		var request In
		if err := json.Unmarshal(body, &request); err != nil {
			return nil, cloudapi.Errorf(cloudapi.Invalid, "the request is unreadable: %v", err)
		}
		return fn(ctx, request)
	}
}

// answer runs fn as a transaction.
func answer[In, Out any](c *Cloud, fn func(In) (Out, error)) handler {
	return decode(func(_ context.Context, request In) (Out, error) {
		return transact(c, func() (Out, error) { return fn(request) })
	})
}

// perform is answer for an operation that has no result.
func perform[In any](c *Cloud, fn func(In) error) handler {
	return answer(c, func(request In) (struct{}, error) { return struct{}{}, fn(request) })
}

func (c *Cloud) serve(ctx context.Context) (err error) {
	s := &server{socket: filepath.Join(c.dir, socketFile), faults: c.faults, handlers: c.handlers()}
	s.adminHandlers = s.faultHandlers()
	s.http = &http.Server{Handler: s, ReadHeaderTimeout: time.Minute}
	if s.providerToken, err = readToken(filepath.Join(c.dir, providerTokenFile)); err != nil {
		return err
	}
	if s.adminToken, err = readToken(filepath.Join(c.dir, adminTokenFile)); err != nil {
		return err
	}
	// We hold the folder's lock, so a socket there is that of a killed daemon.
	if err := s.removeSocket(); err != nil {
		return err
	}
	listener, err := cloudapi.Listen(s.socket)
	if err != nil {
		return fmt.Errorf("listening on %s: %w", s.socket, err)
	}
	c.closers = append(c.closers, s)
	go func() {
		if err := s.http.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
			klog.FromContext(ctx).Error(err, "The local cloud stopped answering", "socket", s.socket)
		}
	}()
	return nil
}

func (s *server) removeSocket() error {
	if err := os.Remove(s.socket); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}

func (s *server) Close() error {
	return errors.Join(s.http.Close(), s.removeSocket())
}

func (s *server) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	r.Body = http.MaxBytesReader(w, r.Body, maxRequestBytes)
	result, err := s.dispatch(r)
	reply, status := cloudapi.Reply[any]{Result: &result}, http.StatusOK
	if err != nil {
		refusal, ok := errors.AsType[*cloudapi.Error](err)
		if !ok {
			refusal = cloudapi.Errorf(cloudapi.Internal, "%v", err)
		}
		reply, status = cloudapi.Reply[any]{Error: refusal}, statusOf(refusal.Code)
	}
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	// This fails only if the caller has gone.
	_ = json.NewEncoder(w).Encode(reply)
}

func (s *server) dispatch(r *http.Request) (any, error) {
	admin := bears(r, s.adminToken)
	if !admin && !bears(r, s.providerToken) {
		return nil, cloudapi.Errorf(cloudapi.Unauthorized, "the local cloud rejected the token; use the token file from its own folder")
	}
	operation := cloudapi.Operation(strings.TrimPrefix(r.URL.Path, "/v1/"))
	handle, ok := s.adminHandlers[operation]
	if ok && !admin {
		return nil, cloudapi.Errorf(cloudapi.Unauthorized, "%s needs the administrator's token", operation)
	}
	if !ok {
		handle = s.handlers[operation]
	}
	if handle == nil || r.Method != http.MethodPost {
		return nil, cloudapi.Errorf(cloudapi.Invalid, "the local cloud has no operation %s %q", r.Method, r.URL.Path)
	}
	// Only once the body is read does the context end with the connection.
	body, err := io.ReadAll(r.Body)
	if err != nil {
		return nil, cloudapi.Errorf(cloudapi.Invalid, "reading the request: %v", err)
	}
	var fate fate
	if !admin {
		fate = s.faults.meet(operation)
	}
	if err := fate.admit(r.Context()); err != nil {
		return nil, err
	}
	result, err := handle(r.Context(), body)
	switch {
	case fate.lostReply != nil:
		return nil, fate.lostReply
	case err == nil && fate.lag > 0:
		return hideYoung(result, fate.lag)
	}
	return result, err
}

func bears(r *http.Request, token string) bool {
	return subtle.ConstantTimeCompare([]byte(r.Header.Get("Authorization")), []byte("Bearer "+token)) == 1
}

func statusOf(code cloudapi.Code) int {
	switch code {
	case cloudapi.Invalid:
		return http.StatusBadRequest
	case cloudapi.Unauthorized:
		return http.StatusUnauthorized
	case cloudapi.NotFound:
		return http.StatusNotFound
	case cloudapi.Throttled:
		return http.StatusTooManyRequests
	case cloudapi.Internal:
		return http.StatusInternalServerError
	}
	return http.StatusConflict
}
