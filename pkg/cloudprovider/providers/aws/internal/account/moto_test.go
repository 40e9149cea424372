package account_test

import (
	"context"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/aws/aws-sdk-go-v2/service/ec2"

	"github.com/tropopause/tropopause/pkg/cloudprovider/providers/aws/internal/account"
	"github.com/tropopause/tropopause/pkg/cloudprovider/providers/aws/internal/awstest"
	"github.com/tropopause/tropopause/pkg/cloudprovider/providers/aws/internal/config"
)

func TestMain(m *testing.M) { awstest.Main(m) }

func TestDiscoveryAndExtrasOnPlainMoto(t *testing.T) {
	cloud := awstest.NewPlain(t)
	self := cloud.Launch(1)[0]
	metadata := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("X-Aws-Ec2-Metadata-Token-Ttl-Seconds", "300")
		_, _ = io.WriteString(w, map[string]string{
			"/latest/api/token":                          "token",
			"/latest/meta-data/instance-id":              self.ID,
			"/latest/dynamic/instance-identity/document": `{"region": "` + cloud.Region + `"}`,
		}[r.URL.Path])
	}))
	defer metadata.Close()
	t.Setenv("AWS_EC2_METADATA_SERVICE_ENDPOINT", metadata.URL)
	t.Setenv("AWS_EC2_METADATA_DISABLED", "false")
	t.Setenv("AWS_MAX_ATTEMPTS", "3")

	a, err := account.Connect(t.Context(), config.Settings{}, account.Options{HTTPClient: cloud.HTTPClient()})
	if err != nil {
		t.Fatal(err)
	}
	if a.Region != cloud.Region || a.VPC != cloud.VPC || a.Subnet != cloud.Subnets[0] || a.Cluster.ID != cloud.ClusterID {
		t.Errorf("discovered %s, %s, %s and %s", a.Region, a.VPC, a.Subnet, a.Cluster.ID)
	}

	cloud.TakeCalls()
	for range 2 {
		err := a.Optional(t.Context(), "ec2:DescribeInstanceTopology", func(ctx context.Context) error {
			_, err := a.EC2.DescribeInstanceTopology(ctx, &ec2.DescribeInstanceTopologyInput{InstanceIds: []string{self.ID}})
			return err
		})
		if !account.Off(err) || !strings.HasSuffix(err.Error(), "is not available") {
			t.Errorf("an action that moto lacks gave %v", err)
		}
	}
	if calls := cloud.Calls(); len(calls) != 1 {
		t.Errorf("it was asked %d times, want once", len(calls))
	}
}

func TestWhatACredentialProcessPrintsIsInNoError(t *testing.T) {
	cloud, file := awstest.NewPlain(t), filepath.Join(t.TempDir(), "config")
	if err := os.WriteFile(file, []byte("[default]\ncredential_process = echo notice hunter2\n"), 0o600); err != nil {
		t.Fatal(err)
	}
	t.Setenv("AWS_ACCESS_KEY_ID", "")
	t.Setenv("AWS_CONFIG_FILE", file)
	a, _ := cloud.Connect()
	if err := describe(t.Context(), a); err == nil || !strings.Contains(err.Error(), "credential_process") || strings.Contains(err.Error(), "hunter2") {
		t.Errorf("got %v", err)
	}
}
