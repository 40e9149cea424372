package differential

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/dynamic"

	"github.com/tropopause/tropopause/internal/looptest"
)

// run plays one scenario in both clusters, in step.
//
// Its methods name an object as Kind/name, and take YAML in flow style less the
// outer braces. In both, $NS is the scenario's namespace, @ starts the name of an
// object that has none, and uid(Kind/name) is that object's UID.
type run struct {
	scenario
	t        *testing.T
	clusters [2]*cluster

	releases []func()
	// byHand has the UIDs of what the scenario itself deleted.
	byHand map[string]bool
	// expected is what was last waited for.
	expected []expectation
	// reported has the differences that have failed the test. The scenario goes on, to find more.
	reported []string
	// shown names the differences by design that the scenario has shown.
	shown []string
}

var uidCall = regexp.MustCompile(`uid\(([^)]+)\)`)

func (r *run) expand(c *cluster, s string) string {
	s = strings.NewReplacer("$NS", r.name, "@", r.name+separator).Replace(s)
	return uidCall.ReplaceAllStringFunc(s, func(call string) string {
		return text(r.find(c, uidCall.FindStringSubmatch(call)[1]), "metadata.uid")
	})
}

func (r *run) parse(c *cluster, layers ...string) object {
	merged := object{}
	for _, layer := range layers {
		merge(merged, parse(r.expand(c, layer)))
	}
	return merged
}

// find returns the first object that matches a pattern.
func (r *run) find(c *cluster, pattern string) object {
	r.t.Helper()
	objects := c.historyOf(r.name).end()
	for _, ref := range slices.Sorted(maps.Keys(objects)) {
		if matches(r.expand(c, pattern), ref) {
			return objects[ref]
		}
	}
	r.t.Fatalf("under %s there is no %s", c.manager(), pattern)
	return nil
}

func (r *run) client(c *cluster, o object) dynamic.ResourceInterface {
	k := kinds()[text(o, "kind")]
	if k.namespaced {
		return c.objects.Resource(k.groupVersionResource()).Namespace(cmp.Or(text(o, "metadata.namespace"), r.name))
	}
	return c.objects.Resource(k.groupVersionResource())
}

func (r *run) eventually(check func() error) {
	r.t.Helper()
	deadline := time.After(*patience)
	for pause := 2 * time.Millisecond; ; pause = min(2*pause, 50*time.Millisecond) {
		err := check()
		if err == nil {
			return
		}
		select {
		case <-deadline:
			r.t.Fatal(err)
		case <-time.After(pause):
		}
	}
}

// awaitRecord keeps a later expectation from being met by the state before a write.
func (r *run) awaitRecord(c *cluster, written object) {
	r.t.Helper()
	r.eventually(func() error {
		if !c.hasSeen(written) {
			return fmt.Errorf("the watch has not shown %s", refOf(written))
		}
		return nil
	})
}

func (r *run) create(ref string, layers ...string) {
	r.t.Helper()
	kind, name := splitRef(ref)
	identity := fmt.Sprintf("apiVersion: %s, kind: %s, metadata: {name: %s}", kinds()[kind].apiVersion, kind, name)
	for _, c := range r.clusters {
		o := r.parse(c, append([]string{identity}, layers...)...)
		// Admission refuses for as long as its own caches of quotas and namespaces lag.
		r.eventually(func() error {
			created, err := r.client(c, o).Create(r.t.Context(), wrap(o), metav1.CreateOptions{})
			if apierrors.IsForbidden(err) || apierrors.IsConflict(err) {
				return err
			}
			r.awaitRecord(c, looptest.Must(created, err)(r.t).Object)
			return nil
		})
	}
}

// patch sends a merge patch to the first object that matches.
func (r *run) patch(pattern, patch string, subresource ...string) {
	r.t.Helper()
	for _, c := range r.clusters {
		o, body := r.find(c, pattern), looptest.Must(json.Marshal(r.parse(c, patch)))(r.t)
		patched, err := r.client(c, o).Patch(r.t.Context(), wrap(o).GetName(), types.MergePatchType, body, metav1.PatchOptions{}, subresource...)
		r.awaitRecord(c, looptest.Must(patched, err)(r.t).Object)
	}
}

func (r *run) delete(pattern string) {
	r.t.Helper()
	r.deleteWith(metav1.DeletePropagationBackground, pattern)
}

func (r *run) deleteWith(policy metav1.DeletionPropagation, pattern string) {
	r.t.Helper()
	for _, c := range r.clusters {
		o := r.find(c, pattern)
		uid := text(o, "metadata.uid")
		r.byHand[uid] = true
		if err := r.client(c, o).Delete(r.t.Context(), wrap(o).GetName(), metav1.DeleteOptions{PropagationPolicy: &policy}); err != nil {
			r.t.Fatal(err)
		}
		r.eventually(func() error {
			if now := c.historyOf(r.name).end()[refOf(o)]; text(now, "metadata.uid") == uid && !isDeleted(now) {
				return fmt.Errorf("the watch has not shown the deletion of %s", refOf(o))
			}
			return nil
		})
	}
}

// hold keeps the pods with this name or image unready, until release.
func (r *run) hold(nameOrImage string) {
	for _, c := range r.clusters {
		r.releases = append(r.releases, c.kubelets.Hold(r.podsWith(nameOrImage)))
	}
}

// linger keeps the pods with this name or image terminating, until release.
func (r *run) linger(nameOrImage string) {
	for _, c := range r.clusters {
		r.releases = append(r.releases, c.kubelets.Linger(r.podsWith(nameOrImage)))
	}
}

func (r *run) podsWith(nameOrImage string) func(*v1.Pod) bool {
	return func(pod *v1.Pod) bool {
		return pod.Namespace == r.name && (pod.Name == nameOrImage || pod.Spec.Containers[0].Image == nameOrImage)
	}
}

func (r *run) release() {
	for _, release := range r.releases {
		release()
	}
	r.releases = nil
}

func (r *run) powerOff(node string) {
	for _, c := range r.clusters {
		c.kubelets.PowerOff(r.expand(c, node))
	}
}
