package provider

import (
	"errors"
	"io"
	"net"
	"net/url"

	"sigs.k8s.io/yaml"

	tropopause "github.com/tropopause/tropopause/pkg/cloudprovider"
)

// config is the content of --cloud-config.
type config struct {
	Endpoint  string `json:"endpoint"`
	Token     string `json:"token"`
	ClusterID string `json:"clusterID"`
}

// readConfig reports every mistake at once, and repeats no value, since one is a secret.
func readConfig(text io.Reader) (c config, err error) {
	if text == nil {
		return c, errors.New("--cloud-config is required: give a YAML file with endpoint, token and clusterID")
	}
	content, err := io.ReadAll(text)
	if err != nil {
		return c, err
	}
	if err := yaml.UnmarshalStrict(content, &c); err != nil {
		return c, err
	}
	var mistakes []error
	if !safeForToken(c.Endpoint) {
		mistakes = append(mistakes, errors.New("endpoint is not a plain https URL: give that of your region, or http on a loopback address"))
	}
	if c.Token == "" {
		mistakes = append(mistakes, errors.New("token is missing: give an API token of the cluster's project"))
	}
	if c.ClusterID == "" {
		mistakes = append(mistakes, errors.New("clusterID is missing: give a name that no other cluster of the project has"))
	}
	return c, errors.Join(mistakes...)
}

func safeForToken(endpoint string) bool {
	u, err := url.Parse(endpoint)
	if err != nil || u.Host == "" || u.User != nil {
		return false
	}
	return u.Scheme == "https" || u.Scheme == "http" && net.ParseIP(u.Hostname()).IsLoopback()
}

func checkConfig(text io.Reader) (tropopause.ConfigReport, error) {
	c, err := readConfig(text)
	if err != nil {
		return tropopause.ConfigReport{}, err
	}
	return tropopause.ConfigReport{Settings: []tropopause.Setting{
		{Name: "endpoint", Value: c.Endpoint, Source: "the file"},
		{Name: "token", Value: "(hidden)", Source: "the file"},
		{Name: "clusterID", Value: c.ClusterID, Source: "the file"},
	}}, nil
}
