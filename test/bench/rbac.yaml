# The rights of the stock manager's process and of the floor. The stock loops act
# as service accounts to which the API server binds built-in roles.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: "bench:stock"}
rules:
- {apiGroups: [""], resources: [nodes, services, configmaps], verbs: [get, list, watch]}
- {apiGroups: [""], resources: [namespaces], verbs: [get]}
- {apiGroups: [""], resources: [serviceaccounts], verbs: [get, create]}
- {apiGroups: [""], resources: [serviceaccounts/token], verbs: [create]}
- {apiGroups: [""], resources: [events], verbs: [create, patch]}
- {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [get, create, update]}
- {apiGroups: [authentication.k8s.io], resources: [tokenreviews], verbs: [create]}
- {apiGroups: [authorization.k8s.io], resources: [subjectaccessreviews], verbs: [create]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: "bench:stock"}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "bench:stock"}
subjects:
- {apiGroup: rbac.authorization.k8s.io, kind: User, name: "bench:stock"}
- {apiGroup: rbac.authorization.k8s.io, kind: User, name: "bench:tuned"}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: "bench:floor"}
rules:
- {apiGroups: [""], resources: [nodes, nodes/status], verbs: [list, update]}
- {apiGroups: [""], resources: [events], verbs: [create]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: "bench:floor"}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "bench:floor"}
subjects:
- {apiGroup: rbac.authorization.k8s.io, kind: User, name: "bench:floor"}
