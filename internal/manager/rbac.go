package manager

import (
	"maps"
	"slices"

	v1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/tropopause/tropopause/internal/access"
	"github.com/tropopause/tropopause/internal/loopstatus"
)

// policy collects the objects that let a manager run with given flags.
type policy struct {
	options  *options
	accounts sets.Set[string]
	grants   []any
}

// rbacObjects returns the accounts, then the roles and bindings. The process's
// own rights go to the user, or to a service account if that is empty.
func (s *selection) rbacObjects(o *options, user string) ([]any, error) {
	type holder struct {
		role, account string
		declared      *Controller
	}
	var holders []holder
	for _, slot := range s.slots {
		if c := slot.controller; slot.state != loopstatus.Skipped {
			holders = append(holders, holder{c.Name, o.accountOf(c), c})
		}
	}
	if o.manager.Accounts != nil {
		extra, err := o.manager.Accounts()
		if err != nil {
			return nil, err
		}
		for _, a := range extra {
			holders = append(holders, holder{a.Name, o.accountPrefix + a.Name, &Controller{Rules: a.Rules, Watches: a.Watches}})
		}
	}

	p := &policy{options: o, accounts: sets.New[string]()}
	process := rbacv1.Subject{APIGroup: rbacv1.GroupName, Kind: rbacv1.UserKind, Name: user}
	if user == "" {
		process = p.serviceAccount(o.accountPrefix + o.manager.Name)
	}
	// The key is a namespace, or empty for all.
	watches := map[string][]rbacv1.PolicyRule{}
	minted := sets.New[string]()
	for _, h := range holders {
		watches[""] = append(watches[""], h.declared.watchRules()...)
		for _, s := range h.declared.Subsets {
			watches[s.Namespace] = append(watches[s.Namespace], subsetRule(s))
		}
		subject := process
		if o.useAccounts {
			subject = p.serviceAccount(h.account)
			minted.Insert(h.account)
		}
		p.grantEverywhere(h.role, subject, slices.Concat(h.declared.rules(), h.declared.OptionalRules))
		for _, namespace := range slices.Sorted(maps.Keys(h.declared.NamespaceRules)) {
			p.grantIn(namespace, h.role, subject, h.declared.NamespaceRules[namespace])
		}
	}

	p.grantEverywhere(o.manager.Name, process, append(slices.Concat(mergeWatches(watches[""]), o.manager.Rules),
		access.Rule("authentication.k8s.io", "tokenreviews", "create"),
		access.Rule("authorization.k8s.io", "subjectaccessreviews", "create")))
	local := map[string][]rbacv1.PolicyRule{
		metav1.NamespaceSystem: {access.Rule("", "configmaps", "get list watch", "extension-apiserver-authentication")},
	}
	for namespace, rules := range watches {
		if namespace != "" {
			local[namespace] = append(local[namespace], mergeWatches(rules)...)
		}
	}
	if election := o.generic.LeaderElection; election.LeaderElect {
		local[election.ResourceNamespace] = append(local[election.ResourceNamespace], s.leaseRules(o)...)
	}
	// Without the names, this right would equal that of any account in the namespace.
	if minted.Len() > 0 {
		local[o.accountNamespace] = append(local[o.accountNamespace], access.Rule("", "serviceaccounts/token", "create", sets.List(minted)...))
	}
	if o.manager.NamespaceRules != nil {
		extra, err := o.manager.NamespaceRules()
		if err != nil {
			return nil, err
		}
		for namespace, rules := range extra {
			local[namespace] = append(local[namespace], rules...)
		}
	}
	for _, namespace := range slices.Sorted(maps.Keys(local)) {
		p.grantIn(namespace, o.manager.Name, process, local[namespace])
	}
	return p.objects(), nil
}

func (s *selection) leaseRules(o *options) []rbacv1.PolicyRule {
	leases := []string{o.generic.LeaderElection.ResourceName}
	if s.migrationLease != "" {
		leases = append(leases, s.migrationLease)
	}
	return []rbacv1.PolicyRule{
		// RBAC cannot limit a create by name.
		access.Rule("coordination.k8s.io", "leases", "create"),
		access.Rule("coordination.k8s.io", "leases", "get update", leases...),
	}
}

// mergeWatches gives one rule for each API group.
func mergeWatches(watches []rbacv1.PolicyRule) []rbacv1.PolicyRule {
	byGroup := map[string][]string{}
	for _, rule := range watches {
		byGroup[rule.APIGroups[0]] = append(byGroup[rule.APIGroups[0]], rule.Resources...)
	}
	var merged []rbacv1.PolicyRule
	for _, group := range slices.Sorted(maps.Keys(byGroup)) {
		rule := access.Rule(group, "", "list watch")
		rule.Resources = sets.List(sets.New(byGroup[group]...))
		merged = append(merged, rule)
	}
	return merged
}

func (p *policy) serviceAccount(name string) rbacv1.Subject {
	p.accounts.Insert(name)
	return rbacv1.Subject{Kind: rbacv1.ServiceAccountKind, Namespace: p.options.accountNamespace, Name: name}
}

func (p *policy) grantEverywhere(role string, subject rbacv1.Subject, rules []rbacv1.PolicyRule) {
	if len(rules) == 0 {
		return
	}
	meta := p.roleMeta("", role)
	p.grants = append(p.grants,
		&rbacv1.ClusterRole{TypeMeta: rbacKind("ClusterRole"), ObjectMeta: meta, Rules: rules},
		&rbacv1.ClusterRoleBinding{
			TypeMeta: rbacKind("ClusterRoleBinding"), ObjectMeta: meta, Subjects: []rbacv1.Subject{subject},
			RoleRef: rbacv1.RoleRef{APIGroup: rbacv1.GroupName, Kind: "ClusterRole", Name: meta.Name},
		})
}

func (p *policy) grantIn(namespace, role string, subject rbacv1.Subject, rules []rbacv1.PolicyRule) {
	meta := p.roleMeta(namespace, role)
	p.grants = append(p.grants,
		&rbacv1.Role{TypeMeta: rbacKind("Role"), ObjectMeta: meta, Rules: rules},
		&rbacv1.RoleBinding{
			TypeMeta: rbacKind("RoleBinding"), ObjectMeta: meta, Subjects: []rbacv1.Subject{subject},
			RoleRef: rbacv1.RoleRef{APIGroup: rbacv1.GroupName, Kind: "Role", Name: meta.Name},
		})
}

// roleMeta includes the prefix, so that two installations share no role.
func (p *policy) roleMeta(namespace, name string) metav1.ObjectMeta {
	return p.meta(namespace, "tropopause:"+p.options.accountPrefix+name)
}

func (p *policy) meta(namespace, name string) metav1.ObjectMeta {
	return metav1.ObjectMeta{Namespace: namespace, Name: name, Labels: map[string]string{
		"app.kubernetes.io/part-of": "tropopause",
		"app.kubernetes.io/name":    p.options.manager.Name,
	}}
}

func (p *policy) objects() []any {
	var objects []any
	for _, name := range sets.List(p.accounts) {
		objects = append(objects, &v1.ServiceAccount{
			TypeMeta:   metav1.TypeMeta{APIVersion: "v1", Kind: rbacv1.ServiceAccountKind},
			ObjectMeta: p.meta(p.options.accountNamespace, name),
		})
	}
	return append(objects, p.grants...)
}

func rbacKind(kind string) metav1.TypeMeta {
	return metav1.TypeMeta{APIVersion: rbacv1.SchemeGroupVersion.String(), Kind: kind}
}
