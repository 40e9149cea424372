package manager

import (
	"fmt"

	"github.com/spf13/pflag"
)

// MaxConcurrency keeps a slip of the finger from starting millions of goroutines.
const MaxConcurrency = 10000

// Concurrency is the flag that says how many keys a loop syncs at once.
type Concurrency struct {
	flag  string
	count int32
}

// AddFlag is for Controller.Flags.
func (c *Concurrency) AddFlag(flags *pflag.FlagSet, name string, fallback int32, usage string) {
	c.flag = name
	flags.Int32Var(&c.count, name, fallback, usage)
}

// Validate is for Controller.Validate.
func (c *Concurrency) Validate() error {
	if c.count < 1 || c.count > MaxConcurrency {
		return fmt.Errorf("--%s is %d: use 1 or more, up to %d", c.flag, c.count, MaxConcurrency)
	}
	return nil
}

// Count is for WorkerSpec.Concurrency.
func (c *Concurrency) Count() int { return int(c.count) }
