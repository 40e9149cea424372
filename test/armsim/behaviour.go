package armsim

import "time"

// Behaviour holds the pace, the limits, and a switch for each thing that Azure is not
// confirmed to do. Every switch is off at the start. A client must work either way.
type Behaviour struct {
	// PageSize is the most items in a page. It starts at 100.
	PageSize int
	// EmptyPages puts a page that has only a link before each page of items.
	EmptyPages bool
	// Polls is how many polls of an operation are answered with InProgress. It starts at 0.
	Polls int
	// Unattended is the time without a poll after which an operation ends by itself. It starts at 100 ms.
	Unattended time.Duration
	// PollAfter, unless zero, is sent as the Retry-After of an operation.
	PollAfter time.Duration
	// TokenLife starts at an hour.
	TokenLife time.Duration
	Limits    Limits

	// ExactCase stops the letter case of resource groups from varying in the ids of replies.
	ExactCase bool
	// ExactChildNames makes a reference to a child fail if the name is in another letter case.
	ExactChildNames bool
	// OtherCodes replaces every unconfirmed error code with one that no client knows.
	OtherCodes bool
	// Supersede makes a write to a busy network resource cancel the earlier operation, as in
	// Compute. Otherwise the write is refused with RetryableError.
	Supersede bool
	// LockReferenced refuses a network write that newly refers to a busy resource.
	LockReferenced bool
	// RequireIfMatch refuses, with 428, an unconditional write to a resource that has an ETag.
	RequireIfMatch bool
	// IgnoreIfNoneMatch lets a PUT with "If-None-Match: *" overwrite.
	IgnoreIfNoneMatch bool
	// AbsentDeleteIs404 answers so, and not with 204.
	AbsentDeleteIs404 bool
	// GoneInstanceIs404 answers so for an instance that its set lacks, and not with 400.
	GoneInstanceIs404 bool
	// BalancerPutKeepsAddresses makes a balancer's PUT ignore the IP members that it holds.
	// Otherwise it replaces them, and so wipes those that it omits.
	BalancerPutKeepsAddresses bool
	// MutableIPTags lets the ipTags of a public IP change.
	MutableIPTags bool
	// ModelReachesInstances applies a set's network profile to its instances even under the Manual policy.
	ModelReachesInstances bool
	// InstancesInGroupLists adds the NICs and public IPs of uniform sets to the lists of a group.
	InstancesInGroupLists bool
	// ExpandWithoutFilter allows $expand=instanceView on a group's VMs with no $filter.
	ExpandWithoutFilter bool
	// FullStatusLists gives the whole model in lists of VMs with status, and not the status alone.
	FullStatusLists bool
	// BareVMUpdates gives no operation URL for an update of a VM, so the client polls the VM.
	BareVMUpdates bool
	// SlowDiskRelease keeps a disk's managedBy after its machine has gone, while it is on.
	SlowDiskRelease bool
	// StrictRole asks for role actions for Compute's polls, and for an instance's expanded view.
	StrictRole bool
}

// Limits start at Azure's own, and at 1,000 public IPs.
type Limits struct {
	Frontends, Rules, RulesPerNIC, PoolMembers int
	SecurityRules, SecurityPrefixes            int
	Routes, PublicIPs                          int
	NameLength, Tags, TagLength                int
}

func usualBehaviour() Behaviour {
	return Behaviour{
		PageSize: 100, Unattended: 100 * time.Millisecond, TokenLife: time.Hour,
		Limits: Limits{
			Frontends: 600, Rules: 1500, RulesPerNIC: 300, PoolMembers: 5000, SecurityRules: 1000, SecurityPrefixes: 4000,
			Routes: 400, PublicIPs: 1000, NameLength: 80, Tags: 50, TagLength: 256,
		},
	}
}

// Tune changes the Behaviour from now on. The function must not call the Server.
func (s *Server) Tune(change func(*Behaviour)) {
	s.mu.Lock()
	defer s.mu.Unlock()
	change(&s.behaviour)
}

// SetPageSize is short for tuning PageSize.
func (s *Server) SetPageSize(items int) { s.Tune(func(b *Behaviour) { b.PageSize = items }) }
