package ebs

import (
	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"

	"github.com/tropopause/tropopause/internal/storageclass"
)

const tagParameter = "tagSpecification"

// class is what a StorageClass's parameters ask for. A zero number was not given.
type class struct {
	kind                         ec2types.VolumeType
	iops, iopsPerGiB, throughput int64
	raiseIOPS, keepRatio         bool
	// encrypted is nil if it was not given.
	encrypted *bool
	key       string
	// tags are KEY=TEMPLATE, by parameter.
	tags map[string]string
}

// parameters binds each to its field. The table in the manual is checked against these.
func (c *class) parameters() []storageclass.Parameter {
	var types []string
	for _, l := range kinds() {
		types = append(types, string(l.kind))
	}
	encrypted := storageclass.Value{Set: func(key, text string) error {
		c.encrypted = new(bool)
		return storageclass.Toggle(c.encrypted).Set(key, text)
	}}
	tag := storageclass.Value{Set: func(key, text string) error {
		c.tags[key] = text
		return nil
	}}
	return []storageclass.Parameter{
		{Name: "type", Value: storageclass.Choice(&c.kind, types...), Default: "gp3", Meaning: "One of the types below."},
		{Name: "iops", Value: storageclass.Number(&c.iops), Meaning: "For gp3, io1 and io2. The last two need this or `iopsPerGB`."},
		{Name: "iopsPerGB", Value: storageclass.Number(&c.iopsPerGiB), Meaning: "IOPS for each GiB, in place of `iops`. The product is capped at what the type allows."},
		{Name: "allowAutoIOPSPerGBIncrease", Value: storageclass.Toggle(&c.raiseIOPS), Default: "false", Meaning: "Raises IOPS that are too few to the type's least."},
		{Name: "allowAutoIOPSIncreaseOnModify", Value: storageclass.Toggle(&c.keepRatio), Default: "false", Meaning: "Keeps to `iopsPerGB` when the disk grows."},
		{Name: "throughput", Value: storageclass.Number(&c.throughput), Meaning: "MiB/s, for gp3: 125 to 2000. EC2's default is 125."},
		{Name: "encrypted", Value: encrypted, Default: "false", Meaning: "Encrypts the disk. An account that encrypts by default does so either way."},
		{Name: "kmsKeyId", Value: storageclass.Text(&c.key), Meaning: "The id, alias or ARN of the key. It implies `encrypted`."},
		{Name: tagParameter + "*", Value: tag, Meaning: "A tag, as `KEY=VALUE`. Add any suffix to give several: `tagSpecification_1`."},
	}
}

const (
	useTopologies = "use the StorageClass's allowedTopologies"
	noFormatting  = "remove it, since filesystems are made with their defaults"
	onlyEmpty     = "remove it, since this driver makes only empty disks"
)

// unsupported are those that only other EBS drivers take.
var unsupported = []storageclass.Unsupported{
	{Name: "fsType", Fix: "use csi.storage.k8s.io/fstype"},
	{Name: "zone", Fix: useTopologies},
	{Name: "zones", Fix: useTopologies},
	{Name: "blockSize", Fix: noFormatting},
	{Name: "inodeSize", Fix: noFormatting},
	{Name: "bytesPerInode", Fix: noFormatting},
	{Name: "numberOfInodes", Fix: noFormatting},
	{Name: "ext4BigAlloc", Fix: noFormatting},
	{Name: "ext4ClusterSize", Fix: noFormatting},
	{Name: "ext4EncryptionSupport", Fix: noFormatting},
	{Name: "volumeInitializationRate", Fix: onlyEmpty},
	{Name: "blockAttachUntilInitialized", Fix: onlyEmpty},
	{Name: "blockExpress", Fix: "remove it, since it has no effect"},
}

// parseClass returns every mistake, and what it could read despite them.
func parseClass(given map[string]string) (class, []error) {
	c := class{kind: ec2types.VolumeTypeGp3, tags: map[string]string{}}
	problems := storageclass.Read(given, c.parameters(), unsupported)
	return c, problems
}
