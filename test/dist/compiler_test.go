package dist_test

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
)

// A module's version is part of the build cache's key, so go install would spend minutes compiling
// what the checkout has compiled already. This program is therefore its -toolexec. It hands over
// the checkout's object for a package whose files are the same, byte for byte, and fails otherwise.
// Fetching the module, choosing its files, compiling the main packages and linking are left to Go.

// compiledVariable names a file of the checkout's packages, by import path.
const compiledVariable = "TROPOPAUSE_TEST_COMPILED"

type compiledPackage struct {
	ImportPath, Dir, Export string
	GoFiles, EmbedFiles     []string
}

func TestMain(m *testing.M) {
	list := os.Getenv(compiledVariable)
	if list == "" {
		os.Exit(m.Run())
	}
	if err := runTool(list, os.Args[1:]); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

// compile builds the programs' packages, links nothing, and returns the file for compiledVariable.
func compile(t *testing.T) string {
	// The download fetches nothing unless the cache lacks a module, which go install could then not get.
	run(t, root, os.Environ(), "go", "mod", "download")
	printed := run(t, root, append(os.Environ(), "CGO_ENABLED=0"),
		"go", "list", "-trimpath", "-export", "-deps", "-json=ImportPath,Dir,Export,GoFiles,EmbedFiles", "./cmd/...")
	packages := map[string]compiledPackage{}
	for decoder := json.NewDecoder(strings.NewReader(printed)); decoder.More(); {
		var p compiledPackage
		check(t, decoder.Decode(&p))
		if strings.HasPrefix(p.ImportPath, module+"/") {
			packages[p.ImportPath] = p
		}
	}
	text, err := json.Marshal(packages)
	list := filepath.Join(t.TempDir(), "compiled.json")
	check(t, errors.Join(err, os.WriteFile(list, text, 0o600)))
	return list
}

func runTool(list string, command []string) error {
	flag := func(name string) string {
		if i := slices.Index(command, name); i >= 0 {
			return command[i+1]
		}
		return ""
	}
	if filepath.Base(command[0]) != "compile" || !strings.HasPrefix(flag("-p"), module+"/") {
		return syscall.Exec(command[0], command, os.Environ())
	}
	var packages map[string]compiledPackage
	if err := readJSON(list, &packages); err != nil {
		return err
	}
	// Files maps a name in the package to a path.
	embedded := struct{ Files map[string]string }{map[string]string{}}
	if config := flag("-embedcfg"); config != "" {
		if err := readJSON(config, &embedded); err != nil {
			return err
		}
	}
	inputs := embedded.Files
	for _, source := range command[slices.Index(command, "-pack")+1:] {
		inputs[filepath.Base(source)] = source
	}
	p := packages[flag("-p")]
	if err := p.isMadeOf(inputs); err != nil {
		return err
	}
	object, err := os.ReadFile(p.Export)
	if err != nil {
		return err
	}
	return os.WriteFile(flag("-o"), object, 0o600)
}

func (p compiledPackage) isMadeOf(inputs map[string]string) error {
	got, want := slices.Sorted(maps.Keys(inputs)), slices.Sorted(slices.Values(slices.Concat(p.GoFiles, p.EmbedFiles)))
	if !slices.Equal(got, want) {
		return fmt.Errorf("the published package has %v, and the checkout's has %v", got, want)
	}
	for name, path := range inputs {
		published, err := os.ReadFile(path)
		own, ownErr := os.ReadFile(filepath.Join(p.Dir, name))
		if err := errors.Join(err, ownErr); err != nil {
			return err
		}
		if !bytes.Equal(published, own) {
			return fmt.Errorf("the published %s is not the checkout's", name)
		}
	}
	return nil
}

func readJSON(path string, value any) error {
	text, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	return json.Unmarshal(text, value)
}

func TestOnlyTheSameFilesGetTheCheckoutsObject(t *testing.T) {
	p := compiledPackage{Dir: root, GoFiles: []string{"go.mod"}, EmbedFiles: []string{"LICENSE"}}
	for _, c := range []struct {
		inputs map[string]string
		same   bool
	}{
		{map[string]string{"go.mod": root + "/go.mod", "LICENSE": root + "/LICENSE"}, true},
		{map[string]string{"go.mod": root + "/go.mod", "LICENSE": root + "/go.sum"}, false},
		{map[string]string{"go.mod": root + "/go.mod"}, false},
	} {
		if err := p.isMadeOf(c.inputs); (err == nil) != c.same {
			t.Errorf("%v: got %v", c.inputs, err)
		}
	}
}
