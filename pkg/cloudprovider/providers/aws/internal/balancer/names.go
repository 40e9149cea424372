package balancer

import (
	"crypto/sha1"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	upstream "k8s.io/cloud-provider"

	"github.com/tropopause/tropopause/pkg/cloudprovider/providers/aws/internal/account"
	"github.com/tropopause/tropopause/pkg/cloudprovider/providers/aws/internal/annotation"
)

// owner is the Service that resources are named after. The names are the official
// provider's, so that each finds what the other made.
type owner struct {
	cluster account.Cluster
	// clusterName is --cluster-name, which is not the cluster's ID.
	clusterName string
	service     types.NamespacedName
	uid         types.UID
	// name is the balancer's. It derives from the UID, and so proves ownership.
	name string
}

func newOwner(cluster account.Cluster, clusterName string, service *v1.Service) owner {
	return owner{
		cluster: cluster, clusterName: clusterName, uid: service.UID, name: upstream.DefaultLoadBalancerName(service),
		service: types.NamespacedName{Namespace: service.Namespace, Name: service.Name},
	}
}

func abbreviate(name string) string {
	kept := strings.Map(func(r rune) rune {
		if r >= 'a' && r <= 'z' || r >= 'A' && r <= 'Z' || r >= '0' && r <= '9' {
			return r
		}
		return -1
	}, name)
	return kept[:min(len(kept), 8)]
}

func (o owner) namePrefix() string {
	return "k8s-" + abbreviate(o.service.Namespace) + "-" + abbreviate(o.service.Name) + "-"
}

func digest(parts ...string) string {
	sum := sha256.Sum256([]byte(strings.Join(parts, "")))
	return hex.EncodeToString(sum[:5])
}

func (o owner) groupName(kind annotation.Kind) string {
	if kind == annotation.Classic {
		return "k8s-elb-" + o.name
	}
	return o.namePrefix() + digest(o.clusterName, o.service.Name, o.service.Namespace, string(o.uid))
}

func (o owner) describeGroup(kind annotation.Kind) string {
	if kind == annotation.Classic {
		return fmt.Sprintf("Security group for Kubernetes ELB %s (%s)", o.name, o.service)
	}
	return "[k8s] Managed SecurityGroup for LoadBalancer"
}

func sharedGroupName(cluster account.Cluster) string {
	return "k8s-balancers-" + abbreviate(cluster.ID) + "-" + digest(cluster.ID)
}

// targetGroupName is the official name. It lacks the UID, so a namesake of the Service may have taken it.
func (o owner) targetGroupName(port int32, g groupShape, probeProtocol string, interval int32) string {
	return o.namePrefix() + o.targetGroupDigest(port, targetGroupTail(g, probeProtocol, interval))
}

func targetGroupTail(g groupShape, probeProtocol string, interval int32) string {
	return fmt.Sprintf("%d%sinstance%s%d", g.nodePort, g.protocol, probeProtocol, interval)
}

func (o owner) targetGroupDigest(port int32, tail string) string {
	sum := sha1.Sum([]byte(o.cluster.ID + o.service.Namespace + o.service.Name + strconv.Itoa(int(port)) + tail))
	return hex.EncodeToString(sum[:5])
}

// spareTargetGroupNames serve when the official name is taken.
func (o owner) spareTargetGroupNames(g groupShape) (names []string) {
	for i := range 3 {
		names = append(names, o.namePrefix()+digest(string(o.uid), fmt.Sprint(g.nodePort, g.protocol, i)))
	}
	return names
}

// named reports whether a target group's name derives from this Service. That is the only
// proof left for a detached group whose tags may not be read. The group does not record
// the Service's port, and its probe may have been edited since, so all are tried.
func (o owner) named(g *targetGroup) bool {
	hash, ok := strings.CutPrefix(g.name, o.namePrefix())
	if !ok || slices.Contains(o.spareTargetGroupNames(g.groupShape), g.name) {
		return ok
	}
	tails := []string{targetGroupTail(g.groupShape, g.probe.Protocol, g.probe.Interval)}
	for _, protocol := range []string{"TCP", "HTTP", "HTTPS"} {
		for _, interval := range []int32{g.probe.Interval, 10, 30} {
			if tail := targetGroupTail(g.groupShape, protocol, interval); !slices.Contains(tails, tail) {
				tails = append(tails, tail)
			}
		}
	}
	for _, tail := range tails {
		for port := range int32(math.MaxUint16) {
			if o.targetGroupDigest(port+1, tail) == hash {
				return true
			}
		}
	}
	return false
}
