package simnode

import (
	"context"
	"errors"
	"fmt"
	"net/netip"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/tropopause/tropopause/internal/patch"
)

// podState is what the node holds for a pod that has not stopped. Addresses are
// kept here because the cache may not show our last write yet.
type podState struct {
	addresses    []netip.Addr
	volumes      []v1.UniqueVolumeName
	volumesKnown bool
}

func stopped(pod *v1.Pod) bool {
	return pod.Status.Phase == v1.PodSucceeded || pod.Status.Phase == v1.PodFailed
}

// trackPods keeps a state for each pod that has not stopped, and no other.
func (n *node) trackPods(ctx context.Context, pods []*v1.Pod) error {
	var errs []error
	states := map[types.UID]*podState{}
	for _, pod := range pods {
		if stopped(pod) {
			continue
		}
		state := n.podStates[pod.UID]
		if state == nil {
			state = &podState{}
			for _, reported := range pod.Status.PodIPs {
				if address, err := netip.ParseAddr(reported.IP); err == nil {
					state.addresses = append(state.addresses, address)
				}
			}
		}
		if !state.volumesKnown {
			volumes, err := n.attachableVolumes(ctx, pod)
			state.volumes, state.volumesKnown = volumes, err == nil
			errs = append(errs, err)
		}
		states[pod.UID] = state
	}
	n.podStates = states
	return errors.Join(errs...)
}

func (n *node) syncPods(ctx context.Context, self *v1.Node, pods []*v1.Pod) error {
	var errs []error
	for _, pod := range pods {
		if err := unlessStale(n.syncPod(ctx, self, pod)); err != nil {
			errs = append(errs, fmt.Errorf("pod %s/%s: %w", pod.Namespace, pod.Name, err))
		}
	}
	return errors.Join(errs...)
}

func (n *node) syncPod(ctx context.Context, self *v1.Node, pod *v1.Pod) error {
	client := n.client.CoreV1().Pods(pod.Namespace)
	if stopped(pod) {
		// With no grace left, only finalizers hold the pod.
		if grace := pod.DeletionGracePeriodSeconds; grace == nil || *grace == 0 {
			return nil
		}
		return client.Delete(ctx, pod.Name, metav1.DeleteOptions{
			GracePeriodSeconds: new(int64(0)),
			Preconditions:      metav1.NewUIDPreconditions(string(pod.UID)),
		})
	}

	state, phase := n.podStates[pod.UID], v1.PodPending
	var addressErr error
	switch {
	case pod.DeletionTimestamp != nil && pod.Status.Phase == v1.PodRunning:
		phase = v1.PodSucceeded
	case pod.DeletionTimestamp != nil:
		phase = v1.PodFailed
	case pod.Status.Phase == v1.PodRunning:
		phase = v1.PodRunning
	case state.volumesKnown && mountable(self, state.volumes):
		if len(state.addresses) == 0 {
			state.addresses, addressErr = n.addressesFor(self, pod)
		}
		if len(state.addresses) > 0 {
			phase = v1.PodRunning
		}
	}
	wanted := pod.DeepCopy()
	setPodStatus(wanted, phase, n.IP, state.addresses, metav1.Now())
	if equality.Semantic.DeepEqual(pod.Status, wanted.Status) {
		return addressErr
	}
	_, err := patch.Locked(ctx, client, pod, wanted, "status")
	return err
}

// addressesFor returns none until the Node has a pod range.
func (n *node) addressesFor(self *v1.Node, pod *v1.Pod) ([]netip.Addr, error) {
	if pod.Spec.HostNetwork {
		return []netip.Addr{n.IP}, nil
	}
	taken := map[netip.Addr]bool{}
	for _, state := range n.podStates {
		for _, address := range state.addresses {
			taken[address] = true
		}
	}
	return freeAddresses(self.Spec.PodCIDRs, taken)
}

// freeAddresses picks one from each range. It leaves out the network's address,
// the gateway's after it, and the last.
func freeAddresses(cidrs []string, taken map[netip.Addr]bool) ([]netip.Addr, error) {
	var addresses []netip.Addr
	for _, cidr := range cidrs {
		prefix, err := netip.ParsePrefix(cidr)
		if err != nil {
			return nil, err
		}
		address := prefix.Masked().Addr().Next().Next()
		for taken[address] {
			address = address.Next()
		}
		if !prefix.Contains(address.Next()) {
			return nil, fmt.Errorf("the pod range %s is full", cidr)
		}
		addresses = append(addresses, address)
	}
	return addresses, nil
}
