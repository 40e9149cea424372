package conformance

import (
	"context"
	"errors"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/tropopause/tropopause/pkg/cloudprovider"
)

func (p *memoryProvider) VolumeDriver() string { return "memory.example.com" }

func (p *memoryProvider) CreateVolume(ctx context.Context, _ string, wanted cloudprovider.VolumeRequest) (*cloudprovider.Volume, error) {
	return serve(ctx, p, "CreateVolume", func(r request) (*cloudprovider.Volume, error) {
		if r.is("changes its arguments") {
			wanted.Parameters["type"] = "fast"
		}
		all, err := r.read()
		disk, exists := all["disk/"+wanted.Name]
		switch {
		case err != nil:
		case wanted.Parameters["unheard-of"] != "" && (!exists || r.is("validates first")):
			err = cloudprovider.ErrInvalidRequest
		case exists:
		case wanted.LimitBytes != 0 && wanted.LimitBytes < wanted.Bytes && !r.is("ignores the limit"):
			err = cloudprovider.ErrInvalidRequest
		default:
			disk = record{Cluster: p.cluster, ClusterUID: p.clusterUID, Owner: wanted.Claim.Name, OwnerUID: string(wanted.ClaimUID), Bytes: wanted.Bytes}
			if r.is("rounds down") {
				disk.Bytes -= disk.Bytes % gibibyte
			}
			err = r.set(all, "disk/"+wanted.Name, disk)
		}
		return &cloudprovider.Volume{ID: wanted.Name, Bytes: disk.Bytes, Zones: []string{r.metadataOf("").Zone}}, err
	})
}

func (p *memoryProvider) DeleteVolume(ctx context.Context, _, id string) error {
	return act(ctx, p, "DeleteVolume", func(r request) error {
		all, err := r.read()
		switch disk, exists := all["disk/"+id]; {
		case err != nil:
			return err
		case disk.Holder != "" && !r.is("ignores attachments"):
			return errors.New("the disk is attached")
		case exists && disk.Cluster != p.cluster && !r.is("ignores the cluster"), exists && disk.OwnerUID == "" && !r.is("trusts the cluster's tag"):
			return errors.New("the disk is not ours")
		}
		return r.remove("disk/" + id)
	})
}

func (r request) editDisk(id string, change func(*record) error) error {
	return r.write(func(all table) error {
		disk := all["disk/"+id]
		err := change(&disk)
		all["disk/"+id] = disk
		return err
	})
}

func (p *memoryProvider) AttachVolume(ctx context.Context, attachment cloudprovider.VolumeAttachment) (map[string]string, error) {
	machine := strings.TrimPrefix(attachment.ProviderID, "memory://")
	return serve(ctx, p, "AttachVolume", func(r request) (map[string]string, error) {
		return map[string]string{"device": attachment.VolumeID}, r.editDisk(attachment.VolumeID, func(disk *record) error {
			if disk.Holder != "" && disk.Holder != machine && !r.is("steals") {
				return errors.New("another machine has the disk")
			}
			disk.Holder = machine
			return nil
		})
	})
}

func (p *memoryProvider) DetachVolume(ctx context.Context, attachment cloudprovider.VolumeAttachment) error {
	return act(ctx, p, "DetachVolume", func(r request) error {
		machine, _, err := r.machine(withID(attachment.ProviderID))
		if err != nil {
			return err
		}
		return r.editDisk(attachment.VolumeID, func(disk *record) error {
			if disk.Holder == machine || r.is("ignores the machine") {
				disk.Holder = ""
			}
			return nil
		})
	})
}

func (p *memoryProvider) ExpandVolume(ctx context.Context, _ string, expansion cloudprovider.VolumeExpansion) (int64, error) {
	return serve(ctx, p, "ExpandVolume", func(r request) (bytes int64, err error) {
		err = r.editDisk(expansion.VolumeID, func(disk *record) error {
			switch {
			case r.is("only says so"):
				bytes = expansion.Bytes
				return nil
			case r.is("adds"):
				disk.Bytes += expansion.Bytes
			case r.is("shrinks"), disk.Bytes < expansion.Bytes:
				disk.Bytes = expansion.Bytes
			}
			bytes = disk.Bytes
			return nil
		})
		return bytes, err
	})
}

func (p *memoryProvider) DescribeVolume(ctx context.Context, id string) ([]cloudprovider.Resource, error) {
	return serve(ctx, p, "DescribeVolume", func(r request) ([]cloudprovider.Resource, error) { return r.describe("disk/" + id) })
}

func (p *memoryProvider) RetainVolume(ctx context.Context, _, id string) error {
	return act(ctx, p, "RetainVolume", func(r request) error {
		return r.editDisk(id, func(disk *record) error {
			disk.Retained = true
			return nil
		})
	})
}

func (p *memoryProvider) ListOwned(ctx context.Context, _ string) ([]cloudprovider.Owned, error) {
	return serve(ctx, p, "ListOwned", func(r request) (owned []cloudprovider.Owned, _ error) {
		for prefix, kind := range map[string]cloudprovider.OwnedKind{"address": cloudprovider.OwnedLoadBalancer, "disk": cloudprovider.OwnedVolume} {
			all, err := r.read()
			if err != nil && (owned == nil || !r.is("returns a part")) {
				return nil, err
			}
			for id, found := range all.of(prefix) {
				o := cloudprovider.Owned{
					Kind: kind, ID: id, Retained: found.Retained,
					Owner: types.NamespacedName{Namespace: metav1.NamespaceDefault, Name: found.Owner}, OwnerUID: types.UID(found.OwnerUID),
				}
				if found.Holder != "" && !r.is("omits attachments") {
					o.AttachedTo = []string{"memory://" + found.Holder}
				}
				if _, whole := all["listeners/"+id]; prefix == "address" && !whole && r.is("needs the last piece") || len(owned) == 4 && r.is("reads one page") {
					continue
				}
				if r.is("omits the owner's UID") {
					o.OwnerUID = ""
				}
				if found.ClusterUID == p.clusterUID || r.is("trusts the cluster's tag") || r.is("ignores the cluster's UID") && found.OwnerUID != "" {
					owned = append(owned, o)
				}
			}
		}
		return owned, nil
	})
}
