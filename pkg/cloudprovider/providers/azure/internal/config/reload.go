package config

import (
	"fmt"
	"strings"
)

// Reloaded returns the settings with which a running manager goes on once its file gives next.
// It refuses those of another cluster, in which the loops would find all that they own gone.
func (s Settings) Reloaded(next Settings, credentialsOnly bool) (Settings, error) {
	var moved []string
	for _, fixed := range [][3]string{
		{"subscriptionId", s.Subscription, next.Subscription},
		{"networkResourceSubscriptionID", s.Network.Subscription, next.Network.Subscription},
		{"resourceGroup", s.ResourceGroup, next.ResourceGroup},
		{"location", s.Location, next.Location},
		{"extendedLocationName", s.EdgeZone, next.EdgeZone},
		{"cloud", s.Auth.Cloud.meant(), next.Auth.Cloud.meant()},
		{"resourceManagerEndpoint", s.Auth.Cloud.Endpoint, next.Auth.Cloud.Endpoint},
	} {
		if !strings.EqualFold(fixed[1], fixed[2]) {
			moved = append(moved, fixed[0])
		}
	}
	if len(moved) > 0 {
		return s, fmt.Errorf("a change of %s needs a restart of the manager", strings.Join(moved, ", "))
	}
	if credentialsOnly {
		s.Auth.Identity = next.Auth.Identity
		return s, nil
	}
	return next, nil
}

func (c Cloud) meant() string {
	if c == (Cloud{}) {
		return PublicCloud
	}
	return c.Name
}
