package cloudmanager

import (
	"context"
	"strings"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/klog/v2"

	"github.com/tropopause/tropopause/internal/metric"
	"github.com/tropopause/tropopause/pkg/cloudprovider"
)

const (
	reloadTimeout = time.Minute
	// A refused text is offered again, since a file that it names may be on its way.
	firstRetry, lastRetry = time.Second, 30 * time.Second
)

var (
	reloadsTotal = metric.CounterVec("tropopause_cloud_config_reloads_total",
		"Changes to the provider's configuration, by result.", "result")
	configStale = metric.Gauge("tropopause_cloud_config_stale",
		"1 while an earlier configuration is in use because the present one is refused or cannot be read.")

	registerMetrics = metric.Registrar(reloadsTotal, configStale)
)

// reloader hands a provider each change of its configuration.
type reloader struct {
	source   *source
	client   kubernetes.Interface
	declared Provider
	provider cloudprovider.ConfigReloader
	log      klog.Logger

	inUse config
	// refused is the last refusal that was reported, until there is none.
	refused *reading
}

func (r *reloader) run(ctx context.Context) {
	registerMetrics()
	configStale.Set(0)
	readings := make(chan reading)
	go r.source.watch(ctx, r.client, func(found reading) {
		select {
		case readings <- found:
		case <-ctx.Done():
		}
	})
	var latest reading
	var retry <-chan time.Time
	for delay := firstRetry; ; {
		select {
		case <-ctx.Done():
			return
		case latest = <-readings:
			delay = firstRetry
		case <-retry:
			delay = min(2*delay, lastRetry)
		}
		if retry = nil; !r.take(ctx, latest) && latest.err == nil {
			retry = time.After(delay)
		}
	}
}

// take reports whether the reading is now in use.
func (r *reloader) take(ctx context.Context, found reading) bool {
	changed := found.config != r.inUse
	if found.err == nil && changed {
		found.err = r.offer(ctx, found.config)
	}
	switch {
	case ctx.Err() != nil:
	case found.err != nil:
		r.refuse(ctx, found)
	case changed:
		r.inUse, r.refused = found.config, nil
		r.accept(ctx, found)
	case r.refused != nil:
		r.refused = nil
		configStale.Set(0)
		r.log.Info("The configuration is again the one in use")
	}
	return found.err == nil
}

func (r *reloader) offer(ctx context.Context, next config) error {
	ctx, cancel := context.WithTimeout(klog.NewContext(ctx, r.log), reloadTimeout)
	defer cancel()
	return contain(func() error {
		return r.provider.ReloadConfig(ctx, cloudprovider.ConfigChange{Config: next.reader(), CredentialsOnly: !r.source.reloadAll})
	})
}

func (r *reloader) accept(ctx context.Context, found reading) {
	report, _ := found.config.check(r.declared) // The provider has had the last word.
	logWarnings(r.log, report)
	message := "Reloaded the configuration"
	if !r.source.reloadAll {
		message = "Reloaded the credentials; other settings need a restart or --enable-dynamic-reloading"
	}
	configStale.Set(0)
	reloadsTotal.WithLabelValues("accepted").Inc()
	r.log.Info(message)
	r.event(ctx, found, v1.EventTypeNormal, "CloudConfigReloaded", message)
}

func (r *reloader) refuse(ctx context.Context, found reading) {
	if r.refused != nil && r.refused.same(found) {
		return
	}
	r.refused = &found
	const message = "Keeping the last good configuration"
	configStale.Set(1)
	reloadsTotal.WithLabelValues("refused").Inc()
	r.log.Error(found.err, message)
	r.event(ctx, found, v1.EventTypeWarning, "CloudConfigRefused", message+": "+strings.ReplaceAll(found.err.Error(), "\n", "; "))
}

// event is for a Secret: a file has no object to show it on.
func (r *reloader) event(ctx context.Context, found reading, eventType, reason, message string) {
	s := r.source
	if !s.inSecret() {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, secretTimeout)
	defer cancel()
	now := metav1.Now()
	_, err := r.client.CoreV1().Events(s.namespace).Create(ctx, &v1.Event{
		ObjectMeta:     metav1.ObjectMeta{GenerateName: "cloud-config-"},
		InvolvedObject: v1.ObjectReference{APIVersion: "v1", Kind: "Secret", Namespace: s.namespace, Name: s.secret, UID: found.uid},
		Source:         v1.EventSource{Component: managerName},
		Type:           eventType, Reason: reason, Message: message,
		FirstTimestamp: now, LastTimestamp: now, Count: 1,
	}, metav1.CreateOptions{})
	if err != nil {
		r.log.Info("Could not record an event on the Secret", "reason", reason, "err", err)
	}
}
