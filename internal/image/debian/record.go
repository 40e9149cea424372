package debian

import (
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"
)

// Pin names one exact package file.
type Pin struct{ Name, Version, Arch, SHA256 string }

// The fields become parts of paths and of apt's command line.
var pinPattern = regexp.MustCompile(`^[a-z0-9][a-z0-9+.-]+ [0-9][A-Za-z0-9.+~:-]* [a-z0-9-]+ [0-9a-f]{64}$`)

func (p Pin) String() string { return strings.Join([]string{p.Name, p.Version, p.Arch, p.SHA256}, " ") }

func (p Pin) valid() bool { return pinPattern.MatchString(p.String()) }

// Record lists the packages of a build, so that it can be repeated.
type Record []Pin

// Bytes returns the record as a file, with the packages in order.
func (r Record) Bytes() []byte {
	var lines []string
	for _, pin := range r {
		lines = append(lines, pin.String()+"\n")
	}
	slices.Sort(lines)
	return []byte("# package version architecture sha256\n" + strings.Join(lines, ""))
}

// ReadRecord reads a file that holds a record's bytes.
func ReadRecord(path string) (Record, error) {
	data, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	return parseRecord(path, string(data))
}

func parseRecord(path, text string) (record Record, err error) {
	text = strings.NewReplacer("\ufeff", "", "\r\n", "\n", "\r", "\n").Replace(text)
	for i, line := range strings.Split(text, "\n") {
		fields := strings.Fields(line)
		if len(fields) == 0 || strings.HasPrefix(fields[0], "#") {
			continue
		}
		var pin Pin
		if len(fields) == 4 {
			pin = Pin{Name: strings.ToLower(fields[0]), Version: fields[1], Arch: strings.ToLower(fields[2]), SHA256: strings.ToLower(fields[3])}
		}
		if !pin.valid() {
			return nil, fmt.Errorf("%s:%d: write a package's name, version, architecture and SHA-256, with spaces between them", path, i+1)
		}
		if slices.ContainsFunc(record.of(pin.Arch), func(other Pin) bool { return other.Name == pin.Name }) {
			return nil, fmt.Errorf("%s:%d: %s is listed twice for %s: keep one", path, i+1, pin.Name, pin.Arch)
		}
		record = append(record, pin)
	}
	if len(record) == 0 {
		return nil, fmt.Errorf("%s lists no package: give the record that an earlier build wrote", path)
	}
	return record, nil
}

func (r Record) of(arch string) Record {
	return slices.DeleteFunc(slices.Clone(r), func(pin Pin) bool { return pin.Arch != arch })
}

func recordOf(packages []*Package) (record Record) {
	for _, p := range packages {
		record = append(record, p.Pin)
	}
	return record
}
