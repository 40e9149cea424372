package ebs

import (
	"errors"
	"fmt"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	"github.com/aws/smithy-go"

	"github.com/tropopause/tropopause/pkg/cloudprovider"
	"github.com/tropopause/tropopause/pkg/cloudprovider/providers/aws/internal/account"
)

// once keeps the SDK from repeating a call. A second attempt could double the work, and
// its refusal would hide that the first may have taken effect.
func once(options *ec2.Options) { options.Retryer = aws.NopRetryer{} }

func final(err error) bool {
	return errors.Is(err, cloudprovider.ErrInvalidRequest) || errors.Is(err, cloudprovider.ErrExhausted)
}

func exhausted(err error) error {
	if errors.Is(err, cloudprovider.ErrExhausted) {
		return err
	}
	return fmt.Errorf("%w: %w", cloudprovider.ErrExhausted, err)
}

// invalidIfRefused marks EC2's refusal of a size, a type or another setting. A denial counts,
// so that a claim which can never have a disk can still be deleted.
func invalidIfRefused(err error) error {
	if account.Denied(err) || account.Is(err, "InvalidParameter", "InvalidParameterValue", "InvalidParameterCombination", "InvalidParameterDependency",
		"InvalidZone.NotFound", "UnknownVolumeType", "InvalidKMSKey.Id", "InvalidKMSKey.InvalidState", "TagPolicyViolation",
		"VolumeIOPSLimit", "Unsupported", "UnsupportedOperation", "OptInRequired") {
		return fmt.Errorf("%w: EC2 refused it: %w", cloudprovider.ErrInvalidRequest, err)
	}
	return err
}

// deviceTaken has to go by the message, since the code is that of any bad value.
func deviceTaken(err error) bool {
	refusal, ok := errors.AsType[smithy.APIError](err)
	return ok && refusal.ErrorCode() == "InvalidParameterValue" && strings.Contains(refusal.ErrorMessage(), "already in use")
}
