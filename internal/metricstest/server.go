// Package metricstest serves the resource, custom and external metrics APIs from inside
// a test, on loopback, behind the aggregator of a real API server.
package metricstest

import (
	"crypto/tls"
	"fmt"
	"io"
	"log"
	"net"
	"net/http/httptest"
	"slices"
	"sync"
	"testing"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/discovery"
	"k8s.io/client-go/kubernetes"

	"github.com/tropopause/tropopause/internal/looptest"
	"github.com/tropopause/tropopause/internal/pki"
)

// The APIs that a Server can register.
const (
	Resource  = "metrics.k8s.io/v1beta1"
	Custom    = "custom.metrics.k8s.io/v1beta2"
	OldCustom = "custom.metrics.k8s.io/v1beta1"
	External  = "external.metrics.k8s.io/v1beta1"
)

const serviceName = "metrics"

// Server answers with the values that the test has set.
type Server struct {
	client kubernetes.Interface

	mu     sync.Mutex
	values map[series][]resource.Quantity
}

type series struct{ namespace, subject, metric string }

// Start returns once the API server passes requests for the APIs on. It serves until the test ends.
func Start(t *testing.T, env *looptest.Env, apis ...string) *Server {
	t.Helper()
	s := &Server{client: env.Client, values: map[series][]resource.Quantity{}}
	authority := looptest.Must(pki.OpenAuthority(t.TempDir(), "metrics"))(t)
	pair := looptest.Must(authority.Server(serviceName, serviceName+".default.svc"))(t)
	server := httptest.NewUnstartedServer(s.routes())
	server.TLS = &tls.Config{Certificates: []tls.Certificate{looptest.Must(tls.X509KeyPair(pair.Cert, pair.Key))(t)}}
	server.Config.ErrorLog = log.New(io.Discard, "", 0)
	server.StartTLS()
	t.Cleanup(server.Close)

	// Endpoints may not hold a loopback address, but an external name may be one.
	address := server.Listener.Addr().(*net.TCPAddr)
	looptest.Must(env.Client.CoreV1().Services(metav1.NamespaceDefault).Create(t.Context(), &v1.Service{
		ObjectMeta: metav1.ObjectMeta{Name: serviceName},
		Spec:       v1.ServiceSpec{Type: v1.ServiceTypeExternalName, ExternalName: address.IP.String()},
	}, metav1.CreateOptions{}))(t)
	raw := env.Client.Discovery().RESTClient()
	for _, name := range apis {
		api := looptest.Must(schema.ParseGroupVersion(name))(t)
		looptest.Must(raw.Post().AbsPath("/apis/apiregistration.k8s.io/v1/apiservices").SetHeader("Content-Type", "application/json").Body(encode(object{
			"apiVersion": "apiregistration.k8s.io/v1", "kind": "APIService", "metadata": object{"name": api.Version + "." + api.Group},
			"spec": object{
				"group": api.Group, "version": api.Version, "groupPriorityMinimum": 100, "versionPriority": 100, "caBundle": authority.Cert,
				"service": object{"namespace": metav1.NamespaceDefault, "name": serviceName, "port": address.Port},
			},
		})).DoRaw(t.Context()))(t)
	}
	env.Eventually("the metrics APIs are served", func() error {
		for _, api := range apis {
			if _, err := raw.Get().AbsPath("/apis", api).DoRaw(t.Context()); err != nil {
				return fmt.Errorf("%s: %w", api, err)
			}
		}
		_, lists, err := env.Client.Discovery().ServerGroupsAndResources()
		if err != nil && !discovery.IsGroupDiscoveryFailedError(err) {
			return err
		}
		for _, api := range apis {
			if !slices.ContainsFunc(lists, func(list *metav1.APIResourceList) bool { return list.GroupVersion == api }) {
				return fmt.Errorf("discovery lacks %s", api)
			}
		}
		return nil
	})
	return s
}

// Set gives a metric its values: one, or several for an external metric. With none, the metric is not found.
//
// The subject is "external", "namespace", or a resource and a name, as in "deployments.apps/web".
// "pods/*" stands for the pods that have no entry. Each container uses what its pod's cpu and
// memory say, unless it has an entry such as "pods/web/sidecar". A metric that must be
// asked for with a selector is written as in "queue{shard=a}".
func (s *Server) Set(namespace, subject, metric string, values ...string) {
	quantities := make([]resource.Quantity, len(values))
	for i, value := range values {
		quantities[i] = resource.MustParse(value)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.values[series{namespace, subject, metric}] = quantities
}

// get answers for the first subject that has an entry.
func (s *Server) get(namespace, metric string, subjects ...string) []resource.Quantity {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, subject := range subjects {
		if values, set := s.values[series{namespace, subject, metric}]; set {
			return slices.Clone(values)
		}
	}
	return nil
}
