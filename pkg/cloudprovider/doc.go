// Package cloudprovider holds what a provider may offer beyond the standard
// k8s.io/cloud-provider Interface. All of it is optional. The manager looks for
// each capability, by type assertion, on the value that the provider's factory
// returns.
//
// Every call gets a context with a deadline and must return when it ends. Any
// call may return a k8s.io/cloud-provider/api.RetryError to say that the work is
// under way and when to ask again.
package cloudprovider
