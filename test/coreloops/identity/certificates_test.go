package identity

import (
	"crypto/x509/pkix"
	"errors"
	"fmt"
	"net/http"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	certificatesv1 "k8s.io/api/certificates/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tropopause/tropopause/internal/controllers/core/csrapprover"
	"github.com/tropopause/tropopause/internal/controllers/core/csrcleaner"
	"github.com/tropopause/tropopause/internal/controllers/core/csrsigner"
	"github.com/tropopause/tropopause/internal/csr"
	"github.com/tropopause/tropopause/internal/looptest"
)

var certificateLoops = looptest.Only(csrapprover.Controller, csrsigner.Controller, csrcleaner.Controller)

func TestOnlyAnEntitledKubeletIsApproved(t *testing.T) {
	s := newScene(t)
	s.AssertFitsBuiltInRole(csrapprover.Controller())
	s.AssertFitsBuiltInRole(csrsigner.Controller())
	s.AssertFitsBuiltInRole(csrcleaner.Controller())
	s.apply(binding("system:node-bootstrapper", "joiners"), binding("system:node-bootstrapper", "renewers"), binding(selfNodeClientRole, "system:nodes"))
	joiner := looptest.Must(s.ControlPlane.Config("joiner", "joiners"))(t)
	p := s.Start(certificateLoops, s.clusterSigningFlags()...)

	s.ask(joiner, "early", csr.KubeletClient, node("a"))
	p.WaitUntilHeldBack("early", `"joiner" may not create certificatesigningrequests/nodeclient`)
	s.assertUnanswered("early")
	s.apply(binding(nodeClientRole, "joiners"))
	s.Eventually("a binding that comes late counts", s.isIssued("early", s.Config.CAData))
	if got := s.request("early").Status.Conditions[0]; got.Reason != "AutoApproved" {
		t.Errorf("the approval is %v", got)
	}

	kubelet := s.obtain(joiner, "first", "a")
	// Admission already keeps a node from asking in another's name, so this is no node.
	s.ask(looptest.Must(s.ControlPlane.Config("renewer", "system:nodes", "renewers"))(t), "neighbour", csr.KubeletClient, node("b"))
	s.ask(s.Config, "serving", csr.KubeletServing, node("a"))
	s.ask(s.Config, "other-signer", csr.APIServerClient, node("a"))
	s.ask(joiner, "no-kubelet", csr.KubeletClient, pkix.Name{CommonName: "system:node:a", Organization: []string{"system:nodes", "staff"}})
	s.obtain(kubelet, "renewal", "a")
	p.WaitUntilHeldBack("neighbour", "may not create certificatesigningrequests/nodeclient")
	p.AssertAtRest(0)
	s.assertUnanswered("neighbour", "serving", "other-signer", "no-kubelet")
}

func TestEachSignerUsesItsOwnAuthority(t *testing.T) {
	s := newScene(t)
	people, kubelets := s.newAuthority(), s.newAuthority()
	p := s.Start(certificateLoops, slices.Concat(
		signingFlags("cluster-signing-kube-apiserver-client", people.CertFile), signingFlags("cluster-signing-kubelet-serving", kubelets.CertFile))...)
	s.askApproved("foreign", "example.com/signer", node("a"))
	s.ask(s.Config, "signer-off", csr.KubeletClient, node("a"))
	s.ask(s.Config, "pending", csr.APIServerClient, node("a"))
	s.ask(s.Config, "denied", csr.APIServerClient, node("a"))
	s.judge("denied", certificatesv1.CertificateDenied, 0)
	s.askApproved("refused", csr.KubeletServing, pkix.Name{CommonName: "web"})
	s.askApproved("jane", csr.APIServerClient, pkix.Name{CommonName: "jane"})
	s.askApproved("serving", csr.KubeletServing, node("a"))
	s.Eventually("a person has a certificate", s.isIssued("jane", people.Cert))
	s.Eventually("a kubelet has one", s.isIssued("serving", kubelets.Cert))
	p = p.AssertAtRest(0)
	for _, name := range []string{"foreign", "signer-off", "pending", "denied", "refused"} {
		if request := s.request(name); len(request.Status.Certificate) > 0 || csr.Has(request, certificatesv1.CertificateFailed) != (name == "refused") {
			t.Errorf("%s has the status %v", name, request.Status)
		}
	}
	if got := s.request("refused").Status.Conditions[1]; got.Reason != "SignerValidationFailure" || !strings.Contains(got.Message, "only organization") {
		t.Errorf("the refusal is %v", got)
	}

	next := s.newAuthority()
	s.check(os.Rename(next.CertFile, people.CertFile))
	s.askApproved("half-way", csr.APIServerClient, pkix.Name{CommonName: "jane"})
	s.Eventually("the old authority serves until the new one is whole", s.isIssued("half-way", people.Cert))
	s.waitForLog(p, "the key belongs to no certificate")
	s.check(os.Rename(keyFileOf(next.CertFile), keyFileOf(people.CertFile)))
	s.askApproved("rotated", csr.APIServerClient, pkix.Name{CommonName: "jane"})
	s.Eventually("the new one serves", s.isIssued("rotated", next.Cert))

	s.check(os.WriteFile(people.CertFile, s.redated(people, -time.Hour), 0o600))
	s.askApproved("too-late", csr.APIServerClient, pkix.Name{CommonName: "jane"})
	if event := s.WaitForEvent("too-late", "SigningFailed"); !strings.Contains(event.Message, "certificate expired at") {
		t.Errorf("the event says %s", event.Message)
	}
	s.check(os.WriteFile(people.CertFile, next.Cert, 0o600))
	s.Eventually("a request outlasts an expired authority", s.isIssued("too-late", next.Cert))
}

func TestSigningFlagsAreCheckedAtTheStart(t *testing.T) {
	s := scene{t: t}
	ca, other := s.newAuthority().CertFile, s.newAuthority().CertFile
	common := signingFlags("cluster-signing", ca)
	for want, args := range map[string][]string{
		`^--kubeconfig`: common,
		// This is what kubeadm writes for an external authority.
		`^--kubeconfig:`: {"--cluster-signing-cert-file=", "--cluster-signing-key-file="},
		`^only one of --cluster-signing-cert-file and --cluster-signing-key-file`: common[:1],
		`^only one of --cluster-signing-legacy-unknown-cert-file`:                 signingFlags("cluster-signing-legacy-unknown", ca)[1:],
		`kubelet-client-key-file cannot be combined with --cluster-signing-cert`:  append(signingFlags("cluster-signing-kubelet-client", ca), common...),
		`--cluster-signing-key-file: .*ca.crt.old: no such file`:                  {common[0], "--cluster-signing-key-file=" + ca + ".old"},
		`ca.pem\): the key belongs to no certificate`:                             {common[0], "--cluster-signing-key-file=" + keyFileOf(other)},
		`^--cluster-signing-duration is 0s`:                                       {"--cluster-signing-duration=0"},
	} {
		if got := startError(t, certificateLoops, args...); !regexp.MustCompile(want).MatchString(got) {
			t.Errorf("%q gives %s, want %s", args, got, want)
		}
	}
}

func TestAStaleCacheDecidesNoRequest(t *testing.T) {
	s := newScene(t)
	s.ask(s.Config, "to-deny", csr.KubeletClient, node("a"))
	s.askApproved("to-sign", csr.APIServerClient, pkix.Name{CommonName: "jane"})
	s.ask(s.Config, "to-clean", csr.APIServerClient, node("a"))
	s.judge("to-clean", certificatesv1.CertificateDenied, 2*time.Hour)
	p := s.Launch(certificateLoops, refusing("certificatesigningrequests", http.StatusInternalServerError), s.clusterSigningFlags()...)
	p.WaitUntilReady()

	release := p.HoldWatch("certificatesigningrequests")
	s.judge("to-deny", certificatesv1.CertificateDenied, 0)
	for _, name := range []string{"to-sign", "to-clean"} {
		s.check(s.requests().Delete(t.Context(), name, metav1.DeleteOptions{}))
		s.ask(s.Config, name, csr.APIServerClient, pkix.Name{CommonName: "someone else"})
	}
	p.Intercept(nil)
	p.WaitUntilHeldBack("to-deny", "the object has been modified")
	p.WaitUntilHeldBack("to-sign", "Precondition failed")
	p.WaitUntilHeldBack("to-clean", "the UID in the precondition")
	release()
	s.assertUnanswered("to-sign", "to-clean")
	if got := s.request("to-deny"); csr.Has(got, certificatesv1.CertificateApproved) {
		t.Errorf("a denied request has %v", got.Status.Conditions)
	}
}

func TestARequestIsDeletedWhenItsTimeComes(t *testing.T) {
	s := newScene(t)
	p := s.Start(certificateLoops)
	s.waitForLog(p, "it has no authority")
	for _, name := range []string{"pending", "unsigned", "late", "recent", "due"} {
		s.ask(s.Config, name, csr.APIServerClient, node("a"))
	}
	s.judge("unsigned", certificatesv1.CertificateApproved, 48*time.Hour)
	issue := func(name string, life time.Duration) {
		s.judge(name, certificatesv1.CertificateApproved, 48*time.Hour)
		request := s.request(name)
		request.Status.Certificate = s.redated(s.newAuthority(), life)
		looptest.Must(s.requests().UpdateStatus(t.Context(), request, metav1.UpdateOptions{}))(t)
	}
	issue("late", 24*time.Hour)
	s.judge("recent", certificatesv1.CertificateDenied, 50*time.Minute)
	s.judge("due", certificatesv1.CertificateDenied, time.Hour-2*time.Second)
	s.Eventually("the hour is over", func() error { return isGone(s.requests().Get(t.Context(), "due", metav1.GetOptions{})) })
	p.Settle()
	if got := fmt.Sprint(p.Writes()); got != "[delete certificatesigningrequests due]" {
		t.Fatalf("the writes are %s", got)
	}

	p.AssertAtRest(0)
	issue("pending", -time.Minute)
	s.Eventually("an expired certificate goes", func() error { return isGone(s.requests().Get(t.Context(), "pending", metav1.GetOptions{})) })
}

func TestRequestsSurviveAKillAtEveryWrite(t *testing.T) {
	looptest.KillAtEveryWrite(t, func(t *testing.T, env *looptest.Env) looptest.Scenario {
		s := sceneIn(t, env)
		s.ask(s.Config, "new", csr.KubeletClient, node("a"))
		s.ask(s.Config, "old", csr.APIServerClient, node("a"))
		s.judge("old", certificatesv1.CertificateDenied, 2*time.Hour)
		return looptest.Scenario{Command: certificateLoops, Args: s.clusterSigningFlags(), Done: func() error {
			return errors.Join(s.isIssued("new", s.Config.CAData)(), isGone(s.requests().Get(t.Context(), "old", metav1.GetOptions{})))
		}}
	})
}
