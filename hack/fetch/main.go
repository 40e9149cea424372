// Fetch installs the outside programs that the project runs.
//
//	go run ./hack/fetch          gets every Kubernetes program and prints their folder
//	go run ./hack/fetch NAME...  gets the named programs and prints the path of each
package main

import (
	"context"
	"fmt"
	"os"
	"os/signal"
	"path/filepath"
	"syscall"

	"github.com/tropopause/tropopause/internal/programs"
)

func main() {
	if err := run(os.Args[1:]); err != nil {
		fmt.Fprintln(os.Stderr, "fetch:", err)
		os.Exit(1)
	}
}

func run(names []string) error {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	all := len(names) == 0
	if all {
		names = programs.Kubernetes()
	}
	for i, name := range names {
		path, err := programs.Find(ctx, name, os.Stderr)
		switch {
		case err != nil:
			return err
		case !all:
			fmt.Println(path)
		case i == len(names)-1:
			fmt.Println(filepath.Dir(path))
		}
	}
	return nil
}
