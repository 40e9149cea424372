package manager

import (
	"testing"

	"k8s.io/klog/v2"
)

func TestTheEndpointRefusesAVerbosityThatLogsBodies(t *testing.T) {
	defer klog.CaptureState().Restore()
	for text, accepted := range map[string]bool{"7": true, "8": false, "+010": false, "8\n": false} {
		if _, err := setVerbosity(text); (err == nil) != accepted || klog.V(8).Enabled() {
			t.Errorf("%q gave %v", text, err)
		}
	}
}
