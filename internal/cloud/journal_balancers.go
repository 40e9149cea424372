package cloud

import (
	"context"
	"crypto/sha256"
	"fmt"
	"slices"
	"strings"
	"sync"

	v1 "k8s.io/api/core/v1"

	"github.com/tropopause/tropopause/pkg/cloudprovider"
)

// balancerPlan is kept, since the loop asks again for as long as the cloud has not changed.
type balancerPlan struct {
	backends [sha256.Size]byte
	changes  []cloudprovider.Change
	notices  []cloudprovider.Notice
}

func serviceReference(service *v1.Service) v1.ObjectReference {
	return v1.ObjectReference{Kind: "Service", Namespace: service.Namespace, Name: service.Name}
}

func (j *Journal) ignores(service *v1.Service) bool { return j.Focus != nil && !j.Focus(service) }

// rehearsePlan replaces the Service's earlier steps: the cloud has seen none of them.
func (b *Balancers) rehearsePlan(ctx context.Context, service *v1.Service, nodes []*v1.Node) ([]cloudprovider.Change, error) {
	j, digest := b.cloud.journal, sha256.New()
	if j.ignores(service) {
		return nil, nil
	}
	for _, node := range nodes {
		fmt.Fprintln(digest, node.Name, node.Spec.ProviderID, node.Status.Addresses, node.Labels)
	}
	j.mu.Lock()
	plan := j.plans[service.UID]
	j.mu.Unlock()
	var err error
	if backends := [sha256.Size]byte(digest.Sum(nil)); plan.backends != backends {
		var mu sync.Mutex
		plan = balancerPlan{backends: backends}
		plan.changes, err = b.plan(cloudprovider.WithNotices(ctx, func(notice cloudprovider.Notice) {
			mu.Lock()
			defer mu.Unlock()
			plan.notices = append(plan.notices, notice)
		}), service, nodes)
	}
	for _, notice := range plan.notices {
		cloudprovider.Notify(ctx, notice)
	}
	if err != nil {
		j.set(string(service.UID))
		return nil, err
	}
	var steps []Step
	for _, change := range plan.changes {
		steps = append(steps, Step{Object: serviceReference(service), Change: change})
	}
	j.set(string(service.UID), steps...)
	j.mu.Lock()
	defer j.mu.Unlock()
	j.plans[service.UID] = plan
	return plan.changes, nil
}

func (b *Balancers) rehearseEnsure(ctx context.Context, service *v1.Service, nodes []*v1.Node) (*v1.LoadBalancerStatus, error) {
	j, current := b.cloud.journal, service.Status.LoadBalancer.DeepCopy()
	if j.ignores(service) {
		return current, nil
	}
	if b.CanPlan() {
		if _, err := b.rehearsePlan(ctx, service, nodes); err != nil {
			return nil, err
		}
	}
	status, exists, err := b.get(ctx, service)
	if err != nil {
		return nil, err
	}
	if step := (Step{Object: serviceReference(service), Unknown: exists}); !b.CanPlan() {
		if step.Summary = "create the load balancer"; exists {
			step.Summary = fmt.Sprintf("the load balancer exists, and the provider %s cannot tell what it would change in it", b.cloud.Name())
		}
		j.set(string(service.UID), step)
	}
	switch {
	case !exists, len(current.Ingress) == 0 && (status == nil || len(status.Ingress) == 0):
		return &v1.LoadBalancerStatus{Ingress: []v1.LoadBalancerIngress{{Hostname: Unassigned}}}, nil
	case status == nil, len(status.Ingress) == 0:
		return current, nil
	}
	// A read need not have Ensure's order.
	place := func(found v1.LoadBalancerIngress) int {
		return slices.IndexFunc(current.Ingress, func(shown v1.LoadBalancerIngress) bool {
			return shown.IP == found.IP && shown.Hostname == found.Hostname
		})
	}
	status = status.DeepCopy()
	if slices.ContainsFunc(status.Ingress, func(found v1.LoadBalancerIngress) bool { return place(found) < 0 }) {
		return status, nil
	} else if !b.CanPlan() {
		// Its Ensure may announce more than a read shows, and the plan says that it does not know.
		return current, nil
	}
	slices.SortFunc(status.Ingress, func(x, y v1.LoadBalancerIngress) int { return place(x) - place(y) })
	return status, nil
}

func (b *Balancers) rehearseDelete(ctx context.Context, service *v1.Service) error {
	j := b.cloud.journal
	if j.markDeleted(string(service.UID)); j.ignores(service) {
		return nil
	}
	exists, err := b.Exists(ctx, service)
	if err != nil {
		return err
	}
	pieces, err := b.cloud.DescribeBalancer(ctx, service)
	if err != nil || !exists && len(pieces) == 0 {
		return err
	}
	var names []string
	for _, piece := range pieces {
		names = append(names, piece.Kind+" "+piece.ID)
	}
	j.set(string(service.UID), Step{
		Object: serviceReference(service),
		Change: cloudprovider.Change{Summary: "delete the load balancer", Old: strings.Join(names, ", "), Destructive: true},
	})
	return nil
}
