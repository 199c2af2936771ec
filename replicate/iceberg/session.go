package iceberg

import (
	"cmp"
	"context"
	"fmt"

	"github.com/scd/scd/engine/follow"
	"github.com/scd/scd/replicate"
)

// A session writes a dimension's files as it stages them. Iceberg has no commit of several tables that every
// catalog takes, so the session commits them one by one.
type session struct {
	*Destination
	store     string
	catalog   catalog
	inspected map[string]tables // by dimension
	staged    []*stagedSync
}

// Inspect implements replicate.Session.
func (s *session) Inspect(
	ctx context.Context, snapshot *follow.ReadSnapshot, takeOver bool,
) (held replicate.TableState, _ error) {
	both, err := s.loadTables(ctx, snapshot.Schema.Name)
	if err != nil {
		return held, err
	}
	if err := cmp.Or(both[history].checkWritable(takeOver), both[current].checkWritable(takeOver)); err != nil {
		return held, err
	}
	for _, t := range both {
		own, err := t.inspect(ctx, snapshot)
		if err != nil {
			return held, err
		}
		held.Broken, held.Drifted = cmp.Or(held.Broken, own.Broken), cmp.Or(held.Drifted, own.Drifted)
		held.Outdated = cmp.Or(held.Outdated, own.Outdated)
	}
	// A crash between the two commits leaves one table ahead. It does no harm to give that the same changes again.
	if both[history].state.Snapshot != both[current].state.Snapshot {
		held.Outdated = "the last sync reached only one of the two tables"
	}
	held.Cursor, err = snapshot.Earlier(both[history].state.Cursor, both[current].state.Cursor)
	held.Rows, held.Advice = uint64(both[history].rows()), both.advice()
	s.inspected[snapshot.Schema.Name] = both
	return held, err
}

func (s *session) loadTables(ctx context.Context, dimension string) (both tables, err error) {
	for i, name := range tableNames(dimension) {
		both[i], err = s.loadTable(ctx, name, i == history)
		if err != nil {
			return both, err
		}
	}
	return both, nil
}

// Stage implements replicate.Session.
func (s *session) Stage(ctx context.Context, delta *replicate.Delta) error {
	staged, err := s.inspected[delta.Snapshot.Schema.Name].stage(ctx, delta)
	if err == nil {
		s.staged = append(s.staged, staged)
	}
	return err
}

// Commit implements replicate.Session.
func (s *session) Commit(ctx context.Context) error {
	for len(s.staged) > 0 {
		next := s.staged[0]
		s.staged = s.staged[1:]
		if err := next.commit(ctx); err != nil {
			return replicate.Blame(next.delta.Snapshot.Schema.Name, err)
		}
	}
	return nil
}

// Drop deletes a table's files before the table, because only that shows whose they are.
func (s *session) Drop(ctx context.Context, dimension string) error {
	both, err := s.loadTables(ctx, dimension)
	if err != nil {
		return err
	}
	for _, t := range both {
		if t.exists() && t.state.Store != s.store {
			return fmt.Errorf("%w: %s has no checkpoint of this store", replicate.ErrNotOurs, t)
		} else if t.state.fences(s.term) {
			return errFenced
		}
	}
	if err := s.dropSuppressions(ctx, dimension); err != nil {
		return err
	}
	for _, t := range both {
		if !t.exists() {
			continue
		}
		files, err := t.ownFiles(ctx)
		if err == nil {
			err = s.objects.Delete(ctx, locationsOf(files)...)
		}
		if err == nil {
			err = s.catalog.drop(ctx, t.name)
		}
		if err != nil {
			return fmt.Errorf("drop %s: %w", t, err)
		}
		s.swept.Delete(t.name)
	}
	return nil
}

// Announce implements replicate.Session.
func (*session) Announce(context.Context, []string) map[string]error { return nil }

// Close implements replicate.Session.
func (s *session) Close() {
	for _, staged := range s.staged {
		staged.discard(context.Background())
	}
	s.catalog.close()
}
