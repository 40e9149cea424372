package main

import (
	"bytes"
	"context"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"

	"sigs.k8s.io/yaml"

	"github.com/tropopause/tropopause/internal/programs"
)

// providersOf reads the values of provider that the chart allows.
func providersOf(chart string) ([]string, error) {
	path := filepath.Join(chart, "files", "providers.yaml")
	text, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	var providers map[string]any
	if err := yaml.Unmarshal(text, &providers); err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return slices.Sorted(maps.Keys(providers)), nil
}

// render gives the chart's objects with its default values. It contacts no cluster.
func render(ctx context.Context, chart, provider string) ([]byte, error) {
	helm, err := programs.Find(ctx, "helm", os.Stderr)
	if err != nil {
		return nil, err
	}
	cmd := exec.CommandContext(ctx, helm, "template", "tropopause", chart,
		"--kube-version="+programs.KubernetesVersion, "--set=provider="+provider)
	var stderr bytes.Buffer
	cmd.Stderr = &stderr
	manifest, err := cmd.Output()
	if err != nil {
		return nil, fmt.Errorf("rendering the chart for %s: %w: %s", provider, err, &stderr)
	}
	return regexp.MustCompile(`(?m)^# Source: .*\n`).ReplaceAll(manifest, nil), nil
}
