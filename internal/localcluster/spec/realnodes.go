package spec

import (
	"errors"
	"fmt"
	"io/fs"
	"net/netip"
	"os"
	"path/filepath"

	"k8s.io/apimachinery/pkg/util/validation/field"
)

const (
	// Each real node takes a quarter of a GiB, and several of the 128 inotify
	// instances that a user has by default.
	maxRealNodes = 10
	maxImages    = 100
)

// Gateway is the router's address in the network of real nodes.
func Gateway() netip.Prefix { return netip.MustParsePrefix("10.0.0.1/16") }

// UseRealNodes is the override that --real-nodes stands for.
func UseRealNodes(c *Cluster) { c.Spec.Nodes.Real = true }

func validateRealNodes(path *field.Path, s ClusterSpec) (problems field.ErrorList) {
	nodes := path.Child("nodes")
	if !s.Nodes.Real {
		if len(s.Nodes.Images) > 0 {
			problems = append(problems, field.Forbidden(nodes.Child("images"), "simulated nodes run no images: set spec.nodes.real to true, or remove them"))
		}
		return problems
	}
	if count := *s.Nodes.Count; count > maxRealNodes {
		problems = append(problems, field.Invalid(nodes.Child("count"), count, fmt.Sprintf("must be at most %d with real nodes", maxRealNodes)))
	}
	if len(s.Nodes.Images) > maxImages {
		problems = append(problems, field.TooMany(nodes.Child("images"), len(s.Nodes.Images), maxImages))
	}
	networking := path.Child("networking")
	problems = append(problems, validateRealRanges(networking.Child("podCIDRs"), s.Networking.PodCIDRs)...)
	return append(problems, validateRealRanges(networking.Child("serviceCIDRs"), s.Networking.ServiceCIDRs)...)
}

// validateRealRanges leaves what is wrong for any cluster to validateNetworking.
func validateRealRanges(path *field.Path, cidrs []string) (problems field.ErrorList) {
	for i, cidr := range cidrs[:min(len(cidrs), 2)] {
		switch prefix, _ := netip.ParsePrefix(cidr); {
		case prefix.Addr().Is6():
			problems = append(problems, field.Invalid(path.Index(i), cidr, "real nodes have IPv4 only: remove this range"))
		case prefix.Overlaps(Gateway()):
			problems = append(problems, field.Invalid(path.Index(i), cidr, "must not overlap the real nodes' own range, "+Gateway().Masked().String()))
		}
	}
	return problems
}

// findImages makes the archives' paths absolute, from the cluster file's folder.
func findImages(archives []string, dir string) error {
	var problems field.ErrorList
	for i, archive := range archives {
		path := archive
		if !filepath.IsAbs(path) {
			path = filepath.Join(dir, path)
		}
		path, err := filepath.Abs(path)
		if err == nil {
			err = checkArchive(path)
		}
		if err != nil {
			problems = append(problems, field.Invalid(field.NewPath("spec", "nodes", "images").Index(i), shown(archive),
				fmt.Sprintf("%v: give the path of an image archive, absolute or from this file's folder", err)))
		}
		archives[i] = path
	}
	return oneLine(problems)
}

func checkArchive(path string) error {
	info, err := os.Stat(path)
	switch failure, _ := errors.AsType[*fs.PathError](err); {
	case failure != nil:
		return failure.Err
	case err != nil:
		return err
	case !info.Mode().IsRegular():
		return errors.New("not a file")
	case info.Size() == 0:
		return errors.New("the file is empty")
	}
	return nil
}
