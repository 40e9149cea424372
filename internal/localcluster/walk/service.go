package walk

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/tropopause/tropopause/internal/localcloud/cloudapi"
)

const (
	web = "web"
	// The balancer listens on it, and lower ports need root.
	webPort = 8080
)

func (w *Walk) balanceService(ctx context.Context) (err error) {
	services := w.Client.CoreV1().Services(w.namespace)
	_, err = services.Create(ctx, &v1.Service{
		ObjectMeta: metav1.ObjectMeta{Name: web},
		Spec: v1.ServiceSpec{
			Type:     v1.ServiceTypeLoadBalancer,
			Selector: map[string]string{"app": web},
			Ports:    []v1.ServicePort{{Port: webPort, TargetPort: intstr.FromString("http")}},
		},
	}, metav1.CreateOptions{})
	if err != nil {
		return err
	}
	if err := w.awaitEndpoints(ctx); err != nil {
		return err
	}
	err = await(ctx, func() error {
		service, err := services.Get(ctx, web, metav1.GetOptions{})
		if err != nil {
			return err
		}
		w.balancer, err = w.findBalancer(ctx, service.Status.LoadBalancer.Ingress)
		return err
	})
	if err != nil {
		return err
	}
	w.url = "http://" + net.JoinHostPort(w.balancer.Address.String(), strconv.Itoa(webPort)) + "/"
	w.say("Service %s/%s has the address %s", w.namespace, web, w.balancer.Address)
	return w.checkTraffic(ctx)
}

func (w *Walk) findBalancer(ctx context.Context, ingress []v1.LoadBalancerIngress) (cloudapi.Balancer, error) {
	if len(ingress) == 0 {
		return cloudapi.Balancer{}, errors.New("the Service has no address")
	}
	balancers, err := w.Cloud.ListBalancers(ctx)
	if err != nil {
		return cloudapi.Balancer{}, err
	}
	i := slices.IndexFunc(balancers, func(b cloudapi.Balancer) bool { return b.Address.String() == ingress[0].IP })
	if i < 0 {
		return cloudapi.Balancer{}, fmt.Errorf("the cloud has no balancer at the Service's address, %q", ingress[0].IP)
	}
	return balancers[i], nil
}

// checkTraffic waits until every member is a backend, those that are gone are
// not, and a member, or a pod on it, answers through the balancer.
func (w *Walk) checkTraffic(ctx context.Context, gone ...member) error {
	if err := await(ctx, func() error { return w.checkBackends(ctx, gone) }); err != nil {
		return err
	}
	var names []string
	for _, m := range w.members {
		names = append(names, m.node.Name)
	}
	slices.Sort(names)
	w.say("the balancer's backends are %s", strings.Join(names, ", "))
	return await(ctx, func() error {
		answer, err := get(ctx, w.url)
		if err != nil {
			return err
		}
		who, err := w.identify(ctx, answer, names)
		if err != nil {
			return fmt.Errorf("GET %s was answered with %q: %w", w.url, answer, err)
		}
		w.say("GET %s was answered by %s", w.url, who)
		return nil
	})
}

// identify says who gave an answer. A simulated node gives its own name, and a
// real pod gives its.
func (w *Walk) identify(ctx context.Context, answer string, backends []string) (string, error) {
	node, who := answer, answer
	if w.real() {
		pod, err := w.Client.CoreV1().Pods(w.namespace).Get(ctx, answer, metav1.GetOptions{})
		if err != nil {
			return "", err
		}
		node, who = pod.Spec.NodeName, "pod "+pod.Name+" on "+pod.Spec.NodeName
	}
	if !slices.Contains(backends, node) {
		return "", fmt.Errorf("%q is not a backend", node)
	}
	return who, nil
}

func (w *Walk) checkBackends(ctx context.Context, gone []member) error {
	balancer, err := w.Cloud.GetBalancer(ctx, w.balancer.Name)
	if err != nil {
		return err
	}
	for _, m := range w.members {
		if !slices.Contains(balancer.Backends, m.instance.ID) {
			return fmt.Errorf("%s is not a backend of the balancer", m.node.Name)
		}
	}
	for _, m := range gone {
		if slices.Contains(balancer.Backends, m.instance.ID) {
			return fmt.Errorf("%s is still a backend of the balancer", m.node.Name)
		}
	}
	return nil
}

func get(ctx context.Context, url string) (string, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil {
		return "", err
	}
	// A kept connection would not pass the balancer's choice of a backend.
	client := &http.Client{Transport: &http.Transport{DisableKeepAlives: true}, Timeout: 5 * time.Second}
	response, err := client.Do(request)
	if err != nil {
		return "", err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return "", fmt.Errorf("GET %s was answered with %s", url, response.Status)
	}
	body, err := io.ReadAll(io.LimitReader(response.Body, 256))
	return strings.TrimSpace(string(body)), err
}
