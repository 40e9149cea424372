package azuretest

import (
	"context"
	"crypto/rand"
	"crypto/rsa"
	"crypto/x509"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/Azure/azure-sdk-for-go/sdk/azcore"
	sdkarm "github.com/Azure/azure-sdk-for-go/sdk/azcore/arm"
	"github.com/Azure/azure-sdk-for-go/sdk/azcore/runtime"
	"github.com/Azure/azure-sdk-for-go/sdk/azidentity"
	"github.com/Azure/azure-sdk-for-go/sdk/resourcemanager/compute/armcompute/v7"
	"github.com/Azure/azure-sdk-for-go/sdk/resourcemanager/network/armnetwork/v8"

	"github.com/tropopause/tropopause/pkg/cloudprovider/providers/azure/internal/arm"
	"github.com/tropopause/tropopause/test/armsim"
)

// These tests use the SDK's generated clients, so that the simulator is not judged by our own alone.

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func generated[T any](c *Cloud, build func(string, azcore.TokenCredential, *sdkarm.ClientOptions) (T, error)) T {
	return must(build(c.Subscription, c.Credential(), &sdkarm.ClientOptions{ClientOptions: c.ClientOptions()}))
}

func await[T any](poller *runtime.Poller[T], err error) (T, error) {
	if err != nil {
		return *new(T), err
	}
	return poller.PollUntilDone(context.Background(), &runtime.PollUntilDoneOptions{Frequency: time.Millisecond})
}

func TestTheNetworkClientsBuildAndRemoveABalancer(t *testing.T) {
	c, ctx := Start(t), t.Context()
	c.Tune(func(b *armsim.Behaviour) { b.Polls = 2 })
	vm, group, id := c.AddVM("vm"), c.Settings.ResourceGroup, c.Group.Network("loadBalancers", "lb")
	before, pool := c.Snapshot(), id.Child("backendAddressPools", "pool")
	balancers, nics := generated(c, armnetwork.NewLoadBalancersClient), generated(c, armnetwork.NewInterfacesClient)
	wanted := &armnetwork.LoadBalancerPropertiesFormat{BackendAddressPools: []*armnetwork.BackendAddressPool{{Name: new("pool")}}}
	for i := range 100 {
		name := fmt.Sprint("f", i)
		wanted.FrontendIPConfigurations = append(wanted.FrontendIPConfigurations, &armnetwork.FrontendIPConfiguration{
			Name: &name, Properties: &armnetwork.FrontendIPConfigurationPropertiesFormat{Subnet: &armnetwork.Subnet{ID: c.Subnet.Field()}},
		})
		wanted.LoadBalancingRules = append(wanted.LoadBalancingRules, &armnetwork.LoadBalancingRule{Name: &name, Properties: &armnetwork.LoadBalancingRulePropertiesFormat{
			Protocol: new(armnetwork.TransportProtocolTCP), FrontendPort: new(int32(80)), EnableFloatingIP: new(true),
			FrontendIPConfiguration: &armnetwork.SubResource{ID: id.Child("frontendIPConfigurations", name).Field()}, BackendAddressPool: &armnetwork.SubResource{ID: pool.Field()},
		}})
	}
	made := must(await(balancers.BeginCreateOrUpdate(ctx, group, "lb", armnetwork.LoadBalancer{
		Location: new(Location), SKU: &armnetwork.LoadBalancerSKU{Name: new(armnetwork.LoadBalancerSKUNameStandard)}, Properties: wanted,
	}, nil)))
	equal(t, "the last frontend", *made.Properties.FrontendIPConfigurations[99].Properties.PrivateIPAddress, "10.224.0.104")

	join := func(pools ...*armnetwork.BackendAddressPool) {
		nic := must(nics.Get(ctx, group, vm.NIC.Name(), nil)).Interface
		nic.Properties.IPConfigurations[0].Properties.LoadBalancerBackendAddressPools = pools
		must(await(nics.BeginCreateOrUpdate(ctx, group, vm.NIC.Name(), nic, nil)))
	}
	join(made.Properties.BackendAddressPools[0])
	equal(t, "members", c.PoolMembers(pool), []armsim.Member{{Address: vm.IPv4, NIC: string(vm.NIC), Machine: string(vm.ID)}})
	read := must(balancers.Get(ctx, group, "lb", nil)).LoadBalancer
	echoed := must(await(balancers.BeginCreateOrUpdate(ctx, group, "lb", read, nil)))
	equal(t, "the ETag after writing back what was read", *echoed.Etag, *read.Etag)
	join()

	c.Once("DELETE", "loadBalancers", armsim.Fault{When: armsim.Late, Code: "Broken"})
	_, err := await(balancers.BeginDelete(ctx, group, "lb", nil))
	if failure, ok := errors.AsType[*azcore.ResponseError](err); !ok || failure.ErrorCode != "Broken" || c.Read(id) == nil {
		t.Fatalf("a deletion that fails late gives %v", err)
	}
	must(await(balancers.BeginDelete(ctx, group, "lb", nil)))
	c.WantUnchanged(before)
}

func TestTheComputeClientsAttachAndGrowADisk(t *testing.T) {
	c, ctx := Start(t), t.Context()
	c.Tune(func(b *armsim.Behaviour) { b.Polls, b.PageSize, b.EmptyPages, b.BareVMUpdates = 1, 2, true, true })
	set, vm, group := c.AddUniformSet("pool", 3, Spec{PublicIP: true}), c.AddVM("vm"), c.Settings.ResourceGroup
	disks, instances := generated(c, armcompute.NewDisksClient), generated(c, armcompute.NewVirtualMachineScaleSetVMsClient)
	disk := must(await(disks.BeginCreateOrUpdate(ctx, group, "d", armcompute.Disk{Location: new(Location), Properties: &armcompute.DiskProperties{
		DiskSizeGB: new(int32(8)), CreationData: &armcompute.CreationData{CreateOption: new(armcompute.DiskCreateOptionEmpty)},
	}}, nil)))
	storage := &armcompute.StorageProfile{DataDisks: []*armcompute.DataDisk{{
		Lun: new(int32(0)), CreateOption: new(armcompute.DiskCreateOptionTypesAttach), ManagedDisk: &armcompute.ManagedDiskParameters{ID: disk.ID},
	}}}
	must(await(instances.BeginUpdate(ctx, group, "pool", "2", armcompute.VirtualMachineScaleSetVM{Properties: &armcompute.VirtualMachineScaleSetVMProperties{StorageProfile: storage}}, nil)))
	grown := must(await(disks.BeginUpdate(ctx, group, "d", armcompute.DiskUpdate{Properties: &armcompute.DiskUpdateProperties{DiskSizeGB: new(int32(9))}}, nil)))
	equal(t, "the disk", []any{*grown.Properties.DiskSizeBytes, arm.Of(grown.ManagedBy).Name()}, []any{int64(9 << 30), "pool_2"})

	must(await(instances.BeginDelete(ctx, group, "pool", "2", nil)))
	must(await(generated(c, armcompute.NewVirtualMachinesClient).BeginCreateOrUpdate(ctx, group, "vm", armcompute.VirtualMachine{Properties: &armcompute.VirtualMachineProperties{StorageProfile: storage}}, nil)))
	equal(t, "its next machine", arm.Of(Model[armcompute.Disk](c, arm.Of(disk.ID)).ManagedBy), vm.ID)

	var addresses []string
	for pages := generated(c, armnetwork.NewPublicIPAddressesClient).NewListVirtualMachineScaleSetPublicIPAddressesPager(group, "pool", nil); pages.More(); {
		for _, address := range must(pages.NextPage(ctx)).Value {
			addresses = append(addresses, *address.Properties.IPAddress)
		}
	}
	equal(t, "the set's public IPs", addresses, []string{set.Machines[0].PublicIPv4, set.Machines[1].PublicIPv4})
}

func TestEachCredentialWorksUntilItIsRevoked(t *testing.T) {
	c := Start(t)
	key, template := must(rsa.GenerateKey(rand.Reader, 2048)), new(x509.Certificate)
	certificate := must(x509.ParseCertificate(must(x509.CreateCertificate(rand.Reader, template, template, key.Public(), key))))
	for _, entry := range c.ManagedIdentityEnv() {
		name, value, _ := strings.Cut(entry, "=")
		t.Setenv(name, value)
	}
	options := c.ClientOptions()
	for method, build := range map[string]func(client string) (azcore.TokenCredential, error){
		"secret": func(client string) (azcore.TokenCredential, error) {
			return azidentity.NewClientSecretCredential(c.Tenant, client, "s", &azidentity.ClientSecretCredentialOptions{ClientOptions: options, DisableInstanceDiscovery: true})
		},
		"certificate": func(client string) (azcore.TokenCredential, error) {
			return azidentity.NewClientCertificateCredential(c.Tenant, client, []*x509.Certificate{certificate}, key,
				&azidentity.ClientCertificateCredentialOptions{ClientOptions: options, DisableInstanceDiscovery: true})
		},
		"federated": func(client string) (azcore.TokenCredential, error) {
			return azidentity.NewClientAssertionCredential(c.Tenant, client, func(context.Context) (string, error) { return "f", nil },
				&azidentity.ClientAssertionCredentialOptions{ClientOptions: options, DisableInstanceDiscovery: true})
		},
		"managed": func(client string) (azcore.TokenCredential, error) {
			return azidentity.NewManagedIdentityCredential(&azidentity.ManagedIdentityCredentialOptions{ClientOptions: options, ID: azidentity.ClientID(client)})
		},
	} {
		// The SDK shares one cache of managed identities' tokens, so the revoked client is another.
		c.SetIdentity(armsim.Identity{ClientID: "good", Secret: "s", Certificate: certificate, FederatedToken: "f", Managed: true})
		c.SetIdentity(armsim.Identity{ClientID: "revoked", Secret: "other", FederatedToken: "other"})
		for client, granted := range map[string]bool{"good": true, "revoked": false} {
			_, err := arm.Get[object](t.Context(), must(arm.NewClient(must(build(client)), options)), c.VNet)
			if (err == nil) != granted {
				t.Errorf("%s of the %s client: %v", method, client, err)
			}
			logins := c.Logins()
			equal(t, "the login", logins[len(logins)-1], armsim.Login{Method: method, ClientID: client, Granted: granted})
		}
	}
}
