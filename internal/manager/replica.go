package manager

import (
	"k8s.io/apimachinery/pkg/types"

	"github.com/tropopause/tropopause/internal/extension"
	"github.com/tropopause/tropopause/internal/loopstatus"
)

func (r *runner) replica() extension.Replica {
	serving := r.options.serving
	replica := extension.Replica{
		Config: r.clients.config, Lease: r.options.lease(),
		BindAddress: serving.BindAddress, CertFile: serving.ServerCert.CertKey.CertFile, KeyFile: serving.ServerCert.CertKey.KeyFile,
	}
	for _, s := range r.slots {
		if c := s.controller; s.status().State != loopstatus.Skipped {
			replica.Loops = append(replica.Loops, extension.Loop{Name: c.Name, Summary: c.Summary, EventSource: c.EventSource})
		}
	}
	return replica
}

func (o *options) lease() types.NamespacedName {
	if e := o.generic.LeaderElection; e.LeaderElect {
		return types.NamespacedName{Namespace: e.ResourceNamespace, Name: e.ResourceName}
	}
	return types.NamespacedName{}
}
