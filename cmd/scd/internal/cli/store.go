package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/scd/scd/cmd/scd/internal/config"
	"github.com/scd/scd/cmd/scd/internal/output"
	"github.com/scd/scd/cmd/scd/internal/serve"
	"github.com/scd/scd/engine/store/badgerstore"
	scdv1 "github.com/scd/scd/gen/scd/v1"
	"github.com/scd/scd/internal/atomicfile"
	"github.com/scd/scd/internal/backup"
)

func newCheck() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "check",
		Short: "Read the whole store, and report any damage",
		Long: "Checks every block's checksum, and that the records add up to what was written. With --data or --store\n" +
			"it opens that itself, and otherwise it asks the server.",
		Example: "  scd check\n  scd check --data ./scd-data",
	}
	own := &config.Config{}
	own.BindStore(cmd.Flags(), "")
	acceptLoss := cmd.Flags().Bool("accept-loss", false,
		"if the store lacks only its latest commits, have it go on without them")
	return asClient(cmd, func(ctx context.Context, c *clientCommand, _ []string) error {
		if err := own.Load(cmd.Flags()); err != nil {
			return err
		}
		if *acceptLoss && (own.Data == "" || own.Store != "") {
			return usageError(cmd, errors.New("--accept-loss needs --data, and no --store"))
		}
		// With no store to open, the server is asked, as it is when the store is in use.
		answer, err := &scdv1.CheckResponse{}, badgerstore.ErrInUse
		// --server beats SCD_STORE.
		if own.Store != "" && cmd.Flags().Changed("server") && own.Store == os.Getenv("SCD_STORE") {
			own.Data, own.Store = "", ""
		}
		warnOfUnusedData(own, cmd)
		if own.Data != "" || own.Store != "" {
			answer.Records, err = serve.Check(ctx, own, *acceptLoss, cmd.ErrOrStderr())
		}
		// Ask the server if its folder came from SCD_DATA, as in a container. A folder from --data may be another server's.
		if inUse := errors.Is(err, badgerstore.ErrInUse); inUse && !*acceptLoss &&
			(own.Data == "" || own.Data == os.Getenv("SCD_DATA")) {
			answer, err = c.store.Check(ctx, &scdv1.CheckRequest{})
		} else if inUse {
			err = fmt.Errorf("%w: stop its server, or ask that with --server instead of --data", err)
		}
		if err != nil {
			return err
		}
		return c.print(answer, "no damage: "+output.Count(answer.GetRecords(), "record")+"\n")
	})
}

// warnOfUnusedData is for the commands that have no use for scratch space, where --data looks as if it chose the store.
func warnOfUnusedData(c *config.Config, cmd *cobra.Command) {
	if c.Store != "" && cmd.Flags().Changed("data") && c.Data != os.Getenv("SCD_DATA") {
		cmd.PrintErrln("warning: a store is set, so this is about MongoDB and not about",
			c.Data+"; for the folder, add --store=")
	}
}

func newBackup() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "backup FILE",
		Short: "Write the whole store, as it stands at one moment, to a file",
		Long: "Writes go on meanwhile. The file appears only once it is whole and its checksum has been read back; " +
			"- is standard output.\n" +
			"It is encrypted if the store is.",
		Example: "  scd backup scd-2026-06-17.backup",
	}
	return asClient(cmd, func(ctx context.Context, c *clientCommand, args []string) error {
		if args[0] == "-" {
			if output.IsTerminal(c.out) {
				return errors.New("a backup is not for a terminal: name a file")
			}
			_, err := c.download(ctx, c.out)
			return err
		}
		var size int64
		save := func(f *os.File) (err error) {
			size, err = c.download(ctx, f)
			if info, _ := f.Stat(); err != nil || info == nil || !info.Mode().IsRegular() {
				return err
			}
			return backup.Checksum(io.NewSectionReader(f, 0, size))
		}
		// An erasure aborts a backup, which must not hold what has been erased.
		for attempt := 1; ; attempt++ {
			err := atomicfile.Write(args[0], atomicfile.Options{Mode: 0o600, Sync: true}, save)
			if err == nil {
				text := fmt.Sprintf("wrote %s to %s\n", humanize.IBytes(uint64(size)), args[0])
				return c.print(map[string]int64{"bytes": size}, text)
			}
			if status.Code(err) != codes.Aborted || attempt == 5 {
				return err
			}
		}
	})
}

func (c *clientCommand) download(ctx context.Context, w io.Writer) (size int64, _ error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	stream, err := c.store.Backup(ctx, &scdv1.BackupRequest{})
	for err == nil {
		var piece *scdv1.BackupResponse
		piece, err = stream.Recv()
		if errors.Is(err, io.EOF) {
			return size, nil
		} else if err == nil {
			_, err = w.Write(piece.GetData())
			size += int64(len(piece.GetData()))
		}
	}
	return size, err
}
