package account_test

import (
	"errors"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	elb "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancing"
	elbv2 "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancingv2"
	"github.com/google/go-cmp/cmp"

	"github.com/tropopause/tropopause/pkg/cloudprovider"
	"github.com/tropopause/tropopause/pkg/cloudprovider/providers/aws/internal/account"
)

const role = "RoleARN = arn:aws:iam::444455556666:role/manager\n"

func override(service, host, more string) string {
	return fmt.Sprintf("[ServiceOverride %q]\nService = %[1]s\nRegion = eu-west-1\nURL = http://%s\nSigningRegion = signed-1\n%s\n", service, host, more)
}

func (s *scene) callEachAPI(a *account.Account) {
	s.Helper()
	_, classicErr := a.Classic.DescribeLoadBalancers(s.ctx, &elb.DescribeLoadBalancersInput{})
	_, networkErr := a.Network.DescribeLoadBalancers(s.ctx, &elbv2.DescribeLoadBalancersInput{})
	if err := errors.Join(classicErr, networkErr, describe(s.ctx, a)); err != nil {
		s.Fatal(err)
	}
}

// wantSigned checks the host, key, region and service of each request.
func (s *scene) wantSigned(requests []request, want ...string) {
	s.Helper()
	var got []string
	for _, r := range requests {
		key, region, service := r.signature()
		got = append(got, strings.TrimSpace(strings.Join([]string{r.host, key, region, service}, " ")))
	}
	if diff := cmp.Diff(want, got); diff != "" {
		s.Error(diff)
	}
}

func TestACompleteConfigNeverAsksMetadata(t *testing.T) {
	play(t, func(s *scene) {
		s.Setenv("AWS_REGION", "us-east-2")
		a := s.connect(complete)
		s.wantSigned(s.take())
		s.callEachAPI(a)
		requests := s.take()
		s.wantSigned(requests,
			apiHost+" ENVKEY eu-west-1 elasticloadbalancing", apiHost+" ENVKEY eu-west-1 elasticloadbalancing", apiHost+" ENVKEY eu-west-1 ec2")
		if agent := requests[0].header.Get("User-Agent"); !strings.Contains(agent, " tropopause/v") {
			s.Errorf("the user agent is %q", agent)
		}
	})
}

func TestOnlyWhatTheConfigLacksIsDiscovered(t *testing.T) {
	const region, instance = "/latest/dynamic/instance-identity/document", "/latest/meta-data/instance-id"
	for _, c := range []struct {
		lines, want string
		asked       []string
	}{
		{"", "ap-south-1 vpc-self subnet-self tagged", []string{region, instance}},
		{"Zone = eu-west-1a", "eu-west-1 vpc-self subnet-self tagged", []string{instance}},
		{"VPC = vpc-file\nKubernetesClusterID = file", "ap-south-1 vpc-file  file", []string{region}},
		{"Region = eu-west-1\nSubnetID = subnet-file\nKubernetesClusterID = file", "eu-west-1 vpc-self subnet-file file", []string{instance}},
		// The official manager ignores these two here, so they may be stale.
		{"Region = eu-west-1\nVPC = vpc-stale\nSubnetID = subnet-stale", "eu-west-1 vpc-self subnet-self tagged", []string{instance}},
	} {
		t.Run(c.lines, func(t *testing.T) {
			play(t, func(s *scene) {
				a := s.connect(c.lines)
				if got := strings.Join([]string{a.Region, a.VPC, a.Subnet, a.Cluster.ID}, " "); got != c.want {
					s.Errorf("got %q, want %q", got, c.want)
				}
				var asked []string
				for _, r := range s.take() {
					if _, signedFor, _ := r.signature(); r.host == apiHost && signedFor != a.Region {
						s.Errorf("%s was signed for %q", r.action(), signedFor)
					} else if r.host == metadataHost && r.path != "/latest/api/token" {
						asked = append(asked, r.path)
					}
				}
				if !slices.Equal(asked, c.asked) {
					s.Errorf("asked for %q, want %q", asked, c.asked)
				}
			})
		})
	}
}

func TestTheClusterIDComesFromOneTag(t *testing.T) {
	const prefix, legacy = account.ClusterTagPrefix, account.LegacyClusterTag
	for name, c := range map[string]struct {
		tags map[string]string
		want account.Cluster
		err  string
	}{
		"shared":     {tags: map[string]string{prefix + "a": "shared", "Name": "b"}, want: account.Cluster{ID: "a"}},
		"legacy":     {tags: map[string]string{legacy: "a"}, want: account.Cluster{ID: "a", Legacy: true}},
		"both":       {tags: map[string]string{legacy: "a", prefix + "a": ""}, want: account.Cluster{ID: "a", Legacy: true}},
		"none":       {err: "i-self has no tag"},
		"two":        {tags: map[string]string{prefix + "a": "", prefix + "b": ""}, err: `several clusters: ["a" "b"]`},
		"mismatched": {tags: map[string]string{prefix + "a": "", legacy: "b"}, err: "several clusters"},
	} {
		t.Run(name, func(t *testing.T) {
			play(t, func(s *scene) {
				s.tags = c.tags
				if a, err := s.tryConnect(""); c.err != "" {
					s.wantError(err, "set KubernetesClusterID under [Global]", c.err)
				} else if err != nil || a.Cluster != c.want {
					s.Errorf("got %+v, %v", a, err)
				}
			})
		})
	}
}

func TestFailedDiscoveryNamesTheKeysToSet(t *testing.T) {
	play(t, func(s *scene) {
		s.answer = func(r request) *reply { return refusal(r, http.StatusForbidden, "UnauthorizedOperation", "") }
		_, err := s.tryConnect("KubernetesClusterID = a")
		s.wantError(err, "set VPC under", "ec2:DescribeInstances is not allowed")
		s.answer = func(r request) *reply { return refusal(r, http.StatusUnauthorized, "AuthFailure", "") }
		if _, rejected := s.tryConnect("KubernetesClusterID = a"); !errors.Is(rejected, cloudprovider.ErrCredentials) || errors.Is(err, cloudprovider.ErrCredentials) {
			s.Errorf("the credentials should be blamed for %q, and not for %q", rejected, err)
		}

		s.answer = func(request) *reply { return &reply{status: http.StatusOK, body: "<DescribeInstancesResponse/>"} }
		_, err = s.tryConnect("KubernetesClusterID = a")
		s.wantError(err, "set VPC under", "i-self is not in this account")

		s.metadataOff = true
		for lines, keys := range map[string]string{
			"":                                "Region and VPC and KubernetesClusterID",
			"VPC = vpc-1\n" + role:            "Region and KubernetesClusterID",
			"Region = eu-west-1":              "VPC and KubernetesClusterID",
			"Region = eu-west-1\nVPC = vpc-1": "KubernetesClusterID",
		} {
			_, err := s.tryConnect(lines)
			s.wantError(err, "set "+keys+" under [Global]", "instance metadata")
		}
	})
}

func TestOverridesSetTheEndpointAndTheSignature(t *testing.T) {
	play(t, func(s *scene) {
		s.Setenv("AWS_ENDPOINT_URL_EC2", "http://127.0.0.1:9")
		s.Setenv("AWS_USE_FIPS_ENDPOINT", "true")
		s.callEachAPI(s.connect(complete + role +
			override("ec2", "127.0.0.1:3", "SigningName = compute") +
			override("elasticloadbalancing", "127.0.0.1:4", "") +
			override("Elastic Load Balancing v2", "127.0.0.1:5", "SigningName = balance") +
			override("sts", "127.0.0.1:6", "SigningName = tokens")))
		s.wantSigned(s.take(),
			"127.0.0.1:6 ENVKEY signed-1 tokens",
			"127.0.0.1:4 ROLE-ENVKEY signed-1 elasticloadbalancing",
			"127.0.0.1:5 ROLE-ENVKEY signed-1 balance",
			"127.0.0.1:3 ROLE-ENVKEY signed-1 compute")
	})
}

func TestMetadataCanBeOverridden(t *testing.T) {
	play(t, func(s *scene) {
		s.connect("VPC = vpc-1\nKubernetesClusterID = a\n" + override("ec2imds", "127.0.0.1:7", ""))
		s.wantSigned(s.take(), "127.0.0.1:7", "127.0.0.1:7")
	})
}

func TestTheChainsOwnRolesUseTheSTSEndpoint(t *testing.T) {
	for lines, host := range map[string]string{"": apiHost, override("sts", "127.0.0.1:6", ""): "127.0.0.1:6"} {
		play(t, func(s *scene) {
			s.useFile("[base]\naws_access_key_id = BASE\naws_secret_access_key = s\n[default]\nsource_profile = base\nrole_arn = arn:aws:iam::1:role/r\n")
			if first := s.call(s.connect(complete + lines))[0]; first.host != host || first.action() != "AssumeRole" {
				s.Errorf("a profile's role began with %s at %s", first.action(), first.host)
			}

			token := filepath.Join(s.TempDir(), "token")
			if err := os.WriteFile(token, []byte("jwt"), 0o600); err != nil {
				s.Fatal(err)
			}
			s.Setenv("AWS_WEB_IDENTITY_TOKEN_FILE", token)
			s.Setenv("AWS_ROLE_ARN", "arn:aws:iam::1:role/r")
			s.wantSigned(s.call(s.connect(complete+lines)), host, apiHost+" ROLE- eu-west-1 ec2")
		})
	}
}

func TestTheRoleIsAssumedOnceWithItsSource(t *testing.T) {
	play(t, func(s *scene) {
		a := s.connect(complete + role + "SourceARN = arn:aws:eks:eu-west-1:1:cluster/c")
		requests := slices.Concat(s.call(a), s.call(a))
		s.wantSigned(requests, apiHost+" ENVKEY eu-west-1 sts", apiHost+" ROLE-ENVKEY eu-west-1 ec2", apiHost+" ROLE-ENVKEY eu-west-1 ec2")
		assume := requests[0]
		got := []string{assume.form.Get("RoleArn"), assume.header.Get("x-amz-source-account"), assume.header.Get("x-amz-source-arn")}
		if want := []string{"arn:aws:iam::444455556666:role/manager", "444455556666", "arn:aws:eks:eu-west-1:1:cluster/c"}; !slices.Equal(got, want) {
			s.Errorf("got %q, want %q", got, want)
		}
		if leaked := requests[1].header.Get("x-amz-source-account"); leaked != "" {
			s.Errorf("EC2 got the header too: %q", leaked)
		}
	})
}

func TestDiscoveryOutlastsThrottling(t *testing.T) {
	play(t, func(s *scene) {
		refusals := 3
		s.answer = func(r request) *reply {
			if refusals--; refusals < 0 {
				return nil
			}
			return refusal(r, http.StatusServiceUnavailable, "RequestLimitExceeded", "slow down")
		}
		if a := s.connect(""); a.Cluster.ID != "tagged" || refusals >= 0 {
			s.Errorf("the cluster is %q, with %d refusals to go", a.Cluster.ID, refusals)
		}
	})
}
