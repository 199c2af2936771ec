package postgres

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/scd/scd/engine"
	"github.com/scd/scd/engine/change"
	"github.com/scd/scd/engine/schema"
	"github.com/scd/scd/engine/timeline"
	"github.com/scd/scd/internal/ingest/source"
	"github.com/scd/scd/internal/quote"
)

// An update leaves out the large values that it has not changed. That is what an upsert needs. But if the update
// changes the key, the new key needs those values, and only the old key's earlier changes have them.

// carryOver adds the unchanged values to the change that starts a row's new key.
func (s *session) carryOver(ctx context.Context, p *part, l *source.Layout, r *row, c *change.Change) error {
	key := keyOf(p.binding, &change.Change{Values: l.KeyCells(r.before)})
	for _, i := range r.unchanged {
		column := l.Targets[i]
		if column < 0 {
			continue
		}
		value, found := p.earlier.find(p, key, column)
		if !found {
			var err error
			value, found, err = s.storedValue(ctx, p.Dimension, key, l.Columns[column], r.sequence)
			if err != nil {
				return source.Private(p.Dimension, err)
			}
		}
		// A column that was added with a default is filled by the copy that follows.
		if !found && r.notBefore != schema.MinTime {
			c.Unreadable = fmt.Sprintf("its key has changed, and neither the log nor the old key has its large value of %s",
				quote.Text(l.Columns[column]))
		}
		c.Values = append(c.Values, change.Cell{Column: column, Value: value})
	}
	return nil
}

// keyOf returns nulls for the parts that a change lacks.
func keyOf(b *source.Binding, c *change.Change) []schema.Literal {
	key := make([]schema.Literal, len(b.Schema.Key))
	for _, cell := range c.Values {
		if i := slices.Index(b.Schema.Key, b.Columns[cell.Column]); i >= 0 {
			key[i] = cell.Value
		}
	}
	return key
}

func describeKey(b *source.Binding, c *change.Change) string {
	var parts []string
	for _, part := range keyOf(b, c) {
		parts = append(parts, part.String())
	}
	return strings.Join(parts, ", ")
}

// earlierValues finds values in the changes of a part that is yet to be written. It indexes them when first asked.
type earlierValues struct {
	byKey   map[string][]int
	indexed int
}

func (e *earlierValues) find(p *part, key []schema.Literal, column int) (schema.Literal, bool) {
	if e.byKey == nil {
		e.byKey = map[string][]int{}
	}
	for ; e.indexed < len(p.changes); e.indexed++ {
		text := fmt.Sprintf("%#v", keyOf(p.binding, &p.changes[e.indexed]))
		e.byKey[text] = append(e.byKey[text], e.indexed)
	}
	for _, i := range slices.Backward(e.byKey[fmt.Sprintf("%#v", key)]) {
		for _, cell := range p.changes[i].Values {
			if cell.Column == column {
				return cell.Value, true
			}
		}
	}
	return schema.Literal{}, false
}

// storedValue returns the last value that a key's changes up to a sequence gave a column. The current row would not
// do: after a crash, the log is read again from before the changes that are stored.
func (s *session) storedValue(
	ctx context.Context, dimension string, key []schema.Literal, column string, sequence uint64,
) (value schema.Literal, found bool, _ error) {
	for paging := (engine.Paging{}); ; {
		page, err := s.engine.Changes(ctx, dimension, key, engine.Current, paging)
		if err != nil {
			return value, false, err
		}
		at := slices.IndexFunc(page.Schema.Stored, func(c schema.Column) bool { return c.Name == column })
		for _, c := range page.Changes {
			if at < 0 || c.Sequence > sequence || (c.Op != timeline.Upsert && c.Op != timeline.Replace) {
				continue
			}
			for id, v := range c.Row {
				if id == page.Schema.Stored[at].ID && v != "" {
					value, found = asText(v.String()), true
					if v.Kind() == schema.JSON {
						value.Kind = schema.JSON
					}
				}
			}
		}
		paging.Token = page.NextToken
		if paging.Token == "" {
			return value, found, nil
		}
	}
}
