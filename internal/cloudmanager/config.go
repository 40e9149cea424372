package cloudmanager

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"strconv"
	"strings"
	"text/tabwriter"

	"github.com/tropopause/tropopause/internal/configfile"
	"github.com/tropopause/tropopause/pkg/cloudprovider"
)

// config is the file of --cloud-config. Its path is empty if there is none.
type config struct {
	path string
	text []byte
}

func readConfig(path string) (config, error) {
	if path == "" {
		return config{}, nil
	}
	text, err := configfile.Read(path)
	if err != nil {
		return config{}, fmt.Errorf("--cloud-config: %w", err)
	}
	return config{path, text}, nil
}

func (c config) reader() io.Reader {
	if c.path == "" {
		return nil
	}
	return bytes.NewReader(c.text)
}

func (c config) check(provider Provider) (report cloudprovider.ConfigReport, err error) {
	if provider.CheckConfig != nil {
		err = contain(func() (err error) {
			report, err = provider.CheckConfig(c.reader())
			return err
		})
	}
	return report, err
}

// checkConfig never calls the provider's New, which may make requests.
func (c *choice) checkConfig(out io.Writer) error {
	provider, findErr := c.find()
	config, readErr := readConfig(c.configFile)
	if err := errors.Join(findErr, readErr); err != nil {
		return err
	}
	report, checkErr := config.check(provider)
	file := printable(cmp.Or(config.path, "--cloud-config"))
	var page bytes.Buffer
	switch {
	case provider.CheckConfig == nil && config.path == "":
		fmt.Fprintf(&page, "The provider %s has no offline check, so whether it runs without --cloud-config was not checked.\n", provider.Name)
	case provider.CheckConfig == nil:
		fmt.Fprintf(&page, "%s is text of at most 1 MiB. The provider %s has no offline check, so what it says was not checked.\n", file, provider.Name)
	case checkErr == nil:
		writeSettings(&page, report.Settings)
	}
	for _, warning := range report.Warnings {
		fmt.Fprintf(&page, "warning: %s: %s\n", file, printable(warning))
	}
	_, writeErr := page.WriteTo(out)
	problems := []error{writeErr}
	if checkErr != nil {
		for mistake := range strings.SplitSeq(strings.TrimSpace(checkErr.Error()), "\n") {
			problems = append(problems, fmt.Errorf("%s: %s", file, printable(mistake)))
		}
	}
	return errors.Join(problems...)
}

func writeSettings(page *bytes.Buffer, settings []cloudprovider.Setting) {
	table := tabwriter.NewWriter(page, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "SETTING\tVALUE\tSOURCE")
	for _, s := range settings {
		fmt.Fprintf(table, "%s\t%s\t%s\n", printable(s.Name), cmp.Or(printable(s.Value), "-"), printable(s.Source))
	}
	_ = table.Flush() // A buffer takes every write.
	page.WriteString("\n")
}

// printable quotes text that would break a row or act on a terminal.
func printable(text string) string {
	if strings.ContainsFunc(text, func(r rune) bool { return !strconv.IsPrint(r) }) {
		return strconv.Quote(text)
	}
	return text
}
