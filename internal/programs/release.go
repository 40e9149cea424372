package programs

import (
	"archive/tar"
	"compress/gzip"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"path"
	"path/filepath"
	"strings"
	"time"
)

const (
	maxChecksumBytes = 1 << 20
	maxProgramBytes  = 1 << 30
	// stallTimeout bounds a silence. A slow line may take as long as it needs.
	stallTimeout = 2 * time.Minute
)

// fromRelease downloads a program into staging, and checks it against the
// checksum that its makers publish.
func (f finder) fromRelease(ctx context.Context, p program, staging string) ([]string, error) {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	stall := time.AfterFunc(stallTimeout, func() { cancel(fmt.Errorf("nothing has arrived for %s: try again", stallTimeout)) })
	defer stall.Stop()
	f.say("Downloading %s", p.url)
	want, err := f.checksum(ctx, p)
	if err != nil {
		return nil, err
	}
	response, err := f.get(ctx, p.url)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	download, hash := filepath.Join(staging, path.Base(p.url)), sha256.New()
	body := io.TeeReader(response.Body, io.MultiWriter(hash, &meter{say: f.say, stall: stall, total: response.ContentLength}))
	if err := writeProgram(download, body); err != nil {
		return nil, fmt.Errorf("download %s: %w", p.url, err)
	}
	if got := hex.EncodeToString(hash.Sum(nil)); got != want {
		return nil, fmt.Errorf("%s has the SHA-256 %s, but %s was published: try again", p.url, got, want)
	}
	if p.member == "" {
		return []string{download}, nil
	}
	target := filepath.Join(staging, p.name)
	if err := extract(download, p.member, target); err != nil {
		return nil, fmt.Errorf("unpack %s: %w", p.url, err)
	}
	return []string{target}, nil
}

func (f finder) checksum(ctx context.Context, p program) (string, error) {
	response, err := f.get(ctx, p.checksumURL)
	if err != nil {
		return "", err
	}
	defer response.Body.Close()
	list, err := io.ReadAll(io.LimitReader(response.Body, maxChecksumBytes))
	if err != nil {
		return "", fmt.Errorf("download %s: %w", p.checksumURL, err)
	}
	// A line is a checksum, alone or followed by its file's name.
	file := path.Base(p.url)
	for line := range strings.Lines(string(list)) {
		fields := strings.Fields(line)
		if len(fields) == 0 || len(fields[0]) != hex.EncodedLen(sha256.Size) {
			continue
		}
		if len(fields) == 1 || fields[1] == file {
			return strings.ToLower(fields[0]), nil
		}
	}
	return "", fmt.Errorf("%s has no checksum for %s", p.checksumURL, file)
}

func (f finder) get(ctx context.Context, url string) (*http.Response, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil {
		return nil, err
	}
	response, err := f.client.Do(request)
	if err != nil {
		return nil, err
	}
	if response.StatusCode != http.StatusOK {
		_ = response.Body.Close()
		return nil, fmt.Errorf("%s answers %s", url, response.Status)
	}
	return response, nil
}

// extract copies one file out of a .tar.gz. No name in the archive becomes a path.
func extract(archive, member, target string) error {
	file, err := os.Open(archive)
	if err != nil {
		return err
	}
	defer file.Close()
	unzipped, err := gzip.NewReader(file)
	if err != nil {
		return err
	}
	entries := tar.NewReader(unzipped)
	for {
		header, err := entries.Next()
		if errors.Is(err, io.EOF) {
			return fmt.Errorf("it has no %s", member)
		}
		if err != nil {
			return err
		}
		if header.Name == member && header.Typeflag == tar.TypeReg {
			return writeProgram(target, entries)
		}
	}
}

func writeProgram(path string, content io.Reader) error {
	file, err := os.OpenFile(path, os.O_CREATE|os.O_EXCL|os.O_WRONLY, 0o755)
	if err != nil {
		return err
	}
	n, err := io.Copy(file, io.LimitReader(content, maxProgramBytes+1))
	if n > maxProgramBytes {
		err = fmt.Errorf("it is larger than %d MiB", maxProgramBytes>>20)
	}
	return errors.Join(err, file.Close())
}

// meter reports a download's progress as it passes each step, and puts off its stall timer.
type meter struct {
	say         func(format string, args ...any)
	stall       *time.Timer
	total, done int64
}

func (m *meter) Write(data []byte) (int, error) {
	const step = 10 << 20
	m.stall.Reset(stallTimeout)
	before := m.done
	m.done += int64(len(data))
	switch {
	case before/step == m.done/step && m.done != m.total:
	case m.total > 0:
		m.say("  %d of %d MiB", m.done>>20, m.total>>20)
	default:
		m.say("  %d MiB", m.done>>20)
	}
	return len(data), nil
}
