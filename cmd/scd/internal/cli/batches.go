package cli

import (
	"context"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/scd/scd/cmd/scd/internal/output"
	scdv1 "github.com/scd/scd/gen/scd/v1"
	"github.com/scd/scd/internal/apijson"
)

func newBatches() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "batches DIMENSION",
		Short:   "Show a dimension's batches, newest first",
		Long:    "Shows the batches that pass every filter.",
		Example: "  scd batches customers --limit 10\n  scd batches customers --tag crm-export --reverted",
	}
	request, flags := &scdv1.ListBatchesRequest{}, cmd.Flags()
	flags.StringVar(&request.Batch, "batch", "", "only the batch with this `id`")
	flags.StringVar(&request.Tag, "tag", "", "only the batches with this `tag`")
	flags.StringVar(&request.Caller, "caller", "", "only the batches that the caller with this `name` sent")
	flags.BoolVar(&request.Reverted, "reverted", false, "only the batches that have been reverted")
	kinds := strings.Join(batchKinds(), ", ")
	kind := flags.String("kind", "", "only the batches of this `kind`: "+kinds)
	limit := flags.Uint32("limit", 0, "at most this many (default: all)")
	knownAt := knownAtFlag(cmd)
	return asClient(cmd, func(ctx context.Context, c *clientCommand, args []string) error {
		request.Dimension, request.KnownAt = args[0], knownAt.time
		request.Kind = apijson.EnumByName[scdv1.BatchKind](*kind)
		if *kind != "" && request.GetKind() == scdv1.BatchKind_BATCH_KIND_UNSPECIFIED {
			return usageError(cmd, fmt.Errorf("--kind: %q is not one of %s", *kind, kinds))
		}
		return c.printBatches(ctx, request, int(*limit))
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
