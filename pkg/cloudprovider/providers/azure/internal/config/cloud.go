package config

import (
	"net"
	"net/url"
	"strings"

	"github.com/tropopause/tropopause/internal/suggest"
)

// CloudFileVariable names the file that describes a StackCloud.
const CloudFileVariable = "AZURE_ENVIRONMENT_FILEPATH"

var clouds = []string{PublicCloud, ChinaCloud, GovernmentCloud, StackCloud}

// CloudName returns the one name of a cloud that we know, and any other as it is.
func CloudName(spelling string) (name string, known bool) {
	switch strings.ToLower(spelling) {
	case "azurecloud":
		return PublicCloud, true
	case "azureusgovernment":
		return GovernmentCloud, true
	}
	if name, ok := pick(spelling, clouds...); ok {
		return name, true
	}
	return spelling, false
}

// BaseURL returns an http or https URL with no slash at its end. It refuses one with a
// password or a query, which could be a secret.
func BaseURL(text string) (*url.URL, bool) {
	base, err := url.Parse(strings.TrimRight(text, "/"))
	ok := err == nil && (base.Scheme == "https" || base.Scheme == "http") && base.Hostname() != "" && !strings.ContainsAny(text, "@?# ")
	return base, ok
}

func (r *reader) endpoint(v *value) {
	if v.text == "" {
		return
	}
	base, ok := BaseURL(v.text)
	if !ok {
		r.fail(v, "must be like https://host or https://host:port/path")
		return
	}
	if host := base.Hostname(); base.Scheme == "http" && host != "localhost" && !net.ParseIP(host).IsLoopback() {
		r.warn(v, "tokens travel unencrypted to this address; use https://")
	}
	r.Auth.Cloud.Endpoint = base.String()
}

func (r *reader) cloud(v *value) {
	if v.text == "" {
		return
	}
	var known bool
	v.text, known = CloudName(v.text)
	r.Auth.Cloud.Name = v.text
	if !known && (r.values["resourceManagerEndpoint"].text == "" || !isName(v.text)) {
		r.fail(v, "unknown name; %s", suggest.Hint(v.text, clouds))
	}
	if v.text != StackCloud {
		return
	}
	current := r.values["disableAzureStackCloud"]
	r.refuseIf(!current.isTrue() && !current.wrong, v, "Azure Stack Hub, with its older API versions,",
		"set disableAzureStackCloud if the endpoint serves the current ones, or "+keepOfficial)
	r.Auth.Cloud.File = r.getenv(CloudFileVariable)
	if r.Auth.Cloud.File == "" && r.Auth.Cloud.Endpoint == "" {
		r.warn(v, "the manager will not start without resourceManagerEndpoint, or %s in its environment", CloudFileVariable)
	}
}

func (r *reader) location(v *value) {
	v.text = strings.ToLower(strings.Join(strings.Fields(v.text), ""))
	if v.text != "" && !isName(v.text) {
		r.fail(v, "must be the name of a region, such as westeurope")
	}
	r.Location = v.text
}

func (r *reader) edgeZone(v *value) {
	switch kind := r.values["extendedLocationType"]; {
	case v.wrong || kind.wrong:
	case v.text != "" && kind.text == "":
		r.warn(v, "is ignored without extendedLocationType; set that to EdgeZone, or remove the key")
		v.useDefault()
	case v.text == "" && kind.text != "":
		r.warn(kind, "is ignored without extendedLocationName; set that too, or remove the key")
		kind.useDefault()
	}
	r.EdgeZone = v.text
}
