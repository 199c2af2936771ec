package engine

import (
	"cmp"
	"context"

	"github.com/scd/scd/engine/change"
	"github.com/scd/scd/engine/internal/catalog"
	"github.com/scd/scd/engine/internal/keyrecord"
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
	Periods     []timeline.Period
}

// Explain returns a key's row as Get does, with the origin and the period of each value.
func (e *Engine) Explain(
	ctx context.Context, name string, lookup Lookup, knownAt schema.Time, options ...ReadOption,
) (x *Explanation, err error) {
	err = e.withKnown(ctx, name, knownAt, func(d *catalog.Dimension) error {
		k, row, err := find(d, lookup, e.now())
		if err != nil {
			return err
		}
		t, err := k.Visible()
		if err != nil {
			return err
		}
		origins, err := t.Explain(row, lookup.AsOf)
		if err != nil {
			return err
		}
		periods, err := t.Periods(k.Encoded, row, lookup.AsOf)
		if err != nil {
			return err
		}
		changes := make([]ChangeInfo, 2*len(origins))
		x = &Explanation{d.Schema, row, changes[:len(origins)], changes[len(origins):], periods}
		for i, o := range origins {
			x.Last[i].Entry, x.First[i].Entry = o.Last, o.First
		}
		return addSources(d, changes)
	}, options...)
	return x, err
}

func addSources(d *catalog.Dimension, changes []ChangeInfo) error {
	var batches []uint64
	for _, c := range changes {
		if c.Entry != nil {
			batches = append(batches, c.Batch)
		}
	}
	infos, err := describeBatches(d, batches)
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
func (e *Engine) Changes(
	ctx context.Context, name string, key []schema.Literal, knownAt schema.Time, paging Paging,
) (page *ChangePage, err error) {
	err = e.withKnown(ctx, name, knownAt, func(d *catalog.Dimension) error {
		parsed, badKey := parseKey(d, key)
		p, token, err := newPager(d, paging, "entries", parsed, knownAt)
		err = cmp.Or(badKey, err)
		if err != nil {
			return err
		}
		k, err := keyrecord.Get(d, parsed)
		if err != nil {
			return err
		}
		page = &ChangePage{Schema: d.Schema}
		var last timeline.Bookmark
		err = k.Timeline().EntriesAfter(k.KnownModel(), readBookmark(&token),
			func(e timeline.Entry, after timeline.Bookmark) bool {
				if !p.fits(len(e.Cells) + 64*len(d.Schema.Fields) + 4*change.MaxLabelBytes) {
					page.NextToken = p.token(appendBookmark(nil, last))
					return false
				}
				page.Changes, last = append(page.Changes, ChangeInfo{Entry: &e}), after
				return true
			})
		if err != nil {
			return k.RefuseFolded(err, "known_at")
		}
		return addSources(d, page.Changes)
	})
	return page, err
}

func appendBookmark(b []byte, mark timeline.Bookmark) []byte {
	at := mark.After
	b = wire.AppendUint(wire.AppendUint(wire.AppendUint(wire.AppendInt(b, int64(at.Time)), at.Sequence), at.Batch),
		uint64(at.Index))
	return wire.AppendBool(wire.AppendInt(b, int64(mark.Instant)), mark.Live)
}

// readBookmark returns nil for the first page.
func readBookmark(r *wire.Reader) *timeline.Bookmark {
	if !r.More() {
		return nil
	}
	at := timeline.Position{Time: schema.Time(r.Int()), Sequence: r.Uint(), Batch: r.Uint(), Index: uint32(r.Uint())}
	return &timeline.Bookmark{After: at, Instant: schema.Time(r.Int()), Live: r.Byte() != 0}
}
