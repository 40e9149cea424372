//go:build realnodes

package realnodes

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	authenticationv1 "k8s.io/api/authentication/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	auditv1 "k8s.io/apiserver/pkg/apis/audit/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
)

const systemAccounts = "system:serviceaccount:kube-system:"

// audit holds requests, as "NAME VERB RESOURCE".
type audit struct{ allowed, denied sets.Set[string] }

// audit reads the requests that ours picks from the log of a cluster that has ended.
func (c *cluster) audit(t *testing.T, ours func(*auditv1.Event) bool) audit {
	t.Helper()
	a := audit{sets.New[string](), sets.New[string]()}
	log := must(os.Open(filepath.Join(c.dir, "logs", "audit.log")))(t)
	defer log.Close()
	for events := json.NewDecoder(log); events.More(); {
		var event auditv1.Event
		succeeds(t, events.Decode(&event))
		if !ours(&event) {
			continue
		}
		resource := event.RequestURI
		if ref := event.ObjectRef; ref != nil {
			resource = strings.TrimSuffix(ref.Resource+"/"+ref.Subresource, "/")
		}
		request := fmt.Sprintf("%s %s %s", strings.TrimPrefix(event.User.Username, systemAccounts), event.Verb, resource)
		if event.Annotations["authorization.k8s.io/decision"] == "forbid" {
			t.Logf("denied at %s: %s", event.RequestReceivedTimestamp, request)
			a.denied.Insert(request)
		} else {
			a.allowed.Insert(request)
		}
	}
	return a
}

// hasOurName picks the accounts of the chart, and of local-cluster's core manager.
func hasOurName(event *auditv1.Event) bool {
	return strings.HasPrefix(event.User.Username, systemAccounts+"tropopause-") || strings.HasPrefix(event.User.Username, "tropopause:")
}

// checkAllowed shows that the log covers the work, and who did it.
func (a audit) checkAllowed(t *testing.T, requests ...string) {
	t.Helper()
	if missing := sets.New(requests...).Difference(a.allowed); missing.Len() > 0 {
		t.Errorf("the audit log lacks %q; it has:\n%s", sets.List(missing), strings.Join(sets.List(a.allowed), "\n"))
	}
}

const pluginAccount = releaseName + "-" + pluginName

// provokeDenial makes the one request that checkAudit must find denied.
func (s *story) provokeDenial(t *testing.T) {
	accounts := s.client.CoreV1().ServiceAccounts(metav1.NamespaceSystem)
	config := rest.AnonymousClientConfig(s.config)
	config.BearerToken = must(accounts.CreateToken(t.Context(), pluginAccount, &authenticationv1.TokenRequest{}, metav1.CreateOptions{}))(t).Status.Token
	_, err := must(kubernetes.NewForConfig(config))(t).CoreV1().Nodes().List(t.Context(), metav1.ListOptions{})
	if !apierrors.IsForbidden(err) {
		t.Errorf("the plugin's account has no rights, but listing Nodes gave %v", err)
	}
}

func (s *story) checkAudit(t *testing.T) {
	a := s.audit(t, func(event *auditv1.Event) bool { return hasOurName(event) && !s.isDoctors(event) })
	equal(t, "denied requests", []string{pluginAccount + " list nodes"}, sets.List(a.denied))
	a.checkAllowed(t,
		"tropopause-cloud-controller-manager update leases",
		"tropopause-cloud-node-controller update nodes/status",
		"tropopause-cloud-node-lifecycle-controller delete nodes",
		"tropopause-node-route-controller patch nodes/status",
		"tropopause-service-lb-controller patch services/status",
		"tropopause-cloud-volume-controller create persistentvolumes",
		"tropopause-daemonset-controller create pods",
		"tropopause-persistentvolume-attach-detach-controller create volumeattachments",
	)
}
