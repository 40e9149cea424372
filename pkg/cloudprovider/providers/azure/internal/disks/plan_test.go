package disks

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"math"
	"reflect"
	"slices"
	"strings"
	"testing"
	"unicode"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"pgregory.net/rapid"

	"github.com/tropopause/tropopause/internal/proptest"
	"github.com/tropopause/tropopause/pkg/cloudprovider"
	"github.com/tropopause/tropopause/pkg/cloudprovider/providers/azure/internal/arm"
)

const (
	otherSubscription = "0a0a0a0a-1111-2222-3333-444444444444"
	keySet            = "/subscriptions/" + otherSubscription + "/resourceGroups/keys/providers/Microsoft.Compute/diskEncryptionSets/main"
	diskAccess        = "/subscriptions/" + otherSubscription + "/resourceGroups/keys/providers/Microsoft.Compute/diskAccesses/main"
)

var (
	testHome    = home{subscription: "sub", group: "Nodes", location: "eastus2"}
	testCluster = cluster{"prod", "uid-1"}
)

// claim is a request for 10 GiB. The parameters are keys and values in turn.
func claim(name string, parameters ...string) cloudprovider.VolumeRequest {
	request := cloudprovider.VolumeRequest{
		Name: "pvc-" + name, Claim: types.NamespacedName{Namespace: "shop", Name: name}, ClaimUID: types.UID("uid-" + name),
		Bytes: 10 * gib, AccessModes: []v1.PersistentVolumeAccessMode{v1.ReadWriteOnce}, Parameters: map[string]string{},
	}
	for pair := range slices.Chunk(parameters, 2) {
		request.Parameters[pair[0]] = pair[1]
	}
	return request
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func same[T any](t testing.TB, what string, got, want T) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Errorf("%s: got %+v, want %+v", what, got, want)
	}
}

// fails checks an error's kind, which is nil for one that is not final, and its phrases.
func fails(t testing.TB, err, kind error, phrases ...string) {
	t.Helper()
	if err == nil {
		t.Fatalf("no error, want one that says %q", phrases)
	}
	for _, final := range []error{cloudprovider.ErrInvalidRequest, cloudprovider.ErrExhausted} {
		if errors.Is(err, final) != errors.Is(kind, final) {
			t.Errorf("%q should be of the kind %v", err, kind)
		}
	}
	for _, phrase := range phrases {
		if !strings.Contains(err.Error(), phrase) {
			t.Errorf("%q should say %q", err, phrase)
		}
	}
}

func TestEachParameterReachesTheDisk(t *testing.T) {
	for _, c := range []struct{ parameters, want []string }{
		{nil, []string{`"name":"StandardSSD_LRS"`, `"networkAccessPolicy":"DenyAll"`, `"publicNetworkAccess":"Disabled"`, `"diskSizeGB":10,`,
			`"creationData":{"createOption":"Empty"}`, `"location":"eastus2"`, "/subscriptions/sub/resourceGroups/nodes/providers/Microsoft.Compute/disks/pvc-a "}},
		{[]string{"storageaccounttype", "premium_zrs", "kind", "Managed", "fstype", "XFS", "cachingMode", ""}, []string{`"name":"Premium_ZRS"`}},
		{[]string{"skuName", "UltraSSD_LRS"}, []string{`"diskIOPSReadWrite":500`, `"diskMBpsReadWrite":100`}},
		{[]string{"skuName", "PremiumV2_LRS", "DiskIOPSReadWrite", "4000", "DiskMBpsReadWrite", "200", "LogicalSectorSize", "512", "cachingMode", "None"},
			[]string{`"diskIOPSReadWrite":4000`, `"diskMBpsReadWrite":200`, `"logicalSectorSize":512`}},
		{[]string{"diskEncryptionSetID", keySet}, []string{keySet, `"type":"EncryptionAtRestWithCustomerKey"`}},
		{[]string{"diskEncryptionSetID", keySet, "diskEncryptionType", "EncryptionAtRestWithPlatformAndCustomerKeys"}, []string{"PlatformAndCustomerKeys"}},
		{[]string{"networkAccessPolicy", "AllowPrivate", "diskAccessID", diskAccess, "publicNetworkAccess", "enabled"}, []string{"AllowPrivate", diskAccess, `"Enabled"`}},
		{[]string{"maxShares", "3", "enableBursting", "True"}, []string{`"maxShares":3`, `"burstingEnabled":true`}},
		{[]string{"enablePerformancePlus", "true"}, []string{`"performancePlus":true`, `"diskSizeGB":513`}},
		{[]string{"skuName", "Premium_LRS", "writeAcceleratorEnabled", "true", "cachingMode", "none"}, []string{`"writeacceleratorenabled":"true"`, `-caching":"None"`}},
		{[]string{"tags", " a = b=c , team=${pvc.metadata.namespace},empty=,"}, []string{`"a":"b=c"`, `"team":"shop"`, `"empty":""`}},
		{[]string{"tags", "a=b,c;d=e", "tagValueDelimiter", ";"}, []string{`"a":"b,c"`, `"d":"e"`}},
		{[]string{"subscriptionID", otherSubscription, "resourceGroup", "Data", "location", "West Europe", "diskName", "${pvc.metadata.name}_${pv.metadata.name}"},
			[]string{otherSubscription + "/resourceGroups/data/providers/Microsoft.Compute/disks/a_pvc-a ", `"location":"westeurope"`}},
		{[]string{"perfProfile", "basic", "Device-Setting/queue/scheduler", "none", "userAgent", "x", "attachDiskInitialDelay", "1", "enableAsyncAttach", "true", "zoned", "true"}, []string{"disks/pvc-a"}},
	} {
		p, err := planDisk(testHome, testCluster, claim("a", c.parameters...))
		got := fmt.Sprintf("%s %s", p.id, must(json.Marshal(p.disk)))
		for _, want := range c.want {
			if err != nil || !strings.Contains(got, want) {
				t.Errorf("%q gives %s, %v; want %s in it", c.parameters, got, err, want)
			}
		}
	}
}

func TestEachMistakeIsNamedWithItsFix(t *testing.T) {
	for want, parameters := range map[string][]string{
		`"skuNane" is unknown: did you mean "skuName"?`:              {"skuNane", "x"},
		`"skuName" is "gp3": use StandardSSD_LRS or`:                 {"skuName", "gp3"},
		`"skuname" repeats "skuName"`:                                {"skuName", "Premium_LRS", "skuname", "Premium_LRS"},
		"skuName differs from storageAccountType":                    {"skuName", "Premium_LRS", "storageAccountType", "Standard_LRS"},
		`"kind" is "shared": use managed`:                            {"kind", "shared"},
		`"fsType" is "ntfs": use ext4 or xfs`:                        {"fsType", "ntfs"},
		`"zones" is not supported: use the StorageClass's allowedTo`: {"zones", "a,b"},
		`"storageAccount" is not supported`:                          {"storageAccount", "old"},
		"DiskIOPSReadWrite does not suit StandardSSD_LRS":            {"DiskIOPSReadWrite", "500"},
		"DiskMBpsReadWrite does not suit":                            {"DiskMBpsReadWrite", "500"},
		"LogicalSectorSize does not suit":                            {"LogicalSectorSize", "512"},
		"LogicalSectorSize is 1024: use 4096 or 512":                 {"LogicalSectorSize", "1024", "skuName", "UltraSSD_LRS"},
		`"maxShares" is "2x": use a whole number`:                    {"maxShares", "2x"},
		`"enableBursting" is "yes": use true or false`:               {"enableBursting", "yes"},
		"PremiumV2_LRS has no cache: use None":                       {"skuName", "PremiumV2_LRS", "cachingMode", "ReadOnly"},
		"a shared disk has no cache":                                 {"maxShares", "2", "cachingMode", "ReadWrite"},
		"writeAcceleratorEnabled does not suit StandardSSD_LRS":      {"writeAcceleratorEnabled", "true"},
		"does not suit cachingMode ReadWrite":                        {"writeAcceleratorEnabled", "true", "skuName", "Premium_LRS", "cachingMode", "ReadWrite"},
		"set diskEncryptionSetID":                                    {"diskEncryptionType", customerKey},
		"Microsoft.Compute/diskEncryptionSets/NAME":                  {"diskEncryptionSetID", diskAccess},
		"set diskAccessID too":                                       {"networkAccessPolicy", "AllowPrivate"},
		"or set networkAccessPolicy to AllowPrivate":                 {"diskAccessID", diskAccess},
		"set resourceGroup too":                                      {"subscriptionID", otherSubscription},
		"use the name of a resource group":                           {"resourceGroup", "a/../b"},
		`diskName gives "a/b"`:                                       {"diskName", "a/b"},
		"write it as KEY=VALUE":                                      {"tags", "a=b,c"},
		"a key that Azure forbids":                                   {"tags", "a/b=c"},
		"repeats a key":                                              {"tags", "a=b,A=c"},
		"sets a reserved tag":                                        {"tags", "Tropopause.dev-cluster-uid=theirs"},
		"a value of over 256":                                        {"tags", "a=" + strings.Repeat("é", 257)},
		"use at most 36":                                             {"tags", strings.Repeat("a=b,", 37)},
		"is over 32768 bytes long":                                   {"tags", strings.Repeat("a", 1<<18)},
	} {
		_, err := planDisk(testHome, testCluster, claim("a", parameters...))
		fails(t, err, cloudprovider.ErrInvalidRequest, want)
	}
	for want, change := range map[string]func(*cloudprovider.VolumeRequest){
		"ask for at most 32767Gi":            func(r *cloudprovider.VolumeRequest) { r.Bytes = math.MaxInt64 },
		"over spec.resources.limits.storage": func(r *cloudprovider.VolumeRequest) { r.Bytes, r.LimitBytes = gib+1, 2*gib-1 },
		"not in region eastus2":              func(r *cloudprovider.VolumeRequest) { r.Zones = []string{"westus-1"} },
		"ReadOnlyMany needs volumeMode Block": func(r *cloudprovider.VolumeRequest) {
			r.AccessModes, r.Block = []v1.PersistentVolumeAccessMode{v1.ReadOnlyMany}, true
		},
		"ReadWriteMany needs volumeMode Block": func(r *cloudprovider.VolumeRequest) {
			r.AccessModes, r.Parameters["maxShares"] = []v1.PersistentVolumeAccessMode{v1.ReadWriteMany}, "2"
		},
	} {
		request := claim("a")
		change(&request)
		_, err := planDisk(testHome, testCluster, request)
		fails(t, err, cloudprovider.ErrInvalidRequest, want)
	}
}

// plausible draws parameters that are often right.
func plausible(t *rapid.T) map[string]string {
	given := map[string]string{}
	declared := new(class).parameters()
	for _, i := range rapid.SliceOfN(rapid.IntRange(0, len(declared)-1), 0, 4).Draw(t, "keys") {
		values := []string{"512", "a=b", keySet, otherSubscription, ""}
		if syntax := declared[i].Value.Syntax; strings.HasPrefix(syntax, "`") {
			values = strings.Split(strings.Trim(syntax, "`"), "`, `")
		}
		given[declared[i].Name] = rapid.SampledFrom(values).Draw(t, "value")
	}
	return given
}

func TestLetterCaseAndPaddingChangeNothing(t *testing.T) {
	proptest.Check(t, func(t *rapid.T) {
		mangle := func(text string) string {
			return " " + strings.Map(func(r rune) rune {
				return rapid.SampledFrom([]rune{unicode.ToLower(r), unicode.ToUpper(r)}).Draw(t, "letter")
			}, text) + "\r\n"
		}
		clean, mangled := plausible(t), map[string]string{}
		for _, p := range new(class).parameters() {
			if value, given := clean[p.Name]; given && strings.HasPrefix(p.Value.Syntax, "`") {
				mangled[mangle(p.Name)] = mangle(value)
			} else if given {
				mangled[mangle(p.Name)] = value
			}
		}
		want, wantProblems := parseClass(clean)
		if got, problems := parseClass(mangled); got != want || len(problems) != len(wantProblems) {
			t.Fatalf("%q gives %+v, %v; and %q gives %+v, %v", mangled, got, problems, clean, want, wantProblems)
		}
	})
}

func TestAnyClassGivesAnErrorOrAMarkedDiskThatFitsTheClaim(t *testing.T) {
	planned := 0
	proptest.Check(t, func(t *rapid.T) {
		request := claim("a")
		request.Parameters, request.Bytes = plausible(t), rapid.Int64Range(0, 40000*gib).Draw(t, "bytes")
		for _, key := range rapid.SliceOfN(rapid.SampledFrom([]string{"tags", "diskName", "resourceGroup", "tagValueDelimiter", ""}), 0, 1).Draw(t, "wild") {
			request.Parameters[key] = rapid.OneOf(rapid.String(), rapid.StringMatching(`[a./=,%]{0,6}`)).Draw(t, "text")
		}
		p, err := planDisk(testHome, testCluster, request)
		if !isCompute(string(p.id), "disks") || err != nil && !errors.Is(err, cloudprovider.ErrInvalidRequest) {
			t.Fatalf("the ID is %s, and the error %v", p.id, err)
		} else if err != nil {
			return
		}
		planned++
		if size := int64(*p.disk.Properties.DiskSizeGB); size*gib < request.Bytes || size > 1 && size != leastPerformancePlusGiB && (size-1)*gib >= request.Bytes {
			t.Fatalf("%d bytes give %d GiB", request.Bytes, size)
		}
		for key, value := range testCluster.marks(request) {
			if arm.Tag(p.disk.Tags, key) != *value {
				t.Fatalf("mark %s is lost among %q", key, slices.Sorted(maps.Keys(p.disk.Tags)))
			}
		}
	})
	if planned < 10 {
		t.Errorf("only %d classes were valid", planned)
	}
}

func TestTheMostTagsThatAClassMayHaveLeaveRoomForOurs(t *testing.T) {
	var tags []string
	for i := range maxClassTags {
		tags = append(tags, fmt.Sprintf("k%d=v", i))
	}
	p := must(planDisk(testHome, testCluster, claim("a", "tags", strings.Join(tags, ","), "skuName", premiumSKU, "cachingMode", noCache, "writeAcceleratorEnabled", "true")))
	if withRetained := len(p.disk.Tags) + 1; withRetained > 50 {
		t.Errorf("a disk can have %d tags", withRetained)
	}
}

func TestZoneLabelsBecomeZones(t *testing.T) {
	for _, c := range []struct {
		sku          string
		labels, want []string
	}{
		{defaultSKU, nil, []string{""}},
		{defaultSKU, []string{"eastus2-3", "EastUS2-1"}, []string{"3", "1"}},
		{defaultSKU, []string{"1", "westus-1", "eastus2-2", "0"}, []string{"", "2"}},
		{"Premium_ZRS", []string{"eastus2-3", "1"}, []string{""}},
	} {
		same(t, fmt.Sprint(c.labels), must(zonesFor(skuNamed(c.sku), "eastus2", c.labels)), c.want)
	}
	edge := testHome
	edge.edgeZone = "losangeles"
	p := must(planDisk(edge, testCluster, claim("a")))
	same(t, "the edge zone", string(must(json.Marshal(p.disk.ExtendedLocation))), `{"name":"losangeles","type":"EdgeZone"}`)
}

func TestTheReferenceHasEveryParameter(t *testing.T) {
	page := Reference()
	for _, p := range new(class).parameters() {
		if p.Meaning == "" || !strings.Contains(page, "\n| `"+p.Name+"` | ") {
			t.Errorf("%s is not explained", p.Name)
		}
	}
}
