package nodeplugin

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"net"
	"runtime"

	"github.com/spf13/pflag"
	"k8s.io/klog/v2"

	"github.com/tropopause/tropopause/internal/nodeplugin/tools"
	"github.com/tropopause/tropopause/internal/suggest"
	"github.com/tropopause/tropopause/internal/version"
)

// Name is the program's.
const Name = "volume-node-plugin"

// Run takes the command line's arguments and serves until ctx ends. Help and the version go to out.
func Run(ctx context.Context, args []string, out io.Writer) error {
	c := defaultConfig()
	flags := pflag.NewFlagSet(Name, pflag.ContinueOnError)
	c.addTo(flags)
	var logging flag.FlagSet
	klog.InitFlags(&logging)
	flags.AddGoFlag(logging.Lookup("v"))
	showVersion := flags.Bool("version", false, "Print the version and exit.")
	showHelp := flags.BoolP("help", "h", false, "Print this help and exit.")
	if err := parse(flags, args); err != nil {
		return err
	}
	switch {
	case *showHelp:
		_, err := fmt.Fprintf(out, "Formats, mounts and grows a node's volumes for its kubelet.\n\nUsage:\n  %s --driver=NAME --node-name=NAME [flags]\n\nFlags:\n%s", Name, flags.FlagUsagesWrapped(120))
		return err
	case *showVersion:
		_, err := fmt.Fprintf(out, "%s %s (Tropopause, %s, %s/%s)\n", Name, version.String(), runtime.Version(), runtime.GOOS, runtime.GOARCH)
		return err
	}

	if err := c.validate(); err != nil {
		return err
	}
	var health net.Listener
	if c.healthAddress != "" {
		var err error
		if health, err = net.Listen("tcp", c.healthAddress); err != nil {
			return fmt.Errorf("--health-address: %w: give a free HOST:PORT", err)
		}
		defer health.Close()
	}
	for _, program := range tools.Programs() {
		if _, err := tools.Find(program); err != nil {
			return err
		}
	}
	defer klog.Flush()
	return serve(ctx, c, health)
}

func parse(flags *pflag.FlagSet, args []string) error {
	err := flags.Parse(args)
	if unknown, ok := errors.AsType[*pflag.NotExistError](err); ok {
		var known []string
		flags.VisitAll(func(f *pflag.Flag) { known = append(known, f.Name) })
		if nearest, ok := suggest.Nearest(unknown.GetSpecifiedName(), known); ok {
			return fmt.Errorf("%w: did you mean --%s?", err, nearest)
		}
	}
	if err != nil {
		return fmt.Errorf("%w: see '%s --help'", err, Name)
	}
	for _, arg := range flags.Args() {
		// Templated manifests often leave empty arguments behind.
		if arg != "" {
			return fmt.Errorf("unexpected argument %q: see '%s --help'", arg, Name)
		}
	}
	return nil
}
