package specfile

import (
	"encoding/base64"
	"fmt"
	"strings"
	"testing"
)

// wantMistakes also wants no other mistake, and no secret.
func wantMistakes(t *testing.T, err error, want ...string) {
	t.Helper()
	got := fmt.Sprint(err)
	for _, phrase := range want {
		if !strings.Contains(got, phrase) {
			t.Errorf("%q is not in:\n%s", phrase, got)
		}
	}
	if strings.Count(got, "\n")+1 != len(want) || strings.Contains(got, "hunter2") {
		t.Errorf("want %d mistakes and no secret:\n%s", len(want), got)
	}
}

func TestEveryMistakeIsNamed(t *testing.T) {
	old := func(spec string) string { return v1alpha1Header + "spec: {" + spec + "}" }
	pods := func(list string) string { return cluster("networking: {podCIDRs: ["+list+"]}") + group("a", "") }
	hooks := func(list string) string { return cluster("hooks: ["+list+"]") + group("a", "") }
	assets := func(list string) string { return cluster("") + group("a", "fileAssets: ["+list+"]") }
	short := base64.StdEncoding.EncodeToString([]byte("hunter2hunter2hu"))
	for name, test := range map[string]struct {
		file string
		want []string
	}{
		"empty":         {"", []string{"holds no object"}},
		"no type":       {"spec: {}", []string{`add the line "apiVersion: cluster.tropopause.dev/v1alpha2"`, `add the line "kind: Cluster"`}},
		"near type":     {"apiVersion: cluster.tropopause.dev/v1alpha3\nkind: InstanceGrop", []string{`line 1: apiVersion: "cluster.tropopause.dev/v1alpha3" is unknown; did you mean "cluster.tropopause.dev/v1alpha2"?`, `did you mean "InstanceGroup"?`}},
		"old group":     {strings.Replace(groupHeader, "alpha2", "alpha1", 1), []string{"v1alpha1 has no InstanceGroup"}},
		"only groups":   {group("a", ""), []string{"add a Cluster"}},
		"two clusters":  {cluster("") + "---\n" + cluster(""), []string{"line 5: a file describes one cluster, and has a Cluster on line 1"}},
		"two groups":    {cluster("") + group("a", "") + group("a", ""), []string{`also named "a"`}},
		"many objects":  {cluster("") + strings.Repeat(group("a", ""), 5000), []string{"limit of 21 objects"}},
		"large file":    {cluster("") + strings.Repeat("#\n", 1<<19), []string{"limit of 1 MiB"}},
		"large objects": {assets("{path: a, content: " + strings.Repeat("a", 950<<10) + "}"), []string{"the limit is 900"}},
		"fields and values together": {
			cluster("hoks: [], apiServer: {port: 443}") + group("a", "cuont: 2, role: Nod"),
			[]string{`line 3: spec.hoks: unknown field; did you mean "hooks"?`, "line 3: Cluster local: spec.apiServer.port: Invalid value: 443",
				`line 8: spec.cuont: unknown field; did you mean "count"?`, `line 8: InstanceGroup a: spec.role: Invalid value: "Nod": did you mean "Node"?`},
		},

		"v1alpha1 field":  {old("nodes: {cuont: 2}"), []string{`spec.nodes.cuont: unknown field; did you mean "count"?`}},
		"v1alpha1 counts": {old("nodes: {count: 101, controlPlane: -1}"), []string{"spec.nodes.count: Invalid value: 101", "spec.nodes.controlPlane: Invalid value: -1"}},
		"v1alpha1 lists":  {old("nodes: {controlPlane: 1, zones: [a, a, ../b], images: [a.tar]}"), []string{"spec.nodes.zones[1]: Duplicate", "spec.nodes.zones[2]: Invalid", "spec.nodes.images: Forbidden"}},
		"v1alpha1 real":   {old("nodes: {real: true, count: 11}"), []string{"spec.nodes.count: Invalid value: 11: a cluster has at most 10 real nodes"}},

		"names":          {clusterHeader + `metadata: {name: "a\nb"}` + "\n" + group("A_", "") + group("''", "namePrefix: ../x, firstNumber: 0"), []string{"Cluster a?b: metadata.name", "A_: metadata.name: Invalid", "metadata.name: Required", "spec.namePrefix", "spec.firstNumber"}},
		"counts":         {cluster("") + group("a", "role: ControlPlane, count: 4") + group("b", "count: 2000000000") + group("c", "count: 97"), []string{"from 1 to 3", "from 0 to 100", "at most 100 instances, and this makes 101"}},
		"control planes": {cluster("") + group("a", "role: ControlPlane") + group("b", "role: ControlPlane"), []string{"only one group can be the control plane, and a is"}},
		"same instance":  {cluster("") + group("a", "") + group("b", "namePrefix: a, firstNumber: 3"), []string{"the group a also has an instance with this prefix and the number 3"}},
		"node's":         {cluster("") + group("a", "labels: {'a b': c, d: e f, kubernetes.io/hostname: x}, taints: [{key: k, effect: NoShedule}], kubelet: {extraArgs: [--v=2]}"), []string{"labels[a b]", `labels[d]: Invalid value: "e f"`, "from its instance", `did you mean "NoSchedule"?`, "run no kubelet"}},
		"images":         {cluster("") + group("a", "real: true, images: [absent.tar, .]"), []string{`images[0]: Invalid value: "absent.tar": no such file`, `".": not a file`}},
		"managers":       {cluster("cloudManager: {implementation: stock, extraArgs: [hunter2, --token hunter2]}, coreManager: {implementation: none, extraArgs: [--token=hunter2]}"), []string{"use one of: tropopause, none", "extraArgs[0]", "extraArgs[1]", "coreManager.extraArgs: Forbidden"}},
		"reserved flag":  {cluster("apiServer: {extraArgs: [--encryption_provider_config=hunter2]}"), []string{"set spec.encryption"}},
		"version":        {cluster("kubernetesVersion: 1.30"), []string{`Invalid value: "1.30": must be a whole version`}},

		"no CIDR":      {pods("10.244.0.0"), []string{`spec.networking.podCIDRs[0]: Invalid value: "10.244.0.0": must be a CIDR`}},
		"stray bits":   {pods("10.244.1.0/16"), []string{"did you mean 10.244.0.0/16?"}},
		"small range":  {pods("10.244.0.0/23"), []string{"only 2 of the 3 nodes"}},
		"lengths":      {pods("10.244.0.0/25, 'fd00::/40'"), []string{"from /8 to /24", "from /48 to /64"}},
		"overlap":      {pods("10.0.0.0/8"), []string{"must not overlap the pod range 10.0.0.0/8"}},
		"families":     {pods("127.0.0.0/16, 10.2.0.0/16"), []string{"loopback", "the second IPv6"}},
		"three ranges": {pods("a, b, c"), []string{"podCIDRs: Too many: 3"}},
		"huge range":   {pods(strings.Repeat("9", 5000)), []string{`9...": must be a CIDR`}},
		"real ranges":  {cluster("networking: {podCIDRs: [10.0.0.0/12, 'fd00::/56']}") + group("a", "real: true"), []string{"real nodes' own range, 10.0.0.0/16", "IPv4 only"}},

		"key text":          {cluster("encryption: {key: hunter2!}"), []string{"spec.encryption.key: Invalid value: the key is not base64"}},
		"key length":        {cluster("encryption: {key: " + short + "}"), []string{"the key has 16 bytes, not 32"}},
		"two keys":          {cluster("encryption: {key: hunter2, keyFile: a}"), []string{"there is only one key"}},
		"secrets as fields": {cluster("encryption: {hunter2hunter2hunter2=}, bootstrapTokens: [{token: abcdef, abcdef.hunter2hunter2aa}]"), []string{"spec.encryption: unknown field; use one of: key", "spec.bootstrapTokens[0]: unknown field"}},
		"key as its file":   {cluster("encryption: {keyFile: hunter2}"), []string{"keyFile: Invalid value: no such file"}},
		"tokens": {
			cluster("bootstrapTokens: [{token: hunter2}, {token: abcdef.hunter2hunter2aa, ttl: 0s}, {token: abcdef, groups: ['system:masters']}]"),
			[]string{"[0].token: Invalid value: must be 6", `[1].ttl: Invalid value: "0s"`, "[2].groups[0]", `[2]: Duplicate value: "abcdef"`},
		},
		"joins": {
			cluster("bootstrapTokens: [{token: abcdef}]") + group("a", "kubelet: {bootstrapToken: abcdef}") +
				group("b", "real: true, kubelet: {bootstrapToken: abcdef.hunter2hunter2aa}") + group("c", "real: true, role: ControlPlane, kubelet: {bootstrapToken: abcdef}"),
			[]string{"run no kubelet", "the ID alone", "start before the manager"},
		},
		"dashboard": {
			cluster("kubernetesVersion: 1.30.9, cloudManager: {implementation: none}, addons: {dashboard: {enabled: true}}") + group("a", "real: true"),
			[]string{"supported from Kubernetes 1.31, and this cluster has 1.30.9", "implementation is none", "no browser could reach"},
		},

		"hook fields":  {hooks("{name: kubelet, timeout: 2h, roles: [Worker]}, {name: b, command: [x], requires: [kublet], before: [c]}, {name: b, disabled: true}"), []string{"name of a built-in step", "command: Required", "timeout", "roles[0]", `requires[0]: Invalid value: "kublet": there is no such hook or built-in step: did you mean "kubelet"?`, "before[0]", "hooks[2]: Duplicate"}},
		"cycle":        {hooks("{name: a, command: [x], requires: [kubelet]}, {name: b, command: [x], requires: [a], before: [containerd]}"), []string{"a -> b -> containerd -> kubelet -> a"}},
		"own cycle":    {hooks("{name: a, command: [x], before: [a]}"), []string{"cycle, a -> a:"}},
		"absent step":  {hooks("{name: a, command: [x], requires: [etcd]}"), []string{"InstanceGroup a: spec.hooks: Invalid value: the hook a requires etcd, which this group does not run"}},
		"disable none": {cluster("hooks: [{name: tune, command: [x]}]") + group("a", "hooks: [{name: tnue, disabled: true}]"), []string{`no such hook to disable: did you mean "tune"?`}},

		"asset paths":  {assets("{path: ../a}, {path: /a/../../b}, {path: /}, {path: a}, {path: /a/}"), []string{`"../a": cannot leave the instance's root`, `"/a/../../b": cannot leave`, "[2].path: Required", "[4].path: Duplicate"}},
		"asset fields": {assets("{path: a, mode: 4755}, {path: b, contentBase64: hunter2!}, {path: c, content: a, contentBase64: YQ==}, {path: d, template: true, content: '{{'}"), []string{"[0].mode", "is not base64", "only one content", "[3].content: Invalid value: template"}},
		"nested files": {assets("{path: a}, {path: a/b}"), []string{`"/a/b": is below /a, which is a file`}},
		"host's files": {cluster("fileAssets: [{path: /tmp/a}, {path: /etc/a}]") + group("a", "real: true"), []string{`"/tmp/a": is among the host's files`}},
		"templates":    {assets("{path: a, template: true, content: '{{.Cluster.Title}}'}, {path: b, template: true, content: '{{range 99999999999}}xxxxxxxx{{end}}'}"), []string{"/a: template: content:1:10: executing", "/b: an instance's files come to more than the limit"}},
	} {
		t.Run(name, func(t *testing.T) {
			_, err := Decode("cluster.yaml", []byte(test.file)).Onto(nil, "1.34.3")
			if wantMistakes(t, err, test.want...); !strings.HasPrefix(fmt.Sprint(err), "cluster.yaml: ") {
				t.Errorf("the file is not named: %v", err)
			}
		})
	}
}

func TestWhatAClusterCannotChange(t *testing.T) {
	simulated := cluster("kubernetesVersion: 1.33.4") + group("cp", "role: ControlPlane") + group("a", "")
	for name, test := range map[string]struct {
		current, file string
		want          []string
	}{
		"identity":      {simulated, clusterHeader + "metadata: {name: b}\nspec: {networking: {podCIDRs: [10.1.0.0/16], serviceCIDRs: [10.2.0.0/16]}}", []string{"created with local", "podCIDRs", "serviceCIDRs"}},
		"downgrade":     {simulated, cluster("kubernetesVersion: 1.32.9"), []string{"only by 1.33 and 1.34"}},
		"leap":          {simulated, cluster("kubernetesVersion: 1.35.0"), []string{"only by 1.33 and 1.34"}},
		"role":          {simulated, group("cp", "count: 1"), []string{"the group was created with ControlPlane"}},
		"members":       {simulated, group("cp", "role: ControlPlane, namePrefix: b, firstNumber: 2"), []string{"namePrefix", "firstNumber"}},
		"to real":       {simulated, group("b", "real: true"), []string{"created with simulated nodes only"}},
		"from real":     {cluster("") + group("a", "real: true"), group("a", ""), []string{"created with real nodes"}},
		"another group": {cluster("hooks: [{name: h, command: [x]}]") + group("a", "hooks: [{name: h, disabled: true}]"), cluster(""), []string{"the applied InstanceGroup a: spec.hooks[0].name"}},
		"the rest":      {simulated, cluster("kubernetesVersion: 1.34.3, coreManager: {implementation: stock}") + group("cp", "role: ControlPlane, count: 3, zones: [z]"), []string{"<nil>"}},
	} {
		t.Run(name, func(t *testing.T) {
			_, err := Decode("cluster.yaml", []byte(test.file)).Onto(specOf(t, test.current), "")
			wantMistakes(t, err, test.want...)
		})
	}
}
