package controlplane

import "strings"

func (c *ControlPlane) EtcdAddress() string {
	return strings.TrimPrefix(c.closers[1].(*Etcd).URL(), "https://")
}
