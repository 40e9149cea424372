package programs

import (
	"fmt"
	"runtime"

	"github.com/tropopause/tropopause/internal/suggest"
)

const (
	// KubernetesVersion is the version of the Kubernetes programs that are fetched.
	KubernetesVersion = "1.34.3"
	linterVersion     = "2.12.2"
	motoVersion       = "5.1.22"

	kubernetes = "kubernetes"
	linter     = "golangci-lint"
)

// program says where one program comes from. Unless it is written in Python, it
// is statically linked, and so can leave the package that it came in.
type program struct {
	name string
	// The programs of one project and version share a folder.
	project, version string
	condaPackage     string
	// checksumURL lists the SHA-256 of url.
	url, checksumURL string
	// member is the program's path in a .tar.gz at url. If it is empty, url is
	// the program itself.
	member string
	// python lists the packages of a Python program. They have the same names
	// for conda and for pip.
	python []string
}

// sites are the base addresses of releases.
type sites struct{ kubernetes, linter string }

func makersSites() sites {
	return sites{
		kubernetes: "https://dl.k8s.io/release",
		linter:     "https://github.com/golangci/golangci-lint/releases/download",
	}
}

func catalog(s sites) []program {
	kube := func(name, condaPackage string) program {
		url := fmt.Sprintf("%s/v%s/bin/%s/%s/%s", s.kubernetes, KubernetesVersion, runtime.GOOS, runtime.GOARCH, name)
		return program{
			name: name, project: kubernetes, version: KubernetesVersion,
			condaPackage: condaPackage, url: url, checksumURL: url + ".sha256",
		}
	}
	release := fmt.Sprintf("%s/v%s/", s.linter, linterVersion)
	archive := fmt.Sprintf("%s-%s-%s-%s", linter, linterVersion, runtime.GOOS, runtime.GOARCH)
	return []program{
		kube("kube-apiserver", "kubernetes-server"),
		kube("kube-scheduler", "kubernetes-server"),
		kube("kube-controller-manager", "kubernetes-server"),
		kube("kubectl", "kubernetes-client"),
		{
			name: linter, project: linter, version: linterVersion, condaPackage: linter,
			url:         release + archive + ".tar.gz",
			checksumURL: release + linter + "-" + linterVersion + "-checksums.txt",
			member:      archive + "/" + linter,
		},
		{
			name: "moto_server", project: "moto", version: motoVersion,
			python: []string{"moto==" + motoVersion, "flask", "flask-cors"},
		},
	}
}

// Kubernetes lists the Kubernetes programs that Find knows.
func Kubernetes() []string {
	var names []string
	for _, p := range catalog(sites{}) {
		if p.project == kubernetes {
			names = append(names, p.name)
		}
	}
	return names
}

func lookUp(name string, s sites) (program, error) {
	var names []string
	for _, p := range catalog(s) {
		if p.name == name {
			return p, nil
		}
		names = append(names, p.name)
	}
	return program{}, fmt.Errorf("unknown program %q: %s", name, suggest.Hint(name, names))
}
