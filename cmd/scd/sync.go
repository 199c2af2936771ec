package main

import (
	"context"
	"fmt"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	scdv1 "github.com/scd/scd/gen/scd/v1"
)

func newSync() *cobra.Command {
	return asClient(&cobra.Command{
		Use:     "sync [DIMENSION]",
		Short:   "Bring every destination up to date",
		Long:    "Returns when every destination holds all that was acknowledged before the call.",
		Example: "  scd sync customers && dbt run",
		Args:    args(cobra.MaximumNArgs(1)),
	}, func(ctx context.Context, c *client, args []string) error {
		answer, err := c.replication.Sync(ctx, &scdv1.SyncRequest{Dimension: strings.Join(args, "")})
		switch {
		case err != nil:
			return err
		case c.json:
			return c.printJSON(answer)
		case len(answer.GetResults()) == 0:
			_, err := fmt.Fprintln(c.out, "nothing to sync: the server has no destination, or no dimension")
			return err
		}
		rows := [][]string{{"destination", "dimension", "keys", "action"}}
		for _, r := range answer.GetResults() {
			action := "incremental"
			if r.GetFull() {
				action = "full"
			} else if r.GetKeys() == 0 {
				action = "none needed"
			}
			rows = append(rows, []string{r.GetDestination(), r.GetDimension(), strconv.FormatUint(r.GetKeys(), 10), action})
		}
		return printTable(c.out, rows)
	})
}
