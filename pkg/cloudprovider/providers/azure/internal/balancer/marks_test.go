package balancer

import (
	"testing"

	"github.com/Azure/azure-sdk-for-go/sdk/resourcemanager/network/armnetwork/v8"
	v1 "k8s.io/api/core/v1"

	"github.com/tropopause/tropopause/pkg/cloudprovider/providers/azure/internal/arm"
	"github.com/tropopause/tropopause/pkg/cloudprovider/providers/azure/internal/config"
)

func TestAConfiguredTagNeverChangesWhoseAnAddressIs(t *testing.T) {
	wanted := map[string]string{"Service": "billing", "kubernetes-cluster-name": "prod", "k8s-azure-service": "a/b", "team": "red"}
	web := service("web")
	r := newRequest(config.Settings{Tags: config.Tags{Wanted: wanted}}, "kube", "", web)
	made := r.newPublicIP(v1.IPv4Protocol, nil)
	if changes, _ := r.keepUp(&publicIP{Value: made}, made, false); len(changes) > 0 || arm.Tag(made.Tags, "service") != "billing" {
		t.Errorf("a new address has the service tag %q, and needs %+v", arm.Tag(made.Tags, "service"), changes)
	}
	legacy := &armnetwork.PublicIPAddress{Tags: arm.Tags{"service": new(r.key()), "kubernetes-cluster-name": new("kube")}}
	r.keepUp(&publicIP{Value: legacy}, legacy, false)
	for name, ip := range map[string]*armnetwork.PublicIPAddress{"new": made, "legacy": legacy} {
		if !r.manages(&publicIP{Value: ip}) || !r.listedIn(ip.Tags) || arm.Tag(ip.Tags, "team") != "red" {
			t.Errorf("the %s address is of %q in %q", name, users(ip.Tags), arm.Tag(ip.Tags, clusterTags...))
		}
	}
}
