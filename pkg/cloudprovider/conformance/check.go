package conformance

import (
	"cmp"
	"context"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"time"

	upstream "k8s.io/cloud-provider"
)

// capability is one interface of a provider's, with its checks.
type capability struct {
	name    string
	offered func(upstream.Interface) bool
	checks  []check
}

func capabilities() []capability {
	return []capability{
		providerChecks(),
		instancesV2Checks(), olderInstancesChecks(), instanceStatesChecks(), instanceListerChecks(), providerIDsChecks(), taggerChecks(),
		routesChecks(),
		balancerChecks(), plannerChecks(),
		volumesChecks(), expanderChecks(),
		inventoryChecks(), describerChecks(), concurrencyChecks(),
	}
}

// capabilitiesOf leaves in the offered ones only the checks that apply.
func capabilitiesOf(provider upstream.Interface) (offered, others []capability) {
	for _, c := range capabilities() {
		if !c.offered(provider) {
			others = append(others, c)
			continue
		}
		c.checks = slices.DeleteFunc(c.checks, func(k check) bool { return k.applies != nil && !k.applies(provider) })
		offered = append(offered, c)
	}
	return offered, others
}

func offers[T any](provider upstream.Interface) bool {
	_, ok := provider.(T)
	return ok
}

// hook is the name of an optional field of Cloud.
type hook string

const (
	stopMachine   hook = "StopMachine"
	deleteMachine hook = "DeleteMachine"
	contents      hook = "Contents"
	intercept     hook = "Intercept"
	lag           hook = "Lag"
	drift         hook = "Drift"
	addDisk       hook = "AddDisk"
	neighbour     hook = "Neighbour"
	secret        hook = "Secret"
)

// check is one rule of the contract.
type check struct {
	name  string
	needs []hook
	// applies, if set, asks for a second capability.
	applies func(upstream.Interface) bool
	// harm says what a provider that breaks the rule would do to a real cluster.
	harm string
	run  func(*scene)
}

// result is empty if the check passed.
type result struct{ failure, skip string }

// breach is the panic with which a scene ends a check.
type breach string

func (c check) on(ctx context.Context, cloud Cloud) (r result) {
	if lacking := cloud.lacks("NewProvider", "AddMachine"); lacking != "" {
		return result{failure: "set " + lacking + ", which every check needs"}
	}
	if lacking := cloud.lacks(c.needs...); lacking != "" {
		return result{skip: "this check needs " + lacking}
	}
	cloud.ClusterName, cloud.Timeout = cmp.Or(cloud.ClusterName, "kubernetes"), cmp.Or(cloud.Timeout, time.Minute)
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer func() {
		switch cause := recover().(type) {
		case nil:
		case breach:
			r.failure = string(cause) + "\nIn a real cluster: " + c.harm
		default:
			panic(cause)
		}
	}()
	c.run(newScene(ctx, cloud))
	return result{}
}

func (c Cloud) lacks(hooks ...hook) string {
	var names []string
	for _, name := range hooks {
		if reflect.ValueOf(c).FieldByName(string(name)).IsZero() {
			names = append(names, "Cloud."+string(name))
		}
	}
	return strings.Join(names, " and ")
}

// failf ends the check. Only the check's own goroutine may call it.
func failf(format string, args ...any) { panic(breach(fmt.Sprintf(format, args...))) }

func providerChecks() capability {
	return capability{"Provider", func(upstream.Interface) bool { return true }, []check{{
		name: "Identity",
		harm: "The manager would not start without --allow-untagged-cloud, and could not tell its resources from another cluster's.",
		run: func(s *scene) {
			if s.provider.ProviderName() == "" {
				failf("ProviderName is empty")
			}
			if !s.provider.HasClusterID() {
				failf("HasClusterID is false")
			}
		},
	}, {
		name: "QuietStart", needs: []hook{intercept},
		harm: "A standby, or the plan command, would change the cloud beside the manager that leads.",
		run: func(s *scene) {
			s.nodes(1)
			if s.writesOf(s.restart) > 0 {
				failf("the provider asked the cloud for a change as it started")
			}
		},
	}}}
}
