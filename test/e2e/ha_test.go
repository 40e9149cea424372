package e2e

import (
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	appsv1 "k8s.io/api/apps/v1"
	authenticationv1 "k8s.io/api/authentication/v1"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
)

const haWorkers = "web-1 web-2 batch-1"

// ha is the cluster of examples/cluster-ha.yaml, and that file as it has been edited.
type ha struct {
	*machine
	text string
}

func (h *ha) edit(old, replacement string) string {
	h.t.Helper()
	if !strings.Contains(h.text, old) {
		h.t.Fatalf("the example has no %q", old)
	}
	h.text = strings.Replace(h.text, old, replacement, 1)
	return h.file(h.text)
}

// outcomes is what apply prints if it changes that one object, or none.
func outcomes(configured string) (lines []string) {
	for _, object := range []string{"cluster/ha", "instancegroup/control-plane", "instancegroup/web", "instancegroup/batch"} {
		lines = append(lines, object+map[bool]string{true: " configured", false: " unchanged"}[configured != "" && strings.HasSuffix(object, configured)])
	}
	return lines
}

// One cluster goes through all of this, because a start is the slow part.
func TestSpecOfAHighlyAvailableCluster(t *testing.T) {
	t.Parallel()
	m := newMachine(t)
	example := filepath.Join(root, "examples", "cluster-ha.yaml")
	h := &ha{m, m.read(example)}
	m.start("apply", "-f", example).
		reports("cluster/ha created", "instancegroup/control-plane created", "instancegroup/web created", "instancegroup/batch created")
	m.wantInstances("control-plane-1 control-plane-2 control-plane-3 " + haWorkers)
	h.checkCustomised()
	h.checkToken()

	t.Log("A Secret is shared, and is not in clear")
	must(m.through(m.instance("control-plane-2")).CoreV1().Secrets(metav1.NamespaceDefault).Create(t.Context(), newSecret(), metav1.CreateOptions{}))(t)
	firstKey := m.checkSecret()
	m.checkEtcdAdmitsOnlyItsOwn(m.instance("control-plane-3"))

	t.Log("A second apply restarts nothing, nor does one of what get prints")
	processes := m.children()
	m.start("apply", "-f", example).reports(outcomes("")...)
	m.start("apply", "-f", m.file(m.start("get", "-o", "yaml").succeeds())).reports(outcomes("")...)
	m.start("rolling-update").reports("No instance needs an update.")
	if diff := cmp.Diff(processes, m.children()); diff != "" || len(processes["kube-apiserver"]) != 3 {
		t.Errorf("the processes were %v: %s", processes, diff)
	}

	h.rollAnEditedGroup()
	h.loseTheLeaders()

	t.Log("The control plane shrinks, takes a new key and is replaced")
	m.start("apply", "-f", h.edit("count: 3", "count: 2")).reports(outcomes("control-plane")...)
	key := base64.StdEncoding.EncodeToString([]byte("a key that is thirty-two bytes.."))
	rekeyed := h.edit("spec:\n", "spec:\n  encryption: {key: "+key+"}\n  cloudManager: {extraArgs: [--v=1]}\n")
	if diff := m.start("apply", "--dry-run", "-f", rekeyed).succeeds(); strings.Contains(diff, key) || !strings.Contains(diff, "the encryption key is new") {
		t.Errorf("the difference is:\n%s", diff)
	}
	m.start("apply", "-f", rekeyed).reports(outcomes("ha")...)
	if m.checkSecret() == firstKey {
		t.Error("the Secret still has the old key")
	}
	m.checkOnlyIn(key, "control-plane/encryption.json")
	m.wantInstances("control-plane-1:NeedsUpdate control-plane-2:NeedsUpdate " + haWorkers)
	m.start("rolling-update").reports("instance/control-plane-1 replaced", "instance/control-plane-2 replaced")
	m.checkSecret()

	t.Log("Stopped, it keeps its data, and can shrink as it starts")
	m.start("stop").succeeds()
	must(0, m.checkNoChildren())(t)
	m.checkAudit("service-lb-controller patch services/status", "replicaset-controller create pods")
	m.start("apply", "-f", h.edit("ControlPlane\n  count: 2", "ControlPlane\n  count: 1")).reports(outcomes("control-plane")...)
	m.wantInstances("control-plane-1 " + haWorkers)
	m.checkSecret()
	wantMatches(t, m.start("exec", "kubectl", "get", "nodes").succeeds(), `^\S+ +Ready `, 4)
	wantMatches(t, m.start("delete", "-f", example).succeeds(), `^\S+ deleted$`, 4)
	if left := must(os.ReadDir(m.dir))(t); len(left) != 1 || m.checkNoChildren() != nil {
		t.Errorf("these are left: %v, %v", left, m.children())
	}
}

func (h *ha) checkCustomised() {
	t := h.t
	for _, i := range h.instances() {
		want := map[byte]string{
			'c': "prepare control-plane of ha\ncheck-api ok\nannounce node/" + i.Name + "\n",
			'w': "prepare web of ha\ntune\nannounce node/" + i.Name + "\n",
			'b': "prepare batch of ha\ntune for batch\n",
		}[i.Name[0]]
		if diff := cmp.Diff(want, h.read(i.Root, "boot")); diff != "" {
			t.Errorf("the hooks of %s: %s", i.Name, diff)
		}
	}
	wantMatches(t, h.start("exec", "--", "kubectl", "get", "nodes", "-o",
		`jsonpath={range .items[*]}{.metadata.name} {.metadata.labels.example\.com/tier} {.metadata.labels.topology\.kubernetes\.io/zone} {.spec.taints[*].key}{"\n"}{end}`).succeeds(),
		`^(batch-1  local-c .*example.com/batch|control-plane-3  local-c .*node-role.kubernetes.io/control-plane|web-2 web local-b )`, 3)
	stored := must(h.client().CoreV1().ConfigMaps(metav1.NamespaceSystem).Get(t.Context(), "tropopause-cluster-spec", metav1.GetOptions{}))(t)
	if got := stored.Data["applied.yaml"]; got != h.read(h.dir, "applied.yaml") || got != h.start("get", "-o", "yaml").succeeds() {
		t.Errorf("the ConfigMap has:\n%s", got)
	}
	wantMatches(t, h.start("get", "dashboard").succeeds(), `^https://127.0.0.1:\d+/#token=\S+$`, 1)
}

func (h *ha) checkToken() {
	t := h.t
	secret := string(must(h.client().CoreV1().Secrets(metav1.NamespaceSystem).Get(t.Context(), "bootstrap-token-joiner", metav1.GetOptions{}))(t).Data["token-secret"])
	config := rest.AnonymousClientConfig(h.restConfig())
	config.BearerToken = "joiner." + secret
	user := must(must(kubernetes.NewForConfig(config))(t).AuthenticationV1().SelfSubjectReviews().
		Create(t.Context(), &authenticationv1.SelfSubjectReview{}, metav1.CreateOptions{}))(t).Status.UserInfo
	if user.Username != "system:bootstrap:joiner" || !slices.Contains(user.Groups, "system:bootstrappers:workers") {
		t.Errorf("the token is %v", user)
	}
	h.checkOnlyIn(secret, "bootstrap-tokens.json")
	wantMatches(t, h.start("get", "tokens").succeeds(), `^joiner +\d{4}-\S+ +system:bootstrappers:workers$`, 1)
}

func (h *ha) rollAnEditedGroup() {
	t := h.t
	t.Log("An edit marks only its group, which is replaced while a balancer answers")
	url := h.deploy("steady")
	edited := h.edit("workers = 4", "workers = 8")
	wantMatches(t, h.start("apply", "--dry-run", "-f", edited).succeeds(), `^(instancegroup/web configured \(dry run\)|- +workers = 4|\+ +workers = 8)$`, 3)
	h.wantInstances("control-plane-1 control-plane-2 control-plane-3 " + haWorkers)
	h.start("apply", "-f", edited).reports(outcomes("web")...)
	h.wantInstances("control-plane-1 control-plane-2 control-plane-3 web-1:NeedsUpdate web-2:NeedsUpdate batch-1")

	before := h.instances()
	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	answerers, failure := sets.New[string](), make(chan error, 1)
	go func() { failure <- askUntil(ctx, url, answerers) }()
	progress := h.start("rolling-update").reports("instance/web-1 replaced", "instance/web-2 replaced")
	stop()
	if err := <-failure; err != nil || !answerers.Equal(sets.New("web-1\n", "web-2\n")) {
		t.Errorf("the balancer gave %v, and answers from %q", err, sets.List(answerers))
	}
	if want := "Draining web-1\nReplacing web-1\nweb-1 is ready\nDraining web-2\nReplacing web-2\nweb-2 is ready\n"; progress != want {
		t.Errorf("the update went:\n%s", progress)
	}
	h.wantInstances("control-plane-1 control-plane-2 control-plane-3 " + haWorkers)
	for n, after := range h.instances() {
		if replaced := after.ID != before[n].ID; replaced != strings.HasPrefix(after.Name, "web") {
			t.Errorf("%s was %s, and is %s", after.Name, before[n].ID, after.ID)
		} else if replaced {
			node := must(h.client().CoreV1().Nodes().Get(t.Context(), after.Name, metav1.GetOptions{}))(t)
			if !strings.HasSuffix(node.Spec.ProviderID, after.ID) || node.Spec.Unschedulable || h.read(after.Root, "etc/web/settings.conf") != "workers = 8\n" {
				t.Errorf("%s has the old file, or the Node %+v", after.Name, node.Spec)
			}
		}
	}
}

// askUntil makes one request after another, and ends at the first that fails.
func askUntil(ctx context.Context, url string, answers sets.Set[string]) error {
	client := &http.Client{Transport: &http.Transport{DisableKeepAlives: true}}
	for pace := time.Tick(20 * time.Millisecond); ; <-pace {
		response, err := client.Get(url)
		if err != nil {
			return err
		}
		answer, err := io.ReadAll(response.Body)
		answers.Insert(string(answer))
		if err := errors.Join(err, response.Body.Close()); err != nil || ctx.Err() != nil {
			return err
		}
	}
}

// loseTheLeaders cuts the power of each manager's leader, which is often one instance.
func (h *ha) loseTheLeaders() {
	for managers := []string{cloudManager, coreManager}; len(managers) > 0; {
		var leader instance
		h.eventually(func() error {
			for _, leader = range h.instances() {
				if slices.Contains(leader.Leads, managers[0]) {
					return nil
				}
			}
			return errors.New("nobody leads " + managers[0])
		})
		h.t.Logf("%s is lost, which leads %v", leader.Name, leader.Leads)
		h.start("cloud", "stop", leader.Name).succeeds()
		h.eventually(func() error {
			if running := h.children()[managers[0]]; len(running) != 2 {
				return fmt.Errorf("these run: %v", running)
			}
			return nil
		})
		h.deploy("without-" + managers[0])
		h.start("cloud", "start", leader.Name).succeeds()
		h.eventually(func() error {
			if back := h.instance(leader.Name); back.State != "running" {
				return fmt.Errorf("it is not back: %+v", back)
			}
			return nil
		})
		managers = slices.DeleteFunc(managers, func(name string) bool { return slices.Contains(leader.Leads, name) })
	}
}

// deploy needs the core manager for its pods, and the cloud manager for the address that it returns.
func (m *machine) deploy(name string) (url string) {
	t, client, labels := m.t, m.client(), map[string]string{"app": name}
	deployments, services := client.AppsV1().Deployments(metav1.NamespaceDefault), client.CoreV1().Services(metav1.NamespaceDefault)
	m.eventually(func() error {
		// A write may be lost with etcd's leader, so each is repeated until it can be read.
		_, _ = deployments.Create(t.Context(), &appsv1.Deployment{ObjectMeta: metav1.ObjectMeta{Name: name}, Spec: appsv1.DeploymentSpec{
			Replicas: new(int32(2)), Selector: &metav1.LabelSelector{MatchLabels: labels},
			Template: v1.PodTemplateSpec{ObjectMeta: metav1.ObjectMeta{Labels: labels}, Spec: v1.PodSpec{Containers: []v1.Container{{Name: "web", Image: "web"}}}},
		}}, metav1.CreateOptions{})
		_, _ = services.Create(t.Context(), &v1.Service{ObjectMeta: metav1.ObjectMeta{Name: name}, Spec: v1.ServiceSpec{
			Type: v1.ServiceTypeLoadBalancer, Selector: labels, Ports: []v1.ServicePort{{Port: 8080}},
		}}, metav1.CreateOptions{})
		deployment, err := deployments.Get(t.Context(), name, metav1.GetOptions{})
		service, serviceErr := services.Get(t.Context(), name, metav1.GetOptions{})
		if err := errors.Join(err, serviceErr); err != nil {
			return err
		}
		if deployment.Status.AvailableReplicas != 2 || len(service.Status.LoadBalancer.Ingress) == 0 {
			return fmt.Errorf("%s has %+v and %+v", name, deployment.Status, service.Status)
		}
		url = "http://" + service.Status.LoadBalancer.Ingress[0].IP + ":8080/"
		return nil
	})
	return url
}
