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

	"k8s.io/klog/v2"

	"github.com/tropopause/tropopause/pkg/cloudprovider"
)

func (c config) check(provider Provider) (report cloudprovider.ConfigReport, err error) {
	if provider.CheckConfig != nil {
		err = contain(func() (err error) {
			report, err = provider.CheckConfig(c.reader())
			return err
		})
	}
	return report, err
}

func logWarnings(logger klog.Logger, report cloudprovider.ConfigReport) {
	for _, warning := range report.Warnings {
		logger.Info("Configuration warning", "warning", warning)
	}
}

// checkConfig never calls the provider's New, which may make requests.
func (c *choice) checkConfig(out io.Writer) error {
	provider, findErr := c.find()
	config, readErr := c.source.readFile()
	if err := errors.Join(findErr, readErr, c.source.validate()); err != nil {
		return err
	}
	if c.source.inSecret() {
		_, err := fmt.Fprintf(out, "The %s was not checked, since reading it takes a request. Save it to a file, and pass that as --cloud-config.\n", &c.source)
		return err
	}
	report, checkErr := config.check(provider)
	file := printable(cmp.Or(c.source.file, "--cloud-config"))
	var page bytes.Buffer
	switch {
	case provider.CheckConfig == nil && !config.given:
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
