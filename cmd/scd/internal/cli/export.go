package cli

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/scd/scd/cmd/scd/internal/config"
	"github.com/scd/scd/cmd/scd/internal/output"
	scdv1 "github.com/scd/scd/gen/scd/v1"
	"github.com/scd/scd/internal/ingest/enrich"
	"github.com/scd/scd/internal/ingest/export"
)

func newExport() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "export DIMENSION",
		Short: "Write the current rows, those at a time, the history or the raw changes",
		Long: "Writes the dimension as it stands at one moment. From an export of --changes, " +
			"`scd load` rebuilds the same history and ids.",
		Example: "  scd export customers --as-of 2025-06-30 > customers.csv\n  scd export customers --history -o " +
			"history.parquet\n" +
			"  scd export customers --changes -o changes.jsonl.gz",
	}
	var to export.Output
	asOf, knownAt, asReceived := asOfFlag(cmd), knownAtFlag(cmd), asReceivedFlag(cmd)
	history := cmd.Flags().Bool("history", false, "write every version")
	changes := cmd.Flags().Bool("changes", false, "write the changes, snapshots and truncates, as JSON Lines")
	outputFlags(cmd, &to, "format", "csv")
	return asClient(cmd, func(ctx context.Context, c *clientCommand, args []string) (err error) {
		rows := 0
		err = c.resolveOutput(&to)
		switch {
		case (*history && *changes) || ((*history || *changes) && asOf.time != nil):
			return usageError(cmd, errors.New("give only one of --as-of, --history and --changes"))
		case *changes && *asReceived:
			return usageError(cmd, errors.New("--as-received does not go with --changes, which are always as received"))
		case err != nil:
		case *changes:
			rows, err = export.Changes(ctx, c.dimensions,
				&scdv1.ExportChangesRequest{Dimension: args[0], KnownAt: knownAt.time}, &to)
		default:
			rows, err = export.Rows(ctx, c.dimensions, &scdv1.ExportRequest{
				Dimension: args[0], AsOf: asOf.time, KnownAt: knownAt.time, History: *history, AsReceived: *asReceived,
			}, &to)
		}
		if err != nil || to.Path == "" {
			return err
		}
		return c.print(map[string]int{"rows": rows}, fmt.Sprintf("wrote %s to %s\n", output.Count(rows, "row"), to.Path))
	})
}

func outputFlags(cmd *cobra.Command, to *export.Output, formatFlag, usual string) {
	cmd.Flags().StringVarP(&to.Path, "output", "o", "",
		"the `file` to write, which may end in .gz (default: standard output)")
	cmd.Flags().StringVar(&to.Format, formatFlag, "",
		"csv, tsv, json, jsonl or parquet (default: by the output's name, or else "+usual+")")
}

// resolveOutput fills in what the flags left open. On standard output, --json means JSON Lines.
func (c *clientCommand) resolveOutput(to *export.Output) error {
	to.Stdout = c.out
	if to.Path == "-" {
		to.Path = ""
	}
	if to.Path == "" && to.Format == "" && c.json {
		to.Format = "jsonl"
	} else if to.Path == "" && to.Format == "parquet" && output.IsTerminal(c.out) {
		return errors.New("parquet is not for a terminal: give --output")
	}
	return nil
}

func newEnrich() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "enrich DIMENSION FILE",
		Short: "Join a file of facts to a dimension, each at its own time",
		Long: "Writes each fact, in order, with the dimension's columns, scd_version_id, scd_valid_from, " +
			"scd_valid_to and scd_matched.\n" +
			"The FILE is read as by `scd load`; - is standard input.",
		Example: "  scd enrich customers orders.csv --time-column ordered_at -o enriched.parquet\n" +
			"  scd enrich customers orders.csv --time-column ordered_at --key buyer --columns region --known-then",
	}
	var o enrich.Options
	f := cmd.Flags()
	f.SortFlags = false
	f.StringVar(&o.TimeColumn, "time-column", "", "the `column` that has each fact's time")
	asOf := addTimeFlag(cmd, "as-of", "join all facts at this time instead")
	f.BoolVar(&o.Current, "current", false, "join all facts to the current rows instead")
	f.StringSliceVar(&o.Key, "key", nil,
		"the file's `columns` that hold the key, in its order (default: those with the key's names)")
	f.StringSliceVar(&o.Columns, "columns", nil, "the dimension's `columns` to add (default: all but the key)")
	f.StringVar(&o.Prefix, "prefix", "", "`text` to put before the name of each added column")
	f.BoolVar(&o.KnownThen, "known-then", false, "answer each fact from the batches that stood at its own time")
	f.StringVar(&o.KnownAtColumn, "known-at-column", "",
		"answer each fact from the batches that stood at the time in this `column`")
	knownAt := knownAtFlag(cmd)
	f.BoolVar(&o.SkipInvalid, "skip-invalid", false, "mark a fact whose key or time cannot be read as unmatched")
	outputFlags(cmd, &o.Output, "output-format", "the input's")
	f.StringVar(&o.Format, "format", "", "the file's: csv, tsv, json, jsonl, parquet or xlsx (default: as found)")
	readingFlags(cmd, &o.ReadOptions)
	return asClient(cmd, func(ctx context.Context, c *clientCommand, args []string) error {
		config.CollectRarely() // it holds only a few pages
		m := output.NewMonitor(cmd.ErrOrStderr(), &o.ReadOptions)
		o.AsOf, o.KnownAt = asOf.time, knownAt.time
		if err := c.resolveOutput(&o.Output); err != nil {
			return err
		}
		result, err := enrich.Run(ctx, c.dimensions, args[0], args[1], &o)
		m.Clear()
		if err != nil {
			return err
		}
		w := c.out
		if o.Output.Path == "" { // the rows have gone to standard output
			w = cmd.ErrOrStderr()
		}
		text := fmt.Sprintf("%s: %d matched, %d unmatched\n",
			output.Count(result.Rows, "fact"), result.Matched, result.Unmatched)
		if err := output.Print(w, c.json, result, text); err != nil || result.Invalid == 0 {
			return err
		}
		return partlyDone{fmt.Errorf("%s\n%s could not be read, and matched nothing",
			strings.Join(result.Faults, "\n"), output.Count(result.Invalid, "fact"))}
	})
}
