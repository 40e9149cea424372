package identity

import (
	"errors"
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/tropopause/tropopause/internal/controllers/core/legacytokencleaner"
	"github.com/tropopause/tropopause/internal/looptest"
	"github.com/tropopause/tropopause/internal/tokensecret"
)

const (
	// A Secret's age cannot be forged, so the period is one that any has outlived.
	shortPeriod = "--legacy-service-account-token-clean-up-period=1ns"
	longInvalid = "labels: {" + tokensecret.InvalidSinceLabel + `: "2020-01-01"}`
)

var legacyLoop = looptest.Only(legacytokencleaner.Controller)

func trackedSince(date string) string {
	return `{apiVersion: v1, kind: ConfigMap, metadata: {namespace: kube-system, name: kube-apiserver-legacy-service-account-token-tracking},
		data: {since: "` + date + `"}}`
}

func (s scene) isInvalidated(name string) func() error {
	return func() error {
		if labels := s.secret("default", name).Labels; labels[tokensecret.InvalidSinceLabel] <= "2020-01-01" {
			return fmt.Errorf("its labels are %v", labels)
		}
		return nil
	}
}

func TestOnlyAGeneratedTokenThatNobodyUsesIsRetired(t *testing.T) {
	s := newScene(t)
	s.AssertFitsBuiltInRole(legacytokencleaner.Controller())
	s.apply(trackedSince("2999-01-01"), account("robot", "unused", "invalid", "used", "mounted"),
		strings.Replace(tokenOf("robot", "unused"), "type:", "stringData: {token: kept}, type:", 1),
		tokenOf("robot", "invalid", longInvalid), tokenOf("robot", "mounted", longInvalid), tokenOf("robot", "by-hand", longInvalid),
		tokenOf("robot", "used", "labels: {"+tokensecret.LastUsedLabel+`: "2999-01-01"}`),
		`{apiVersion: v1, kind: Pod, metadata: {namespace: default, name: user},
			spec: {containers: [{name: main, image: any, envFrom: [{secretRef: {name: mounted}}]}]}}`)
	p := s.Start(legacyLoop, shortPeriod)
	p.Settle()
	if writes := p.Writes(); len(writes) > 0 {
		t.Errorf("before use has been tracked for a period, it wrote %v", writes)
	}

	s.apply(trackedSince("2020-01-01"))
	p = p.Restart()
	s.Eventually("the unused one is invalidated", s.isInvalidated("unused"))
	s.Eventually("the invalid one goes", s.secretIsGone("default", "invalid"))
	p.Settle()
	if writes := p.Writes(); len(writes) != 2 {
		t.Errorf("it wrote %v", writes)
	}
	if token := s.secret("default", "unused").Data["token"]; string(token) != "kept" {
		t.Errorf("the token became %q", token)
	}
	// Otherwise this would be due if the test ran over midnight.
	s.apply(account("robot", "used", "mounted"))
	p.AssertAtRest(0)
}

func TestNoTokenIsRetiredOnDoubt(t *testing.T) {
	s := newScene(t)
	s.apply(trackedSince("2020-01-01"), account("robot", "revived", "unlisted"), tokenOf("robot", "revived", longInvalid), tokenOf("robot", "unlisted", longInvalid))
	p := s.Launch(legacyLoop, refusing("configmaps", http.StatusNotFound), shortPeriod)
	p.WaitUntilReady()
	p.WaitUntilHeldBack("default", "learning since when")
	p.Intercept(func(r looptest.Request) int {
		if r.Resource == "pods" && r.Namespace == "default" {
			return http.StatusInternalServerError
		}
		return 0
	})
	p.WaitUntilHeldBack("default", "listing the pods")

	defer p.HoldWatch("secrets")()
	defer p.HoldWatch("serviceaccounts")()
	s.apply(account("robot", "revived"), tokenOf("robot", "revived"))
	p.Intercept(nil)
	p.WaitUntilHeldBack("default", "the ResourceVersion in the precondition")
	s.secret("default", "revived")
	s.secret("default", "unlisted")
}

func TestRetirementSurvivesAKillAtEveryWrite(t *testing.T) {
	looptest.KillAtEveryWrite(t, func(t *testing.T, env *looptest.Env) looptest.Scenario {
		s := sceneIn(t, env)
		s.apply(trackedSince("2020-01-01"), account("robot", "unused", "invalid"), tokenOf("robot", "unused"), tokenOf("robot", "invalid", longInvalid))
		return looptest.Scenario{Command: legacyLoop, Args: []string{shortPeriod}, Done: func() error {
			return errors.Join(s.isInvalidated("unused")(), s.secretIsGone("default", "invalid")())
		}}
	})
}
