package podgc

import (
	"context"
	"fmt"
	"time"

	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/cache"
	"k8s.io/klog/v2"

	"github.com/tropopause/tropopause/internal/live"
	"github.com/tropopause/tropopause/internal/manager"
	"github.com/tropopause/tropopause/internal/podremoval"
)

type orphan struct {
	uid   types.UID
	until time.Time
}

func (c *controller) sync(ctx context.Context, name cache.ObjectName) error {
	pod, _ := c.pods.Pods(name.Namespace).Get(name.Name) // Nil if there is none.
	if pod == nil {
		c.orphans.Delete(name)
		return nil
	}
	node, _ := c.nodes.Get(pod.Spec.NodeName) // Likewise.
	why := abandoned(pod, node)
	if why != orphaned {
		c.orphans.Delete(name)
	}
	switch {
	case countsAsTerminated(pod) && c.surplus.Load().Has(pod.UID):
		return c.collect(ctx, pod, terminated)
	case why == none:
		return nil
	case why == unscheduled:
		return c.collect(ctx, pod, why)
	case why == orphaned:
		if left := time.Until(c.quarantineEnd(pod)); left > 0 {
			return manager.Wait(left, "the pod's node is gone, and may yet come back")
		}
	}

	current, err := live.Get(ctx, c.loop.Client.CoreV1().Nodes().Get, pod.Spec.NodeName)
	if err != nil {
		return fmt.Errorf("confirming the state of node %s: %w", pod.Spec.NodeName, err)
	}
	if abandoned(pod, current) != why {
		c.orphans.Delete(name)
		return manager.Wait(5*time.Second, "the node has changed, and the cache is behind")
	}
	return c.collect(ctx, pod, why)
}

// quarantineEnd starts the pod's quarantine if need be.
func (c *controller) quarantineEnd(pod *v1.Pod) time.Time {
	name := cache.MetaObjectToName(pod)
	if known, ok := c.orphans.Load(name); ok && known.(orphan).uid == pod.UID {
		return known.(orphan).until
	}
	until := time.Now().Add(c.quarantine)
	c.orphans.Store(name, orphan{pod.UID, until})
	return until
}

func (c *controller) collect(ctx context.Context, pod *v1.Pod, why reason) error {
	err := podremoval.Remove(ctx, c.loop, pod, failed(pod, why), new(int64(0)))
	if live.Gone(err) {
		return nil
	} else if apierrors.IsConflict(err) {
		return err
	}
	attemptsTotal.WithLabelValues(pod.Namespace, string(why)).Inc()
	if err != nil {
		errorsTotal.WithLabelValues(pod.Namespace, string(why)).Inc()
		return err
	}
	klog.FromContext(ctx).Info("Deleted a pod by force", "reason", why, "node", pod.Spec.NodeName)
	return nil
}
