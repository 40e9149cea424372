package dashboard

import (
	"cmp"
	"slices"
	"strings"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
)

const (
	reasonHeld           = "NodeDeletionHeld"
	reasonOrphanFound    = "OrphanFound"
	reasonOrphanDeleted  = "OrphanDeleted"
	reasonRouteFailed    = "FailedToCreateRoute"
	reasonBalancerFailed = "SyncLoadBalancerFailed"

	// recently is longer than a loop waits between tries, so a failure that lasts is never missed.
	recently = 20 * time.Minute
	// orphanLifetime covers the half hour between two reports of an orphan, and a late sweep.
	orphanLifetime = 45 * time.Minute
	maxActivity    = 200
)

func (d *description) indexEvents(events []*v1.Event) {
	d.events = slices.SortedFunc(slices.Values(events), func(a, b *v1.Event) int {
		// Times are in whole seconds, and a name ends in the nanosecond of the first occurrence.
		return cmp.Or(b.LastTimestamp.Compare(a.LastTimestamp.Time), strings.Compare(b.Name, a.Name), strings.Compare(a.Namespace, b.Namespace))
	})
	d.eventsOf = map[types.UID][]*v1.Event{}
	for _, e := range d.events {
		d.eventsOf[e.InvolvedObject.UID] = append(d.eventsOf[e.InvolvedObject.UID], e)
	}
}

// lastEvent returns nil if the object has had none with these reasons since the given time.
func (d *description) lastEvent(object metav1.Object, since time.Time, reasons ...string) *v1.Event {
	for _, e := range d.eventsOf[object.GetUID()] {
		// Whoever may write events in one namespace must not speak for an object outside it.
		if e.InvolvedObject.Namespace == object.GetNamespace() && slices.Contains(reasons, e.Reason) && !e.LastTimestamp.Time.Before(since) {
			return e
		}
	}
	return nil
}

func (d *description) eventsWithin(age time.Duration) []*v1.Event {
	if i := slices.IndexFunc(d.events, func(e *v1.Event) bool { return d.now.Sub(e.LastTimestamp.Time) > age }); i >= 0 {
		return d.events[:i]
	}
	return d.events
}

// onlyInCloud knows such a thing by where the loops put its events.
func onlyInCloud(about v1.ObjectReference) bool {
	return about.UID == "" && about.Namespace == metav1.NamespaceSystem
}

func nameOf(about v1.ObjectReference) string {
	if onlyInCloud(about) {
		return about.Name
	}
	return qualified(about.Namespace, about.Name)
}

func (d *description) addOrphans() {
	settled := sets.New[v1.ObjectReference]()
	for _, e := range d.eventsWithin(orphanLifetime) {
		about := e.InvolvedObject
		if !onlyInCloud(about) || settled.Has(about) || e.Reason != reasonOrphanFound && e.Reason != reasonOrphanDeleted {
			continue
		}
		if settled.Insert(about); e.Reason == reasonOrphanFound {
			f := explained(levelWarning, "Orphan", e.Message, e.FirstTimestamp.Time)
			d.report(about.Kind, nameOf(about), "", f)
			d.Held = append(d.Held, problem{f, about.Kind, nameOf(about)})
		}
	}
}

// addOtherWarnings reports what shows in no object's state, such as a vendor's loop's failures.
// Only a loop's latest word on an object counts.
func (d *description) addOtherWarnings() {
	// The object itself says whether these still hold.
	shownByState := sets.New(reasonHeld, reasonOrphanFound, reasonRouteFailed, "InitializeNodeFailed", "NodeNotInitialized",
		"InstanceCheckFailed", "DeletingNodeFailed", "CIDRNotAvailable", "CIDRAssignmentFailed", "LoadBalancerWarning",
		"ProvisioningFailed", "FailedAttachVolume", "FailedDetachVolume")
	describedKinds := sets.New("Node", "Service", "PersistentVolumeClaim", "PersistentVolume")
	// Nothing else bounds the warnings about things that have no row. Each namespace has its
	// own limit, so that one cannot crowd out another.
	heard, rowless := sets.New[remark](), map[string]int{}
	for _, e := range d.eventsWithin(recently) {
		about := e.InvolvedObject
		if heard.Has(remarkOf(e)) {
			continue
		}
		heard.Insert(remarkOf(e))
		unsettled, exists := d.unsettled[about.UID]
		if e.Type != v1.EventTypeWarning || shownByState.Has(e.Reason) || unsettled {
			continue
		}
		if !exists {
			if describedKinds.Has(about.Kind) || rowless[e.Namespace] == maxActivity {
				continue
			}
			rowless[e.Namespace]++
		}
		d.report(about.Kind, nameOf(about), "", explained(levelWarning, e.Reason, e.Message, e.FirstTimestamp.Time))
	}
}

// remark stands for all that one loop has said about one object.
type remark struct {
	source string
	about  v1.ObjectReference
}

func remarkOf(e *v1.Event) remark { return remark{e.Source.Component, e.InvolvedObject} }

func (d *description) addLoops() {
	warned, counts := sets.New[remark](), map[string]int{}
	for _, e := range d.eventsWithin(recently) {
		if e.Type == v1.EventTypeWarning && !warned.Has(remarkOf(e)) {
			warned.Insert(remarkOf(e))
			counts[e.Source.Component]++
		}
	}
	for _, l := range d.subject.Loops {
		d.Loops = append(d.Loops, loop{Name: l.Name, Summary: l.Summary, Warnings: counts[l.EventSource]})
	}
}

// addActivity leaves out routine work.
func (d *description) addActivity() {
	notable := sets.New("Repaired", "DeletingNode", "FailingOver", "DeletedLoadBalancer", reasonOrphanDeleted)
	loops := d.subject.loopsBySource()
	add := func(list *[]event, level level, e *v1.Event) {
		if len(*list) < maxActivity {
			*list = append(*list, event{
				state: state{level, e.Reason}, Kind: e.InvolvedObject.Kind, Name: nameOf(e.InvolvedObject), Loop: loops[e.Source.Component],
				Message: e.Message, Count: e.Count, At: shownTime(e.LastTimestamp.Time),
			})
		}
	}
	for _, e := range d.events {
		if e.Type == v1.EventTypeWarning {
			add(&d.Warnings, levelWarning, e)
		} else if notable.Has(e.Reason) {
			add(&d.Repairs, levelOK, e)
		}
	}
}
