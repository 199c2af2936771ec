package engine

import (
	"context"

	"github.com/scd/scd/engine/change"
	"github.com/scd/scd/engine/internal/catalog"
	"github.com/scd/scd/engine/internal/staging"
	"github.com/scd/scd/engine/schema"
	"github.com/scd/scd/engine/timeline"
	"github.com/scd/scd/internal/spill"
	"github.com/scd/scd/internal/wire"
)

// MergeOptions say where the rows of a Merge come from.
type MergeOptions struct {
	// Tag is the batch's. Every batch of the same source has a tag that starts with TagPrefix.
	Tag, TagPrefix string
	// Time is when the rows were read. It dates the deletes, and the changes that their own time cannot date.
	Time schema.Time
	// Full says that these are all the source's rows, so the other keys are deleted. Force is then as for a snapshot.
	Full, Force bool
}

// A Merge gathers rows that a source reads again and again, each with the time of its last change, and writes those
// that are new as one batch of upserts and deletes. It takes bounded memory. Nothing is written, and no writer waits,
// until Commit. It is for one goroutine, for a dimension in time order, and must be closed.
//
// A row is compared with what the same source has written, also if that was reverted since, and not with the key's
// present row. So a row that is read again undoes no correction and no revert. For one key, read once an hour:
//
//	at 10:00  city=Rone, of 09:15  is written at 09:15
//	          a user writes city=Rome at 09:15
//	at 11:00  city=Rone, of 09:15  was read before
//	at 12:00  city=Bern, of 09:15  has changed while its time has not, and is written at 12:00
//	at 13:00  no row, and Full     is deleted at 13:00
//	at 14:00  city=Bern, of 09:15  is back, and is written at 14:00
type Merge struct {
	// gathered has the rows by key. Each is its time, or Forever, then its index and its cells.
	gathered *Snapshot
	options  MergeOptions
	began    schema.Time
	parser   *change.Parser
	columns  int // that the parser knows
}

// BeginMerge starts a merge.
func (e *Engine) BeginMerge(ctx context.Context, name string, options MergeOptions) (*Merge, error) {
	sweep := Sweep{Labels: Labels{Tag: options.Tag}, Time: &options.Time}
	gathered, err := e.BeginSnapshot(ctx, name, sweep, options.Force)
	if err != nil {
		return nil, err
	}
	return &Merge{gathered: gathered, options: options, began: e.now()}, nil
}

// Add takes a row, of which only Values and Time count. A time that is nil, or yet to come, cannot date it.
// A key may have several rows, with different times. columns are the names that the cells refer to, and may only grow
// from one call to the next. added is as Batch.AddColumns. After an error the merge cannot be committed.
func (m *Merge) Add(columns []string, added []schema.Column, row change.Change) error {
	s, r := m.gathered, &m.gathered.request
	if r.err == nil && (m.parser == nil || len(columns) != m.columns) {
		r.err = s.Extend(added)
		m.parser, m.columns = change.NewParser(s.schema, columns), len(columns)
	}
	if r.err != nil {
		return r.err
	}
	row = change.Change{Op: timeline.Upsert, Time: row.Time, Values: row.Values}
	// The row is the source's present one. As a scheduled change it would hold back the key's later rows.
	if row.Time != nil && *row.Time > m.began+s.engine.ClockSkew() {
		row.Time = nil
	}
	key, cells, f := m.parser.Parse(&row)
	if f != nil {
		f.Index = r.count
		r.err = f.Refusal("row", &row, columns)
		return r.err
	}
	order := wire.Ordered(stampOf(row.Time)^signBit) + wire.Ordered(uint64(r.count))
	r.err = r.rows.Add(spill.Pair{Key: string(key), Value: order + string(cells)})
	r.count++
	return r.err
}

// signBit is flipped to sort the times before 1970 first.
const signBit = 1 << 63

// A mergeRow is what Add has gathered.
type mergeRow struct {
	time  schema.Time // Forever if it has none
	index uint64
	cells schema.Cells
}

func decodeMergeRow(value string) mergeRow {
	r := wire.NewReader(value)
	return mergeRow{schema.Time(r.Ordered() ^ signBit), r.Ordered(), schema.Cells(r.Rest())}
}

// Commit returns once the changes are on disk and applied. If there are none it logs no batch, and the receipt names
// none. Accepted counts the rows that it has written. Inserted, Updated, Unchanged and Deleted count keys.
func (m *Merge) Commit(ctx context.Context) (receipt Receipt, err error) {
	e, r := m.gathered.engine, &m.gathered.request
	if r.err != nil {
		return Receipt{}, r.err
	}
	err = e.withLock(ctx, m.gathered.schema.Name, func(d *catalog.Dimension) error {
		if err := d.CheckWritable(); err != nil {
			return err
		}
		return e.stage(r.extend(d), func(st *staging.Writer) error {
			plan := &mergePlan{Writer: st, MergeOptions: m.options, engine: e, request: r, now: e.now()}
			err := plan.run()
			receipt = plan.receipt
			return err
		})
	})
	if err != nil {
		return Receipt{}, err
	}
	return receipt, nil
}

// Close frees what the merge holds.
func (m *Merge) Close() { m.gathered.Close() }
