package walk

import (
	"context"
	"fmt"
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	v1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

const webReplicas = 3

func (w *Walk) runDeployment(ctx context.Context) error {
	if err := w.newNamespace(ctx); err != nil {
		return err
	}
	labels := map[string]string{"app": web}
	selector := &metav1.LabelSelector{MatchLabels: labels}
	pod := w.server(web, "/tmp", "busybox hostname")
	pod.TopologySpreadConstraints = []v1.TopologySpreadConstraint{{
		TopologyKey: v1.LabelHostname, MaxSkew: 1, WhenUnsatisfiable: v1.ScheduleAnyway, LabelSelector: selector,
	}}
	_, err := w.Client.AppsV1().Deployments(w.namespace).Create(ctx, &appsv1.Deployment{
		ObjectMeta: metav1.ObjectMeta{Name: web},
		Spec: appsv1.DeploymentSpec{
			Replicas: new(int32(webReplicas)),
			Selector: selector,
			Template: v1.PodTemplateSpec{ObjectMeta: metav1.ObjectMeta{Labels: labels}, Spec: pod},
		},
	}, metav1.CreateOptions{})
	if err != nil {
		return err
	}
	return w.awaitReplicas(ctx)
}

// webPods returns the Deployment's pods once they all run on members.
func (w *Walk) webPods(ctx context.Context) ([]v1.Pod, error) {
	list, err := w.Client.CoreV1().Pods(w.namespace).List(ctx, metav1.ListOptions{LabelSelector: "app=" + web})
	if err != nil {
		return nil, err
	}
	pods := slices.DeleteFunc(list.Items, func(pod v1.Pod) bool {
		return pod.Status.Phase != v1.PodRunning || !slices.ContainsFunc(w.members, func(m member) bool { return m.node.Name == pod.Spec.NodeName })
	})
	if len(pods) != webReplicas {
		return nil, fmt.Errorf("%d pods run on live nodes, not %d%s", len(pods), webReplicas, w.lastEvent(ctx))
	}
	return pods, nil
}

func (w *Walk) awaitReplicas(ctx context.Context) error {
	return await(ctx, func() error {
		pods, err := w.webPods(ctx)
		if err != nil {
			return err
		}
		deployment, err := w.Client.AppsV1().Deployments(w.namespace).Get(ctx, web, metav1.GetOptions{})
		if err != nil {
			return err
		}
		if available := deployment.Status.AvailableReplicas; available != webReplicas {
			return fmt.Errorf("the Deployment reports %d available pods, not %d", available, webReplicas)
		}
		var nodes []string
		for _, pod := range pods {
			nodes = append(nodes, pod.Spec.NodeName)
		}
		slices.Sort(nodes)
		w.say("Deployment %s/%s has %d available pods, on %s", w.namespace, web, webReplicas, strings.Join(nodes, ", "))
		return nil
	})
}

// awaitEndpoints waits until the Service's ready endpoints are the Deployment's pods.
func (w *Walk) awaitEndpoints(ctx context.Context) error {
	return await(ctx, func() error {
		pods, err := w.webPods(ctx)
		if err != nil {
			return err
		}
		list, err := w.Client.DiscoveryV1().EndpointSlices(w.namespace).List(ctx, metav1.ListOptions{LabelSelector: discoveryv1.LabelServiceName + "=" + web})
		if err != nil {
			return err
		}
		var want, ready []string
		for _, pod := range pods {
			want = append(want, pod.Status.PodIP)
		}
		for _, slice := range list.Items {
			for _, endpoint := range slice.Endpoints {
				if endpoint.Conditions.Ready == nil || *endpoint.Conditions.Ready {
					ready = append(ready, endpoint.Addresses...)
				}
			}
		}
		slices.Sort(want)
		slices.Sort(ready)
		if !slices.Equal(ready, want) {
			return fmt.Errorf("the Service's ready endpoints are %v, not %v", ready, want)
		}
		w.say("the Service's ready endpoints are %s", strings.Join(ready, ", "))
		return nil
	})
}
