package engine

import (
	"cmp"
	"context"

	"github.com/scd/scd/engine/schema"
	"github.com/scd/scd/engine/timeline"
	"github.com/scd/scd/internal/wire"
)

// A ChangeInfo is one of a key's changes, also if a snapshot or a truncate only implies it.
type ChangeInfo struct {
	*timeline.Entry
	Source *BatchInfo
}

// An Explanation says which changes a row's values come from.
type Explanation struct {
	Schema *schema.Schema
	Row    *timeline.Version
	// For each of the schema's Fields, as in timeline.Origin. An item's Entry may be nil.
	Last, First []ChangeInfo
}

// Explain returns a key's row as Get does, with the origin of each value.
func (e *Engine) Explain(ctx context.Context, name string, lookup Lookup, knownAt schema.Time) (x *Explanation, err error) {
	err = e.withKnown(ctx, name, knownAt, func(d *dimension) error {
		k, row, err := d.find(lookup, e.now())
		if err != nil {
			return err
		}
		t, err := k.readable()
		if err != nil {
			return err
		}
		origins, err := t.Explain(row, lookup.AsOf)
		if err != nil {
			return err
		}
		changes := make([]ChangeInfo, 2*len(origins))
		x = &Explanation{d.schema, row, changes[:len(origins)], changes[len(origins):]}
		for i, o := range origins {
			x.Last[i].Entry, x.First[i].Entry = o.Last, o.First
		}
		return d.addSources(changes)
	})
	return x, err
}

func (d *dimension) addSources(changes []ChangeInfo) error {
	var batches []uint64
	for _, c := range changes {
		if c.Entry != nil {
			batches = append(batches, c.Batch)
		}
	}
	infos, err := d.describe(batches)
	for i, c := range changes {
		if c.Entry != nil {
			changes[i].Source = infos[c.Batch]
		}
	}
	return err
}

// A ChangePage is some of a key's changes, in the order in which they apply.
type ChangePage struct {
	Schema    *schema.Schema
	Changes   []ChangeInfo
	NextToken string
}

// Changes returns a page of a key's changes, reverted ones included.
func (e *Engine) Changes(ctx context.Context, name string, key []schema.Literal, knownAt schema.Time, paging Paging) (page *ChangePage, err error) {
	err = e.withKnown(ctx, name, knownAt, func(d *dimension) error {
		parsed, badKey := d.parseKey(key)
		p, bookmark, err := d.pager(paging, "changes", parsed, knownAt)
		if err = cmp.Or(badKey, err); err != nil {
			return err
		}
		entries, err := d.entries(parsed)
		if err != nil {
			return err
		}
		paged := bookmark.More()
		start := timeline.Position{Time: schema.Time(bookmark.Int()), Sequence: bookmark.Uint(), Batch: bookmark.Uint(), Index: uint32(bookmark.Uint())}
		page = &ChangePage{Schema: d.schema}
		for i := range entries {
			c := &entries[i]
			if paged && d.model.Before(c.Position, start) {
				continue
			} else if !p.fits(len(c.Cells) + 64*len(d.schema.Fields) + 4*maxLabelBytes) {
				b := wire.AppendUint(wire.AppendInt(nil, int64(c.Time)), c.Sequence)
				page.NextToken = p.token(wire.AppendUint(wire.AppendUint(b, c.Batch), uint64(c.Index)))
				break
			}
			page.Changes = append(page.Changes, ChangeInfo{Entry: c})
		}
		return d.addSources(page.Changes)
	})
	return page, err
}

func (d *dimension) entries(key schema.Key) ([]timeline.Entry, error) {
	k, err := d.readKey(key)
	if err != nil {
		return nil, err
	}
	t, err := k.readable()
	if err != nil {
		return nil, err
	}
	return t.Entries()
}
