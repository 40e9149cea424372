package config

import (
	"cmp"
	"fmt"
	"net/url"
	"slices"
	"strings"

	"github.com/tropopause/tropopause/internal/suggest"
)

// precedence settles which of two sections for one API and region applies.
type precedence int

const (
	// official is a name that the official manager applies too, so that a swap moves no traffic.
	official precedence = iota
	// respelt names one API in another way.
	respelt
	// family names both balancer APIs.
	family
)

// services maps a name, in lower case and without spaces, to its APIs.
var services = map[string][]API{
	"ec2":                    {EC2},
	"elasticloadbalancing":   {Classic, Network},
	"elb":                    {Classic},
	"elasticloadbalancingv2": {Network},
	"elbv2":                  {Network},
	"sts":                    {STS},
	"ec2imds":                {Metadata},
	"ec2metadata":            {Metadata},
}

// uncalledServices are those that installers list for other programs.
var uncalledServices = []string{
	"acm", "autoscaling", "cloudformation", "dynamodb", "ebs", "ecr", "efs", "eks", "elasticfilesystem", "events", "iam",
	"kms", "logs", "monitoring", "route53", "s3", "secretsmanager", "servicequotas", "sns", "sqs", "ssm", "tagging",
}

// lookUp finds the APIs that a Service value names, and whether the name is known at all.
func lookUp(service string) (apis []API, rank precedence, known bool) {
	if api := API(service); slices.Contains([]API{EC2, Classic, Network, Metadata}, api) {
		return []API{api}, official, true
	}
	if strings.EqualFold(service, string(Classic)) {
		return []API{Classic}, respelt, true
	}
	plain := strings.ToLower(strings.ReplaceAll(service, " ", ""))
	if apis = services[plain]; len(apis) > 1 {
		return apis, family, true
	}
	return apis, respelt, apis != nil || slices.Contains(uncalledServices, plain)
}

// override is one API's part of a section.
type override struct {
	Endpoint
	rank  precedence
	block *block
}

func (b *block) text(key string) string {
	if v := b.values[key]; v != nil {
		return strings.TrimSpace(v.text)
	}
	return ""
}

func (r *reader) applyOverrides() {
	type pair struct{ service, region string }
	firstLine := map[pair]int{}
	var all []override
	for _, b := range r.overrides {
		if r.complete(b) {
			p := pair{b.text("Service"), b.text("Region")}
			if first, repeated := firstLine[p]; repeated {
				r.Fail(b.line, "ServiceOverride: has the same Service and Region as the one on line %d; remove one of the two", first)
				continue
			}
			firstLine[p] = b.line
			all = append(all, r.override(b)...)
		}
	}

	slices.SortStableFunc(all, func(a, b override) int { return cmp.Compare(a.rank, b.rank) })
	winnerLine := map[pair]int{}
	for _, o := range all {
		p := pair{string(o.API), o.Region}
		if o.API == Metadata {
			p.region = ""
		}
		if winner, taken := winnerLine[p]; !taken {
			winnerLine[p] = o.block.line
			r.settings.Endpoints = append(r.settings.Endpoints, o.Endpoint)
			r.showOverride(o)
		} else if o.rank != family {
			r.Warn(o.block.line, "ServiceOverride is ignored, since the one on line %d sets the same API; remove one of the two", winner)
		}
	}
}

func (r *reader) complete(b *block) bool {
	complete := true
	for _, key := range []string{"Service", "Region", "URL", "SigningRegion"} {
		if b.text(key) == "" {
			r.Fail(b.line, "ServiceOverride: has no %s; add it to the section", key)
			complete = false
		}
	}
	return complete
}

func (r *reader) override(b *block) []override {
	service, region := b.text("Service"), b.text("Region")
	apis, rank, known := lookUp(service)
	if !known {
		r.Warn(b.values["Service"].line, "Service: unknown name, so the section is ignored; %v", unknownService(service))
	}
	if len(apis) == 0 {
		return nil
	}
	if apis[0] != Metadata && r.settings.Region != "" && region != r.settings.Region {
		r.Warn(b.values["Region"].line, "Region: is not the cluster's, so the section is ignored; make them equal, or remove the section")
		return nil
	}
	address, ok := publicURL(b.text("URL"))
	if !ok {
		r.FailIf(rank == official, b.values["URL"].line, "URL: must be like https://host or https://host:port/path")
		return nil
	}
	var overrides []override
	for _, api := range apis {
		overrides = append(overrides, override{Endpoint{api, region, address, b.text("SigningRegion"), b.text("SigningName")}, rank, b})
	}
	return overrides
}

// publicURL drops the parts that may hold a secret. The SDK would send none of them.
func publicURL(text string) (string, bool) {
	u, err := url.Parse(text)
	// An @ after the host is the end of a password that has a /, ? or #.
	if err != nil || u.Scheme != "https" && u.Scheme != "http" || u.Hostname() == "" || strings.Contains(u.Path+u.RawQuery+u.Fragment, "@") {
		return "", false
	}
	return (&url.URL{Scheme: u.Scheme, Host: u.Host, Path: u.Path, RawPath: u.RawPath}).String(), true
}

func (r *reader) showOverride(o override) {
	section := fmt.Sprintf("%s[%s]", overrideSection, o.API)
	for _, key := range overrideKeys {
		v := o.block.values[key.Name]
		if v == nil || key.Name == "Service" || key.Name == "SigningMethod" {
			continue
		}
		shown := value{key: key, line: v.line, text: o.block.text(key.Name)}
		if key.Name == "URL" {
			shown.text = o.URL
		}
		r.show(section, &shown)
	}
}

type unknownService string

func (name unknownService) String() string {
	return suggest.Hint(string(name), []string{string(EC2), string(Classic), string(Network), string(STS), string(Metadata)})
}
