package doctor

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/component-helpers/storage/volume"
	"k8s.io/utils/ptr"

	"github.com/tropopause/tropopause/internal/cloud"
	"github.com/tropopause/tropopause/internal/inspect"
	"github.com/tropopause/tropopause/internal/inspect/plan"
	"github.com/tropopause/tropopause/pkg/cloudprovider"
)

// mostEvents is how many of an object's warnings are shown.
const mostEvents = 5

// explanation is an Object while it is being gathered.
type explanation struct {
	*doctor
	Object
	// kin are the names under which the plan has its changes.
	kin []string
}

func (d *doctor) explain(ctx context.Context) {
	name := inspect.NameOf(*d.asked)
	events := d.objects.warnings[name]
	e := &explanation{doctor: d, kin: []string{name}, Object: Object{
		Name: name, Resources: []Resource{}, Changes: []plan.Change{}, Events: append([]Event{}, events[:min(len(events), mostEvents)]...),
	}}
	switch o := d.objects; d.asked.Kind {
	case kindNode:
		e.node(ctx, o.nodes[slices.Index(namesOf(o.nodes, nodeReference), name)])
	case kindService:
		e.service(ctx, o.services[slices.Index(namesOf(o.services, serviceReference), name)])
	default:
		e.claim(ctx, o.claims[slices.Index(namesOf(o.claims, claimReference), name)])
	}
	if d.rehearsed != nil {
		for _, change := range plan.Of(d.rehearsed).Real() {
			if slices.Contains(e.kin, change.Object) {
				e.Changes = append(e.Changes, change)
			}
		}
	}
	d.Object = &e.Object
}

func (e *explanation) fact(name string, values ...string) {
	e.Facts = append(e.Facts, Fact{name, cmp.Or(strings.Join(values, ", "), "none")})
}

func (e *explanation) found(resources []cloudprovider.Resource, err error) {
	if err != nil {
		e.add(Finding{Check: checkObjects, Status: Warning, Subject: e.Name, Message: "its cloud resources could not be read", Cause: err.Error()})
	}
	for _, r := range resources {
		e.Resources = append(e.Resources, Resource(r))
	}
}

func (e *explanation) describable() bool {
	if e.answers && !e.Cloud.CanDescribe() {
		e.say(checkObjects, Skipped, e.Name, "the provider %s cannot describe its resources", e.Cloud.Name())
	}
	return e.answers
}

func (e *explanation) node(ctx context.Context, node *v1.Node) {
	var addresses, taints []string
	for _, address := range node.Status.Addresses {
		addresses = append(addresses, string(address.Type)+" "+address.Address)
	}
	for _, taint := range node.Spec.Taints {
		taints = append(taints, taint.ToString())
	}
	e.fact("ready", string(cloud.Condition(node, v1.NodeReady).Status))
	e.fact("provider ID", node.Spec.ProviderID)
	e.fact("zone", node.Labels[v1.LabelTopologyZone])
	e.fact("addresses", addresses...)
	e.fact("pod ranges", node.Spec.PodCIDRs...)
	e.fact("taints", taints...)
	if e.opened && !e.Cloud.Owns(node) {
		e.say(checkObjects, Skipped, e.Name, "it is not in this cloud, by its provider ID, its labels or --node-selector, so the manager leaves it alone")
		return
	} else if !e.answers {
		return
	}
	if instances, ok := e.Cloud.Instances(); ok {
		state, err := instances.State(ctx, node)
		if err != nil || state == cloudprovider.InstanceUnknown {
			e.found(nil, err)
		} else {
			e.found([]cloudprovider.Resource{{Kind: "instance", ID: cmp.Or(node.Spec.ProviderID, node.Name), Detail: string(state)}}, nil)
		}
	}
	if routes, ok := e.Cloud.Routes(); ok && len(node.Spec.PodCIDRs) > 0 && e.routed() {
		listed, err := routes.ListStored(ctx)
		e.found(nil, err)
		for _, route := range listed {
			if route != nil && (string(route.TargetNode) == node.Name || slices.Contains(node.Spec.PodCIDRs, route.DestinationCIDR)) {
				e.Resources = append(e.Resources, Resource{"route", route.DestinationCIDR, "to " + cmp.Or(string(route.TargetNode), "no instance")})
				e.kin = append(e.kin, "route/"+route.DestinationCIDR)
			}
		}
	}
}

func (e *explanation) routed() bool {
	_, skipped := e.skipped()["node-route-controller"]
	return !skipped
}

func (e *explanation) service(ctx context.Context, service *v1.Service) {
	var ports, addresses []string
	for _, port := range service.Spec.Ports {
		ports = append(ports, fmt.Sprintf("%s/%d to %d", port.Protocol, port.Port, port.NodePort))
	}
	for _, ingress := range service.Status.LoadBalancer.Ingress {
		addresses = append(addresses, cmp.Or(ingress.IP, ingress.Hostname))
	}
	e.fact("type", string(service.Spec.Type))
	e.fact("class", ptr.Deref(service.Spec.LoadBalancerClass, ""))
	e.fact("ports", ports...)
	e.fact("addresses", addresses...)
	e.fact("finalizers", service.Finalizers...)
	if ready := meta.FindStatusCondition(service.Status.Conditions, balancerCondition); ready != nil {
		e.fact("condition", ready.Reason+": "+ready.Message)
	}
	if e.describable() {
		e.found(e.Cloud.DescribeBalancer(ctx, service))
	}
}

func (e *explanation) claim(ctx context.Context, claim *v1.PersistentVolumeClaim) {
	e.fact("phase", string(claim.Status.Phase))
	e.fact("class", volume.GetPersistentVolumeClaimClass(claim))
	e.fact("request", claim.Spec.Resources.Requests.Storage().String())
	e.fact("selected Node", claim.Annotations[volume.AnnSelectedNode])
	e.fact("volume", claim.Spec.VolumeName)
	e.kin = append(e.kin, "pv/"+cmp.Or(claim.Spec.VolumeName, "pvc-"+string(claim.UID)))
	bound := e.objects.volumeOf(claim)
	if bound == nil {
		return
	}
	var nodes []string
	for _, attachment := range e.objects.attachmentsOf(bound) {
		if e.kin = append(e.kin, "volumeattachment/"+attachment.Name); attachment.Status.Attached {
			nodes = append(nodes, attachment.Spec.NodeName)
		}
	}
	e.fact("driver", bound.Spec.CSI.Driver)
	e.fact("reclaim policy", string(bound.Spec.PersistentVolumeReclaimPolicy))
	e.fact("attached to", nodes...)
	e.kin = append(e.kin, inspect.NameOf(v1.ObjectReference{Kind: "Disk", Name: bound.Spec.CSI.VolumeHandle}))
	if !e.describable() {
		return
	} else if disks, ok := e.Cloud.Volumes(); ok && disks.Driver == bound.Spec.CSI.Driver {
		e.found(e.Cloud.DescribeVolume(ctx, bound.Spec.CSI.VolumeHandle))
	}
}
