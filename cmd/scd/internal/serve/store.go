package serve

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"time"

	"github.com/gofrs/flock"

	"github.com/scd/scd/cmd/scd/internal/config"
	"github.com/scd/scd/engine"
	"github.com/scd/scd/engine/store"
	"github.com/scd/scd/engine/store/badgerstore"
	"github.com/scd/scd/engine/store/mongostore"
)

func openEngine(ctx context.Context, c *config.Config, s store.Store, options engine.Options) (*engine.Engine, error) {
	var badErased, badRequests error
	options.KeepErasedIDs, badErased = lifetime("keep_erased_ids", c.KeepErasedIDs, "watch")
	options.KeepRequestIDs, badRequests = lifetime("keep_request_ids", c.KeepRequestIDs, "retry")
	if err := cmp.Or(badErased, badRequests); err != nil {
		return nil, err
	}
	return engine.Open(ctx, s, options)
}

// lifetime returns 0 for a setting that is empty.
func lifetime(name, text, purpose string) (time.Duration, error) {
	keep, err := config.Duration(name, cmp.Or(text, "0s"))
	if err == nil && text != "" && keep < time.Second {
		err = fmt.Errorf("%s: %s is under a second, which is too short for any %s", name, text, purpose)
	}
	return keep, err
}

func openStore(ctx context.Context, c *config.Config, o badgerstore.Options) (store.Store, error) {
	if c.Store == "" {
		badgerstore.DetectBlockErrors()
		return badgerstore.Open(c.StoreDir(), o)
	}
	if o.Secret != nil {
		o.Log.WarnContext(ctx, "with --store the key encrypts only backups: MongoDB's files are its own to encrypt")
	}
	if _, err := os.Stat(c.StoreDir()); err == nil {
		o.Log.WarnContext(ctx, "the store in the data folder is not used: `scd backup` and `scd restore --store` move it",
			"data", c.Data)
	}
	return mongostore.Open(ctx, c.Store, mongostore.Options{Log: o.Log, CacheBytes: o.CacheBytes})
}

// claimScratch returns a scratch folder that no other process uses. Servers with a MongoDB store may share a data
// folder, so each of them locks a numbered slot.
func claimScratch(c *config.Config) (dir string, release func(), err error) {
	dir = filepath.Join(c.Data, ".scd-scratch")
	if c.Store == "" {
		return dir, func() {}, nil
	} else if err := os.MkdirAll(c.Data, 0o700); err != nil {
		return "", nil, err
	}
	for slot := 1; ; slot++ {
		lock := flock.New(fmt.Sprint(dir, "-", slot, ".lock"))
		if locked, err := lock.TryLock(); locked || err != nil {
			return fmt.Sprint(dir, "-", slot), func() { _ = lock.Unlock() }, err
		}
	}
}

// Check opens the store, reads all of it, and counts its records.
func Check(ctx context.Context, c *config.Config, acceptLoss bool, logs io.Writer) (records uint64, _ error) {
	if entries, _ := os.ReadDir(c.StoreDir()); len(entries) == 0 && c.Store == "" {
		return 0, fmt.Errorf("%s holds no store: give --data the folder that `scd serve` has", c.Data)
	}
	options, err := c.StoreOptions(logs)
	if err != nil {
		return 0, err
	}
	options.AcceptLoss = acceptLoss
	var s store.Store
	if c.Store == "" {
		s, err = badgerstore.Open(c.StoreDir(), options)
	} else {
		s, err = mongostore.Open(ctx, c.Store, mongostore.Options{Log: options.Log, MustExist: true})
	}
	if err != nil {
		return 0, err
	}
	records, err = s.Check(ctx)
	return records, errors.Join(err, s.Close())
}
