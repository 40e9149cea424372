package cloudcmd

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/tropopause/tropopause/internal/localcloud/cloudapi"
)

// The tags in which the local provider says what a resource is for.
const (
	serviceTag = "tropopause.dev/service"
	claimTag   = "tropopause.dev/claim"
)

func kinds() []string { return []string{"instances", "balancers", "routes", "disks"} }

// listing is the resources of one kind, both as they are and as a table.
type listing struct {
	kind   string
	items  any
	header []string
	rows   [][]string
}

// fetch reads everything before anything is printed, so a failure never looks
// like a short list.
func fetch(ctx context.Context, client *cloudapi.Client, chosen []string) ([]listing, error) {
	instances, err := client.ListInstances(ctx)
	if err != nil {
		return nil, err
	}
	names := instanceNames{}
	for _, instance := range instances {
		names[instance.ID] = instance.Name
	}
	var listings []listing
	for _, kind := range chosen {
		var l listing
		switch kind {
		case "instances":
			l = listInstances(instances)
		case "balancers":
			l, err = listBalancers(ctx, client, names)
		case "routes":
			l, err = listRoutes(ctx, client)
		case "disks":
			l, err = listDisks(ctx, client, names)
		}
		if err != nil {
			return nil, err
		}
		l.kind = kind
		listings = append(listings, l)
	}
	return listings, nil
}

type instanceNames map[string]string

func (n instanceNames) of(id string) string { return cmp.Or(n[id], id) }

// byName puts node-2 before node-10.
func byName(a, b string) int {
	const digits = "0123456789"
	return cmp.Or(cmp.Compare(strings.TrimRight(a, digits), strings.TrimRight(b, digits)), cmp.Compare(len(a), len(b)), cmp.Compare(a, b))
}

func listInstances(instances []cloudapi.Instance) listing {
	slices.SortFunc(instances, func(a, b cloudapi.Instance) int { return cmp.Or(byName(a.Name, b.Name), a.Created.Compare(b.Created)) })
	l := listing{items: instances, header: []string{"INSTANCE", "STATE", "ZONE", "TYPE", "ADDRESS", "ID"}}
	for _, instance := range instances {
		var addresses []string
		for _, address := range instance.Addresses {
			addresses = append(addresses, address.String())
		}
		l.rows = append(l.rows, []string{instance.Name, string(instance.State), instance.Zone, instance.Type, strings.Join(addresses, ","), instance.ID})
	}
	return l
}

type checkedBalancer struct {
	cloudapi.Balancer
	Health []cloudapi.BackendHealth `json:"health"`
}

func listBalancers(ctx context.Context, client *cloudapi.Client, names instanceNames) (listing, error) {
	balancers, err := client.ListBalancers(ctx)
	if err != nil {
		return listing{}, err
	}
	slices.SortStableFunc(balancers, func(a, b cloudapi.Balancer) int { return byName(a.Tags[serviceTag], b.Tags[serviceTag]) })
	l := listing{header: []string{"BALANCER", "SERVICE", "ADDRESS", "PORTS", "HEALTHY", "BACKENDS"}}
	items := []checkedBalancer{}
	for _, balancer := range balancers {
		health, err := client.GetBalancerHealth(ctx, balancer.Name)
		if cloudapi.CodeOf(err) == cloudapi.NotFound {
			continue // It was deleted since the list.
		}
		if err != nil {
			return listing{}, err
		}
		var ports []string
		for _, listener := range balancer.Listeners {
			ports = append(ports, fmt.Sprintf("%d:%d/%s", listener.Port, listener.BackendPort, listener.Protocol))
		}
		healthy, backends := describeBackends(health, names)
		items = append(items, checkedBalancer{balancer, health})
		l.rows = append(l.rows, []string{balancer.Name, balancer.Tags[serviceTag], balancer.Address.String(), strings.Join(ports, ","), healthy, backends})
	}
	l.items = items
	return l, nil
}

func describeBackends(health []cloudapi.BackendHealth, names instanceNames) (healthy, backends string) {
	const mostShown = 5
	var up, down []string
	for _, backend := range health {
		if backend.Problem == "" {
			up = append(up, names.of(backend.InstanceID))
		} else {
			down = append(down, names.of(backend.InstanceID)+"(down)")
		}
	}
	slices.SortFunc(up, byName)
	slices.SortFunc(down, byName)
	shown := slices.Concat(up, down)
	if len(shown) > mostShown {
		shown = append(shown[:mostShown], "+"+strconv.Itoa(len(shown)-mostShown))
	}
	return fmt.Sprintf("%d/%d", len(up), len(health)), strings.Join(shown, ",")
}

func listRoutes(ctx context.Context, client *cloudapi.Client) (listing, error) {
	routes, err := client.ListRoutes(ctx)
	slices.SortFunc(routes, func(a, b cloudapi.Route) int { return a.Destination.Compare(b.Destination) })
	l := listing{items: routes, header: []string{"ROUTE", "INSTANCE", "STATE"}}
	for _, route := range routes {
		state := "active"
		if route.Blackhole {
			state = "blackhole"
		}
		l.rows = append(l.rows, []string{route.Destination.String(), route.InstanceName, state})
	}
	return l, err
}

func listDisks(ctx context.Context, client *cloudapi.Client, names instanceNames) (listing, error) {
	disks, err := client.ListDisks(ctx)
	slices.SortFunc(disks, func(a, b cloudapi.Disk) int {
		return cmp.Or(byName(a.Tags[claimTag], b.Tags[claimTag]), byName(a.Name, b.Name))
	})
	l := listing{items: disks, header: []string{"DISK", "CLAIM", "SIZE", "ZONE", "ATTACHED TO", "NAME"}}
	for _, disk := range disks {
		size := resource.NewQuantity(disk.Bytes, resource.BinarySI).String()
		l.rows = append(l.rows, []string{disk.ID, disk.Tags[claimTag], size, disk.Zone, names.of(disk.AttachedTo), disk.Name})
	}
	return l, err
}
