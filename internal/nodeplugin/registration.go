package nodeplugin

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"sync"

	"k8s.io/klog/v2"
	pluginregistration "k8s.io/kubelet/pkg/apis/pluginregistration/v1"
)

var errUnregistered = errors.New("the kubelet has not registered the plugin: check that it runs, and that --kubelet-dir is its --root-dir")

// registration answers the kubelet, which calls every socket in its registry folder when the socket appears, and when
// the kubelet starts.
type registration struct {
	pluginregistration.UnimplementedRegistrationServer
	driverName, endpoint string
	registered           *check
}

func (r *registration) GetInfo(context.Context, *pluginregistration.InfoRequest) (*pluginregistration.PluginInfo, error) {
	return &pluginregistration.PluginInfo{
		Type: pluginregistration.CSIPlugin, Name: r.driverName, Endpoint: r.endpoint, SupportedVersions: []string{"1.0.0"},
	}, nil
}

func (r *registration) NotifyRegistrationStatus(ctx context.Context, status *pluginregistration.RegistrationStatus) (*pluginregistration.RegistrationStatusResponse, error) {
	if status.GetPluginRegistered() {
		klog.FromContext(ctx).Info("Registered with the kubelet")
		r.registered.set(nil)
	} else {
		err := fmt.Errorf("the kubelet refused the plugin: %s", status.GetError())
		klog.FromContext(ctx).Error(err, "Not registered")
		r.registered.set(err)
	}
	return &pluginregistration.RegistrationStatusResponse{}, nil
}

// check is a health endpoint that answers with the last error that it was given.
type check struct {
	mutex sync.Mutex
	err   error
}

func (c *check) set(err error) {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	c.err = err
}

func (c *check) get() error {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	return c.err
}

func (c *check) ServeHTTP(w http.ResponseWriter, _ *http.Request) {
	if err := c.get(); err != nil {
		http.Error(w, err.Error(), http.StatusServiceUnavailable)
		return
	}
	fmt.Fprintln(w, "ok")
}
