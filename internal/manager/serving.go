package manager

import (
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"net/http"
	"runtime"
	"time"

	"k8s.io/apiserver/pkg/server"
	"k8s.io/apiserver/pkg/server/mux"
	"k8s.io/apiserver/pkg/server/routes"
	"k8s.io/component-base/metrics/legacyregistry"
	"k8s.io/component-base/metrics/prometheus/slis"
	cmapp "k8s.io/controller-manager/app"

	"github.com/tropopause/tropopause/internal/loopstatus"
)

// listen claims the port before anything slower or louder happens.
func (o *options) listen() error {
	// With no certificate, ApplyTo only opens the listener.
	bare := *o.serving
	bare.ServerCert.CertKey.CertFile, bare.ServerCert.CertKey.KeyFile, bare.SNICertKeys = "", "", nil
	var info *server.SecureServingInfo
	if err := bare.ApplyTo(&info); err != nil {
		if bare.Listener == nil {
			return fmt.Errorf("--secure-port %d: %w; choose another port, or 0 to serve nothing", o.serving.BindPort, err)
		}
		return errors.Join(err, bare.Listener.Close())
	}
	o.serving.Listener = bare.Listener
	return nil
}

// serve starts the HTTPS server, unless --secure-port is 0.
func (r *runner) serve(stopping <-chan struct{}) (stop func(), err error) {
	o := r.options
	if o.serving.Listener == nil {
		return func() {}, nil
	}
	if err := o.serving.MaybeDefaultWithSelfSignedCerts("localhost", nil, []net.IP{net.IPv4(127, 0, 0, 1)}); err != nil {
		return nil, fmt.Errorf("making a serving certificate (see --cert-dir): %w", err)
	}
	var (
		serving        *server.SecureServingInfo
		authentication server.AuthenticationInfo
		authorization  server.AuthorizationInfo
	)
	if err := o.serving.ApplyTo(&serving); err != nil {
		return nil, fmt.Errorf("--tls-cert-file and --tls-private-key-file: %w", err)
	}
	if err := o.authentication.ApplyTo(&authentication, serving, nil); err != nil {
		return nil, fmt.Errorf("--authentication-kubeconfig: %w", err)
	}
	if err := o.authorization.ApplyTo(&authorization); err != nil {
		return nil, fmt.Errorf("--authorization-kubeconfig: %w", err)
	}
	handler := cmapp.BuildHandlerChain(r.routes(stopping), &authorization, &authentication)
	shutDown := make(chan struct{})
	_, closed, err := serving.Serve(handler, time.Second, shutDown)
	if err != nil {
		return nil, err
	}
	return func() {
		close(shutDown)
		<-closed
	}, nil
}

func (r *runner) routes(stopping <-chan struct{}) http.Handler {
	m := mux.NewPathRecorderMux(r.options.manager.Name)
	for name, checks := range map[string]func() []check{
		"healthz": r.liveness,
		"livez":   r.liveness,
		"readyz":  func() []check { return r.readiness(stopping) },
	} {
		handler := healthHandler(name, checks)
		m.Handle("/"+name, handler)
		m.HandlePrefix("/"+name+"/", handler)
	}
	m.Handle("/metrics", legacyregistry.Handler())
	slis.SLIMetrics{}.Install(m)
	m.Handle("/configz", jsonHandler(func() any {
		return map[string]any{r.options.manager.Name: r.options.effective()}
	}))
	m.Handle("/debug/loops", jsonHandler(func() any {
		loops := []loopstatus.Loop{}
		for _, s := range r.slots {
			loops = append(loops, s.status())
		}
		return loops
	}))
	if debugging := r.options.generic.Debugging; debugging.EnableProfiling {
		routes.Profiling{}.Install(m)
		routes.DebugFlags{}.Install(m, "v", routes.StringFlagPutHandler(setVerbosity))
		if debugging.EnableContentionProfiling {
			runtime.SetBlockProfileRate(1)
		}
	}
	return m
}

func jsonHandler(content func() any) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		w.Header().Set("X-Content-Type-Options", "nosniff")
		encoder := json.NewEncoder(w)
		encoder.SetIndent("", "  ")
		// An error means that the client has gone.
		_ = encoder.Encode(content())
	}
}
