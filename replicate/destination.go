package replicate

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/scd/scd/engine/follow"
	"github.com/scd/scd/engine/schema"
	"github.com/scd/scd/engine/store"
	"github.com/scd/scd/internal/quote"
)

// ErrNotOurs reports tables that were written from another store, or by something else. They
// are left alone unless a request has TakeOver.
var ErrNotOurs = errors.New("the tables are not this store's")

// A Destination holds a current table and a history table for each dimension. Several
// sessions may be open at once, but never two for one dimension.
type Destination interface {
	// Open starts a session for a store, given by its identity.
	Open(ctx context.Context, store string) (Session, error)
}

// A Fenced destination keeps out a process that has lost its lease and does not know it yet.
type Fenced interface {
	// Begin is called, while no session is open, each time that this process gets the lease.
	// Once a later term has written a dimension's tables, an earlier one must fail to.
	Begin(term store.LeaseTerm)
}

// A Session is one round of work on a destination. It remembers nothing from the one before.
type Session interface {
	// Inspect returns what the tables hold of the read snapshot's dimension. It precedes the other calls for that.
	Inspect(ctx context.Context, snapshot *follow.ReadSnapshot, takeOver bool) (TableState, error)
	// Stage gets a delta ready. If it fails, the session goes on without that delta. Unless the target is
	// local, the read snapshot is not read after Stage, and no local file holds rows of it.
	Stage(ctx context.Context, delta *Delta) error
	// Commit applies all that was staged since the last one, at once if the destination can, and never
	// records a checkpoint before its data. An error that is one dimension's is marked by Blame.
	Commit(ctx context.Context) error
	// Announce tells what runs downstream that the dimensions' tables have changed. It returns their failures.
	Announce(ctx context.Context, dimensions []string) map[string]error
	// Verify compares the tables with the read snapshot, whose versions they should hold, and with repair mends them.
	Verify(ctx context.Context, snapshot *follow.ReadSnapshot, repair bool) (Finding, error)
	// Suppressions returns all that were added for the dimension with this id. It needs no Inspect, and writes nothing.
	Suppressions(ctx context.Context, dimension, id string) ([]string, error)
	// AddSuppressions returns once they are durable. Each is a line of text.
	AddSuppressions(ctx context.Context, dimension, id string, lines []string) error
	// Drop removes a dimension's tables, suppressions and checkpoint, if there are any.
	// It returns ErrNotOurs for another store's.
	Drop(ctx context.Context, dimension string) error
	Close()
}

// TableState is what a destination holds of a dimension.
type TableState struct {
	// Cursor is the checkpoint.
	Cursor string
	// Broken, if set, says why the tables hold no read snapshot at all.
	Broken string
	// Drifted, if set, says how something else has changed their rows since the checkpoint.
	Drifted string
	// Outdated, if set, says how their columns must be altered, though no row need change.
	Outdated string
	// Rows counts the versions in the history table, if Full can be cheaper than Incremental there.
	Rows uint64
	// Advice, if set, is something that the operator should know, and that is no failure.
	Advice string
}

// An Action is how a sync brings the tables up to date.
type Action string

// The values of Action.
const (
	// None: they already were.
	None Action = "none"
	// Incremental ships the keys that changed, and writes the rows that differ.
	Incremental Action = "incremental"
	// Resync ships every key, and writes the rows that differ.
	Resync Action = "resync"
	// Full ships every key, and writes every row.
	Full Action = "full"
)

// A Delta takes a dimension's tables to a read snapshot. A destination that has no cheaper way may turn
// an Incremental one into another, and fills in the rest of the Refresh that it knows.
type Delta struct {
	Snapshot *follow.ReadSnapshot
	// Changes are for Incremental.
	follow.Changes
	Refresh
	// Advice is what the status will show. It starts as the TableState's, and Stage or Commit may change it.
	Advice string
	// found is the checkpoint that the tables had.
	found string
}

// ShipAll changes the action to Resync or Full.
func (d *Delta) ShipAll(action Action, reason string) {
	d.Action, d.Reason, d.Keys = action, reason, d.Snapshot.Keys
}

// A Refresh is one sync of one dimension. Its JSON form is how it is stored.
type Refresh struct {
	Start    time.Time     `json:"start"`
	Duration time.Duration `json:"duration"`
	// Lag is what the lag had grown to at its end.
	Lag    time.Duration `json:"lag,omitempty"`
	Action Action        `json:"action"`
	// Reason says why every key was shipped.
	Reason string `json:"reason,omitempty"`
	// Keys and Rows count what was shipped, and Written the rows inserted, updated or deleted.
	Keys    uint64 `json:"keys"`
	Rows    uint64 `json:"rows"`
	Written uint64 `json:"written"`
	// QueryID names the statement that wrote the history table, or that failed.
	QueryID string `json:"query_id,omitempty"`
	Error   string `json:"error,omitempty"`
}

// A Finding is how a dimension's tables differ from the store.
type Finding struct {
	// Versions counts those that were compared.
	Versions uint64
	// Differing counts the keys whose rows differ. Keys has the first MaxListed.
	Differing uint64
	Keys      [][]schema.Value
	// Problem says what else is wrong.
	Problem string
}

// MaxListed bounds the keys of a Finding.
const MaxListed = 1000

// UnknownDiffers is the Problem of a history table whose unknown member is missing, wrong or there twice.
const UnknownDiffers = "the unknown member's row differs"

// ParseOpenEnd reads a destination's setting valid_to_current. It returns the end that its tables give a
// version that has none, which is null without the setting.
func ParseOpenEnd(validToCurrent string) (schema.Value, error) {
	if validToCurrent == "" {
		return "", nil
	}
	t, err := schema.ParseTime(validToCurrent)
	if err != nil {
		return "", fmt.Errorf("valid_to_current: %s %w", quote.Text(validToCurrent), err)
	} else if t.UTC().Before(time.Now().AddDate(10, 0, 0)) {
		return "", errors.New("valid_to_current must be far in the future, such as 9999-12-31")
	}
	return t.Value(), nil
}

// OpenEndChanged is why tables are Broken that were written with another valid_to_current.
const OpenEndChanged = "valid_to_current has changed"

// Blame marks an error as one dimension's, so that the others can go on without it.
func Blame(dimension string, err error) error {
	if _, isCommon := errors.AsType[common](err); err == nil || isCommon {
		return err
	}
	return &blamed{dimension, err}
}

// Common marks an error that any dimension would have met, which Blame then leaves alone. Otherwise
// an outage would part the dimensions one by one, and they would recover from different read snapshots.
func Common(err error) error {
	if err == nil {
		return nil
	}
	return common{err}
}

type common struct{ error }

func (c common) Unwrap() error { return c.error }

type blamed struct {
	dimension string
	error
}

func (b *blamed) Unwrap() error { return b.error }
