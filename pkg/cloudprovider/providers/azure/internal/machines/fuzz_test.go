package machines

import (
	"testing"

	v1 "k8s.io/api/core/v1"
)

func FuzzAProviderIDSurvivesARoundTrip(f *testing.F) {
	for _, seed := range []string{
		"virtualMachines/a", "VIRTUALMACHINES/virtualMachineScaleSets", "virtualMachineScaleSets/Set/virtualMachines/set_07",
		"virtualMachineScaleSets/1/virtualMachines/1_1", "virtualMachines/a/", "virtualMachineScaleSets/a/virtualMachines/-1",
	} {
		f.Add(scheme + computePath + seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		id, ok := ParseProviderID(text)
		if !ok {
			return
		}
		if again, ok := ParseProviderID(scheme + string(id)); !ok || again != id {
			t.Fatalf("%q gives %q, and that gives %q", text, id, again)
		}
		// The machine must be in the list that is read for it, or it would count as gone.
		if !collectionOf(id).Child(id.Name()).Is(id) || !Managed(&v1.Node{Spec: v1.NodeSpec{ProviderID: text}}) {
			t.Fatalf("%q is looked for in %q", id, collectionOf(id))
		}
	})
}
