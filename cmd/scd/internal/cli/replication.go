package cli

import (
	"context"
	"errors"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"google.golang.org/grpc"

	"github.com/scd/scd/cmd/scd/internal/output"
	scdv1 "github.com/scd/scd/gen/scd/v1"
)

func destinationFlag(cmd *cobra.Command, into *string) {
	cmd.Flags().StringVar(into, "destination", "", "only this one: parquet, iceberg or snowflake")
}

func newSync() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "sync [DIMENSION]",
		Short: "Bring every destination up to date",
		Long: "Returns when every destination holds all that was acknowledged before the call.\n" +
			"It refreshes derived dimensions first.",
		Example: "  scd sync customers && dbt run",
	}
	request := &scdv1.SyncRequest{}
	destinationFlag(cmd, &request.Destination)
	cmd.Flags().BoolVar(&request.Check, "check", false, "look at the destination even if nothing has changed")
	cmd.Flags().BoolVar(&request.Full, "full", false, "write every row again")
	cmd.Flags().BoolVar(&request.TakeOver, "take-over", false,
		"overwrite tables that another store, tool or process has written")
	return asClient(cmd, func(ctx context.Context, c *clientCommand, args []string) error {
		request.Dimension = strings.Join(args, "")
		answer, err := c.replication.Sync(ctx, request)
		if err != nil {
			return err
		}
		return c.print(answer, output.Synced(answer))
	})
}

func newStatus() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "status [DIMENSION]",
		Short: "Show how replication, derived dimensions, sources, scheduled changes and the backup stand",
		Long: "Shows each dimension's lag now and over the last day, and with a DIMENSION its latest refreshes.\n" +
			"The lag is the age of the oldest change that the destination lacks. " +
			"A topic's lag is the messages not yet applied.\n" +
			"It shows the time since each dimension's last batch, a log's lag, and a scheduled query's last run.\n" +
			"For derived dimensions it shows the lag, the moment reflected and the dependency graph.\n" +
			"It also shows how many scheduled changes are waiting, and when the next falls due.\n" +
			"Without a DIMENSION it shows how far behind a continuous backup is.",
		Example: "  scd status\n  scd status customers --refreshes 50",
	}
	request := &scdv1.StatusRequest{}
	destinationFlag(cmd, &request.Destination)
	request.Refreshes = cmd.Flags().Uint32("refreshes", 10, "how many of the latest refreshes to show, up to 50")
	return asClient(cmd, func(ctx context.Context, c *clientCommand, args []string) error {
		request.Dimension = strings.Join(args, "")
		answer, err := c.replication.Status(ctx, request)
		if err != nil {
			return err
		}
		return c.print(answer, output.Status(answer, len(args) > 0 || cmd.Flags().Changed("refreshes")))
	})
}

func newSuspend() *cobra.Command {
	return asSuspendCommand(&cobra.Command{
		Use:   "suspend [DIMENSION]",
		Short: "Stop syncing and refreshing until resumed",
		Long: "Stops syncing a dimension, or all of them, also across restarts. Writes go on, and the lag grows.\n" +
			"Without --destination, it also stops refreshing those that are derived.",
		Example: "  scd suspend --destination snowflake\n  scd suspend regions --refresh-only",
	}, scdv1.ReplicationServiceClient.Suspend)
}

func newResume() *cobra.Command {
	return asSuspendCommand(&cobra.Command{
		Use:     "resume [DIMENSION]",
		Short:   "Go on syncing and refreshing after suspend",
		Example: "  scd resume --destination snowflake",
	}, scdv1.ReplicationServiceClient.Resume)
}

// A suspendCall is Suspend or Resume, which take the same request.
type suspendCall func(scdv1.ReplicationServiceClient, context.Context, *scdv1.SuspendRequest,
	...grpc.CallOption) (*scdv1.StatusResponse, error)

func asSuspendCommand(cmd *cobra.Command, call suspendCall) *cobra.Command {
	request := &scdv1.SuspendRequest{}
	cmd.Flags().BoolVar(&request.RefreshOnly, "refresh-only", false, "only the refresh of derived dimensions")
	destinationFlag(cmd, &request.Destination)
	return asClient(cmd, func(ctx context.Context, c *clientCommand, args []string) error {
		request.Dimension = strings.Join(args, "")
		if request.GetRefreshOnly() {
			if err := c.checkServerAge(ctx); err != nil {
				return err
			}
		}
		answer, err := call(c.replication, ctx, request)
		if err != nil {
			return err
		}
		return c.print(answer, output.Status(answer, false))
	})
}

func newVerify() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "verify [DIMENSION]",
		Short: "Compare the destinations' tables with the store, and derived dimensions with their queries",
		Long: "Syncs what is pending, compares every row by checksums, and lists the keys that differ.\n" +
			"Without --destination, it compares each derived dimension with a fresh evaluation of its query.\n" +
			"It also lists the version ids that several versions in the store share.\n" +
			"It exits with 1 if it finds anything that it does not mend.",
		Example: "  scd verify\n  scd verify customers --destination snowflake --repair",
	}
	request := &scdv1.VerifyRequest{}
	destinationFlag(cmd, &request.Destination)
	cmd.Flags().BoolVar(&request.Repair, "repair", false, "mend what differs")
	return asClient(cmd, func(ctx context.Context, c *clientCommand, args []string) error {
		request.Dimension = strings.Join(args, "")
		answer, err := c.replication.Verify(ctx, request)
		if err != nil {
			return err
		}
		err = c.print(answer, output.Verified(answer))
		failed := func(v *scdv1.Verdict) bool { return v.GetError() != "" }
		differs := func(v *scdv1.Verdict) bool { return !v.GetClean() && !v.GetRepaired() }
		switch {
		case err != nil:
			return err
		case slices.ContainsFunc(slices.Concat(answer.GetDerived(), answer.GetVerdicts()), failed):
			return errors.New("not every dimension could be verified")
		case slices.ContainsFunc(answer.GetDerived(), differs):
			return errors.New("a derived dimension differs from its query: mend it with --repair")
		case slices.ContainsFunc(answer.GetVerdicts(), differs):
			return errors.New("the tables differ from the store: mend them with --repair")
		case len(answer.GetSharedIds()) > 0:
			return errors.New("versions share an id, so a fact that carries it joins to several rows: " +
				"revert the batch that imported one of them, and load it again with ids of its own")
		}
		return nil
	})
}
