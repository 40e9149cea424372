// Package imports_test holds the rules on what may import what.
package imports_test

import (
	"bytes"
	"encoding/json"
	"fmt"
	"go/ast"
	"go/parser"
	"go/token"
	"maps"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

const (
	module      = "github.com/tropopause/tropopause/"
	providers   = module + "pkg/cloudprovider/providers"
	controllers = module + "internal/controllers"
)

type pkg struct {
	ImportPath, Dir                                   string
	GoFiles, Imports, TestImports, XTestImports, Deps []string
}

// sdks maps each cloud's SDK to its provider.
func sdks() map[string]string {
	return map[string]string{"github.com/aws": providers + "/aws", "github.com/Azure/azure-sdk-for-go": providers + "/azure"}
}

func under(path string, roots ...string) bool {
	return slices.ContainsFunc(roots, func(root string) bool { return path == root || strings.HasPrefix(path, root+"/") })
}

// servesTests is true of packages that no program links.
func servesTests(path string) bool {
	return under(path, module+"test") || strings.HasSuffix(path, "test")
}

func violations(p pkg) (found []string) {
	forbid := func(paths []string, rule string, breaks func(string) bool) {
		for _, path := range paths {
			if breaks(path) {
				found = append(found, fmt.Sprintf("%s uses %s: %s", p.ImportPath, path, rule))
			}
		}
	}
	self, all := p.ImportPath, slices.Concat(p.Imports, p.TestImports, p.XTestImports)
	for sdk, provider := range sdks() {
		forbid(all, "an SDK belongs under its own provider", func(path string) bool { return under(path, sdk) && !under(self, provider) })
	}
	if !servesTests(self) {
		forbid(p.Imports, "only the cloud manager's main chooses providers", func(path string) bool {
			return under(path, providers) && !under(self, providers, module+"cmd/cloud-controller-manager")
		})
		forbid(p.Imports, "test code stays out of programs", func(path string) bool { return strings.HasPrefix(path, module) && servesTests(path) })
	}
	if under(self, module+"cmd/kube-controller-manager", module+"internal/manager", controllers+"/core") {
		forbid(p.Deps, "this side of the line links no cloud code", func(path string) bool {
			return under(path, "k8s.io/cloud-provider", module+"pkg/cloudprovider", module+"internal/cloud", module+"internal/localcloud") ||
				under(path, slices.Collect(maps.Keys(sdks()))...)
		})
	}
	if under(self, module+"cmd/volume-node-plugin") {
		forbid(p.Deps, "the node plugin runs on every node, and reaches no cloud", func(path string) bool {
			return under(path, providers) || under(path, slices.Collect(maps.Keys(sdks()))...)
		})
	}
	if under(self, module+"cmd/cloud-e2e") {
		forbid(p.Deps, "the e2e suite knows no manager and no cloud", func(path string) bool {
			return under(path, module+"pkg", module+"internal/cloud", module+"internal/localcloud") || under(path, slices.Collect(maps.Keys(sdks()))...)
		})
	}
	if under(self, module+"internal/manager", controllers, providers) {
		forbid(p.Deps, "the runner, controllers and providers know no controller", func(path string) bool { return under(path, controllers) })
	}
	forbid(all, "only the benchmark's baseline runs the stock loops", func(path string) bool {
		return under(path, "k8s.io/cloud-provider/app", "k8s.io/cloud-provider/controllers") && !strings.Contains(path, "/config") && !under(self, module+"test/bench/stock")
	})
	forbid(all, "the project depends on neither", func(path string) bool { return under(path, "k8s.io/kubernetes", "sigs.k8s.io/controller-runtime") })
	return found
}

func packages(t *testing.T) (listed []pkg) {
	cmd := exec.CommandContext(t.Context(), "go", "list", "-json", module+"...")
	cmd.Stderr = t.Output()
	out, err := cmd.Output()
	if err != nil {
		t.Fatal(err)
	}
	for decoder := json.NewDecoder(bytes.NewReader(out)); decoder.More(); {
		var p pkg
		if err := decoder.Decode(&p); err != nil {
			t.Fatal(err)
		}
		listed = append(listed, p)
	}
	if !slices.ContainsFunc(listed, func(p pkg) bool { return p.ImportPath == module+"cmd/kube-controller-manager" }) {
		t.Fatal("the list lacks the core manager")
	}
	return listed
}

func TestEveryPackageKeepsTheRules(t *testing.T) {
	for _, p := range packages(t) {
		for _, violation := range violations(p) {
			t.Error(violation)
		}
	}
}

func TestEachRuleCanBeBroken(t *testing.T) {
	for _, breach := range [][2]string{
		{module + "internal/cloud", "github.com/aws/aws-sdk-go-v2/aws"},
		{module + "pkg/ccm", providers + "/local"},
		{module + "pkg/ccm", module + "internal/looptest"},
		{module + "cmd/kube-controller-manager", "k8s.io/cloud-provider/api"},
		{module + "cmd/volume-node-plugin", providers + "/aws"},
		{module + "cmd/cloud-e2e", module + "pkg/ccm"},
		{module + "internal/manager", controllers + "/core/namespace"},
		{controllers + "/cloud/node", controllers + "/cloud/route"},
		{providers + "/local", controllers + "/cloud/route"},
		{module + "pkg/ccm", "k8s.io/cloud-provider/app"},
		{module + "pkg/ccm", "k8s.io/kubernetes/pkg/controller"},
	} {
		if len(violations(pkg{ImportPath: breach[0], Imports: breach[1:], Deps: breach[1:]})) == 0 {
			t.Errorf("%s may import %s", breach[0], breach[1])
		}
	}
}

func TestAControllerPackageExportsOnlyItsDeclaration(t *testing.T) {
	for _, p := range packages(t) {
		if !under(p.ImportPath, controllers) {
			continue
		}
		var exported []string
		for _, name := range p.GoFiles {
			file, err := parser.ParseFile(token.NewFileSet(), filepath.Join(p.Dir, name), nil, parser.SkipObjectResolution)
			if err != nil {
				t.Fatal(err)
			}
			ast.FileExports(file)
			for _, declaration := range file.Decls {
				switch d := declaration.(type) {
				case *ast.FuncDecl:
					if d.Recv == nil {
						exported = append(exported, d.Name.Name)
					}
				case *ast.GenDecl:
					if d.Tok != token.IMPORT {
						exported = append(exported, d.Tok.String()+" in "+name)
					}
				}
			}
		}
		if !slices.Equal(exported, []string{"Controller"}) {
			t.Errorf("%s exports %v", p.ImportPath, exported)
		}
	}
}
