package garbagecollector

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/dynamic"

	"github.com/tropopause/tropopause/internal/looptest"
	"github.com/tropopause/tropopause/internal/manager"
)

func TestMain(m *testing.M) { looptest.Main(m) }

func patientFor(d time.Duration) looptest.Command {
	return looptest.Only(func() manager.Controller { return declare(d) })
}

type scene struct {
	*looptest.Env
	t       *testing.T
	dynamic dynamic.Interface
}

func newScene(t *testing.T, env *looptest.Env) *scene {
	return &scene{env, t, looptest.Must(dynamic.NewForConfig(env.Config))(t)}
}

type thing = *unstructured.Unstructured

func draft(apiVersion, kind, namespace, name string, owners ...metav1.OwnerReference) thing {
	o := &unstructured.Unstructured{}
	o.SetAPIVersion(apiVersion)
	o.SetKind(kind)
	o.SetNamespace(namespace)
	o.SetName(name)
	o.SetOwnerReferences(owners)
	return o
}

func ownedBy(o thing) metav1.OwnerReference {
	return metav1.OwnerReference{APIVersion: o.GetAPIVersion(), Kind: o.GetKind(), Name: o.GetName(), UID: o.GetUID()}
}

func blocking(o thing) metav1.OwnerReference {
	reference := ownedBy(o)
	reference.BlockOwnerDeletion = new(true)
	return reference
}

func (s *scene) client(o thing) dynamic.ResourceInterface {
	api := schema.FromAPIVersionAndKind(o.GetAPIVersion(), o.GetKind()).GroupVersion()
	return s.dynamic.Resource(api.WithResource(strings.ToLower(o.GetKind()) + "s")).Namespace(o.GetNamespace())
}

func (s *scene) create(o thing) (created thing) {
	s.t.Helper()
	s.Eventually(o.GetName()+" is accepted", func() (err error) {
		created, err = s.client(o).Create(s.t.Context(), o, metav1.CreateOptions{})
		return err
	})
	return created
}

func (s *scene) configMap(name string, owners ...metav1.OwnerReference) thing {
	return s.create(draft("v1", "ConfigMap", "default", name, owners...))
}

func (s *scene) secret(name string, owners ...metav1.OwnerReference) thing {
	return s.create(draft("v1", "Secret", "default", name, owners...))
}

func (s *scene) get(o thing) (thing, error) {
	return s.client(o).Get(s.t.Context(), o.GetName(), metav1.GetOptions{})
}

func (s *scene) edit(o thing, change func(thing)) {
	s.t.Helper()
	live := looptest.Must(s.get(o))(s.t)
	change(live)
	looptest.Must(s.client(o).Update(s.t.Context(), live, metav1.UpdateOptions{}))(s.t)
}

func (s *scene) setOwners(o thing, owners ...metav1.OwnerReference) {
	s.edit(o, func(o thing) { o.SetOwnerReferences(owners) })
}

func (s *scene) pin(o thing) {
	s.edit(o, func(o thing) { o.SetFinalizers([]string{"example.com/pin"}) })
}

func (s *scene) unpin(o thing) { s.edit(o, func(o thing) { o.SetFinalizers(nil) }) }

func (s *scene) delete(o thing, policy metav1.DeletionPropagation) {
	s.t.Helper()
	s.must(s.client(o).Delete(s.t.Context(), o.GetName(), metav1.DeleteOptions{PropagationPolicy: &policy}))
}

func (s *scene) must(errs ...error) {
	s.t.Helper()
	if err := errors.Join(errs...); err != nil {
		s.t.Fatal(err)
	}
}

func (s *scene) gone(things ...thing) error {
	for _, o := range things {
		if live, err := s.get(o); !apierrors.IsNotFound(err) {
			return errors.Join(err, fmt.Errorf("%s is still there: %v", o.GetName(), live))
		}
	}
	return nil
}

func (s *scene) waitUntilGone(things ...thing) {
	s.t.Helper()
	s.Eventually("the garbage is gone", func() error { return s.gone(things...) })
}

// intact wants an object that is not being deleted, and has just these owners.
func (s *scene) intact(o thing, owners ...string) error {
	live, err := s.get(o)
	if err != nil {
		return err
	}
	var names []string
	for _, reference := range live.GetOwnerReferences() {
		names = append(names, reference.Name)
	}
	if live.GetDeletionTimestamp() != nil || !slices.Equal(names, owners) {
		return fmt.Errorf("%s has the deletion time %v and the owners %q, want none and %q", o.GetName(), live.GetDeletionTimestamp(), names, owners)
	}
	return nil
}

// heldBy wants an object whose deletion waits for just this finalizer.
func (s *scene) heldBy(o thing, finalizer string) error {
	live, err := s.get(o)
	if err == nil && (live.GetDeletionTimestamp() == nil || !slices.Equal(live.GetFinalizers(), []string{finalizer})) {
		err = fmt.Errorf("%s has the deletion time %v and the finalizers %q", o.GetName(), live.GetDeletionTimestamp(), live.GetFinalizers())
	}
	return err
}

func (s *scene) waitForRequest(p *looptest.Process, verb, name string) {
	s.t.Helper()
	s.Eventually("the loop asks to "+verb+" "+name, func() error {
		if !slices.ContainsFunc(p.Requests(), func(r looptest.Request) bool { return r.Verb == verb && r.Name == name }) {
			return errors.New("it has not")
		}
		return nil
	})
}

// waitForSetback waits until a key's last sync gave this reason for not finishing.
func (s *scene) waitForSetback(p *looptest.Process, words string) {
	s.t.Helper()
	s.Eventually("the loop says "+words, func() error {
		if page, err := p.Get("/debug/loops"); !strings.Contains(page, words) {
			return errors.Join(err, errors.New(page))
		}
		return nil
	})
}
