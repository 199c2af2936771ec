package serve

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"

	"github.com/scd/scd/cmd/scd/internal/config"
	"github.com/scd/scd/engine/store"
	"github.com/scd/scd/engine/store/badgerstore"
	"github.com/scd/scd/engine/store/mongostore"
	"github.com/scd/scd/internal/atomicfile"
	"github.com/scd/scd/internal/backup"
)

// CheckVacant refuses a folder that holds a store, and says so if a server has the store open.
func CheckVacant(dir string) error {
	if entries, err := os.ReadDir(dir); len(entries) == 0 {
		if errors.Is(err, os.ErrNotExist) {
			return nil
		}
		return err
	}
	unlock, err := badgerstore.Lock(dir)
	if err == nil {
		err = cmp.Or(unlock(),
			errors.New("the folder holds a store, and a restore replaces none: move it away, or choose another"))
	}
	return fmt.Errorf("%s: %w", filepath.Dir(dir), err)
}

// VerifyBackup reads every record of a backup, and counts them.
func VerifyBackup(file *io.SectionReader, secret []byte) (records uint64, _ error) {
	if err := backup.Checksum(file); err != nil {
		return 0, err
	}
	r, err := backup.NewReader(io.NewSectionReader(file, 0, file.Size()), secret)
	if err != nil {
		return 0, err
	}
	return r.Each(func([]store.Write) error { return nil })
}

// Restore writes a backup to a new store, which appears only once it has been checked.
func Restore(ctx context.Context, c *config.Config, file *io.SectionReader, secret []byte, logs io.Writer) error {
	r, err := backup.NewReader(file, secret)
	options, badOption := c.StoreOptions(logs)
	err = cmp.Or(err, badOption)
	if err != nil {
		return err
	} else if c.Store != "" {
		return mongostore.Restore(ctx, c.Store, r.Identity, mongostore.Options{Log: options.Log}, func(s store.Store) error {
			return r.Restore(ctx, s)
		})
	}
	options.Identity = r.Identity
	return inDraft(c, func(draft string) error {
		s, err := badgerstore.Open(draft, options)
		if err != nil {
			return err
		}
		return errors.Join(r.Restore(ctx, s), s.Close())
	})
}

// inDraft has build make a store in an empty folder, and then moves that into place.
func inDraft(c *config.Config, build func(draft string) error) error {
	work := c.StoreDir() + ".restoring"
	if err := os.MkdirAll(work, 0o700); err != nil {
		return err
	}
	// An interrupted restore leaves its draft behind. A restore that still runs holds the lock.
	unlock, err := badgerstore.Lock(work)
	if err != nil {
		return fmt.Errorf("%s: %w", c.Data, err)
	}
	defer func() { _, _ = unlock(), os.RemoveAll(work) }()
	draft := filepath.Join(work, "draft")
	if err := cmp.Or(os.RemoveAll(draft), os.Mkdir(draft, 0o700)); err != nil {
		return err
	} else if err := build(draft); err != nil {
		return err
	}
	_ = os.Remove(c.StoreDir()) // only if it is empty
	return cmp.Or(os.Rename(draft, c.StoreDir()), atomicfile.SyncDir(c.Data))
}
