// Package proptest runs property tests with a fixed seed, so that a run fails
// only when the code has changed. Pass -rapid.seed and -rapid.checks to explore.
package proptest

import (
	"flag"
	"sync"
	"testing"

	"pgregory.net/rapid"
)

var fixSeed = sync.OnceValue(func() error {
	if flag.Lookup("rapid.seed").Value.String() != "0" {
		return nil
	}
	if err := flag.Set("rapid.nofailfile", "true"); err != nil {
		return err
	}
	return flag.Set("rapid.seed", "1")
})

// Check fails the test if property fails for any generated input.
func Check(t *testing.T, property func(*rapid.T)) {
	t.Helper()
	if err := fixSeed(); err != nil {
		t.Fatal(err)
	}
	rapid.Check(t, property)
}
