package cloudprovider

// ConcurrencySafe is offered by a provider that may be called for different
// objects at the same time. Without it, balancers are handled one at a time and
// Nodes are rechecked one at a time, as in the stock manager.
type ConcurrencySafe interface {
	// SafeForConcurrentCalls is a marker. It is never called.
	SafeForConcurrentCalls()
}

// LeanNodes is offered by a provider that reads only a Node's metadata, spec and
// addresses, and never sends a Node that it was given back whole. The manager
// then caches little else, which more than halves its memory.
type LeanNodes interface {
	// AcceptsLeanNodes is a marker. It is never called.
	AcceptsLeanNodes()
}
