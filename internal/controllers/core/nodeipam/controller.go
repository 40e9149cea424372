// Package nodeipam gives each node its pod address ranges.
package nodeipam

import (
	"context"

	"github.com/tropopause/tropopause/internal/manager"
	"github.com/tropopause/tropopause/internal/podranges"
)

// Controller declares the loop.
func Controller() manager.Controller {
	var o options
	var layout podranges.Layout
	var masks podranges.Masks
	return podranges.Declare(manager.Controller{
		Name:    "node-ipam-controller",
		Aliases: []string{"nodeipam"},
		Summary: "Gives each node its own pod ranges out of the cluster's, if --allocate-node-cidrs is set.",
		Flags:   o.addFlags,
		Validate: func() (err error) {
			if o.allocate {
				layout, masks, err = o.plan()
			}
			return err
		},
		Setup: func(_ context.Context, loop *manager.Loop) error {
			if !o.allocate {
				return manager.Skip("--allocate-node-cidrs is not set")
			}
			podranges.Setup(loop, layout, podranges.Uniform(masks))
			return nil
		},
	})
}
