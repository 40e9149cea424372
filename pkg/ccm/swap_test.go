package ccm_test

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"path/filepath"
	"strings"
	"testing"

	"github.com/spf13/cobra"
	v1 "k8s.io/api/core/v1"
	"k8s.io/client-go/rest"
	upstream "k8s.io/cloud-provider"
	"k8s.io/cloud-provider/api"

	"github.com/tropopause/tropopause/internal/access"
	clt "github.com/tropopause/tropopause/internal/cloudlooptest"
	"github.com/tropopause/tropopause/internal/localcloud/cloudapi"
	"github.com/tropopause/tropopause/internal/looptest"
	"github.com/tropopause/tropopause/pkg/ccm"
	"github.com/tropopause/tropopause/pkg/cloudprovider/providers/local"
)

const awsAccount = "aws-cloud-controller-manager"

// swapIn starts a manager under the account. Like the AWS provider, it leaves volumes off.
func swapIn(t *testing.T, s *clt.Scene, controllers string, args ...string) *looptest.Process {
	// In a pod, the server delegates as the pod's account.
	delegate := filepath.Join(t.TempDir(), "kubeconfig")
	s.Check(s.ControlPlane.WriteKubeconfig(delegate, "system:serviceaccount:kube-system:"+awsAccount))
	return s.StartAs(awsAccount, func() *cobra.Command {
		return ccm.NewCommand(ccm.Provider{Name: local.Name, OffByDefault: []string{"volume"}, New: func(config io.Reader) (upstream.Interface, error) {
			provider, err := local.New(config)
			if err != nil {
				return nil, err
			}
			return newTagger().wrap(provider.(clt.Provider)), nil
		}})
	}, append(s.Args(controllers, "--node-monitor-period=50ms", "--enable-leader-migration", "--authentication-skip-lookup=false", "--client-ca-file=",
		"--authentication-kubeconfig="+delegate, "--authorization-kubeconfig="+delegate), args...)...)
}

func loopStates(t *testing.T, p *looptest.Process) (states []string) {
	for _, loop := range looptest.Must(p.Loops())(t) {
		states = append(states, fmt.Sprint(loop.Name, " ", loop.State))
	}
	return states
}

func statusOf(t *testing.T, caller *rest.Config, url string) int {
	resp, err := looptest.Must(rest.HTTPClientFor(caller))(t).Get(url)
	if err != nil {
		t.Fatal(err)
	}
	defer resp.Body.Close()
	return resp.StatusCode
}

func TestTheOfficialAWSRoleIsEnough(t *testing.T) {
	for accounts, refusedUpdates := range map[bool]int{false: 1, true: 0} {
		t.Run(fmt.Sprint("service accounts ", accounts), func(t *testing.T) {
			s := clt.New(t)
			s.Install(awsAccount, clt.AWSRole()...)
			p := swapIn(t, s, "*", fmt.Sprint("--use-service-account-credentials=", accounts))
			s.Eventually("the work is done", giveEveryLoopWork(t, s))
			s.AssertEvent("new", "Synced")

			s.AddNode("later", clt.Uninitialized)
			s.Cloud.SetState(t, s.AddNode("dead", clt.Ready(v1.ConditionUnknown)), cloudapi.Terminated)
			s.Eventually("the Node is routed", func() error {
				return clt.Same(strings.Contains(fmt.Sprint(s.Node("new").Status.Conditions), "RouteCreated"), true)
			})
			s.DeleteService("web")
			s.DeleteNode("new")
			s.Eventually("all is cleaned up", func() error {
				return errors.Join(s.HasTaint("later", api.TaintExternalCloudProvider, false)(), clt.Same(s.NodeNames(), []string{"later", "stopped"}),
					clt.Same(s.Service("web"), nil), clt.Same(s.Balancers(), nil), clt.Same(looptest.Must(s.Cloud.Admin.ListRoutes(t.Context()))(t), nil))
			})

			s.Check(errors.Join(
				clt.Same(statusOf(t, rest.AnonymousClientConfig(s.Config), p.URL+"/readyz"), http.StatusOK),
				clt.Same(statusOf(t, s.Config, p.URL+"/metrics"), http.StatusOK),
				// The role allows no review of a caller's access, and that must open nothing.
				clt.Same(statusOf(t, rest.AnonymousClientConfig(s.Config), p.URL+"/metrics"), http.StatusInternalServerError),
				clt.Same(loopStates(t, p), []string{
					"cloud-node-controller running", "cloud-node-lifecycle-controller running", "node-route-controller running",
					"service-lb-controller running", "cloud-orphan-controller skipped",
				}),
				clt.Same(len(s.Node("later").Status.Addresses) > 0, true),
				clt.Same(strings.Count(p.Logs(), "orphans are not reported: the manager may not get the namespace kube-system"), 1),
				clt.Same(strings.Count(p.Logs(), "so addresses are patched"), refusedUpdates),
				clt.Same(p.TakeDenials(), []string{"get namespaces kube-system/kube-system", "update nodes/status new"}[:1+refusedUpdates])))
		})
	}
}

func TestExtrasDoWithoutRightsThatAWiderRoleStillLacks(t *testing.T) {
	s := clt.New(t)
	s.Install(awsAccount, append(clt.AWSRole(), access.Rule("", "namespaces", "get"), access.Rule("", "serviceaccounts/token", "create"))...)
	s.Install("tagging-controller", access.Rule("", "nodes", "get patch"))
	s.AddNode("a")
	p := swapIn(t, s, "orphan,tagging", append(taggingArgs(), "--use-service-account-credentials")...)
	s.Eventually("the Node is tagged", hasMarker(s, "a", prodMarker))
	const reason = "orphans are not reported: cloud-orphan-controller, as system:serviceaccount:kube-system:" + awsAccount + ", may not list persistentvolumeclaims"
	s.Check(clt.Same(strings.Count(p.Logs(), reason), 1))
}

func TestInstallersCommandLinesAreAccepted(t *testing.T) {
	for installer, line := range map[string]string{
		"the chart":   "--v=2",
		"the example": "--v=2 --use-service-account-credentials=true --configure-cloud-routes=false",
		"kOps": "--allocate-node-cidrs=true --cluster-cidr=100.96.0.0/11 --cluster-name=demo.example.com --configure-cloud-routes=false " +
			"--enable-leader-migration=true --leader-elect=true --v=2 --use-service-account-credentials=true",
		"kOps, tuned": "--allow-untagged-cloud=true --cidr-allocator-type=RangeAllocator --concurrent-node-syncs=5 --controllers=* --controllers=-route " +
			"--leader-elect-lease-duration=30s --node-status-update-frequency=1h0m0s",
		"with tagging": "--controllers=cloud-node,cloud-node-lifecycle,service,route,tagging --tags=env=prod,team=a --resources=instance " +
			"--tagging-controller-rate-limit=0.5 --tagging-controller-burst-limit=10 --tagging-controller-concurrent-node-syncs=4 --tagging-controller-enable-batching=true",
	} {
		if got := checkConfig(t, ccm.Provider{Name: "aws"}, "", strings.Fields(line)...); got.Code != 0 {
			t.Errorf("%s: %s", installer, got.Err)
		}
	}
}
