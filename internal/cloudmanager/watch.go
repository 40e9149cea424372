package cloudmanager

import (
	"context"
	"errors"
	"fmt"
	"time"

	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"
	coreinformers "k8s.io/client-go/informers/core/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/cache"
)

// filePeriod is how often a file is read. A watch on its path would miss a swap of the
// links above it, which is how the kubelet changes a mounted Secret.
const filePeriod = time.Second

var errNoWatch = errors.New("the manager may not list and watch the Secret: apply the output of the rbac command, run with the same flags")

// reading is what a source holds, or why that is not known.
type reading struct {
	config config
	err    error
	// uid is the Secret's, if there is one.
	uid types.UID
}

func (r reading) same(other reading) bool {
	return r.config == other.config && fmt.Sprint(r.err) == fmt.Sprint(other.err)
}

// watch passes on what the source holds, at first and after each change, until ctx ends.
func (s *source) watch(ctx context.Context, client kubernetes.Interface, found func(reading)) {
	if s.inSecret() {
		wait.UntilWithContext(ctx, func(ctx context.Context) { s.watchSecret(ctx, client, found) }, lastRetry)
		return
	}
	var steady steadyReadings
	wait.UntilWithContext(ctx, func(context.Context) {
		var r reading
		if r.config, r.err = s.readFile(); steady.isNew(r) {
			found(r)
		}
	}, filePeriod)
}

// steadyReadings picks those that come twice in a row. The first half of a file that is
// being written may well be valid, and mean something else.
type steadyReadings struct{ last, picked reading }

func (s *steadyReadings) isNew(r reading) bool {
	steady := r.same(s.last)
	s.last = r
	if !steady || r.same(s.picked) {
		return false
	}
	s.picked = r
	return true
}

// watchSecret returns when it is forbidden: only a new informer would tell that this is over.
func (s *source) watchSecret(ctx context.Context, client kubernetes.Interface, found func(reading)) {
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	informer := coreinformers.NewFilteredSecretInformer(client, s.namespace, 0, nil, func(options *metav1.ListOptions) {
		// RBAC lets a right to one name cover a list or a watch only with this selector.
		options.FieldSelector = fields.OneTermEqualSelector(metav1.ObjectNameField, s.secret).String()
		if options.ResourceVersion == "0" {
			// Any version would include those from before the one in use.
			options.ResourceVersion = ""
		}
	})
	changed := func(object any) {
		secret := object.(*v1.Secret)
		r := reading{uid: secret.UID}
		r.config, r.err = s.from(secret)
		found(r)
	}
	// These two fail only on an informer that has been started.
	_, _ = informer.AddEventHandler(cache.ResourceEventHandlerFuncs{
		AddFunc:    changed,
		UpdateFunc: func(_, object any) { changed(object) },
		DeleteFunc: func(any) { found(reading{err: errNoSecret}) },
	})
	_ = informer.SetWatchErrorHandlerWithContext(func(ctx context.Context, reflector *cache.Reflector, err error) {
		if !apierrors.IsForbidden(err) {
			cache.DefaultWatchErrorHandler(ctx, reflector, err)
			return
		}
		found(reading{err: errNoWatch})
		stop()
	})
	informer.RunWithContext(ctx)
}
