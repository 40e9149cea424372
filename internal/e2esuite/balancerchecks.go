package e2esuite

import (
	"context"
	"errors"
	"fmt"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

const (
	// nobodysClass is a loadBalancerClass that no controller serves.
	nobodysClass = "tropopause.dev/e2e-nobody"
	// Managers ensure a balancer again when any annotation changes.
	editAnnotation = "tropopause.dev/e2e-edited"
)

func (t *trial) balancerIsCreated(ctx context.Context) error {
	made, err := t.newBalancers(ctx, "")
	if err != nil {
		return err
	}
	t.say("the address is %s", made[0])
	service, err := t.services().Get(ctx, made[0].name, metav1.GetOptions{})
	if err == nil && len(service.Finalizers) == 0 {
		return fmt.Errorf("the Service %s has an address and no finalizer", service.Name)
	}
	return err
}

func (t *trial) balancerServes(ctx context.Context) error {
	if !t.connectToBalancers {
		return skip("--connect is off")
	}
	_, err := t.servingBalancer(ctx)
	return err
}

func (t *trial) balancerOutlastsANoOpEdit(ctx context.Context) error {
	b, err := t.servingBalancer(ctx)
	if err != nil {
		return err
	}
	if err := t.edit(ctx, b, types.MergePatchType, `{"metadata": {"annotations": {"`+editAnnotation+`": "true"}}}`); err != nil {
		return err
	}
	if err := t.holdAddresses(ctx, b); err != nil {
		return err
	}
	return t.awaitAnswers(ctx, b)
}

func (t *trial) balancerFollowsAPortEdit(ctx context.Context) error {
	before, err := t.servingBalancer(ctx)
	if err != nil {
		return err
	}
	after := before
	after.port++
	// The node port stays, so a listener that was left behind would still answer.
	if err := t.edit(ctx, before, types.JSONPatchType, fmt.Sprintf(`[{"op": "replace", "path": "/spec/ports/0/port", "value": %d}]`, after.port)); err != nil {
		return err
	}
	if err := t.awaitAnswers(ctx, after); err != nil {
		return err
	}
	if err := t.awaitSilence(ctx, before); err != nil {
		return err
	}
	return t.holdAddresses(ctx, after)
}

func (t *trial) balancersAreSeparate(ctx context.Context) error {
	made, err := t.servingBalancers(ctx, "-1", "-2", "-3")
	if err != nil {
		return err
	}
	// They all have one port, so no address can serve two of them.
	holders := map[string]string{}
	for _, b := range made {
		for _, address := range b.addresses {
			if other := holders[address]; other != "" && other != b.name {
				return fmt.Errorf("the Services %s and %s both have %s, on port %d", other, b.name, address, b.port)
			}
			holders[address] = b.name
		}
	}
	if err := t.deleteService(ctx, made[0]); err != nil {
		return err
	}
	if err := t.holdAddresses(ctx, made[1:]...); err != nil {
		return err
	}
	return t.awaitAnswers(ctx, made[1:]...)
}

func (t *trial) deleteService(ctx context.Context, b balancer) error {
	if err := t.services().Delete(ctx, b.name, metav1.DeleteOptions{}); err != nil {
		return err
	}
	return awaitGone(ctx, t, "Service", t.services(), b.name)
}

func (t *trial) balancerGoesWithItsService(ctx context.Context) error {
	b, err := t.servingBalancer(ctx)
	if err != nil {
		return err
	}
	if err := t.deleteService(ctx, b); err != nil {
		return err
	}
	return t.awaitRemoval(ctx, b)
}

func (t *trial) balancerGoesWithItsType(ctx context.Context) error {
	b, err := t.servingBalancer(ctx)
	if err != nil {
		return err
	}
	if err := t.edit(ctx, b, types.MergePatchType, `{"spec": {"type": "ClusterIP"}}`); err != nil {
		return err
	}
	err = t.await(ctx, "the manager lets go of the ClusterIP Service", func() error { return t.untouched(ctx, b.name) })
	if err != nil {
		return err
	}
	return t.awaitRemoval(ctx, b)
}

// errTouched marks the answer of untouched, as against a request that failed.
var errTouched = errors.New("it has")

func (t *trial) untouched(ctx context.Context, name string) error {
	switch service, err := t.services().Get(ctx, name, metav1.GetOptions{}); {
	case err != nil:
		return err
	case len(addressesOf(service)) > 0:
		return fmt.Errorf("%w the address %s", errTouched, addressesOf(service)[0])
	case len(service.Finalizers) > 0:
		return fmt.Errorf("%w the finalizer %s", errTouched, service.Finalizers[0])
	}
	return nil
}

func (t *trial) otherClassIsLeftAlone(ctx context.Context) error {
	other := t.service("")
	other.Spec.LoadBalancerClass = new(nobodysClass)
	if _, err := create(ctx, t.services(), other); err != nil {
		return err
	}
	// A manager that is down leaves everything alone. One that serves a later Service has seen this one.
	if _, err := t.newBalancers(ctx, "-control"); err != nil {
		return err
	}
	return t.hold(ctx, t.observe, "the Service of another class is left alone", func() error {
		err := t.untouched(ctx, other.Name)
		if errors.Is(err, errTouched) {
			return breachf("the Service %s is of the class %s, but %w", other.Name, nobodysClass, err)
		}
		return err
	})
}
