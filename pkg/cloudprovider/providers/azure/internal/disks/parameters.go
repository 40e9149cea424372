package disks

import (
	"regexp"

	"github.com/tropopause/tropopause/internal/storageclass"
)

// class is what a StorageClass's parameters ask for. A zero value was not given.
type class struct {
	sku, skuAlias, caching                 string
	subscription, group, location, name    string
	iops, throughput, sector, shares       int32
	encryptionSet, encryptionType          string
	accessPolicy, access, publicAccess     string
	tags, tagDelimiter                     string
	bursting, performancePlus, accelerated bool
}

const (
	noCache, readCache, writeCache = "None", "ReadOnly", "ReadWrite"
	customerKey                    = "EncryptionAtRestWithCustomerKey"
	denyAll, allowPrivate          = "DenyAll", "AllowPrivate"
	noPublicAccess                 = "Disabled"
)

var (
	subscriptionForm = regexp.MustCompile(`(?i)^[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}$`)
	groupForm        = regexp.MustCompile(`^[\pL\pN_().-]{0,89}[\pL\pN_()-]$`)
	locationForm     = regexp.MustCompile(`^[A-Za-z0-9 ]{1,64}$`)
)

func (c *class) parameters() []storageclass.Parameter {
	const tunableOnly, tuning = "For `UltraSSD_LRS` and `PremiumV2_LRS`.", "Tunes the official driver. It has no effect here."
	anything := storageclass.Text(new(string))
	return []storageclass.Parameter{
		{Name: "skuName", Value: storageclass.Choice(&c.sku, skuNames()...), Default: defaultSKU, Meaning: "The kind of disk."},
		{Name: "storageAccountType", Value: storageclass.Choice(&c.skuAlias, skuNames()...), Meaning: "Another name for `skuName`."},
		{Name: "kind", Value: storageclass.Choice(new(string), "managed"), Default: "managed", Meaning: "There are no blob disks."},
		{Name: "fsType", Value: storageclass.Choice(new(string), "ext4", "xfs"), Default: "ext4", Meaning: "Another name for `csi.storage.k8s.io/fstype`."},
		{Name: "cachingMode", Value: storageclass.Choice(&c.caching, readCache, noCache, writeCache), Default: readCache, Meaning: "The host's cache. Ultra, Premium v2 and shared disks have none, nor has a disk of 4096 GiB or more."},
		{Name: "resourceGroup", Value: matching(&c.group, groupForm, "the name of a resource group"), Default: "the cluster's", Meaning: "Where the disk is made. The group must exist."},
		{Name: "subscriptionID", Value: matching(&c.subscription, subscriptionForm, "the ID of a subscription"), Default: "the cluster's", Meaning: "Another one needs `resourceGroup`."},
		{Name: "location", Value: matching(&c.location, locationForm, "the name of a region"), Default: "the cluster's", Meaning: "It must be that of the Nodes that use the disk."},
		{Name: "DiskIOPSReadWrite", Value: storageclass.Number(&c.iops), Default: "500 for Ultra", Meaning: tunableOnly},
		{Name: "DiskMBpsReadWrite", Value: storageclass.Number(&c.throughput), Default: "100 for Ultra", Meaning: tunableOnly},
		{Name: "LogicalSectorSize", Value: storageclass.Number(&c.sector), Default: "4096", Meaning: "4096 or 512. " + tunableOnly},
		{Name: "diskEncryptionSetID", Value: reference(&c.encryptionSet, "diskEncryptionSets"), Meaning: "Encrypts the disk with your key."},
		{Name: "diskEncryptionType", Value: storageclass.Choice(&c.encryptionType, customerKey, "EncryptionAtRestWithPlatformAndCustomerKeys"), Default: customerKey, Meaning: "Needs `diskEncryptionSetID`."},
		{Name: "networkAccessPolicy", Value: storageclass.Choice(&c.accessPolicy, denyAll, "AllowAll", allowPrivate), Default: denyAll, Meaning: "From where the disk can be exported."},
		{Name: "diskAccessID", Value: reference(&c.access, "diskAccesses"), Meaning: "Needed with `AllowPrivate`, and only with that."},
		{Name: "publicNetworkAccess", Value: storageclass.Choice(&c.publicAccess, noPublicAccess, "Enabled"), Default: noPublicAccess, Meaning: "Whether it can be exported over the internet."},
		{Name: "tags", Value: storageclass.Text(&c.tags), Meaning: "Tags, as `a=b,c=d`. Values may hold placeholders."},
		{Name: "tagValueDelimiter", Value: storageclass.Text(&c.tagDelimiter), Default: ",", Meaning: "What stands between two tags."},
		{Name: "diskName", Value: storageclass.Text(&c.name), Default: "the volume's name", Meaning: "It may hold placeholders. Two claims cannot have one name."},
		{Name: "maxShares", Value: storageclass.Number(&c.shares), Default: "1", Meaning: "How many Nodes can have the disk at once, as a raw block volume."},
		{Name: "enableBursting", Value: storageclass.Toggle(&c.bursting), Default: "false", Meaning: "On-demand bursting."},
		{Name: "enablePerformancePlus", Value: storageclass.Toggle(&c.performancePlus), Default: "false", Meaning: "Raises the limits on IOPS and throughput, and the size to at least 513 GiB."},
		{Name: "writeAcceleratorEnabled", Value: storageclass.Toggle(&c.accelerated), Default: "false", Meaning: "For `Premium_LRS`, on machines that have it."},
		{Name: "perfProfile", Value: anything, Meaning: tuning},
		{Name: "device-setting/*", Value: anything, Meaning: tuning},
		{Name: "userAgent", Value: anything, Meaning: tuning},
		{Name: "attachDiskInitialDelay", Value: anything, Meaning: tuning},
		{Name: "enableAsyncAttach", Value: anything, Meaning: tuning},
		{Name: "zoned", Value: anything, Meaning: "It has no effect."},
	}
}

// unsupported has the way forward for what only the in-tree driver took.
var unsupported = []storageclass.Unsupported{
	{Name: "zone", Fix: "use the StorageClass's allowedTopologies"},
	{Name: "zones", Fix: "use the StorageClass's allowedTopologies"},
	{Name: "storageAccount", Fix: "remove it, since managed disks have no storage account"},
}

// parseClass returns every mistake, and what it could read despite them.
func parseClass(given map[string]string) (c class, problems []error) {
	problems = storageclass.Read(given, c.parameters(), unsupported)
	return c, problems
}

func matching(to *string, form *regexp.Regexp, what string) storageclass.Value {
	return storageclass.Matching(to, what, "use "+what, form.MatchString)
}

func reference(to *string, kind string) storageclass.Value {
	return storageclass.Matching(to, "a resource ID", "write it as "+computeForm(kind), func(text string) bool { return isCompute(text, kind) })
}
