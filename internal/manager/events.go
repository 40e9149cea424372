package manager

import (
	"context"
	"sync/atomic"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/kubernetes/scheme"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/tools/record"
	"k8s.io/klog/v2"
)

// recorder counts a loop's events on their way to the API server.
type recorder struct {
	next  record.EventRecorder
	count *atomic.Int64
}

func newRecorder(ctx context.Context, client kubernetes.Interface, source string, count *atomic.Int64) record.EventRecorder {
	if source == "" {
		// The zero value discards events.
		return &record.FakeRecorder{}
	}
	broadcaster := record.NewBroadcaster(record.WithContext(ctx), record.WithCorrelatorOptions(record.CorrelatorOptions{
		// By default all of an object's events share one allowance, so a run of
		// failures would silence the event that says they are over.
		SpamKeyFunc: func(e *v1.Event) string {
			return e.InvolvedObject.Namespace + "/" + e.InvolvedObject.Name + "/" + string(e.InvolvedObject.UID) + "/" + e.Reason
		},
	}))
	broadcaster.StartRecordingToSink(&corev1client.EventSinkImpl{Interface: client.CoreV1().Events("")})
	next := broadcaster.NewRecorder(scheme.Scheme, v1.EventSource{Component: source}).WithLogger(klog.FromContext(ctx))
	return &recorder{next: next, count: count}
}

func (r *recorder) Event(object runtime.Object, eventType, reason, message string) {
	r.AnnotatedEventf(object, nil, eventType, reason, "%s", message)
}

func (r *recorder) Eventf(object runtime.Object, eventType, reason, format string, args ...any) {
	r.AnnotatedEventf(object, nil, eventType, reason, format, args...)
}

func (r *recorder) AnnotatedEventf(object runtime.Object, annotations map[string]string, eventType, reason, format string, args ...any) {
	r.count.Add(1)
	r.next.AnnotatedEventf(object, annotations, eventType, reason, format, args...)
}
