package localcluster

import (
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/tropopause/tropopause/internal/clusterspec"
	"github.com/tropopause/tropopause/internal/clusterspec/shape"
	"github.com/tropopause/tropopause/internal/clusterspec/specfile"
	"github.com/tropopause/tropopause/internal/pki"
)

// Applied is the spec that a state folder holds.
type Applied struct {
	// Spec is nil if the folder has no cluster.
	Spec *clusterspec.Spec
	// Revision changes with it.
	Revision string
}

// ReadApplied needs no lock, as the spec is replaced in one step.
func ReadApplied(dir string) (Applied, error) {
	if err := CheckOwner(dir); err != nil {
		return Applied{}, err
	}
	return (&folder{dir: dir}).applied()
}

func (f *folder) applied() (Applied, error) {
	name := appliedFile
	if !f.has(name) && f.has(v1alpha1File) {
		name = v1alpha1File
	}
	if !f.has(markFile) || f.has(deletingFile) || !f.has(name) && !f.has(controlPlaneFolder) {
		return Applied{}, nil
	}
	data, err := os.ReadFile(f.path(name))
	if err != nil {
		return Applied{}, f.unusable(err)
	}
	spec, err := specfile.Decode(f.path(name), data).Alone()
	if err != nil {
		return Applied{}, f.unusable(err)
	}
	return Applied{spec, fmt.Sprintf("%x", sha256.Sum256(data))}, nil
}

// encodeApplied is a spec as the folder and the ConfigMap hold it.
func encodeApplied(spec *clusterspec.Spec) ([]byte, error) {
	return specfile.Encode(specfile.Objects(spec.WithoutSecrets())...)
}

// commit is the one step by which a spec becomes the cluster's.
func (f *folder) commit(spec *clusterspec.Spec) error {
	data, err := encodeApplied(spec)
	if err != nil {
		return err
	}
	// The stored spec has no secrets, so these must be safe first.
	if err := f.issueTokens(spec.Cluster.Spec.BootstrapTokens); err != nil {
		return err
	}
	if err := pki.WriteDurably(f.path(appliedFile), data); err != nil {
		return err
	}
	return os.RemoveAll(f.path(v1alpha1File))
}

// record is what is kept of an instance, by its name.
type record struct {
	ID    string      `json:"id"`
	Hash  string      `json:"hash"`
	Shape shape.Shape `json:"shape"`
	// Booted says that some boot has taken all its steps, and Failure why the last one did not.
	Booted  bool   `json:"booted,omitempty"`
	Failure string `json:"failure,omitempty"`
}

func (f *folder) recordFile(name string) string { return f.path(recordsFolder, name+".json") }

func (f *folder) records() (map[string]record, error) {
	entries, err := os.ReadDir(f.path(recordsFolder))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	records := map[string]record{}
	for _, entry := range entries {
		name, isRecord := strings.CutSuffix(entry.Name(), ".json")
		if !isRecord {
			continue
		}
		var r record
		if found, err := readJSON(f.recordFile(name), &r); err != nil {
			return nil, fmt.Errorf("%w: remove it, and the instance will be taken to be up to date", err)
		} else if found {
			records[name] = r
		}
	}
	return records, nil
}

func (f *folder) writeRecord(r record) error {
	r.Hash = r.Shape.Hash()
	return writeJSON(f.recordFile(r.Shape.Name), r)
}

// readJSON's error quotes nothing, as the file may hold secrets.
func readJSON(path string, into any) (found bool, err error) {
	data, err := os.ReadFile(path)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return false, nil
	case err == nil && json.Unmarshal(data, into) != nil:
		return false, fmt.Errorf("%s is damaged", path)
	}
	return err == nil, err
}

func writeJSON(path string, value any) error {
	data, err := json.Marshal(value)
	if err != nil {
		return err
	}
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return err
	}
	return pki.WriteDurably(path, data)
}
