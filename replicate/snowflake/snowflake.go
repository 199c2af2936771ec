// Package snowflake is the destination that is a Snowflake schema.
//
// A sync writes Parquet files, PUTs them to a temporary stage and COPYs them into a temporary
// table for each dimension. One transaction then writes all the tables and moves the checkpoints.
// A checkpoint moves only from the cursor that was read and under this process's fence, so a sync
// whose reply was lost is not applied twice, and of two replicators only one goes on writing.
package snowflake

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/scd/scd/engine/follow"
	"github.com/scd/scd/engine/store"
	"github.com/scd/scd/internal/format/parquet"
	"github.com/scd/scd/replicate"
)

var (
	errFenced = errors.New("another scd process has taken over these tables: " +
		"stop one of the two, and if this one stays, run `scd sync --take-over`")
	errOutranked = errors.New("another server has taken over the lease")
	errMoved     = errors.New("the checkpoint is no longer as it was read")
)

// A Destination implements replicate.Destination.
type Destination struct {
	config    *Config
	fileBytes int
	fence     string // random, or a term, so taking it twice is the same as once
	term      store.LeaseTerm

	hasCheckpoints atomic.Bool // their table was there last time
	claimed        sync.Map    // the dimensions whose fence this process has held
}

// New checks config and returns its destination. It does not connect.
func New(config Config) (*Destination, error) {
	connection := &config.Connection
	if err := cmp.Or(config.check(), connection.Check()); err != nil {
		return nil, err
	}
	return &Destination{config: &config, fileBytes: defaultFileBytes, fence: rand.Text()}, nil
}

// Begin implements replicate.Fenced.
func (d *Destination) Begin(term store.LeaseTerm) {
	d.term, d.fence = term, fmt.Sprint(term.Lease, ":", term.Number)
	d.claimed.Clear()
}

// isOutranked reports whether a fence is that of a later holder of our lease.
func (d *Destination) isOutranked(fence string) bool {
	lease, digits, _ := strings.Cut(fence, ":")
	return lease == d.term.Lease && number(digits) > d.term.Number
}

// A session implements replicate.Session.
type session struct {
	*Destination
	*conn
	store       string
	checkpoints []map[string]string
	hasRead     bool              // the checkpoints
	states      map[string]*state // by dimension
	staged      []*replicate.Delta
	suppressing map[string]bool // the dimensions that have suppressions, once that has been asked
}

// Open implements replicate.Destination.
func (d *Destination) Open(ctx context.Context, store string) (replicate.Session, error) {
	c, err := d.connect(ctx)
	if err != nil {
		return nil, err
	}
	return &session{Destination: d, conn: c, store: store, states: map[string]*state{}}, nil
}

// readCheckpoints reads them once in a session, and creates their table if need be.
func (s *session) readCheckpoints(ctx context.Context) (err error) {
	if s.hasRead {
		return nil
	}
	if !s.hasCheckpoints.Load() {
		err = s.exec(ctx, createCheckpoints)
	}
	if err == nil {
		s.checkpoints, err = s.query(ctx, readCheckpoints)
	}
	s.hasRead = err == nil
	s.hasCheckpoints.Store(s.hasRead)
	return replicate.Common(err)
}

func (s *session) Close() { s.close() }

func (s *session) Stage(ctx context.Context, delta *replicate.Delta) (err error) {
	st := s.states[delta.Snapshot.Schema.Name]
	// An erased key is gone. If no version id leads to its rows, only a look at every row finds them.
	delta.Erasures = slices.DeleteFunc(delta.Erasures, func(e follow.Erasure) bool { return !e.Held })
	lacksID := func(e follow.Erasure) bool {
		return e.VersionID == "" || parquet.VersionID(delta.Snapshot.Schema, e.VersionID) == ""
	}
	if delta.Action == replicate.Incremental && slices.ContainsFunc(delta.Erasures, lacksID) {
		delta.ShipAll(replicate.Resync, "no version id leads to the rows of an erased key")
	}
	if err := s.prepare(ctx, st); err != nil {
		return err
	}
	if len(st.statements(delta)) > 0 {
		fill := func(u *upload) error { return u.delta(delta) }
		st.files, err = s.putFiles(ctx, s.conn, st.layout, delta.Snapshot.Schema, fill)
		if err != nil {
			return err
		}
	}
	delta.Rows = st.files.rows
	s.staged = append(s.staged, delta)
	return nil
}

func (st *state) statements(delta *replicate.Delta) (statements []string) {
	if delta.Action == replicate.Incremental && len(delta.Erasures) > 0 {
		statements = st.layout.erasures()
	}
	if delta.Action != replicate.Incremental || len(delta.Touches) > 0 {
		statements = append(statements, st.layout.writes(delta.Action)...)
	}
	if st.layout.rewritesUnknown(delta) {
		return st.layout.withUnknown(statements)
	}
	return statements
}

// Commit loads the staged files first: erasures may wait for Stage, and need not wait for that.
// It moves the checkpoints last, because that locks their table against other sessions.
func (s *session) Commit(ctx context.Context) error {
	if len(s.staged) == 0 {
		return nil
	}
	defer func() { s.staged = nil }()
	for _, delta := range s.staged {
		st := s.states[delta.Snapshot.Schema.Name]
		if err := s.copyFiles(ctx, st.layout, st.files); err != nil {
			return replicate.Blame(st.dimension, err)
		}
	}
	return s.transaction(ctx, func() error {
		for _, delta := range s.staged {
			name := delta.Snapshot.Schema.Name
			if delta.Action == replicate.Incremental {
				if err := s.checkRows(ctx, s.states[name]); err != nil {
					return replicate.Blame(name, err)
				}
			}
			for _, statement := range s.states[name].statements(delta) {
				rows, id, err := s.change(ctx, statement)
				delta.Written, delta.QueryID = delta.Written+rows, id
				if err != nil {
					return replicate.Blame(name, err)
				}
			}
		}
		for _, delta := range s.staged {
			name := delta.Snapshot.Schema.Name
			if err := s.moveCheckpoint(ctx, s.states[name], delta.Snapshot.Cursor); err != nil {
				return replicate.Blame(name, err)
			}
		}
		return nil
	})
}

// Announce runs a statement once, however many dimensions have it, and goes on after one that fails.
func (s *session) Announce(ctx context.Context, dimensions []string) map[string]error {
	outcomes, failures := map[string]error{}, map[string]error{}
	run := func(statements []string) (err error) {
		for _, statement := range statements {
			if _, done := outcomes[statement]; !done {
				outcomes[statement] = s.exec(ctx, statement)
			}
			err = cmp.Or(err, outcomes[statement])
		}
		if err != nil {
			return fmt.Errorf("after_sync failed: %w", err)
		}
		return nil
	}
	for _, name := range dimensions {
		failures[name] = replicate.Blame(name, run(s.config.Dimensions[name].AfterSync))
	}
	shared := run(s.config.AfterSync)
	for _, name := range dimensions {
		failures[name] = cmp.Or(failures[name], shared)
	}
	return failures
}
