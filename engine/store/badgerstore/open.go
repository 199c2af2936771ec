package badgerstore

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/dgraph-io/badger/v4"
	"github.com/dgraph-io/badger/v4/options"
	"github.com/dgraph-io/badger/v4/table"
	"github.com/gofrs/flock"

	"github.com/scd/scd/engine/internal/group"
	"github.com/scd/scd/engine/store"
	"github.com/scd/scd/internal/atomicfile"
	"github.com/scd/scd/internal/keys"
)

// Options set a Store up. The zero value works.
type Options struct {
	// CacheBytes is the size of the cache of heads, which lies outside Go's heap.
	CacheBytes int
	// HeapBytes is roughly what the store holds on the heap while it is busy.
	HeapBytes int
	Log       *slog.Logger
	// Secret, if not nil, encrypts a new store. One that exists needs the same.
	Secret []byte
	// Identity is for a new store that is to take another's place.
	Identity string
	// Scrub, if not zero, is how often to run Check in the background.
	Scrub time.Duration
	// AcceptLoss opens a store that lacks its latest commits, as it was before them.
	AcceptLoss bool
	// OnCommit, if not nil, gets each commit in order, once it is durable and visible. It must not wait. Open first
	// passes on what it can of the journal, which may leave gaps, and then says where the store is.
	OnCommit func(store.Entry)
	// KeepsJournal has Close leave the latest commits in the journal, so that the next Open passes them on.
	KeepsJournal bool
	// OnIndexBytes, if not nil, is told now and then what the copies of the tables' indexes take, outside Go's heap.
	OnIndexBytes func(int64)
}

// ErrInUse reports that another process has the store open.
var ErrInUse = errors.New("another process is using the folder")

// Open opens the store in dir, creating it if need be. It reads every table first, because Badger
// would pass over a damaged one in silence.
func Open(dir string, options Options) (*Store, error) { return open(dir, options, limitsOf(options)) }

func open(dir string, o Options, l limits) (*Store, error) {
	s := &Store{
		dir: dir, secret: o.Secret, log: cmp.Or(o.Log, slog.New(slog.DiscardHandler)), limits: l,
		cache:     newCache(l.cacheBytes),
		journal:   journal{dir: dir, box: keys.NewBox(o.Secret, "journal"), sync: syncData},
		flushLock: make(chan struct{}, 1), freeing: make(chan struct{}, 1),
		active: newMemtable(), views: map[uint64]int{}, onCommit: o.OnCommit, keepsJournal: o.KeepsJournal,
		indexes: indexes{onBytes: o.OnIndexBytes},
	}
	s.purged.Store(&map[store.Space]uint64{})
	s.commits = group.Queue[*pendingCommit]{Run: s.commitGroup, Limit: l.transactionBytes}
	if err := s.start(&o); err != nil {
		if s.unlock != nil {
			s.putBackUnlisted()
		}
		return nil, errors.Join(fmt.Errorf("open the store in %s: %w", dir, err), s.release())
	}
	ctx, stop := context.WithCancel(context.Background())
	s.stopBackground = stop
	s.trimBallast()
	s.users.Go(func() { s.runReclaimer(ctx) })
	s.users.Go(func() { s.runMonitor(ctx) })
	if l.idleBytes > 0 {
		s.users.Go(func() { s.runIdleFlusher(ctx) })
	}
	if o.Scrub > 0 {
		s.users.Go(func() { s.runScrub(ctx, o.Scrub) })
	}
	return s, nil
}

// Lock keeps other processes from opening the store in dir, until unlock.
func Lock(dir string) (unlock func() error, err error) {
	lock := flock.New(filepath.Join(dir, "scd.lock"))
	if locked, err := lock.TryLock(); !locked {
		return nil, cmp.Or(err, ErrInUse)
	}
	return lock.Unlock, nil
}

func (s *Store) start(o *Options) (err error) {
	if err := os.MkdirAll(s.dir, 0o700); err != nil {
		return err
	}
	s.unlock, err = Lock(s.dir)
	if err != nil {
		return err
	}
	used, err := s.hasStoreFiles()
	if err != nil {
		return err
	}
	var markErr error
	s.mark.markFields, markErr = readMark(s.dir)
	if !used { // the mark comes first, so that files without one are never taken for a new store's
		s.mark.markFields = markFields{Format: store.Format, Key: keys.FingerprintOf(s.secret)}
		markErr = s.mark.open(s.dir)
	}
	if markErr == nil {
		err = cmp.Or(store.CheckFormat(int(s.mark.Format)), s.mark.Key.Check(s.secret))
	} else if !errors.Is(markErr, os.ErrNotExist) && !errors.Is(markErr, store.ErrDamaged) {
		err = markErr
	}
	if err != nil {
		return err
	}
	err = s.load(o.Identity, markErr == nil)
	if err == nil {
		err = s.compareMark(markErr, o.AcceptLoss)
	} else if markErr != nil && strings.Contains(err.Error(), badger.ErrEncryptionKeyMismatch.Error()) {
		err = fmt.Errorf("%s is missing or unreadable, and the key is not the store's, or none was given", markName)
	}
	if err != nil {
		return err
	}
	return s.raiseFormat()
}

// raiseFormat has older builds refuse the store even if the mark is lost. It comes before any commit.
func (s *Store) raiseFormat() error {
	r := s.newReader(s.saved.ts)
	defer r.close()
	stored, _, err := r.get(formatKey)
	if err != nil || stored == strconv.Itoa(store.Format) {
		return err
	}
	w := s.newWriter(s.saved.ts)
	w.put(formatKey, strconv.Itoa(store.Format), 0)
	if w.err != nil {
		return w.err
	}
	// The writer's own commit would refuse on a full disk. makeRoomToOpen has left room for this one record.
	s.wrote.Store(time.Now().UnixMicro())
	return errors.Join(w.txn.CommitAt(w.ts, nil), atomicfile.SyncDir(s.dir))
}

// hasStoreFiles reports whether the folder has any file that a store leaves.
func (s *Store) hasStoreFiles() (bool, error) {
	entries, err := os.ReadDir(s.dir)
	names := []string{markName, ballastName, badger.ManifestFilename, badger.KeyRegistryFileName}
	suffixes := []string{".sst", ".mem", ".vlog", journalSuffix}
	return slices.ContainsFunc(entries, func(e os.DirEntry) bool {
		return slices.Contains(names, e.Name()) || slices.Contains(suffixes, filepath.Ext(e.Name()))
	}), err
}

func (s *Store) load(identity string, marked bool) (err error) {
	begun := s.mark.Acknowledged > 0
	if err := s.makeRoomToOpen(); err != nil {
		return err
	} else if err := s.inspect(marked, begun); err != nil {
		return err
	}
	s.seenBlockErrors.Store(blockErrors.Load())
	s.db, err = s.openBadger()
	if err != nil {
		return err
	} else if err := cmp.Or(s.copyIndexes(), s.identify(identity, begun)); err != nil {
		return err
	}
	return s.replay()
}

// compareMark refuses a store that has lost commits, and otherwise writes the mark anew.
func (s *Store) compareMark(markErr error, acceptLoss bool) error {
	var loss string
	if markErr != nil {
		loss = markName + " is missing or unreadable, so the latest commits may be too"
	} else if s.visible < s.mark.Acknowledged {
		loss = fmt.Sprintf("it lacks the last %d of its commits", s.mark.Acknowledged-s.visible)
	}
	if loss != "" && !acceptLoss {
		return fmt.Errorf("%w: %s: restore a backup, or go on with what is left by `scd check --accept-loss`",
			store.ErrDamaged, loss)
	} else if loss != "" || s.mark.Suspect {
		if _, err := s.checkRecords(context.Background(), func() {}); err != nil {
			return err
		}
	}
	if loss != "" {
		s.log.Warn("going on after a loss", "loss", loss)
	}
	s.mark.markFields = markFields{Format: store.Format, Key: keys.FingerprintOf(s.secret), Acknowledged: s.visible}
	return cmp.Or(s.mark.close(), s.mark.open(s.dir), os.RemoveAll(filepath.Join(s.dir, unlistedDir)))
}

// unlistedDir holds the tables that Badger's manifest does not list, until the store is known to be whole without
// them. They are left by a crash, unless the manifest is damaged; either way Badger would delete them.
const unlistedDir = "unlisted"

func (s *Store) putBackUnlisted() {
	entries, _ := os.ReadDir(filepath.Join(s.dir, unlistedDir))
	for _, entry := range entries {
		path := filepath.Join(s.dir, entry.Name())
		if _, err := os.Lstat(path); errors.Is(err, os.ErrNotExist) { // or Badger has used the name again
			_ = os.Rename(filepath.Join(s.dir, unlistedDir, entry.Name()), path)
		}
	}
	_ = os.Remove(filepath.Join(s.dir, unlistedDir))
}

// inspect looks at the files before Badger can act on them.
func (s *Store) inspect(marked, begun bool) error {
	s.putBackUnlisted()
	entries, err := os.ReadDir(s.dir)
	if err != nil {
		return err
	}
	hasTables := slices.ContainsFunc(entries, func(e os.DirEntry) bool { return filepath.Ext(e.Name()) == ".sst" })
	manifest, err := s.readManifest()
	if err != nil && (begun || hasTables || !errors.Is(err, os.ErrNotExist)) {
		return err
	}
	for _, entry := range entries {
		name, path := entry.Name(), filepath.Join(s.dir, entry.Name())
		id, isTable := table.ParseFileID(name)
		switch info, failure := entry.Info(); {
		case failure != nil:
			err = failure
		case isTable && !lists(manifest, id):
			err = cmp.Or(os.MkdirAll(filepath.Join(s.dir, unlistedDir), 0o700),
				os.Rename(path, filepath.Join(s.dir, unlistedDir, name)))
		case marked &&
			(filepath.Ext(name) == ".vlog" || name == "DISCARD" || (name == badger.KeyRegistryFileName && s.secret == nil)):
			err = os.Remove(path) // these hold nothing of ours, and Badger makes them again
		case name == journalDraft:
			err = os.Remove(path)
		case info.Size() == 0 && (filepath.Ext(name) == ".mem" || filepath.Ext(name) == journalSuffix):
			err = os.Remove(path) // a crash leaves such files; if one has lost commits, the mark tells
		default:
			err = nil
		}
		if err != nil {
			return err
		}
	}
	return s.checkTablesAtRest(manifest)
}

func (s *Store) openBadger() (db *badger.DB, err error) {
	s.limits.fitLogs(s.dir)
	o := badger.DefaultOptions(s.dir).
		WithSyncWrites(true).
		WithDetectConflicts(false).
		WithMetricsEnabled(false).
		WithChecksumVerificationMode(options.OnBlockRead).
		WithMemTableSize(int64(s.limits.badgerMemtableBytes)).
		WithNumMemtables(1).
		WithNumCompactors(2).
		WithBlockCacheSize(int64(s.limits.blockCacheBytes)).
		// Few levels mean few places to look for a head, and few rewrites of it.
		WithBaseLevelSize(baseLevelBytes).
		WithNumLevelZeroTables(s.limits.levelZeroTables).
		WithNumLevelZeroTablesStall(s.limits.levelZeroTables * 8 / 3).
		WithBaseTableSize(int64(s.limits.tableBytes)).
		WithValueLogFileSize(16 << 20). // never written to, but mapped
		WithLogger(logger{s.log})
	o.TableSizeMultiplier = cmp.Or(s.limits.tableGrowth, o.TableSizeMultiplier)
	if s.secret != nil {
		// Each block has its own random IV, so one data key lasts long. Never make it longer than the
		// time since 1970: Badger then takes the key that it has not yet made as fresh, and encrypts nothing.
		o = o.WithEncryptionKey(keys.Derive(s.secret, "tables")).WithEncryptionKeyRotationDuration(10 * 365 * 24 * time.Hour).
			WithIndexCacheSize(2 * int64(s.limits.blockCacheBytes))
	}
	fault := catchFaults(func() { db, err = badger.OpenManaged(o) })
	err = cmp.Or(fault, err)
	switch {
	case err == nil:
		return db, nil
	case strings.Contains(err.Error(), "Cannot acquire directory lock"):
		return nil, ErrInUse
	}
	return nil, asDamage("Badger's files", err)
}

const baseLevelBytes = 256 << 20

// asDamage wraps a failure to read in ErrDamaged, unless the operating system is the cause.
// It matches the error's text, because Badger does not wrap errors.
func asDamage(what string, err error) error {
	if err == nil || errors.Is(err, store.ErrDamaged) {
		return err
	}
	for _, cause := range []syscall.Errno{
		syscall.EACCES, syscall.EPERM, syscall.EROFS, syscall.EMFILE, syscall.ENFILE, syscall.ENOMEM, syscall.ENOSPC,
	} {
		if strings.Contains(err.Error(), cause.Error()) {
			return err
		}
	}
	return fmt.Errorf("%w: %s: %w", store.ErrDamaged, what, err)
}

// identify checks the format and reads the identity, or writes both to a new store.
func (s *Store) identify(identity string, begun bool) error {
	if s.db.MaxVersion() == 0 && !begun {
		w := s.newWriter(1)
		w.put(formatKey, strconv.Itoa(store.Format), 0)
		w.put(identityKey, cmp.Or(identity, rand.Text()), 0)
		w.put(checkpointKey, (&checkpoint{ts: 1}).encode(), 0)
		if err := errors.Join(w.commit(), atomicfile.SyncDir(s.dir), atomicfile.SyncDir(filepath.Dir(s.dir))); err != nil {
			return err
		}
	}
	r := s.newReader(s.db.MaxVersion())
	defer r.close()
	format, _, err := r.get(formatKey)
	if err != nil {
		return err
	}
	switch n, err := strconv.Atoi(format); {
	case err != nil && begun:
		return fmt.Errorf("%w: a file of Badger's is missing or cut off", store.ErrDamaged)
	case err != nil:
		return errors.New("the folder holds a Badger database that is not an scd store")
	case n > store.Format:
		return store.CheckFormat(n)
	}
	s.identity, _, err = r.get(identityKey)
	return err
}
