package nodelifecycle

import (
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/cloud-provider/api"

	"github.com/tropopause/tropopause/internal/cloud"
)

const (
	// releaseAnnotation is an admin's word that an instance really is gone.
	releaseAnnotation = "tropopause.dev/instance-gone"
	// missesNeeded is how many passes in a row must not find an instance.
	missesNeeded = 2
	// slowPace spaces deletions that nothing can corroborate.
	slowPace = 5 * time.Minute
)

// trust is how far the cloud's "no such instance" can be believed.
type trust int

const (
	// untested means that there is no other Node to ask about, and no list.
	untested trust = iota
	// confirmed means that the cloud knows other Nodes of this cluster.
	confirmed
	// refuted means that it denies those too, as it would in the wrong account or region.
	refuted
)

// evidence is what is known of a Node whose instance the cloud does not show as alive.
type evidence struct {
	deletionOff bool
	terminated  bool
	released    bool
	tooYoung    bool
	trust       trust
	// misses includes the present one.
	misses int
	// sinceLastLoss is the time since the first miss or the last slow deletion,
	// whichever was later.
	sinceLastLoss time.Duration
}

type verdict int

const (
	// ignore means that the miss does not count.
	ignore verdict = iota
	// countMiss means that it counts, and more are needed.
	countMiss
	holdSwitchedOff
	holdCloudDoubted
	holdForPace
	remove
)

func judge(e evidence) verdict {
	proved := e.terminated || e.released
	switch {
	case e.tooYoung && !proved:
		return ignore
	case e.deletionOff:
		return holdSwitchedOff
	case proved:
		return remove
	case e.trust == refuted:
		return holdCloudDoubted
	case e.misses < missesNeeded:
		return countMiss
	case e.trust == untested && e.sinceLastLoss < slowPace:
		return holdForPace
	}
	return remove
}

// situation is the state of a Node whose instance exists.
type situation int

const (
	nodeReady situation = iota
	instanceRunning
	instanceStopped
	instanceStoppedFailingOver
)

// taintsFor returns the taints that a Node should have. The shutdown taint stays
// until the Node is Ready. The out-of-service taint permits a forced detach, so it
// goes as soon as the instance runs. An operator's is never touched. Where an earlier
// manager may have left one, which has no value, that goes once the Node is Ready.
func taintsFor(node *v1.Node, s situation, inherits bool) []v1.Taint {
	taints := slices.DeleteFunc(slices.Clone(node.Spec.Taints), func(t v1.Taint) bool {
		switch {
		case t.Key != v1.TaintNodeOutOfService:
			return t.Key == api.TaintNodeShutdown && s == nodeReady
		case t.Value == cloud.FailoverTaintValue:
			return s != instanceStoppedFailingOver
		}
		return inherits && t.Value == "" && t.Effect == v1.TaintEffectNoExecute && s == nodeReady
	})
	if s >= instanceStopped && cloud.Taint(node, api.TaintNodeShutdown) == nil {
		taints = append(taints, v1.Taint{Key: api.TaintNodeShutdown, Effect: v1.TaintEffectNoSchedule})
	}
	if s == instanceStoppedFailingOver && cloud.Taint(node, v1.TaintNodeOutOfService) == nil {
		taints = append(taints, v1.Taint{
			Key: v1.TaintNodeOutOfService, Value: cloud.FailoverTaintValue, Effect: v1.TaintEffectNoExecute, TimeAdded: new(metav1.Now()),
		})
	}
	return taints
}
