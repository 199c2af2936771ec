// Package store is what the engine needs from storage: records in a few tables for each
// dimension, read from a consistent view and written by atomic, conditional commits.
//
// A store knows nothing of what records mean. The engine keeps no lock or cache that
// correctness rests on, so several engines may share a store that allows it.
package store

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"time"

	"github.com/scd/scd/internal/wire"
)

var (
	// ErrConflict reports that a commit's version check has failed, or that a purge has invalidated
	// a view. Nothing was written, and the caller starts again from a new view.
	ErrConflict = errors.New("the store has changed since it was read")
	// ErrDamaged reports a record that is not what was written.
	ErrDamaged = wire.ErrDamaged
	// ErrFull reports that a commit was refused for want of room. Nothing was written.
	ErrFull = errors.New("the disk is too full to write")
	// ErrFailed reports that the disk has failed a write or a sync.
	ErrFailed = errors.New("the store takes no more writes until it is opened again")
	// ErrUnavailable reports that a store on other machines does not answer.
	ErrUnavailable = errors.New("the store does not answer")
	// ErrLimit reports a commit that is too large for the store, or a view that is too old. Nothing was written.
	ErrLimit = errors.New("past a limit of the store")
	// ErrClosed reports the use of a store after Close.
	ErrClosed = errors.New("the store is closed")
)

// Format is the version of everything that is stored, the engine's records included.
// Opening an older store raises its format, and a newer one is refused.
const Format = 2

// CheckFormat refuses a store that a newer build has written.
func CheckFormat(format int) error {
	if format <= Format {
		return nil
	}
	return fmt.Errorf("its format is version %d, and this build reads up to version %d: use a newer scd", format, Format)
}

// A Table is a kind of record. The numbers are part of the storage format.
type Table uint8

// The tables of dimension 0, which belong to the whole store.
const (
	// Catalog maps a dimension's name to its id and counters.
	Catalog Table = iota + 1
	// Dropped holds the ids of dimensions whose records are yet to be removed.
	Dropped
	// Notes holds what the engine's users keep beside the data, such as the state of replication.
	Notes
)

// The tables of a dimension.
const (
	// Definitions holds each definition that the dimension has had, and its secret.
	Definitions Table = iota + 16
	// Heads maps a key to its id and its recent changes.
	Heads
	// Keys maps an id back to its key.
	Keys
	// Chunks holds older history, under the key's id.
	Chunks
	// Log lists the batches and the ids of the keys that each touched.
	Log
	// Sweeps lists the snapshots and truncates.
	Sweeps
	// Requests maps the hash of a request id to the first answer.
	Requests
	// Staged holds the work of a batch that takes several commits, until it is done.
	Staged
	// Tags lists the batches that have each tag.
	Tags
	// Erased maps the keyed hash of an erased key to the times at which it is suppressed.
	Erased
	// Removed lists the ids of keys that retention or an erasure has removed, until their traces are purged.
	Removed
	// ImportedIDs maps the hash of an imported or integer version id to the key and the instant that it was given to.
	ImportedIDs
	// Erasures lists the erasures whose version ids have yet to leave the log.
	Erasures
	// Scheduled lists the changes that have yet to fall due, by their time.
	Scheduled
)

// The first and the last table of a dimension.
const (
	FirstTable = Definitions
	LastTable  = Scheduled
)

// RestoreNote names a record among the Notes, which each restore from a backup sets to a new random text.
const RestoreNote = "restore"

// A Space is one table of one dimension.
type Space struct {
	Dimension uint64
	Table     Table
}

// A Record is a value under a name. Names are any bytes, and values are never empty.
type Record struct{ Name, Value string }

// A Write replaces a record. An empty Was creates it and an empty Value deletes it.
type Write struct {
	Space
	Name string
	// Was must be the value that the writer read: a store may keep only the difference.
	Was, Value string
}

// A Commit is a set of writes to different records, of any size.
type Commit struct {
	// VersionCheck and the Writes are written only if VersionCheck's record still has the value VersionCheck.Was.
	VersionCheck Write
	// MoreChecks are further version checks, for a commit to several dimensions. All must hold.
	MoreChecks []Write
	Writes     []Write
	// RecordedAt places the commit for a restore to a moment, in microseconds since 1970. The default is the present.
	RecordedAt int64
	// IsDisposable says that the caller will not read the commit again, so the store may empty it to free its memory.
	IsDisposable bool
}

// Checks yields all the version checks.
func (c *Commit) Checks(yield func(*Write) bool) {
	more := yield(&c.VersionCheck)
	for i := 0; more && i < len(c.MoreChecks); i++ {
		more = yield(&c.MoreChecks[i])
	}
}

// A Span is the names in a space that start with a prefix.
type Span struct {
	Space
	Prefix string
	// OnlyDeleted narrows the span to its deleted records, so the span may also have live records. No name in the
	// span may be a prefix of another. Finding the deleted records can take a scan of the span.
	OnlyDeleted bool
	// OnlySuperseded narrows the span to its deleted records and the earlier values of the others.
	// Purging it can take a rewrite of the whole store.
	OnlySuperseded bool
}

// A Store gives optimistic transactions: read from a View, then Commit on condition that one record has not changed.
// It is safe for concurrent use.
//
// A store checks only that record, the version check. So the caller keeps two rules:
//   - Every commit that changes a record has the same record among its version checks.
//   - The version check gets a value that it has never had before.
//
// For example, two writers change the key "k" of the dimension "d", whose record in Catalog is the version check:
//
//	A and B each open a View, and read  Catalog["d"] = "7", Heads["k"] = "old"
//	A commits  {"d": "7" -> "8"} with {"k": "old" -> "a"}: nil, and durable
//	B commits  {"d": "7" -> "8"} with {"k": "old" -> "b"}: ErrConflict, and nothing is written
//	B's View still reads "old". B opens a new View, reads "8" and "a", and tries again.
//
// Package storetest holds every implementation to this contract.
type Store interface {
	// Identity tells this store from every other, for as long as its data lasts.
	Identity() string
	// View returns the store as it is now, with every commit that has returned.
	View(ctx context.Context) (View, error)
	// Commit returns nil once all of c is durable. No view sees any of it earlier, and
	// none ever sees a part. After an error other than ErrConflict, ErrFull or ErrLimit the outcome is unknown.
	Commit(ctx context.Context, c Commit) error
	// Purge returns once no file of the store holds a name or a value that the spans have ever had.
	// The spans' records must all be deleted, unless they are narrowed, and none may be written meanwhile.
	//
	// Commits may wait for a purge. Views from before the call may then report ErrConflict in the spans' tables, or
	// in any table after a purge of thousands of spans or of superseded values.
	// A store that does not own its files documents what stays.
	Purge(ctx context.Context, spans []Span) error
	// TryPurge is Purge for work that can wait. It invalidates no view: if an older view stays open, it does nothing
	// and returns false. The files go once no view reads them.
	TryPurge(ctx context.Context, spans []Span) (done bool, err error)
	// Check reads all that is stored, and returns how many records there are, or ErrDamaged.
	Check(ctx context.Context) (records uint64, err error)
	// Health does not wait.
	Health() Health
	// Close waits for open views and commits in flight.
	Close() error
}

// A View is the store at one moment. It is for one goroutine at a time, and must be closed.
type View interface {
	// Get returns the value for each name, or "" where there is none.
	Get(ctx context.Context, space Space, names ...string) ([]string, error)
	// Scan yields the records whose names start with prefix and are not below from, in
	// byte order. An error ends it.
	Scan(ctx context.Context, space Space, prefix, from string) iter.Seq2[Record, error]
	// All yields the writes that would make an empty store equal this one, in order of space and name.
	// A missing record is reported only at the end, as ErrDamaged.
	All(ctx context.Context) iter.Seq2[Write, error]
	Close()
}

// Health is the state of a store, for probes and metrics.
type Health struct {
	// Reads and Writes say why those are refused, if they are.
	Reads, Writes error
	Records       uint64
	// Writes are refused while FreeBytes is below ReserveBytes.
	FreeBytes, ReserveBytes int64
	// Checked is when a check last found no damage, if one has since the store was opened.
	Checked time.Time
}
