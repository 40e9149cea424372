package localcluster

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"time"

	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tropopause/tropopause/internal/clusterspec"
	"github.com/tropopause/tropopause/internal/manifest"
)

// joinBinding takes a name, a role and subjects.
const joinBinding = `---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: "tropopause:%s"}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "%s"}
subjects: %s
`

// joinTokens are those that some group joins with.
func joinTokens(specs ...*clusterspec.Spec) (tokens []clusterspec.BootstrapToken) {
	for _, spec := range specs {
		for _, token := range spec.Cluster.Spec.BootstrapTokens {
			id, _ := token.Split()
			if slices.ContainsFunc(spec.Groups, func(g clusterspec.InstanceGroup) bool { return g.Spec.Kubelet.BootstrapToken == id }) {
				tokens = append(tokens, token)
			}
		}
	}
	return tokens
}

// openToJoiners comes before a spec's commit, as its new nodes must join before that.
// If there is no commit, the next publish takes it back.
func (c *Cluster) openToJoiners(ctx context.Context, spec *clusterspec.Spec) error {
	tokens := joinTokens(spec)
	if len(tokens) == 0 {
		return nil
	}
	if err := c.folder.issueTokens(tokens); err != nil {
		return err
	}
	if _, err := c.storeTokens(ctx, tokens); err != nil {
		return err
	}
	return c.bindJoiners(ctx, joinTokens(c.target().spec, spec))
}

// bindJoiners lets these tokens, and no others, get a node's certificate, and lets nodes renew theirs.
func (c *Cluster) bindJoiners(ctx context.Context, tokens []clusterspec.BootstrapToken) error {
	const approved = "system:certificates.k8s.io:certificatesigningrequests:"
	if len(tokens) == 0 {
		// Nodes that have joined still need to renew.
		if _, err := c.Client.RbacV1().ClusterRoleBindings().Get(ctx, "tropopause:node-renewal", metav1.GetOptions{}); apierrors.IsNotFound(err) {
			return nil
		}
	}
	users := []rbacv1.Subject{}
	for _, token := range tokens {
		id, _ := token.Split()
		users = append(users, rbacv1.Subject{Kind: rbacv1.UserKind, Name: "system:bootstrap:" + id})
	}
	subjects, err := json.Marshal(users)
	if err != nil {
		return err
	}
	return manifest.Apply(ctx, c.controlPlane.AdminConfig(), slices.Concat(
		fmt.Appendf(nil, joinBinding, "node-renewal", approved+"selfnodeclient", `[{kind: Group, name: "system:nodes"}]`),
		fmt.Appendf(nil, joinBinding, "node-join-requests", "system:node-bootstrapper", subjects),
		fmt.Appendf(nil, joinBinding, "node-join-approvals", approved+"nodeclient", subjects)))
}

// bootstrapKubeconfig needs a live token only for an instance that has not joined yet.
func (in *instance) bootstrapKubeconfig(id string) ([]byte, error) {
	issued, err := in.cluster.folder.issuedTokens()
	if err != nil {
		return nil, err
	}
	if !in.state().booted && !time.Now().Before(issued[id].Expires) {
		return nil, errExpired(id)
	}
	return in.cluster.controlPlane.TokenKubeconfig(id + "." + issued[id].Secret)
}

func errExpired(id string) error {
	return fmt.Errorf("the bootstrap token %s has expired: give it a longer ttl or a new secret, and apply that", id)
}

// checkCanJoin keeps a rolling update from destroying an instance whose replacement could not join.
func (c *Cluster) checkCanJoin(id string) error {
	if id == "" {
		return nil
	}
	issued, err := c.folder.issuedTokens()
	if err == nil && !time.Now().Before(issued[id].Expires) {
		err = errExpired(id)
	}
	return err
}
