package chart_test

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"slices"
	"strconv"
	"testing"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tropopause/tropopause/internal/looptest"
	"github.com/tropopause/tropopause/internal/process"
	"github.com/tropopause/tropopause/test/armsim"
)

// simulateAzure starts a cloud whose one VM is called new. It returns the azure.json, and
// the variables that make a program trust that cloud and reach no other host.
func simulateAzure(t *testing.T) (cloud *armsim.Server, config string, env []string) {
	cloud = looptest.Must(armsim.Start(armsim.Options{}))(t)
	t.Cleanup(cloud.Close)
	group := "/subscriptions/" + cloud.Subscription + "/resourceGroups/nodes"
	network := group + "/providers/Microsoft.Network"
	subnet, nic := network+"/virtualNetworks/net/subnets/nodes", network+"/networkInterfaces/new"
	for _, resource := range [][2]string{
		{group, `{"location":"eastus2"}`},
		{network + "/virtualNetworks/net", `{"properties":{"addressSpace":{"addressPrefixes":["10.224.0.0/12"]}}}`},
		{subnet, `{"properties":{"addressPrefix":"10.224.0.0/16"}}`},
		{nic, `{"properties":{"ipConfigurations":[{"name":"first","properties":{"primary":true,"subnet":{"id":"` + subnet + `"}}}]}}`},
		{group + "/providers/Microsoft.Compute/virtualMachines/new", `{"zones":["1"],"properties":{"hardwareProfile":{"vmSize":"Standard_D2s_v3"},
			"osProfile":{"computerName":"new"},"networkProfile":{"networkInterfaces":[{"id":"` + nic + `"}]}}}`},
	} {
		if err := cloud.Put(resource[0], resource[1]); err != nil {
			t.Fatal(err)
		}
	}
	config = fmt.Sprintf(`{"resourceManagerEndpoint":%q,"tenantId":%q,"subscriptionId":%q,"resourceGroup":"nodes","location":"eastus2",
"vnetName":"net","subnetName":"nodes","securityGroupName":"nodes","routeTableName":"pods"}`, cloud.URL, cloud.Tenant, cloud.Subscription)

	refuser := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		t.Errorf("the manager tried to reach %s", r.Host)
		w.WriteHeader(http.StatusForbidden)
	}))
	t.Cleanup(refuser.Close)
	return cloud, config, append(cloud.ManagedIdentityEnv(), "SSL_CERT_FILE="+write(t, string(cloud.CertificatePEM)),
		"HTTP_PROXY="+refuser.URL, "HTTPS_PROXY="+refuser.URL, "NO_PROXY=", "no_proxy=", "AZURE_TENANT_ID=", "AZURE_CLIENT_SECRET=")
}

func TestTheAzureManagerRunsAsItsPodWould(t *testing.T) {
	c := newCluster(t)
	cloud, config, env := simulateAzure(t)
	cloud.SetIdentity(armsim.Identity{ClientID: azureClient, FederatedToken: "projected"})
	store := func(config string) {
		c.apply("---\n{apiVersion: v1, kind: Secret, metadata: {name: azure-cloud-provider, namespace: default}, data: {cloud-config: " + encode(config) + "}}")
	}
	store(config)
	defer c.uninstall()
	c.deploy(azure, "--set=cloudConfig.secretNamespace=default,clusterCIDR=10.244.0.0/16,allocateNodeCIDRs=true,extraArgs={--cidr-allocator-type=CloudAllocator}",
		"--set=azure.workloadIdentity.enabled=true,azure.workloadIdentity.clientID="+azureClient, "--set=port="+strconv.Itoa(looptest.Must(process.FreePort(0))(t)))
	pod := c.manager().Spec.Template.Spec
	for name, value := range environment(pod) {
		if name == "AZURE_FEDERATED_TOKEN_FILE" {
			value = write(t, "projected")
		}
		env = append(env, name+"="+value)
	}
	looptest.Must(c.Client.CoreV1().Nodes().Create(t.Context(), &v1.Node{
		ObjectMeta: metav1.ObjectMeta{Name: "new"},
		Spec:       v1.NodeSpec{Taints: []v1.Taint{{Key: "node.cloudprovider.kubernetes.io/uninitialized", Value: "true", Effect: v1.TaintEffectNoSchedule}}},
	}, metav1.CreateOptions{}))(t)

	kubeconfig := c.kubeconfigOf("system:serviceaccount:kube-system:" + pod.ServiceAccountName)
	defer c.startWith(env, cloudManager, append(pod.Containers[0].Args,
		"--kubeconfig="+kubeconfig, "--authentication-kubeconfig="+kubeconfig, "--authorization-kubeconfig="+kubeconfig)...)()
	c.Eventually("the Node is initialised, has a range, and is routed", func() error {
		node := looptest.Must(c.Client.CoreV1().Nodes().Get(t.Context(), "new", metav1.GetOptions{}))(t)
		routed := slices.ContainsFunc(node.Status.Conditions, func(c v1.NodeCondition) bool { return c.Reason == "RouteCreated" })
		if node.Spec.ProviderID == "" || node.Spec.PodCIDR != "10.244.0.0/24" || !routed {
			return fmt.Errorf("it has %+v and %+v", node.Spec, node.Status.Conditions)
		}
		return nil
	})
	c.awaitProbes(pod)

	store("{")
	c.WaitForEvent("azure-cloud-provider", "CloudConfigRefused")
}
