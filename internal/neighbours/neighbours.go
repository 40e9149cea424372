// Package neighbours tells a provider what the cluster has on record about the other disks of
// the Node that it attaches to. Where a node knows a disk by its slot alone, a slot that is free
// in the cloud but still on record would lead one volume's pods to another's data.
package neighbours

import "context"

type key struct{}

// With returns a context for AttachVolume that carries the metadata of the Node's other
// VolumeAttachments, whatever their driver.
func With(ctx context.Context, metadata []map[string]string) context.Context {
	return context.WithValue(ctx, key{}, metadata)
}

// From returns what With was given, which must not be changed.
func From(ctx context.Context) []map[string]string {
	metadata, _ := ctx.Value(key{}).([]map[string]string)
	return metadata
}
