package localcluster

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/tropopause/tropopause/internal/clusterspec"
	"github.com/tropopause/tropopause/internal/clusterspec/shape"
	"github.com/tropopause/tropopause/internal/clusterspec/validation"
	"github.com/tropopause/tropopause/internal/programs"
	"github.com/tropopause/tropopause/internal/sandbox"
)

// Options say which cluster to run, and where.
type Options struct {
	// Dir is the state folder.
	Dir string
	// Spec must be valid, and may hold secrets.
	Spec *clusterspec.Spec
	// Revision is that of the applied spec from which Spec was made.
	Revision string
	// BinDir holds this project's managers and node plugin.
	BinDir   string
	Progress io.Writer
}

// Plan is all that a cluster needs to take on a spec. It survives JSON, and so
// can go into the background or a sandbox, where nothing can be fetched.
type Plan struct {
	Dir      string
	Spec     *clusterspec.Spec
	Revision string
	Programs programPaths
	// Digests are those of the image archives that exist.
	Digests map[string]string
	// Cgroup is the parent of real nodes' cgroups.
	Cgroup sandbox.Cgroup
}

// NewPlan finds the programs and the archives. It leaves the state folder alone.
func NewPlan(ctx context.Context, o Options) (p Plan, err error) {
	p = Plan{Spec: o.Spec.DeepCopy(), Revision: o.Revision}
	if p.Dir, err = filepath.Abs(o.Dir); err != nil {
		return p, err
	}
	if p.Spec.Real() {
		if err := checkForRealNodes(p.Dir); err != nil {
			return p, err
		}
	}
	if version := &p.Spec.Cluster.Spec.KubernetesVersion; *version == "" {
		if *version, err = programs.ChosenKubernetes(); err != nil {
			return p, err
		}
		// This is the default spec or a folder of v1alpha1, which have the dashboard wherever it can run.
		dashboard := &p.Spec.Cluster.Spec.Addons.Dashboard
		dashboard.Enabled = dashboard.Enabled && validation.RunsDashboard(*version)
		// A stored spec that is not valid could never be read again.
		if problems := validation.Validate(p.Spec); len(problems) > 0 {
			return p, fmt.Errorf("%s: %w", programs.VersionVariable, problems[0])
		}
	}
	if p.Digests, err = digestImages(p.Spec, o.Progress); err != nil {
		return p, err
	}
	p.Programs, err = findPrograms(ctx, p.Spec, o.BinDir, o.Progress)
	return p, err
}

func checkForRealNodes(dir string) error {
	switch {
	case os.Geteuid() != 0:
		return errors.New("real nodes need root: run this with sudo, or use simulated nodes, which need none")
	case !utf8.ValidString(dir):
		return notUTF8(dir)
	}
	return checkNoColon(dir)
}

func checkNoColon(dir string) error {
	if strings.Contains(dir, ":") {
		return fmt.Errorf("%s has a colon, which would split KUBECONFIG: give --dir another folder", dir)
	}
	return nil
}

// notUTF8 is for a folder in a plan, which JSON would turn into another.
func notUTF8(dir string) error { return fmt.Errorf("%q is not UTF-8: give --dir another folder", dir) }

// digestImages passes over an archive that has gone since it was applied, as nodes keep what they have imported.
func digestImages(spec *clusterspec.Spec, progress io.Writer) (map[string]string, error) {
	var paths []string
	for _, group := range spec.Groups {
		paths = append(paths, group.Spec.Images...)
	}
	slices.Sort(paths)
	digests := map[string]string{}
	for _, path := range slices.Compact(paths) {
		archive, err := os.Open(path)
		if errors.Is(err, fs.ErrNotExist) {
			_, _ = fmt.Fprintf(progress, "The image archive %s has gone, so no node will import it\n", path)
			continue
		} else if err != nil {
			return nil, err
		}
		sum := sha256.New()
		_, err = io.Copy(sum, archive)
		if err := errors.Join(err, archive.Close()); err != nil {
			return nil, fmt.Errorf("read %s: %w", path, err)
		}
		digests[path] = fmt.Sprintf("sha256:%x", sum.Sum(nil))
	}
	return digests, nil
}

// target is a plan that has been worked out for each instance.
type target struct {
	spec     *clusterspec.Spec
	shapes   []shape.Shape
	programs programPaths
}

func (p Plan) target() (*target, error) {
	shapes, err := shape.All(p.Spec, p.Digests)
	return &target{spec: p.Spec, shapes: shapes, programs: p.Programs}, err
}

func (t *target) shapeOf(name string) (_ shape.Shape, wanted bool) {
	if i := slices.IndexFunc(t.shapes, func(s shape.Shape) bool { return s.Name == name }); i >= 0 {
		return t.shapes[i], true
	}
	return shape.Shape{}, false
}

func (t *target) withRole(role clusterspec.Role) []shape.Shape {
	return slices.DeleteFunc(slices.Clone(t.shapes), func(s shape.Shape) bool { return s.Setup.Role != role })
}

// key is nil if the spec gives none.
func (t *target) key() ([]byte, error) {
	if text := t.spec.Cluster.Spec.Encryption.Key; text != "" {
		return clusterspec.DecodeKey(text)
	}
	return nil, nil
}

// Held is a plan whose state folder is locked.
type Held struct {
	Plan
	folder *folder
}

// Hold locks the state folder.
func (p Plan) Hold() (*Held, error) {
	f, err := claimFolder(p.Dir)
	if err != nil {
		return nil, err
	}
	return &Held{Plan: p, folder: f}, nil
}

// Close unlocks the state folder.
func (h *Held) Close() error { return h.folder.lock.Close() }
