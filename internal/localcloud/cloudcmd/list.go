package cloudcmd

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"
	"text/tabwriter"
	"unicode"

	"github.com/spf13/cobra"

	"github.com/tropopause/tropopause/internal/localcloud/cloudapi"
	"github.com/tropopause/tropopause/internal/suggest"
)

func newListCommand(cloud connector) *cobra.Command {
	var output string
	command := &cobra.Command{
		Use:   "list [" + strings.Join(kinds(), "|") + "]...",
		Short: "List what the cloud holds",
		RunE: func(command *cobra.Command, args []string) error {
			format := strings.ToLower(output)
			if formats := []string{"table", "json"}; !slices.Contains(formats, format) {
				return fmt.Errorf("--output: unknown format %q; %s", output, suggest.Hint(output, formats))
			}
			chosen, err := chooseKinds(args)
			if err != nil {
				return err
			}
			return cloud.run(command.Context(), func(ctx context.Context, client *cloudapi.Client) error {
				listings, err := fetch(ctx, client, chosen)
				if err != nil {
					return err
				}
				if format == "json" {
					return printJSON(command.OutOrStdout(), listings)
				}
				return printTables(command.OutOrStdout(), listings)
			})
		},
	}
	command.Flags().StringVarP(&output, "output", "o", "table", "Output format: table or json.")
	return command
}

func chooseKinds(args []string) ([]string, error) {
	if len(args) == 0 {
		return kinds(), nil
	}
	var chosen []string
	for _, arg := range args {
		kind := strings.TrimSuffix(strings.ToLower(arg), "s") + "s"
		if !slices.Contains(kinds(), kind) {
			return nil, fmt.Errorf("the cloud has no %q to list; %s", arg, suggest.Hint(arg, kinds()))
		}
		chosen = append(chosen, kind)
	}
	return chosen, nil
}

// printJSON prints an object with a list for each kind.
func printJSON(w io.Writer, listings []listing) error {
	byKind := map[string]any{}
	for _, l := range listings {
		byKind[l.kind] = l.items
	}
	encoder := json.NewEncoder(w)
	encoder.SetIndent("", "  ")
	return encoder.Encode(byKind)
}

func printTables(w io.Writer, listings []listing) error {
	var text bytes.Buffer
	for i, l := range listings {
		if i > 0 {
			text.WriteString("\n")
		}
		if len(l.rows) == 0 {
			fmt.Fprintf(&text, "No %s.\n", l.kind)
			continue
		}
		table := tabwriter.NewWriter(&text, 0, 0, 3, ' ', 0)
		fmt.Fprintln(table, strings.Join(l.header, "\t"))
		for _, row := range l.rows {
			for column, value := range row {
				row[column] = cell(value)
			}
			fmt.Fprintln(table, strings.Join(row, "\t"))
		}
		if err := table.Flush(); err != nil {
			return err
		}
	}
	_, err := text.WriteTo(w)
	return err
}

// cell keeps a tag's text from breaking the table or steering the terminal.
func cell(value string) string {
	if strings.ContainsFunc(value, func(r rune) bool { return !unicode.IsPrint(r) }) {
		return strconv.Quote(value)
	}
	return cmp.Or(value, "-")
}
