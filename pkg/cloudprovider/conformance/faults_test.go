package conformance

import "strings"

// trial is a fault of memoryProvider's, the check that must catch it, and what that must say.
type trial struct{ check, fault, says string }

func trials() []trial {
	all := []trial{
		{"Provider/Identity", "HasClusterID is false", "HasClusterID is false"},
		{"Provider/QuietStart", "Initialize writes", "as it started"},

		{"InstancesV2/Arguments", "InstanceExists changes its arguments", "InstanceExists changed its arguments"},
		{"InstancesV2/NameReused", "InstanceExists goes by name", "went by the Node's name"},
		{"InstancesV2/Outage", "InstanceExists takes a failed search for no match", "answered false with no error"},
		{"InstancesV2/Metadata", "InstanceMetadata gives another zone", `zone "1", and not "north-1"`},
		{"InstancesV2/Metadata", "InstanceMetadata panics", "panicked: out of range"},

		{"InstanceStates/Running", "InstanceState reads a cache", "newer than the last call"},
		{"InstanceStates/Stopped", "InstanceState reads a cache", `returned "running"`},
		{"InstanceStates/Stopped", "InstanceState takes stopped for gone", `returned "unknown"`},
		{"InstanceStates/Deleted", "InstanceState reads a cache", "deleted since the last call"},
		{"InstanceStates/Deleted", "InstanceState goes by name", "whose name another has taken"},
		{"InstanceStates/Arguments", "InstanceState changes its arguments", "changed its arguments"},

		{"InstanceLister/Entries", "ListInstances reads a cache", "no entry"},
		{"InstanceLister/Entries", "ListInstances gives another zone", "and InstanceMetadata gives"},
		{"InstanceLister/Entries", "ListInstances gives no names", "gives the names []"},
		{"InstanceLister/Fresh", "ListInstances reads a cache", `a stopped machine as "running"`},

		{"ProviderIDs/Own", "OwnsProviderID does nothing", "is false"},
		{"ProviderIDs/Foreign", "OwnsProviderID is lax", "is true"},
		{"ProviderIDs/Offline", "OwnsProviderID writes", "made a request"},

		{"InstanceTagger/Label", "TaggedLabel is no label", "no label key"},
		{"InstanceTagger/OthersTags", "UntagInstance ignores values", "changed the cloud"},
		{"InstanceTagger/Deleted", "TagInstance fails on what is gone", "does not wrap InstanceNotFound"},
		{"InstanceTagger/Arguments", "TagInstance changes its arguments", "changed its arguments"},
		{"InstanceTagger/Concurrency", "TagInstance loses updates", "one by one changed the cloud"},

		{"Routes/Listed", "ListRoutes gives IDs for names", "want one working route"},
		{"Routes/Listed", "DeleteRoute does nothing", "still shows"},
		{"Routes/Blackhole", "ListRoutes hides blackholes", "was left in the cloud"},
		{"Routes/Foreign", "ListRoutes ignores the cluster", "another cluster's route"},
		{"Routes/Foresight", "ListRoutes repairs unasked", "under cloudprovider.WithForesight"},
		{"Routes/ReadOnly", "ListRoutes writes", "under cloudprovider.WithForesight"},
		{"Routes/Outage", "ListRoutes swallows errors", "with no error"},
		{"Routes/Arguments", "CreateRoute changes its arguments", "changed its arguments"},
		{"Routes/Lag", "CreateRoute doubles what it cannot see", "-again"},
		{"Routes/Neighbour", "DeleteRoute removes all of the kind", "- route/10.244.128.0/24"},
		{"Routes/Concurrency", "CreateRoute loses updates", "one by one changed the cloud"},

		{"LoadBalancer/Status", "EnsureLoadBalancer gives no address", "no IP or hostname"},
		{"LoadBalancer/Status", "GetLoadBalancer fails on what is gone", "want false and no error"},
		{"LoadBalancer/Status", "GetLoadBalancer does nothing", "want true"},
		{"LoadBalancer/Edit", "EnsureLoadBalancer stops at an existing address", "shows no change"},
		{"LoadBalancer/Edit", "EnsureLoadBalancer moves the address", "moved the balancer"},
		{"LoadBalancer/Edit", "EnsureLoadBalancer litters", "something of the old port is left"},
		{"LoadBalancer/Backends", "UpdateLoadBalancer does nothing", "a Node that joined"},
		{"LoadBalancer/Backends", "UpdateLoadBalancer only adds", "a Node that left"},
		{"LoadBalancer/TypeChange", "EnsureLoadBalancerDeleted goes by the spec", "+ address/"},
		{"LoadBalancer/TypeChange", "EnsureLoadBalancerDeleted goes by the status", "+ address/"},
		{"LoadBalancer/Abandoned", "EnsureLoadBalancerDeleted needs the last piece", "killed at write 1"},
		{"LoadBalancer/Arguments", "UpdateLoadBalancer changes its arguments", "UpdateLoadBalancer changed its arguments"},
		{"LoadBalancer/Arguments", "EnsureLoadBalancer changes a Node", "EnsureLoadBalancer changed its arguments"},
		{"LoadBalancer/ReadOnly", "GetLoadBalancer writes", "GetLoadBalancer asked the cloud for a change"},
		{"LoadBalancer/Outage", "GetLoadBalancer swallows errors", "answered false with no error"},
		{"LoadBalancer/Outage", "UpdateLoadBalancer swallows errors", "UpdateLoadBalancer reported success"},
		{"LoadBalancer/Lag", "EnsureLoadBalancer doubles what it cannot see", "-again"},
		{"LoadBalancer/Neighbour", "GetLoadBalancerName goes by name", "- address/web-1"},
		{"LoadBalancer/Idempotence", "EnsureLoadBalancerDeleted fails on what is gone", "failed when it was repeated"},
		{"LoadBalancer/Deletion", "EnsureLoadBalancerDeleted leaves the address", "+ address/"},
		{"LoadBalancer/Interruption", "EnsureLoadBalancer stops at an existing address", "after an undisturbed one"},

		{"LoadBalancerPlanner/Agreement", "PlanLoadBalancer overlooks backends", "for a Node that joined, PlanLoadBalancer lists no change"},
		{"LoadBalancerPlanner/Agreement", "PlanLoadBalancer is never content", "still lists"},
		{"LoadBalancerPlanner/Drift", "PlanLoadBalancer overlooks drift", "lists no change"},
		{"LoadBalancerPlanner/Status", "GetLoadBalancer gives no status", "and GetLoadBalancer gives []"},
		{"LoadBalancerPlanner/Status", "GetLoadBalancer gives another mode", `"ipMode":"Proxy"`},
		{"LoadBalancerPlanner/Arguments", "PlanLoadBalancer changes a Node", "changed its arguments"},

		{"Volumes/Request", "CreateVolume rounds down", "bytes for a request of"},
		{"Volumes/Request", "CreateVolume gives another zone", "labelled with zone"},
		{"Volumes/Existing", "CreateVolume validates first", "CreateVolume failed"},
		{"Volumes/Invalid", "CreateVolume ignores the limit", "wraps ErrInvalidRequest"},
		{"Volumes/Invalid", "CreateVolume never calls failures final", "wraps ErrInvalidRequest"},
		{"Volumes/InUse", "DeleteVolume ignores attachments", "an attached disk succeeded"},
		{"Volumes/InUse", "AttachVolume steals", "another machine has succeeded"},
		{"Volumes/InUse", "DetachVolume ignores the machine", "does not have the disk changed the cloud"},
		{"Volumes/MachineDeleted", "DetachVolume fails on what is gone", "DetachVolume failed"},
		{"Volumes/Foreign", "DeleteVolume trusts the cluster's tag", "an installer's disk succeeded"},
		{"Volumes/Neighbour", "DeleteVolume ignores the cluster", "another cluster's disk succeeded"},
		{"Volumes/Arguments", "CreateVolume changes its arguments", "changed its arguments"},
		{"Volumes/Lag", "CreateVolume doubles what it cannot see", "-again"},
		{"Volumes/LaggingDeletion", "DeleteVolume trusts a read", "+ disk/"},
		{"Volumes/Idempotence", "DeleteVolume fails on what is gone", "failed when it was repeated"},
		{"Volumes/Concurrency", "AttachVolume loses updates", "one by one changed the cloud"},

		{"VolumeExpander/Growth", "ExpandVolume only says so", "CreateVolume then shows"},
		{"VolumeExpander/BigEnough", "ExpandVolume shrinks", "for a smaller size"},
		{"VolumeExpander/Idempotence", "ExpandVolume adds", "when it was repeated"},
		{"VolumeExpander/Outage", "ExpandVolume calls failures final", "take as certain"},
		{"VolumeExpander/Cancellation", "ExpandVolume ignores its context", "made 1 writes"},

		{"Inventory/Balancers", "ListOwned omits the owner's UID", "after EnsureLoadBalancer, ListOwned shows"},
		{"Inventory/Disks", "ListOwned omits attachments", "after AttachVolume"},
		{"Inventory/Complete", "ListOwned reads one page", "ListOwned leaves out the"},
		{"Inventory/Abandoned", "ListOwned needs the last piece", "killed at write 1, and ListOwned"},
		{"Inventory/Retained", "RetainVolume does nothing", "after RetainVolume"},
		{"Inventory/Foreign", "ListOwned trusts the cluster's tag", "before anything was made"},
		{"Inventory/Foreign", "ListOwned ignores the cluster's UID", "another UID"},
		{"Inventory/Orphan", "EnsureLoadBalancerDeleted goes by the spec", "only a namespace, name and UID"},
		{"Inventory/Orphan", "GetLoadBalancerName goes by name", "another UID changed the cloud"},
		{"Inventory/LaggingDeletion", "EnsureLoadBalancerDeleted trusts a read", "+ address/"},
		{"Inventory/Outage", "ListOwned returns a part", "refused request 2 of 2"},
		{"Inventory/Outage", "RetainVolume swallows errors", "RetainVolume reported success"},

		{"Describer/Region", "DescribeCloud names another region", `"North"`},
		{"Describer/Credentials", "DescribeCloud never blames credentials", "with rejected credentials"},
		{"Describer/Credentials", "DescribeCloud always blames credentials", "in an outage"},
		{"Describer/Balancers", "DescribeLoadBalancer does nothing", "want resources"},
		{"Describer/Disks", "DescribeVolume shows what is gone", "still shows"},
		{"Describer/Secrets", "DescribeCloud lists the password", "shows Cloud.Secret"},
		{"Describer/Secrets", "DescribeVolume shows the password", "shows Cloud.Secret"},
		{"Describer/Arguments", "DescribeLoadBalancer changes its arguments", "changed its arguments"},

		{"ConcurrencySafe/InstancesV2", "InstanceMetadata shares a variable", "repeated alone"},
		{"ConcurrencySafe/Instances", "InstanceMetadata shares a variable", "repeated alone"},
		{"ConcurrencySafe/LoadBalancer", "EnsureLoadBalancer loses updates", "one by one changed the cloud"},
	}
	for _, name := range []string{"InstancesV2", "Instances"} {
		all = append(all,
			trial{name + "/Metadata", "InstanceMetadata gives no addresses", "which lack"},
			trial{name + "/ByName", "InstanceMetadata needs a provider ID", "instance not found"},
			trial{name + "/Running", "InstanceShutdown takes running for stopped", "returned true"},
			trial{name + "/Stopped", "InstanceExists takes stopped for gone", "want true"},
			trial{name + "/Stopped", "InstanceShutdown does nothing", "returned false"},
			trial{name + "/Deleted", "InstanceExists fails on what is gone", "want false and no error"})
	}
	for name, method := range map[string]string{
		"InstancesV2": "InstanceExists", "Instances": "InstanceExists", "InstanceStates": "InstanceState", "InstanceLister": "ListInstances",
		"LoadBalancerPlanner": "PlanLoadBalancer", "Inventory": "ListOwned", "Describer": "DescribeLoadBalancer",
	} {
		all = append(all,
			trial{name + "/ReadOnly", method + " writes", "asked the cloud for a change"},
			trial{name + "/Outage", method + " swallows errors", "with no error"},
			trial{name + "/Outage", method + " calls failures not found", "take as certain"},
			trial{name + "/Cancellation", method + " ignores its context", "had not returned"})
	}
	for name, methods := range map[string]string{
		"InstanceTagger": "TagInstance UntagInstance", "Routes": "CreateRoute DeleteRoute",
		"LoadBalancer": "EnsureLoadBalancer EnsureLoadBalancerDeleted", "Volumes": "CreateVolume DeleteVolume",
	} {
		create, remove, _ := strings.Cut(methods, " ")
		all = append(all,
			trial{name + "/Outage", remove + " swallows errors", "reported success"},
			trial{name + "/Outage", create + " calls failures final", "take as certain"},
			trial{name + "/Outage", create + " calls failures progress", "returned a RetryError"},
			trial{name + "/Outage", create + " shows the password", "shows Cloud.Secret"},
			trial{name + "/Cancellation", create + " ignores its context", "with a context that had ended"},
			trial{name + "/Cancellation", remove + " checks its context only at first", "had not returned"},
			trial{name + "/Idempotence", create + " litters", "repeating " + create + " changed the cloud"},
			trial{name + "/Deletion", remove + " does nothing", "shows no change"},
			trial{name + "/Deletion", remove + " litters", "+ scratch/"},
			trial{name + "/Interruption", create + " litters if killed", "after an undisturbed one"},
			trial{name + "/Interruption", create + " calls failures final", "the reply to a write was lost"},
			trial{name + "/Retry", create + " always asks for a retry", "still asks to be repeated"},
			trial{name + "/Retry", remove + " keeps its progress in memory", "still asks to be repeated"},
			trial{name + "/Siblings", remove + " removes all of the kind", "did not end as it began"})
	}
	return all
}
