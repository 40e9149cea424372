package localcluster

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tropopause/tropopause/internal/clusterspec"
	"github.com/tropopause/tropopause/internal/clusterspec/shape"
	"github.com/tropopause/tropopause/internal/localcloud/cloudapi"
)

const (
	// drainAnnotation holds a beforeDrain, so that a drain which is cut short can be undone.
	drainAnnotation = clusterspec.GroupName + "/before-drain"
	// courtesy bounds each wait that only makes a replacement smoother.
	courtesy = time.Minute
)

type beforeDrain struct {
	Unschedulable bool `json:"unschedulable,omitempty"`
	// Excluded is the value of the label that keeps a Node out of balancers, if it had that.
	Excluded *string `json:"excluded,omitempty"`
}

// drain takes traffic, pods and disks off an instance. One that is not up has none to give.
func (c *Cluster) drain(ctx context.Context, in *instance, timeout time.Duration, progress io.Writer) error {
	if in.hosted() || in.state().phase != up {
		return nil
	}
	name := in.shape.Name
	say(progress, "Draining %s", name)
	draining, cancel := within(ctx, timeout)
	defer cancel()
	if err := await(draining, func() error { return c.cordon(draining, name) }); err != nil {
		return fmt.Errorf("drain %s: %w", name, err)
	}
	if c.runs(shape.CloudManager) {
		courteously(ctx, progress, func(ctx context.Context) error { return c.checkNoBackend(ctx, in) })
	}
	if err := await(draining, func() error { return c.evictPods(draining, name) }); err != nil {
		return fmt.Errorf("drain %s: %w: let the pod go, or raise --drain-timeout", name, err)
	}
	courteously(ctx, progress, func(ctx context.Context) error { return c.checkNoDisks(ctx, in) })
	return context.Cause(ctx)
}

// courteously waits for a check for a while, and then goes on without it.
func courteously(ctx context.Context, progress io.Writer, check func(context.Context) error) {
	waiting, cancel := within(ctx, courtesy)
	defer cancel()
	if err := await(waiting, func() error { return check(waiting) }); err != nil && ctx.Err() == nil {
		say(progress, "Going on, though %v", err)
	}
}

func (c *Cluster) cordon(ctx context.Context, name string) error {
	node, err := c.Client.CoreV1().Nodes().Get(ctx, name, metav1.GetOptions{})
	if apierrors.IsNotFound(err) || err == nil && node.Annotations[drainAnnotation] != "" {
		return nil
	} else if err != nil {
		return err
	}
	before := beforeDrain{Unschedulable: node.Spec.Unschedulable}
	if value, ok := node.Labels[v1.LabelNodeExcludeBalancers]; ok {
		before.Excluded = &value
	}
	saved, err := json.Marshal(before)
	if err != nil {
		return err
	}
	return c.setDrain(ctx, name, new(string(saved)), beforeDrain{Unschedulable: true, Excluded: new("true")})
}

// uncordon undoes every drain that did not end in a termination.
func (c *Cluster) uncordon(ctx context.Context) error {
	nodes, err := c.Client.CoreV1().Nodes().List(ctx, metav1.ListOptions{})
	if err != nil {
		return err
	}
	for _, node := range nodes.Items {
		var before beforeDrain
		if json.Unmarshal([]byte(node.Annotations[drainAnnotation]), &before) == nil {
			err = errors.Join(err, c.setDrain(ctx, node.Name, nil, before))
		}
	}
	return err
}

func (c *Cluster) setDrain(ctx context.Context, name string, annotation *string, to beforeDrain) error {
	return c.patchNode(ctx, name, map[string]any{
		"metadata": map[string]any{
			"annotations": map[string]*string{drainAnnotation: annotation},
			"labels":      map[string]*string{v1.LabelNodeExcludeBalancers: to.Excluded},
		},
		"spec": map[string]bool{"unschedulable": to.Unschedulable},
	})
}

func (c *Cluster) checkNoBackend(ctx context.Context, in *instance) error {
	balancers, err := c.Cloud.ListBalancers(ctx)
	for _, balancer := range balancers {
		// The last backend may be kept.
		if len(balancer.Backends) > 1 && slices.Contains(balancer.Backends, in.machine.ID) {
			return fmt.Errorf("%s is still a backend of %s", in.shape.Name, balancer.Name)
		}
	}
	return err
}

func (c *Cluster) checkNoDisks(ctx context.Context, in *instance) error {
	disks, err := c.Cloud.ListDisks(ctx)
	if i := slices.IndexFunc(disks, func(d cloudapi.Disk) bool { return d.AttachedTo == in.machine.ID }); i >= 0 {
		return fmt.Errorf("the disk %s is still attached to %s", disks[i].Name, in.shape.Name)
	}
	return err
}

// evictPods asks for each pod to go, and says which have not. The API holds an eviction to the pod's budget.
func (c *Cluster) evictPods(ctx context.Context, node string) error {
	pods, err := c.Client.CoreV1().Pods(metav1.NamespaceAll).List(ctx, metav1.ListOptions{FieldSelector: "spec.nodeName=" + node})
	if err != nil {
		return err
	}
	var left, refused error
	for _, pod := range pods.Items {
		owner := metav1.GetControllerOf(&pod)
		ended := pod.Status.Phase == v1.PodSucceeded || pod.Status.Phase == v1.PodFailed
		// A finalizer may keep a pod that has ended for any time.
		if owner != nil && (owner.Kind == "DaemonSet" || owner.Kind == "Node") || ended && pod.DeletionTimestamp != nil && len(pod.Finalizers) > 0 {
			continue
		}
		left = fmt.Errorf("the pod %s/%s has not gone", pod.Namespace, pod.Name)
		if pod.DeletionTimestamp == nil {
			if err := c.evict(ctx, &pod); err != nil && !apierrors.IsNotFound(err) {
				refused = fmt.Errorf("the pod %s/%s cannot be evicted: %w", pod.Namespace, pod.Name, err)
			}
		}
	}
	if refused != nil {
		return refused
	}
	return left
}

func (c *Cluster) evict(ctx context.Context, pod *v1.Pod) error {
	eviction := &policyv1.Eviction{
		ObjectMeta:    metav1.ObjectMeta{Namespace: pod.Namespace, Name: pod.Name},
		DeleteOptions: metav1.NewPreconditionDeleteOptions(string(pod.UID)),
	}
	// The client would otherwise sleep through a refusal, and not say why.
	return c.Client.CoreV1().RESTClient().Post().Namespace(pod.Namespace).Resource("pods").Name(pod.Name).SubResource("eviction").
		Body(eviction).MaxRetries(0).Do(ctx).Error()
}
