package account

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	awsmiddleware "github.com/aws/aws-sdk-go-v2/aws/middleware"
	awshttp "github.com/aws/aws-sdk-go-v2/aws/transport/http"
	awsconfig "github.com/aws/aws-sdk-go-v2/config"
	"github.com/aws/aws-sdk-go-v2/feature/ec2/imds"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	elb "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancing"
	elbv2 "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancingv2"
	"github.com/aws/aws-sdk-go-v2/service/sts"
	"github.com/aws/smithy-go/logging"
	"k8s.io/klog/v2"

	"github.com/tropopause/tropopause/internal/version"
	"github.com/tropopause/tropopause/pkg/cloudprovider/providers/aws/internal/config"
)

const httpTimeout = 30 * time.Second

// Options are what a program, and not its user, chooses.
type Options struct {
	// HTTPClient carries every request. If it is nil, the SDK's own does, with a timeout.
	HTTPClient aws.HTTPClient
}

// Connect makes the clients, and discovers what the settings lack. If they have the region,
// the VPC and the cluster ID, it makes no request.
func Connect(ctx context.Context, settings config.Settings, options Options) (*Account, error) {
	registerMetrics()
	if options.HTTPClient == nil {
		options.HTTPClient = awshttp.NewBuildableClient().WithTimeout(httpTimeout)
	}
	sdk := sdkLoader{settings: settings, client: options.HTTPClient, log: klog.FromContext(ctx)}
	base, err := sdk.load(ctx)
	if err != nil {
		return nil, err
	}
	metadata := imds.NewFromConfig(base)
	if settings.Region == "" {
		if sdk.settings.Region, err = discoverRegion(ctx, metadata, settings); err != nil {
			return nil, err
		}
	}

	// This loads once more, since the credential chain's own clients need the region.
	keys, base, err := newCredentials(ctx, sdk.load)
	if err != nil {
		return nil, err
	}
	if settings.RoleARN != "" {
		keys.role = sdk.assumeRole(base, aws.CredentialsProviderFunc(keys.fromChain))
	}
	base.Credentials = keys
	base.APIOptions = append(slices.Clip(base.APIOptions), observeCalls(keys.refused))

	a := &Account{
		EC2:     newClient(sdk.settings, base, config.EC2, ec2.NewFromConfig, ec2.WithSigV4SigningName),
		Classic: newClient(sdk.settings, base, config.Classic, elb.NewFromConfig, elb.WithSigV4SigningName),
		Network: newClient(sdk.settings, base, config.Network, elbv2.NewFromConfig, elbv2.WithSigV4SigningName),
		Region:  sdk.settings.Region,
		VPC:     settings.VPC,
		Subnet:  settings.SubnetID,
		Cluster: Cluster{ID: settings.ClusterID, Legacy: settings.LegacyClusterTag},
	}
	if err := a.discover(ctx, metadata); err != nil {
		return nil, err
	}
	sdk.log.Info("Using AWS", "region", a.Region, "vpc", a.VPC, "clusterID", a.Cluster.ID)
	return a, nil
}

// sdkLoader reads the SDK's own configuration: its environment and its shared files.
type sdkLoader struct {
	settings config.Settings
	client   aws.HTTPClient
	log      klog.Logger
}

func (l sdkLoader) load(ctx context.Context) (aws.Config, error) {
	var cfg aws.Config
	toSTS := func(o *sts.Options) { l.aimSTS(o, cfg.BaseEndpoint) }
	options := []func(*awsconfig.LoadOptions) error{
		aimWebIdentity(toSTS),
		aimProfileRole(toSTS),
		awsconfig.WithRegion(l.settings.Region),
		awsconfig.WithHTTPClient(l.client),
		awsconfig.WithLogger(logging.LoggerFunc(func(_ logging.Classification, format string, args ...any) {
			l.log.V(2).Info("The AWS SDK reports", "message", fmt.Sprintf(format, args...))
		})),
	}
	if endpoint, ok := l.settings.Endpoint(config.Metadata, ""); ok {
		options = append(options, awsconfig.WithEC2IMDSEndpoint(endpoint.URL))
	}
	cfg, err := awsconfig.LoadDefaultConfig(ctx, options...)
	if err != nil {
		return cfg, fmt.Errorf("reading the AWS_* variables and the shared AWS files: %w", err)
	}
	cfg.APIOptions = append(cfg.APIOptions, awsmiddleware.AddUserAgentKeyValue("tropopause", version.String()))
	return cfg, nil
}

func newClient[Client, Options any](
	settings config.Settings, cfg aws.Config, api config.API,
	construct func(aws.Config, ...func(*Options)) *Client, signAs func(string) func(*Options),
) *Client {
	endpoint, ok := settings.Endpoint(api, settings.Region)
	if !ok {
		return construct(cfg)
	}
	// Without its sources, the environment can neither replace the endpoint nor ask for a
	// FIPS or dual-stack form of it, which the SDK would refuse.
	cfg.BaseEndpoint, cfg.Region, cfg.ConfigSources = &endpoint.URL, endpoint.SigningRegion, nil
	if endpoint.SigningName == "" {
		return construct(cfg)
	}
	return construct(cfg, signAs(endpoint.SigningName))
}
