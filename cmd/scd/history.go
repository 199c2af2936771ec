package main

import (
	"bufio"
	"context"

	"github.com/spf13/cobra"

	scdv1 "github.com/scd/scd/gen/scd/v1"
	"github.com/scd/scd/internal/apijson"
)

func newHistory() *cobra.Command {
	var from, to timeFlag
	cmd := &cobra.Command{
		Use:     "history DIMENSION [KEY...]",
		Short:   "Show the versions of a key, or of all keys",
		Example: "  scd history customers 452\n  scd history customers --from 2025-03-01 --json",
		Args:    args(cobra.MinimumNArgs(1)),
	}
	cmd.Flags().Var(&from, "from", "only versions that end after this time")
	cmd.Flags().Var(&to, "to", "only versions that start before this time")
	return asClient(cmd, func(ctx context.Context, c *client, args []string) error {
		request := &scdv1.HistoryRequest{Dimension: args[0], Key: keyOf(args[1:]), From: from.time, To: to.time}
		for {
			page, err := c.dimensions.History(ctx, request)
			if err != nil {
				return err
			}
			if c.json {
				err = c.printJSONPage(page, request.GetPageToken() == "")
			} else {
				err = printTable(c.out, versionRows(page.GetColumns(), page.GetVersions()))
			}
			if request.PageToken = page.GetNextPageToken(); err != nil || request.GetPageToken() == "" {
				return err
			}
		}
	})
}

// printJSONPage prints its share of one object that holds the versions of all pages.
func (c *client) printJSONPage(page *scdv1.HistoryResponse, first bool) error {
	w := bufio.NewWriter(c.out) // Flush reports any error
	if first {
		_, _ = w.WriteString(`{"versions":[`)
	}
	for i, v := range page.GetVersions() {
		if i > 0 || !first {
			_ = w.WriteByte(',')
		}
		_ = w.WriteByte('\n')
		_, _ = w.Write(apijson.Marshal(&scdv1.GetResponse{Columns: page.GetColumns(), Row: v}))
	}
	if page.GetNextPageToken() == "" {
		_, _ = w.WriteString("\n]}\n")
	}
	return w.Flush()
}
