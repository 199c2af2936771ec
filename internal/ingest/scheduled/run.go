package scheduled

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/scd/scd/engine"
	"github.com/scd/scd/engine/refusal"
	"github.com/scd/scd/engine/schema"
	"github.com/scd/scd/internal/ingest/source"
	"github.com/scd/scd/internal/quote"
)

// A run fetches the query's rows once, and stores them.
type run struct {
	*Query
	report
	engine *engine.Engine
	force  bool
	// progress counts only if the run succeeds.
	progress progress
}

// connected signs in, and has use work within the timeout. use may close the connection early.
func (q *Query) connected(ctx context.Context, use func(context.Context, Conn) error) error {
	limited, cancel := context.WithTimeout(ctx, q.timeout)
	defer cancel()
	conn, err := q.database.Connect(limited, q.timeout)
	if err == nil {
		once := closeOnce{conn, sync.OnceFunc(func() { conn.Close(ctx) })}
		defer once.close()
		err = use(limited, once)
	}
	if deadline, _ := limited.Deadline(); errors.Is(err, context.DeadlineExceeded) && !time.Now().Before(deadline) {
		return fmt.Errorf("the query took longer than its timeout of %s", q.timeout)
	}
	return err
}

type closeOnce struct {
	Conn
	close func()
}

func (c closeOnce) Close(context.Context) { c.close() }

func (r *run) do(ctx context.Context) error {
	// The dimension may have been dropped since the last run.
	id, err := r.engine.Follower().DimensionID(ctx, r.Dimension)
	if err != nil && refusal.ReasonOf(err) != refusal.DimensionNotFound {
		return err
	} else if id != r.progress.Dimension {
		r.progress = progress{}
	}
	r.Full = r.TimeColumn == "" || r.force || r.isFullDue()
	var bound *Bound
	if seen := r.progress.Seen; !r.Full && seen != nil {
		bound = &Bound{r.TimeColumn, max(schema.MinTime, *seen-schema.Time(r.overlap.Microseconds()))}
	}
	return r.connected(ctx, func(limited context.Context, conn Conn) error {
		clock, err := conn.Clock(limited)
		if err != nil {
			return err
		}
		r.progress.Clock = max(clock, r.progress.Clock+1)
		rows, err := conn.Rows(limited, r.Query.Query, bound)
		if err != nil {
			return err
		}
		defer rows.Close()
		// Neither the timeout nor the connection lasts into the commit.
		return r.store(ctx, &fetch{Rows: rows, count: &r.Rows, ended: func() { conn.Close(ctx) }})
	})
}

func (r *run) isFullDue() bool {
	// Runs do not begin on the dot, and a daily one must not miss a daily full run by a moment.
	slack := min(r.fullEvery/100, time.Minute)
	return r.progress.Full.IsZero() || (r.fullEvery >= 0 && r.Started.Sub(r.progress.Full) >= r.fullEvery-slack)
}

// A fetch counts rows, and calls ended after the last.
type fetch struct {
	source.Rows
	count *int
	ended func()
}

func (f *fetch) Next() ([]schema.Literal, error) {
	row, err := f.Rows.Next()
	if row != nil {
		*f.count++
	} else if err == nil {
		f.Close()
		f.ended()
	}
	return row, err
}

// matched has the indexes, among the query's columns, of those that the config names.
type matched struct {
	key  []int
	time int
}

func (q *Query) match(columns []schema.Column) (m matched, err error) {
	var names []string
	for _, c := range columns {
		names = append(names, c.Name)
	}
	if err := q.CheckNames(names); err != nil {
		return m, err
	}
	for _, name := range q.Key {
		i, err := findColumn(columns, "key", name)
		if err != nil {
			return m, err
		}
		m.key = append(m.key, i)
	}
	if q.TimeColumn != "" {
		m.time, err = findTimeColumn(columns, q.TimeColumn)
	}
	return m, err
}

// define returns how the rows go into the dimension, which it creates if need be.
func (r *run) define(ctx context.Context, columns []schema.Column, m matched) (*source.Layout, error) {
	var key []string
	for _, i := range m.key {
		key = append(key, columns[i].Name)
	}
	if _, err := r.engine.Dimension(ctx, r.Dimension); key == nil && refusal.ReasonOf(err) == refusal.DimensionNotFound {
		return nil, fmt.Errorf("dimension %s does not exist: set key to have it created, or define it with scd apply",
			r.Dimension)
	}
	// The time column dates the versions. It is stored too only if the dimension has it.
	withoutTime := r.Table
	if r.TimeColumn != "" && !slices.Contains(m.key, m.time) {
		withoutTime.Ignore = append(slices.Clone(r.Ignore), columns[m.time].Name)
	}
	s, err := withoutTime.Define(ctx, r.engine, columns, key, schema.OrderTime)
	if err != nil {
		return nil, err
	} else if s.Order != schema.OrderTime {
		return nil, fmt.Errorf("dimension %s has order: sequence, and a query's rows have no sequence", s.Name)
	}
	layout, err := r.Bind(s).Layout(columns)
	if err == nil && r.TimeColumn != "" && layout.Targets[m.time] < 0 {
		layout, err = withoutTime.Bind(s).Layout(columns)
	}
	sorted := func(indexes []int) []int { return slices.Sorted(slices.Values(indexes)) }
	if err == nil && key != nil && !slices.Equal(sorted(m.key), sorted(layout.Key)) {
		err = fmt.Errorf("key is %s, but the key of dimension %s is %s",
			quote.Text(strings.Join(key, ", ")), s.Name, quote.Text(strings.Join(s.Key, ", ")))
	}
	return layout, err
}

func (r *run) store(ctx context.Context, rows source.Rows) error {
	m, err := r.match(rows.Columns())
	if err != nil {
		return err
	}
	layout, err := r.define(ctx, rows.Columns(), m)
	if err != nil {
		return err
	}
	r.progress.Dimension, err = r.engine.Follower().DimensionID(ctx, r.Dimension)
	if err != nil {
		return err
	}
	var receipt engine.Receipt
	if r.TimeColumn == "" {
		sweep := engine.Sweep{Labels: engine.Labels{Tag: r.Tag}, Time: &r.progress.Clock}
		sweep.Undated, sweep.IsPresent = true, true // a row may be older than the run, and so than an erasure
		receipt, err = r.Snapshot(ctx, r.engine, rows, source.Load{Sweep: sweep, Force: r.force})
	} else {
		receipt, err = r.merge(ctx, rows, layout, m.time)
	}
	if reason := refusal.ReasonOf(err); reason == refusal.SnapshotNeedsForce {
		cause, _, _ := strings.Cut(err.Error(), ": set force")
		return refusal.New(reason, "%s: if the query's result is complete, run scd source run %s --force", cause, r.name)
	} else if err != nil {
		return source.Private(r.Dimension, err)
	}
	r.Accepted, r.Inserted, r.Updated, r.Deleted = receipt.Accepted, receipt.Inserted, receipt.Updated, receipt.Deleted
	if r.Full {
		r.progress.Full = r.Started
	}
	return nil
}
