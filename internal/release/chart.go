package release

import (
	"archive/tar"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	"github.com/klauspost/compress/gzip"

	"github.com/tropopause/tropopause/internal/image/filetree"
	"github.com/tropopause/tropopause/internal/programs"
)

// chart returns the packaged chart and its file's name. Its appVersion is the images' tag.
func (b *build) chart(ctx context.Context) (name string, data []byte, err error) {
	helm, err := programs.Find(ctx, "helm", b.progress)
	if err != nil {
		return "", nil, err
	}
	dir, err := os.MkdirTemp("", "tropopause-chart-")
	if err != nil {
		return "", nil, err
	}
	defer os.RemoveAll(dir)
	chartVersion := strings.TrimPrefix(b.version, "v")
	cmd := exec.CommandContext(ctx, helm, "package", filepath.Join(b.root, "deploy", "chart"),
		"--version", chartVersion, "--app-version", b.version, "--destination", dir)
	if output, err := cmd.CombinedOutput(); err != nil {
		return "", nil, fmt.Errorf("helm: %s (%w)", strings.TrimSpace(string(output)), err)
	}
	name = "tropopause-" + chartVersion + ".tgz"
	packaged, err := os.Open(filepath.Join(dir, name))
	if err != nil {
		return "", nil, err
	}
	defer packaged.Close()
	// Helm stamps each file with the time.
	files, err := readChart(packaged)
	if err != nil {
		return "", nil, err
	}
	data, err = compress(files.WriteTar)
	return name, data, err
}

func readChart(packaged io.Reader) (filetree.Tree, error) {
	plain, err := gzip.NewReader(packaged)
	if err != nil {
		return nil, err
	}
	files, archive := filetree.Tree{}, tar.NewReader(plain)
	for {
		header, err := archive.Next()
		if errors.Is(err, io.EOF) {
			return files, nil
		}
		if err != nil {
			return nil, err
		}
		data, err := io.ReadAll(archive)
		if err != nil {
			return nil, err
		}
		files[header.Name] = filetree.Data(data)
	}
}
