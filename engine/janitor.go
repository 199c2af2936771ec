package engine

import (
	"context"
	"time"

	"github.com/scd/scd/engine/store"
	"github.com/scd/scd/internal/wire"
)

var dropped = store.Space{Table: store.Dropped}

func (e *Engine) wakeJanitor() {
	select {
	case e.dropped <- struct{}{}:
	default:
	}
}

// runJanitor removes the records of dropped dimensions, also those left by an earlier run.
func (e *Engine) runJanitor(ctx context.Context) {
	for {
		var retry <-chan time.Time
		if err := e.removeDropped(ctx); err != nil && ctx.Err() == nil {
			e.options.Log.Warn("could not remove a dropped dimension's records; will try again", "error", err)
			retry = time.After(time.Minute)
		}
		select {
		case <-ctx.Done():
			return
		case <-e.dropped:
		case <-retry:
		}
	}
}

func (e *Engine) removeDropped(ctx context.Context) error {
	var at removal
	for done := false; !done; {
		err := e.withView(ctx, func(view store.View) error {
			for record, err := range view.Scan(ctx, dropped, "", "") {
				if err != nil {
					return err
				}
				return e.removeSome(ctx, view, record, &at)
			}
			done = true
			return nil
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// A removal is how far the janitor has come. It saves scanning past what is already deleted.
type removal struct {
	store.Space
	from string
}

// removeSome deletes the next few of a dropped dimension's records, and at last its entry.
func (e *Engine) removeSome(ctx context.Context, view store.View, entry store.Record, progress *removal) error {
	r := wire.NewReader(entry.Name)
	id, at := r.Ordered(), *progress
	if at.Dimension != id {
		at = removal{Space: store.Space{Dimension: id, Table: store.Definitions}}
		e.shapes.Delete(id)
		e.lanes.Delete(id)
	}
	commit := store.Commit{Guard: store.Write{Space: dropped, Name: entry.Name, Was: entry.Value}}
	size := 0
tables:
	for ; at.Table <= store.Staged; at.Table, at.from = at.Table+1, "" {
		for record, err := range view.Scan(ctx, at.Space, "", at.from) {
			if err != nil {
				return err
			}
			if size > e.sizes.pageBytes {
				at.from, commit.Guard.Value = record.Name, increment(entry.Value)
				break tables
			}
			commit.Writes = append(commit.Writes, store.Write{Space: at.Space, Name: record.Name, Was: record.Value})
			size += len(record.Name) + len(record.Value)
		}
	}
	err := e.store.Commit(ctx, commit)
	if err == nil {
		*progress = at
	}
	return err
}
