package daemonset

import (
	"context"
	"errors"
	"math/rand/v2"
	"slices"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/cache"

	"github.com/tropopause/tropopause/internal/workload"
)

// burst is the most pods that one sync creates, and the most that it deletes.
const burst = 250

func (c *controller) sync(ctx context.Context, name cache.ObjectName) error {
	set, found := c.pods.Owner(name)
	if !found || set.DeletionTimestamp != nil {
		return nil
	} else if c.namespaces.Terminating(name.Namespace) {
		return workload.AwaitNamespace()
	}
	pods, err := c.pods.Claim(ctx, set)
	if err != nil {
		return err
	}
	revisions, err := c.history.Record(ctx, set, &set.Spec.Template, set.Status.CollisionCount, func(count int32) error {
		status := set.Status
		status.CollisionCount = &count
		return c.writeStatus(ctx, set, status)
	})
	if err != nil {
		return err
	}
	var nodes []*v1.Node
	for _, node := range c.nodes.List() {
		nodes = append(nodes, node.(*v1.Node))
	}

	s := newSurvey(set, revisions.Current, nodes, pods, time.Now())
	p := s.decide()
	due, retry := c.replacements.Due(set, p.finished, burst)
	c.announceReplacements(set, due)
	doomed := slices.Concat(due, p.delete)
	_, deleteErr := c.pods.DeleteAll(ctx, set, doomed[:min(len(doomed), burst)])
	created, createErr := c.create(ctx, set, revisions.Hash, p.create)
	if len(created) > 0 {
		pods = append(pods, created...)
		s = newSurvey(set, revisions.Current, nodes, pods, s.now)
	}

	status, recheck := s.status()
	if delay := workload.Sooner(recheck, retry); delay > 0 {
		c.worker.AddAfter(name, delay)
	}
	return errors.Join(deleteErr, createErr, c.writeStatus(ctx, set, status),
		c.history.Prune(ctx, revisions, int(*set.Spec.RevisionHistoryLimit), pods))
}

func (c *controller) create(ctx context.Context, set *appsv1.DaemonSet, hash string, nodes []string) ([]*v1.Pod, error) {
	// Creation stops at a failure, so a node whose pod is refused must not always come first.
	rand.Shuffle(len(nodes), func(i, j int) { nodes[i], nodes[j] = nodes[j], nodes[i] })
	return c.pods.CreateAll(ctx, set, min(len(nodes), burst), func(i int) *v1.Pod {
		pod := c.pods.New(set, &set.Spec.Template)
		metav1.SetMetaDataLabel(&pod.ObjectMeta, appsv1.ControllerRevisionHashLabelKey, hash)
		if generation := set.Annotations[appsv1.DeprecatedTemplateGeneration]; generation != "" {
			pod.Labels[generationLabel] = generation
		}
		pod.Spec.Tolerations = daemonTolerations(&pod.Spec)
		pin(&pod.Spec, nodes[i])
		return pod
	})
}

func spoiled(sent, admitted *v1.Pod) string {
	const hash = appsv1.ControllerRevisionHashLabelKey
	switch {
	case workload.TargetNode(admitted) != workload.TargetNode(sent):
		return "it is no longer meant for its node"
	case admitted.Labels[hash] != sent.Labels[hash]:
		return "it has lost its label " + hash
	}
	return ""
}

func (c *controller) announceReplacements(set *appsv1.DaemonSet, finished []*v1.Pod) {
	for _, pod := range finished {
		if node := workload.TargetNode(pod); pod.Status.Phase == v1.PodFailed {
			c.loop.Events.Eventf(set, v1.EventTypeWarning, "FailedDaemonPod", "Deleting the failed pod %s on node %s", pod.Name, node)
		} else {
			c.loop.Events.Eventf(set, v1.EventTypeNormal, "SucceededDaemonPod", "Deleting the completed pod %s on node %s", pod.Name, node)
		}
	}
}

func (c *controller) writeStatus(ctx context.Context, set *appsv1.DaemonSet, status appsv1.DaemonSetStatus) error {
	if equality.Semantic.DeepEqual(set.Status, status) {
		return nil
	}
	changed := set.DeepCopy()
	changed.Status = status
	written, err := workload.WriteStatus(ctx, c.loop, c.loop.Client.AppsV1().DaemonSets(set.Namespace), changed)
	if written && set.Status.ObservedGeneration == 0 && status.ObservedGeneration > 0 {
		c.pods.WarnOfOverlap(set)
	}
	return err
}
