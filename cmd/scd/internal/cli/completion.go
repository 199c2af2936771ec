package cli

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/scd/scd/cmd/scd/internal/config"
	scdv1 "github.com/scd/scd/gen/scd/v1"
	"github.com/scd/scd/internal/format/parse"
)

func newCompletion() *cobra.Command {
	return &cobra.Command{
		Use:   "completion SHELL",
		Short: "Print the completion script for bash, zsh, fish or powershell",
		Long: "The script completes commands, flags and their values, and asks the server for the names of dimensions.\n" +
			"Put the line for your shell in its start-up file. Bash needs its package bash-completion, and zsh needs compinit.",
		Example: "  source <(scd completion bash)\n  source <(scd completion zsh)\n  scd completion fish | source\n  scd " +
			"completion powershell | Out-String | Invoke-Expression",
		ValidArgs: []string{"bash", "zsh", "fish", "powershell"},
		RunE: func(cmd *cobra.Command, args []string) error {
			switch root, out := cmd.Root(), cmd.OutOrStdout(); args[0] {
			case "bash":
				return root.GenBashCompletionV2(out, true)
			case "zsh":
				return root.GenZshCompletion(out)
			case "fish":
				return root.GenFishCompletion(out, true)
			case "powershell":
				return root.GenPowerShellCompletionWithDesc(out)
			}
			return usageError(cmd, fmt.Errorf("%q is not one of %s", args[0], strings.Join(cmd.ValidArgs, ", ")))
		},
	}
}

var outputFormats = []string{"csv", "tsv", "json", "jsonl", "parquet"}

// choices has the values of flags, by the flag's name or, where commands differ, by both names.
var choices = map[string][]string{
	"format":        slices.Concat(outputFormats, []string{"xlsx", "debezium", "dbt-snapshot", "changes"}),
	"enrich format": slices.Concat(outputFormats, []string{"xlsx"}),
	"export format": outputFormats,
	"sql format":    sqlFormats,
	"output-format": outputFormats,
	"date-order":    parse.DateOrders,
	"decimal-mark":  parse.DecimalMarks,
	"epoch":         parse.Epochs,
	"decimals":      {"base64", "string"},
	"empty":         {"null", "unchanged"},
	"null-marker":   {"null", "unchanged"},
	"destination":   {"parquet", "iceberg", "snowflake"},
	"tables":        {"drop", "keep"},
	"kind":          batchKinds(),
	"log-level":     {"debug", "info", "warn", "error"},
	"log-format":    {"text", "json"},
}

// addCompletion goes by what the help calls each value, so the two cannot disagree:
// only a `file`, a `folder` or a FILE is completed from the disk.
func addCompletion(cmd *cobra.Command) {
	if cmd.ValidArgs == nil && cmd.ValidArgsFunction == nil {
		cmd.ValidArgsFunction = completeFile
	}
	cmd.Flags().VisitAll(func(f *pflag.Flag) {
		values, ok := choices[cmd.Name()+" "+f.Name]
		if !ok {
			values = choices[f.Name]
		}
		directive := cobra.ShellCompDirectiveNoFileComp
		switch kind, _ := pflag.UnquoteUsage(f); kind {
		case "file":
			directive = cobra.ShellCompDirectiveDefault
		case "folder":
			directive = cobra.ShellCompDirectiveFilterDirs
		}
		// This fails only for a flag that has its completion already.
		_ = cmd.RegisterFlagCompletionFunc(f.Name, cobra.FixedCompletions(values, directive))
	})
}

func completeFile(cmd *cobra.Command, given []string, _ string) ([]string, cobra.ShellCompDirective) {
	if name, _ := argumentAt(cmd, len(given)); name == "FILE" {
		return nil, cobra.ShellCompDirectiveDefault
	}
	return nil, cobra.ShellCompDirectiveNoFileComp
}

// completeArgument also asks the server for the names of dimensions. It reports no failure, since the message would
// land in the line being typed.
func (c *connection) completeArgument(
	cmd *cobra.Command, given []string, start string,
) ([]string, cobra.ShellCompDirective) {
	if name, _ := argumentAt(cmd, len(given)); name != "DIMENSION" || config.ReadEnvironment(cmd.Flags()) != nil {
		return completeFile(cmd, given, start)
	}
	var names []string
	if server, err := c.dial(); err == nil {
		defer server.Close()
		names = dimensionNames(cmd.Context(), scdv1.NewDimensionServiceClient(server.Conn()))
	}
	names = slices.DeleteFunc(names, func(name string) bool { return !strings.HasPrefix(name, start) })
	return names, cobra.ShellCompDirectiveNoFileComp
}

// dimensionNames is for hints, so it gives up soon, and returns no names on any failure.
func dimensionNames(ctx context.Context, dimensions scdv1.DimensionServiceClient) (names []string) {
	ctx, cancel := context.WithTimeout(ctx, time.Second)
	defer cancel()
	answer, _ := dimensions.ListDimensions(ctx, &scdv1.ListDimensionsRequest{})
	for _, d := range answer.GetDimensions() {
		names = append(names, d.GetName())
	}
	return names
}
