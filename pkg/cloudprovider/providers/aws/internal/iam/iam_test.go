package iam

import (
	"go/ast"
	"go/parser"
	"go/token"
	"io/fs"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

// provider is the folder of the AWS provider.
const provider = "../.."

// callers names the packages whose calls each loop makes.
var callers = map[Loop][]string{
	Node:    {"internal/instances", "internal/account"},
	Tagging: {"internal/instances"},
	Route:   {"internal/routes"},
	Service: {"internal/balancer"},
	Volume:  {"internal/ebs"},
	Orphan:  {"internal/balancer", "internal/ebs"},
}

// directoryAction is called by any loop that looks up instances, through that package.
const directoryAction = "ec2:DescribeInstances"

// doctorsCall is no loop's, and doctor does without it if it is denied.
const doctorsCall = "internal/account ec2:DescribeSecurityGroups"

func TestEveryCallIsDeclared(t *testing.T) {
	for dir, actions := range actionsInSource(t) {
		var loops []Loop
		for loop, dirs := range callers {
			if slices.Contains(dirs, dir) {
				loops = append(loops, loop)
			}
		}
		for _, action := range actions {
			if !slices.Contains(Actions(loops...), action) && dir+" "+action != doctorsCall {
				t.Errorf("%s calls %s, which none of its loops %v declares", dir, action, loops)
			}
		}
	}
}

func TestEveryDeclaredActionIsCalled(t *testing.T) {
	source := actionsInSource(t)
	for _, loop := range Loops() {
		for _, need := range Needs(loop) {
			called := slices.ContainsFunc(callers[loop], func(dir string) bool { return slices.Contains(source[dir], need.Action) })
			switch {
			case called && need.Implicit != "":
				t.Errorf("the %s loop calls %s, which is declared as implicit", loop, need.Action)
			case !called && need.Implicit == "" && need.Action != directoryAction:
				t.Errorf("the %s loop declares %s, which %v never calls", loop, need.Action, callers[loop])
			}
		}
	}
}

func TestTheOfficialPolicySuffices(t *testing.T) {
	for _, loop := range Loops() {
		needs := Needs(loop)
		if distinct := len(Actions(loop)); distinct == 0 || distinct != len(needs) {
			t.Errorf("the %s loop declares %d actions in %d entries", loop, distinct, len(needs))
		}
		for _, need := range needs {
			if !need.Official() && need.Without == "" {
				t.Errorf("the %s loop needs %s, which the official policy lacks; make it an extra, and say what is lost", loop, need.Action)
			}
		}
	}
}

// actionsInSource finds, for each of the provider's packages, the actions whose input types it names.
func actionsInSource(t *testing.T) map[string][]string {
	t.Helper()
	found := map[string][]string{}
	err := filepath.WalkDir(provider, func(name string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil:
			return err
		case entry.Name() == "awstest":
			return fs.SkipDir
		case !strings.HasSuffix(name, ".go") || strings.HasSuffix(name, "_test.go"):
			return nil
		}
		file, err := parser.ParseFile(token.NewFileSet(), name, nil, parser.SkipObjectResolution)
		if err != nil {
			return err
		}
		dir, err := filepath.Rel(provider, filepath.Dir(name))
		dir = filepath.ToSlash(dir)
		found[dir] = slices.Compact(slices.Sorted(slices.Values(append(found[dir], actionsInFile(file)...))))
		return err
	})
	if err != nil {
		t.Fatal(err)
	}
	return found
}

func actionsInFile(file *ast.File) []string {
	prefixes := map[string]string{}
	for _, spec := range file.Imports {
		parent, service := path.Split(strings.Trim(spec.Path.Value, `"`))
		// STS serves the credentials, and no loop.
		if parent != "github.com/aws/aws-sdk-go-v2/service/" || service == "sts" {
			continue
		}
		name := service
		if spec.Name != nil {
			name = spec.Name.Name
		}
		prefixes[name] = strings.TrimSuffix(service, "v2") + ":"
	}

	var actions []string
	for node := range ast.Preorder(file) {
		selector, ok := node.(*ast.SelectorExpr)
		if !ok {
			continue
		}
		operation, isInput := strings.CutSuffix(selector.Sel.Name, "Input")
		if pkg, ok := selector.X.(*ast.Ident); ok && isInput && prefixes[pkg.Name] != "" {
			actions = append(actions, prefixes[pkg.Name]+operation)
		}
	}
	return actions
}
