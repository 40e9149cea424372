package disks

import (
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/tropopause/tropopause/internal/suggest"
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

// parameter declares one. A name that ends in a star stands for all that begin so.
type parameter struct {
	name             string
	value            value
	initial, meaning string
}

// value says what a parameter takes, and stores it.
type value struct {
	syntax string
	set    func(text string) error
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

func (c *class) parameters() []parameter {
	const tunableOnly, tuning = "For `UltraSSD_LRS` and `PremiumV2_LRS`.", "Tunes the official driver. It has no effect here."
	anything := text(new(string))
	return []parameter{
		{"skuName", choice(&c.sku, skuNames()...), defaultSKU, "The kind of disk."},
		{"storageAccountType", choice(&c.skuAlias, skuNames()...), "", "Another name for `skuName`."},
		{"kind", choice(new(string), "managed"), "managed", "There are no blob disks."},
		{"fsType", choice(new(string), "ext4", "xfs"), "ext4", "Another name for `csi.storage.k8s.io/fstype`."},
		{"cachingMode", choice(&c.caching, readCache, noCache, writeCache), readCache,
			"The host's cache. Ultra, Premium v2 and shared disks have none, nor has a disk of 4096 GiB or more."},
		{"resourceGroup", matching(&c.group, groupForm, "the name of a resource group"), "the cluster's", "Where the disk is made. The group must exist."},
		{"subscriptionID", matching(&c.subscription, subscriptionForm, "the ID of a subscription"), "the cluster's", "Another one needs `resourceGroup`."},
		{"location", matching(&c.location, locationForm, "the name of a region"), "the cluster's", "It must be that of the Nodes that use the disk."},
		{"DiskIOPSReadWrite", number(&c.iops), "500 for Ultra", tunableOnly},
		{"DiskMBpsReadWrite", number(&c.throughput), "100 for Ultra", tunableOnly},
		{"LogicalSectorSize", number(&c.sector), "4096", "4096 or 512. " + tunableOnly},
		{"diskEncryptionSetID", reference(&c.encryptionSet, "diskEncryptionSets"), "", "Encrypts the disk with your key."},
		{"diskEncryptionType", choice(&c.encryptionType, customerKey, "EncryptionAtRestWithPlatformAndCustomerKeys"), customerKey, "Needs `diskEncryptionSetID`."},
		{"networkAccessPolicy", choice(&c.accessPolicy, denyAll, "AllowAll", allowPrivate), denyAll, "From where the disk can be exported."},
		{"diskAccessID", reference(&c.access, "diskAccesses"), "", "Needed with `AllowPrivate`, and only with that."},
		{"publicNetworkAccess", choice(&c.publicAccess, noPublicAccess, "Enabled"), noPublicAccess, "Whether it can be exported over the internet."},
		{"tags", text(&c.tags), "", "Tags, as `a=b,c=d`. Values may hold placeholders."},
		{"tagValueDelimiter", text(&c.tagDelimiter), ",", "What stands between two tags."},
		{"diskName", text(&c.name), "the volume's name", "It may hold placeholders. Two claims cannot have one name."},
		{"maxShares", number(&c.shares), "1", "How many Nodes can have the disk at once, as a raw block volume."},
		{"enableBursting", toggle(&c.bursting), "false", "On-demand bursting."},
		{"enablePerformancePlus", toggle(&c.performancePlus), "false", "Raises the limits on IOPS and throughput, and the size to at least 513 GiB."},
		{"writeAcceleratorEnabled", toggle(&c.accelerated), "false", "For `Premium_LRS`, on machines that have it."},
		{"perfProfile", anything, "", tuning},
		{"device-setting/*", anything, "", tuning},
		{"userAgent", anything, "", tuning},
		{"attachDiskInitialDelay", anything, "", tuning},
		{"enableAsyncAttach", anything, "", tuning},
		{"zoned", anything, "", "It has no effect."},
	}
}

// unsupported has the way forward for what only the in-tree driver took.
var unsupported = []struct{ name, fix string }{
	{"zone", "use the StorageClass's allowedTopologies"},
	{"zones", "use the StorageClass's allowedTopologies"},
	{"storageAccount", "remove it, since managed disks have no storage account"},
}

// maxValue has room for all the tags that a class may have.
const maxValue = 32 << 10

// parseClass returns every mistake, and what it could read despite them. An empty value counts
// as not given, since charts write unset ones so.
func parseClass(given map[string]string) (c class, problems []error) {
	declared := c.parameters()
	seen := map[string]string{}
	for _, key := range slices.Sorted(maps.Keys(given)) {
		folded := strings.ToLower(strings.TrimSpace(key))
		err := set(declared, folded, strings.TrimSpace(given[key]))
		if earlier, repeated := seen[folded]; repeated {
			err = fmt.Errorf("repeats %.80q: remove one", earlier)
		}
		if seen[folded] = key; err != nil {
			problems = append(problems, fmt.Errorf("parameter %.80q %w", key, err))
		}
	}
	return c, problems
}

func set(declared []parameter, key, text string) error {
	var names []string
	for _, p := range declared {
		names = append(names, p.name)
		stem, open := strings.CutSuffix(strings.ToLower(p.name), "*")
		switch matches := key == stem || open && strings.HasPrefix(key, stem); {
		case !matches:
		case len(text) > maxValue:
			return fmt.Errorf("is over %d bytes long: shorten it", maxValue)
		case text == "":
			return nil
		default:
			if err := p.value.set(text); err != nil {
				return fmt.Errorf("is %.200q: %w", text, err)
			}
			return nil
		}
	}
	for _, u := range unsupported {
		if strings.EqualFold(u.name, key) {
			return errors.New("is not supported: " + u.fix)
		}
	}
	return errors.New("is unknown: " + suggest.Hint(key, names))
}

func text(to *string) value {
	return value{"text", func(text string) error { *to = text; return nil }}
}

func choice(to *string, choices ...string) value {
	return value{"`" + strings.Join(choices, "`, `") + "`", func(text string) error {
		i := slices.IndexFunc(choices, func(choice string) bool { return strings.EqualFold(choice, text) })
		if i < 0 {
			return errors.New("use " + strings.Join(choices, " or "))
		}
		*to = choices[i]
		return nil
	}}
}

func matching(to *string, form *regexp.Regexp, what string) value {
	return value{what, func(text string) error {
		if !form.MatchString(text) {
			return errors.New("use " + what)
		}
		*to = text
		return nil
	}}
}

func reference(to *string, kind string) value {
	return value{"a resource ID", func(text string) error {
		if !isCompute(text, kind) {
			return errors.New("write it as " + computeForm(kind))
		}
		*to = text
		return nil
	}}
}

func number(to *int32) value {
	return value{"a number", func(text string) error {
		n, err := strconv.ParseInt(text, 10, 32)
		if err != nil || n <= 0 {
			return errors.New("use a whole number above 0, with no unit")
		}
		*to = int32(n)
		return nil
	}}
}

func toggle(to *bool) value {
	return value{"`true`, `false`", func(text string) (err error) {
		if *to, err = strconv.ParseBool(strings.ToLower(text)); err != nil {
			return errors.New("use true or false")
		}
		return nil
	}}
}
