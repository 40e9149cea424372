package cloudapi

import (
	"net/netip"
	"strings"
	"time"
)

// Operation names a call.
type Operation string

// The operations on resources.
const (
	OpGetCloud Operation = "GetCloud"

	OpCreateInstance   Operation = "CreateInstance"
	OpGetInstance      Operation = "GetInstance"
	OpListInstances    Operation = "ListInstances"
	OpSetInstanceState Operation = "SetInstanceState"

	OpCreateBalancer    Operation = "CreateBalancer"
	OpGetBalancer       Operation = "GetBalancer"
	OpGetBalancerHealth Operation = "GetBalancerHealth"
	OpListBalancers     Operation = "ListBalancers"
	OpConfigureBalancer Operation = "ConfigureBalancer"
	OpSetBackends       Operation = "SetBackends"
	OpDeleteBalancer    Operation = "DeleteBalancer"

	OpCreateRoute Operation = "CreateRoute"
	OpGetRoute    Operation = "GetRoute"
	OpListRoutes  Operation = "ListRoutes"
	OpDeleteRoute Operation = "DeleteRoute"

	OpCreateDisk Operation = "CreateDisk"
	OpGetDisk    Operation = "GetDisk"
	OpListDisks  Operation = "ListDisks"
	OpAttachDisk Operation = "AttachDisk"
	OpDetachDisk Operation = "DetachDisk"
	OpGrowDisk   Operation = "GrowDisk"
	OpTagDisk    Operation = "TagDisk"
	OpDeleteDisk Operation = "DeleteDisk"
)

// The operations that need the administrator's token.
const (
	OpAddFault    Operation = "AddFault"
	OpClearFaults Operation = "ClearFaults"
	OpGetCalls    Operation = "GetCalls"
)

// IsRead reports whether the operation changes nothing.
func (o Operation) IsRead() bool {
	return strings.HasPrefix(string(o), "Get") || strings.HasPrefix(string(o), "List")
}

// PageSize is the most items in one answer to a list call.
const PageSize = 1000

// PageRequest asks for the items that follow an earlier page's Next.
type PageRequest struct {
	After string `json:"after,omitempty"`
}

// Page is part of a list. Items is never null, and Next is empty on the last page.
type Page[T any] struct {
	Items []T    `json:"items"`
	Next  string `json:"next,omitempty"`
}

// Ref names a resource by ID or, if that is empty, by name.
type Ref struct {
	ID   string `json:"id,omitempty"`
	Name string `json:"name,omitempty"`
	// IfTags makes a deletion fail with NotOwned unless the resource has them.
	IfTags Tags `json:"ifTags,omitempty"`
}

// RouteRef names a route.
type RouteRef struct {
	Destination netip.Prefix `json:"destination"`
	// IfTags makes a deletion fail with NotOwned unless the route has them.
	IfTags Tags `json:"ifTags,omitempty"`
	// IfInstanceID makes a deletion fail with NotFound unless the route leads there.
	IfInstanceID string `json:"ifInstanceID,omitempty"`
}

// StateRequest starts, stops or terminates an instance.
type StateRequest struct {
	ID    string        `json:"id"`
	State InstanceState `json:"state"`
}

// ConfigureRequest replaces a balancer's configuration.
type ConfigureRequest struct {
	Name   string         `json:"name"`
	Config BalancerConfig `json:"config"`
}

// BackendsRequest replaces a balancer's backends.
type BackendsRequest struct {
	Name     string   `json:"name"`
	Backends []string `json:"backends"`
}

// Attachment pairs a disk with an instance.
type Attachment struct {
	DiskID     string `json:"diskID"`
	InstanceID string `json:"instanceID"`
	ReadOnly   bool   `json:"readOnly,omitempty"`
}

// GrowRequest gives the least size of a disk.
type GrowRequest struct {
	ID    string `json:"id"`
	Bytes int64  `json:"bytes"`
}

// TagRequest adds tags to a disk, if it has IfTags.
type TagRequest struct {
	Ref
	Tags Tags `json:"tags"`
}

// FaultKind is a way in which the cloud can misbehave.
type FaultKind string

const (
	// Latency holds a call for Delay.
	Latency FaultKind = "latency"
	// Throttle refuses a call and asks for a retry after Delay.
	Throttle FaultKind = "throttle"
	// Fail refuses a call with Code.
	Fail FaultKind = "fail"
	// LoseReply does the work, then answers as Fail does.
	LoseReply FaultKind = "lose-reply"
	// Lag hides from reads whatever was created less than Delay ago.
	Lag FaultKind = "lag"
	// Hang holds a call until the faults are cleared or the caller gives up.
	Hang FaultKind = "hang"
	// Empty hides everything from reads: lists are empty and gets find nothing.
	Empty FaultKind = "empty"
)

// Fault makes the cloud misbehave towards providers. The administrator's calls
// are spared, so that a test can always see the truth.
type Fault struct {
	Kind FaultKind `json:"kind"`
	// Operations are those affected. Empty means all.
	Operations []Operation `json:"operations,omitempty"`
	// Calls is how many calls are affected. Zero means all, until cleared.
	Calls int           `json:"calls,omitempty"`
	Delay time.Duration `json:"delay,omitempty"`
	// Code is for Fail and LoseReply, and defaults to Internal. Delay becomes the
	// error's RetryAfter.
	Code Code `json:"code,omitempty"`
}

// Calls counts the providers' calls since the cloud was opened, refused ones
// included. Each page of a list is one call.
type Calls map[Operation]int

// Reads is the number of calls that could change nothing.
func (c Calls) Reads() int { return c.total(true) }

// Writes is the number of calls that asked for a change.
func (c Calls) Writes() int { return c.total(false) }

func (c Calls) total(reads bool) int {
	sum := 0
	for operation, count := range c {
		if operation.IsRead() == reads {
			sum += count
		}
	}
	return sum
}
