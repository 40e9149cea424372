package nodeplugin

import (
	"testing"

	"github.com/spf13/pflag"

	"github.com/tropopause/tropopause/internal/baselinetest"
)

func TestBaselineOfTheFlags(t *testing.T) {
	c, flags := defaultConfig(), pflag.NewFlagSet(Name, pflag.ContinueOnError)
	c.addTo(flags)
	baselinetest.Check(t, "volume-node-plugin", baselinetest.Flags(Name, flags))
}
