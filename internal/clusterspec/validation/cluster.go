package validation

import (
	"fmt"
	"math"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/tropopause/tropopause/internal/clusterspec"
)

const (
	// oldestMinor is the first Kubernetes whose API server has the flags that it is given.
	oldestMinor = 27
	// oldestDashboardMinor is the oldest on which the cloud manager is tested.
	oldestDashboardMinor = 31
	// Lower ports need root.
	minPort = 1024
	maxTTL  = 10 * 365 * 24 * time.Hour
)

var (
	wholeVersion = regexp.MustCompile(`^1\.(\d{1,3})\.\d{1,3}$`)
	tokenFormat  = regexp.MustCompile(`^[a-z0-9]{6}(\.[a-z0-9]{16})?$`)
	tokenGroup   = regexp.MustCompile(`^system:bootstrappers:[a-z0-9:-]{0,255}[a-z0-9]$`)
)

func validateCluster(spec *clusterspec.Spec, steps []string) field.ErrorList {
	s, path := spec.Cluster.Spec, field.NewPath("spec")
	return slices.Concat(
		validateLabelValue(field.NewPath("metadata", "name"), spec.Cluster.Name),
		validateVersion(path.Child("kubernetesVersion"), s.KubernetesVersion),
		validateNetworking(path.Child("networking"), spec),
		validatePort(path.Child("apiServer", "port"), s.APIServer.Port, math.MaxUint16),
		validateAPIServerArgs(path.Child("apiServer", "extraArgs"), s.APIServer.ExtraArgs),
		validateManager(path.Child("coreManager"), s.CoreManager, clusterspec.Tropopause, clusterspec.Stock, clusterspec.None),
		validateManager(path.Child("cloudManager"), s.CloudManager, clusterspec.Tropopause, clusterspec.None),
		validateEncryption(path.Child("encryption"), s.Encryption),
		eachOf(path.Child("bootstrapTokens"), s.BootstrapTokens, maxTokens, tokenID, validateToken),
		validateDashboard(path.Child("addons", "dashboard"), spec),
		validateHooks(path, s.Hooks, steps),
		validateAssets(path, s.FileAssets),
	)
}

// minorOf returns 0 for what is no whole version.
func minorOf(version string) int {
	match := wholeVersion.FindStringSubmatch(version)
	if match == nil {
		return 0
	}
	minor, _ := strconv.Atoi(match[1]) // It has three digits at most.
	return minor
}

func validateVersion(path *field.Path, version string) field.ErrorList {
	if version != "" && minorOf(version) < oldestMinor {
		return field.ErrorList{field.Invalid(path, Shown(version), fmt.Sprintf("must be a whole version such as 1.34.3, and 1.%d.0 or later", oldestMinor))}
	}
	return nil
}

func validatePort(path *field.Path, port, highest int32) field.ErrorList {
	if port != 0 && (port < minPort || port > highest) {
		return field.ErrorList{field.Invalid(path, port, fmt.Sprintf("must be from %d to %d, or 0 for a free port", minPort, highest))}
	}
	return nil
}

// validateAPIServerArgs keeps out the flags that would part an API server from its data.
func validateAPIServerArgs(path *field.Path, args []string) field.ErrorList {
	mistakes := validateArgs(path, args)
	for i, arg := range args[:min(len(args), maxItems)] {
		name, _, _ := strings.Cut(strings.ReplaceAll(arg, "_", "-"), "=")
		if instead, reserved := map[string]string{
			"--encryption-provider-config": "set spec.encryption",
			"--secure-port":                "set spec.apiServer.port",
			"--service-cluster-ip-range":   "set spec.networking.serviceCIDRs",
			"--etcd-servers":               "remove it",
			"--etcd-prefix":                "remove it",
		}[name]; reserved {
			mistakes = append(mistakes, field.Forbidden(path.Index(i), name+" is local-cluster's to give: "+instead))
		}
	}
	return mistakes
}

func validateManager(path *field.Path, m clusterspec.Manager, known ...clusterspec.Implementation) field.ErrorList {
	if m.Implementation == clusterspec.None && len(m.ExtraArgs) > 0 {
		return field.ErrorList{field.Forbidden(path.Child("extraArgs"), "the implementation is none, so nothing would get these flags: remove them")}
	}
	return append(oneOf(path.Child("implementation"), m.Implementation, known...), validateArgs(path.Child("extraArgs"), m.ExtraArgs)...)
}

func validateEncryption(path *field.Path, e clusterspec.Encryption) field.ErrorList {
	if e.Key == "" {
		return nil
	}
	if e.KeyFile != "" {
		return field.ErrorList{field.Forbidden(path.Child("keyFile"), "there is only one key: remove this or key")}
	}
	if _, err := clusterspec.DecodeKey(e.Key); err != nil {
		return field.ErrorList{hidden(path.Child("key"), err.Error())}
	}
	return nil
}

// tokenID is empty for a token that is so malformed that its first part may be the secret.
func tokenID(t clusterspec.BootstrapToken) string {
	if id, _ := t.Split(); tokenFormat.MatchString(t.Token) {
		return id
	}
	return ""
}

func validateToken(path *field.Path, t clusterspec.BootstrapToken) (mistakes field.ErrorList) {
	if tokenID(t) == "" {
		mistakes = append(mistakes, hidden(path.Child("token"),
			"must be 6 small letters or digits, then a dot and 16 more; give only the first 6 to have the rest generated"))
	}
	if ttl := t.TTL.Duration; ttl < time.Second || ttl > maxTTL {
		mistakes = append(mistakes, field.Invalid(path.Child("ttl"), ttl.String(), fmt.Sprintf("must be from 1s to %dh", maxTTL/time.Hour)))
	}
	return append(mistakes, eachOf(path.Child("groups"), t.Groups, maxItems, itself, func(path *field.Path, group string) field.ErrorList {
		if !tokenGroup.MatchString(group) {
			return field.ErrorList{field.Invalid(path, Shown(group), "must be system:bootstrappers: and then small letters, digits, ':' or '-'")}
		}
		return nil
	})...)
}

// RunsDashboard reports whether a Kubernetes version is new enough. One that is not known passes.
func RunsDashboard(version string) bool {
	minor := minorOf(version)
	return minor == 0 || minor >= oldestDashboardMinor
}

func validateDashboard(path *field.Path, spec *clusterspec.Spec) field.ErrorList {
	s := spec.Cluster.Spec
	mistakes := validatePort(path.Child("port"), s.Addons.Dashboard.Port, math.MaxUint16-maxControlPlane+1)
	refuse := func(format string, args ...any) {
		mistakes = append(mistakes, field.Forbidden(path.Child("enabled"), fmt.Sprintf(format, args...)))
	}
	if !s.Addons.Dashboard.Enabled {
		return mistakes
	}
	if !RunsDashboard(s.KubernetesVersion) {
		refuse("the dashboard is served by the cloud manager, which is supported from Kubernetes 1.%d, and this cluster has %s: turn it off, or raise spec.kubernetesVersion",
			oldestDashboardMinor, s.KubernetesVersion)
	}
	if s.CloudManager.Implementation == clusterspec.None {
		refuse("the dashboard is served by the cloud manager, and spec.cloudManager.implementation is none: turn it off")
	}
	if spec.Real() {
		refuse("a cluster with real nodes has a network of its own, where no browser could reach the dashboard: turn it off")
	}
	return mistakes
}
