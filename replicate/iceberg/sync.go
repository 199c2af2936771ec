package iceberg

import (
	"cmp"
	"context"
	"errors"

	"github.com/scd/scd/engine/change"
	"github.com/scd/scd/engine/follow"
	"github.com/scd/scd/engine/schema"
	"github.com/scd/scd/engine/timeline"
	"github.com/scd/scd/internal/format/parquet"
	"github.com/scd/scd/replicate"
)

// A stagedSync is the next snapshots of a dimension's two tables.
type stagedSync struct {
	delta   *replicate.Delta
	tables  tables
	pending [len(tables{})]*pending
	// Unless the action is Full, the rows of replaced make way for the versions of shipped.
	replaced follow.Changes
	shipped  []change.Touch
}

// stage writes the files that take the tables to a delta's read snapshot.
func (both tables) stage(ctx context.Context, delta *replicate.Delta) (*stagedSync, error) {
	for _, t := range both {
		if t.exists() {
			continue
		}
		if err := t.create(ctx, delta.Snapshot.Schema); err != nil {
			return nil, err
		}
	}
	s := &stagedSync{delta: delta, tables: both, replaced: delta.Changes, shipped: delta.Touches}
	err := s.write(ctx)
	if delta.Action != replicate.Full && (isDamage(err) || errors.Is(err, errForeignData)) {
		s.discard(ctx)
		delta.ShipAll(replicate.Full, err.Error())
		err = s.write(ctx)
	}
	if err != nil {
		s.discard(ctx)
		return nil, err
	}
	return s, nil
}

func (s *stagedSync) write(ctx context.Context) error {
	if err := s.begin(); err != nil {
		return err
	}
	if s.delta.Action == replicate.Resync {
		s.replaced, s.shipped = follow.Changes{}, nil
		if err := s.findDiffering(ctx); err != nil {
			return err
		}
	}
	stale := newStaleRows(s.replaced)
	if err := s.writeVersions(ctx, stale); err != nil {
		return err
	}
	id := s.tables.newSnapshotID()
	s.delta.Written = s.delta.Rows
	for _, p := range s.pending {
		if s.delta.Action == replicate.Full {
			p.remove(p.entries...)
		} else if err := s.replaceStale(ctx, p, stale); err != nil {
			return err
		}
		if err := p.prepare(ctx, s.delta.Snapshot, id); err != nil {
			return err
		}
	}
	return nil
}

// begin decides whether the sync purges, and whether it must write every row.
func (s *stagedSync) begin() (failure error) {
	delta, snapshot := s.delta, s.delta.Snapshot
	for i, t := range s.tables {
		p := t.begin(snapshot)
		purges, err := t.mustPurge(snapshot)
		p.purges, failure = purges, cmp.Or(failure, err)
		switch {
		case delta.Action == replicate.Resync && !p.canResync(delta):
			delta.ShipAll(replicate.Full, delta.Reason)
		case delta.Action != replicate.Incremental:
		case p.layout.replaces:
			delta.ShipAll(replicate.Full, "a column has changed in a way that needs a new field in Iceberg")
		case p.purges && t.hasForeignData():
			delta.ShipAll(replicate.Full, "files that another engine wrote may hold erased keys")
		}
		s.pending[i] = p
	}
	return failure
}

func (s *stagedSync) replaceStale(ctx context.Context, p *pending, stale *staleRows) error {
	// The log has no id for a key that retention has removed, nor for the source of a derived row. So any deleted row
	// may then have erased values.
	state := s.delta.Snapshot.State()
	anyDeletedRow := p.purges && (state.Schema.IsDerived() || state.StoredHorizon != schema.MinTime)
	for _, f := range p.files {
		if err := p.deleteStale(ctx, f, stale); err != nil {
			return err
		}
		f.mustRewrite = f.mustRewrite || (anyDeletedRow && (f.losesRows || len(f.deletes) > 0))
	}
	return p.settle(ctx)
}

// writeVersions writes the rows that the sync ships.
func (s *stagedSync) writeVersions(ctx context.Context, stale *staleRows) error {
	snapshot, isFull := s.delta.Snapshot, s.delta.Action == replicate.Full
	var writers [len(tables{})]dataWriter
	for i, p := range s.pending {
		writers[i] = dataWriter{pending: p, columns: p.fileColumns()}
		defer writers[i].discard()
		if !isFull && p.hasForeignData() {
			stale.byKey = map[string]schema.Time{}
		}
	}
	v := s.tables.newVisitor(snapshot.Schema, func(table int, row []schema.Value) error {
		return writers[table].write(ctx, row)
	})
	v.keys = stale.byKey
	var err error
	if isFull || stale.hasUnknown() {
		err = v.unknownMember()
	}
	if err == nil && !isFull {
		err = snapshot.Visit(s.shipped, v)
	} else if err == nil {
		err = snapshot.VisitRange(1, snapshot.Keys, v)
	}
	if err != nil {
		return err
	}
	s.delta.Rows = v.versions
	return errors.Join(writers[history].flush(), writers[current].flush())
}

// A visitor turns versions into the rows of data files. It implements follow.Visitor.
type visitor struct {
	rows parquet.History
	each func(table int, row []schema.Value) error
	// keys, unless it is nil, gets the time since which each key has changed.
	keys     map[string]schema.Time
	versions uint64
	row      []schema.Value
}

func (both tables) newVisitor(s *schema.Schema, each func(table int, row []schema.Value) error) *visitor {
	return &visitor{rows: parquet.History{Schema: s, OpenEnd: both[history].openEnd}, each: each}
}

func (v *visitor) unknownMember() error {
	if row := v.rows.UnknownRow(); row != nil {
		return v.each(history, append([]schema.Value{schema.IntValue(unknownKeyID)}, row...))
	}
	return nil
}

func (v *visitor) Version(key uint64, version *timeline.Version) error {
	v.versions++
	v.row = v.rows.AppendRow(append(v.row[:0], schema.IntValue(int64(key))), version)
	if err := v.each(history, v.row); err != nil || !version.Current {
		return err
	}
	return v.each(current, v.row[:len(v.row)-parquet.HistoryOnly])
}

func (v *visitor) Key(parts []schema.Value, since schema.Time) error {
	if v.keys != nil {
		v.keys[encodeKey(parts)] = since
	}
	return nil
}

// commit returns once both tables have their snapshots, and the files of the expired ones are gone.
func (s *stagedSync) commit(ctx context.Context) error {
	defer s.discard(ctx)
	for _, p := range s.pending {
		if err := p.commit(ctx); err != nil {
			return err
		}
	}
	s.delta.Advice = s.tables.advice()
	return cmp.Or(s.tables[history].sweepOnce(ctx), s.tables[current].sweepOnce(ctx))
}

func (s *stagedSync) discard(ctx context.Context) {
	for _, p := range s.pending {
		p.discard(ctx)
	}
}
