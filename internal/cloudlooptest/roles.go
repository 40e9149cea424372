package cloudlooptest

import (
	rbacv1 "k8s.io/api/rbac/v1"

	"github.com/tropopause/tropopause/internal/access"
)

// AWSRole is what the official AWS chart, the official example manifests and kOps all grant.
// Each of them grants a little more.
func AWSRole() []rbacv1.PolicyRule {
	return []rbacv1.PolicyRule{
		access.Rule("", "nodes", "*"),
		access.Rule("", "nodes/status", "patch"),
		access.Rule("", "services services/status", "list watch patch update"),
		access.Rule("", "events", "create patch update"),
		access.Rule("", "persistentvolumes", "get list watch update"),
		access.Rule("", "endpoints", "get list watch create update"),
		access.Rule("coordination.k8s.io", "leases", "get list watch create update"),
		access.Rule("", "serviceaccounts", "create"),
		access.Rule("", "serviceaccounts/token", "create", "node-controller", "route-controller", "service-controller"),
	}
}

// AzureRole is what the official Azure chart grants its manager.
func AzureRole() []rbacv1.PolicyRule {
	return []rbacv1.PolicyRule{
		access.Rule("", "nodes", "*"),
		access.Rule("", "nodes/status", "patch"),
		access.Rule("", "services services/status", "list watch patch update"),
		access.Rule("", "events", "create patch update"),
		access.Rule("", "persistentvolumes", "get list watch update"),
		access.Rule("", "endpoints serviceaccounts", "get list watch create update"),
		access.Rule("", "secrets", "get list watch"),
		access.Rule("coordination.k8s.io", "leases", "get create update"),
	}
}
