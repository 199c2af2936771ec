package serve

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"time"

	"github.com/scd/scd/cmd/scd/internal/config"
	"github.com/scd/scd/derive"
	"github.com/scd/scd/engine"
	"github.com/scd/scd/engine/store"
	"github.com/scd/scd/engine/store/badgerstore"
	"github.com/scd/scd/internal/backup"
	"github.com/scd/scd/internal/backup/continuous"
)

// lastShipmentTimeout is how long a stop waits for the backup.
const lastShipmentTimeout = 20 * time.Second

// prepareBackup comes before the store is opened. It restores that first if it is missing, and if that is wanted.
func (s *Service) prepareBackup(ctx context.Context, c *config.Config, options *badgerstore.Options) error {
	o, err := c.BackupOptions(*options)
	if o == nil {
		return err
	}
	entries, err := os.ReadDir(c.StoreDir())
	if len(entries) == 0 && (err == nil || errors.Is(err, fs.ErrNotExist)) {
		if err := s.restoreFirst(ctx, c, o.Target, *options); err != nil {
			return err
		}
	}
	s.backup = continuous.NewShipper(*o)
	options.OnCommit = s.backup.Add
	return nil
}

func (s *Service) restoreFirst(
	ctx context.Context, c *config.Config, t continuous.Target, o badgerstore.Options,
) error {
	if !c.Backup.RestoreIfEmpty {
		ctx, cancel := context.WithTimeout(ctx, continuous.FirstLookTimeout)
		defer cancel()
		if found, _ := t.HasBackup(ctx); found { // a target that is down is for the status to report
			return fmt.Errorf("%s has no store, and %s holds a backup: to go on from it, add --restore-if-empty; "+
				"for a new store, choose another target", c.Data, t.Location)
		}
		return nil
	}
	found, err := t.HasBackup(ctx)
	if err != nil {
		return fmt.Errorf("the folder has no store, and the backup cannot be read: %w", err)
	} else if !found {
		s.log.InfoContext(ctx, "there is no backup to restore, so the store is new", "from", t.Location)
		return nil
	}
	b, err := continuous.Open(ctx, t)
	if err != nil {
		return err
	}
	s.log.InfoContext(ctx, "restoring the store", "from", t.Location)
	next := time.Now()
	image, err := restoreFrom(ctx, c, o, b, continuous.Choice{}, func(doing, things string, done, of int) {
		if time.Since(next) > 5*time.Second {
			s.log.InfoContext(ctx, doing, things, done, "of", of)
			next = time.Now()
		}
	})
	if err != nil {
		return fmt.Errorf("restore the store: %w", err)
	}
	s.log.InfoContext(ctx, "restored the store", "as_of", image.Moment, "records", image.End.Digest.Count)
	return nil
}

func (s *Service) stopBackup(ctx context.Context) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), lastShipmentTimeout)
	defer cancel()
	if err := s.backup.Stop(ctx); err != nil {
		s.log.WarnContext(ctx, "the backup lacks the last commits; the next start catches up", "error", err)
	}
}

// Progress is as in continuous.ReadOptions.
type Progress = func(doing, things string, done, of int)

// RestoreFrom makes a new store from a continuous backup, and returns its closed image.
func RestoreFrom(
	ctx context.Context, c *config.Config, b *continuous.Backup, choice continuous.Choice, p Progress, logs io.Writer,
) (*continuous.Image, error) {
	options, err := c.StoreOptions(logs)
	if err != nil {
		return nil, err
	}
	return restoreFrom(ctx, c, options, b, choice, p)
}

func restoreFrom(
	ctx context.Context, c *config.Config, o badgerstore.Options, b *continuous.Backup, choice continuous.Choice,
	p Progress,
) (image *continuous.Image, err error) {
	err = inDraft(c, func(draft string) error {
		image, err = b.Read(ctx, choice, readOptions(c, draft, p))
		if err != nil {
			return err
		}
		o.Identity, o.Scrub = image.Identity, 0
		err := badgerstore.Load(draft, o, image.End.Commit, image.Records(ctx))
		image.Close()
		if err != nil {
			return err
		}
		// With the commits that follow, the server's backup can go on from the image before it has a base of its own.
		o.OnCommit, o.KeepsJournal = func(store.Entry) {}, true
		s, err := badgerstore.Open(draft, o)
		if err != nil {
			return err
		}
		err = backup.Conclude(ctx, s, image.End.Digest.Count)
		if err == nil && len(image.Erasures) > 0 {
			err = repeatErasures(ctx, c, o, s, image, draft)
		}
		return errors.Join(err, s.Close())
	})
	return image, err
}

func readOptions(c *config.Config, scratch string, p Progress) continuous.ReadOptions {
	return continuous.ReadOptions{Scratch: scratch, SortBytes: int(c.MemoryBytes / 32), Progress: p}
}

// repeatErasures leaves no trace of a key that was erased later, nor of what was derived from it.
func repeatErasures(
	ctx context.Context, c *config.Config, o badgerstore.Options, restored store.Store, image *continuous.Image,
	draft string,
) error {
	scratch, err := os.MkdirTemp(draft, "scratch")
	if err != nil {
		return err
	}
	defer os.RemoveAll(scratch)
	e, err := engine.Open(ctx, restored, engine.Options{Scratch: scratch, Log: o.Log})
	if err != nil {
		return err
	}
	defer e.Close()
	learned := 0
	for _, erasures := range image.Erasures {
		n, err := e.RepeatErasures(ctx, erasures)
		if err != nil {
			return fmt.Errorf("repeat the erasures in %s: %w", erasures.Dimension, err)
		}
		learned += n
	}
	_, views, err := c.QueryOptions(scratch, o)
	if err != nil || learned == 0 {
		return err
	}
	s := Service{log: o.Log, engine: e}
	defer s.startDeriver(ctx, derive.Options{Query: views})()
	return e.PurgeDroppedResults(ctx)
}

// VerifyFrom does all the reading of a restore, and writes no store. It returns the closed image.
func VerifyFrom(
	ctx context.Context, c *config.Config, b *continuous.Backup, choice continuous.Choice, p Progress, logs io.Writer,
) (*continuous.Image, error) {
	if _, err := c.StoreOptions(logs); err != nil {
		return nil, err
	}
	image, err := b.Read(ctx, choice, readOptions(c, "", p))
	if err != nil {
		return nil, err
	}
	defer image.Close()
	for _, err := range image.Records(ctx) {
		if err != nil {
			return nil, err
		}
	}
	return image, nil
}
