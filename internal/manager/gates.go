package manager

import (
	"fmt"
	"strconv"
	"strings"

	"github.com/spf13/pflag"
	utilfeature "k8s.io/apiserver/pkg/util/feature"
	"k8s.io/component-base/featuregate"
)

// stockGates is --feature-gates for a stock command line. That may name gates of the
// stock controllers, and gates that our newer libraries have since locked or dropped.
type stockGates struct {
	// Value takes the gates that the libraries can honour.
	pflag.Value
	// inert holds the others.
	inert map[string]bool
}

func (g *stockGates) wrap(flag *pflag.Flag) {
	g.Value, g.inert = flag.Value, map[string]bool{}
	flag.Value = g
	flag.Usage += "\nAny other gate is accepted, and logged as having no effect."
}

// Set takes NAME=BOOL pairs, each with or without the stock component's prefix.
func (g *stockGates) Set(list string) error {
	known := utilfeature.DefaultMutableFeatureGate.GetAll()
	for pair := range strings.SplitSeq(list, ",") {
		if pair = strings.TrimSpace(pair); pair == "" {
			continue
		}
		name, value, _ := strings.Cut(strings.TrimPrefix(pair, "kube:"), "=")
		name = strings.TrimSpace(name)
		on, err := strconv.ParseBool(strings.TrimSpace(value))
		if err != nil || name == "" || strings.Contains(name, ":") {
			return fmt.Errorf("%q is not a gate of this component: write NAME=true or NAME=false", pair)
		}
		if spec, ok := known[featuregate.Feature(name)]; !ok || spec.LockToDefault && spec.Default != on {
			g.inert[name] = on
		} else if err := g.Value.Set(name + "=" + value); err != nil {
			return err
		}
	}
	return nil
}
