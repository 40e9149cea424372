package doctor

import (
	"context"
	"fmt"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"github.com/tropopause/tropopause/internal/extension"
	"github.com/tropopause/tropopause/internal/inspect"
)

// clockSkew is how far this machine's clock may be from the holder's.
const clockSkew = 30 * time.Second

func (d *doctor) checkLease(ctx context.Context) {
	name := d.manager.Lease()
	if name.Name == "" {
		d.say(checkLease, Warning, "", "--leader-elect is false, so nothing keeps a second manager from acting too")
		return
	}
	ctx, cancel := context.WithTimeout(ctx, inspect.RequestTimeout)
	defer cancel()
	lease, err := d.cluster.Client.CoordinationV1().Leases(name.Namespace).Get(ctx, name.Name, metav1.GetOptions{})
	if err != nil && !apierrors.IsNotFound(err) {
		d.add(Finding{Check: checkLease, Status: Warning, Subject: name.String(), Message: "it could not be read", Cause: err.Error()})
		return
	}
	holder, renewed := ptr.Deref(lease.Spec.HolderIdentity, ""), ptr.Deref(lease.Spec.RenewTime, metav1.MicroTime{}).Time
	finding := Finding{
		Check: checkLease, Status: Problem, Subject: name.String(), Message: "no manager leads",
		Fix: "start the manager, or read its log; if one is running, check that --leader-elect-resource-name is the same here",
	}
	switch {
	case err != nil:
		finding.Cause = "the lease does not exist"
	case holder == "":
		finding.Cause = "the last holder has released the lease"
	case time.Since(renewed) > time.Duration(ptr.Deref(lease.Spec.LeaseDurationSeconds, 0))*time.Second+clockSkew:
		finding.Cause = fmt.Sprintf("%s last renewed the lease %s", holder, ago(renewed))
	case extension.HeldByUs(holder):
		d.say(checkLease, OK, name.String(), "%s leads", holder)
		return
	default:
		finding.Status, finding.Message = Warning, "another manager holds the lease"
		finding.Cause = fmt.Sprintf("%s is not a Tropopause manager, so ours stands by", holder)
		finding.Fix = "to swap, check that the plan command lists no changes, and stop that manager"
	}
	d.add(finding)
	d.noLeader = finding.Message
}
