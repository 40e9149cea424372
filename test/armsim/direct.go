package armsim

import (
	"encoding/json"
	"fmt"
	"maps"
	"slices"
)

func objectOf(body any) (Object, error) {
	switch body := body.(type) {
	case string:
		return parse([]byte(body))
	case []byte:
		return parse(body)
	}
	text, err := json.Marshal(body)
	if err != nil {
		return nil, err
	}
	return parse(text)
}

// Put writes a resource or a child at once, as another tool would. It is no call: the log,
// hooks, roles and throttling do not see it. The body is JSON as a string or bytes, or any
// value that marshals to it, such as an SDK model.
//
// It is checked, completed and, for Compute, merged like a client's PUT. Unlike that, it may
// omit the location, and may set what the server usually does: an ipAddress, a dynamic
// privateIPAddress, an instanceView's power state and fault domain, or a new instance of a set.
// A public IP is Standard and Static unless it says otherwise, where a client's is Basic.
func (s *Server) Put(id string, body any) error {
	sent, err := objectOf(body)
	if err != nil {
		return fmt.Errorf("the body of %s cannot be read: %w", id, err)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.putDirect(id, sent)
}

func (s *Server) putDirect(id string, sent Object) error {
	if !wellFormed(id) || isCollection(id) {
		return fmt.Errorf("%q is no resource id", id)
	}
	s.makeWay(id)
	if _, isChild := childShape(kindOf(id)); !isChild {
		for _, source := range []string{id, topOf(id), groupOf(id)} {
			_, body := s.find(source)
			fill(sent, Object{"location": body["location"]})
		}
	}
	status := object(sent, "properties.instanceView")
	r, err := s.putNow(id, sent)
	if err == nil {
		r.readStatus(status)
	}
	return err
}

// makeWay ends the operation on a resource, or cancels it if it is held.
func (s *Server) makeWay(id string) {
	for _, id := range []string{id, parentOf(id)} {
		if r := s.resources[keyOf(id)]; r != nil {
			if r.operation != nil {
				s.finish(r.operation)
				s.supersede(r)
			}
			return
		}
	}
}

// Edit is Get, a change and Put, with no call in between. The function must not call the Server.
func (s *Server) Edit(id string, change func(Object)) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.makeWay(id)
	if err := s.missing(id); err != nil {
		return err
	}
	body := s.viewOf(id)
	change(body)
	sent, err := objectOf(body)
	if err != nil {
		return err
	}
	return s.putDirect(id, sent)
}

// Get returns a copy of a resource or a child as a client would see it, or nil. It is no call.
func (s *Server) Get(id string) Object {
	s.mu.Lock()
	defer s.mu.Unlock()
	if _, body := s.find(id); body == nil {
		return nil
	}
	return s.viewOf(id)
}

// List returns all of a collection, or nil if it is empty or missing. It is no call.
func (s *Server) List(collection string) (all []Object) {
	s.mu.Lock()
	defer s.mu.Unlock()
	items, _ := s.list(&Call{Path: collection})
	for _, i := range items {
		all = append(all, i.show())
	}
	return all
}

// Remove deletes a resource or a child at once, unless it is missing or in use. A group or a
// set goes with all that it has. It is no call.
func (s *Server) Remove(id string) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.makeWay(id)
	if err := s.missing(id); err != nil {
		return err
	}
	r := s.resources[keyOf(id)]
	if r == nil {
		_, err := s.putNow(id, nil)
		return err
	}
	err := s.checkDeletable(r)
	if err == nil {
		s.erase(r)
	}
	return err
}

// SetState sets a provisioningState, such as "Failed" or "Deleting", until the next write.
func (s *Server) SetState(id, state string) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.makeWay(id)
	r, _ := s.find(id)
	if r == nil {
		return s.missing(id)
	}
	r.state = state
	return nil
}

// SetPower sets the power state of a VM or an instance, such as "deallocated". With "" it reports none.
func (s *Server) SetPower(id, power string) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	r := s.resources[keyOf(id)]
	if r == nil || r.kind != vmKind && r.kind != instanceKind || !slices.Contains(powerStates, power) {
		return fmt.Errorf("%s is no machine, or %q is none of %q", id, power, powerStates)
	}
	r.power = power
	return nil
}

func (s *store) all() []*resource { return s.under("", slices.Collect(maps.Keys(s.byKind))...) }
