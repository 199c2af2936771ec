package cli

import (
	"context"
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/scd/scd/cmd/scd/internal/output"
	scdv1 "github.com/scd/scd/gen/scd/v1"
)

func asReceivedFlag(cmd *cobra.Command) *bool {
	return cmd.Flags().Bool("as-received", false,
		"answer as if every column were of type 2, to see the values that types 0, 1 and 3 hide")
}

func newGet() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "get DIMENSION (KEY... | --version-id ID)",
		Short: "Show a key's row, now or as of a time",
		Long: "Shows a key's row. Give one KEY for each key column; put -- before one that starts with a dash.\n" +
			"With --json it also shows the version's id, and the key's revision for --if-revision.",
		Example: "  scd get customers 452 --as-of 2025-02-15\n  scd get stores --version-id 1001",
	}
	asOf, knownAt, asReceived := asOfFlag(cmd), knownAtFlag(cmd), asReceivedFlag(cmd)
	id := cmd.Flags().String("version-id", "", "show the version with this `id`, under version_ids: integer")
	return asClient(cmd, func(ctx context.Context, c *clientCommand, args []string) error {
		switch {
		case *id == "" && len(args) == 1:
			return usageError(cmd, errors.New("KEY is missing"))
		case *id != "" && (len(args) > 1 || asOf.time != nil):
			return usageError(cmd, errors.New("--version-id takes the place of KEY and --as-of"))
		}
		answer, err := c.dimensions.Get(ctx, &scdv1.GetRequest{
			Dimension: args[0], Key: keyOf(args[1:]), AsOf: asOf.time, KnownAt: knownAt.time, VersionId: *id,
			AsReceived: *asReceived,
		})
		if err != nil {
			return err
		}
		return c.print(answer, output.Versions([]*scdv1.Version{answer.GetRow()}, answer.GetColumns()).String())
	})
}

func newHistory() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "history DIMENSION [KEY...]",
		Short: "Show the versions of a key, or of all keys",
		Long: "Shows versions, oldest first. The open one is the current row, unless a change is scheduled:\n" +
			"the column current then marks it.",
		Example: "  scd history customers 452\n  scd history customers --from 2025-03-01 --json",
	}
	from := addTimeFlag(cmd, "from", "only versions that end after this time")
	to := addTimeFlag(cmd, "to", "only versions that start before this time")
	knownAt, asReceived := knownAtFlag(cmd), asReceivedFlag(cmd)
	ids := cmd.Flags().Bool("ids", false, "also show each version's id")
	return asClient(cmd, func(ctx context.Context, c *clientCommand, args []string) error {
		found, table := 0, output.Versions
		if *ids {
			table = output.VersionsWithIDs
		}
		err := printPages(c, "versions", table, func(token string) (page[*scdv1.Version], error) {
			a, err := c.dimensions.History(ctx, &scdv1.HistoryRequest{
				Dimension: args[0], Key: keyOf(args[1:]), From: from.time, To: to.time, KnownAt: knownAt.time, PageToken: token,
				AsReceived: *asReceived,
			})
			found += len(a.GetVersions())
			return page[*scdv1.Version]{a.GetVersions(), a.GetColumns(), a.GetNextPageToken()}, err
		})
		if err == nil && found == 0 && len(args) > 1 && !c.json {
			cmd.PrintErrln("no versions were found for this key")
		}
		return err
	})
}

func newDiff() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "diff DIMENSION --from TIME",
		Short:   "Show the rows added, changed and removed between two times",
		Long:    "Compares the rows as of two times. With --json it prints a line for each page of 10,000 rows.",
		Example: "  scd diff customers --from 2025-01-01 --to 2025-04-01",
	}
	from := addTimeFlag(cmd, "from", "the earlier time")
	to := addTimeFlag(cmd, "to", "the later time (default: the current rows)")
	knownAt, asReceived := knownAtFlag(cmd), asReceivedFlag(cmd)
	return asClient(cmd, func(ctx context.Context, c *clientCommand, args []string) error {
		if from.time == nil {
			return usageError(cmd, errors.New("--from must be set"))
		}
		request := &scdv1.DiffRequest{
			Dimension: args[0], From: from.time, To: to.time, KnownAt: knownAt.time, AsReceived: *asReceived, PageSize: 10_000,
		}
		var added, changed, removed int
		for {
			answer, err := c.dimensions.Diff(ctx, request)
			if err != nil {
				return err
			}
			added += len(answer.GetAdded())
			changed += len(answer.GetChanged())
			removed += len(answer.GetRemoved())
			request.PageToken = answer.GetNextPageToken()
			var text string
			if !c.json { // a page has many rows to format
				text = output.Differences(answer)
			}
			if request.GetPageToken() == "" {
				return c.print(answer, text+fmt.Sprintf("%d added, %d changed, %d removed\n", added, changed, removed))
			}
			if err := c.print(answer, text); err != nil {
				return err
			}
		}
	})
}

func newWatch() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "watch DIMENSION",
		Short: "Follow the keys whose versions change",
		Long: "Prints a line for each key whose versions change: the earliest time affected, and its current row.\n" +
			"With --json each line has a cursor, with which a later watch goes on from there.",
		Example: "  scd watch customers\n  scd watch customers --json --cursor \"$LAST\" --no-follow",
	}
	request := &scdv1.WatchRequest{}
	cmd.Flags().StringVar(&request.Cursor, "cursor", "", "go on after the event that had this cursor (default: start now)")
	cmd.Flags().BoolVar(&request.FromBeginning, "from-beginning", false, "start with the dimension's first batch")
	noFollow := cmd.Flags().Bool("no-follow", false, "end once there is nothing more to print")
	return asClient(cmd, func(ctx context.Context, c *clientCommand, args []string) error {
		request.Dimension = args[0]
		stream, err := c.dimensions.Watch(ctx, request)
		cursor := ""
		for err == nil {
			var event *scdv1.WatchResponse
			event, err = stream.Recv()
			if err != nil {
				break
			}
			done := *noFollow && event.GetKind() == scdv1.EventKind_EVENT_KIND_CAUGHT_UP
			if err := c.print(event, output.Event(event, *noFollow)); err != nil || done {
				return err
			}
			cursor = event.GetCursor()
		}
		if cursor != "" {
			cmd.PrintErrln("to go on: --cursor", cursor)
		}
		if ctx.Err() != nil {
			return nil //nolint:nilerr // an interrupt is how a watch ends
		}
		return err
	})
}
