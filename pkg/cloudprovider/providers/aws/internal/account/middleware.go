package account

import (
	"context"
	"errors"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/ec2"
	"github.com/aws/smithy-go/middleware"
)

// observeCalls has a client measure its calls and translate their errors. It calls refused
// when AWS does not accept the credentials.
func observeCalls(refused func()) func(*middleware.Stack) error {
	wholeCall := middleware.InitializeMiddlewareFunc("TropopauseCall", func(
		ctx context.Context, in middleware.InitializeInput, next middleware.InitializeHandler,
	) (middleware.InitializeOutput, middleware.Metadata, error) {
		started := time.Now()
		out, metadata, err := next.HandleInitialize(ctx, in)
		recordCall(middleware.GetOperationName(ctx), time.Since(started), err)
		if err != nil {
			err = translate(err, actionOf(ctx))
		}
		return out, metadata, err
	})

	eachAttempt := middleware.FinalizeMiddlewareFunc("TropopauseAttempt", func(
		ctx context.Context, in middleware.FinalizeInput, next middleware.FinalizeHandler,
	) (middleware.FinalizeOutput, middleware.Metadata, error) {
		out, metadata, err := next.HandleFinalize(ctx, in)
		if err == nil {
			return out, metadata, nil
		}
		kind := kindOf(err)
		recordFailedAttempt(middleware.GetServiceID(ctx), middleware.GetOperationName(ctx), statusOf(err), kind)
		if kind == unauthenticated {
			refused()
		}
		// The loops slow down together when throttled, which retries here would undo.
		if kind == throttled || kind == unimplemented || isOptional(ctx) {
			err = finalError{err}
		}
		return out, metadata, err
	})

	return func(stack *middleware.Stack) error {
		return errors.Join(stack.Initialize.Add(wholeCall, middleware.Before), stack.Finalize.Add(eachAttempt, middleware.After))
	}
}

// actionOf returns the IAM action of the call in progress.
func actionOf(ctx context.Context) string {
	if middleware.GetServiceID(ctx) == ec2.ServiceID {
		return "ec2:" + middleware.GetOperationName(ctx)
	}
	return "elasticloadbalancing:" + middleware.GetOperationName(ctx)
}

// finalError is one that the SDK does not retry, whatever its retry mode.
type finalError struct{ error }

func (finalError) RetryableError() bool { return false }
func (e finalError) Unwrap() error      { return e.error }
