package specfile

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/tropopause/tropopause/internal/clusterspec"
	"github.com/tropopause/tropopause/internal/clusterspec/validation"
	"github.com/tropopause/tropopause/internal/configfile"
)

// maxSpecBytes leaves a spec room in a ConfigMap, and in a file that can be read again.
const maxSpecBytes = 900 << 10

// Onto returns what the spec of a cluster becomes with the file's objects in place of
// its own of the same names. The cluster's spec is nil if there is none yet, and it is
// not changed. Version is the Kubernetes version if neither has one.
//
// The result has absolute paths, and the key itself if the file names a key file.
// An error has a line for each mistake.
func (f *File) Onto(current *clusterspec.Spec, version string) (*clusterspec.Spec, error) {
	if f.partial {
		return nil, f.Err()
	}
	if f.Cluster == nil && current == nil {
		return nil, f.report(errors.New("there is no cluster yet, and the file has only groups: add a Cluster to it"), nil)
	}
	spec := f.merge(current, version)
	problems := validation.Validate(spec)
	if current != nil {
		problems = append(problems, validation.ValidateUpdate(spec, current)...)
	}
	problems = append(problems, f.resolvePaths(spec)...)
	encoded, err := Encode(Objects(spec)...)
	if len(encoded) > maxSpecBytes {
		err = fmt.Errorf("the cluster's objects come to %d KiB, and the limit is %d", len(encoded)>>10, maxSpecBytes>>10)
	}
	if err := f.report(err, problems); err != nil {
		return nil, err
	}
	return spec, nil
}

// Alone returns the spec of a file that has a Cluster, with its paths as they are
// written. It reads none of the files that those name.
func (f *File) Alone() (*clusterspec.Spec, error) {
	if f.partial {
		return nil, f.Err()
	}
	if f.Cluster == nil {
		return nil, f.report(errors.New("the file has no Cluster"), nil)
	}
	spec := f.merge(nil, "")
	if err := f.report(nil, validation.Validate(spec)); err != nil {
		return nil, err
	}
	return spec, nil
}

// Err has the mistakes that reading found.
func (f *File) Err() error { return f.report(nil, nil) }

func (f *File) merge(current *clusterspec.Spec, version string) *clusterspec.Spec {
	spec := cmp.Or(current.DeepCopy(), &clusterspec.Spec{})
	version = cmp.Or(spec.Cluster.Spec.KubernetesVersion, version)
	if f.Cluster != nil {
		f.Cluster.DeepCopyInto(&spec.Cluster)
	}
	spec.Cluster.Spec.KubernetesVersion = cmp.Or(spec.Cluster.Spec.KubernetesVersion, version)
	if s := &spec.Cluster.Spec; f.upgraded && !validation.RunsDashboard(s.KubernetesVersion) {
		s.Addons.Dashboard.Enabled = false
	}
	for _, group := range f.Groups {
		if existing := spec.Group(group.Name); existing != nil {
			group.DeepCopyInto(existing)
		} else {
			spec.Groups = append(spec.Groups, *group.DeepCopy())
		}
	}
	return spec
}

// report adds problems to what reading found, each with the file's name and its line.
func (f *File) report(general error, problems []validation.Problem) error {
	var findings configfile.Findings
	for _, m := range f.mistakes {
		findings.Fail(m.line, "%s", m.text)
	}
	if general != nil {
		findings.Fail(0, "%s", general)
	}
	for _, problem := range problems {
		at, inFile := f.places[object{problem.Kind, problem.Name}]
		switch mistake := *problem.Mistake; {
		case !inFile:
			findings.Fail(0, "the applied %s", problem)
		case at.inNodes:
			mistake.Field = strings.Replace(mistake.Field, "spec.", "spec.nodes.", 1)
			findings.Fail(at.lineOf(mistake.Field), "%s", &mistake)
		default:
			findings.Fail(at.lineOf(mistake.Field), "%s", problem)
		}
	}
	err := findings.Err()
	if err == nil {
		return nil
	}
	// The two groups that come from spec.nodes have the same mistakes.
	var lines []string
	for line := range strings.SplitSeq(err.Error(), "\n") {
		if line = f.Name + ": " + line; !slices.Contains(lines, line) {
			lines = append(lines, line)
		}
	}
	return errors.New(strings.Join(lines, "\n"))
}

// CheckRemainder judges what is left of a cluster's spec once the file's groups are deleted.
func (f *File) CheckRemainder(left, current *clusterspec.Spec) error {
	return f.report(nil, append(validation.Validate(left), validation.ValidateUpdate(left, current)...))
}
