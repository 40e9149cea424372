package e2esuite

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	cloudapi "k8s.io/cloud-provider/api"
)

// The checks themselves run on a cluster in test/suite.

func TestBadInputGetsOneLineAndReachesNoCluster(t *testing.T) {
	dir := t.TempDir()
	empty := filepath.Join(dir, "empty")
	if err := os.WriteFile(empty, nil, 0o600); err != nil {
		t.Fatal(err)
	}
	for want, args := range map[string][]string{
		"--kubeconfig is required":      {"run", "--kubeconfig="},
		"no such file":                  {"run", "--kubeconfig=" + filepath.Join(dir, "missing")},
		"has no current context":        {"run"},
		`did you mean "nodes/routed"`:   {"run", "--only=nodes/routd"},
		"--skip leaves no check":        {"run", "--only=nodes/kept", "--skip=nodes"},
		"--timeout is 0s":               {"run", "--timeout=0"},
		"--cleanup-timeout is -1s":      {"cleanup", "--cleanup-timeout=-1s"},
		"--parallel is 0":               {"run", "--parallel=0"},
		"--first-port is 65530":         {"run", "--first-port=65530"},
		"--volume-size is 0":            {"run", "--volume-size=0"},
		"is not a list of labels":       {"run", "--node-selector=a in (b)"},
		"--service-annotation number 2": {"run", "--service-annotation=a=b", "--service-annotation=c"},
		"--junit: open":                 {"run", "--junit=" + dir},
		"--victim-node is required":     {"run", "--delete-instance=true {node}"},
		"--victim-node has no command":  {"run", "--victim-node=a"},
		"go together":                   {"run", "--victim-node=a", "--stop-instance=true"},
		"no shell runs it":              {"run", "--delete-instance=true {node} && true"},
		"{name} stands for nothing":     {"run", "--delete-instance=true {name}"},
		"write a JSON array":            {"run", `--delete-instance=["true", 1]`},
		"it is empty":                   {"run", "--delete-instance=[]"},
		"executable file not found":     {"run", "--delete-instance=no-such-program"},
		`"a,b=c" is not a run`:          {"cleanup", "a,b=c"},
		"--all takes no RUN":            {"cleanup", "--all", "abcd1234"},
		`unknown command "x"`:           {"run", "x"},
	} {
		var stdout, stderr strings.Builder
		code := Execute(slices.Insert(args, 1, "--kubeconfig="+empty), &stdout, &stderr)
		if got := stderr.String(); code != 2 || stdout.Len() > 0 || !strings.Contains(got, want) || strings.Count(got, "\n") != 1 {
			t.Errorf("%q gives %d and %q, want 2 and one line with %q", args, code, got, want)
		}
	}
}

func TestANodesValuesStayOneArgumentEach(t *testing.T) {
	var command instanceCommand
	if err := command.Set("true --id={providerID} {instanceID} {node}"); err != nil {
		t.Fatal(err)
	}
	node := &v1.Node{ObjectMeta: metav1.ObjectMeta{Name: "a"}, Spec: v1.NodeSpec{ProviderID: "c:///z/i 1;{node}"}}
	got, err := command.argumentsFor(node)
	if want := []string{"--id=c:///z/i 1;{node}", "i 1;{node}", "a"}; err != nil || !slices.Equal(got, want) {
		t.Errorf("got %q and %v, want %q", got, err, want)
	}
	node.Spec.ProviderID = "c:///z/--all"
	if got, err := command.argumentsFor(node); err == nil {
		t.Errorf("a provider ID became a flag: %q", got)
	}
}

func TestEachFlawOfANodeIsNamed(t *testing.T) {
	sound := func(name string) v1.Node {
		return v1.Node{
			ObjectMeta: metav1.ObjectMeta{Name: name, Labels: map[string]string{v1.LabelTopologyZone: "z"}},
			Spec:       v1.NodeSpec{ProviderID: "c://" + name, PodCIDRs: []string{"10.0.0.0/24"}},
			Status: v1.NodeStatus{
				Addresses:  []v1.NodeAddress{{Type: v1.NodeHostName, Address: name}, {Type: v1.NodeInternalIP, Address: "10.1.0.1"}},
				Conditions: []v1.NodeCondition{{Type: v1.NodeNetworkUnavailable, Status: v1.ConditionFalse, Message: "why"}},
			},
		}
	}
	for want, spoil := range map[string]func(*v1.Node){
		"":                           func(*v1.Node) {},
		"b has no provider ID":       func(n *v1.Node) { n.Spec.ProviderID = "" },
		"b has the provider ID of a": func(n *v1.Node) { n.Spec.ProviderID = "c://a" },
		"b lacks the label " + v1.LabelTopologyZone: func(n *v1.Node) { n.Labels = nil },
		"b has no IP address":                       func(n *v1.Node) { n.Status.Addresses = n.Status.Addresses[:1] },
		"b has no pod range":                        func(n *v1.Node) { n.Spec.PodCIDRs = nil },
		"b has no NetworkUnavailable condition":     func(n *v1.Node) { n.Status.Conditions = nil },
		"b has NetworkUnavailable=True: why":        func(n *v1.Node) { n.Status.Conditions[0].Status = v1.ConditionTrue },
	} {
		nodes := []v1.Node{sound("a"), sound("b")}
		spoil(&nodes[1])
		if got := strings.Join(append(uninitialised(nodes), unrouted(nodes)...), "; "); got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
	zoneless := []v1.Node{sound("a"), sound("b")}
	zoneless[0].Labels, zoneless[1].Labels = nil, nil
	if got := uninitialised(zoneless); len(got) > 0 {
		t.Errorf("on a cloud that has no zones, got %q", got)
	}
}

func TestOnlyACloudManagersChangesToAForeignNodeCount(t *testing.T) {
	taint := func(key string) func(*v1.Node) {
		return func(n *v1.Node) { n.Spec.Taints = append(n.Spec.Taints, v1.Taint{Key: key}) }
	}
	network := func(status v1.ConditionStatus) func(*v1.Node) {
		return func(n *v1.Node) {
			n.Status.Conditions = append(n.Status.Conditions, v1.NodeCondition{Type: v1.NodeNetworkUnavailable, Status: status})
		}
	}
	for want, change := range map[string]func(*v1.Node){
		// The stock route loop says of every Node that it cannot route that it has no route.
		"":                         func(n *v1.Node) { taint(v1.TaintNodeUnreachable)(n); network(v1.ConditionTrue)(n) },
		"was tainted as shut down": taint(cloudapi.TaintNodeShutdown),
		"was initialised":          func(n *v1.Node) { n.Spec.Taints = n.Spec.Taints[:1] },
		"was given addresses":      func(n *v1.Node) { n.Status.Addresses = []v1.NodeAddress{{}} },
		"was given a zone":         func(n *v1.Node) { n.Labels[v1.LabelTopologyZone] = "z" },
		"was marked as routed":     network(v1.ConditionFalse),
	} {
		before := (&trial{suite: &suite{}}).foreignNode("new")
		after := before.DeepCopy()
		change(after)
		if got := cloudChange(before, after); got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}
