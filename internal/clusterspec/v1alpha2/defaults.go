package v1alpha2

import (
	"cmp"
	"fmt"
	"net/netip"
	"path"
	"slices"
	"strconv"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tropopause/tropopause/internal/clusterspec"
)

// Defaulting also gives one form to spellings that mean the same, so that they
// compare as equal. What is wrong stays as it is, for validation to show.

func (c *Cluster) setDefaults() {
	s := &c.Spec
	c.Name = cmp.Or(strings.TrimSpace(c.Name), "local")
	s.KubernetesVersion = strings.TrimLeft(strings.TrimSpace(s.KubernetesVersion), "vV")
	s.Networking.PodCIDRs = each(orDefault(s.Networking.PodCIDRs, "10.244.0.0/16"), canonicalCIDR)
	s.Networking.ServiceCIDRs = each(orDefault(s.Networking.ServiceCIDRs, "10.96.0.0/16"), canonicalCIDR)
	for _, m := range []*Manager{&s.CoreManager, &s.CloudManager} {
		m.Implementation = cmp.Or(Implementation(strings.ToLower(strings.TrimSpace(string(m.Implementation)))), Implementation(clusterspec.Tropopause))
	}
	s.Encryption.KeyFile = strings.TrimSpace(s.Encryption.KeyFile)
	for i := range s.BootstrapTokens {
		t := &s.BootstrapTokens[i]
		t.Token, t.Groups = strings.TrimSpace(t.Token), each(t.Groups, strings.TrimSpace)
		t.TTL = cmp.Or(t.TTL, &metav1.Duration{Duration: 24 * time.Hour})
	}
	setHookDefaults(s.Hooks)
	setAssetDefaults(s.FileAssets)
}

func (g *InstanceGroup) setDefaults() {
	s := &g.Spec
	g.Name = strings.TrimSpace(g.Name)
	s.Role = cmp.Or(canonicalRole(s.Role), Role(clusterspec.Node))
	if s.Role == Role(clusterspec.ControlPlane) {
		s.Count = cmp.Or(s.Count, new(int32(1)))
	}
	s.Count = cmp.Or(s.Count, new(int32(3)))
	s.Zones = each(orDefault(s.Zones, "local-a", "local-b", "local-c"), strings.TrimSpace)
	s.NamePrefix, s.FirstNumber = cmp.Or(strings.TrimSpace(s.NamePrefix), g.Name), cmp.Or(s.FirstNumber, new(int32(1)))
	for i := range s.Taints {
		t := &s.Taints[i]
		t.Key, t.Value = strings.TrimSpace(t.Key), strings.TrimSpace(t.Value)
		t.Effect = cmp.Or(canonicalWord(t.Effect, "NoSchedule", "PreferNoSchedule", "NoExecute"), "NoSchedule")
	}
	s.Images, s.Kubelet.BootstrapToken = each(s.Images, strings.TrimSpace), strings.TrimSpace(s.Kubelet.BootstrapToken)
	setHookDefaults(s.Hooks)
	setAssetDefaults(s.FileAssets)
}

func setHookDefaults(hooks []Hook) {
	for i := range hooks {
		h := &hooks[i]
		h.Name, h.Roles = strings.TrimSpace(h.Name), each(h.Roles, canonicalRole)
		h.Requires, h.Before = each(h.Requires, strings.TrimSpace), each(h.Before, strings.TrimSpace)
		h.Timeout = cmp.Or(h.Timeout, &metav1.Duration{Duration: time.Minute})
	}
}

func setAssetDefaults(assets []FileAsset) {
	for i := range assets {
		a := &assets[i]
		a.Roles, a.ContentBase64 = each(a.Roles, canonicalRole), strings.Join(strings.Fields(a.ContentBase64), "")
		// Cleaning would hide a step out of the root.
		if a.Path = strings.TrimSpace(a.Path); a.Path != "" && !slices.Contains(strings.Split(a.Path, "/"), "..") {
			a.Path = path.Clean("/" + a.Path)
		}
		a.Mode = cmp.Or(strings.TrimSpace(a.Mode), "0644")
		if mode, err := strconv.ParseUint(strings.TrimPrefix(a.Mode, "0o"), 8, 32); err == nil {
			a.Mode = fmt.Sprintf("%04o", mode)
		}
	}
}

func orDefault(list []string, standard ...string) []string {
	if len(list) == 0 {
		return standard
	}
	return list
}

func each[T any](list []T, canonical func(T) T) []T {
	for i, item := range list {
		list[i] = canonical(item)
	}
	return list
}

func canonicalCIDR(cidr string) string {
	if prefix, err := netip.ParsePrefix(strings.TrimSpace(cidr)); err == nil {
		return prefix.String()
	}
	return cidr
}

func canonicalRole(role Role) Role {
	return Role(canonicalWord(string(role), string(clusterspec.ControlPlane), string(clusterspec.Node)))
}

// canonicalWord reads control-plane as ControlPlane.
func canonicalWord(word string, known ...string) string {
	word = strings.TrimSpace(word)
	for _, name := range known {
		if strings.EqualFold(strings.ReplaceAll(word, "-", ""), name) {
			return name
		}
	}
	return word
}
