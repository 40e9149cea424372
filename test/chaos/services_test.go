package chaos

import (
	"fmt"
	"slices"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/tropopause/tropopause/internal/looptest"
)

// service is a Service that a user wants.
type service struct {
	name     string
	balanced bool
}

func (w *world) addService() *service {
	s := &service{name: w.newName("service"), balanced: true}
	w.note("create %s", s.name)
	w.referee.wantBalancer(w.AddService(s.name).Name, true)
	w.services = append(w.services, s)
	return s
}

func (w *world) someService() *service {
	if len(w.services) == 0 {
		return w.addService()
	}
	return pick(w, w.services)
}

func (w *world) editService(s *service) {
	port := 18000 + w.random.IntN(1000)
	w.note("move %s to port %d", s.name, port)
	w.patchService(s, fmt.Sprintf(`{"spec":{"ports":[{"name":"web","port":%d}]}}`, port))
}

func (w *world) changeType(s *service) {
	s.balanced = !s.balanced
	kind := v1.ServiceTypeClusterIP
	if s.balanced {
		kind = v1.ServiceTypeLoadBalancer
	}
	w.note("make %s a %s", s.name, kind)
	// Once it was unwanted, its deletion may be under way when it is wanted again.
	w.referee.wantBalancer(s.name, false)
	w.patchService(s, fmt.Sprintf(`{"spec":{"type":%q}}`, kind))
}

func (w *world) patchService(s *service, patch string) {
	looptest.Must(w.Client.CoreV1().Services(namespace).Patch(w.t.Context(), s.name, types.MergePatchType, []byte(patch), metav1.PatchOptions{}))(w.t)
}

func (w *world) deleteService(s *service) {
	w.note("delete %s", s.name)
	w.referee.wantBalancer(s.name, false)
	w.DeleteService(s.name)
	w.services = slices.DeleteFunc(w.services, func(other *service) bool { return other == s })
}
