package local

import (
	"errors"
	"fmt"
	"io"
	"path/filepath"
	"strings"

	"github.com/tropopause/tropopause/internal/configfile"
	"github.com/tropopause/tropopause/internal/localcloud/cloudapi"
	tropopause "github.com/tropopause/tropopause/pkg/cloudprovider"
)

type config struct {
	cloudapi.Endpoint
	ClusterID string `json:"clusterID"`
}

// CheckConfig judges the content of the --cloud-config file as New does. It opens
// neither the socket nor the token file.
func CheckConfig(r io.Reader) (tropopause.ConfigReport, error) {
	_, report, err := parseConfig(r)
	return report, err
}

// readConfig gives its mistakes on one line.
func readConfig(r io.Reader) (config, error) {
	c, _, err := parseConfig(r)
	if err != nil {
		return c, errors.New(strings.ReplaceAll(err.Error(), "\n", "; "))
	}
	return c, nil
}

// parseConfig reports every mistake at once.
func parseConfig(r io.Reader) (c config, report tropopause.ConfigReport, err error) {
	if r == nil {
		return c, report, errors.New("none was given; set --cloud-config to a file with socket, tokenFile and clusterID, such as the one that local-cluster writes")
	}
	text, err := configfile.ReadFrom(r)
	if err != nil {
		return c, report, err
	}
	lines, err := configfile.UnmarshalAll(text, &c)
	if lines == nil {
		return c, report, err
	}
	// A stray space in the cluster ID would disown everything.
	c.Socket, c.TokenFile, c.ClusterID = strings.TrimSpace(c.Socket), strings.TrimSpace(c.TokenFile), strings.TrimSpace(c.ClusterID)

	problems := []error{err}
	field := func(name, value string, valid bool, rule string) {
		source := fmt.Sprint("line ", lines[name])
		switch {
		case valid:
			report.Settings = append(report.Settings, tropopause.Setting{Name: name, Value: value, Source: source})
		case lines[name] == 0:
			problems = append(problems, fmt.Errorf("%s must be %s", name, rule))
		default:
			problems = append(problems, fmt.Errorf("%s: %s must be %s", source, name, rule))
		}
	}
	field("socket", c.Socket, filepath.IsAbs(c.Socket), "the absolute path of the cloud's cloud.sock")
	field("tokenFile", c.TokenFile, filepath.IsAbs(c.TokenFile), "the absolute path of the cloud's provider.token")
	field("clusterID", c.ClusterID, c.ClusterID != "", "set, to a name that no other cluster in the cloud has")
	return c, report, errors.Join(problems...)
}
