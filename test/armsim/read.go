package armsim

import (
	"maps"
	"net/http"
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// item is an entry of a list. Only those on the page are shown.
type item struct {
	order int
	show  func() Object
}

func (s *Server) answerGet(call *Call) (*reply, error) {
	path, kind := call.Path, kindOf(call.Path)
	found := func(body Object) (*reply, error) { return &reply{status: http.StatusOK, body: body}, nil }
	switch {
	case call.Poll:
		return s.answerPoll(call)
	case kind == "microsoft.compute" && groupOf(path) == "":
		if err := s.missingAbove(path); err != nil {
			return nil, err
		}
		return found(s.computeProvider(path))
	case kind == vmKind+"/instanceview", kind == instanceKind+"/instanceview":
		if err := s.missing(above(path)); err != nil {
			return nil, err
		}
		return found(instanceView(s.resources[keyOf(above(path))]))
	case isCollection(path):
		items, err := s.list(call)
		if err != nil {
			return nil, err
		}
		return s.page(call, items)
	}
	if err := s.missing(path); err != nil {
		return nil, err
	}
	r, _ := s.find(path)
	if s.unseen(r) {
		return nil, fail(http.StatusNotFound, "ResourceNotFound", "There is no resource %s.", path)
	}
	if r.operation != nil && r.operation.bare {
		s.poll(r.operation)
	}
	answer := &reply{status: http.StatusOK, body: s.viewOf(path)}
	if expands(call) && (kind == vmKind || kind == instanceKind) {
		Set(answer.body, "properties.instanceView", instanceView(r))
	}
	if r.etag != "" {
		answer.set("ETag", r.etag)
	}
	return answer, nil
}

// Lag keeps from clients' reads, while it is on, the resources that have been created since.
func (s *Server) Lag(on bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.lagsAfter = nil; on {
		s.lagsAfter = new(s.created)
	}
}

func (s *Server) unseen(r *resource) bool { return s.lagsAfter != nil && r.order > *s.lagsAfter }

func expands(call *Call) bool { return strings.EqualFold(call.Query.Get("$expand"), "instanceView") }

func (s *Server) list(call *Call) (items []item, err error) {
	scope, kind := above(call.Path), kindOf(call.Path)
	if strings.EqualFold(nameOf(above(scope)), "providers") {
		scope, err = parentOf(scope), s.missingAbove(call.Path)
	} else if err = s.missingAbove(call.Path); err == nil && groupOf(scope) != "" {
		err = s.missing(scope)
	}
	if err != nil {
		return nil, err
	}
	if shape, isChild := childShape(kind); isChild {
		for i, child := range Objects(s.view(s.resources[keyOf(scope)]), "properties."+shape.name) {
			items = append(items, item{i + 1, func() Object { return child }})
		}
		return items, nil
	}
	kinds, show := []string{kind}, s.view
	switch {
	case kind == vmKind:
		return s.listVMs(call, scope)
	case strings.HasPrefix(kind, setKind+"/") && flexible(s.resources[keyOf(topOf(scope))].body):
		return nil, invalid("BadRequest", "A flexible scale set has no list of %s. List those of its resource group.", nameOf(call.Path)).unconfirmed()
	case kind == instanceKind && expands(call):
		show = s.viewWithStatus
	case kind == setKind+"/networkinterfaces":
		kinds = []string{instanceNICKind}
	case kind == setKind+"/publicipaddresses":
		kinds = []string{instanceIPKind}
	case kind == nicKind && s.behaviour.InstancesInGroupLists:
		kinds = append(kinds, instanceNICKind)
	case kind == publicIPKind && s.behaviour.InstancesInGroupLists:
		kinds = append(kinds, instanceIPKind)
	case !modelled(kind) && strings.Count(kind, "/") != 1:
		return nil, fail(http.StatusNotFound, "InvalidResourceType", "The simulator has no list of %s.", call.Type)
	}
	for _, r := range slices.DeleteFunc(s.under(scope, kinds...), s.unseen) {
		items = append(items, item{r.order, func() Object { return show(r) }})
	}
	return items, nil
}

var setFilter = regexp.MustCompile(`(?i)^'?virtualMachineScaleSet/id'? eq '([^']*)'$`)

func (s *Server) listVMs(call *Call, scope string) (items []item, err error) {
	vms, show := slices.DeleteFunc(s.under(scope, vmKind), s.unseen), s.view
	filter := setFilter.FindStringSubmatch(call.Query.Get("$filter"))
	switch {
	case filter == nil && call.Query.Has("$filter"):
		return nil, invalid("InvalidParameter", "The only $filter is on virtualMachineScaleSet/id.").about("$filter")
	case filter == nil && expands(call) && len(vms) > 0 && !s.behaviour.ExpandWithoutFilter:
		return nil, invalid("BadRequest", "A list of VMs can be expanded only with a $filter.").unconfirmed()
	case expands(call), groupOf(scope) == "" && strings.EqualFold(call.Query.Get("statusOnly"), "true"):
		show = s.statusOf
	}
	for _, r := range vms {
		if filter == nil || says(r.body, "properties.virtualMachineScaleSet.id", filter[1]) {
			items = append(items, item{r.order, func() Object { return show(r) }})
		}
	}
	return items, nil
}

// page has the order of the last item in its token, so that a removal makes it skip nothing.
func (s *Server) page(call *Call, items []item) (*reply, error) {
	token, afterEmpty := strings.CutSuffix(call.Query.Get("$skiptoken"), "e")
	last, err := strconv.Atoi("0" + token)
	if err != nil {
		return nil, invalid("InvalidParameter", "The $skiptoken is not one of ours.").about("$skiptoken")
	}
	items = slices.DeleteFunc(items, func(i item) bool { return i.order <= last })
	values, next := []any{}, ""
	if s.behaviour.EmptyPages && !afterEmpty {
		next = strconv.Itoa(last) + "e"
	} else {
		if size := max(s.behaviour.PageSize, 1); len(items) > size {
			items, next = items[:size], strconv.Itoa(items[size-1].order)
		}
		for _, i := range items {
			values = append(values, i.show())
		}
	}
	body := Object{"value": values}
	if next != "" {
		query := maps.Clone(call.Query)
		query.Set("$skiptoken", next)
		body["nextLink"] = s.URL + (&url.URL{Path: call.Path, RawQuery: query.Encode()}).RequestURI()
	}
	return &reply{status: http.StatusOK, body: body}, nil
}

var regionWords = regexp.MustCompile(`north|south|east|west|central|\d+`)

// computeProvider tells the zones of each region.
func (s *Server) computeProvider(id string) Object {
	locations, mappings := []any{}, []any{}
	for _, region := range slices.Sorted(maps.Keys(s.options.Regions)) {
		zones := []any{}
		// Azure lists them in no order.
		for _, zone := range slices.Backward(s.options.Regions[region]) {
			zones = append(zones, zone)
		}
		name := displayName(region)
		locations, mappings = append(locations, name), append(mappings, Object{"location": name, "zones": zones})
	}
	return Object{"id": id, "namespace": "Microsoft.Compute", "registrationState": "Registered", "resourceTypes": []any{
		Object{"resourceType": "availabilitySets", "locations": locations},
		Object{"resourceType": "virtualMachines", "locations": locations, "zoneMappings": mappings},
	}}
}

// displayName makes "eastus2" into "East US 2".
func displayName(region string) string {
	words := strings.Fields(regionWords.ReplaceAllString(region, " $0 "))
	for i, word := range words {
		words[i] = strings.ToUpper(word[:1]) + word[1:]
		if len(word) == 2 {
			words[i] = strings.ToUpper(word)
		}
	}
	return strings.Join(words, " ")
}
