// Package resourceclaim makes the ResourceClaims that pods ask for by template, and frees
// the devices of claims that pods have finished with. The scheduler allocates them.
package resourceclaim

import (
	"cmp"
	"context"
	"errors"
	"time"

	v1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	resourcev1 "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	corelisters "k8s.io/client-go/listers/core/v1"
	resourcelisters "k8s.io/client-go/listers/resource/v1"
	"k8s.io/client-go/tools/cache"

	"github.com/tropopause/tropopause/internal/access"
	"github.com/tropopause/tropopause/internal/cacheindex"
	"github.com/tropopause/tropopause/internal/manager"
	"github.com/tropopause/tropopause/internal/metric"
	"github.com/tropopause/tropopause/internal/served"
)

const (
	concurrency = 10
	// recheckDelay covers an object that comes and goes without the cache ever seeing it.
	recheckDelay = 10 * time.Second
)

func claimResource() schema.GroupVersionResource {
	return resourcev1.SchemeGroupVersion.WithResource("resourceclaims")
}

// Controller declares the loop.
func Controller() manager.Controller {
	return manager.Controller{
		Name:        "resourceclaim-controller",
		Aliases:     []string{"resource-claim-controller"},
		Summary:     "Makes pods' ResourceClaims from templates, and frees the devices that pods have finished with.",
		Account:     "resource-claim-controller",
		EventSource: "resource_claim",
		Watches: []schema.GroupVersionResource{
			v1.SchemeGroupVersion.WithResource("pods"),
			claimResource(),
			resourcev1.SchemeGroupVersion.WithResource("resourceclaimtemplates"),
		},
		Rules: []rbacv1.PolicyRule{
			access.Rule(resourcev1.GroupName, "resourceclaims", "get create patch delete"),
			access.Rule(resourcev1.GroupName, "resourceclaims/status", "patch"),
			access.Rule("", "pods", "get"),
			access.Rule("", "pods/status", "patch"),
			// Admission may ask for this of whoever sets blockOwnerDeletion.
			access.Rule("", "pods/finalizers", "update"),
		},
		Setup: setup,
	}
}

type controller struct {
	loop      *manager.Loop
	pods      corelisters.PodLister
	claims    resourcelisters.ResourceClaimLister
	templates resourcelisters.ResourceClaimTemplateLister

	podsByClaim, podsByTemplate cacheindex.Index[*v1.Pod]
	// claimsByPod has, by a pod's UID, the claims that it owns or has reserved.
	claimsByPod cacheindex.Index[*resourcev1.ResourceClaim]

	podWorker, claimWorker *manager.Worker[cache.ObjectName]
}

func setup(ctx context.Context, loop *manager.Loop) error {
	if err := served.Require(ctx, loop, claimResource()); err != nil {
		return err
	}
	registerMetrics()
	pods, group := loop.Informers.Core().V1().Pods(), loop.Informers.Resource().V1()
	claims, templates := group.ResourceClaims(), group.ResourceClaimTemplates()
	c := &controller{loop: loop, pods: pods.Lister(), claims: claims.Lister(), templates: templates.Lister()}
	c.podWorker = manager.NewWorker(loop, manager.WorkerSpec[cache.ObjectName]{Name: "resource_claim_pods", Concurrency: concurrency, Sync: c.syncPod})
	c.claimWorker = manager.NewWorker(loop, manager.WorkerSpec[cache.ObjectName]{Name: "resource_claim", Concurrency: concurrency, Sync: c.syncClaim})
	manager.Watch(loop, pods.Informer(), c.podChanged)
	manager.Watch(loop, claims.Informer(), c.claimChanged)
	manager.Watch(loop, templates.Informer(), func(_, after *resourcev1.ResourceClaimTemplate) {
		if after != nil {
			c.queuePods(c.podsByTemplate.Get(cache.MetaObjectToName(after).String()))
		}
	})
	loop.OnStart(metric.Publisher(newCensus(claims.Informer().GetStore())))
	return errors.Join(
		c.podsByClaim.Add(pods.Informer(), "resourceclaim/claim", claimsOf),
		c.podsByTemplate.Add(pods.Informer(), "resourceclaim/template", templatesOf),
		c.claimsByPod.Add(claims.Informer(), "resourceclaim/pod", podsOf),
	)
}

func claimsOf(pod *v1.Pod) (keys []string) {
	for _, entry := range pod.Spec.ResourceClaims {
		if name, _ := claimName(pod, entry); name != "" {
			keys = append(keys, cache.NewObjectName(pod.Namespace, name).String())
		}
	}
	return keys
}

func templatesOf(pod *v1.Pod) (keys []string) {
	for _, entry := range pod.Spec.ResourceClaims {
		if name := entry.ResourceClaimTemplateName; name != nil {
			keys = append(keys, cache.NewObjectName(pod.Namespace, *name).String())
		}
	}
	return keys
}

func podsOf(claim *resourcev1.ResourceClaim) (uids []string) {
	if owner := owningPod(claim); owner != nil {
		uids = append(uids, string(owner.UID))
	}
	for _, consumer := range claim.Status.ReservedFor {
		uids = append(uids, string(consumer.UID))
	}
	return uids
}

func (c *controller) podChanged(before, after *v1.Pod) {
	if needsClaims(after) {
		c.podWorker.Add(cache.MetaObjectToName(after))
	} else if after == nil || done(after) {
		for _, claim := range c.claimsByPod.Get(string(cmp.Or(after, before).UID)) {
			c.claimWorker.Add(cache.MetaObjectToName(claim))
		}
	}
}

func (c *controller) claimChanged(before, after *resourcev1.ResourceClaim) {
	name := cache.MetaObjectToName(cmp.Or(after, before))
	c.claimWorker.Add(name)
	c.queuePods(c.podsByClaim.Get(name.String()))
}

func (c *controller) queuePods(pods []*v1.Pod) {
	for _, pod := range pods {
		if needsClaims(pod) {
			c.podWorker.Add(cache.MetaObjectToName(pod))
		}
	}
}
