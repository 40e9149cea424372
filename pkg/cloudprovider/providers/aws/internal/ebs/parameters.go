package ebs

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"

	"github.com/tropopause/tropopause/internal/suggest"
)

const tagParameter = "tagSpecification"

// class is what a StorageClass's parameters ask for. A zero number was not given.
type class struct {
	kind                         ec2types.VolumeType
	iops, iopsPerGiB, throughput int64
	encrypted                    *bool
	key                          string
	raiseIOPS, keepRatio         *bool
	// tags are KEY=TEMPLATE, by parameter.
	tags map[string]string
}

// parameter declares one. The table in the manual is checked against these.
type parameter struct {
	name, initial, meaning string
	set                    func(c *class, key, value string) error
}

func parameters() []parameter {
	return []parameter{
		{"type", "gp3", "One of the types below.", setKind},
		{"iops", "", "For gp3, io1 and io2. The last two need this or `iopsPerGB`.",
			func(c *class, _, value string) error { return setNumber(&c.iops, value) }},
		{"iopsPerGB", "", "IOPS for each GiB, in place of `iops`. The product is capped at what the type allows.",
			func(c *class, _, value string) error { return setNumber(&c.iopsPerGiB, value) }},
		{"allowAutoIOPSPerGBIncrease", "false", "Raises IOPS that are too few to the type's least.",
			func(c *class, _, value string) error { return setSwitch(&c.raiseIOPS, value) }},
		{"allowAutoIOPSIncreaseOnModify", "false", "Keeps to `iopsPerGB` when the disk grows.",
			func(c *class, _, value string) error { return setSwitch(&c.keepRatio, value) }},
		{"throughput", "", "MiB/s, for gp3: 125 to 2000. EC2's default is 125.",
			func(c *class, _, value string) error { return setNumber(&c.throughput, value) }},
		{"encrypted", "false", "Encrypts the disk. An account that encrypts by default does so either way.",
			func(c *class, _, value string) error { return setSwitch(&c.encrypted, value) }},
		{"kmsKeyId", "", "The id, alias or ARN of the key. It implies `encrypted`.",
			func(c *class, _, value string) error { c.key = value; return nil }},
		{tagParameter, "", "A tag, as `KEY=VALUE`. Add any suffix to give several: `tagSpecification_1`.",
			func(c *class, key, value string) error { c.tags[key] = value; return nil }},
	}
}

// insteadOf has the way forward for a parameter that only other EBS drivers take.
func insteadOf(key string) string {
	switch strings.ToLower(key) {
	case "fstype":
		return "use csi.storage.k8s.io/fstype"
	case "zone", "zones":
		return "use the StorageClass's allowedTopologies"
	case "blocksize", "inodesize", "bytesperinode", "numberofinodes", "ext4bigalloc", "ext4clustersize", "ext4encryptionsupport":
		return "remove it, since filesystems are made with their defaults"
	case "volumeinitializationrate", "blockattachuntilinitialized":
		return "remove it, since this driver makes only empty disks"
	case "blockexpress":
		return "remove it, since it has no effect"
	}
	return ""
}

// parseClass returns every mistake, and what it could read despite them.
func parseClass(given map[string]string) (class, []error) {
	c := class{kind: ec2types.VolumeTypeGp3, tags: map[string]string{}}
	var problems []error
	seen := map[string]string{}
	for _, key := range slices.Sorted(maps.Keys(given)) {
		folded := strings.ToLower(strings.TrimSpace(key))
		err := c.set(folded, key, strings.TrimSpace(given[key]))
		if earlier, repeated := seen[folded]; repeated {
			err = fmt.Errorf("repeats %.80q: remove one", earlier)
		}
		if seen[folded] = key; err != nil {
			problems = append(problems, fmt.Errorf("parameter %.80q %w", key, err))
		}
	}
	return c, problems
}

func (c *class) set(folded, key, value string) error {
	var names []string
	for _, p := range parameters() {
		if name := strings.ToLower(p.name); folded == name || p.name == tagParameter && strings.HasPrefix(folded, name) {
			return p.set(c, key, value)
		}
		names = append(names, p.name)
	}
	if fix := insteadOf(folded); fix != "" {
		return errors.New("is not supported: " + fix)
	}
	return errors.New("is unknown: " + suggest.Hint(key, names))
}

func setKind(c *class, _, value string) error {
	c.kind = ec2types.VolumeType(strings.ToLower(value))
	var names []string
	for _, l := range kinds() {
		if l.kind == c.kind {
			return nil
		}
		names = append(names, string(l.kind))
	}
	return fmt.Errorf("is %.80q: use one of %s", value, strings.Join(names, ", "))
}

func setNumber(to *int64, value string) error {
	n, err := strconv.ParseInt(value, 10, 32)
	if err != nil || n <= 0 {
		return fmt.Errorf("is %.80q: use a whole number above 0, with no unit", value)
	}
	*to = n
	return nil
}

func setSwitch(to **bool, value string) error {
	on, err := strconv.ParseBool(strings.ToLower(value))
	if err != nil {
		return fmt.Errorf("is %.80q: use true or false", value)
	}
	*to = &on
	return nil
}
