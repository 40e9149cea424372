package mounts

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"unicode"
)

// maxOptionsLength leaves room for our own options in the one page that the kernel reads.
const maxOptionsLength = 4000

// Options are a volume's mount options, one in each element.
type Options []string

// ParseOptions checks a volume's mountOptions, of which each may be a list with commas. Its errors give no option's
// value, which may be a secret.
func ParseOptions(given []string) (Options, error) {
	var options Options
	length := 0
	for i, list := range given {
		if length += len(list) + 1; length > maxOptionsLength {
			return nil, fmt.Errorf("mountOptions are longer than %d bytes: remove some", maxOptionsLength)
		}
		split, err := splitOptions(list)
		if err != nil {
			return nil, fmt.Errorf("mountOptions[%d] %w", i, err)
		}
		options = append(options, split...)
	}
	return options, nil
}

func splitOptions(list string) ([]string, error) {
	if strings.Count(list, `"`)%2 != 0 {
		return nil, errors.New("has an unclosed quote: close it")
	}
	var options []string
	start, quoted := 0, false
	for i, r := range list + "," {
		// An SELinux context has commas inside its quotes.
		if quoted = quoted != (r == '"'); quoted || r != ',' {
			continue
		}
		option := strings.TrimSpace(list[start:i])
		start = i + 1
		if option == "" {
			continue
		}
		if err := checkOption(option); err != nil {
			return nil, err
		}
		options = append(options, option)
	}
	return options, nil
}

func checkOption(option string) error {
	name, value, _ := strings.Cut(option, "=")
	// The kernel splits at every comma, in quotes too, except in an SELinux context.
	hidesOptions := strings.Contains(value, ",") && !slices.Contains([]string{"context", "fscontext", "defcontext", "rootcontext"}, name)
	switch {
	case name == "" || strings.ContainsFunc(name, isNotNameCharacter) || strings.ContainsFunc(value, unicode.IsControl) || strings.Contains(value, `\`) || hidesOptions:
		return errors.New("is not a mount option: write NAME or NAME=VALUE")
	case isCommand(strings.ToLower(name)):
		return fmt.Errorf("has %q, which changes what is mounted or how mount runs: remove it", name)
	}
	return nil
}

func isNotNameCharacter(r rune) bool {
	return r > unicode.MaxASCII || !unicode.IsLetter(r) && !unicode.IsDigit(r) && !strings.ContainsRune("_-.", r)
}

// isCommand is true of options that are orders to the mount program, or that bring in another device.
func isCommand(name string) bool {
	switch name {
	case "bind", "rbind", "move", "remount", "nofail", "helper", "uhelper",
		"loop", "offset", "sizelimit", "encryption",
		"shared", "rshared", "slave", "rslave", "private", "rprivate", "unbindable", "runbindable",
		"source", "logdev", "rtdev", "journal_dev", "journal_path":
		return true
	}
	return strings.HasPrefix(name, "x-") || strings.HasPrefix(name, "verity.")
}

// ReadOnly says whether the options ask for a read-only mount. The last of ro and rw counts.
func (o Options) ReadOnly() bool {
	for _, option := range slices.Backward(o) {
		if option == "ro" || option == "rw" {
			return option == "ro"
		}
	}
	return false
}
