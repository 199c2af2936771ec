package cli

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"time"

	"github.com/spf13/cobra"

	"github.com/scd/scd/cmd/scd/internal/config"
	"github.com/scd/scd/cmd/scd/internal/output"
	"github.com/scd/scd/cmd/scd/internal/serve"
	"github.com/scd/scd/internal/backup/continuous"
	"github.com/scd/scd/internal/keys"
	"github.com/scd/scd/internal/spill"
)

type restoreCommand struct {
	*cobra.Command
	config.Config
	from, chain, backupKeyFile string
	at                         *timeFlag
	dryRun, list               bool
}

func newRestore() *cobra.Command {
	r := &restoreCommand{Command: &cobra.Command{
		Use:   "restore [FILE]",
		Short: "Make a store from a backup",
		Long: "Restores a backup file, or with --from a continuous backup. " +
			"The new store appears only once it has been checked,\n" +
			"and never replaces one. With a key, a folder is encrypted, whether the backup was or not. - is standard input.",
		Example: "  scd restore scd-2026-06-17.backup --data ./scd-data\n" +
			"  scd restore scd-2026-06-17.backup --store mongodb://localhost:27017/scd\n" +
			"  scd restore --from s3://backups/scd --list\n" +
			"  scd restore --from s3://backups/scd --data ./restored --at 2026-06-17T12:00:00Z\n" +
			"  scd restore --from s3://backups/scd --dry-run",
	}}
	flags := r.Flags()
	r.BindStore(flags, "")
	flags.StringVar(&r.from, "from", "", "the `folder` or s3:// URL of a continuous backup")
	r.at = addTimeFlag(r.Command, "at", "with --from, the moment to restore (default: the latest)")
	flags.StringVar(&r.chain, "chain", "", "with --from, the `chain` to restore, if two servers have backed up there")
	flags.BoolVar(&r.list, "list", false, "with --from, only show the moments that can be restored")
	flags.StringVar(&r.backupKeyFile, "backup-key-file", "",
		"a `file` with the backup's key, if the store is to have another or none")
	flags.BoolVar(&r.dryRun, "dry-run", false, "only verify the backup")
	r.RunE = func(_ *cobra.Command, args []string) error { return r.run(args) }
	return r.Command
}

func (r *restoreCommand) run(args []string) error {
	if err := r.Load(r.Flags()); err != nil {
		return err
	} else if err := r.checkUsage(args); err != nil {
		return usageError(r.Command, err)
	}
	warnOfUnusedData(&r.Config, r.Command)
	secret, err := keys.Read(cmp.Or(r.backupKeyFile, r.EncryptionKeyFile))
	if err == nil && !r.dryRun && !r.list && r.Store == "" {
		err = serve.CheckVacant(r.StoreDir())
	}
	if err != nil {
		return err
	} else if r.from != "" {
		return r.restoreContinuous(secret)
	}
	return r.restoreFile(args[0], secret)
}

func (r *restoreCommand) checkUsage(args []string) error {
	writes := !r.dryRun && !r.list
	switch {
	case (len(args) == 0) == (r.from == ""):
		return errors.New("give either a FILE or --from")
	case r.from == "" && (r.at.time != nil || r.chain != "" || r.list):
		return errors.New("--at, --chain and --list need --from: a file holds one moment")
	case writes && r.from != "" && r.Store != "":
		return errors.New("a continuous backup is restored into a folder: `scd backup` then moves that store to MongoDB")
	case writes && r.Data == "" && r.Store == "":
		return errors.New("give --data or --store, the folder or database to restore into")
	}
	return nil
}

func (r *restoreCommand) restoreFile(path string, secret []byte) error {
	file, done, err := openSeekable(path, r.InOrStdin())
	if err != nil {
		return err
	}
	defer done()
	records, err := serve.VerifyBackup(file, secret)
	if err != nil {
		return fmt.Errorf("%s: %w", path, err)
	}
	outcome := "the backup is whole"
	if !r.dryRun {
		if err := serve.Restore(r.Context(), &r.Config, file, secret, r.ErrOrStderr()); err != nil {
			return err
		}
		outcome = "restored into " + r.Data
		if r.Store != "" {
			outcome = "restored into MongoDB"
		}
	}
	_, err = fmt.Fprintf(r.OutOrStdout(), "%s: %s\n", outcome, output.Count(records, "record"))
	return err
}

func (r *restoreCommand) restoreContinuous(secret []byte) error {
	target, err := r.BackupTarget(r.from, secret)
	if err != nil {
		return fmt.Errorf("--from: %w", err)
	}
	b, err := continuous.Open(r.Context(), target)
	if err != nil {
		return err
	} else if r.list {
		_, err := io.WriteString(r.OutOrStdout(), output.Spans(b.Spans()))
		return err
	}
	choice := continuous.Choice{Chain: r.chain}
	if r.at.time != nil {
		choice.At = r.at.time.AsTime().Add(time.Nanosecond) // or the first instant of the year 1 would mean no --at
	}
	if !r.dryRun || choice != (continuous.Choice{}) {
		return r.readOne(b, choice)
	}
	for _, span := range b.Spans() {
		err = errors.Join(err, r.readOne(b, continuous.Choice{Chain: span.Chain}))
	}
	return cmp.Or(err, b.CheckLatest())
}

// readOne restores one moment, or verifies it.
func (r *restoreCommand) readOne(b *continuous.Backup, choice continuous.Choice) error {
	monitor := output.NewMonitor(r.ErrOrStderr(), nil)
	read, outcome := serve.RestoreFrom, "restored into "+r.Data
	if r.dryRun {
		read, outcome = serve.VerifyFrom, "the backup is whole"
	}
	image, err := read(r.Context(), &r.Config, b, choice, monitor.Progress, monitor)
	monitor.Clear()
	if err != nil {
		return err
	}
	_, err = fmt.Fprintf(r.OutOrStdout(), "%s as of %s: %s\n",
		outcome, image.Moment.Format(time.RFC3339Nano), output.Count(image.End.Digest.Count, "record"))
	return err
}

// openSeekable copies what can only be read once.
func openSeekable(path string, stdin io.Reader) (_ *io.SectionReader, done func(), err error) {
	if path != "-" {
		f, err := os.Open(path)
		if err != nil {
			return nil, nil, err
		} else if info, err := f.Stat(); err == nil && info.Mode().IsRegular() {
			return io.NewSectionReader(f, 0, info.Size()), func() { f.Close() }, nil
		}
		defer f.Close()
		stdin = f
	}
	copied, err := spill.Create("")
	if err != nil {
		return nil, nil, err
	}
	size, err := io.Copy(copied, stdin)
	return io.NewSectionReader(copied, 0, size), copied.Close, err
}
