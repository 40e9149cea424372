package ebs

import (
	"fmt"
	"math"
	"os"
	"strings"
	"testing"
	"time"
	"unicode/utf8"

	"github.com/aws/aws-sdk-go-v2/aws"
	v1 "k8s.io/api/core/v1"
	"pgregory.net/rapid"

	"github.com/tropopause/tropopause/internal/proptest"
	"github.com/tropopause/tropopause/pkg/cloudprovider"
	"github.com/tropopause/tropopause/pkg/cloudprovider/providers/aws/internal/account"
)

func demo() account.Cluster { return account.Cluster{ID: "demo", UID: "uid-1", Legacy: true} }

func TestParametersBecomeSettings(t *testing.T) {
	for parameters, want := range map[string]string{
		"type: gp3":                                  "gp3 iops=0 encrypted=false",
		"TYPE:  GP2 \n;Encrypted: True":              "gp2 iops=0 encrypted=true",
		"iops: 3000;encrypted: false":                "gp3 iops=3000 encrypted=false",
		"type: ;iops:  ;kmsKeyId: ":                  "gp3 iops=0 encrypted=false",
		"kmskeyid: k":                                "gp3 iops=0 encrypted=true",
		"type: io1;iopsPerGB: 20":                    "io1 iops=200 encrypted=false",
		"type: io1;iopsPerGB: 2147483647":            "io1 iops=500 encrypted=false",
		"iopsPerGB: 1;allowAutoIOPSPerGBIncrease: 1": "gp3 iops=3000 encrypted=false",
	} {
		input := must(planDisk(demo(), claim("db", strings.Split(parameters, ";")...)))(t)
		equal(t, parameters, want, fmt.Sprintf("%s iops=%d encrypted=%t", input.VolumeType, aws.ToInt32(input.Iops), aws.ToBool(input.Encrypted)))
	}
}

func TestABadParameterIsNamedWithItsFix(t *testing.T) {
	for parameters, want := range map[string]string{
		"encripted: true;iops: 3k;type: ssd":                `"encripted" is unknown: did you mean "encrypted"?;"iops" is "3k";use gp3 or gp2`,
		"colour: red":                                       "use one of: type, iops",
		"fsType: xfs;zones: a,b;inodeSize: 512":             "csi.storage.k8s.io/fstype;allowedTopologies;their defaults",
		"Type: gp2;type: gp3":                               `"type" repeats "Type"`,
		"encrypted: yes;throughput: -1":                     "true or false;above 0",
		"encrypted: false;kmsKeyId: k":                      "encrypted is false",
		"type: io2":                                         "needs IOPS",
		"type: gp2;iops: 100;throughput: 125":               "takes neither iops;takes no throughput",
		"iops: 3000;iopsPerGB: 300":                         "both set",
		"iops: 5001;throughput: 2001":                       "at most 5000;125 to 2000",
		"iopsPerGB: 10":                                     "at least 3000",
		"allowAutoIOPSIncreaseOnModify: true":               "needs iopsPerGB",
		"type: st1":                                         "125 to 16384 GiB, not 10",
		"tagSpecification: team":                            "KEY=VALUE",
		"tagSpecification1: a=1;tagSpecification2: a=2":     `repeats the tag "a"`,
		"tagSpecification: CSIVolumeName=x":                 "reserved",
		"tagSpecification: ebs.csi.aws.com/cluster=true":    "reserved",
		"tagSpecification: kubernetes.io/cluster/b=owned":   "reserved",
		"tagSpecification: tropopause.dev/retained=true":    "reserved",
		"tagSpecification: {{.PVName}}=a":                   "only the value",
		"tagSpecification: a={{ .Name }}":                   ".PVCName",
		"tagSpecification: a={{ field \"-\" 5 .PVName }}":   "no field 5",
		"tagSpecification: a={{ printf \"%9999999d\" 1 }}":  "not defined",
		"tagSpecification: a={{range 999999999999}}{{end}}": "only keywords",
		"tagSpecification: a=" + strings.Repeat("v", 257):   "over 256",
		"tagSpecification: a=" + strings.Repeat("v", 2000):  "over 1024",
	} {
		t.Run(fmt.Sprintf("%.50s", parameters), func(t *testing.T) {
			ends(t, errOf(planDisk(demo(), claim("db", strings.Split(parameters, ";")...))), invalid, strings.Split(want, ";")...)
		})
	}
}

func TestAClaimThatNoDiskCanServeIsRefused(t *testing.T) {
	for want, change := range map[string]func(*cloudprovider.VolumeRequest){
		"ReadWriteMany":      func(r *cloudprovider.VolumeRequest) { r.AccessModes = append(r.AccessModes, v1.ReadWriteMany) },
		"whole GiB":          func(r *cloudprovider.VolumeRequest) { r.Bytes, r.LimitBytes = gib+1, gib+2 },
		"1 to 65536 GiB":     func(r *cloudprovider.VolumeRequest) { r.Bytes = math.MaxInt64 },
		v1.LabelTopologyZone: func(r *cloudprovider.VolumeRequest) { r.Zones = nil },
	} {
		request := claim("db")
		change(&request)
		ends(t, errOf(planDisk(demo(), request)), invalid, want)
	}
}

func TestTagValuesAreTemplatesAndNamesStayText(t *testing.T) {
	for text, want := range map[string]string{
		"":                                       "",
		"b=c":                                    "b=c",
		"{{ .PVCNamespace }}/{{ .PVName }}":      "shop/pvc-Db-{{.X}}",
		`{{ .PVCName | field "-" 0 | toLower }}`: "db",
		`{{ substring 1 3 .PVCNamespace }}{{ substring 3 9 "abcd" }}`: "hod",
		`{{ if contains "sh" .PVCNamespace }}y{{ else }}n{{ end }}`:   "y",
	} {
		input := must(planDisk(demo(), claim("Db-{{.X}}", "tagspecification_x: Name="+text)))(t)
		equal(t, text, want, account.TagsOf(input.TagSpecifications[0].Tags)["Name"])
	}
}

func TestWhatIsPlannedIsWithinEC2sLimitsAndOurs(t *testing.T) {
	accepted := 0
	proptest.Check(t, func(t *rapid.T) {
		request := claim(rapid.StringMatching("[a-z]{1,3}|[a-z]{253}").Draw(t, "name"))
		request.Name, request.ClaimUID = "pvc-1", "1"
		request.Bytes = rapid.Int64Range(1, 70000).Draw(t, "size")*gib - rapid.Int64Range(0, gib-1).Draw(t, "less")
		l := rapid.SampledFrom(kinds()).Draw(t, "type")
		request.Parameters[rapid.SampledFrom([]string{"type", "TYPE", "Type"}).Draw(t, "key")] = string(l.kind)
		if key := rapid.SampledFrom([]string{"", "iops", "iopsPerGB"}).Draw(t, "iops"); key != "" {
			request.Parameters[key] = fmt.Sprint(rapid.IntRange(1, 300000).Draw(t, "number"))
			request.Parameters["allowAutoIOPSPerGBIncrease"] = fmt.Sprint(rapid.Bool().Draw(t, "raise"))
			request.Parameters["allowAutoIOPSIncreaseOnModify"] = fmt.Sprint(key == "iopsPerGB")
		}
		for i := range rapid.SampledFrom([]int{0, 1, maxClassTags, maxClassTags + 1}).Draw(t, "tags") {
			request.Parameters[fmt.Sprint(tagParameter, i)] = fmt.Sprint(i, "={{.PVCName}}")
		}
		if rapid.IntRange(0, 4).Draw(t, "odd") == 0 {
			request.Parameters[tagParameter] = "k=" + rapid.StringMatching(`(\{\{|\}\}|if |end|\.PVName|substring -1 9 |define "value"|[ é|()$]){0,8}`).Draw(t, "template")
		}
		input, err := planDisk(demo(), request)
		if err != nil {
			return
		}
		accepted++
		size, iops, tags := int64(*input.Size), int64(aws.ToInt32(input.Iops)), account.TagsOf(input.TagSpecifications[0].Tags)
		if size*gib < request.Bytes || (size-1)*gib >= request.Bytes || size < l.minGiB || size > l.maxGiB ||
			iops != 0 && (iops < l.minIOPS || iops > l.maxIOPS || iops > l.minIOPS && iops > size*l.iopsPerGiB) {
			t.Fatalf("%+v gives %d GiB and %d IOPS", request, size, iops)
		}
		// One place is kept for the mark of a retained disk.
		if len(tags) >= 50 || checkMade(demo(), &disk{tags: tags}) != nil {
			t.Fatalf("the tags are %v", tags)
		}
		for key, value := range tags {
			if utf8.RuneCountInString(value) > 256 {
				t.Fatalf("tag %s is %q", key, value)
			}
		}
	})
	if accepted < 10 {
		t.Errorf("only %d requests were accepted", accepted)
	}
}

func TestADeviceNameIsNeverGivenTwice(t *testing.T) {
	proptest.Check(t, func(t *rapid.T) {
		var d devices
		now, names := time.Unix(1e9, 0), deviceNames()
		// Few names are left, so that they run out.
		inUse, free := map[string]string{}, rapid.SliceOfNDistinct(rapid.SampledFrom(names), 0, 5, rapid.ID).Draw(t, "free")
		for _, name := range names {
			inUse[strings.TrimPrefix(name, rapid.SampledFrom([]string{"", "/dev/"}).Draw(t, "prefix"))] = "other"
		}
		for _, name := range free {
			delete(inUse, name)
			delete(inUse, strings.TrimPrefix(name, "/dev/"))
		}
		held, unheld := map[string]string{}, map[string]bool{}
		for _, name := range free {
			unheld[name] = true
		}
		disks := rapid.SampledFrom([]string{"a", "b", "c", "d"})
		t.Repeat(map[string]func(*rapid.T){
			"take": func(t *rapid.T) {
				disk := disks.Draw(t, "disk")
				name := d.take("i-1", disk, inUse, now)
				if earlier := held[disk]; earlier != "" && name != earlier || earlier == "" && !unheld[name] && (name != "" || len(unheld) > 0) {
					t.Fatalf("%s gets %q, with %v held and %v free", disk, name, held, unheld)
				}
				held[disk] = name
				delete(unheld, name)
			},
			"release": func(t *rapid.T) {
				disk := disks.Draw(t, "disk")
				d.release("i-1", disk, now)
				if held[disk] != "" {
					unheld[held[disk]] = true
				}
				delete(held, disk)
			},
			"shun": func(t *rapid.T) {
				if disk := disks.Draw(t, "disk"); held[disk] != "" {
					d.shun("i-1", held[disk], now)
					delete(held, disk)
				}
			},
			"another instance": func(t *rapid.T) { d.take("i-2", disks.Draw(t, "disk"), inUse, now) },
			"time passes": func(*rapid.T) {
				now = now.Add(shunFor)
				clear(held)
				for _, name := range free {
					unheld[name] = true
				}
			},
		})
	})
}

func TestTheManualHasEveryParameterAndType(t *testing.T) {
	var declared, types strings.Builder
	for _, p := range new(class).parameters() {
		fmt.Fprintf(&declared, "| `%s` | %s | %s |\n", p.Name, p.Default, p.Meaning)
	}
	for _, l := range kinds() {
		iops := "Fixed by EC2"
		if l.maxIOPS > 0 {
			iops = fmt.Sprintf("%d to %d, and at most %d for each GiB", l.minIOPS, l.maxIOPS, l.iopsPerGiB)
		}
		fmt.Fprintf(&types, "| `%s` | %d to %d | %s |\n", l.kind, l.minGiB, l.maxGiB, iops)
	}
	manual := string(must(os.ReadFile("../../../../../../docs/aws/volumes.md"))(t))
	for _, table := range []string{declared.String(), types.String()} {
		if !strings.Contains(manual, "|---|\n"+table+"\n") {
			t.Errorf("docs/aws/volumes.md should have a table of just these rows:\n%s", table)
		}
	}
}
