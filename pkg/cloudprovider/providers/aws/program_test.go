package aws

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tropopause/tropopause/internal/looptest"
	"github.com/tropopause/tropopause/internal/process"
	"github.com/tropopause/tropopause/internal/volumetest"
	"github.com/tropopause/tropopause/pkg/cloudprovider/providers/aws/internal/awstest"
	"github.com/tropopause/tropopause/pkg/cloudprovider/providers/aws/internal/iam"
)

const annotationPrefix = "service.beta.kubernetes.io/aws-load-balancer-"

// program returns the path of the cloud manager, which it builds on first use.
var program func() (string, error)

func TestMain(m *testing.M) {
	dir, err := os.MkdirTemp("", "tropopause-aws-")
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	program = sync.OnceValues(func() (string, error) {
		if output, err := exec.Command("go", "build", "-o", dir, "../../../../cmd/cloud-controller-manager").CombinedOutput(); err != nil {
			return "", fmt.Errorf("go build: %w\n%s", err, output)
		}
		return filepath.Join(dir, "cloud-controller-manager"), nil
	})
	code := looptest.Run(m)
	awstest.Stop()
	_ = os.RemoveAll(dir)
	os.Exit(code)
}

// stage is a cluster and its AWS account.
type stage struct {
	*volumetest.Cluster
	cloud    *awstest.Cloud
	services volumetest.Kind[*v1.Service]
	t        *testing.T
	dir      string
}

func newStage(t *testing.T, loops ...iam.Loop) *stage {
	looptest.Must(program())(t)
	cluster := volumetest.In(t, looptest.New(t))
	return &stage{
		Cluster: cluster, cloud: awstest.New(t, loops...), t: t, dir: t.TempDir(),
		services: volumetest.KindOf(t, cluster.Client.CoreV1().Services(metav1.NamespaceDefault)),
	}
}

func (s *stage) check(err error) {
	s.t.Helper()
	if err != nil {
		s.t.Fatal(err)
	}
}

// flags returns those that choose the provider, with a config of these lines.
func (s *stage) flags(config string) []string {
	path := filepath.Join(s.dir, "cloud.conf")
	s.check(os.WriteFile(path, []byte(config), 0o600))
	return []string{"--cloud-provider=aws", "--cloud-config=" + path, "--cluster-cidr=10.244.0.0/16"}
}

// output runs the program to its end.
func (s *stage) output(args ...string) (string, error) {
	cmd := exec.CommandContext(s.t.Context(), looptest.Must(program())(s.t), args...)
	cmd.Env = s.cloud.Env()
	output, err := cmd.CombinedOutput()
	return string(output), err
}

func (s *stage) kubeconfig(account string) string {
	path := filepath.Join(s.dir, "kubeconfig")
	s.check(s.ControlPlane.WriteKubeconfig(path, "system:serviceaccount:kube-system:"+account))
	return "--kubeconfig=" + path
}

// start runs the program as a service account, and returns what stops it and gives its log.
func (s *stage) start(account string, args ...string) (stop func() string) {
	log := filepath.Join(s.dir, "log")
	child := looptest.Must(process.Start(process.Command{
		Name: "the cloud manager", Path: looptest.Must(program())(s.t), Log: log, Env: s.cloud.Env(),
		Args: slices.Concat(args, []string{s.kubeconfig(account), "--secure-port=0", "--cloud-sweep-period=500ms", "--node-monitor-period=200ms"}),
	}))(s.t)
	stop = func() string {
		if err := child.Err(); err != nil {
			s.t.Error(err)
		}
		s.check(child.Stop())
		return string(looptest.Must(os.ReadFile(log))(s.t))
	}
	s.t.Cleanup(func() {
		if text := stop(); s.t.Failed() {
			s.t.Logf("the manager's log:\n%s", text)
		}
	})
	return stop
}

// addService takes annotations, less their prefix, and their values in turn.
func (s *stage) addService(name string, annotations ...string) *v1.Service {
	service := &v1.Service{
		ObjectMeta: metav1.ObjectMeta{Name: name},
		Spec:       v1.ServiceSpec{Type: v1.ServiceTypeLoadBalancer, Ports: []v1.ServicePort{{Port: 80}}},
	}
	for pair := range slices.Chunk(annotations, 2) {
		metav1.SetMetaDataAnnotation(&service.ObjectMeta, annotationPrefix+pair[0], pair[1])
	}
	return s.services.Create(service)
}

func balancerName(service *v1.Service) string {
	return ("a" + strings.ReplaceAll(string(service.UID), "-", ""))[:32]
}

func (s *stage) waitForCondition(service, reason, phrase string) {
	s.t.Helper()
	s.Eventually(fmt.Sprintf("%s is %s", service, reason), func() error {
		condition := meta.FindStatusCondition(s.services.Get(service).Status.Conditions, "tropopause.dev/LoadBalancerReady")
		if condition == nil || condition.Reason != reason || !strings.Contains(condition.Message, phrase) {
			return fmt.Errorf("its condition is %+v", condition)
		}
		return nil
	})
}

func (s *stage) waitFor(what string, observe func() []string, want ...string) {
	s.t.Helper()
	s.Eventually(what, volumetest.Equal(func() []string { return slices.Sorted(slices.Values(observe())) }, slices.Sorted(slices.Values(want))))
}
