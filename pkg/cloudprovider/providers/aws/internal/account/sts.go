package account

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	awsconfig "github.com/aws/aws-sdk-go-v2/config"
	"github.com/aws/aws-sdk-go-v2/credentials/stscreds"
	"github.com/aws/aws-sdk-go-v2/service/sts"
	smithyhttp "github.com/aws/smithy-go/transport/http"

	"github.com/tropopause/tropopause/pkg/cloudprovider/providers/aws/internal/config"
)

// assumeRole gives the credentials of RoleARN.
func (l sdkLoader) assumeRole(cfg aws.Config, source aws.CredentialsProvider) *aws.CredentialsCache {
	cfg.Credentials = source
	client := sts.NewFromConfig(cfg, func(o *sts.Options) {
		// A trust policy can test these, to tell on whose behalf the role is assumed.
		o.APIOptions = append(slices.Clip(o.APIOptions), smithyhttp.SetHeaderValue("x-amz-source-account", l.settings.RoleAccount()))
		if l.settings.SourceARN != "" {
			o.APIOptions = append(o.APIOptions, smithyhttp.SetHeaderValue("x-amz-source-arn", l.settings.SourceARN))
		}
		l.aimSTS(o, cfg.BaseEndpoint)
	})
	return aws.NewCredentialsCache(stscreds.NewAssumeRoleProvider(client, l.settings.RoleARN), func(o *aws.CredentialsCacheOptions) {
		o.ExpiryWindow = time.Minute
	})
}

// aimSTS applies the file's override, or else the endpoint of all services, if there is one.
func (l sdkLoader) aimSTS(o *sts.Options, allServices *string) {
	endpoint, ok := l.settings.Endpoint(config.STS, l.settings.Region)
	if !ok {
		o.BaseEndpoint = cmp.Or(o.BaseEndpoint, allServices)
		return
	}
	o.BaseEndpoint, o.Region = &endpoint.URL, endpoint.SigningRegion
	o.EndpointOptions = sts.EndpointResolverOptions{}
	if endpoint.SigningName != "" {
		sts.WithSigV4SigningName(endpoint.SigningName)(o)
	}
}

// The credential chain makes STS clients of its own, before it has read even AWS_ENDPOINT_URL.
// The two options below aim each of their calls. The SDK also tries them out with no client.

func aimWebIdentity(aim func(*sts.Options)) awsconfig.LoadOptionsFunc {
	return awsconfig.WithWebIdentityRoleCredentialOptions(func(o *stscreds.WebIdentityRoleOptions) {
		if client, ok := o.Client.(*sts.Client); ok {
			o.Client = aimedSTS{client, aim}
		}
	})
}

func aimProfileRole(aim func(*sts.Options)) awsconfig.LoadOptionsFunc {
	return awsconfig.WithAssumeRoleCredentialOptions(func(o *stscreds.AssumeRoleOptions) {
		if client, ok := o.Client.(*sts.Client); ok {
			o.Client = aimedSTS{client, aim}
		}
	})
}

type aimedSTS struct {
	client *sts.Client
	aim    func(*sts.Options)
}

func (s aimedSTS) AssumeRole(ctx context.Context, in *sts.AssumeRoleInput, options ...func(*sts.Options)) (*sts.AssumeRoleOutput, error) {
	return s.client.AssumeRole(ctx, in, append(options, s.aim)...)
}

func (s aimedSTS) AssumeRoleWithWebIdentity(
	ctx context.Context, in *sts.AssumeRoleWithWebIdentityInput, options ...func(*sts.Options),
) (*sts.AssumeRoleWithWebIdentityOutput, error) {
	return s.client.AssumeRoleWithWebIdentity(ctx, in, append(options, s.aim)...)
}
