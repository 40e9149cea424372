package cloudmanager

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"strconv"

	"github.com/spf13/pflag"

	"github.com/tropopause/tropopause/internal/cloud"
	"github.com/tropopause/tropopause/internal/dashboard"
	"github.com/tropopause/tropopause/internal/extension"
	"github.com/tropopause/tropopause/internal/manager"
)

type dashboardOptions struct {
	port           int
	address        string
	allowAnonymous bool
	clusterName    pflag.Value
}

// withDashboard adds the dashboard's flags, its account and its server to the manager.
func withDashboard(c *cloud.Cloud, m manager.Manager) manager.Manager {
	o := &dashboardOptions{}
	flags, accounts, checkConfig := m.Flags, m.Accounts, m.CheckConfig
	m.Flags = func(fs *pflag.FlagSet) {
		flags(fs)
		o.addFlags(fs)
	}
	m.Accounts = func() ([]manager.Account, error) {
		all, err := accounts()
		if o.port != 0 {
			all = append(all, manager.Account{Name: dashboard.Account, Rules: dashboard.Rules()})
		}
		return all, errors.Join(err, o.validate())
	}
	m.CheckConfig = func(out io.Writer) error { return errors.Join(o.validate(), checkConfig(out)) }
	m.Extensions.Beside = func(ctx context.Context, replica extension.Replica) error { return o.serve(ctx, c, replica) }
	return m
}

func (o *dashboardOptions) addFlags(fs *pflag.FlagSet) {
	fs.IntVar(&o.port, "dashboard-port", 0, "The port on which every replica serves a read-only dashboard, over HTTPS. 0 serves none.")
	fs.StringVar(&o.address, "dashboard-bind-address", "", "The IP address on which the dashboard listens. The default is --bind-address.")
	fs.BoolVar(&o.allowAnonymous, "dashboard-allow-anonymous", false, "Show the dashboard to anyone who can reach its port, with no token.")
	o.clusterName = fs.Lookup("cluster-name").Value
}

func (o *dashboardOptions) validate() error {
	if o.port < 0 || o.port > 65535 {
		return fmt.Errorf("--dashboard-port is %d: give a port from 1 to 65535, or 0 for no dashboard", o.port)
	}
	if o.address != "" && net.ParseIP(o.address) == nil {
		return fmt.Errorf("--dashboard-bind-address %q is not an IP address: give one such as 0.0.0.0, with no port", o.address)
	}
	return nil
}

func (o *dashboardOptions) serve(ctx context.Context, c *cloud.Cloud, replica extension.Replica) error {
	if err := o.validate(); err != nil || o.port == 0 {
		return err
	}
	listener, err := net.Listen("tcp", net.JoinHostPort(cmp.Or(o.address, replica.BindAddress.String()), strconv.Itoa(o.port)))
	if err != nil {
		return fmt.Errorf("--dashboard-port %d: %w; choose another port or --dashboard-bind-address", o.port, err)
	}
	subject := dashboard.Subject{Replica: replica, Manager: managerName, Cluster: o.clusterName.String(), Provider: c.Name()}
	if volumes, ok := c.Volumes(); ok {
		subject.Driver = volumes.Driver
	}
	if err := dashboard.Start(ctx, listener, subject, o.allowAnonymous); err != nil {
		return errors.Join(fmt.Errorf("starting the dashboard: %w", err), listener.Close())
	}
	return nil
}
