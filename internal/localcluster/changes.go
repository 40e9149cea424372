package localcluster

import (
	"bytes"
	"fmt"
	"strings"

	"github.com/pmezard/go-difflib/difflib"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/tropopause/tropopause/internal/clusterspec"
	"github.com/tropopause/tropopause/internal/clusterspec/specfile"
	"github.com/tropopause/tropopause/internal/controlplane"
)

// What becomes of an object.
const (
	Created    = "created"
	Configured = "configured"
	Unchanged  = "unchanged"
	Deleted    = "deleted"
)

// Change is what a new spec does to one object.
type Change struct {
	// Object is as in "instancegroup/workers".
	Object, Outcome string
	// Diff holds no secret.
	Diff string
}

// ObjectName is how output names an object.
func ObjectName(kind, name string) string { return strings.ToLower(kind) + "/" + name }

// Changes compares a spec with the one that is applied in dir, or nil. Those of the spec's objects come first.
func Changes(dir string, applied, spec *clusterspec.Spec) (changes []Change, err error) {
	before, order := map[string][]byte{}, []string{}
	if applied != nil {
		if before, order, err = encodeEach(applied); err != nil {
			return nil, err
		}
	}
	after, names, err := encodeEach(spec)
	if err != nil {
		return nil, err
	}
	for _, name := range order {
		if after[name] == nil {
			names = append(names, name)
		}
	}
	for _, name := range names {
		change := Change{Object: name, Outcome: Configured}
		switch {
		case before[name] == nil:
			change.Outcome = Created
		case after[name] == nil:
			change.Outcome = Deleted
		case bytes.Equal(before[name], after[name]):
			change.Outcome = Unchanged
		}
		change.Diff, err = difflib.GetUnifiedDiffString(difflib.UnifiedDiff{A: linesOf(before[name]), B: linesOf(after[name]), Context: 3})
		if err != nil {
			return nil, err
		}
		changes = append(changes, change)
	}
	if applied == nil {
		return changes, nil
	}
	secrets, err := (&folder{dir: dir}).changedSecrets(spec.Cluster.Spec)
	for _, secret := range secrets {
		changes[0].Outcome = Configured
		changes[0].Diff += fmt.Sprintf("! %s is new, and is not shown\n", secret)
	}
	return changes, err
}

func encodeEach(spec *clusterspec.Spec) (texts map[string][]byte, names []string, err error) {
	spec, texts = spec.WithoutSecrets(), map[string][]byte{}
	add := func(kind, name string, object runtime.Object) {
		if name = ObjectName(kind, name); err == nil {
			texts[name], err = specfile.Encode(object)
			names = append(names, name)
		}
	}
	add(clusterspec.KindCluster, spec.Cluster.Name, &spec.Cluster)
	for _, group := range spec.Groups {
		add(clusterspec.KindInstanceGroup, group.Name, &group)
	}
	return texts, names, err
}

func linesOf(text []byte) (lines []string) {
	for line := range bytes.Lines(text) {
		lines = append(lines, string(line))
	}
	return lines
}

// changedSecrets names those that the spec gives and the cluster does not have.
func (f *folder) changedSecrets(spec clusterspec.ClusterSpec) (names []string, err error) {
	if spec.Encryption.Key != "" {
		key, err := clusterspec.DecodeKey(spec.Encryption.Key)
		if err != nil {
			return nil, err
		}
		if same, err := controlplane.EncryptsWith(f.path(controlPlaneFolder), key); err != nil {
			return nil, err
		} else if !same {
			names = append(names, "the encryption key")
		}
	}
	issued, err := f.issuedTokens()
	for _, token := range spec.BootstrapTokens {
		if id, secret := token.Split(); secret != "" && secret != issued[id].Secret {
			names = append(names, "the secret of the bootstrap token "+id)
		}
	}
	return names, err
}
