package doctor

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	authenticationv1 "k8s.io/api/authentication/v1"
	authorizationv1 "k8s.io/api/authorization/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apiserver/pkg/authentication/serviceaccount"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/client-go/util/workqueue"

	"github.com/tropopause/tropopause/internal/access"
	"github.com/tropopause/tropopause/internal/extension"
	"github.com/tropopause/tropopause/internal/inspect"
	"github.com/tropopause/tropopause/internal/unwanted"
)

const (
	reviewsAtOnce = 8
	applyRBAC     = "run the rbac command with the manager's flags, and apply its output; with the chart, run helm upgrade"
)

// actor is a user whose rights are asked about.
type actor struct {
	name string
	// self is true of the user that this command runs as.
	self bool
}

func accountActor(account types.NamespacedName) actor {
	return actor{name: serviceaccount.MakeUsername(account.Namespace, account.Name)}
}

func (d *doctor) checkPermissions(ctx context.Context) {
	needs, err := d.manager.Needs()
	if err != nil {
		d.say(checkPermissions, Problem, "", "%v", err)
		return
	}
	process, granted := d.processActor(ctx), []string{}
	failed := map[string]bool{}
	for _, need := range needs {
		if reason, skipped := d.skipped()[need.Part]; skipped && reason != "" {
			continue
		}
		who := process
		if need.Account.Name != "" {
			who = accountActor(need.Account)
		}
		if !d.checkNeed(ctx, need, who) || who != process && !d.checkAccount(ctx, need, process) {
			failed[need.Part] = true
		}
		granted = append(granted, need.Part)
	}
	if granted = slices.DeleteFunc(slices.Compact(granted), func(part string) bool { return failed[part] }); len(granted) > 0 {
		d.say(checkPermissions, OK, "", "as %s, all is granted for: %s", process.name, strings.Join(granted, ", "))
	}
}

func (d *doctor) skipped() map[string]string {
	if d.rehearsed == nil {
		return nil
	}
	return d.rehearsed.Skipped
}

// processActor does not take an administrator's rights for the manager's.
func (d *doctor) processActor(ctx context.Context) actor {
	ctx, cancel := context.WithTimeout(ctx, inspect.RequestTimeout)
	defer cancel()
	self := actor{name: "this kubeconfig's user", self: true}
	if review, err := d.cluster.Client.AuthenticationV1().SelfSubjectReviews().Create(ctx, &authenticationv1.SelfSubjectReview{}, metav1.CreateOptions{}); err == nil {
		self.name = review.Status.UserInfo.Username
	}
	if d.user != "" {
		return actor{name: d.user, self: d.user == self.name}
	}
	if status, err := d.review(ctx, self, access.Permission{Verb: "*", Group: "*", Resource: "*"}); err != nil || !status.Allowed {
		return self
	}
	account := d.manager.ProcessAccount()
	if _, err := d.cluster.Client.CoreV1().ServiceAccounts(account.Namespace).Get(ctx, account.Name, metav1.GetOptions{}); err == nil {
		return accountActor(account)
	}
	d.add(Finding{
		Check: checkPermissions, Status: Warning, Message: "the process's own rights were checked as " + self.name + ", who may do anything",
		Cause: fmt.Sprintf("there is no service account %s", account), Fix: "if the manager runs as someone else, pass --user",
	})
	return self
}

func (d *doctor) review(ctx context.Context, who actor, p access.Permission) (authorizationv1.SubjectAccessReviewStatus, error) {
	ctx, cancel := context.WithTimeout(ctx, inspect.RequestTimeout)
	defer cancel()
	reviews := d.cluster.Client.AuthorizationV1()
	if who.self {
		answer, err := reviews.SelfSubjectAccessReviews().Create(ctx, p.Review(), metav1.CreateOptions{})
		return answer.Status, err
	}
	groups := []string{user.AllAuthenticated}
	if namespace, _, err := serviceaccount.SplitUsername(who.name); err == nil {
		groups = append(groups, serviceaccount.MakeGroupNames(namespace)...)
	}
	answer, err := reviews.SubjectAccessReviews().Create(ctx, &authorizationv1.SubjectAccessReview{
		Spec: authorizationv1.SubjectAccessReviewSpec{User: who.name, Groups: groups, ResourceAttributes: p.Review().Spec.ResourceAttributes},
	}, metav1.CreateOptions{})
	return answer.Status, err
}

// checkNeed reports whether all is granted.
func (d *doctor) checkNeed(ctx context.Context, need extension.Need, who actor) bool {
	answers, failures := make([]authorizationv1.SubjectAccessReviewStatus, len(need.Permissions)), make([]error, len(need.Permissions))
	workqueue.ParallelizeUntil(ctx, reviewsAtOnce, len(answers), func(i int) { answers[i], failures[i] = d.review(ctx, who, need.Permissions[i]) })
	if err := cmp.Or(failures...); err != nil {
		d.add(Finding{
			Check: checkPermissions, Status: Warning, Subject: need.Part, Message: "the rights of " + who.name + " could not be checked",
			Cause: err.Error(), Fix: "run this command with an administrator's kubeconfig",
		})
		return false
	}
	var refused, reasons []string
	for i, answer := range answers {
		if reason := cmp.Or(answer.Reason, answer.EvaluationError, "no role grants it"); !answer.Allowed {
			if refused = append(refused, need.Permissions[i].String()); !slices.Contains(reasons, reason) {
				reasons = append(reasons, reason)
			}
		}
	}
	if len(refused) > 0 {
		d.add(Finding{
			Check: checkPermissions, Status: severityFor(need), Subject: need.Part, Message: fmt.Sprintf("%s may not %s", who.name, strings.Join(refused, ", ")),
			Cause: "the API server says: " + strings.Join(reasons, "; "), Fix: applyRBAC,
		})
	}
	return len(refused) == 0
}

// severityFor is mild for the one loop that the manager does without, as under an official role.
func severityFor(need extension.Need) Status {
	if need.Part == unwanted.LoopName {
		return Warning
	}
	return Problem
}

// checkAccount is for a loop's own: the manager makes one that is missing, if it may.
func (d *doctor) checkAccount(ctx context.Context, need extension.Need, process actor) bool {
	reading, cancel := context.WithTimeout(ctx, inspect.RequestTimeout)
	defer cancel()
	if _, err := d.cluster.Client.CoreV1().ServiceAccounts(need.Account.Namespace).Get(reading, need.Account.Name, metav1.GetOptions{}); !apierrors.IsNotFound(err) {
		return true
	}
	status, err := d.review(ctx, process, access.Permission{Verb: "create", Resource: "serviceaccounts", Namespace: need.Account.Namespace})
	if err == nil && !status.Allowed {
		d.add(Finding{
			Check: checkPermissions, Status: severityFor(need), Subject: need.Part, Fix: applyRBAC,
			Message: fmt.Sprintf("the service account %s does not exist, and %s may not create it", need.Account, process.name),
		})
	}
	return err != nil || status.Allowed
}
