package cli

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/scd/scd/cmd/scd/internal/output"
	scdv1 "github.com/scd/scd/gen/scd/v1"
)

func newExplain() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "explain DIMENSION KEY...",
		Short: "Show which change and batch set each value of a row",
		Long: "Shows a key's row, and for each column the last change that set it. Where earlier changes had\n" +
			"already set that value, first_set names the one that brought it. valid_from and valid_to are the\n" +
			"value's own period, whatever the other columns did.",
		Example: "  scd explain customers 452 --as-of 2025-02-15",
	}
	asOf, knownAt, asReceived := asOfFlag(cmd), knownAtFlag(cmd), asReceivedFlag(cmd)
	return asClient(cmd, func(ctx context.Context, c *clientCommand, args []string) error {
		answer, err := c.dimensions.Explain(ctx, &scdv1.ExplainRequest{
			Dimension: args[0], Key: keyOf(args[1:]), AsOf: asOf.time, KnownAt: knownAt.time, AsReceived: *asReceived,
		})
		if err != nil {
			return err
		}
		return c.print(answer, output.Explanation(answer))
	})
}

func newChanges() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "changes DIMENSION KEY...",
		Short:   "Show a key's changes, in the order in which they apply",
		Example: "  scd changes customers 452",
	}
	knownAt := knownAtFlag(cmd)
	return asClient(cmd, func(ctx context.Context, c *clientCommand, args []string) error {
		return printPages(c, "changes", output.Changes, func(token string) (page[*scdv1.RecordedChange], error) {
			a, err := c.dimensions.ListChanges(ctx, &scdv1.ListChangesRequest{
				Dimension: args[0], Key: keyOf(args[1:]), KnownAt: knownAt.time, PageToken: token,
			})
			return page[*scdv1.RecordedChange]{a.GetChanges(), a.GetColumns(), a.GetNextPageToken()}, err
		})
	})
}
