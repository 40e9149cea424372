package azure

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	v1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tropopause/tropopause/internal/cloud"
	"github.com/tropopause/tropopause/internal/cloudlooptest"
	"github.com/tropopause/tropopause/internal/volumetest"
	"github.com/tropopause/tropopause/pkg/cloudprovider/providers/azure/internal/arm"
	"github.com/tropopause/tropopause/pkg/cloudprovider/providers/azure/internal/azuretest"
	"github.com/tropopause/tropopause/test/armsim"
)

func (s *stage) hops() (hops []string) {
	for _, route := range armsim.Objects(s.cloud.Read(s.cloud.RouteTable), "properties.routes") {
		hops = append(hops, armsim.Text(route, "properties.nextHopIpAddress"))
	}
	return hops
}

// balancers lists each one's rules and members.
func (s *stage) balancers() (facts []string) {
	for _, id := range []arm.ID{s.public, s.internal} {
		if body := s.cloud.Read(id); body != nil {
			facts = append(facts, fmt.Sprintf("%s with %d rules", id.Name(), len(armsim.Objects(body, "properties.loadBalancingRules"))))
		}
		for _, address := range s.cloud.PoolAddresses(id.Child("backendAddressPools", clusterName)) {
			facts = append(facts, id.Name()+" "+address)
		}
	}
	return facts
}

// opened lists the destinations of the security rules.
func (s *stage) opened() (addresses []string) {
	for _, rule := range armsim.Objects(s.cloud.Read(s.cloud.SecurityGroup), "properties.securityRules") {
		many, _ := armsim.At(rule, "properties.destinationAddressPrefixes").([]any)
		for _, address := range append(many, armsim.Text(rule, "properties.destinationAddressPrefix")) {
			if address != "" {
				addresses = append(addresses, address.(string))
			}
		}
	}
	return addresses
}

func (s *stage) disks() (disks []string) {
	for _, disk := range s.cloud.List(string(s.cloud.Group.Compute("disks"))) {
		disks = append(disks, fmt.Sprintf("%v GiB in zone %s is %s", armsim.At(disk, "properties.diskSizeGB"), armsim.Text(disk, "zones.0"), armsim.Text(disk, "properties.diskState")))
	}
	return disks
}

// leftovers lists all that Services and claims have in the cloud.
func (s *stage) leftovers() []string {
	return slices.Concat(s.balancers(), s.opened(), s.disks(), s.cloud.Names(s.cloud.Group.Network("publicIPAddresses")))
}

func TestTheStoryOnTheSimulator(t *testing.T) {
	zonal := azuretest.Spec{Zones: []string{"2"}}
	for kind, launch := range map[string]func(*azuretest.Cloud) []azuretest.Machine{
		"VMs": func(c *azuretest.Cloud) []azuretest.Machine {
			return []azuretest.Machine{c.AddVM("a", zonal), c.AddVM("b", zonal)}
		},
		"a uniform scale set":  func(c *azuretest.Cloud) []azuretest.Machine { return c.AddUniformSet("pool", 2, zonal).Machines },
		"a flexible scale set": func(c *azuretest.Cloud) []azuretest.Machine { return c.AddFlexibleSet("pool", 2, zonal).Machines },
	} {
		t.Run(kind, func(t *testing.T) {
			s := newStage(t)
			machines := launch(s.cloud)
			s.tellTheStory(machines[0], machines[1])
		})
	}
}

func (s *stage) tellTheStory(kept, lost azuretest.Machine) {
	s.StartCoreVolumes()
	flags := []string{"--controllers=*,volume", "--delete-orphans", "--orphan-grace-period=1s", "--node-deletion-min-age=0s"}
	stop := s.manage(flags...)

	s.Join(kept.Name)
	s.Join(lost.Name)
	s.WaitFor("the Node is initialised", func() []string {
		node := s.Nodes.Get(kept.Name)
		return []string{node.Spec.ProviderID, node.Labels[v1.LabelTopologyZone], fmt.Sprint(node.Status.Addresses), fmt.Sprint(cloud.Uninitialized(node))}
	}, kept.ProviderID(), "eastus2-2", fmt.Sprint(kept.Node().Status.Addresses), "false")
	s.WaitFor("both Nodes are routed", s.hops, kept.IPv4, lost.IPv4)

	web := s.AddService("web")
	s.AddService("db", "azure-load-balancer-internal", "true", "azure-load-balancer-tcp-idle-timeot", "10")
	s.AddService("secret", "azure-load-balancer-internl", "true")
	s.WaitForCondition("web", "Ready", "")
	s.WaitForCondition("db", "ReadyWithWarnings", "did you mean "+s.AnnotationPrefix+"azure-load-balancer-tcp-idle-timeout?")
	s.WaitForCondition("secret", "Failed", "azure-load-balancer-internal")
	serving := []string{"prod with 1 rules", "prod " + kept.IPv4, "prod-internal with 1 rules", "prod-internal " + kept.IPv4}
	s.WaitFor("the balancers serve", s.balancers, append(serving, "prod "+lost.IPv4, "prod-internal "+lost.IPv4)...)
	s.WaitFor("the public address is open", s.opened, s.address("web"))

	s.Classes.Create(&storagev1.StorageClass{ObjectMeta: metav1.ObjectMeta{Name: "disk"}, Provisioner: "disk.tropopause.dev", AllowVolumeExpansion: new(true)})
	s.Claims.Create(volumetest.Claim("data", func(c *v1.PersistentVolumeClaim) { c.Spec.StorageClassName = new("disk") }))
	s.Pods.Create(volumetest.Pod("db", kept.Name, volumetest.Using("data")))
	s.WaitFor("the disk is attached", s.disks, "1 GiB in zone 2 is Attached")
	s.Claims.Edit("data", func(c *v1.PersistentVolumeClaim) { c.Spec.Resources.Requests = volumetest.Size("3Gi") })
	s.WaitFor("the disk has grown", s.disks, "3 GiB in zone 2 is Attached")

	s.cloud.DeleteMachine(lost)
	s.SetReady(lost.Name, v1.ConditionUnknown)
	s.Eventually("the deleted machine's Node is deleted", s.Nodes.Gone(lost.Name))
	s.WaitFor("its route is deleted", s.hops, kept.IPv4)
	s.WaitFor("it is no backend", s.balancers, serving...)

	// A finalizer that is forced off while no manager runs leaves an orphan.
	stop()
	s.Services.Edit("web", func(service *v1.Service) { service.Finalizers = nil })
	s.Services.Delete("web")
	s.Services.Edit("db", func(service *v1.Service) { service.Annotations, service.Spec.Type = nil, v1.ServiceTypeClusterIP })
	s.Pods.Delete("db")
	s.Claims.Delete("data")
	stop = s.manage(flags...)
	s.WaitForEvent(azuretest.Prefix(web), "OrphanFound")
	s.WaitFor("nothing is left", s.leftovers)
	if log := stop(); strings.Contains(log, "forbidden") {
		s.T.Errorf("a request was forbidden:\n%s", log)
	}
	if denied := s.cloud.Calls().Where(func(c armsim.Call) bool { return c.Status == 403 || c.Status == 428 }); len(denied) > 0 {
		s.T.Errorf("calls were denied:%s", denied)
	}
}

// The program meets the official manager's Kubernetes role, flags and cloud.
func TestASwapWritesNothingToAzure(t *testing.T) {
	s := newStage(t)
	all := s.cloud.AddUniformSet("pool", 2).Machines
	all = append(all, s.cloud.AddVM("plain", azuretest.Spec{PublicIP: true}))
	s.register(all...)
	var table []armsim.Object
	for i, m := range all {
		table = append(table, armsim.Object{"name": fmt.Sprintf("%s____10244%d024", m.Name, i), "properties": armsim.Object{
			"addressPrefix": fmt.Sprintf("10.244.%d.0/24", i), "nextHopType": "VirtualAppliance", "nextHopIpAddress": m.IPv4,
		}})
	}
	for _, m := range all {
		s.MarkRouted(m.Name)
	}
	s.cloud.Seed(s.cloud.RouteTable, armsim.Object{"properties": armsim.Object{"routes": table}})

	web, db := s.AddService("web", "azure-load-balancer-mode", "__auto__"), s.AddService("db", "azure-load-balancer-internal", "true")
	official := s.cloud.Official(clusterName)
	for _, service := range []*v1.Service{web, db} {
		name, address := azuretest.Prefix(service), arm.ID("")
		if official.Internal = service == db; !official.Internal {
			address = official.PublicIP(service, "", "")
		}
		official.Frontend(service, name, address)
		official.Rule(name+"-TCP-80", name, "Tcp", 80, official.Probe(name+"-TCP-80", "Tcp", int(service.Spec.Ports[0].NodePort), ""))
		official.Members(false, all...)
		s.Services.EditStatus(service.Name, func(stored *v1.Service) {
			stored.Finalizers, stored.Status = []string{"service.kubernetes.io/load-balancer-cleanup"}, service.Status
		})
	}
	official.Allow(500, "IPv4_d39272f7f57ed937951650d93992ad77", "Tcp", "Internet", "80", s.address("web"))

	s.Install("cloud-controller-manager", cloudlooptest.AzureRole()...)
	flags := []string{
		"--cloud-provider=azure", "--cloud-config=" + s.writeConfig(), "--cluster-name=" + clusterName, "--controllers=*",
		"--allocate-node-cidrs=true", "--configure-cloud-routes=true", "--cluster-cidr=10.244.0.0/16", "--route-reconciliation-period=500ms",
		"--node-status-update-frequency=500ms", "--enable-dynamic-reloading=true", "--leader-elect=true", "--v=2",
	}
	s.inspector("cloud-controller-manager", flags...).Plan(0)
	s.Manage("cloud-controller-manager", flags...)
	s.WaitForCondition("web", "Ready", "")
	s.WaitForCondition("db", "Ready", "")
	s.Eventually("Nodes, routes and balancers have been swept three times", func() error {
		count := func(kind string) int { return len(s.cloud.Calls().To("GET", kind)) }
		return cloudlooptest.Same(min(count("routeTables"), count("networkSecurityGroups")/2, count("virtualMachineScaleSets/networkInterfaces"), 4), 4)
	})
	s.cloud.WantNoWrites()
	for _, service := range []*v1.Service{web, db} {
		s.Check(cloudlooptest.Same(s.address(service.Name), service.Status.LoadBalancer.Ingress[0].IP))
	}
	for _, m := range all {
		s.Check(cloudlooptest.Same(s.Nodes.Get(m.Name).Status.Addresses, m.Node().Status.Addresses))
	}

	s.Services.Delete("web")
	s.Services.Delete("db")
	s.WaitFor("only the machine's own address is left", s.leftovers, "plain-IPv4")
}
