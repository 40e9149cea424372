// Package policystatus checks the expressions of each ValidatingAdmissionPolicy against
// the kinds that it matches, and puts the warnings in its status. Admission never reads them.
package policystatus

import (
	"cmp"
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/spf13/pflag"
	admissionv1 "k8s.io/api/admissionregistration/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	admissionapply "k8s.io/client-go/applyconfigurations/admissionregistration/v1"
	admissionlisters "k8s.io/client-go/listers/admissionregistration/v1"

	"github.com/tropopause/tropopause/internal/access"
	"github.com/tropopause/tropopause/internal/coalesce"
	"github.com/tropopause/tropopause/internal/kinds"
	"github.com/tropopause/tropopause/internal/live"
	"github.com/tropopause/tropopause/internal/manager"
)

const (
	// fieldManager is the stock loop's, so that either can take back the other's warnings.
	fieldManager = "validatingadmissionpolicy-status"
	// publicationLag is how long the schema of a new kind may trail its entry in discovery.
	publicationLag = 10 * time.Second
)

// Controller declares the loop.
func Controller() manager.Controller {
	var concurrency manager.Concurrency
	return manager.Controller{
		Name:    "validatingadmissionpolicy-status-controller",
		Summary: "Type-checks the expressions of each ValidatingAdmissionPolicy, and records the warnings in its status.",
		Watches: []schema.GroupVersionResource{admissionv1.SchemeGroupVersion.WithResource("validatingadmissionpolicies")},
		Rules:   []rbacv1.PolicyRule{access.Rule(admissionv1.GroupName, "validatingadmissionpolicies/status", "patch")},
		Flags: func(flags *pflag.FlagSet) {
			concurrency.AddFlag(flags, "concurrent-validating-admission-policy-status-syncs", 5, "How many admission policies are type-checked at once.")
		},
		Validate: concurrency.Validate,
		Setup: func(_ context.Context, loop *manager.Loop) error {
			setup(loop, concurrency.Count())
			return nil
		},
	}
}

type controller struct {
	loop     *manager.Loop
	policies admissionlisters.ValidatingAdmissionPolicyLister
	mappings *coalesce.Reader[*kinds.Mapping]
	// waitingSince maps a policy's name to when its present spec was first found to need a schema that is not published.
	waitingSince sync.Map
}

func setup(loop *manager.Loop, concurrency int) {
	policies := loop.Informers.Admissionregistration().V1().ValidatingAdmissionPolicies()
	c := &controller{loop: loop, policies: policies.Lister(), mappings: kinds.NewMappings(loop.Client.Discovery())}
	worker := manager.NewWorker(loop, manager.WorkerSpec[string]{
		Name: "validatingadmissionpolicy-status", Concurrency: concurrency, MinBackoff: time.Second, Sync: c.sync,
	})
	manager.Watch(loop, policies.Informer(), func(before, after *admissionv1.ValidatingAdmissionPolicy) {
		name := cmp.Or(after, before).Name
		if before == nil || after == nil || before.Generation != after.Generation {
			c.waitingSince.Delete(name)
		}
		worker.Add(name)
	})
}

func (c *controller) sync(ctx context.Context, name string) error {
	policy, _ := c.policies.Get(name) // It fails only for one that is gone.
	if policy == nil || policy.Status.ObservedGeneration >= policy.Generation {
		c.waitingSince.Delete(name)
		return nil
	}
	// A policy is often installed together with its kinds.
	mapping, err := c.mappings.Since(ctx, time.Now())
	if err != nil {
		return err
	}
	// Each generation is checked once, so a check that could not see a schema must not pass for a clean one.
	found, err := check(policy, mapping, publishedSchemas(ctx, c.loop.Client.Discovery()))
	if err != nil {
		return err
	}
	if len(found.unpublished) > 0 {
		if since, _ := c.waitingSince.LoadOrStore(name, time.Now()); time.Since(since.(time.Time)) < publicationLag {
			return manager.Wait(time.Second, fmt.Sprintf("the schema of %s is not published yet", found.unpublished[0]))
		}
	}
	return c.report(ctx, policy, found.warnings)
}

func (c *controller) report(ctx context.Context, policy *admissionv1.ValidatingAdmissionPolicy, warnings []admissionv1.ExpressionWarning) error {
	checking := admissionapply.TypeChecking()
	for _, w := range warnings {
		checking.WithExpressionWarnings(admissionapply.ExpressionWarning().WithFieldRef(w.FieldRef).WithWarning(w.Warning))
	}
	// The version keeps the verdict from landing on a namesake, whose generations begin again.
	applied := admissionapply.ValidatingAdmissionPolicy(policy.Name).WithResourceVersion(policy.ResourceVersion).
		WithStatus(admissionapply.ValidatingAdmissionPolicyStatus().WithObservedGeneration(policy.Generation).WithTypeChecking(checking))
	written, err := c.loop.Client.AdmissionregistrationV1().ValidatingAdmissionPolicies().
		ApplyStatus(ctx, applied, metav1.ApplyOptions{FieldManager: fieldManager, Force: true})
	switch {
	case apierrors.IsConflict(err), live.Gone(err):
		// The watch will bring the change, and a check is too dear to repeat until then.
		return nil
	case err != nil:
		return fmt.Errorf("writing the status: %w", err)
	}
	c.loop.Wrote(ctx, written)
	return nil
}
