//go:build realnodes

package command

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
)

// site serves each worker's file asset. Its server ignores SIGTERM, and so goes on
// answering while the nodes learn that it is to go.
const site = `
apiVersion: apps/v1
kind: Deployment
metadata: {name: site}
spec:
  replicas: 2
  selector: {matchLabels: {app: site}}
  template:
    metadata: {labels: {app: site}}
    spec:
      terminationGracePeriodSeconds: 10
      affinity:
        podAntiAffinity:
          requiredDuringSchedulingIgnoredDuringExecution: [{topologyKey: kubernetes.io/hostname, labelSelector: {matchLabels: {app: site}}}]
      containers:
        - name: site
          image: localhost/tropopause/busybox:local
          args: [sh, -c, "echo serving; exec busybox httpd -f -p 8080 -h /site"]
          readinessProbe: {httpGet: {port: 8080}, periodSeconds: 1, timeoutSeconds: 30}
          volumeMounts: [{name: site, mountPath: /site}]
      volumes: [{name: site, hostPath: {path: /etc/site}}]
---
apiVersion: v1
kind: Service
metadata: {name: site}
spec: {type: LoadBalancer, selector: {app: site}, ports: [{port: 8080}]}
`

type instance struct{ Name, Status, Address, Root string }

func (u user) instances() (all []instance) {
	u.t.Helper()
	check(u.t, json.Unmarshal([]byte(u.succeeds("get", "instances", "-o", "json")), &all))
	return all
}

func (u user) kubectlApply(objects string) {
	u.t.Helper()
	u.eventually(func() error {
		apply := u.command("exec", "kubectl", "apply", "-f", "-")
		apply.Stdin = strings.NewReader(objects)
		if output, err := apply.CombinedOutput(); err != nil {
			return fmt.Errorf("%w: %s", err, output)
		}
		return nil
	})
}

func (u user) probeArgs(args ...string) []string {
	self, err := os.Executable()
	check(u.t, err)
	return append([]string{"exec", "--", self, asProbe}, args...)
}

func testExample(u user, bin string) {
	t := u.t
	const example = "../../../examples/cluster-real.yaml"
	t.Cleanup(func() { u.succeeds("delete", "-f", example) })
	u.wantMatch(u.succeeds("apply", "--bin-dir", bin, "-f", example), `^cluster/real created\ninstancegroup/control-plane created\ninstancegroup/worker created$`)
	all := u.instances()
	for _, worker := range all[1:] {
		u.wantMatch(u.succeeds("exec", "--node", worker.Name, "cat", "/run/boot"), `\Aprepare Hello from real\nlist-images 2\nannounce node/`+worker.Name+`\n\z`)
	}
	if logs, _ := filepath.Glob(filepath.Join(u.dir, "logs", "*", "hook-*")); len(logs) != 6 {
		t.Errorf("want three hooks on each worker, and none on the control plane: %q", logs)
	}
	u.refused(u.command("exec", "--node", "control-plane-1", "true"), "simulated")

	t.Log("The kubelets have joined with the token, and our manager has signed for them")
	u.wantMatch(u.succeeds("exec", "kubectl", "get", "csr", "--no-headers"), `\A(.*kube-apiserver-client-kubelet +system:bootstrap:worker .* Approved,Issued\n){2}\z`)
	if strings.Contains(read(filepath.Join(u.dir, "output.log")), "stock") {
		t.Error("a stock manager runs")
	}

	t.Log("The kubelet lets in the API server's certificate, which is good for nothing else")
	kubelet, certificate := "https://"+all[1].Address+":10250/pods", filepath.Join(u.dir, "control-plane", "pki", "kube-apiserver-kubelet-client")
	u.wantMatch(u.succeeds(u.probeArgs(kubelet)...), `^401 `)
	u.wantMatch(u.succeeds(u.probeArgs(kubelet, certificate)...), `^200 `)
	u.wantMatch(u.succeeds(u.probeArgs("https://127.0.0.1:6443/api/v1/nodes", certificate)...), `^401 `)
	u.kubectlApply(site)
	u.succeeds("exec", "--", "kubectl", "rollout", "status", "deployment/site", "--timeout", patience.String())
	u.wantMatch(u.succeeds("exec", "kubectl", "logs", "deployment/site"), `^serving$`)
	u.wantMatch(u.succeeds("exec", "--", "kubectl", "exec", "deployment/site", "--", "busybox", "cat", "/site/index.html"), `^Hello from real$`)
	// A pod reaches the API's balancer by the Service's address.
	u.succeeds("exec", "--", "kubectl", "exec", "deployment/site", "--", "busybox", "nc", "-w", "60", "10.96.0.1", "443", "-e", "busybox", "true")

	t.Log("The workers are replaced while their balancer answers")
	u.wantMatch(u.succeeds("apply", "--bin-dir", bin, "-f", example), `\A(\S+ unchanged\n){3}\z`)
	edited := filepath.Join(t.TempDir(), "cluster.yaml")
	check(t, os.WriteFile(edited, []byte(strings.Replace(read(example), "Hello", "Bye", 1)+"\n"), 0o600))
	u.succeeds("apply", "--bin-dir", bin, "-f", edited)
	if got := u.instances(); fmt.Sprint(got[0].Status, got[1].Status, got[2].Status) != "UpToDateNeedsUpdateNeedsUpdate" {
		t.Fatalf("the instances are %v", got)
	}
	var url string
	u.eventually(func() error {
		url = "http://" + u.succeeds("exec", "--", "kubectl", "get", "service", "site", "-o", "jsonpath={.status.loadBalancer.ingress[0].ip}") + ":8080/"
		// Each worker in turn is given a connection.
		for range 2 {
			if outcome := u.succeeds(u.probeArgs(url)...); !strings.HasPrefix(outcome, "200 ") {
				return errors.New(outcome)
			}
		}
		return nil
	})
	u.kubectlApply(noDrivers)
	var outcomes bytes.Buffer
	asking := u.command(u.probeArgs(url)...)
	asking.Stdout = &outcomes
	input, err := asking.StdinPipe()
	check(t, err)
	check(t, asking.Start())
	u.wantMatch(u.succeeds("rolling-update"), `\A(Draining.*\nReplacing.*\n.* is ready\n){2}instance/worker-1 replaced\ninstance/worker-2 replaced\n\z`)
	check(t, errors.Join(input.Close(), asking.Wait()))
	if want := "200 \"Hello from real\\n\" <nil>\n200 \"Bye from real\\n\" <nil>\n"; outcomes.String() != want {
		t.Errorf("the balancer gave:\n%s", &outcomes)
	}

	t.Log("The new kubelets have refused the node plugin, which must ask again")
	for _, worker := range []string{"worker-1", "worker-2"} {
		u.eventually(func() error {
			if log := read(filepath.Join(u.dir, "logs", worker, "volume-node-plugin.log")); !strings.Contains(log, "no drivers today") {
				return fmt.Errorf("the plugin on %s was not refused:\n%s", worker, log)
			}
			return nil
		})
	}
	u.succeeds("exec", "kubectl", "delete", "validatingadmissionpolicybinding", "no-drivers")
	u.drainAStatefulSet()
}

// noDrivers fails a plugin's registration, as the CSINode of an earlier Node or a slow API server may.
const noDrivers = `
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: no-drivers}
spec:
  matchConstraints:
    resourceRules: [{apiGroups: [storage.k8s.io], apiVersions: [v1], resources: [csinodes], operations: [CREATE, UPDATE]}]
  validations:
    - {expression: "!has(object.spec.drivers) || object.spec.drivers == null || size(object.spec.drivers) == 0", message: no drivers today}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: no-drivers}
spec: {policyName: no-drivers, validationActions: [Deny]}
`

// ledger has each pod note, on its claim, every node on which it starts.
const ledger = `
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: ledger}
spec:
  replicas: 2
  podManagementPolicy: Parallel
  selector: {matchLabels: {app: ledger}}
  template:
    metadata: {labels: {app: ledger}}
    spec:
      terminationGracePeriodSeconds: 1
      containers:
        - name: ledger
          image: localhost/tropopause/busybox:local
          env: [{name: NODE, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}]
          args: [sh, -c, "echo $NODE >>/data/nodes; busybox touch /ready; exec busybox sleep 3600"]
          readinessProbe: {exec: {command: [busybox, test, -e, /ready]}, periodSeconds: 1, timeoutSeconds: 30}
          volumeMounts: [{name: data, mountPath: /data}]
  volumeClaimTemplates:
    - metadata: {name: data}
      spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 64Mi}}}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {name: ledger}
spec: {maxUnavailable: 1, selector: {matchLabels: {app: ledger}}}
`

// drainAStatefulSet begins with both pods on one node, so that the budget must hold one back.
func (u user) drainAStatefulSet() {
	u.t.Log("A StatefulSet keeps its data through a drain, within its budget")
	kubectl := func(args string) string {
		return u.succeeds(append([]string{"exec", "--", "kubectl"}, strings.Fields(args)...)...)
	}
	defer func() {
		if u.t.Failed() {
			state, err := u.command("exec", "--", "kubectl", "get", "nodes,csinodes,pods,pvc,volumeattachments,events", "-A", "-o", "wide").CombinedOutput()
			u.t.Logf("%s%v", state, err)
		}
	}()
	awaitBoth := func() {
		u.eventually(func() error {
			if status := kubectl("get pdb ledger -o jsonpath={.status.currentHealthy},{.status.disruptionsAllowed}"); status != "2,1" {
				return errors.New("the budget's healthy pods and disruptions are " + status)
			}
			return nil
		})
	}
	kubectl("cordon worker-2")
	u.kubectlApply(ledger)
	awaitBoth()
	kubectl("uncordon worker-2")
	u.wantMatch(kubectl("drain worker-1 --pod-selector app=ledger --timeout "+patience.String()), `ledger-\d.*would violate the pod's disruption budget`)
	awaitBoth()
	for _, pod := range []string{"ledger-0", "ledger-1"} {
		u.wantMatch(kubectl("exec "+pod+" -- busybox cat /data/nodes"), `\Aworker-1\nworker-2\n\z`)
	}
}
