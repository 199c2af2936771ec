package postgres

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/scd/scd/engine"
	"github.com/scd/scd/engine/change"
	"github.com/scd/scd/engine/refusal"
	"github.com/scd/scd/engine/schema"
	"github.com/scd/scd/engine/timeline"
	"github.com/scd/scd/internal/ingest/source"
)

// writeNext writes the transactions that are ready, in one commit.
func (s *session) writeNext(ctx context.Context) error {
	group, err := s.stream.next(ctx)
	if err != nil {
		return err
	}
	defer s.stream.release(group)
	s.showLag(group)
	if err := s.write(ctx, group); err != nil {
		return err
	}
	isPast := s.state.Position > s.refusedCommit
	isInStep := isPast && len(s.stream.transactions) == 0 && (len(group) == 0 || group[len(group)-1].end != 0)
	s.update(func(st *status) {
		st.isFlowing = isPast
		if isInStep {
			st.oldest = time.Time{}
		}
	})
	return nil
}

// write halves a group that is refused, so that the transactions before the one at fault are written.
func (s *session) write(ctx context.Context, group []*transaction) error {
	err := s.commit(ctx, group)
	_, isRefused := errors.AsType[refused](err)
	switch {
	case err == nil:
		for _, t := range group {
			if t.end != 0 {
				s.state.Position, s.state.Latest, s.isSaved = t.end, t.latest, false
			}
		}
		return nil
	case isRefused && len(group) == 1 && len(group[0].rows) > 1 && refusal.ReasonOf(err) == refusal.LimitExceeded:
		group = group[0].halves()
	case !isRefused:
		return err
	case len(group) == 1:
		s.refusedCommit = group[0].commit
		return err
	}
	if err := s.write(ctx, group[:len(group)/2]); err != nil {
		return err
	}
	s.showLag(group[len(group)/2:])
	return s.write(ctx, group[len(group)/2:])
}

func (t *transaction) halves() []*transaction {
	first, second := *t, *t
	first.rows, first.end, second.rows = t.rows[:len(t.rows)/2], 0, t.rows[len(t.rows)/2:]
	return []*transaction{&first, &second}
}

// refused marks an error that is due to the rows, and that has left nothing written.
type refused struct{ error }

func (r refused) Unwrap() error { return r.error }

// A part is a group's changes of one dimension.
type part struct {
	*followed
	binding *source.Binding
	layouts map[*layout]*source.Layout
	changes []change.Change
	// partial has the indexes of the changes that leave out large values.
	partial   []int
	truncates []engine.Sweep
	earlier   earlierValues
}

// commit writes the changes of all dimensions at once, and then the truncates, which the engine commits one by one.
// Their sequences put them in their places. So a table that is emptied and filled again is never seen empty.
func (s *session) commit(ctx context.Context, group []*transaction) error {
	parts, err := s.partsOf(ctx, group)
	if err != nil {
		return err
	}
	if err := s.writeParts(ctx, parts); err != nil {
		return err
	}
	for _, p := range parts {
		for _, sweep := range p.truncates {
			if _, err := s.engine.Truncate(ctx, p.Dimension, sweep); err != nil {
				return fmt.Errorf("truncate %s: %w", p.Dimension, err)
			}
		}
	}
	return nil
}

func (s *session) partsOf(ctx context.Context, group []*transaction) (parts []*part, _ error) {
	byTable := map[*followed]*part{}
	for _, t := range group {
		for i := range t.rows {
			r := &t.rows[i]
			p := byTable[r.followed]
			if p == nil {
				d, err := s.engine.Dimension(ctx, r.Dimension)
				if err != nil {
					return nil, err
				}
				p = &part{followed: r.followed, binding: r.Bind(d), layouts: map[*layout]*source.Layout{}}
				byTable[r.followed], parts = p, append(parts, p)
			}
			if err := s.addRow(ctx, p, r, p.timeOf(t, r)); err != nil {
				return nil, err
			}
		}
	}
	return parts, nil
}

// timeOf returns the time of a change. Under order: time, times must not go back, as those of commits can.
func (p *part) timeOf(t *transaction, r *row) *schema.Time {
	if p.binding.Schema.Order == schema.OrderTime {
		return new(max(t.latest, r.notBefore))
	}
	return new(max(t.committed, r.notBefore))
}

func (s *session) addRow(ctx context.Context, p *part, r *row, at *schema.Time) (err error) {
	if r.relation == nil {
		p.truncates = append(p.truncates, engine.Sweep{Labels: engine.Labels{Tag: s.tag}, Time: at, Sequence: r.sequence})
		return nil
	}
	l := p.layouts[r.relation]
	if l == nil {
		l, err = p.binding.Layout(r.relation.columns)
		if err != nil {
			return refused{fmt.Errorf("table %s: %w", p.identifier, err)}
		}
		p.layouts[r.relation] = l
	}
	c := change.Change{Time: at, Sequence: r.sequence}
	if r.after != nil {
		c.Values, err = l.Cells(r.after, r.unchanged)
		if err != nil {
			return refused{fmt.Errorf("table %s: %w", p.identifier, err)}
		}
	}
	endsKey := r.after == nil ||
		(r.before != nil && slices.ContainsFunc(l.Key, func(i int) bool { return r.before[i] != r.after[i] }))
	if endsKey && len(r.unchanged) > 0 {
		if err := s.carryOver(ctx, p, l, r, &c); err != nil {
			return err
		}
	}
	if endsKey {
		deletion := change.Change{Op: timeline.Delete, Time: at, Sequence: r.sequence, Values: l.KeyCells(r.before)}
		p.changes = append(p.changes, deletion)
	}
	if len(r.unchanged) > 0 {
		p.partial = append(p.partial, len(p.changes))
	}
	if r.after != nil {
		p.changes = append(p.changes, c)
	}
	return nil
}

func (s *session) writeParts(ctx context.Context, all []*part) error {
	parts := slices.DeleteFunc(slices.Clone(all), func(p *part) bool { return len(p.changes) == 0 })
	if len(parts) == 0 {
		return nil
	}
	var writes []engine.Part
	for _, p := range parts {
		writes = append(writes, engine.Part{
			Dimension: p.Dimension, Columns: p.binding.Columns, Changes: p.changes, AddColumns: p.binding.Added,
			SkipInvalid: s.config.DeadLetter != "", Sequenced: true,
			Source: engine.Source{KeepCorrections: true, Since: new(schema.MinTime)},
		})
	}
	receipts, err := s.engine.Write(ctx, engine.Labels{Tag: s.tag}, writes)
	switch refusal.ReasonOf(err) {
	case refusal.InvalidChange, refusal.InvalidRequest, refusal.BehindHorizon:
		return refused{s.findReject(ctx, parts, writes, err)}
	case refusal.LimitExceeded:
		return refused{err}
	default:
	}
	if err != nil {
		return err
	}
	letters := &deadLetters{session: s}
	for i, p := range parts {
		s.countApplied(p.Dimension, receipts[i].Accepted)
		for _, reject := range receipts[i].Rejects {
			if err := letters.add(ctx, p.table, p.binding, &p.changes[reject.Index], reject.Message); err != nil {
				return err
			}
		}
	}
	if err := letters.flush(ctx); err != nil {
		return err
	}
	for i, p := range parts {
		if err := s.copyIfIncomplete(ctx, p, receipts[i].Rejects); err != nil {
			return err
		}
	}
	return nil
}

// findReject tells which row the engine has refused a write for.
func (s *session) findReject(ctx context.Context, parts []*part, writes []engine.Part, cause error) error {
	for i, p := range parts {
		batch := writes[i].Batch(engine.Labels{})
		batch.DryRun, batch.SkipInvalid = true, true
		receipt, err := s.engine.Upsert(ctx, p.Dimension, batch)
		if err == nil && len(receipt.Rejects) > 0 {
			c := &p.changes[receipt.Rejects[0].Index]
			err = fmt.Errorf("the row of %s with the key %s, committed at %s, cannot be stored: %s. %s",
				p.identifier, describeKey(p.binding, c), c.Time, receipt.Rejects[0].Message, invalidRowAdvice)
		}
		if err != nil {
			return source.Private(p.Dimension, err)
		}
	}
	return source.Private(parts[0].Dimension, cause)
}

const invalidRowAdvice = "Alter the dimension so that the row fits, or set dead_letter to put such rows aside, " +
	"or mend the row and skip to a new copy with `scd source run --force`"
