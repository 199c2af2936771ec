package engine

import (
	"cmp"
	"context"

	"github.com/scd/scd/engine/internal/catalog"
	"github.com/scd/scd/engine/internal/keyrecord"
	"github.com/scd/scd/engine/refusal"
	"github.com/scd/scd/engine/schema"
	"github.com/scd/scd/engine/timeline"
	"github.com/scd/scd/internal/wire"
)

// A Difference is one key's row on two sides: at two times, or before and after a repair.
type Difference struct {
	Key []schema.Value
	// Before and After are nil where there is no row.
	Before, After *timeline.Version
	// Fields has the indexes of those that differ, if there are two rows.
	Fields []int
}

func difference(k *keyrecord.Key, before, after *timeline.Version) (Difference, error) {
	parts, err := k.Parts()
	d := Difference{Key: parts, Before: before, After: after}
	for i := 0; before != nil && after != nil && i < len(after.Values); i++ {
		if before.Values[i] != after.Values[i] {
			d.Fields = append(d.Fields, i)
		}
	}
	return d, err
}

// size is at least what the difference of a key takes in an answer.
func (d *Difference) size(k *keyrecord.Key) int {
	return sizeOf(d.Before) + sizeOf(d.After) + len(k.Encoded) + len(d.Fields)*maxFieldName
}

// Differs reports whether a row is added, removed or changed.
func (d *Difference) Differs() bool {
	return (d.Before == nil) != (d.After == nil) || len(d.Fields) > 0
}

// A DiffPage is some differences, in order of key.
type DiffPage struct {
	Schema      *schema.Schema
	Differences []Difference
	NextToken   string
}

// Diff returns a page of the keys whose rows differ between two times.
func (e *Engine) Diff(
	ctx context.Context, name string, from, to, knownAt schema.Time, paging Paging, options ...ReadOption,
) (page *DiffPage, err error) {
	if from > to {
		return nil, refusal.New(refusal.InvalidRequest, "from (%s) is after to (%s)", from, to)
	}
	err = e.withKnown(ctx, name, knownAt, func(d *catalog.Dimension) error {
		p, bookmark, err := newPager(d, paging, "diff", from, to, knownAt, d.AsReceived)
		err = cmp.Or(err, d.CheckAsOf("from", from, e.now()))
		if err != nil {
			return err
		}
		page = &DiffPage{Schema: d.Schema}
		reads := func(_ int, k *keyrecord.Key) {
			if _, err := k.AsOf(from); err == nil {
				_, _ = k.AsOf(to)
			}
		}
		return keyrecord.Scan(d, schema.Key(bookmark.Text()), reads, func(k *keyrecord.Key) error {
			before, err := k.AsOf(from)
			if err != nil || (before != nil && min(to, schema.MaxTime) < before.ValidTo && !k.Timeline().MayWait()) {
				return err
			}
			after, err := k.AsOf(to)
			if err != nil {
				return err
			}
			difference, err := difference(k, before, after)
			if err != nil || !difference.Differs() {
				return err
			} else if !p.fits(difference.size(k)) {
				page.NextToken = p.token(wire.AppendString(nil, k.Encoded))
				return keyrecord.ErrStop
			}
			page.Differences = append(page.Differences, difference)
			return nil
		})
	}, options...)
	return page, err
}

// maxFieldName is the room in a page for the name of a field. Nearly all names take less.
const maxFieldName = 256
