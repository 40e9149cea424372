package dashboard

import (
	"bytes"
	"compress/gzip"
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"sync"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	v1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/utils/clock"
)

const (
	// idleTimeout is how long the caches outlive the last request.
	idleTimeout = 10 * time.Minute
	// snapshotLifetime bounds the work, however many people are looking.
	snapshotLifetime = time.Second
	// Most of a cluster's events are about these, and no cloud loop's are.
	eventSelector = "involvedObject.kind!=Pod,involvedObject.kind!=ReplicaSet,involvedObject.kind!=Job"
)

// observer watches the cluster only while someone is looking.
type observer struct {
	lifetime context.Context
	client   kubernetes.Interface
	subject  Subject
	clock    clock.WithDelayedExecution

	mu sync.Mutex
	// session is nil while nobody is.
	session *session
}

type session struct {
	stop context.CancelFunc
	idle clock.Timer

	nodes       *mirror[*v1.Node]
	services    *mirror[*v1.Service]
	claims      *mirror[*v1.PersistentVolumeClaim]
	volumes     *mirror[*v1.PersistentVolume]
	attachments *mirror[*storagev1.VolumeAttachment]
	events      *mirror[*v1.Event]

	// These are the last answer that cost a request, and its time.
	last    *encoded
	lastErr error
	lastAt  time.Time
}

// encoded is a snapshot as it is sent. Replicas that see the same have the same tag.
type encoded struct {
	tag           string
	plain, zipped []byte
}

func newObserver(lifetime context.Context, client kubernetes.Interface, subject Subject, clock clock.WithDelayedExecution) *observer {
	return &observer{lifetime: lifetime, client: client, subject: subject, clock: clock}
}

func (o *observer) latest() (*encoded, error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.session == nil {
		o.session = o.startSession()
	}
	s := o.session
	s.idle.Reset(idleTimeout)
	if o.clock.Since(s.lastAt) < snapshotLifetime {
		return s.last, s.lastErr
	}

	var p progress
	seen := objects{
		nodes: s.nodes.read(&p), services: s.services.read(&p), events: s.events.read(&p),
		claims: s.claims.read(&p), volumes: s.volumes.read(&p), attachments: s.attachments.read(&p),
	}
	// Part of a cluster would pass for a healthy one.
	if p.loading && len(p.failures) > 0 {
		return nil, errors.New(strings.Join(p.failures, "\n"))
	} else if p.loading {
		return nil, stillReading()
	}
	s.last, s.lastErr = o.build(seen, p, s.last)
	s.lastAt = o.clock.Now()
	return s.last, s.lastErr
}

func (o *observer) build(seen objects, p progress, last *encoded) (*encoded, error) {
	if seen.lease, seen.leaseErr = o.readLease(); seen.leaseErr != nil {
		p.failures = append(p.failures, fmt.Sprintf("Reading the lease: %v", seen.leaseErr))
	}
	// With no failure to show beside them, old objects would pass for current ones.
	if p.behind && len(p.failures) == 0 {
		return nil, stillReading()
	}
	view := describe(o.subject, seen, o.clock.Now())
	view.Stale = p.failures
	return encode(view, last)
}

func stillReading() error { return &refusal{http.StatusAccepted, "Reading the cluster."} }

func (o *observer) startSession() *session {
	ctx, stop := context.WithCancel(o.lifetime)
	core, keep := o.client.CoreV1(), newTrimmer(o.subject)
	s := &session{
		stop:        stop,
		nodes:       startMirror(ctx, "nodes", core.Nodes(), "", keep.node),
		services:    startMirror(ctx, "services", core.Services(""), "", keep.service),
		claims:      startMirror(ctx, "claims", core.PersistentVolumeClaims(""), "", keep.claim),
		volumes:     startMirror(ctx, "volumes", core.PersistentVolumes(), "", keep.volume),
		attachments: startMirror(ctx, "attachments", o.client.StorageV1().VolumeAttachments(), "", keep.attachment),
		events:      startMirror(ctx, "events", core.Events(""), eventSelector, keep.event),
	}
	s.idle = o.clock.AfterFunc(idleTimeout, func() {
		o.mu.Lock()
		defer o.mu.Unlock()
		if s.stop(); o.session == s {
			o.session = nil
		}
	})
	return s
}

// readLease asks each time, which also shows that the API server still answers.
func (o *observer) readLease() (*coordinationv1.Lease, error) {
	name := o.subject.Lease
	if name.Name == "" {
		return nil, nil
	}
	ctx, cancel := context.WithTimeout(o.lifetime, requestTimeout)
	defer cancel()
	lease, err := o.client.CoordinationV1().Leases(name.Namespace).Get(ctx, name.Name, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return nil, nil
	}
	return lease, err
}

// encode compresses only what differs from the last one, which may be nil.
func encode(view snapshot, last *encoded) (*encoded, error) {
	plain, err := json.Marshal(view)
	if err != nil {
		return nil, err
	}
	if last != nil && bytes.Equal(plain, last.plain) {
		return last, nil
	}
	var zipped bytes.Buffer
	zipper := gzip.NewWriter(&zipped)
	_, err = zipper.Write(plain)
	if err := errors.Join(err, zipper.Close()); err != nil {
		return nil, err
	}
	return &encoded{tag: fmt.Sprintf(`W/"%x"`, sha256.Sum256(plain)), plain: plain, zipped: zipped.Bytes()}, nil
}
