package config

import (
	"encoding/json"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/tropopause/tropopause/internal/configfile"
	"github.com/tropopause/tropopause/pkg/cloudprovider"
)

const (
	// place and least end with line 3 and line 4.
	place = "subscriptionId: sub\nresourceGroup: rg\nlocation: here\n"
	least = place + "useManagedIdentityExtension: true\n"

	tenantID = "0b0b0b0b-0000-4000-8000-00000000000b"
	clientID = "0c0c0c0c-0000-4000-8000-00000000000c"
)

type environment map[string]string

func (e environment) parse(text string) (Settings, cloudprovider.ConfigReport, error) {
	return parse(strings.NewReader(text), func(name string) string { return e[name] })
}

func (e environment) mustParse(t *testing.T, text string) (Settings, cloudprovider.ConfigReport) {
	t.Helper()
	settings, report, err := e.parse(text)
	if err != nil {
		t.Fatalf("%q: %v", text, err)
	}
	return settings, report
}

var bare environment

func fixture(t *testing.T, name string) string {
	text, err := os.ReadFile("testdata/" + name)
	if err != nil {
		t.Fatal(err)
	}
	return string(text)
}

// wantLines checks that each line starts with the first part of its pattern, and has the others.
func wantLines(t *testing.T, got []string, patterns ...string) {
	t.Helper()
	matches := func(line, pattern string) bool {
		return regexp.MustCompile("^" + strings.ReplaceAll(regexp.QuoteMeta(pattern), "…", ".*")).MatchString(line)
	}
	if !slices.EqualFunc(got, patterns, matches) {
		t.Errorf("got:\n%s\nwant:\n%s", strings.Join(got, "\n"), strings.Join(patterns, "\n"))
	}
}

func wantSame[T any](t *testing.T, got, want T) {
	t.Helper()
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("(-want +got):\n%s", diff)
	}
}

func TestTheDefaults(t *testing.T) {
	got, report := bare.mustParse(t, least)
	wantLines(t, report.Warnings)
	wantSame(t, got, Settings{
		Auth:         Auth{Identity: Identity{Method: ManagedIdentity}},
		Subscription: "sub", ResourceGroup: "rg", Location: "here",
		Nodes:     Nodes{VMType: ScaleSets},
		Network:   Network{Subscription: "sub", VNet: Named{Group: "rg"}, SecurityGroup: Named{Group: "rg"}, RouteTable: Named{Group: "rg"}, RouteLimit: 400},
		Balancers: Balancers{Group: "rg", ExcludeControlPlane: true, SharedProbePort: 10256, SharedProbePath: "/healthz", PrivateLinkGroup: "rg"},
	})
	zeros, _ := bare.mustParse(t, least+"routeTableLimit: 0\nclusterServiceSharedLoadBalancerHealthProbePort: 0\nvmType: ' '\n"+
		"excludeMasterFromStandardLB: null\ncloudProviderBackoffRetries: 9\ncloudProviderBackoffDuration: 9\n")
	wantSame(t, zeros, got)
}

func TestEveryKeyReachesItsSetting(t *testing.T) {
	got, report := environment{CloudFileVariable: "/run/cloud.json"}.mustParse(t, fixture(t, "everything.yaml"))
	wantLines(t, report.Warnings)
	wantSame(t, got, Settings{
		Auth: Auth{
			Cloud: Cloud{Name: StackCloud, Endpoint: "https://arm.depot.example", File: "/run/cloud.json"},
			Identity: Identity{
				Method: WorkloadIdentity, Tenant: tenantID, Client: clientID, TokenFile: "/run/token", Assigned: "0d0d0d0d-0000-4000-8000-00000000000d",
				Secret: "Zq8~hunter2hunter2", CertificateFile: "/run/client.pfx", CertificatePassword: " swordfish",
			},
		},
		Requests:     Requests{UserAgent: "depot/1", Retries: 2, RetryDelay: 3 * time.Second, LeastRetryAfter: 3 * time.Second},
		Subscription: "0a0a0a0a-0000-4000-8000-00000000000a", ResourceGroup: "depot-nodes", Location: "swedencentral", EdgeZone: "harbour",
		Nodes: Nodes{VMType: ScaleSets, NoPlainVMs: true, Flexible: true, NotFoundGrace: 90 * time.Second, WriteBatch: 7},
		Network: Network{
			Subscription: "0e0e0e0e-0000-4000-8000-00000000000e", Subnet: "workers", RouteLimit: 1000,
			VNet: Named{"nets", "depot-net"}, SecurityGroup: Named{"rules", "depot-rules"}, RouteTable: Named{"routes", "depot-routes"},
		},
		Balancers: Balancers{
			Name: "front", Group: "fronts", PoolsByIP: true, MigratePools: true, DisableOutboundSNAT: true, PresetInternalPools: true,
			SharedProbe: true, SharedProbePort: 10356, SharedProbePath: "/livez", MutableIPTags: true, PrivateLinkGroup: "links",
		},
		Tags: Tags{Wanted: map[string]string{"stage": "live", "owner": "docks", "budget": "x=1,y=2"}, System: []string{"audit-", "hidden"}},
	})
}

func TestAnInstallersFileIsReadQuietlyAndReportedWithItsSources(t *testing.T) {
	got, report := environment{"AZURE_TENANT_ID": "other"}.mustParse(t, fixture(t, "installer.json"))
	wantLines(t, report.Warnings)
	wantSame(t, got.Auth, Auth{Cloud{Name: GovernmentCloud}, Identity{Method: ClientSecret, Tenant: "other", Client: clientID, Secret: "Zq8~hunter2/hunter2"}})
	for _, row := range [][3]string{
		{"cloud", GovernmentCloud, "line 2"},
		{"tenantId", "other", "AZURE_TENANT_ID"},
		{"aadClientId", clientID, "line 5"},
		{"aadClientSecret", "(hidden)", "line 6"},
		{"aadClientCertPassword", "", "default"},
		{"vmType", "standard", "line 9"},
		{"vnetResourceGroup", "depot", "resourceGroup"},
		{"excludeMasterFromStandardLB", "true", "default"},
		{"(signs in with)", "client secret", "aadClientSecret"},
		{"diskRateLimit", "(no effect)", "line 18"},
	} {
		if !slices.Contains(report.Settings, cloudprovider.Setting{Name: row[0], Value: row[1], Source: row[2]}) {
			t.Errorf("the report lacks %q: %v", row, report.Settings)
		}
	}
}

func TestTheWayToSignInIsChosenInTheOfficialOrder(t *testing.T) {
	lines := []string{"useFederatedWorkloadIdentityExtension: true", "useManagedIdentityExtension: true", "aadClientSecret: msi", "aadClientCertPath: /c"}
	for i, want := range []Method{WorkloadIdentity, ManagedIdentity, ClientSecret, ClientCertificate, ""} {
		got, _ := bare.mustParse(t, place+strings.Join(lines[i:], "\n"))
		wantSame(t, got.Auth.Identity.Method, want)
	}
	env := environment{"AZURE_TENANT_ID": "t", "AZURE_CLIENT_ID": "c", "AZURE_CLIENT_SECRET": "s\n"}
	got, _ := env.mustParse(t, place+"tenantId: x\naadClientId: x\naadClientSecret: x")
	wantSame(t, got.Auth.Identity, Identity{Method: ClientSecret, Tenant: "t", Client: "c", Secret: "s"})
	env[tokenFileVariable] = "/token"
	got, _ = env.mustParse(t, least+"aadFederatedTokenFile: /x\nuseFederatedWorkloadIdentityExtension: false")
	wantSame(t, got.Auth.Identity, Identity{Method: WorkloadIdentity, Tenant: "t", Client: "c", Secret: "s", TokenFile: "/token"})
}

func TestWhatAnIdentityLacksIsNamed(t *testing.T) {
	for text, want := range map[string]string{
		"":                                  "there are no credentials",
		"aadClientSecret: s":                "signing in with a client secret needs tenantId",
		"aadClientCertPath: p\ntenantId: t": "signing in with a client certificate needs aadClientId",
		"useFederatedWorkloadIdentityExtension: true\ntenantId: t\naadClientId: c": "signing in with a workload identity needs aadFederatedTokenFile",
	} {
		_, report := bare.mustParse(t, place+text)
		wantLines(t, report.Warnings, "the manager will not start in this environment: "+want)
	}
}

func TestMistakesNameTheLineTheKeyAndTheFix(t *testing.T) {
	for text, want := range map[string]string{
		"cloud: AzureChinaClod":                               `line 5: cloud: unknown name; did you mean "AzureChinaCloud"?`,
		"cloud: mars":                                         "line 5: cloud: unknown name; use one of: AzurePublicCloud,",
		"cloud: AzureStackCloud":                              "line 5: cloud: Azure Stack Hub…is not supported; set disableAzureStackCloud",
		"resourceManagerEndpoint: arm.example":                "line 5: resourceManagerEndpoint: must be like https://host",
		"resourceManagerEndpoint: https://me:pw@arm.example":  "line 5: resourceManagerEndpoint: must be like https://host",
		"vmType: vms":                                         `line 5: vmType: unknown value; did you mean "vmss"?`,
		"vmType: vmssflex\ndisableAvailabilitySetNodes: true": "line 6: disableAvailabilitySetNodes: needs the vmType vmss",
		"vnetName: /subscriptions/s/virtualNetworks/n":        "line 5: vnetName: must be a name",
		"subnetName: ..":                                      "line 5: subnetName: must be a name",
		"subnetName: [a]":                                     "line 5: subnetName: expected text",
		"userAgent: \"a\\nb\"":                                "line 5: userAgent: must be one line",
		"disableOutboundSNAT: maybe":                          "line 5: disableOutboundSNAT: expected true or false",
		"putVMSSVMBatchSize: -1":                              "line 5: putVMSSVMBatchSize: expected a whole number from 0",
		"tagsMap: a=b":                                        "line 5: tagsMap: expected fields",
		"networkResourceTenantID: other":                      "line 5: networkResourceTenantID: a network in a second tenant is not supported",
		"serviceGatewayEnabled: true":                         "line 5: serviceGatewayEnabled: the service gateway is not supported",
		"loadBalancerSku: Service":                            "line 5: loadBalancerSku: the service gateway is not supported",
		"loadBalancerBackendPoolConfigurationType: PODIP":     "line 5: loadBalancerBackendPoolConfigurationType: a pool of pods (podIP) is not supported",
		"disableCloudProvider: true":                          "line 5: disableCloudProvider: stopping the loops",
		"clusterServiceLoadBalancerHealthProbeMode: Shared\nclusterServiceSharedLoadBalancerHealthProbePort: 65536": "line 6: …must be from 1 to 65535",
	} {
		_, _, err := bare.parse(least + text)
		wantLines(t, strings.Split(fmt.Sprint(err), "\n"), want)
	}
	_, _, err := bare.parse("location: a/b\naadMSIDataPlaneIdentityPath: /p\nresourceGroup: ''")
	wantLines(t, strings.Split(fmt.Sprint(err), "\n"), "subscriptionId: is required", "line 1: location: must be the name of a region",
		"line 2: aadMSIDataPlaneIdentityPath: the data-plane identity file is not supported", "line 3: resourceGroup: is required")
	_, _, err = Parse(nil)
	wantLines(t, []string{fmt.Sprint(err)}, "no configuration was given; set --cloud-config")
}

func TestWhatIsIgnoredGetsAWarningAndChangesNothing(t *testing.T) {
	clean, _ := bare.mustParse(t, least)
	for text, want := range map[string]string{
		"vnetNmae: n":                    `line 5: unknown key vnetNmae is ignored; did you mean "vnetName"?`,
		"flavouring: blue":               "line 5: unknown key flavouring is ignored; remove it",
		"flavouring:":                    "line 5: an unknown key without a value is ignored",
		"location: here":                 "line 3: location is ignored here, since line 5 sets it too",
		"Location: there":                "line 5: location is ignored here, since line 3 sets it too",
		"extendedLocationName: harbour":  "line 5: extendedLocationName: is ignored without extendedLocationType",
		"extendedLocationType: edgezone": "line 5: extendedLocationType: is ignored without extendedLocationName",
		"aadMSIDataPlaneIdentityPath: p": "line 5: aadMSIDataPlaneIdentityPath: is ignored, since useManagedIdentityExtension is set",
		"tags: a=b=c,":                   "line 5: tags: item 1 is ignored",
		"tagsMap: {a/b: c}":              "line 5: tagsMap: a tag is ignored",
		"systemTags: a,":                 "line 5: systemTags: has an empty prefix",
		"preConfiguredBackendPoolLoadBalancerTypes: both":        "line 5: …unknown value…(the value is ignored)",
		"clusterServiceSharedLoadBalancerHealthProbePort: 70000": "line 5: …must be from 1 to 65535…(the value is ignored)",
	} {
		got, report := bare.mustParse(t, least+text)
		wantLines(t, report.Warnings, want)
		wantSame(t, got, clean)
	}
}

func TestWhatTakesEffectButIsDoubtfulGetsAWarning(t *testing.T) {
	got, report := bare.mustParse(t, least+"preConfiguredBackendPoolLoadBalancerTypes: All\nresourceManagerEndpoint: http://arm.example\ncloud: Depot")
	wantLines(t, report.Warnings, "line 5: …read as all, but the official manager ignores it", "line 6: …tokens travel unencrypted")
	wantSame(t, got.Balancers.PresetPublicPools && got.Balancers.PresetInternalPools, true)
	wantSame(t, got.Auth.Cloud, Cloud{Name: "Depot", Endpoint: "http://arm.example"})
}

func TestBalancersThatWeCannotRunLeaveNodesAndRoutesWorking(t *testing.T) {
	for text, want := range map[string]string{
		"loadBalancerSku: Basic": "loadBalancerSku…: Basic load balancers are not supported",
		"multipleStandardLoadBalancerConfigurations: [{name: a, nodeSelector: {}}]": "multipleStandardLoadBalancerConfigurations…: several standard load balancers",
	} {
		got, report := bare.mustParse(t, least+text)
		wantLines(t, []string{got.Balancers.Refusal}, want)
		wantLines(t, report.Warnings, "line 5: "+want)
	}
}

func TestAReloadMayNotMoveTheCluster(t *testing.T) {
	old, _ := bare.mustParse(t, least)
	for text, want := range map[string]string{
		strings.Replace(least, ": sub", ": b", 1):                         "subscriptionId, networkResourceSubscriptionID",
		strings.Replace(least, ": rg", ": b", 1):                          "resourceGroup",
		strings.Replace(least, ": here", ": b", 1):                        "location",
		least + "cloud: AzureChinaCloud":                                  "cloud",
		least + "networkResourceSubscriptionID: b":                        "networkResourceSubscriptionID",
		least + "resourceManagerEndpoint: https://b.test/":                "cloud, resourceManagerEndpoint",
		least + "extendedLocationType: EdgeZone\nextendedLocationName: b": "extendedLocationName",
	} {
		next, _ := bare.mustParse(t, text)
		for _, credentialsOnly := range []bool{false, true} {
			_, err := old.Reloaded(next, credentialsOnly)
			wantSame(t, fmt.Sprint(err), "a change of "+want+" needs a restart of the manager")
		}
	}

	next, _ := bare.mustParse(t, strings.ToUpper(least)+"cloud: AzureCloud\nuserAssignedIdentityID: new\nsubnetName: new")
	signedInAnew := old
	signedInAnew.Auth.Identity.Assigned = "new"
	for credentialsOnly, want := range map[bool]Settings{false: next, true: signedInAnew} {
		got, err := old.Reloaded(next, credentialsOnly)
		wantSame(t, err, nil)
		wantSame(t, got, want)
	}
}

func TestSettingsPrintWithoutTheirSecrets(t *testing.T) {
	settings, report := bare.mustParse(t, strings.Replace(fixture(t, "everything.yaml"), clientID, "hunter2", 1))
	settings.Auth.Identity.Client = ""
	encoded, err := json.Marshal(settings)
	printed := fmt.Sprintf("%v %+[1]v %#[1]v %s %v", settings, encoded, report)
	if err != nil || strings.Contains(printed, "hunter2") || strings.Contains(printed, "swordfish") {
		t.Errorf("%v: %s", err, printed)
	}
}

func TestHugeFilesGetShortAnswers(t *testing.T) {
	_, report := bare.mustParse(t, least+strings.Repeat("flavouring: blue\n", 20_000))
	wantLines(t, report.Warnings[configfile.MaxFindings:], "and 19900 more warnings")
	_, _, err := bare.parse(least + strings.Repeat("\n", 1<<20))
	wantLines(t, []string{fmt.Sprint(err)}, "the file is larger than the limit of 1 MiB")
}

func TestTheReferenceHasEachKeyOnce(t *testing.T) {
	rows := map[string]int{}
	for line := range strings.Lines(Reference()) {
		if cell, ok := strings.CutPrefix(line, "| `"); ok {
			cell, _, _ = strings.Cut(cell, "` |")
			for name := range strings.SplitSeq(cell, "`, `") {
				rows[strings.ToLower(name)]++
			}
		}
	}
	wantSame(t, len(rows), len(knownNames()))
	for _, name := range knownNames() {
		wantSame(t, rows[strings.ToLower(name)], 1)
	}
	if row := "| `vmType` | `vmss`, `standard`, `vmssflex` | `vmss` |"; !strings.Contains(Reference(), row) {
		t.Errorf("the page lacks %s", row)
	}
}
