package main

import (
	"cmp"
	"context"
	"fmt"
	"runtime"
	"runtime/debug"
	"strings"
	"sync/atomic"
	"time"

	"github.com/tropopause/tropopause/internal/localcloud/cloudapi"
)

// row is a case with its results.
type row struct {
	benchCase
	samples samples
	pending atomic.Int32
	broken  atomic.Bool
}

func (r *row) markdown() string {
	cells := []string{r.title}
	for _, who := range allContenders() {
		cells = append(cells, cmp.Or(r.samples.describe(who, r.metrics), "-"))
	}
	verdicts := []string{"**broken**: a trial failed"}
	if !r.broken.Load() {
		verdicts = nil
		for _, t := range r.targets(&r.samples) {
			verdicts = append(verdicts, t.String())
		}
	}
	return "| " + strings.Join(append(cells, strings.Join(verdicts, "; "), r.basis), " | ") + " |\n"
}

func table(rows []*row) string {
	var text strings.Builder
	text.WriteString("| case | ours | stock | stock, tuned | floor | targets | median of |\n|---|---|---|---|---|---|---|\n")
	for _, r := range rows {
		text.WriteString(r.markdown())
	}
	return text.String()
}

// conditions says where and with what the figures were taken.
func (b *bench) conditions(ctx context.Context) string {
	const unknown = "(unknown)"
	ask := func(program string, args ...string) string {
		printed, _ := output(ctx, program, args...) // The figures stand without it.
		return cmp.Or(strings.TrimSpace(string(printed)), unknown)
	}
	memory := unknown
	if mib, err := readMiB("/proc/meminfo", "MemTotal"); err == nil {
		memory = fmt.Sprintf("%.0f GiB", mib/1024)
	}
	versions := map[string]string{}
	if info, ok := debug.ReadBuildInfo(); ok {
		for _, dependency := range info.Deps {
			versions[dependency.Path] = dependency.Version
		}
	}
	ourVersion := ask("git", "describe", "--tags", "--always", "--dirty")
	if b.manager != "" {
		ourVersion = ask(b.programs.ours, "--version")
	}
	text := fmt.Sprintf(`- Date: %s. The run took %s.
- Machine: %s/%s, %d cores and %s, shared by the contender, the API server, etcd and the cloud.
- Versions: ours %s, k8s.io/cloud-provider %s, %s, etcd %s, %s.
- Cloud: the local one, with %s a call, %s to ensure a balancer, and pages of %d.
`,
		b.began.UTC().Format(time.DateOnly), time.Since(b.began).Round(time.Second),
		runtime.GOOS, runtime.GOARCH, runtime.NumCPU(), memory,
		ourVersion, cmp.Or(versions["k8s.io/cloud-provider"], unknown), ask(b.programs.apiServer, "--version"),
		cmp.Or(versions["go.etcd.io/etcd/server/v3"], unknown), runtime.Version(),
		callLatency, ensureLatency, cloudapi.PageSize)
	if b.indicative() {
		text += "- The targets are set for the full counts and windows, so these verdicts are only indicative.\n"
	}
	return text
}
