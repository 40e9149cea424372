package proxy

import (
	"maps"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"sync"
	"testing"

	"github.com/tropopause/tropopause/internal/localcloud/cloudapi"
)

func TestClientsThatArriveTogetherAreSpread(t *testing.T) {
	const clients = 6
	server := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}))
	defer server.Close()
	health := netip.MustParseAddrPort(server.Listener.Addr().String())
	// No check begins until every client is waiting for one.
	var waiting sync.WaitGroup
	waiting.Add(clients)
	checker := NewChecker(func(string) (netip.Addr, error) {
		waiting.Done()
		waiting.Wait()
		return health.Addr(), nil
	})
	defer checker.Close()
	p := New(health.Addr(), checker)
	p.SetBackends([]string{"a", "b", "c"})
	p.config = cloudapi.BalancerConfig{
		Listeners:   []cloudapi.Listener{{Protocol: cloudapi.TCP, Port: 80, BackendPort: 80}},
		HealthCheck: cloudapi.HealthCheck{Port: health.Port(), Path: "/"},
	}

	chosen := make(chan string)
	for range clients {
		go func() {
			backend, _ := p.choose(t.Context(), port{cloudapi.TCP, 80}, health.Addr(), "", nil)
			chosen <- backend.id
		}()
	}
	got := map[string]int{}
	for range clients {
		got[<-chosen]++
	}
	if want := map[string]int{"a": 2, "b": 2, "c": 2}; !maps.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}
