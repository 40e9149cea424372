// Command floor initialises every Node with a bare client, and exits. It makes our
// manager's writes the cheapest way: one list of Nodes, one of instances, and
// protobuf PUTs, with no cache, queue, election or retry.
package main

import (
	"context"
	"flag"
	"fmt"
	"os"

	"golang.org/x/sync/errgroup"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/tools/clientcmd"
	cloudprovider "k8s.io/cloud-provider"

	"github.com/tropopause/tropopause/test/bench/fleet"
)

// workers is enough to keep the API server busy.
const workers = 32

func main() {
	kubeconfig := flag.String("kubeconfig", "", "The cluster's kubeconfig file.")
	cloudConfig := flag.String("cloud-config", "", "The local provider's config file.")
	flag.Parse()
	if err := run(context.Background(), *kubeconfig, *cloudConfig); err != nil {
		fmt.Fprintln(os.Stderr, "floor:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context, kubeconfig, cloudConfig string) error {
	config, err := clientcmd.BuildConfigFromFlags("", kubeconfig)
	if err != nil {
		return err
	}
	config.QPS, config.ContentType, config.DisableCompression = -1, runtime.ContentTypeProtobuf, true
	client, err := corev1client.NewForConfig(config)
	if err != nil {
		return err
	}
	provider, err := fleet.OpenProvider(ctx, cloudConfig)
	if err != nil {
		return err
	}

	var nodes *v1.NodeList
	var instances map[string]cloudprovider.InstanceMetadata
	var reads errgroup.Group
	reads.Go(func() (err error) {
		nodes, err = client.Nodes().List(ctx, metav1.ListOptions{ResourceVersion: "0"})
		return err
	})
	reads.Go(func() (err error) {
		instances, err = fleet.Instances(ctx, provider)
		return err
	})
	if err := reads.Wait(); err != nil {
		return err
	}

	// Events leave one at a time, beside the work, as a manager's recorder sends them.
	initialized := make(chan *v1.Node, len(nodes.Items))
	writes, ctx := errgroup.WithContext(ctx)
	writes.SetLimit(workers + 1)
	writes.Go(func() error { return announce(ctx, client, initialized, len(nodes.Items)) })
	for i := range nodes.Items {
		writes.Go(func() error {
			node, err := initialize(ctx, client.Nodes(), &nodes.Items[i], instances[nodes.Items[i].Name])
			if err == nil {
				initialized <- node
			}
			return err
		})
	}
	return writes.Wait()
}

// initialize sends no managed fields. The server then keeps its own, and has less to parse.
func initialize(ctx context.Context, nodes corev1client.NodeInterface, node *v1.Node, instance cloudprovider.InstanceMetadata) (*v1.Node, error) {
	node.ManagedFields, node.Status.Addresses = nil, instance.NodeAddresses
	node, err := nodes.UpdateStatus(ctx, node, metav1.UpdateOptions{})
	if err != nil {
		return nil, err
	}
	node.ManagedFields = nil
	fleet.Initialize(node, instance)
	return nodes.Update(ctx, node, metav1.UpdateOptions{})
}

func announce(ctx context.Context, client corev1client.EventsGetter, initialized <-chan *v1.Node, count int) error {
	for range count {
		select {
		case <-ctx.Done():
			return ctx.Err()
		case node := <-initialized:
			now := metav1.Now()
			_, err := client.Events(metav1.NamespaceDefault).Create(ctx, &v1.Event{
				ObjectMeta:     metav1.ObjectMeta{Name: fmt.Sprintf("%s.%x", node.Name, now.UnixNano())},
				InvolvedObject: v1.ObjectReference{APIVersion: "v1", Kind: "Node", Name: node.Name, UID: node.UID},
				Type:           v1.EventTypeNormal, Reason: "Synced", Message: "Initialised from the local cloud",
				Source: v1.EventSource{Component: "floor"}, FirstTimestamp: now, LastTimestamp: now, Count: 1,
			}, metav1.CreateOptions{})
			if err != nil {
				return err
			}
		}
	}
	return nil
}
