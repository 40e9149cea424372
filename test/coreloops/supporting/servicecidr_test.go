package supporting

import (
	"errors"
	"fmt"
	"testing"

	v1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tropopause/tropopause/internal/controllers/core/servicecidr"
	"github.com/tropopause/tropopause/internal/looptest"
	vt "github.com/tropopause/tropopause/internal/volumetest"
)

const cidrFinalizer = "networking.k8s.io/service-cidr-finalizer"

type rangeScene struct {
	*vt.Cluster
	cidrs vt.Kind[*networkingv1.ServiceCIDR]
}

func newRangeScene(t *testing.T, env *looptest.Env) rangeScene {
	return rangeScene{vt.In(t, env), vt.KindOf(t, env.Client.NetworkingV1().ServiceCIDRs())}
}

func (s rangeScene) add(name, block string) {
	s.cidrs.Create(&networkingv1.ServiceCIDR{
		ObjectMeta: metav1.ObjectMeta{Name: name}, Spec: networkingv1.ServiceCIDRSpec{CIDRs: []string{block}},
	})
}

func (s rangeScene) addService(name, ip string) {
	service := &v1.Service{ObjectMeta: metav1.ObjectMeta{Name: name}, Spec: v1.ServiceSpec{ClusterIP: ip, Ports: []v1.ServicePort{{Port: 80}}}}
	s.Eventually("the API server knows the range", func() error {
		_, err := s.Client.CoreV1().Services(metav1.NamespaceDefault).Create(s.T.Context(), service, metav1.CreateOptions{})
		return err
	})
}

// protected takes the Ready condition as its status and reason.
func (s rangeScene) protected(name, condition string) func() error {
	return vt.Equal(func() []string {
		cidr := s.cidrs.Get(name)
		got := cidr.Finalizers
		for _, c := range cidr.Status.Conditions {
			got = append(got, fmt.Sprint(c.Type, "=", c.Status, c.Reason))
		}
		return got
	}, []string{cidrFinalizer, "Ready=" + condition})
}

// All the cases share one test, and so one wait for the grace period.
func TestADeletedServiceCIDRStaysWhileAnAddressDependsOnIt(t *testing.T) {
	s := newRangeScene(t, looptest.New(t))
	p := s.Start(only(servicecidr.Controller))
	blocks := map[string]string{"unused": "10.1.0.0/24", "used": "10.2.0.0/24", "twin": "10.2.0.0/24", "replaced": "10.3.0.0/24", "late": "10.4.0.0/24"}
	for name, block := range blocks {
		s.add(name, block)
		s.Eventually("it is ready", s.protected(name, "True"))
	}
	s.addService("a", "10.2.0.5")
	s.addService("b", "10.3.0.5")
	p = p.AssertAtRest(0)
	release := p.HoldWatch("ipaddresses")
	s.addService("c", "10.4.0.5")
	for name := range blocks {
		s.cidrs.Delete(name)
	}
	p.WaitUntilHeldBack("unused", "may still be allocating")
	s.Eventually("the unused one goes", s.cidrs.Gone("unused"))
	p.WaitUntilHeldBack("late", "the caches do not yet show")
	release()
	for _, name := range []string{"used", "twin", "replaced", "late"} {
		s.Eventually("those in use stay, and say why", s.protected(name, "FalseTerminating"))
	}
	p.AssertAtRest(0)

	s.add("wider", "10.3.0.0/16")
	s.Eventually("one goes once another covers it", s.cidrs.Gone("replaced"))
	vt.KindOf(t, s.Client.CoreV1().Services(metav1.NamespaceDefault)).Delete("a")
	s.Eventually("the others go with their Service", func() error { return errors.Join(s.cidrs.Gone("used")(), s.cidrs.Gone("twin")()) })
}

func TestANewServiceCIDRSurvivesAKillAtEveryWrite(t *testing.T) {
	looptest.KillAtEveryWrite(t, func(t *testing.T, env *looptest.Env) looptest.Scenario {
		s := newRangeScene(t, env)
		s.add("new", "10.1.0.0/24")
		return looptest.Scenario{Command: only(servicecidr.Controller), Done: s.protected("new", "True")}
	})
}
