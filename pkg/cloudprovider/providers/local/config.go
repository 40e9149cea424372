package local

import (
	"errors"
	"io"
	"path/filepath"
	"strings"

	"github.com/tropopause/tropopause/internal/configfile"
	"github.com/tropopause/tropopause/internal/localcloud/cloudapi"
)

type config struct {
	cloudapi.Endpoint
	ClusterID string `json:"clusterID"`
}

func readConfig(r io.Reader) (config, error) {
	var c config
	if r == nil {
		return c, errors.New("none was given; set --cloud-config to a file with socket, tokenFile and clusterID, such as the one that local-cluster writes")
	}
	text, err := configfile.ReadFrom(r)
	if err != nil {
		return c, err
	}
	if err := configfile.Unmarshal(text, &c); err != nil {
		return c, err
	}
	// A stray space in the cluster ID would disown everything.
	c.Socket, c.TokenFile, c.ClusterID = strings.TrimSpace(c.Socket), strings.TrimSpace(c.TokenFile), strings.TrimSpace(c.ClusterID)
	return c, c.validate()
}

// validate reports every mistake at once.
func (c config) validate() error {
	var problems []string
	if !filepath.IsAbs(c.Socket) {
		problems = append(problems, "socket must be the absolute path of the cloud's cloud.sock")
	}
	if !filepath.IsAbs(c.TokenFile) {
		problems = append(problems, "tokenFile must be the absolute path of the cloud's provider.token")
	}
	if c.ClusterID == "" {
		problems = append(problems, "clusterID must be set, to a name that no other cluster in the cloud has")
	}
	if len(problems) > 0 {
		return errors.New(strings.Join(problems, "; "))
	}
	return nil
}
