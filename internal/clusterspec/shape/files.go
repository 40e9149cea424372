package shape

import (
	"bytes"
	"encoding/base64"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"strconv"
	"strings"
	"text/template"
	"time"

	"github.com/tropopause/tropopause/internal/clusterspec"
	"github.com/tropopause/tropopause/internal/clusterspec/v1alpha2"
)

// A template can loop, so its output and its time have limits.
const (
	maxRenderedBytes = 1 << 20
	maxRenderTime    = 10 * time.Second
)

// File is a file asset as an instance gets it.
type File struct {
	Path    string      `json:"path"`
	Mode    fs.FileMode `json:"mode"`
	Content []byte      `json:"content,omitempty"`
}

// Files renders a group's file assets, in the order of their paths.
func Files(spec *clusterspec.Spec, group *clusterspec.InstanceGroup) ([]File, error) {
	context, err := contextOf(spec, group)
	if err != nil {
		return nil, err
	}
	forRole := func(assets []clusterspec.FileAsset) []clusterspec.FileAsset {
		return slices.DeleteFunc(slices.Clone(assets), func(a clusterspec.FileAsset) bool { return !clusterspec.Includes(a.Roles, group.Spec.Role) })
	}
	var files []File
	var mistakes []error
	room := maxRenderedBytes
	for _, asset := range overlay(forRole(spec.Cluster.Spec.FileAssets), forRole(group.Spec.FileAssets), func(a clusterspec.FileAsset) string { return a.Path }) {
		file, err := render(asset, context, room)
		if err != nil {
			mistakes = append(mistakes, fmt.Errorf("%s: %w", asset.Path, err))
		}
		if room -= len(file.Content); room < 0 || errors.Is(err, errTooLarge) || errors.Is(err, ErrTooSlow) {
			break
		}
		files = append(files, file)
	}
	slices.SortFunc(files, func(a, b File) int { return strings.Compare(a.Path, b.Path) })
	return files, errors.Join(mistakes...)
}

// templateContext is in a released version, since templates name its fields.
type templateContext struct {
	Cluster       v1alpha2.Cluster
	InstanceGroup v1alpha2.InstanceGroup
}

func contextOf(spec *clusterspec.Spec, group *clusterspec.InstanceGroup) (c templateContext, err error) {
	return c, errors.Join(
		v1alpha2.Convert_clusterspec_Cluster_To_v1alpha2_Cluster(&spec.WithoutSecrets().Cluster, &c.Cluster, nil),
		v1alpha2.Convert_clusterspec_InstanceGroup_To_v1alpha2_InstanceGroup(group.DeepCopy(), &c.InstanceGroup, nil))
}

// ParseMode reads a file asset's mode.
func ParseMode(text string) (fs.FileMode, error) {
	mode, err := strconv.ParseUint(text, 8, 9)
	if err != nil {
		return 0, errors.New("must be octal, from 0000 to 0777")
	}
	return fs.FileMode(mode), nil
}

// Source returns a file asset's content before it is rendered.
func Source(asset clusterspec.FileAsset) ([]byte, error) {
	if asset.ContentBase64 == "" {
		return []byte(asset.Content), nil
	}
	content, err := base64.StdEncoding.DecodeString(asset.ContentBase64)
	if err != nil {
		return nil, errors.New("is not base64: encode the file with the base64 command")
	}
	return content, nil
}

// ParseTemplate reads the content of a file asset that is a template.
func ParseTemplate(source []byte) (*template.Template, error) {
	return template.New("content").Option("missingkey=error").Parse(string(source))
}

var (
	errTooLarge = errors.New("an instance's files come to more than the limit of 1 MiB")
	// ErrTooSlow leaves a goroutine running.
	ErrTooSlow = fmt.Errorf("the template has not ended after %s", maxRenderTime)
)

func render(asset clusterspec.FileAsset, context templateContext, room int) (file File, err error) {
	file.Path = asset.Path
	if file.Mode, err = ParseMode(asset.Mode); err != nil {
		return file, err
	}
	if file.Content, err = Source(asset); err == nil && asset.Template {
		file.Content, err = execute(file.Content, context, room)
	}
	if len(file.Content) > room {
		err = errTooLarge
	}
	return file, err
}

func execute(source []byte, context templateContext, room int) ([]byte, error) {
	parsed, err := ParseTemplate(source)
	if err != nil {
		return nil, err
	}
	out, done := &bounded{room: room}, make(chan error, 1)
	// Nothing can stop a template. The command that reads the file ends on this error.
	go func() { done <- parsed.Execute(out, context) }()
	select {
	case err := <-done:
		return out.written.Bytes(), err
	case <-time.After(maxRenderTime):
		return nil, ErrTooSlow
	}
}

type bounded struct {
	written bytes.Buffer
	room    int
}

func (b *bounded) Write(data []byte) (int, error) {
	if b.written.Len()+len(data) > b.room {
		return 0, errTooLarge
	}
	return b.written.Write(data)
}
