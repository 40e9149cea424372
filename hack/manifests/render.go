package main

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"

	"github.com/tropopause/tropopause/internal/programs"
)

// providersOf reads the values of provider that the chart's schema allows.
func providersOf(chart string) ([]string, error) {
	path := filepath.Join(chart, "values.schema.json")
	text, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	var schema struct {
		Properties struct{ Provider struct{ Enum []string } }
	}
	if err := json.Unmarshal(text, &schema); err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return slices.DeleteFunc(schema.Properties.Provider.Enum, func(name string) bool { return name == "" }), nil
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
