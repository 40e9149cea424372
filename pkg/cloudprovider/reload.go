package cloudprovider

import (
	"context"
	"io"
)

// ConfigReloader is offered by a provider that can take a new configuration while it runs.
type ConfigReloader interface {
	// ReloadConfig is called when the text of the configuration has changed, on standbys
	// too, and so possibly before Initialize. Calls never overlap each other, but do
	// overlap any other call.
	//
	// An error refuses the change, and the provider must then carry on as before. The
	// manager shows the error, which must hold no secret, and offers the text again later.
	ReloadConfig(ctx context.Context, change ConfigChange) error
}

// ConfigChange is a configuration that replaces the one in use.
type ConfigChange struct {
	// Config is the whole text, in the form that the provider's factory gets.
	Config io.Reader
	// CredentialsOnly says to take nothing else from it: without
	// --enable-dynamic-reloading, other settings wait for a restart.
	CredentialsOnly bool
}
