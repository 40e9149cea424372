package machines

import (
	"fmt"
	"strings"
	"testing"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"pgregory.net/rapid"

	"github.com/tropopause/tropopause/internal/proptest"
	"github.com/tropopause/tropopause/pkg/cloudprovider/providers/azure/internal/arm"
)

const computePath = "/subscriptions/s/resourceGroups/g/providers/Microsoft.Compute/"

func TestEverySpellingOfAProviderIDNamesOneMachine(t *testing.T) {
	proptest.Check(t, func(t *rapid.T) {
		name, number := rapid.StringMatching(`[a-z][a-z0-9_.-]{0,9}`).Draw(t, "name"), rapid.IntRange(0, 9999).Draw(t, "number")
		instance := fmt.Sprintf("virtualMachineScaleSets/%s/virtualMachines/", name)
		for given, want := range map[string]string{
			"virtualMachines/" + name:               "virtualMachines/" + name,
			fmt.Sprint(instance, number):            fmt.Sprint(instance, number),
			fmt.Sprint(instance, name, "_", number): fmt.Sprint(instance, number),
		} {
			text := "azure://" + computePath + given
			for _, cut := range []int{0, len(text) / 2, len(text) - 3, len(text)} {
				spelling := text[:cut] + strings.ToUpper(text[cut:])
				if id, ok := ParseProviderID(spelling); !ok || !id.Is(arm.ID(computePath+want)) {
					t.Fatalf("%s gives %q, %v", spelling, id, ok)
				}
			}
		}
	})
}

func TestWhichNodesAreManaged(t *testing.T) {
	const ours = "azure://" + computePath
	for _, c := range []struct {
		providerID, label string
		managed, parses   bool
	}{
		{providerID: "", managed: true},
		{providerID: "", label: "false"},
		{providerID: ours + "virtualMachines/a", label: "False", parses: true},
		{providerID: ours + "virtualMachines/a", label: "true", managed: true, parses: true},
		{providerID: ours + "virtualMachines/", managed: true},
		{providerID: ours + "virtualMachines/a/extensions/b", managed: true},
		{providerID: ours + "virtualMachineScaleSets/a/virtualMachines/b_1", managed: true},
		{providerID: ours + "virtualMachineScaleSets/a/virtualMachines/-1", managed: true},
		{providerID: "azure://on-premises"},
		{providerID: "azure:///subscriptions/s/resourceGroups/g/providers/Microsoft.HybridCompute/machines/a"},
		{providerID: "aws:///us-east-1a/i-0123"},
	} {
		node := &v1.Node{ObjectMeta: metav1.ObjectMeta{Labels: map[string]string{managedLabel: c.label}}, Spec: v1.NodeSpec{ProviderID: c.providerID}}
		if _, parses := ParseProviderID(c.providerID); Managed(node) != c.managed || parses != c.parses {
			t.Errorf("%+v: managed %v, parses %v", c, Managed(node), parses)
		}
	}
}
