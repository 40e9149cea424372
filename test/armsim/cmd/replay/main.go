// Command replay sends recorded ARM traffic to the simulator, and reports where its answers
// differ. Its argument is a folder of go-vcr cassettes. Nothing is sent to a recorded host.
package main

import (
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"path/filepath"
)

var errDiffers = errors.New("a status or a header differs")

func main() {
	flag.Usage = func() { fmt.Fprintln(os.Stderr, "usage: replay FOLDER") }
	if flag.Parse(); flag.NArg() != 1 {
		flag.Usage()
		os.Exit(2)
	}
	if err := run(flag.Arg(0), os.Stdout); err != nil {
		fmt.Fprintln(os.Stderr, "replay:", err)
		os.Exit(1)
	}
}

// tally counts exchanges, and the fields of their recorded bodies.
type tally struct{ exchanges, statuses, headers, bodies, fields, fieldsMatched, fieldsAdded int }

func run(folder string, out io.Writer) error {
	entries, err := os.ReadDir(folder)
	if err != nil {
		return err
	}
	var sum tally
	for _, entry := range entries {
		if extension := filepath.Ext(entry.Name()); extension == ".yaml" || extension == ".yml" {
			if err := replayFile(filepath.Join(folder, entry.Name()), &sum, out); err != nil {
				return fmt.Errorf("%s: %w", entry.Name(), err)
			}
		}
	}
	if sum.exchanges == 0 {
		return fmt.Errorf("%s has no .yaml recordings", folder)
	}
	fmt.Fprintf(out, "%d exchanges: the status matches in %d, the headers in %d, the body in %d\n", sum.exchanges, sum.statuses, sum.headers, sum.bodies)
	fmt.Fprintf(out, "%d recorded fields: %d match, and the simulator adds %d\n", sum.fields, sum.fieldsMatched, sum.fieldsAdded)
	if min(sum.statuses, sum.headers) < sum.exchanges {
		return errDiffers
	}
	return nil
}
