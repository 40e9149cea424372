// Package coremanager declares the kube-controller-manager: the loops that need no cloud.
package coremanager

import (
	"github.com/tropopause/tropopause/internal/controllers/core/attachdetach"
	"github.com/tropopause/tropopause/internal/controllers/core/autoscaler"
	"github.com/tropopause/tropopause/internal/controllers/core/bootstrapsigner"
	"github.com/tropopause/tropopause/internal/controllers/core/cronjob"
	"github.com/tropopause/tropopause/internal/controllers/core/csrapprover"
	"github.com/tropopause/tropopause/internal/controllers/core/csrcleaner"
	"github.com/tropopause/tropopause/internal/controllers/core/csrsigner"
	"github.com/tropopause/tropopause/internal/controllers/core/daemonset"
	"github.com/tropopause/tropopause/internal/controllers/core/deployment"
	"github.com/tropopause/tropopause/internal/controllers/core/disruption"
	"github.com/tropopause/tropopause/internal/controllers/core/endpoints"
	"github.com/tropopause/tropopause/internal/controllers/core/endpointslice"
	"github.com/tropopause/tropopause/internal/controllers/core/endpointslicemirroring"
	"github.com/tropopause/tropopause/internal/controllers/core/ephemeralvolume"
	"github.com/tropopause/tropopause/internal/controllers/core/garbagecollector"
	"github.com/tropopause/tropopause/internal/controllers/core/job"
	"github.com/tropopause/tropopause/internal/controllers/core/legacytokencleaner"
	"github.com/tropopause/tropopause/internal/controllers/core/namespace"
	"github.com/tropopause/tropopause/internal/controllers/core/nodeipam"
	"github.com/tropopause/tropopause/internal/controllers/core/nodelifecycle"
	"github.com/tropopause/tropopause/internal/controllers/core/nodettl"
	"github.com/tropopause/tropopause/internal/controllers/core/podgc"
	"github.com/tropopause/tropopause/internal/controllers/core/policystatus"
	"github.com/tropopause/tropopause/internal/controllers/core/pvcprotection"
	"github.com/tropopause/tropopause/internal/controllers/core/pvprotection"
	"github.com/tropopause/tropopause/internal/controllers/core/replicaset"
	"github.com/tropopause/tropopause/internal/controllers/core/replicationcontroller"
	"github.com/tropopause/tropopause/internal/controllers/core/resourceclaim"
	"github.com/tropopause/tropopause/internal/controllers/core/resourcequota"
	"github.com/tropopause/tropopause/internal/controllers/core/roleaggregation"
	"github.com/tropopause/tropopause/internal/controllers/core/rootca"
	"github.com/tropopause/tropopause/internal/controllers/core/serviceaccount"
	"github.com/tropopause/tropopause/internal/controllers/core/serviceaccounttoken"
	"github.com/tropopause/tropopause/internal/controllers/core/servicecidr"
	"github.com/tropopause/tropopause/internal/controllers/core/statefulset"
	"github.com/tropopause/tropopause/internal/controllers/core/tainteviction"
	"github.com/tropopause/tropopause/internal/controllers/core/tokencleaner"
	"github.com/tropopause/tropopause/internal/controllers/core/ttlafterfinished"
	"github.com/tropopause/tropopause/internal/controllers/core/vacprotection"
	"github.com/tropopause/tropopause/internal/controllers/core/volumebinder"
	"github.com/tropopause/tropopause/internal/controllers/core/volumeexpander"
	"github.com/tropopause/tropopause/internal/manager"
)

// Declare returns the manager.
func Declare() manager.Manager {
	return manager.Manager{
		Name:       "kube-controller-manager",
		Summary:    "Runs the loops of a Kubernetes cluster that need no cloud.",
		SecurePort: 10257,
		Controllers: []manager.Controller{
			serviceaccount.Controller(),
			rootca.Controller(),
			csrapprover.Controller(),
			csrsigner.Controller(),
			csrcleaner.Controller(),
			bootstrapsigner.Controller(),
			tokencleaner.Controller(),
			serviceaccounttoken.Controller(),
			legacytokencleaner.Controller(),
			roleaggregation.Controller(),
			namespace.Controller(),
			garbagecollector.Controller(),
			resourcequota.Controller(),
			nodeipam.Controller(),
			nodelifecycle.Controller(),
			volumebinder.Controller(),
			attachdetach.Controller(),
			pvprotection.Controller(),
			pvcprotection.Controller(),
			deployment.Controller(),
			endpoints.Controller(),
			endpointslice.Controller(),
			endpointslicemirroring.Controller(),
			servicecidr.Controller(),
			ephemeralvolume.Controller(),
			volumeexpander.Controller(),
			vacprotection.Controller(),
			resourceclaim.Controller(),
			nodettl.Controller(),
			tainteviction.Controller(),
			podgc.Controller(),
			replicaset.Controller(),
			replicationcontroller.Controller(),
			daemonset.Controller(),
			statefulset.Controller(),
			disruption.Controller(),
			job.Controller(),
			cronjob.Controller(),
			ttlafterfinished.Controller(),
			autoscaler.Controller(),
			policystatus.Controller(),
		},
		StockControllers: stockControllers(),
		StockFlags:       stockFlags(),
		Trim:             newTrimmer().trim,
	}
}
