package manager

import (
	"context"
	"fmt"
	"strconv"

	"github.com/go-logr/logr"
	utilfeature "k8s.io/apiserver/pkg/util/feature"
	"k8s.io/component-base/logs"
	logsapi "k8s.io/component-base/logs/api/v1"
	"k8s.io/klog/v2"
)

// mostVerbosity is the last level before client-go logs bodies, which hold tokens and Secrets.
const mostVerbosity = 7

func (o *options) startLogging(ctx context.Context) error {
	if _, err := logr.FromContext(ctx); err == nil {
		return nil
	}
	asked := o.logging.Verbosity
	o.logging.Verbosity = min(asked, mostVerbosity)
	for i, module := range o.logging.VModule {
		asked = max(asked, module.Verbosity)
		o.logging.VModule[i].Verbosity = min(module.Verbosity, mostVerbosity)
	}
	logs.InitLogs()
	if err := logsapi.ValidateAndApply(o.logging, utilfeature.DefaultFeatureGate); err != nil {
		return fmt.Errorf("logging flags: %w", err)
	}
	if asked > mostVerbosity {
		klog.Background().Info("Verbosity is limited, since more would log tokens and Secrets", "asked", asked, "limit", mostVerbosity)
	}
	return nil
}

// setVerbosity serves /debug/flags/v.
func setVerbosity(text string) (string, error) {
	if level, err := strconv.Atoi(text); err == nil && level > mostVerbosity {
		return "", fmt.Errorf("verbosity %d would log tokens and Secrets: give at most %d", level, mostVerbosity)
	}
	return logs.GlogSetter(text)
}
