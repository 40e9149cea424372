package daemonset

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	appsv1 "k8s.io/api/apps/v1"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/apimachinery/pkg/util/sets"
	"pgregory.net/rapid"

	"github.com/tropopause/tropopause/internal/proptest"
	"github.com/tropopause/tropopause/internal/workload"
)

func tainted(key string, effect v1.TaintEffect) func(*v1.Node) {
	return func(n *v1.Node) { n.Spec.Taints = append(n.Spec.Taints, v1.Taint{Key: key, Effect: effect}) }
}

func TestWhichNodesSuitATemplate(t *testing.T) {
	zone := func(name string) *v1.Affinity {
		return &v1.Affinity{NodeAffinity: &v1.NodeAffinity{RequiredDuringSchedulingIgnoredDuringExecution: &v1.NodeSelector{
			NodeSelectorTerms: []v1.NodeSelectorTerm{{MatchExpressions: []v1.NodeSelectorRequirement{{Key: "zone", Operator: v1.NodeSelectorOpIn, Values: []string{name}}}}},
		}}}
	}
	for name, c := range map[string]struct {
		spec   v1.PodSpec
		taints string
		want   fit
	}{
		"its name":         {v1.PodSpec{NodeName: "n"}, "", wanted},
		"another name":     {v1.PodSpec{NodeName: "m"}, "", unfit},
		"both match":       {v1.PodSpec{NodeSelector: map[string]string{"zone": "a"}, Affinity: zone("a")}, "", wanted},
		"selector differs": {v1.PodSpec{NodeSelector: map[string]string{"zone": "b"}, Affinity: zone("a")}, "", unfit},
		"affinity differs": {v1.PodSpec{Affinity: zone("b")}, "", unfit},
		"preference":       {v1.PodSpec{}, "x:PreferNoSchedule", wanted},
		"NoSchedule":       {v1.PodSpec{}, "x:NoSchedule", closed},
		"NoExecute":        {v1.PodSpec{}, "x:NoSchedule y:NoExecute", unfit},
		"tolerated":        {v1.PodSpec{Tolerations: []v1.Toleration{{Operator: v1.TolerationOpExists}}}, "x:NoSchedule y:NoExecute", wanted},
		"not ready":        {v1.PodSpec{}, "*not-ready:NoSchedule *not-ready:NoExecute *unreachable:NoExecute", closed},
		"under pressure":   {v1.PodSpec{}, "*disk-pressure:NoSchedule *memory-pressure:NoSchedule *pid-pressure:NoSchedule *unschedulable:NoSchedule", wanted},
		"no network":       {v1.PodSpec{}, "*network-unavailable:NoSchedule", closed},
		"host network":     {v1.PodSpec{HostNetwork: true}, "*network-unavailable:NoSchedule", wanted},
	} {
		node := &v1.Node{ObjectMeta: metav1.ObjectMeta{Name: "n", Labels: map[string]string{"zone": "a"}}}
		for taint := range strings.FieldsSeq(strings.ReplaceAll(c.taints, "*", "node.kubernetes.io/")) {
			key, effect, _ := strings.Cut(taint, ":")
			tainted(key, v1.TaintEffect(effect))(node)
		}
		if p := placementOf(&c.spec); p.on(node) != c.want {
			t.Errorf("%s: got fit %d, want %d", name, p.on(node), c.want)
		}
	}
}

func rolling(unavailable, surge string) appsv1.DaemonSetUpdateStrategy {
	return appsv1.DaemonSetUpdateStrategy{Type: appsv1.RollingUpdateDaemonSetStrategyType, RollingUpdate: &appsv1.RollingUpdateDaemonSet{
		MaxUnavailable: new(intstr.Parse(unavailable)), MaxSurge: new(intstr.Parse(surge)),
	}}
}

// sketchedPod is old (o) or new (n), and available if that is a capital. It may then be
// ready but not yet available (r), terminating (t), failed (f) or unscheduled (u).
func sketchedPod(node, name, sketch string) *v1.Pod {
	pod := &v1.Pod{ObjectMeta: metav1.ObjectMeta{Name: name, Labels: map[string]string{appsv1.ControllerRevisionHashLabelKey: strings.ToLower(sketch[:1])}}}
	pin(&pod.Spec, node)
	if !strings.Contains(sketch, "u") {
		pod.Spec.NodeName = node
	}
	if strings.ContainsAny(sketch, "ON") {
		makeReady(pod, 1)
	}
	if strings.Contains(sketch, "r") {
		makeReady(pod, 95)
	}
	if strings.Contains(sketch, "t") {
		pod.DeletionTimestamp = &metav1.Time{}
	}
	if strings.Contains(sketch, "f") {
		pod.Status.Phase = v1.PodFailed
	}
	return pod
}

func makeReady(pod *v1.Pod, since int64) {
	pod.Status.Conditions = []v1.PodCondition{{Type: v1.PodReady, Status: v1.ConditionTrue, LastTransitionTime: metav1.Unix(since, 0)}}
}

// sketchedCluster has the nodes a, b and so on, divided by bars. One may be closed (-), unfit (!) or gone (?).
func sketchedCluster(sketch string) (nodes []*v1.Node, pods []*v1.Pod) {
	for i, site := range strings.Split(sketch, "|") {
		node := &v1.Node{ObjectMeta: metav1.ObjectMeta{Name: string(rune('a' + i))}}
		if strings.Contains(site, "-") {
			tainted("x", v1.TaintEffectNoSchedule)(node)
		}
		if strings.Contains(site, "!") {
			tainted("x", v1.TaintEffectNoExecute)(node)
		}
		if !strings.Contains(site, "?") {
			nodes = append(nodes, node)
		}
		for j, pod := range strings.Fields(strings.Trim(site, " -!?")) {
			pods = append(pods, sketchedPod(node.Name, fmt.Sprint(node.Name, j+1), pod))
		}
	}
	return nodes, pods
}

func surveyOf(strategy appsv1.DaemonSetUpdateStrategy, nodes []*v1.Node, pods []*v1.Pod) *survey {
	set := &appsv1.DaemonSet{Spec: appsv1.DaemonSetSpec{UpdateStrategy: strategy, MinReadySeconds: 10}}
	return newSurvey(set, sets.New("n"), nodes, pods, time.Unix(100, 0))
}

func (p plan) String() string {
	var steps []string
	for _, node := range p.create {
		steps = append(steps, "+"+node)
	}
	for mark, pods := range map[string][]*v1.Pod{"-": p.delete, "~": p.finished} {
		for _, pod := range pods {
			steps = append(steps, mark+pod.Name)
		}
	}
	slices.Sort(steps)
	return strings.Join(steps, " ")
}

func TestPlans(t *testing.T) {
	onDelete := appsv1.DaemonSetUpdateStrategy{Type: appsv1.OnDeleteDaemonSetStrategyType}
	for name, c := range map[string]struct {
		strategy      appsv1.DaemonSetUpdateStrategy
		cluster, want string
	}{
		"gaps are filled on wanted nodes":            {onDelete, " | - | ! | O | o", "+a"},
		"only an unfit node loses its pod":           {onDelete, "- O | ! O Ot", "-b1"},
		"a pod must stop before the next starts":     {onDelete, "Nt | ntf | nf", "+b ~c1"},
		"the best duplicate stays":                   {onDelete, "O N | n N | nu n", "-a2 -b1 -c1"},
		"only unbound pods go with their node":       {onDelete, "? nu | ? N", "-a1"},
		"a percentage rounds up":                     {rolling("30%", "0"), "O | O | O | O", "-a1 -b1"},
		"every unavailable node counts":              {rolling("5", "0"), " | Nt | nr | o | O | O", "+a -d1 -e1"},
		"broken old pods go whatever the allowance":  {rolling("1", "0"), "o | o | O", "-a1 -b1"},
		"a closed node is not waited for":            {rolling("1", "0"), "- n | - O | O", "-b1"},
		"a surge starts beside the old pod":          {rolling("0", "30%"), "O | O | O | O", "+a +b"},
		"the old pod stays until it is relieved":     {rolling("0", "1"), "O nr | O N | O", "-b1"},
		"a broken old pod is relieved at once":       {rolling("0", "1"), "O n | o | o n", "+b -c1"},
		"a failed new pod still uses the surge":      {rolling("0", "1"), "O nf | O", "~a2"},
		"an abandoned surge is cleared":              {rolling("0", "1"), "o O", "+a -a1"},
		"a closed node gets no surge, as with stock": {rolling("0", "1"), "- O | O", "+b -a1"},
	} {
		nodes, pods := sketchedCluster(c.cluster)
		if got := surveyOf(c.strategy, nodes, pods).decide().String(); got != c.want {
			t.Errorf("%s: got %q, want %q", name, got, c.want)
		}
	}
}

func TestStatusCountsNodes(t *testing.T) {
	nodes, pods := sketchedCluster(" | N | nr | O N | o | - N | ! N | ! | ? N")
	got, recheck := surveyOf(rolling("0", "1"), nodes, pods).status()
	want := appsv1.DaemonSetStatus{
		DesiredNumberScheduled: 5, CurrentNumberScheduled: 4, NumberReady: 3, NumberAvailable: 2, NumberUnavailable: 3,
		UpdatedNumberScheduled: 2, NumberMisscheduled: 2,
	}
	if diff := cmp.Diff(want, got); diff != "" || recheck != 5*time.Second {
		t.Errorf("recheck in %s, want 5s; (-want +got):\n%s", recheck, diff)
	}
}

func TestEveryRolloutEndsAndKeepsItsLimits(t *testing.T) {
	proptest.Check(t, func(t *rapid.T) {
		site := rapid.SampledFrom([]string{"", "O", "O", "O", "o", "or", "N", "n", "Ot", "of", "nf", "O n", "o O", "N N"})
		nodes, pods := sketchedCluster(strings.Join(rapid.SliceOfN(site, 1, 8).Draw(t, "sites"), "|"))
		limit, surging := rapid.IntRange(1, 3).Draw(t, "limit"), rapid.Bool().Draw(t, "surging")
		strategy := rolling(fmt.Sprint(limit), "0")
		if surging {
			strategy = rolling("0", fmt.Sprint(limit))
		}
		measure := func() (unserved, doubled int) {
			s := surveyOf(strategy, nodes, pods)
			for _, site := range s.sites {
				active := only(site.pods, workload.Active)
				serving := only(active, s.available)
				if len(serving) == 0 {
					unserved++
				} else if !slices.ContainsFunc(serving, s.updated) && slices.ContainsFunc(active, s.updated) {
					doubled++
				}
			}
			return unserved, doubled
		}
		for step := 0; ; step++ {
			unserved, doubled := measure()
			p := surveyOf(strategy, nodes, pods).decide()
			for _, pod := range slices.Concat(p.delete, p.finished) {
				pod.DeletionTimestamp = &metav1.Time{}
			}
			for _, node := range p.create {
				pods = append(pods, sketchedPod(node, fmt.Sprint(node, "-", step), "n"))
			}
			if u, d := measure(); u > unserved && (surging || u > limit) || d > max(doubled, limit) || step > 200 {
				t.Fatalf("step %d, %q, took unserved nodes from %d to %d and surging ones from %d to %d", step, p, unserved, u, doubled, d)
			}
			s := surveyOf(strategy, nodes, pods)
			busy := only(pods, func(pod *v1.Pod) bool { return pod.DeletionTimestamp != nil || s.updated(pod) && !s.available(pod) })
			if len(busy) == 0 && p.String() == "" {
				break
			} else if len(busy) == 0 {
				continue
			}
			if next := busy[rapid.IntRange(0, len(busy)-1).Draw(t, "next")]; next.DeletionTimestamp != nil {
				pods = only(pods, func(pod *v1.Pod) bool { return pod != next })
			} else {
				makeReady(next, 1)
			}
		}
		if status, _ := surveyOf(strategy, nodes, pods).status(); len(pods) != len(nodes) || int(status.UpdatedNumberScheduled) != len(nodes) {
			t.Fatalf("it stopped with %d pods and %+v", len(pods), status)
		}
	})
}

func TestAPodThatAdmissionMovedOrRelabelledIsSpoiled(t *testing.T) {
	for admitted, want := range map[*v1.Pod]string{
		sketchedPod("a", "bound", "n"):       "",
		sketchedPod("b", "moved", "nu"):      "it is no longer meant for its node",
		sketchedPod("a", "relabelled", "ou"): "it has lost its label controller-revision-hash",
	} {
		if got := spoiled(sketchedPod("a", "sent", "nu"), admitted); got != want {
			t.Errorf("%s: got %q, want %q", admitted.Name, got, want)
		}
	}
}
