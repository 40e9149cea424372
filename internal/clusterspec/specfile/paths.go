package specfile

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/tropopause/tropopause/internal/clusterspec"
	"github.com/tropopause/tropopause/internal/clusterspec/validation"
	"github.com/tropopause/tropopause/internal/configfile"
)

// resolvePaths makes the paths in the file's objects absolute, and reads the key file.
func (f *File) resolvePaths(spec *clusterspec.Spec) (problems []validation.Problem) {
	for _, own := range f.Groups {
		group := spec.Group(own.Name)
		for i, archive := range own.Spec.Images {
			var err error
			if group.Spec.Images[i], err = f.find(archive); err != nil && own.Spec.Real && len(problems) < configfile.MaxFindings {
				mistake := field.Invalid(field.NewPath("spec", "images").Index(i), validation.Shown(archive),
					fmt.Sprintf("%v: give the path of an image archive, absolute or from this file's folder", err))
				problems = append(problems, validation.Problem{Kind: clusterspec.KindInstanceGroup, Name: own.Name, Mistake: mistake})
			}
		}
	}
	if encryption := &spec.Cluster.Spec.Encryption; f.Cluster != nil && encryption.KeyFile != "" && encryption.Key == "" {
		if err := f.readKey(encryption); err != nil {
			// The value is left out, as it may be a key in the wrong field.
			mistake := field.Invalid(field.NewPath("spec", "encryption", "keyFile"), field.OmitValueType{}, err.Error())
			problems = append(problems, validation.Problem{Kind: clusterspec.KindCluster, Name: spec.Cluster.Name, Mistake: mistake})
		}
	}
	return problems
}

func (f *File) readKey(e *clusterspec.Encryption) (err error) {
	if e.KeyFile, err = f.find(e.KeyFile); err != nil {
		return fmt.Errorf("%w: give the path of a file that holds the key, absolute or from this file's folder", err)
	}
	text, err := configfile.Read(e.KeyFile)
	if err != nil {
		return err
	}
	if _, err := clusterspec.DecodeKey(string(text)); err != nil {
		return fmt.Errorf("%s: %w", e.KeyFile, err)
	}
	if info, err := os.Stat(e.KeyFile); err == nil && info.Mode().Perm()&0o077 != 0 {
		return fmt.Errorf("others can use %s: run chmod 600 on it", e.KeyFile)
	}
	e.Key = string(text)
	return nil
}

// find returns the absolute path of a file that has something in it. Its error holds no path.
func (f *File) find(path string) (string, error) {
	if !filepath.IsAbs(path) {
		path = filepath.Join(f.dir, path)
	}
	path, err := filepath.Abs(path)
	if err != nil {
		return path, err
	}
	info, err := os.Stat(path)
	switch failure, _ := errors.AsType[*fs.PathError](err); {
	case failure != nil:
		return path, failure.Err
	case err != nil:
		return path, err
	case !info.Mode().IsRegular():
		return path, errors.New("not a file")
	case info.Size() == 0:
		return path, errors.New("the file is empty")
	}
	return path, nil
}
