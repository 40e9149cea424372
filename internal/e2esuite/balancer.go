package e2esuite

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/intstr"
	corev1 "k8s.io/client-go/kubernetes/typed/core/v1"
)

const answerTimeout = 5 * time.Second

// balancer is a Service as it was when it got its addresses.
type balancer struct {
	name           string
	port, nodePort int32
	addresses      []string
}

func (b balancer) String() string { return strings.Join(b.addresses, " and ") }

func (t *trial) services() corev1.ServiceInterface { return t.client.CoreV1().Services(t.namespace()) }

func (t *trial) service(suffix string) *v1.Service {
	service := &v1.Service{ObjectMeta: t.meta(suffix), Spec: v1.ServiceSpec{
		Type:     v1.ServiceTypeLoadBalancer,
		Selector: t.labels(),
		Ports:    []v1.ServicePort{{Name: "http", Port: t.firstPort + t.check.port, TargetPort: intstr.FromInt32(podPort)}},
	}}
	service.Annotations = t.annotations()
	if t.balancerClass != "" {
		service.Spec.LoadBalancerClass = &t.balancerClass
	}
	return service
}

func addressesOf(service *v1.Service) (addresses []string) {
	for _, ingress := range service.Status.LoadBalancer.Ingress {
		if address := cmp.Or(ingress.IP, ingress.Hostname); address != "" {
			addresses = append(addresses, address)
		}
	}
	slices.Sort(addresses)
	return addresses
}

// newBalancers creates a Service for each suffix, all before it waits for any address.
func (t *trial) newBalancers(ctx context.Context, suffixes ...string) ([]balancer, error) {
	for _, suffix := range suffixes {
		if _, err := create(ctx, t.services(), t.service(suffix)); err != nil {
			return nil, err
		}
	}
	made := make([]balancer, len(suffixes))
	for i, suffix := range suffixes {
		name := t.slug() + suffix
		err := t.await(ctx, "the Service "+name+" has an address", func() error {
			service, err := t.services().Get(ctx, name, metav1.GetOptions{})
			if err != nil {
				return err
			}
			made[i] = balancer{name, service.Spec.Ports[0].Port, service.Spec.Ports[0].NodePort, addressesOf(service)}
			if len(made[i].addresses) == 0 {
				return errors.New("it has none")
			}
			return nil
		})
		if err != nil {
			return nil, err
		}
	}
	return made, nil
}

// servingBalancers is newBalancers with a pod behind them, once each has answered.
// Without --connect there is no pod, and nothing is sent.
func (t *trial) servingBalancers(ctx context.Context, suffixes ...string) ([]balancer, error) {
	if !t.connectToBalancers {
		t.say("judging by the API alone, since --connect is off")
		return t.newBalancers(ctx, suffixes...)
	}
	if err := t.startPod(ctx, v1.VolumeSource{EmptyDir: &v1.EmptyDirVolumeSource{}}); err != nil {
		return nil, err
	}
	made, err := t.newBalancers(ctx, suffixes...)
	if err != nil {
		return nil, err
	}
	if _, err := t.awaitPod(ctx); err != nil {
		return nil, fmt.Errorf("the balancer was not judged, for want of a pod behind it: %w", err)
	}
	return made, t.awaitAnswers(ctx, made...)
}

func (t *trial) servingBalancer(ctx context.Context) (balancer, error) {
	made, err := t.servingBalancers(ctx, "")
	if err != nil {
		return balancer{}, err
	}
	return made[0], nil
}

func (t *trial) edit(ctx context.Context, b balancer, kind types.PatchType, patch string) error {
	_, err := t.services().Patch(ctx, b.name, kind, []byte(patch), metav1.PatchOptions{})
	return err
}

// keepsAddresses lets a balancer gain an address, as some get a name after their IP.
func (t *trial) keepsAddresses(ctx context.Context, b balancer) error {
	service, err := t.services().Get(ctx, b.name, metav1.GetOptions{})
	if err != nil {
		return err
	}
	now := addressesOf(service)
	if slices.ContainsFunc(b.addresses, func(address string) bool { return !slices.Contains(now, address) }) {
		return breachf("the address of the Service %s changed from %s to %s", b.name, b, cmp.Or(strings.Join(now, " and "), "none"))
	}
	return nil
}

func (t *trial) holdAddresses(ctx context.Context, balancers ...balancer) error {
	return t.hold(ctx, t.observe, "no address changes", func() (err error) {
		for _, b := range balancers {
			err = errors.Join(err, t.keepsAddresses(ctx, b))
		}
		return err
	})
}

func (t *trial) awaitAnswers(ctx context.Context, balancers ...balancer) error {
	if !t.connectToBalancers {
		return nil
	}
	for _, b := range balancers {
		err := t.await(ctx, fmt.Sprintf("%s answers on port %d", b, b.port), func() error {
			err := t.keepsAddresses(ctx, b)
			for _, address := range b.addresses {
				if err == nil {
					err = ask(ctx, address, b.port)
				}
			}
			return err
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// awaitSilence waits until the balancer has not answered for as long as --observe, since one
// failed request may only mean a health check that has yet to pass.
func (t *trial) awaitSilence(ctx context.Context, b balancer) error {
	if !t.connectToBalancers {
		return nil
	}
	t.say("waiting until %s has been silent on port %d for %s", b, b.port, t.observe)
	began, answered := time.Now(), time.Now()
	return poll(ctx, t.timeout+t.observe+time.Minute, func() error {
		quiet := time.Since(answered)
		for _, address := range b.addresses {
			if ask(ctx, address, b.port) != nil {
				continue
			}
			if answered = time.Now(); time.Since(began) > t.timeout {
				return breachf("%s still answers on port %d after %s", address, b.port, t.timeout)
			}
			return fmt.Errorf("%s answers", address)
		}
		if quiet < t.observe {
			return fmt.Errorf("it has been silent for %s", quiet.Round(time.Second))
		}
		return ctx.Err()
	}, func(missing error) { t.say("still waiting: %v", missing) })
}

// awaitRemoval first gives the balancer's node port to another Service. The port closed with
// the first one, so a balancer that has leaked would otherwise be as silent as one that is gone.
func (t *trial) awaitRemoval(ctx context.Context, b balancer) error {
	if !t.connectToBalancers {
		return nil
	}
	heir := t.service("-heir")
	heir.Annotations, heir.Spec.LoadBalancerClass = nil, nil
	heir.Spec.Type, heir.Spec.Ports[0].NodePort = v1.ServiceTypeNodePort, b.nodePort
	err := t.await(ctx, fmt.Sprintf("another Service has the node port %d", b.nodePort), func() error {
		_, err := create(ctx, t.services(), heir)
		return err
	})
	if err != nil {
		return err
	}
	return t.awaitSilence(ctx, b)
}

// ask goes to that address and nowhere else: by no proxy, redirect or earlier connection.
func ask(ctx context.Context, address string, port int32) error {
	ctx, cancel := context.WithTimeout(ctx, answerTimeout)
	defer cancel()
	url := "http://" + net.JoinHostPort(address, strconv.Itoa(int(port))) + "/"
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil {
		return err
	}
	response, err := (&http.Transport{DisableKeepAlives: true}).RoundTrip(request)
	if err != nil {
		return fmt.Errorf("GET %s fails: %w", url, err)
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return fmt.Errorf("GET %s is answered with %s", url, response.Status)
	}
	return nil
}
