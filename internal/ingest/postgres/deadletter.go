package postgres

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/scd/scd/engine"
	"github.com/scd/scd/engine/change"
	"github.com/scd/scd/engine/schema"
	"github.com/scd/scd/engine/timeline"
	"github.com/scd/scd/internal/ingest/source"
)

// The rows that cannot be stored go to a dimension of their own. There they can be queried, kept from other callers
// and erased like any row. A key that fails again gets a new version.

var letterColumns = []schema.Column{
	{Name: "dimension", Type: schema.Type{Kind: schema.String}},
	{Name: "row_key", Type: schema.Type{Kind: schema.String}},
	{Name: "error", Type: schema.Type{Kind: schema.String}},
	{Name: "row", Type: schema.Type{Kind: schema.JSON}},
}

// These keep a letter within the limits of a key and of a value.
const maxLetterKey, maxLetterValue = 4096, 1024

func (s *session) defineDeadLetters(ctx context.Context) error {
	if s.config.DeadLetter == "" {
		return nil
	}
	t := source.Table{Dimension: s.config.DeadLetter}
	d, err := t.Define(ctx, s.engine, letterColumns, []string{"dimension", "row_key"}, schema.OrderTime)
	if err == nil {
		_, err = t.Bind(d).Layout(letterColumns)
	}
	if err != nil {
		return fmt.Errorf("dead_letter must name a dimension that is only for that: %w", err)
	}
	return nil
}

// deadLetters gathers some for one write.
type deadLetters struct {
	*session
	changes []change.Change
}

func (d *deadLetters) add(ctx context.Context, t *table, b *source.Binding, c *change.Change, cause string) error {
	values := map[string]*string{}
	for _, cell := range c.Values {
		values[b.Columns[cell.Column]] = nil
		if cell.Value.Kind != schema.Null {
			values[b.Columns[cell.Column]] = new(cutText(textOf(cell.Value), maxLetterValue))
		}
	}
	row, err := json.Marshal(values)
	if err != nil {
		return err
	}
	if c.Op == timeline.Delete {
		cause = "the row's delete: " + cause
	}
	// It is dated on arrival, since the change's own time may be what was refused.
	d.changes = append(d.changes, change.Change{Values: []change.Cell{
		{Column: 0, Value: asText(t.Dimension)}, {Column: 1, Value: letterKey(b, c)},
		{Column: 2, Value: asText(strings.ToValidUTF8(cause, ""))}, {Column: 3, Value: readJSON(string(row))},
	}})
	d.countDeadLetter(t.Dimension, cause)
	if len(d.changes) < groupRows/10 {
		return nil
	}
	return d.flush(ctx)
}

func letterKey(b *source.Binding, c *change.Change) schema.Literal {
	var parts []string
	for _, part := range keyOf(b, c) {
		parts = append(parts, textOf(part))
	}
	return asText(cutText(strings.Join(parts, ", "), maxLetterKey))
}

// copyIfIncomplete has a table copied if a change has left out large values, and an earlier change of that key was put
// aside, since that may have been the one with those values. It deletes such letters, so each leads to one copy.
func (s *session) copyIfIncomplete(ctx context.Context, p *part, rejects []change.Reject) error {
	if s.config.DeadLetter == "" {
		return nil
	}
	isRejected := map[int]bool{}
	for _, reject := range rejects {
		isRejected[reject.Index] = true
	}
	applied := slices.DeleteFunc(p.partial, func(i int) bool { return isRejected[i] })
	mended := &deadLetters{session: s}
	for some := range slices.Chunk(applied, groupRows) {
		var lookups []engine.Lookup
		for _, i := range some {
			key := []schema.Literal{asText(p.Dimension), letterKey(p.binding, &p.changes[i])}
			lookups = append(lookups, engine.Lookup{Key: key, AsOf: engine.Current})
		}
		_, found, err := s.engine.Lookup(ctx, s.config.DeadLetter, lookups, engine.Current)
		if err != nil {
			return source.Private(s.config.DeadLetter, err)
		}
		for i, letter := range found {
			if key := lookups[i].Key; letter.Version != nil {
				cells := []change.Cell{{Column: 0, Value: key[0]}, {Column: 1, Value: key[1]}}
				mended.changes = append(mended.changes, change.Change{Op: timeline.Delete, Values: cells})
			}
		}
	}
	if len(mended.changes) == 0 {
		return nil
	}
	s.state.Tables[p.Dimension].Shape, s.surveyed = shape{}, time.Time{}
	if err := s.save(ctx); err != nil {
		return err
	}
	return mended.flush(ctx)
}

func textOf(l schema.Literal) string {
	switch l.Kind {
	case schema.Float:
		return l.String()
	case schema.Bytes:
		return fmt.Sprintf(`\x%x`, l.Text)
	default:
		return l.Text
	}
}

func cutText(text string, most int) string {
	if len(text) <= most {
		return text
	}
	return strings.ToValidUTF8(text[:most], "") + "…"
}

// flush returns once the letters are durable.
func (d *deadLetters) flush(ctx context.Context) error {
	if len(d.changes) == 0 {
		return nil
	}
	batch := &engine.Batch{Labels: engine.Labels{Tag: d.tag}, Changes: d.changes}
	for _, c := range letterColumns {
		batch.Columns = append(batch.Columns, c.Name)
	}
	d.changes = nil
	if _, err := d.engine.Upsert(ctx, d.config.DeadLetter, batch); err != nil {
		return source.Private(d.config.DeadLetter, fmt.Errorf("put rows aside in %s: %w", d.config.DeadLetter, err))
	}
	return nil
}

// filter returns a source.Load's Keep, which puts aside the rows of a copy that cannot be stored.
func (d *deadLetters) filter(
	ctx context.Context, t *table,
) func(*source.Layout, []schema.Literal, *change.Change) (bool, error) {
	if d.config.DeadLetter == "" {
		return nil
	}
	var parser *change.Parser
	var parsedBy *schema.Schema
	return func(l *source.Layout, _ []schema.Literal, c *change.Change) (bool, error) {
		if parsedBy != l.Schema {
			parser, parsedBy = change.NewParser(l.Schema, l.Columns), l.Schema
		}
		_, _, fault := parser.Parse(c)
		if fault == nil {
			return true, nil
		}
		return false, d.add(ctx, t, l.Binding, c, fault.Reject("row", c, l.Columns).Message)
	}
}
