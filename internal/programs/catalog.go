package programs

import (
	"cmp"
	"fmt"
	"os"
	"regexp"
	"runtime"
	"strings"

	"github.com/tropopause/tropopause/internal/suggest"
)

const (
	// KubernetesVersion is the newest version that is tested, and the one that is
	// fetched unless VersionVariable names another.
	KubernetesVersion = "1.34.3"
	// OldestKubernetes is the oldest version that the cloud manager is tested on.
	OldestKubernetes = "1.31.4"
	// VersionVariable is the environment variable that picks a Kubernetes version.
	VersionVariable = "TROPOPAUSE_KUBERNETES_VERSION"

	helmVersion   = "3.19.0"
	linterVersion = "2.12.2"
	motoVersion   = "5.1.22"

	kubernetes = "kubernetes"
	linter     = "golangci-lint"
)

// program says where one program comes from. Unless it is written in Python, it
// needs no library but the C one, and so can leave the package that it came in.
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
type sites struct{ kubernetes, helm, linter string }

func makersSites() sites {
	return sites{
		kubernetes: "https://dl.k8s.io/release",
		helm:       "https://get.helm.sh",
		linter:     "https://github.com/golangci/golangci-lint/releases/download",
	}
}

// ChosenKubernetes is the version in VersionVariable, or else KubernetesVersion. It is
// checked, as it becomes part of a path, an address and a command line.
func ChosenKubernetes() (string, error) {
	version := strings.TrimPrefix(strings.TrimSpace(cmp.Or(os.Getenv(VersionVariable), KubernetesVersion)), "v")
	if !regexp.MustCompile(`^1\.\d{1,3}\.\d{1,3}$`).MatchString(version) {
		return "", fmt.Errorf("%s is %q: give a whole version, such as %s", VersionVariable, os.Getenv(VersionVariable), OldestKubernetes)
	}
	return version, nil
}

func catalog(s sites, kubeVersion string) []program {
	kube := func(name, condaPackage string) program {
		url := fmt.Sprintf("%s/v%s/bin/%s/%s/%s", s.kubernetes, kubeVersion, runtime.GOOS, runtime.GOARCH, name)
		return program{
			name: name, project: kubernetes, version: kubeVersion,
			condaPackage: condaPackage, url: url, checksumURL: url + ".sha256",
		}
	}
	release := fmt.Sprintf("%s/v%s/", s.linter, linterVersion)
	archive := fmt.Sprintf("%s-%s-%s-%s", linter, linterVersion, runtime.GOOS, runtime.GOARCH)
	platform := runtime.GOOS + "-" + runtime.GOARCH
	helmURL := fmt.Sprintf("%s/helm-v%s-%s.tar.gz", s.helm, helmVersion, platform)
	return []program{
		kube("kube-apiserver", "kubernetes-server"),
		kube("kube-scheduler", "kubernetes-server"),
		kube("kube-controller-manager", "kubernetes-server"),
		kube("kubelet", "kubernetes-node"),
		kube("kube-proxy", "kubernetes-node"),
		kube("kubectl", "kubernetes-client"),
		{
			name: "helm", project: "helm", version: helmVersion, condaPackage: "kubernetes-helm",
			url: helmURL, checksumURL: helmURL + ".sha256sum", member: platform + "/helm",
		},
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
	for _, p := range catalog(sites{}, KubernetesVersion) {
		if p.project == kubernetes {
			names = append(names, p.name)
		}
	}
	return names
}

func lookUp(name, version string, s sites) (_ program, err error) {
	if version == "" {
		if version, err = ChosenKubernetes(); err != nil {
			return program{}, err
		}
	}
	var names []string
	for _, p := range catalog(s, version) {
		if p.name == name {
			return p, nil
		}
		names = append(names, p.name)
	}
	return program{}, fmt.Errorf("unknown program %q: %s", name, suggest.Hint(name, names))
}
