package service

import (
	"context"
	"errors"
	"fmt"
	"strings"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tropopause/tropopause/internal/cloud"
	"github.com/tropopause/tropopause/internal/manager"
	"github.com/tropopause/tropopause/internal/patch"
)

// The Service's condition and its reasons.
const (
	conditionReady = "tropopause.dev/LoadBalancerReady"
	stateReady     = "Ready"
	stateWarned    = "ReadyWithWarnings"
	stateProgress  = "InProgress"
	stateFailed    = "Failed"

	// maxMessage is well inside what the API server takes.
	maxMessage = 4096
)

// The stock loop's event reasons.
const (
	reasonEnsuring     = "EnsuringLoadBalancer"
	reasonEnsured      = "EnsuredLoadBalancer"
	reasonUpdated      = "UpdatedLoadBalancer"
	reasonDeleting     = "DeletingLoadBalancer"
	reasonDeleted      = "DeletedLoadBalancer"
	reasonSyncFailed   = "SyncLoadBalancerFailed"
	reasonUpdateFailed = "UpdateLoadBalancerFailed"
	reasonDeleteFailed = "DeleteLoadBalancerFailed"
	reasonNoBackends   = "UnAvailableLoadBalancer"
)

// edit writes a change, if it is one. The finalizer too goes through the status
// subresource, which is all that the built-in role may write.
func (c *controller) edit(ctx context.Context, service *v1.Service, change func(*v1.Service)) (*v1.Service, error) {
	edited := service.DeepCopy()
	change(edited)
	if equality.Semantic.DeepEqual(service, edited) {
		return service, nil
	}
	written, err := patch.Merged(ctx, c.loop.Client.CoreV1().Services(service.Namespace), service, edited, "status")
	if err != nil {
		return nil, fmt.Errorf("writing the Service's status: %w", err)
	}
	c.loop.Wrote(ctx, written)
	written.ManagedFields = nil
	return written, nil
}

func setState(service *v1.Service, state, message string) {
	status := metav1.ConditionFalse
	if state == stateReady || state == stateWarned {
		status = metav1.ConditionTrue
	}
	if len(message) > maxMessage {
		message = message[:maxMessage]
	}
	meta.SetStatusCondition(&service.Status.Conditions, metav1.Condition{
		Type: conditionReady, Status: status, Reason: state, Message: strings.ToValidUTF8(message, ""),
	})
}

func setReady(service *v1.Service, status *v1.LoadBalancerStatus, heard notices) {
	service.Status.LoadBalancer = *status.DeepCopy()
	state, message := heard.summary()
	setState(service, state, message)
}

// report shows a provider's error in the Service's condition and events.
func (c *controller) report(ctx context.Context, service *v1.Service, err error) error {
	state := stateFailed
	if cloud.Delayed(err) {
		state = stateProgress
	}
	// Throttling says nothing about a balancer that was ready.
	if cloud.Throttled(err) && meta.IsStatusConditionTrue(service.Status.Conditions, conditionReady) {
		return err
	}
	if ctx.Err() != nil {
		return manager.Warn(service, reasonSyncFailed, err)
	}
	_, writeErr := c.edit(ctx, service, func(s *v1.Service) { setState(s, state, err.Error()) })
	return errors.Join(manager.Warn(service, reasonSyncFailed, err), writeErr)
}
