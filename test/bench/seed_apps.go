package main

import (
	"context"
	"fmt"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	coordinationv1 "k8s.io/api/coordination/v1"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	cloudprovider "k8s.io/cloud-provider"

	"github.com/tropopause/tropopause/test/bench/fleet"
)

// apps is the namespace of the core cases.
const apps = "apps"

func appName(i int) string { return fmt.Sprintf("app-%04d", i) }

func podName(app, i int) string {
	return fmt.Sprintf("%s-%s-%05d", appName(app), fleet.TemplateHash, i)
}

// seededApps returns a core trial's preparation: Nodes, and applications that already run on
// them. Each is a Deployment, its ReplicaSet, its ready pods and a Service. Their
// status and their endpoints are left to the contender.
func seededApps(nodes, count, size int) func(context.Context, *rig) error {
	return func(ctx context.Context, r *rig) error {
		core := r.client.CoreV1()
		if _, err := core.Namespaces().Create(ctx, &v1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: apps}}, metav1.CreateOptions{}); err != nil {
			return err
		}
		account := &v1.ServiceAccount{ObjectMeta: metav1.ObjectMeta{Name: "default"}}
		if _, err := core.ServiceAccounts(apps).Create(ctx, account, metav1.CreateOptions{}); err != nil {
			return err
		}
		if err := inParallel(ctx, nodes, r.addReadyNode); err != nil {
			return err
		}
		owners := make([]*appsv1.ReplicaSet, count)
		if err := inParallel(ctx, count, func(ctx context.Context, i int) (err error) {
			owners[i], err = r.addApp(ctx, appName(i), size)
			return err
		}); err != nil {
			return err
		}
		return inParallel(ctx, count*size, func(ctx context.Context, i int) error {
			pod := fleet.PodOf(owners[i/size], podName(i/size, i%size), nodeName(i%nodes))
			pod, err := core.Pods(apps).Create(ctx, pod, metav1.CreateOptions{FieldManager: coreName})
			if err != nil {
				return err
			}
			fleet.Run(pod, nodeAddress(i%nodes), fmt.Sprintf("10.%d.%d.%d", 128+i>>16, i>>8&255, i&255))
			return r.report(ctx, pod)
		})
	}
}

func nodeAddress(i int) string { return fmt.Sprintf("10.0.%d.%d", i/250, 1+i%250) }

func (r *rig) addReadyNode(ctx context.Context, i int) error {
	name := nodeName(i)
	node := population{initialized: i + 1, routed: i + 1}.node(i, cloudprovider.InstanceMetadata{
		ProviderID: "local://" + name, InstanceType: "standard", Region: "local", Zone: fmt.Sprintf("local-%c", 'a'+i%3),
		NodeAddresses: []v1.NodeAddress{{Type: v1.NodeInternalIP, Address: nodeAddress(i)}, {Type: v1.NodeHostName, Address: name}},
	})
	if err := r.register(ctx, node); err != nil {
		return err
	}
	_, err := r.client.CoordinationV1().Leases(v1.NamespaceNodeLease).Create(ctx, &coordinationv1.Lease{
		ObjectMeta: metav1.ObjectMeta{Name: name},
		Spec:       coordinationv1.LeaseSpec{HolderIdentity: &name, LeaseDurationSeconds: new(int32(40)), RenewTime: new(metav1.NewMicroTime(time.Now()))},
	}, metav1.CreateOptions{FieldManager: "kubelet"})
	return err
}

func (r *rig) addApp(ctx context.Context, name string, size int) (*appsv1.ReplicaSet, error) {
	deployment, err := r.client.AppsV1().Deployments(apps).Create(ctx, fleet.Deployment(name, size, fleet.RealisticPod(name)), metav1.CreateOptions{})
	if err != nil {
		return nil, err
	}
	if _, err := r.client.CoreV1().Services(apps).Create(ctx, fleet.ServiceOf(deployment), metav1.CreateOptions{}); err != nil {
		return nil, err
	}
	return r.client.AppsV1().ReplicaSets(apps).Create(ctx, fleet.ReplicaSetOf(deployment), metav1.CreateOptions{FieldManager: coreName})
}
