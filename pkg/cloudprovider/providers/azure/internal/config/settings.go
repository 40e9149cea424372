// Package config reads azure.json.
package config

import (
	"fmt"
	"io"
	"time"
)

// Settings are a file's values with the defaults filled in.
type Settings struct {
	Auth     Auth
	Requests Requests

	// Subscription and ResourceGroup hold the nodes.
	Subscription, ResourceGroup string
	// Location is in lower case, with no spaces.
	Location string
	// EdgeZone is the name of the extended location, or empty.
	EdgeZone string

	Nodes     Nodes
	Network   Network
	Balancers Balancers
	Tags      Tags
}

// Auth says which cloud to call, and as whom.
type Auth struct {
	Cloud    Cloud
	Identity Identity
}

// The values of cloud.
const (
	PublicCloud     = "AzurePublicCloud"
	ChinaCloud      = "AzureChinaCloud"
	GovernmentCloud = "AzureUSGovernmentCloud"
	StackCloud      = "AzureStackCloud"
)

// Cloud says where ARM and its login service are.
type Cloud struct {
	// Name is empty if the file has none. With an Endpoint it may be any that ARM lists there.
	Name string
	// Endpoint is resourceManagerEndpoint, with no slash at its end.
	Endpoint string
	// File describes a StackCloud. It is empty for any other.
	File string
}

// Method is a way to sign in.
type Method string

// The methods, in the order in which they are chosen.
const (
	WorkloadIdentity  Method = "workload identity"
	ManagedIdentity   Method = "managed identity"
	ClientSecret      Method = "client secret"
	ClientCertificate Method = "client certificate"
)

// Identity is who calls ARM. What its Method has no use for is ignored.
type Identity struct {
	// Method is empty if neither the file nor the environment has credentials.
	Method         Method
	Tenant, Client string
	TokenFile      string
	// Assigned is a managed identity's client id or resource id. The system's own has none.
	Assigned            string
	Secret              Secret
	CertificateFile     string
	CertificatePassword Secret
}

// Secret is text that neither fmt nor an encoder shows.
type Secret string

const hidden = "(hidden)"

// Format hides the text from every verb.
func (Secret) Format(state fmt.State, _ rune) { _, _ = io.WriteString(state, hidden) }

// MarshalText hides the text from JSON and YAML, and so from logs.
func (Secret) MarshalText() ([]byte, error) { return []byte(hidden), nil }

// Requests are the settings of each call to ARM.
type Requests struct {
	UserAgent string
	// Retries and RetryDelay are zero for the SDK's own.
	Retries    int32
	RetryDelay time.Duration
	// LeastRetryAfter is the delay to which a shorter Retry-After is raised.
	LeastRetryAfter time.Duration
}

// VMType is the kind of machine that a cluster mainly has.
type VMType string

// The values of vmType.
const (
	ScaleSets    VMType = "vmss"
	PlainVMs     VMType = "standard"
	FlexibleSets VMType = "vmssflex"
)

// Nodes are the settings of instances.
type Nodes struct {
	VMType VMType
	// NoPlainVMs is disableAvailabilitySetNodes, and Flexible is enableVmssFlexNodes.
	NoPlainVMs, Flexible bool
	// NotFoundGrace is the age below which a Node exists even if ARM lacks its machine.
	NotFoundGrace time.Duration
	// WriteBatch is putVMSSVMBatchSize.
	WriteBatch int
}

// Named is a resource in the network's subscription. Its Name is empty if none is set.
type Named struct{ Group, Name string }

// Network names what the installer made.
type Network struct {
	// Subscription holds balancers and public addresses too.
	Subscription                    string
	VNet, SecurityGroup, RouteTable Named
	Subnet                          string
	// RouteLimit is how many routes a table holds.
	RouteLimit int
}

// Balancers are the settings of load balancers.
type Balancers struct {
	// Refusal, unless empty, says why no balancer can be managed with this file.
	Refusal string
	// Name is empty if the balancer is named after the cluster.
	Name, Group string
	// PoolsByIP is true for the pool type nodeIP, and false for nodeIPConfiguration.
	PoolsByIP bool
	// MigratePools is enableMigrateToIPBasedBackendPoolAPI.
	MigratePools        bool
	ExcludeControlPlane bool
	DisableOutboundSNAT bool
	// PresetPublicPools and PresetInternalPools say that another tool owns that balancer's members.
	PresetPublicPools, PresetInternalPools bool
	SharedProbe                            bool
	SharedProbePort                        int32
	SharedProbePath                        string
	// MutableIPTags is enableIPTagMutationForExistingPublicIP.
	MutableIPTags bool
	// PrivateLinkGroup is where private link services are.
	PrivateLinkGroup string
}

// Tags are those that resources must have.
type Tags struct {
	// Wanted joins tags and tagsMap.
	Wanted map[string]string
	// System, unless empty, lists the prefixes of the only other tags that may stay.
	System []string
}
