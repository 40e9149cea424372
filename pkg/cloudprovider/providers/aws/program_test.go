package aws

import (
	"os"
	"strings"
	"testing"

	v1 "k8s.io/api/core/v1"

	"github.com/tropopause/tropopause/internal/ccmtest"
	"github.com/tropopause/tropopause/pkg/cloudprovider/providers/aws/internal/awstest"
	"github.com/tropopause/tropopause/pkg/cloudprovider/providers/aws/internal/iam"
)

const annotationPrefix = "service.beta.kubernetes.io/aws-load-balancer-"

func TestMain(m *testing.M) {
	code := ccmtest.Run(m)
	awstest.Stop()
	os.Exit(code)
}

// stage is a cluster and its AWS account.
type stage struct {
	*ccmtest.Stage
	cloud *awstest.Cloud
}

func newStage(t *testing.T, loops ...iam.Loop) *stage {
	s := &stage{ccmtest.New(t), awstest.New(t, loops...)}
	s.Environment, s.AnnotationPrefix = s.cloud.Env(), annotationPrefix
	return s
}

// flags returns those that choose the provider, with a config of these lines.
func (s *stage) flags(config string) []string {
	return []string{"--cloud-provider=aws", "--cloud-config=" + s.Write("cloud.conf", config), "--cluster-cidr=10.244.0.0/16"}
}

func balancerName(service *v1.Service) string {
	return ("a" + strings.ReplaceAll(string(service.UID), "-", ""))[:32]
}
