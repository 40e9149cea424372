package armsim

import (
	"cmp"
	"fmt"
	"maps"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"time"
)

// write is a change to one resource on its way from what was sent to what is stored.
type write struct {
	id, kind string
	old      *resource
	body     Object
	// child is the key of the child whose own URL was written, if any.
	child string
	// direct is true for a test's own write, which may set what the server usually does.
	direct bool
}

// before is the stored body, or nil.
func (w *write) before() Object {
	if w.old == nil {
		return nil
	}
	return w.old.body
}

// childBefore is the stored form of a child, or nil.
func (w *write) childBefore(child Object) Object {
	if w.old == nil {
		return nil
	}
	return w.old.children[keyOf(Text(child, "id"))]
}

func (w *write) children(name string) []Object { return Objects(w.body, "properties."+name) }

// newWrite checks a PUT of a resource or of a child. A nil body removes the child. Nothing is stored yet.
func (s *Server) newWrite(id string, sent Object, direct bool) (*write, error) {
	kind := kindOf(id)
	w := &write{id: s.spelt(id), kind: kind, old: s.resources[keyOf(id)], body: sent, direct: direct}
	if kind == groupKind {
		w.id = subscriptionOf(id) + "/resourceGroups/" + nameOf(id)
	} else if err := s.missingAbove(id); err != nil {
		return nil, err
	}
	switch child, isChild := childShape(kind); {
	case isChild && (child.writable || direct) && s.resources[keyOf(parentOf(id))] != nil:
		w.old, w.child = s.resources[keyOf(parentOf(id))], keyOf(id)
		w.kind, w.body = w.old.kind, withChild(w.old.body, child.name, nameOf(id), sent)
	case kind == instanceKind && w.old == nil:
		if !direct || !isDecimal(nameOf(id)) {
			return nil, s.missing(id)
		}
		set := s.resources[keyOf(parentOf(id))]
		w.id = set.id + "/virtualMachines/" + nameOf(id)
		fill(w.body, instanceOf(set, nameOf(id)))
	case kind != instanceKind && kind != groupKind && (groupOf(id) == "" || id != topOf(id) || strings.Count(id, "/") != 8):
		return nil, fail(http.StatusMethodNotAllowed, "MethodNotAllowed", "A %s cannot be written.", typeOf(id))
	}
	if w.old != nil {
		w.id = w.old.id
	}
	return w, s.prepare(w)
}

func withChild(parent Object, field, name string, child Object) Object {
	body := clone(parent)
	children := array(body, "properties."+field)
	i := slices.IndexFunc(Objects(body, "properties."+field), func(o Object) bool { return says(o, "name", name) })
	if child != nil {
		child["name"] = name
	}
	switch {
	case i < 0 && child != nil:
		children = append(children, child)
	case child != nil:
		children[i] = child
	case i >= 0:
		children = slices.Delete(children, i, i+1)
	}
	Set(body, "properties."+field, children)
	return body
}

func (s *Server) prepare(w *write) error {
	for _, step := range []func(*write) error{s.normalise, s.normaliseChildren, s.checkEnvelope, s.prepareMembers, s.checkReferences, s.prepareKind, s.checkRemovals} {
		if err := step(w); err != nil {
			return err
		}
	}
	return nil
}

func (s *Server) prepareKind(w *write) error {
	switch w.kind {
	case balancerKind:
		return s.prepareBalancer(w)
	case publicIPKind, instanceIPKind:
		return s.preparePublicIP(w)
	case prefixKind:
		return s.preparePrefix(w)
	case securityGroupKind:
		return s.checkSecurityGroup(w)
	case routeTableKind:
		return s.checkRoutes(w)
	case networkKind:
		return checkSubnets(w)
	case nicKind, instanceNICKind:
		return s.prepareNIC(w)
	case privateLinkKind:
		return s.preparePrivateLink(w)
	case vmKind, instanceKind:
		return s.prepareMachine(w)
	case setKind:
		return s.prepareSet(w)
	case diskKind, snapshotKind:
		return s.prepareDisk(w)
	}
	return nil
}

// conclude does what happens only when an operation succeeds.
func (s *Server) conclude(r *resource) error {
	switch r.kind {
	case publicIPKind, instanceIPKind:
		return s.concludePublicIP(r)
	case vmKind:
		s.concludeAttachments(r)
	case instanceKind:
		s.concludeAttachments(r)
		return s.concludeNICs(r)
	case setKind:
		return s.concludeSet(r)
	case diskKind, snapshotKind:
		s.concludeDisk(r)
	}
	return nil
}

func stripShown(o Object, shown string) error {
	if _, ok := o["properties"].(Object); !ok && o["properties"] != nil {
		return invalid("InvalidRequestContent", "The field properties must be an object.")
	}
	fill(o, Object{"properties": Object{}})
	delete(o, "etag")
	for field := range strings.FieldsSeq(shown + " provisioningState") {
		delete(object(o, "properties"), field)
	}
	return nil
}

func (s *Server) normalise(w *write) error {
	shape, before := shapes[w.kind], w.before()
	if err := stripShown(w.body, shape.shown); err != nil {
		return err
	}
	if strings.HasPrefix(w.kind, "microsoft.compute/") && !ofNetwork(w.kind) {
		// Compute merges, but for tags.
		tags := cloneValue(w.body["tags"])
		fill(w.body, before)
		if tags != nil {
			w.body["tags"] = tags
		}
	}
	for path := range strings.FieldsSeq(shape.kept) {
		if !w.direct || At(w.body, path) == nil {
			Set(w.body, path, cloneValue(At(before, path)))
		}
		switch name := path[strings.LastIndexByte(path, '.')+1:]; {
		case At(w.body, path) != nil:
		case name == "timeCreated":
			Set(w.body, path, timestamp(time.Now()))
		case name == "resourceGuid", name == "vmId", name == "uniqueId":
			Set(w.body, path, newGUID())
		}
	}
	if w.direct && (w.kind == publicIPKind || w.kind == instanceIPKind) {
		fill(w.body, usualPublicIP)
	}
	fill(w.body, shape.defaults)
	w.body["id"], w.body["name"], w.body["type"] = w.id, nameOf(w.id), cmp.Or(shape.name, typeOf(w.id))
	w.body["location"] = regionKey(Text(w.body, "location"))
	if w.kind == instanceKind {
		w.body["name"] = nameOf(parentOf(w.id)) + "_" + nameOf(w.id)
	}
	return nil
}

func timestamp(t time.Time) string { return t.UTC().Format(time.RFC3339Nano) }

var resourceName = regexp.MustCompile(`^[\pL\pN]([\pL\pN_.-]*[\pL\pN_])?$`)

func (s *Server) checkName(name string) error {
	if limit := s.behaviour.Limits.NameLength; len(name) > limit || !resourceName.MatchString(name) {
		return invalid("InvalidResourceName", "The name %q must have 1 to %d letters, digits or '_.-', begin with a letter or digit, and not end with '.' or '-'.", name, limit).unconfirmed()
	}
	return nil
}

func (s *Server) normaliseChildren(w *write) error {
	for _, shape := range shapes[w.kind].children {
		path, seen := "properties."+shape.name, map[string]bool{}
		fill(w.body, Object{"properties": Object{shape.name: []any{}}})
		if elements, ok := At(w.body, path).([]any); !ok || len(elements) != len(w.children(shape.name)) {
			return invalid("InvalidRequestFormat", "The field %s must be an array of objects.", path)
		}
		for _, child := range w.children(shape.name) {
			name := Text(child, "name")
			if err := cmp.Or(s.checkName(name), stripShown(child, shape.shown)); err != nil {
				return err
			}
			if seen[keyOf(name)] {
				return invalid("DuplicateResourceName", "Two of %s have the name %s.", shape.name, name).unconfirmed()
			}
			seen[keyOf(name)] = true
			child["id"], child["type"] = w.id+"/"+shape.name+"/"+name, Text(w.body, "type")+"/"+shape.name
			if before := w.childBefore(child); before != nil {
				child["id"], child["name"] = before["id"], before["name"]
			}
			fill(child, shape.defaults)
		}
	}
	if ofNetwork(w.kind) {
		// A client may send the whole of a target where its id is enough.
		for _, ref := range referencesOf(w.kind, w.body) {
			if knownLinks[ref.field] || ref.field == "loadBalancerFrontendIpConfigurations" {
				for _, key := range [...]string{"name", "type", "etag", "location", "properties", "sku", "zones", "tags"} {
					delete(ref.object, key)
				}
			}
		}
	}
	return nil
}

// checkEnvelope checks what all resources have.
func (s *Server) checkEnvelope(w *write) error {
	location, limits := Text(w.body, "location"), s.behaviour.Limits
	zones, known := s.options.Regions[location]
	switch {
	case location == "":
		return invalid("LocationRequired", "The field location is required.")
	case w.old != nil && location != Text(w.before(), "location"):
		return conflict("InvalidResourceLocation", "%s already exists in %s.", nameOf(w.id), Text(w.before(), "location"))
	case !known:
		return invalid("LocationNotAvailableForResourceType", "There is no region %s. The regions are %s.", location, strings.Join(slices.Sorted(maps.Keys(s.options.Regions)), ", "))
	case len(object(w.body, "tags")) > limits.Tags:
		return invalid("TooManyTags", "A resource can have %d tags.", limits.Tags).unconfirmed()
	}
	for _, holder := range append(w.children("frontendIPConfigurations"), w.body) {
		for _, zone := range texts(holder, "zones") {
			if !slices.Contains(zones, zone) || w.body["extendedLocation"] != nil {
				return invalid("AvailabilityZoneNotSupported", "%s cannot be in zone %q. Zones are strings, and %s has %q.", Text(holder, "name"), zone, location, zones).unconfirmed()
			}
		}
	}
	for key, value := range object(w.body, "tags") {
		if key == "" || len(key) > 512 || strings.ContainsAny(key, `<>%&\?/`) {
			return invalid("InvalidTagNameCharacters", "The tag name %q is not allowed.", key).unconfirmed()
		}
		if text, ok := value.(string); !ok || len([]rune(text)) > limits.TagLength {
			return invalid("InvalidTagValueLength", "The tag %s must be a string of at most %d characters.", key, limits.TagLength).unconfirmed()
		}
	}
	if w.old == nil && w.kind != groupKind {
		return s.checkName(nameOf(w.id))
	}
	for path := range strings.FieldsSeq(shapes[w.kind].fixed) {
		if !w.direct && !same(w.before(), w.body, path) {
			return invalid("PropertyChangeNotAllowed", "The field %s of %s cannot change.", path, nameOf(w.id)).about(path).unconfirmed()
		}
	}
	return nil
}

// same compares a field in any letter case, and an array in any order.
func same(a, b Object, path string) bool {
	form := func(o Object) string {
		parts := []string{}
		elements, isArray := At(o, path).([]any)
		if value := At(o, path); !isArray && value != nil {
			elements = []any{value}
		}
		for _, element := range elements {
			parts = append(parts, keyOf(fmt.Sprint(element)))
		}
		slices.Sort(parts)
		return strings.Join(parts, ",")
	}
	return form(a) == form(b)
}

func (s *Server) checkRemovals(w *write) error {
	if w.old == nil {
		return nil
	}
	staying := childrenOf(w.kind, w.body)
	for _, key := range slices.Sorted(maps.Keys(w.old.children)) {
		if staying[key] == nil {
			if err := s.checkUnused(w.old, key, false); err != nil {
				return err
			}
		}
	}
	return nil
}

// accept stores a write that has been checked.
func (s *Server) accept(w *write) *resource {
	r := w.old
	if r == nil {
		r = s.add(w.id)
		if r.kind == instanceKind {
			s.enrol(r)
		}
	}
	s.commit(r, w.body)
	return r
}

// putNow is a whole write with no operation.
func (s *Server) putNow(id string, body Object) (*resource, error) {
	w, err := s.newWrite(id, body, true)
	if err != nil {
		return nil, err
	}
	r := s.accept(w)
	r.state = succeeded
	return r, s.conclude(r)
}
