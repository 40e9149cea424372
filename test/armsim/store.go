package armsim

import (
	"cmp"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"
)

// resource is whatever has a state and an ETag of its own. Its children lie in its body.
type resource struct {
	id, key, kind string
	// order is its place in lists.
	order int
	// body is never changed, only replaced. It lacks all that a view works out.
	body       Object
	children   map[string]Object
	references []reference
	claims     []claim
	version    int
	etag       string
	state      string
	operation  *operation
	gone       bool

	// used says that a NIC has been on a machine.
	used bool

	// Machines have these.
	power       string
	faultDomain int
	// attached are a machine's disks, or a disk's machines, as of the last operation that succeeded.
	attached []*resource
	// A set has a number of instances, and a lowest id that it has never used.
	instances, nextInstance int
}

// claim is something that only one resource can have: an address in a network, or a DNS label.
type claim struct {
	scope   string
	address netip.Addr
}

type store struct {
	resources map[string]*resource
	byKind    map[string]map[string]*resource
	// referrers maps the key of a target, a field and the id of a referrer to the referrer's resource.
	referrers map[string]map[string]map[string]*resource
	claimed   map[claim]*resource
	// searched has, for a range of addresses, the one below which none is free.
	searched map[claim]netip.Addr
	// lastPublic has the newest address of each public range. None is given out twice.
	lastPublic map[netip.Prefix]netip.Addr
	created    int
}

func newStore() store {
	return store{
		resources: map[string]*resource{}, byKind: map[string]map[string]*resource{},
		referrers: map[string]map[string]map[string]*resource{},
		claimed:   map[claim]*resource{}, searched: map[claim]netip.Addr{}, lastPublic: map[netip.Prefix]netip.Addr{},
	}
}

// find returns the stored body of a resource or of a child, and the resource that has it.
func (s *store) find(id string) (*resource, Object) {
	key := keyOf(id)
	if r := s.resources[key]; r != nil {
		return r, r.body
	}
	if r := s.resources[parentOf(key)]; r != nil && r.children[key] != nil {
		return r, r.children[key]
	}
	return nil, nil
}

// under returns the resources of some kinds that lie in a scope, oldest first.
func (s *store) under(scope string, kinds ...string) (found []*resource) {
	scope = keyOf(scope)
	for _, kind := range kinds {
		for key, r := range s.byKind[kind] {
			if within(key, scope) {
				found = append(found, r)
			}
		}
	}
	slices.SortFunc(found, func(a, b *resource) int { return cmp.Compare(a.order, b.order) })
	return found
}

func (s *store) add(id string) *resource {
	s.created++
	r := &resource{id: id, key: keyOf(id), kind: kindOf(id), order: s.created, state: succeeded, power: "running"}
	if s.byKind[r.kind] == nil {
		s.byKind[r.kind] = map[string]*resource{}
	}
	s.resources[r.key], s.byKind[r.kind][r.key] = r, r
	return r
}

// commit gives a resource a body that has been checked.
func (s *store) commit(r *resource, body Object) {
	r.body, r.children = body, childrenOf(r.kind, body)
	s.indexReferences(r, referencesOf(r.kind, body))
	s.indexClaims(r, claimsOf(r.kind, body))
	r.touch()
}

// amend commits a change that the server itself makes.
func (s *store) amend(r *resource, change func(body Object)) {
	body := clone(r.body)
	change(body)
	s.commit(r, body)
}

func (r *resource) touch() {
	r.version++
	if ofNetwork(r.kind) {
		r.etag = `W/"` + newGUID() + `"`
	} else if hasETag(r.kind) {
		r.etag = fmt.Sprintf(`"%d"`, r.version)
	}
}

// erase removes a resource with all that belongs to it.
func (s *store) erase(r *resource) {
	if r.gone {
		return
	}
	r.gone = true
	for _, dependent := range s.dependents(r) {
		s.erase(dependent)
	}
	s.indexReferences(r, nil)
	s.indexClaims(r, nil)
	delete(s.resources, r.key)
	delete(s.byKind[r.kind], r.key)
	if set := s.resources[parentOf(r.key)]; r.kind == instanceKind && !set.gone {
		s.count(set, -1)
	}
}

func (s *store) dependents(r *resource) (found []*resource) {
	switch r.kind {
	case groupKind:
		return s.under(r.id, slices.Collect(maps.Keys(s.byKind))...)
	case setKind:
		return append(s.under(r.id, instanceKind), slices.Collect(maps.Values(s.referrers[r.key]["virtualMachineScaleSet"]))...)
	case instanceKind, instanceNICKind:
		for _, ref := range r.references {
			if target := s.resources[ref.to]; target != nil && strings.HasPrefix(ref.to, r.key+"/") {
				found = append(found, target)
			}
		}
	}
	return found
}

func childrenOf(kind string, body Object) map[string]Object {
	children := map[string]Object{}
	for _, shape := range shapes[kind].children {
		for _, child := range Objects(body, "properties."+shape.name) {
			children[keyOf(Text(child, "id"))] = child
		}
	}
	return children
}

func (s *store) indexClaims(r *resource, claims []claim) {
	for _, c := range r.claims {
		if s.claimed[c] == r {
			delete(s.claimed, c)
		}
	}
	for _, c := range claims {
		s.claimed[c] = r
	}
	if slices.ContainsFunc(r.claims, func(c claim) bool { return s.claimed[c] == nil }) {
		clear(s.searched)
	}
	r.claims = claims
}
