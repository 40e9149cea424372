// Package extension is how a manager adds commands and servers to the runner. It stands
// apart so that the dashboard and the inspecting commands need not import the runner.
package extension

import (
	"context"
	"net"
	"strings"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"
)

// Extensions are what a manager has beyond its loops.
type Extensions struct {
	// Beside runs on every replica, once the manager is prepared. It returns when it has
	// started, and an error stops the process. Its context ends when the process stops.
	Beside   func(context.Context, Replica) error
	Commands []Command
}

// Replica is one running process, whether it leads or not.
type Replica struct {
	// Config acts as one of the manager's further accounts, given without the prefix.
	Config func(account string) (*rest.Config, error)
	// Lease is empty without leader election.
	Lease types.NamespacedName
	Loops []Loop
	// BindAddress, CertFile and KeyFile are the serving flags. The files may be empty.
	BindAddress       net.IP
	CertFile, KeyFile string
}

// Loop is a controller that the flags select.
type Loop struct {
	Name, Summary string
	// EventSource is empty if it records no events.
	EventSource string
}

// HolderSuffix ends the identity under which our managers hold a lease.
const HolderSuffix = "_tropopause"

// HeldByUs tells our managers from others, by a lease's holder.
func HeldByUs(holder string) bool { return strings.HasSuffix(holder, HolderSuffix) }
