package cli

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/scd/scd/cmd/scd/internal/output"
	scdv1 "github.com/scd/scd/gen/scd/v1"
	"github.com/scd/scd/internal/apijson"
)

func newBatches() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "batches DIMENSION",
		Short: "Show a dimension's batches, newest first",
		Long: "Shows the batches that pass every filter. With --rows, it shows what a batch or a tag did to the rows:\n" +
			"a line for each span of time in which a key's row differs. With --json that is a line for each page.",
		Example: "  scd batches customers --limit 10\n  scd batches customers --kind snapshot --reverted\n" +
			"  scd batches customers --tag crm-export --rows",
	}
	request, flags := &scdv1.ListBatchesRequest{}, cmd.Flags()
	flags.StringVar(&request.Batch, "batch", "", "only the batch with this `id`")
	flags.StringVar(&request.Tag, "tag", "", "only the batches with this `tag`")
	flags.StringVar(&request.Caller, "caller", "", "only the batches that the caller with this `name` sent")
	flags.BoolVar(&request.Reverted, "reverted", false, "only the batches that have been reverted")
	kinds := strings.Join(batchKinds(), ", ")
	kind := flags.String("kind", "", "only the batches of this `kind`: "+kinds)
	limit := flags.Uint32("limit", 0, "at most this many (default: all)")
	rows := flags.Bool("rows", false, "show the rows that --batch or --tag changed, before and after")
	knownAt := knownAtFlag(cmd)
	return asClient(cmd, func(ctx context.Context, c *clientCommand, args []string) error {
		request.Dimension, request.KnownAt = args[0], knownAt.time
		request.Kind = apijson.EnumByName[scdv1.BatchKind](*kind)
		if *kind != "" && request.GetKind() == scdv1.BatchKind_BATCH_KIND_UNSPECIFIED {
			return usageError(cmd, fmt.Errorf("--kind: %q is not one of %s", *kind, kinds))
		}
		for _, name := range []string{"batch", "tag", "caller", "kind"} {
			if flag := flags.Lookup(name); flag.Changed && flag.Value.String() == "" { // as from an unset shell variable
				return usageError(cmd, fmt.Errorf("--%s is empty, and so would keep every batch", name))
			}
		}
		switch {
		case !*rows:
			return c.printBatches(ctx, request, int(*limit))
		case (request.GetBatch() == "") == (request.GetTag() == ""):
			return usageError(cmd, errors.New("--rows needs either --batch or --tag"))
		case *kind != "" || request.GetCaller() != "" || request.GetReverted() || *limit > 0:
			return usageError(cmd, errors.New("--rows does not go with --kind, --caller, --reverted or --limit"))
		}
		return c.printAffected(ctx, &scdv1.ListAffectedRequest{
			Dimension: args[0], Batch: request.GetBatch(), Tag: request.GetTag(), KnownAt: knownAt.time, PageSize: 10_000,
		})
	})
}

func batchKinds() (names []string) {
	for n := 1; n < len(scdv1.BatchKind_name); n++ {
		names = append(names, apijson.EnumName(scdv1.BatchKind(n)))
	}
	return names
}

// printBatches takes 0 for no limit.
func (c *clientCommand) printBatches(ctx context.Context, request *scdv1.ListBatchesRequest, limit int) error {
	printed := 0
	return printPages(c, "batches", output.Batches, func(token string) (page[*scdv1.Batch], error) {
		request.PageSize, request.PageToken = int32(min(max(limit-printed, 0), 1000)), token
		a, err := c.dimensions.ListBatches(ctx, request)
		printed += len(a.GetBatches())
		if limit > 0 && printed == limit {
			return page[*scdv1.Batch]{items: a.GetBatches()}, err
		}
		return page[*scdv1.Batch]{items: a.GetBatches(), next: a.GetNextPageToken()}, err
	})
}

func (c *clientCommand) printAffected(ctx context.Context, request *scdv1.ListAffectedRequest) error {
	var summary output.AffectedSummary
	for {
		answer, err := c.dimensions.ListAffected(ctx, request)
		if err != nil {
			return err
		}
		var text string
		if !c.json { // a page has many rows to format
			text = output.Affected(answer)
			summary.Add(answer)
		}
		request.PageToken = answer.GetNextPageToken()
		if request.GetPageToken() == "" {
			return c.print(answer, text+summary.String()+revertHint(request, answer))
		}
		if err := c.print(answer, text); err != nil {
			return err
		}
	}
}

// revertHint gives no command for a tag under known_at, since a revert would also take the tag's later batches.
func revertHint(request *scdv1.ListAffectedRequest, answer *scdv1.ListAffectedResponse) string {
	switch {
	case !answer.GetRevertible() || (request.GetTag() != "" && request.GetKnownAt() != nil):
		return ""
	case request.GetTag() != "":
		return output.TakeBack(request.GetDimension(), "--tag", request.GetTag())
	}
	return output.TakeBack(request.GetDimension(), "--batch", request.GetBatch())
}
