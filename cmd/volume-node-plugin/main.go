// Command volume-node-plugin formats, mounts and grows a node's volumes for its kubelet.
package main

import (
	"context"
	"fmt"
	"os"
	"os/signal"
	"syscall"

	"github.com/tropopause/tropopause/internal/nodeplugin"
)

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	// A second signal then kills the process.
	context.AfterFunc(ctx, stop)
	if err := nodeplugin.Run(ctx, os.Args[1:], os.Stdout); err != nil {
		fmt.Fprintf(os.Stderr, "%s: %v\n", nodeplugin.Name, err)
		os.Exit(1)
	}
}
