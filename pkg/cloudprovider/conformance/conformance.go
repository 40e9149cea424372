// Package conformance checks a provider against the contract that the cloud loops rely on.
// It needs no API server and no cluster: only the provider, and a cloud for it to talk to,
// which is usually a fake.
//
//	func TestConformance(t *testing.T) {
//		conformance.Run(t, func(t *testing.T) conformance.Cloud {
//			fake := startFakeCloud(t)
//			return conformance.Cloud{NewProvider: fake.newProvider, AddMachine: fake.addMachine}
//		})
//	}
package conformance

import (
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"
	upstream "k8s.io/cloud-provider"

	"github.com/tropopause/tropopause/pkg/cloudprovider"
)

// Cloud is a cloud with room for one cluster, and the means to see and disturb it. Only
// NewProvider and AddMachine are required. A check that needs another hook is skipped without
// it, and names it. A hook that cannot do its work fails the test that it was made for.
//
// Whatever the cloud holds at the start is someone else's, and must be left alone. So give it
// what an installer makes, such as a balancer and a disk that have the cluster's tag.
type Cloud struct {
	// NewProvider does what the provider's factory does. Each call stands for a restart, so
	// the result must share no memory with an earlier one. The kit then calls SetClusterUID,
	// Initialize and SetInformers, with a fake client that has the Nodes and Services.
	NewProvider func() (upstream.Interface, error)

	// AddMachine starts a machine, and returns its Node as it should be once initialised: with
	// a name, a provider ID, addresses and any topology labels. The name is a suggestion. All
	// machines must be in one zone. A Node with no pod range gets one in 10.244.0.0/16.
	AddMachine func(name string) *v1.Node
	// StopMachine returns once a machine is off.
	StopMachine func(node *v1.Node)
	// DeleteMachine returns once a machine is gone for good.
	DeleteMachine func(node *v1.Node)

	// Contents returns, in any order, a line for each resource in the cloud and for each
	// setting that the provider may change: listeners, backends, rules, sizes, attachments and
	// tags. Equal states must give equal lines, so leave out times and revisions.
	Contents func() []string

	// Intercept is called once, first. From then on the cloud asks decide about each request
	// from a provider, telling it whether the request is for a change, and does as it says.
	// decide never blocks, and may be called concurrently.
	Intercept func(decide func(write bool) Fault)
	// Lag hides from a provider's reads, while it is on, what has been created since.
	Lag func(on bool)
	// Drift does what a careless admin would. It spoils a setting of each Service's balancer,
	// and anything that ListRoutes would repair.
	Drift func()

	// AddDisk makes a disk as an installer would, with the cluster's tag if there is one, and
	// returns it in the form of a Volume.ID.
	AddDisk func() (volumeID string)
	// Neighbour returns a second cluster in the same cloud, which shares as much with the first
	// as two clusters may. Only its NewProvider, AddMachine and ClusterName are used.
	Neighbour func() Cloud
	// Secret is the provider's password or token, which no error or description may show.
	Secret string

	// ClusterName is passed with each call. The default is "kubernetes", and for a Neighbour
	// "neighbour".
	ClusterName string
	// EditService adds to each Service what the provider needs, such as an annotation.
	EditService func(*v1.Service)
	// EditVolume adds to each request, which is for 10 GiB, what the provider needs.
	EditVolume func(*cloudprovider.VolumeRequest)
	// Timeout bounds a call, together with the repeats that a RetryError asks for. A call whose
	// context has ended has a tenth of it to return, and so has one that is made while reads lag.
	// The default is a minute.
	Timeout time.Duration
}

// Fault is what a cloud does with one request.
type Fault int

const (
	// NoFault serves the request.
	NoFault Fault = iota
	// Refuse does nothing, and answers with a server error. The checks are quickest with one
	// that the SDK does not retry.
	Refuse
	// LoseReply carries the request out, and then answers as Refuse does.
	LoseReply
	// Hang does nothing, and gives no answer until the caller gives up or the test ends.
	Hang
	// RejectCredentials does nothing, and answers as to a wrong password or token.
	RejectCredentials
)

// Run checks each capability that the provider offers, in subtests named CAPABILITY/CHECK.
// It calls newCloud once to learn the capabilities, and then for each check, which so has a
// cloud of its own. newCloud may call t.Parallel, if the caller of Run has not. Later releases
// may add checks.
func Run(t *testing.T, newCloud func(t *testing.T) Cloud) {
	t.Helper()
	var offered, others []capability
	probe := check{harm: "The manager would not start.", run: func(s *scene) { offered, others = capabilitiesOf(s.provider) }}
	if result := probe.on(t.Context(), newCloud(t)); result.failure != "" {
		t.Fatal(result.failure)
	}
	for _, capability := range others {
		t.Logf("%s is not offered, or would not be used", capability.name)
	}
	for _, capability := range offered {
		t.Run(capability.name, func(t *testing.T) {
			for _, check := range capability.checks {
				t.Run(check.name, func(t *testing.T) {
					switch result := check.on(t.Context(), newCloud(t)); {
					case result.failure != "":
						t.Error(result.failure)
					case result.skip != "":
						t.Skip(result.skip)
					}
				})
			}
		})
	}
}
