package localcluster

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/tropopause/tropopause/internal/clusterspec"
	"github.com/tropopause/tropopause/internal/clusterspec/shape"
	"github.com/tropopause/tropopause/internal/localcloud/cloudapi"
)

// The states of a cluster. An instance has those of the cloud too, and Failed.
const (
	Starting = "starting"
	Running  = "running"
	Stopped  = "stopped"
	Failed   = "failed"
)

// How an instance compares with the applied spec.
const (
	UpToDate    = "UpToDate"
	NeedsUpdate = "NeedsUpdate"
	// Missing is for the next apply or start to create.
	Missing = "Missing"
	// Surplus is being added or removed.
	Surplus = "Surplus"
)

// Status is what a cluster is doing.
type Status struct {
	State string `json:"state"`
	// Server is the API's balancer.
	Server    string           `json:"server,omitempty"`
	Instances []InstanceStatus `json:"instances"`
}

// InstanceStatus is a row of 'get instances'. Its JSON is a promise to scripts.
type InstanceStatus struct {
	Name   string           `json:"name"`
	Group  string           `json:"group,omitempty"`
	Role   clusterspec.Role `json:"role"`
	Zone   string           `json:"zone,omitempty"`
	State  string           `json:"state,omitempty"`
	Status string           `json:"status"`
	// Hash is of the shape that it has, and WantedHash of the one that it should have.
	Hash       string `json:"hash,omitempty"`
	WantedHash string `json:"wantedHash,omitempty"`
	ID         string `json:"id,omitempty"`
	Address    string `json:"address,omitempty"`
	// Root holds its files. On a real node, those are only the folders that it keeps.
	Root    string `json:"root,omitempty"`
	Problem string `json:"problem,omitempty"`

	APIServer string `json:"apiServer,omitempty"`
	Etcd      string `json:"etcd,omitempty"`
	EtcdPeer  string `json:"etcdPeer,omitempty"`
	// Leads names the programs whose lease it holds.
	Leads []string `json:"leads,omitempty"`
}

// compare gives a row to each shape that is wanted, and then to each other that an instance has.
func compare(wanted []shape.Shape, have map[string]shape.Shape) (rows []InstanceStatus) {
	have = maps.Clone(have)
	row := func(s shape.Shape, status string) InstanceStatus {
		return InstanceStatus{Name: s.Name, Group: s.Setup.Group, Role: s.Setup.Role, Zone: s.Setup.Zone, Status: status}
	}
	for _, want := range wanted {
		r := row(want, Missing)
		if got, exists := have[want.Name]; exists {
			r = row(got, UpToDate)
			if r.Hash = got.Hash(); r.Hash != want.Hash() {
				r.Status = NeedsUpdate
			}
		}
		r.WantedHash = want.Hash()
		rows = append(rows, r)
		delete(have, want.Name)
	}
	for _, name := range slices.Sorted(maps.Keys(have)) {
		r := row(have[name], Surplus)
		r.Hash = have[name].Hash()
		rows = append(rows, r)
	}
	return rows
}

func (c *Cluster) state() string {
	if closed(c.started) && c.alive.Err() == nil {
		return Running
	}
	return Starting
}

func (c *Cluster) status(ctx context.Context) (Status, error) {
	machines, err := c.Cloud.ListInstances(ctx)
	if err != nil {
		return Status{}, err
	}
	instances, have := map[string]*instance{}, map[string]shape.Shape{}
	for _, in := range c.all() {
		instances[in.shape.Name], have[in.shape.Name] = in, in.shape
	}
	s := Status{State: c.state(), Server: c.controlPlane.AdminConfig().Host, Instances: compare(c.target().shapes, have)}
	var describing sync.WaitGroup
	for i := range s.Instances {
		if row := &s.Instances[i]; instances[row.Name] != nil {
			describing.Go(func() { instances[row.Name].describe(ctx, row, machines) })
		}
	}
	describing.Wait()
	return s, nil
}

func (in *instance) describe(ctx context.Context, row *InstanceStatus, machines []cloudapi.Instance) {
	state := in.state()
	row.State = map[phase]string{off: Stopped, booting: Starting, up: Running}[state.phase]
	if state.failure != nil {
		row.State, row.Problem = Failed, state.failure.Error()
	}
	if slices.ContainsFunc(machines, func(m cloudapi.Instance) bool { return m.ID == in.machine.ID && m.State == cloudapi.Terminated }) {
		row.State, row.Status = string(cloudapi.Terminated), Missing
	} else if !in.hosted() {
		row.ID, row.Address, row.Root = in.machine.ID, in.machine.Addresses[0].String(), in.root()
	}
	m := state.member
	if m == nil {
		return
	}
	if etcd := m.etcdMember(); etcd != nil {
		row.Etcd, row.EtcdPeer = etcd.URL(), in.cluster.controlPlane.PeerURL(in.shape.Setup.Member)
	}
	if server := m.running(shape.APIServer); server != nil {
		row.APIServer = server.url
	}
	for _, name := range clientNames() {
		if m.leads(ctx, name) {
			row.Leads = append(row.Leads, name)
		}
	}
}

// stoppedStatus leaves software out of the comparison, as a start gives every instance the spec's.
func (f *folder) stoppedStatus(spec *clusterspec.Spec) (Status, error) {
	records, err := f.records()
	if err != nil {
		return Status{}, err
	}
	wanted, err := shape.All(spec, nil)
	if err != nil {
		return Status{}, err
	}
	have := map[string]shape.Shape{}
	for name, r := range records {
		have[name] = r.Shape
	}
	for i, want := range wanted {
		if got, ok := have[want.Name]; ok {
			wanted[i].Software = got.Software
		} else if want.Name == shape.Hosted || f.has(v1alpha1File) {
			have[want.Name] = want
		}
	}
	s := Status{State: Stopped, Instances: compare(wanted, have)}
	for i := range s.Instances {
		row := &s.Instances[i]
		if r, ok := records[row.Name]; ok {
			row.ID, row.Root, row.Problem = r.ID, f.path(nodesFolder, r.ID), r.Failure
		}
		if row.Status != Missing {
			row.State = Stopped
		}
	}
	return s, nil
}

// TokenStatus is a bootstrap token without its secret.
type TokenStatus struct {
	ID string `json:"id"`
	// Expires is zero until the token is issued.
	Expires     time.Time `json:"expires,omitzero"`
	Groups      []string  `json:"groups,omitempty"`
	Description string    `json:"description,omitempty"`
}

// Tokens describes the bootstrap tokens of the spec that is applied in dir.
func Tokens(dir string, spec *clusterspec.Spec) ([]TokenStatus, error) {
	issued, err := (&folder{dir: dir}).issuedTokens()
	tokens := []TokenStatus{}
	for _, token := range spec.Cluster.Spec.BootstrapTokens {
		id, _ := token.Split()
		status := TokenStatus{ID: id, Groups: token.Groups, Description: token.Description}
		if at, ok := issued[id]; ok {
			status.Expires = at.Expires
		}
		tokens = append(tokens, status)
	}
	return tokens, err
}
