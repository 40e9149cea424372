package dashboard

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	v1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"

	"github.com/tropopause/tropopause/internal/extension"
)

// How long a step may take, with no error to show for it, before that is a problem.
const (
	nodePatience  = 2 * time.Minute
	cloudPatience = 10 * time.Minute
)

// objects are what the observer has seen, in no order. They must not be changed.
type objects struct {
	nodes       []*v1.Node
	services    []*v1.Service
	claims      []*v1.PersistentVolumeClaim
	volumes     []*v1.PersistentVolume
	attachments []*storagev1.VolumeAttachment
	events      []*v1.Event
	// lease is nil if there is none.
	lease    *coordinationv1.Lease
	leaseErr error
}

// description is a snapshot in the making.
type description struct {
	snapshot
	subject Subject
	now     time.Time
	// events are newest first, and eventsOf has the same by their object.
	events   []*v1.Event
	eventsOf map[types.UID][]*v1.Event
	// unsettled has each object that was described, and whether it is busy or has a problem.
	unsettled map[types.UID]bool
}

// describe is a pure function from API objects to what the page shows.
func describe(subject Subject, seen objects, now time.Time) snapshot {
	d := &description{
		snapshot: snapshot{Cluster: subject.Cluster, Provider: subject.Provider},
		subject:  subject, now: now, unsettled: map[types.UID]bool{},
	}
	d.indexEvents(seen.events)
	d.addLeader(seen.lease, seen.leaseErr)
	d.addNodes(seen.nodes)
	d.addBalancers(seen.services)
	d.addVolumes(seen.claims, seen.volumes, seen.attachments)
	d.addOrphans()
	d.addOtherWarnings()
	d.addLoops()
	d.addActivity()
	slices.SortFunc(d.Problems, compareProblems)
	slices.SortFunc(d.Held, compareProblems)
	return d.snapshot
}

// compareProblems puts the lease first, as it may explain all the rest.
func compareProblems(a, b problem) int {
	switch {
	case a.Kind == kindLease && b.Kind != kindLease:
		return -1
	case a.Kind != kindLease && b.Kind == kindLease:
		return 1
	}
	return cmp.Or(worstFirst(a.Level, b.Level), b.Since.Compare(a.Since),
		strings.Compare(a.Kind, b.Kind), compareNames(a.Name, b.Name), strings.Compare(a.Label, b.Label))
}

// compareNames puts node-2 before node-10.
func compareNames(a, b string) int {
	const digits = "0123456789"
	return cmp.Or(strings.Compare(strings.TrimRight(a, digits), strings.TrimRight(b, digits)), cmp.Compare(len(a), len(b)), strings.Compare(a, b))
}

func plain(level level, label string) finding { return finding{state: state{level, label}} }

func explained(level level, label, message string, since time.Time) finding {
	return finding{state: state{level, label}, Message: message, Since: shownTime(since)}
}

// shownTime drops a time that JSON cannot hold. The API server stores such times, and one
// would fail the whole snapshot.
func shownTime(t time.Time) time.Time {
	if t = t.UTC(); t.Year() < 0 || t.Year() > 9999 {
		return time.Time{}
	}
	return t
}

// underWay is busy until its patience runs out.
func (d *description) underWay(label string, since time.Time, patience time.Duration, overdue string) finding {
	if d.now.Sub(since) < patience {
		return plain(levelBusy, label)
	}
	return explained(levelWarning, label, overdue, since)
}

// report lists a finding if it is a problem, and returns its state.
func (d *description) report(kind, name string, uid types.UID, f finding) state {
	bad := f.Level == levelError || f.Level == levelWarning
	if bad {
		d.Problems = append(d.Problems, problem{f, kind, name})
	}
	if uid != "" {
		d.unsettled[uid] = d.unsettled[uid] || bad || f.Level == levelBusy
	}
	return f.state
}

func qualified(namespace, name string) string {
	return strings.TrimPrefix(namespace+"/"+name, "/")
}

const kindLease = "Lease"

func (d *description) addLeader(lease *coordinationv1.Lease, err error) {
	if d.subject.Lease.Name == "" {
		d.Leader.state = state{levelIdle, "No election"}
		return
	}
	d.Leader.Lease = d.subject.Lease.String()
	if err != nil {
		d.Leader.state = state{levelIdle, "Unknown"}
		return
	}
	spec := ptr.Deref(lease, coordinationv1.Lease{}).Spec
	holder := ptr.Deref(spec.HolderIdentity, "")
	// An identity is the host's name, and then what makes it unique.
	host, _, _ := strings.Cut(shorten(holder), "_")
	var acquired, expiry time.Time
	if spec.AcquireTime != nil {
		acquired = shownTime(spec.AcquireTime.Time)
	}
	if spec.RenewTime != nil {
		expiry = spec.RenewTime.Add(time.Duration(ptr.Deref(spec.LeaseDurationSeconds, 0)) * time.Second)
	}
	f := plain(levelOK, "Leading")
	switch {
	case holder == "":
		f = explained(levelError, "No leader", "Nobody holds the lease, so no loop runs.", time.Time{})
	case d.now.After(expiry):
		f = explained(levelError, "No leader", fmt.Sprintf("%s has stopped renewing the lease, and no replica has taken over.", host), expiry)
	case !extension.HeldByUs(holder):
		f = explained(levelWarning, "Another manager leads", fmt.Sprintf("Another program, on %s, holds the lease. These loops wait until it stops.", host), acquired)
	}
	if f.Level != levelError {
		d.Leader.Holder, d.Leader.Since = host, acquired
	}
	d.Leader.state = d.report(kindLease, d.Leader.Lease, "", f)
}
