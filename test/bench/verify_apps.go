package main

import (
	"context"
	"errors"
	"fmt"
	"time"

	discoveryv1 "k8s.io/api/discovery/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/rest"
)

// converge waits for work that follows the timed part, or that is not timed at all.
func converge(ctx context.Context, check func() error) error {
	return eventually(ctx, time.Second, 5*convergeWithin, check)
}

// countOf counts objects in the namespace of the core cases, without listing them all.
func countOf(ctx context.Context, group rest.Interface, resource string) (int, error) {
	page, err := group.Get().Namespace(apps).Resource(resource).VersionedParams(&metav1.ListOptions{Limit: 1}, scheme.ParameterCodec).Do(ctx).Get()
	if err != nil {
		return 0, err
	}
	count, list := meta.LenList(page), page.(metav1.ListInterface)
	if remaining := list.GetRemainingItemCount(); remaining != nil {
		return count + int(*remaining), nil
	} else if list.GetContinue() != "" {
		return 0, fmt.Errorf("the API server does not say how many %s there are", resource)
	}
	return count, nil
}

func checkCount(ctx context.Context, group rest.Interface, resource string, want int) error {
	count, err := countOf(ctx, group, resource)
	if err == nil && count != want {
		return fmt.Errorf("there are %d %s, not %d", count, resource, want)
	}
	return err
}

// checkDeployments wants each Deployment to report its pods, with no pod or ReplicaSet to spare.
func (r *rig) checkDeployments(ctx context.Context, count, size, available int) error {
	deployments, err := r.client.AppsV1().Deployments(apps).List(ctx, metav1.ListOptions{})
	if err != nil {
		return err
	}
	for _, d := range deployments.Items {
		if s := d.Status; s.ObservedGeneration != d.Generation || int(s.Replicas) != size || int(s.UpdatedReplicas) != size || int(s.AvailableReplicas) != available {
			return fmt.Errorf("the Deployment %s has the status %+v, not %d pods of which %d are available", d.Name, s, size, available)
		}
	}
	return errors.Join(checkCount(ctx, r.client.AppsV1().RESTClient(), "replicasets", count), checkCount(ctx, r.client.CoreV1().RESTClient(), "pods", count*size))
}

// checkServing also wants every pod among its Service's ready endpoints, in both APIs.
// Only a seeded pod can be ready, so none has been replaced.
func (r *rig) checkServing(ctx context.Context, count, size int) error {
	if err := r.checkDeployments(ctx, count, size, size); err != nil {
		return err
	}
	inSlices, inEndpoints := map[string]int{}, map[string]int{}
	sliceList, err := r.client.DiscoveryV1().EndpointSlices(apps).List(ctx, metav1.ListOptions{})
	if err != nil {
		return err
	}
	for _, slice := range sliceList.Items {
		for _, endpoint := range slice.Endpoints {
			if isReady(endpoint) {
				inSlices[slice.Labels[discoveryv1.LabelServiceName]]++
			}
		}
	}
	endpointsList, err := r.client.CoreV1().Endpoints(apps).List(ctx, metav1.ListOptions{})
	if err != nil {
		return err
	}
	for _, endpoints := range endpointsList.Items {
		for _, subset := range endpoints.Subsets {
			inEndpoints[endpoints.Name] += len(subset.Addresses)
		}
	}
	for i := range count {
		// An Endpoints object holds at most 1,000 addresses.
		if name := appName(i); inSlices[name] != size || inEndpoints[name] != min(size, 1000) {
			return fmt.Errorf("the Service %s has %d ready pods in its slices and %d in its Endpoints, not %d", name, inSlices[name], inEndpoints[name], size)
		}
	}
	return nil
}
