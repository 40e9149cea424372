package baseline_test

import (
	"fmt"
	"go/ast"
	"go/parser"
	"go/token"
	"io/fs"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/tropopause/tropopause/internal/baselinetest"
	"github.com/tropopause/tropopause/internal/cloud"
	"github.com/tropopause/tropopause/internal/extension"
)

// inspectSource visits every node of the programs' source. Reading it reaches the
// providers' internal packages, and metrics that have no series yet.
func inspectSource(t *testing.T, visit func(path string, node ast.Node)) {
	for _, top := range []string{"internal", "pkg"} {
		err := filepath.WalkDir(filepath.Join(baselinetest.Root(t), top), func(path string, entry fs.DirEntry, err error) error {
			if err == nil && entry.IsDir() && strings.HasSuffix(path, "test") {
				return fs.SkipDir
			}
			if err != nil || !strings.HasSuffix(path, ".go") || strings.HasSuffix(path, "_test.go") {
				return err
			}
			file, err := parser.ParseFile(token.NewFileSet(), path, nil, parser.SkipObjectResolution)
			if err != nil {
				return err
			}
			for node := range ast.Preorder(file) {
				visit(path, node)
			}
			return nil
		})
		if err != nil {
			t.Fatal(err)
		}
	}
}

func literal(node ast.Node) (string, bool) {
	basic, ok := node.(*ast.BasicLit)
	if !ok || basic.Kind != token.STRING {
		return "", false
	}
	text, err := strconv.Unquote(basic.Value)
	return text, err == nil
}

// called returns "package" and "Function" for a call of package.Function.
func called(node ast.Node) (qualifier, function string, args []ast.Expr) {
	if call, ok := node.(*ast.CallExpr); ok {
		if selector, ok := call.Fun.(*ast.SelectorExpr); ok {
			if name, ok := selector.X.(*ast.Ident); ok {
				return name.Name, selector.Sel.Name, call.Args
			}
		}
	}
	return "", "", nil
}

func TestBaselineOfMetrics(t *testing.T) {
	constructor := regexp.MustCompile(`^(Counter|Gauge|Histogram|Collected)(Vec)?$`)
	var lines []string
	inspectSource(t, func(path string, node ast.Node) {
		qualifier, function, args := called(node)
		if qualifier == "metrics" && constructor.MatchString(strings.Replace(strings.TrimPrefix(function, "New"), "Desc", "Collected", 1)) &&
			filepath.Base(filepath.Dir(path)) != "metric" {
			t.Errorf("%s calls metrics.%s: declare the metric with internal/metric", path, function)
		}
		kind := constructor.FindStringSubmatch(function)
		if qualifier != "metric" || kind == nil {
			return
		}
		if kind[1] == "Histogram" {
			args = slices.Concat(args[:2], args[3:])
		}
		texts := make([]string, len(args))
		for i, arg := range args {
			var ok bool
			if texts[i], ok = literal(arg); !ok {
				t.Errorf("%s: give metric.%s its name, help and labels as plain strings", path, function)
			}
		}
		slices.Sort(texts[2:])
		lines = append(lines, fmt.Sprintf("%s{%s} %s", texts[0], strings.Join(texts[2:], ","), strings.ToLower(kind[1])))
	})
	baselinetest.Check(t, "metrics", lines)
}

// Annotations, labels, finalizers, conditions, tags and drivers are stored in clusters and clouds.
func TestBaselineOfOurNames(t *testing.T) {
	ours := regexp.MustCompile(`^([a-z.]+\.)?tropopause\.dev\S*$`)
	provider := regexp.MustCompile(`/pkg/cloudprovider/providers/(\w+)/`)
	lines := []string{"taint value " + cloud.FailoverTaintValue, "lease holder suffix " + extension.HolderSuffix}
	inspectSource(t, func(path string, node ast.Node) {
		if text, ok := literal(node); ok && ours.MatchString(text) {
			// One provider's use of a name must not hide that another has dropped it.
			if found := provider.FindStringSubmatch(path); found != nil {
				text = found[1] + " " + text
			}
			lines = append(lines, text)
		}
	})
	baselinetest.Check(t, "names", lines)
}
