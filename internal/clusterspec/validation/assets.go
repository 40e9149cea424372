package validation

import (
	"fmt"
	"slices"
	"strings"
	"unicode"

	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/tropopause/tropopause/internal/clusterspec"
	"github.com/tropopause/tropopause/internal/clusterspec/shape"
)

const (
	maxPathBytes = 1024
	maxNameBytes = 200
)

func validateAssets(spec *field.Path, assets []clusterspec.FileAsset) field.ErrorList {
	path := spec.Child("fileAssets")
	mistakes := eachOf(path, assets, maxItems, nil, validateAsset)
	for i, asset := range assets[:min(len(assets), maxItems)] {
		// Each role may have a file of its own at a path.
		clashes := func(earlier clusterspec.FileAsset) bool {
			return earlier.Path == asset.Path && slices.ContainsFunc(roles(), func(role clusterspec.Role) bool {
				return clusterspec.Includes(earlier.Roles, role) && clusterspec.Includes(asset.Roles, role)
			})
		}
		if slices.ContainsFunc(assets[:i], clashes) {
			mistakes = append(mistakes, field.Duplicate(path.Index(i).Child("path"), Shown(asset.Path)))
		}
	}
	return mistakes
}

func validateAsset(path *field.Path, asset clusterspec.FileAsset) (mistakes field.ErrorList) {
	switch names := strings.Split(asset.Path, "/"); {
	case asset.Path == "" || asset.Path == "/":
		mistakes = append(mistakes, field.Required(path.Child("path"), "name a file, such as /etc/motd"))
	case slices.Contains(names, ".."):
		mistakes = append(mistakes, field.Invalid(path.Child("path"), Shown(asset.Path), `cannot leave the instance's root: write it with no ".."`))
	case len(asset.Path) > maxPathBytes || strings.ContainsFunc(asset.Path, unicode.IsControl) ||
		slices.ContainsFunc(names, func(name string) bool { return len(name) > maxNameBytes }):
		mistakes = append(mistakes, field.Invalid(path.Child("path"), Shown(asset.Path),
			fmt.Sprintf("use at most %d bytes, %d between slashes, and no control character", maxPathBytes, maxNameBytes)))
	}
	if _, err := shape.ParseMode(asset.Mode); err != nil {
		mistakes = append(mistakes, field.Invalid(path.Child("mode"), Shown(asset.Mode), err.Error()))
	}
	content := path.Child("content")
	if asset.ContentBase64 != "" {
		if content = path.Child("contentBase64"); asset.Content != "" {
			mistakes = append(mistakes, field.Forbidden(content, "a file has only one content: remove this or content"))
		}
	}
	source, err := shape.Source(asset)
	if err == nil && asset.Template {
		_, err = shape.ParseTemplate(source)
	}
	if err != nil {
		mistakes = append(mistakes, hidden(content, err.Error()))
	}
	return append(mistakes, validateRoles(path.Child("roles"), asset.Roles)...)
}

// validateFiles checks the files that a group's instances would get.
func validateFiles(path *field.Path, spec *clusterspec.Spec, group *clusterspec.InstanceGroup) (mistakes field.ErrorList) {
	files, err := shape.Files(spec, group)
	if err != nil {
		for line := range strings.Lines(err.Error()) {
			mistakes = append(mistakes, hidden(path, strings.TrimSpace(line)))
		}
	}
	for _, file := range files {
		below := func(dir string) bool { return strings.HasPrefix(file.Path, dir+"/") }
		if group.Spec.Real && !slices.ContainsFunc(clusterspec.RealNodeFolders(), below) {
			mistakes = append(mistakes, field.Invalid(path, Shown(file.Path),
				"is among the host's files, which a real node shares: put it below one of "+strings.Join(clusterspec.RealNodeFolders(), ", ")))
		}
		if i := slices.IndexFunc(files, func(other shape.File) bool { return below(other.Path) }); i >= 0 {
			mistakes = append(mistakes, field.Invalid(path, Shown(file.Path), fmt.Sprintf("is below %s, which is a file: move one of the two", Shown(files[i].Path))))
		}
	}
	return mistakes
}
