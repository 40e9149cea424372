package controlplane

func (c *ControlPlane) EtcdAddress() string { return c.etcd.server.Clients[0].Addr().String() }
