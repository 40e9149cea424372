package cloudprovider

import "context"

// Notice tells the owner of a Service something that is no failure of the call, such
// as that a setting is unknown or was not applied.
type Notice struct {
	// Message names the setting and the way forward. It must be the same each time
	// for the same cause.
	Message string
	// Refused says that the balancer runs, but cannot become what the Service asks
	// for. The Service's condition is then False.
	Refused bool
}

type noticesKey struct{}

// Notify passes a notice to the caller of EnsureLoadBalancer, UpdateLoadBalancer or
// PlanLoadBalancer, which shows it in the Service's events and condition. Ensure and
// Plan must give all that still hold, each time. From ListOwned, a notice says that the
// list is incomplete. Call it before returning.
func Notify(ctx context.Context, notice Notice) {
	if hear, ok := ctx.Value(noticesKey{}).(func(Notice)); ok {
		hear(notice)
	}
}

// WithNotices returns a context under which Notify calls hear.
func WithNotices(ctx context.Context, hear func(Notice)) context.Context {
	return context.WithValue(ctx, noticesKey{}, hear)
}
