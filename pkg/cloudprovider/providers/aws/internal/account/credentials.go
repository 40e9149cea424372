package account

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"os"
	"sync"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	awsconfig "github.com/aws/aws-sdk-go-v2/config"
	"github.com/aws/aws-sdk-go-v2/service/sts"
	"github.com/aws/smithy-go"
	"k8s.io/klog/v2"

	"github.com/tropopause/tropopause/pkg/cloudprovider"
)

// fileCheckPeriod is how long a call may go on trusting that the shared files are unchanged.
const fileCheckPeriod = 10 * time.Second

var errNoProfile = errors.New("it has no credentials for the profile; check AWS_PROFILE and the keys' names, and save it as UTF-8 with no byte order mark")

// credentials are those of the SDK's chain, which alone would read the shared files only once.
type credentials struct {
	load func(context.Context) (aws.Config, error)
	log  klog.Logger
	// files are the shared credentials file and the shared config file.
	files [2]string
	// role, if set, is assumed with what the chain gives.
	role *aws.CredentialsCache

	mu    sync.Mutex
	chain aws.CredentialsProvider
	// inFiles is true if the files named credentials when they were last good.
	inFiles   bool
	digests   [2][sha256.Size]byte
	nextCheck time.Time
}

func newCredentials(ctx context.Context, load func(context.Context) (aws.Config, error)) (*credentials, aws.Config, error) {
	named := os.Getenv("AWS_SHARED_CREDENTIALS_FILE")
	c := &credentials{load: load, log: klog.FromContext(ctx), files: [2]string{
		cmp.Or(named, awsconfig.DefaultSharedCredentialsFilename()),
		cmp.Or(os.Getenv("AWS_CONFIG_FILE"), awsconfig.DefaultSharedConfigFilename()),
	}}
	// The digests come first, so that a swap during the load is seen at the next check.
	c.digests = c.digestFiles()
	cfg, err := load(ctx)
	if err != nil {
		return nil, cfg, err
	}
	c.chain, c.inFiles = cfg.Credentials, profileHasCredentials(cfg)
	if info, err := os.Stat(named); err == nil && info.Size() > 0 && !c.inFiles {
		c.log.Error(errNoProfile, "Not using the AWS credentials file", "file", named)
	}
	return c, cfg, nil
}

// Retrieve gives the credentials for a call.
func (c *credentials) Retrieve(ctx context.Context) (aws.Credentials, error) {
	source, purpose := c.current(ctx), "finding AWS credentials"
	if c.role != nil {
		source, purpose = c.role, "assuming the role in RoleARN"
	}
	value, err := source.Retrieve(ctx)
	if err == nil {
		return value, nil
	}
	if ctx.Err() != nil {
		return value, ctx.Err()
	}
	if inner, ok := errors.AsType[*credentialsError](err); ok {
		return value, inner
	}
	failure := explain(err, "sts:AssumeRole")
	if failure.kind == unauthenticated {
		c.refused()
	}
	return value, newCredentialsError(purpose, failure)
}

// fromChain gives the credentials with which the role is assumed.
func (c *credentials) fromChain(ctx context.Context) (aws.Credentials, error) {
	value, err := c.current(ctx).Retrieve(ctx)
	if err != nil {
		return value, newCredentialsError("finding AWS credentials", explain(err, "sts:AssumeRole"))
	}
	return value, nil
}

// credentialsError hides its cause, so that what STS said is never taken for the answer to
// the call that needed the credentials.
type credentialsError struct {
	text string
	// lacking is true if there are none, or STS rejects them. It is false if STS cannot be
	// reached, or the policy does not allow the role.
	lacking bool
}

func newCredentialsError(purpose string, f *failure) *credentialsError {
	call, isCall := errors.AsType[*smithy.OperationError](f.cause)
	fromSTS := isCall && call.ServiceID == sts.ServiceID
	return &credentialsError{
		text:    purpose + ": " + f.text,
		lacking: !fromSTS || f.kind == unauthenticated || Is(f.cause, "InvalidIdentityToken", "IDPRejectedClaim"),
	}
}

func (e *credentialsError) Error() string { return e.text }

func (e *credentialsError) Is(target error) bool {
	return e.lacking && target == cloudprovider.ErrCredentials
}

// refused has the next call look at the files, and renew whatever was temporary.
func (c *credentials) refused() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.nextCheck = time.Time{}
	if cache, ok := c.chain.(*aws.CredentialsCache); ok {
		cache.Invalidate()
	}
	c.dropRole()
}

func (c *credentials) dropRole() {
	if c.role != nil {
		c.role.Invalidate()
	}
}

func (c *credentials) current(ctx context.Context) aws.CredentialsProvider {
	c.mu.Lock()
	defer c.mu.Unlock()
	if now := time.Now(); !now.Before(c.nextCheck) {
		c.nextCheck = now.Add(fileCheckPeriod)
		if digests := c.digestFiles(); digests != c.digests {
			c.digests = digests
			c.reload(context.WithoutCancel(ctx))
		}
	}
	return c.chain
}

func (c *credentials) reload(ctx context.Context) {
	cfg, err := c.load(ctx)
	// The SDK takes a file that it cannot make sense of for an empty one, and would go on to
	// the instance's role: another identity.
	if err == nil && c.inFiles && !profileHasCredentials(cfg) {
		err = errNoProfile
	}
	if err != nil {
		c.log.Error(err, "Keeping the last good AWS credentials, since their replacement is malformed", "files", c.files)
		return
	}
	c.chain, c.inFiles = cfg.Credentials, profileHasCredentials(cfg)
	c.dropRole()
	c.log.Info("Reloaded the AWS credentials", "files", c.files)
}

// digestFiles goes by content, since a mounted Secret changes by a swap of links.
func (c *credentials) digestFiles() (digests [2][sha256.Size]byte) {
	for i, path := range c.files {
		if content, err := os.ReadFile(path); err == nil {
			digests[i] = sha256.Sum256(content)
		}
	}
	return digests
}

func profileHasCredentials(cfg aws.Config) bool {
	for _, source := range cfg.ConfigSources {
		if p, ok := source.(awsconfig.SharedConfig); ok {
			return p.Credentials.HasKeys() || cmp.Or(p.RoleARN, p.CredentialProcess, p.SSOAccountID, p.LoginSession) != ""
		}
	}
	return false
}
