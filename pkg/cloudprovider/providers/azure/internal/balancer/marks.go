package balancer

import (
	"maps"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/tropopause/tropopause/internal/setting"
	"github.com/tropopause/tropopause/pkg/cloudprovider/providers/azure/internal/arm"
)

// The official provider's tags on a public IP, each with the key that older releases used.
var (
	serviceTags = []string{"k8s-azure-service", "service"}
	clusterTags = []string{"k8s-azure-cluster-name", "kubernetes-cluster-name"}
	labelTags   = []string{"k8s-azure-dns-label-service", "kubernetes-dns-label-service"}
)

// A mark is our tag for one Service. Its key ends in the Service's UID, and its value is
// <cluster UID>/<namespace>/<name>/<time>. Unlike the official tags, it tells namesakes apart.
// The time is that of the marking, since Azure does not tell the age of a network resource.
const markPrefix = "tropopause.dev-service-"

// roomForMarks leaves the rest of a resource's fifty tags to its users.
const roomForMarks = 30

type mark struct {
	clusterUID string
	uid        types.UID
	service    types.NamespacedName
	// made is zero if the tag does not say.
	made time.Time
}

func marksIn(tags arm.Tags) (marks []mark) {
	for _, key := range slices.Sorted(maps.Keys(tags)) {
		uid, ours := strings.CutPrefix(strings.ToLower(key), markPrefix)
		if parts := strings.Split(arm.Value(tags[key]), "/"); ours && len(parts) >= 3 {
			made, _ := time.Parse(time.RFC3339, parts[len(parts)-1])
			marks = append(marks, mark{parts[0], types.UID(uid), types.NamespacedName{Namespace: parts[1], Name: parts[2]}, made})
		}
	}
	return marks
}

func (r *request) markKey() string { return markPrefix + string(r.service.UID) }

func (r *request) marked(tags arm.Tags) bool { return arm.Tag(tags, r.markKey()) != "" }

func (r *request) mark(tags *arm.Tags) {
	if len(*tags) < roomForMarks {
		arm.SetTag(tags, r.markKey(), r.clusterUID+"/"+r.key()+"/"+r.began.UTC().Format(time.RFC3339))
	}
}

// users returns the Services that a public IP's tag lists.
func users(tags arm.Tags) []string { return setting.Items(arm.Tag(tags, serviceTags...)) }

// setOfficial writes one of the official tags under its new key, or removes it.
func setOfficial(tags *arm.Tags, keys []string, value string) {
	if arm.DeleteTag(*tags, keys[1]); value == "" {
		arm.DeleteTag(*tags, keys[0])
	} else {
		arm.SetTag(tags, keys[0], value)
	}
}

// showsOwner reports whether setting a key would change whose a public IP with these tags is.
// An old key, such as "service", is free for users once the new one is there.
func showsOwner(key string, tags arm.Tags) bool {
	return strings.HasPrefix(strings.ToLower(key), arm.TagPrefix) || slices.ContainsFunc([][]string{serviceTags, clusterTags, labelTags}, func(keys []string) bool {
		return strings.EqualFold(key, keys[0]) || strings.EqualFold(key, keys[1]) && arm.Tag(tags, keys[0]) == "" && arm.Tag(tags, keys[1]) != ""
	})
}

// manages reports whether a manager made a public IP for this cluster. Any other is the
// user's, and is never tagged or deleted.
func (r *request) manages(ip *publicIP) bool {
	tags := ip.Value.Tags
	cluster, marks := arm.Tag(tags, clusterTags...), marksIn(tags)
	ours := func(m mark) bool {
		return m.uid == r.service.UID || m.clusterUID == r.clusterUID || m.clusterUID == "" || r.clusterUID == ""
	}
	if len(users(tags)) == 0 || len(marks) > 0 && !slices.ContainsFunc(marks, ours) {
		return false
	} else if cluster != "" {
		return strings.EqualFold(cluster, r.cluster)
	}
	// People use the old key, "service", for tags of their own.
	return arm.Tag(tags, serviceTags[0]) != "" || slices.ContainsFunc(users(tags), func(user string) bool { return strings.Contains(user, "/") })
}

func (r *request) listedIn(tags arm.Tags) bool { return slices.ContainsFunc(users(tags), r.isKey) }

func (r *request) isKey(text string) bool { return strings.EqualFold(text, r.key()) }
