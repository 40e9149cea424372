// Package cloudapi is the local cloud's SDK: the types on the wire and a client.
// It knows nothing of Kubernetes or of how the cloud is implemented.
//
// Every call is a POST of JSON to /v1/OPERATION on a unix socket, with a bearer
// token. The resource types are also the cloud's stored format.
package cloudapi

import (
	"fmt"
	"net/netip"
	"time"
)

// Tags are labels that the creator of a resource sets.
type Tags map[string]string

// Contain reports whether t has every one of the wanted tags.
func (t Tags) Contain(wanted Tags) bool {
	for key, value := range wanted {
		if got, ok := t[key]; !ok || got != value {
			return false
		}
	}
	return true
}

// Cloud is what holds for the cloud as a whole.
type Cloud struct {
	Region string `json:"region"`
}

// InstanceState says whether an instance is on.
type InstanceState string

// The states of an instance. A terminated instance stays visible for ever.
const (
	Running    InstanceState = "running"
	Stopped    InstanceState = "stopped"
	Terminated InstanceState = "terminated"
)

// InstanceSpec is what the creator of an instance chooses.
type InstanceSpec struct {
	// Name is unique among the instances that are not terminated.
	Name string `json:"name"`
	// Type defaults to "standard".
	Type string `json:"type"`
	Zone string `json:"zone"`
	Tags Tags   `json:"tags,omitempty"`
}

// Instance is a machine.
type Instance struct {
	ID string `json:"id"`
	InstanceSpec
	Region string        `json:"region"`
	State  InstanceState `json:"state"`
	// Addresses has the primary address first. Termination releases them.
	Addresses []netip.Addr `json:"addresses,omitempty"`
	Created   time.Time    `json:"created"`
}

// Protocol is a transport that balancers forward.
type Protocol string

// The protocols of a listener.
const (
	TCP Protocol = "TCP"
	UDP Protocol = "UDP"
)

// Listener forwards a port of a balancer to a port of its backends.
type Listener struct {
	Protocol    Protocol `json:"protocol"`
	Port        uint16   `json:"port"`
	BackendPort uint16   `json:"backendPort"`
}

func (l Listener) String() string {
	return fmt.Sprintf("%s/%d to %d", l.Protocol, l.Port, l.BackendPort)
}

// HealthCheck is an HTTP GET that a backend must answer with 200.
type HealthCheck struct {
	Port uint16 `json:"port"`
	Path string `json:"path"`
}

// BalancerConfig says how a balancer treats traffic. It is replaced as a whole.
type BalancerConfig struct {
	Listeners []Listener `json:"listeners"`
	// SourceRanges are the clients that may connect. Empty means all.
	SourceRanges []netip.Prefix `json:"sourceRanges,omitempty"`
	// AffinitySeconds keeps a client's address on one backend until it has been
	// away this long. Zero turns that off.
	AffinitySeconds int32       `json:"affinitySeconds,omitempty"`
	HealthCheck     HealthCheck `json:"healthCheck"`
}

// BalancerSpec is what the creator of a balancer chooses.
type BalancerSpec struct {
	// Name is unique, and is how calls refer to the balancer.
	Name string `json:"name"`
	Tags Tags   `json:"tags,omitempty"`
	BalancerConfig
	// Backends are instance IDs, which the cloud sorts. One that names no running
	// instance is kept, and gets no traffic.
	Backends []string `json:"backends"`
}

// Balancer is an L4 proxy with an address of its own.
type Balancer struct {
	BalancerSpec
	Address netip.Addr `json:"address"`
	Created time.Time  `json:"created"`
}

// BackendHealth is the result of a backend's health check.
type BackendHealth struct {
	InstanceID string `json:"instanceID"`
	// Problem is empty if the backend is healthy.
	Problem string `json:"problem,omitempty"`
}

// RouteSpec is what the creator of a route chooses.
type RouteSpec struct {
	// Destination is unique, and is how calls refer to the route.
	Destination netip.Prefix `json:"destination"`
	InstanceID  string       `json:"instanceID"`
	Tags        Tags         `json:"tags,omitempty"`
}

// Route is an entry of the route table.
type Route struct {
	RouteSpec
	InstanceName string `json:"instanceName"`
	// Blackhole is set once the instance is terminated.
	Blackhole bool      `json:"blackhole,omitempty"`
	Created   time.Time `json:"created"`
}

// DiskSpec is what the creator of a disk chooses.
type DiskSpec struct {
	// Name is unique.
	Name  string `json:"name"`
	Zone  string `json:"zone"`
	Bytes int64  `json:"bytes"`
	Tags  Tags   `json:"tags,omitempty"`
}

// Disk is a sparse file that one instance in its zone can attach.
type Disk struct {
	ID string `json:"id"`
	DiskSpec
	Region string `json:"region"`
	// File holds the data. It is relative to the cloud's folder.
	File string `json:"file"`
	// AttachedTo is an instance ID, or empty.
	AttachedTo string    `json:"attachedTo,omitempty"`
	ReadOnly   bool      `json:"readOnly,omitempty"`
	Created    time.Time `json:"created"`
}
