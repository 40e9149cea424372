package dashboard

import (
	"cmp"
	"time"
)

// snapshot is all that the page shows. It holds times and never ages, so it changes only
// when the cluster does. page/snapshot.js has the same types.
type snapshot struct {
	Cluster  string `json:"cluster"`
	Provider string `json:"provider"`
	// Stale says why the rest may be out of date.
	Stale     []string   `json:"stale,omitempty"`
	Problems  []problem  `json:"problems,omitempty"`
	Leader    leader     `json:"leader"`
	Loops     []loop     `json:"loops,omitempty"`
	Nodes     []node     `json:"nodes,omitempty"`
	Balancers []balancer `json:"balancers,omitempty"`
	Volumes   []volume   `json:"volumes,omitempty"`
	// Held are the Nodes and cloud resources that the manager could delete, and does not.
	Held []problem `json:"held,omitempty"`
	// Repairs include deletions and failovers. Both lists are newest first.
	Repairs  []event `json:"repairs,omitempty"`
	Warnings []event `json:"warnings,omitempty"`
}

type level string

const (
	levelError   level = "error"
	levelWarning level = "warning"
	// levelBusy is for what is under way, and levelIdle for what is nobody's concern.
	levelBusy level = "busy"
	levelIdle level = "idle"
	levelOK   level = "ok"
)

// worstFirst orders levels.
func worstFirst(a, b level) int {
	rank := func(l level) int {
		switch l {
		case levelError:
			return 0
		case levelWarning:
			return 1
		case levelBusy:
			return 2
		}
		return 3
	}
	return cmp.Compare(rank(a), rank(b))
}

// state is a judgement of one thing, in a word or two.
type state struct {
	Level level  `json:"level"`
	Label string `json:"label"`
}

// finding is a state with its cause. One that is an error or a warning is a problem.
type finding struct {
	state
	Message string    `json:"message"`
	Since   time.Time `json:"since,omitzero"`
}

type problem struct {
	finding
	Kind string `json:"kind"`
	Name string `json:"name"`
}

type leader struct {
	state
	Lease  string    `json:"lease"`
	Holder string    `json:"holder"`
	Since  time.Time `json:"since,omitzero"`
}

type loop struct {
	Name    string `json:"name"`
	Summary string `json:"summary"`
	// Warnings counts the objects that it has warned of lately.
	Warnings int `json:"warnings"`
}

type node struct {
	state
	Name       string   `json:"name"`
	Zone       string   `json:"zone"`
	Type       string   `json:"type"`
	ProviderID string   `json:"providerID"`
	Address    string   `json:"address"`
	PodRanges  []string `json:"podRanges,omitempty"`
	Route      state    `json:"route"`
}

type balancer struct {
	state
	Name      string   `json:"name"`
	Addresses []string `json:"addresses,omitempty"`
	Ports     []string `json:"ports,omitempty"`
}

type volume struct {
	state
	// Name is the claim's, or the volume's if it has none.
	Name  string   `json:"name"`
	Disk  string   `json:"disk"`
	Size  string   `json:"size"`
	Nodes []string `json:"nodes,omitempty"`
}

type event struct {
	state
	Kind    string    `json:"kind"`
	Name    string    `json:"name"`
	Loop    string    `json:"loop"`
	Message string    `json:"message"`
	Count   int32     `json:"count"`
	At      time.Time `json:"at,omitzero"`
}
