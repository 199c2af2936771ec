package engine

import (
	"cmp"
	"context"
	"errors"

	"github.com/scd/scd/engine/change"
	"github.com/scd/scd/engine/internal/catalog"
	"github.com/scd/scd/engine/internal/changelog"
	"github.com/scd/scd/engine/internal/keyrecord"
	"github.com/scd/scd/engine/refusal"
	"github.com/scd/scd/engine/schema"
	"github.com/scd/scd/engine/store"
	"github.com/scd/scd/engine/timeline"
	"github.com/scd/scd/internal/spill"
	"github.com/scd/scd/internal/wire"
)

// withReadSnapshot runs a read that streams its results, and so cannot start again after a conflict.
func (e *Engine) withReadSnapshot(
	ctx context.Context, name string, knownAt schema.Time, read func(*catalog.Dimension) error,
) error {
	return e.betweenBatches(ctx, name, func(d *catalog.Dimension) error {
		if err := cmp.Or(d.CheckAvailable(), changelog.SetKnownAt(d, knownAt, e.now())); err != nil {
			return err
		}
		err := read(d)
		if errors.Is(err, store.ErrConflict) {
			return refusal.New(refusal.DimensionChanged, "keys were erased during the export: start it again")
		}
		return err
	})
}

// An ExportQuery asks for the rows as of a time, or else for the versions that History asks for.
type ExportQuery struct {
	AsOf, KnownAt schema.Time
	History       *HistoryQuery
	AsReceived    bool
}

// Export passes on every page of Scan or History, all of one moment.
func (e *Engine) Export(ctx context.Context, name string, query ExportQuery, each func(*Page) error) error {
	return e.withReadSnapshot(ctx, name, query.KnownAt, func(d *catalog.Dimension) (err error) {
		if query.AsReceived {
			d.ReadAsReceived()
		}
		q := versionQuery{from: query.AsOf, to: query.AsOf + 1}
		if query.History != nil {
			q, err = query.History.check(d, e.now())
		} else {
			err = d.CheckAsOf("as_of", query.AsOf, e.now())
		}
		if err != nil {
			return err
		}
		for paging := (Paging{}); ; {
			page, err := readPage(d, &q, paging)
			if err == nil {
				err = each(page)
			}
			if err != nil || page.NextToken == "" {
				return err
			}
			paging.Token = page.NextToken
		}
	})
}

// An ExportedChange is a change of a key, a snapshot, one of its rows or a truncate.
type ExportedChange struct {
	timeline.Change
	// Kind is KindUpsert for a change of a key. A snapshot's rows follow it, and have its Kind.
	Kind change.Kind
	// Key is nil for a snapshot or a truncate itself.
	Key []schema.Value
	// Rows counts a snapshot's rows.
	Rows int
	// Source is nil for a change that sums up those which retention has folded away.
	Source *BatchInfo
}

// ExportChanges passes on, in pages and in order of arrival, what would give the dimension's history
// again under its present definition. See timeline.Replay. There is at least one page.
// Marks come first, and then, under order: sequence, the changes that have no sequence.
func (e *Engine) ExportChanges(
	ctx context.Context, name string, knownAt schema.Time, each func(*schema.Schema, []ExportedChange) error,
) error {
	return e.withReadSnapshot(ctx, name, knownAt, func(d *catalog.Dimension) error {
		x := changeExport{Dimension: d, sorted: e.newSorter(), rows: map[uint64]int{}}
		defer x.sorted.Close()
		if err := x.gather(d.HorizonAt(e.now())); err != nil {
			return err
		}
		return x.pages(each)
	})
}

// A changeExport sorts the changes, which are stored by key, by arrival.
type changeExport struct {
	*catalog.Dimension
	sorted spill.Sorter
	rows   map[uint64]int // of each snapshot
}

func (x *changeExport) gather(horizon schema.Time) error {
	for _, s := range x.Sweeps {
		kind := change.KindSnapshot
		if s.Truncate {
			kind = change.KindTruncate
		}
		if s.Time >= horizon && s.Batch <= x.KnownBatch && (s.Reverted == 0 || s.Reverted > x.KnownBatch) {
			if err := x.add(kind, "", timeline.Change{Position: s.Position}); err != nil {
				return err
			}
		}
	}
	return keyrecord.Scan(x.Dimension, "", keyrecord.ReadsAll, func(k *keyrecord.Key) error {
		t, err := k.Visible()
		if err != nil {
			return err
		}
		return t.Replay(k.Encoded, horizon, func(c timeline.Change, inSnapshot bool) error {
			if !inSnapshot {
				return x.add(change.KindUpsert, k.Encoded, c)
			}
			x.rows[c.Batch]++
			return x.add(change.KindSnapshot, k.Encoded, c)
		})
	})
}

func (x *changeExport) add(kind change.Kind, key schema.Key, c timeline.Change) error {
	b := wire.AppendUint(wire.AppendInt([]byte{byte(kind), byte(c.Op)}, int64(c.Time)), c.Sequence)
	b = append(wire.AppendString(wire.AppendInt(b, int64(c.Until)), c.VersionID), c.Cells...)
	rank := "1"
	if c.Op == timeline.Mark { // so that no version is given another id first
		rank = "0"
	} else if x.Schema.Order == schema.OrderSequence && c.Sequence > 0 {
		rank = "2" // a change with no sequence is refused after later ones with one, and arrival counts only in a tie
	}
	return x.sorted.Add(spill.Pair{
		Key: rank + wire.Ordered(c.Batch) + wire.Ordered(uint64(c.Index)) + string(key), Value: string(b),
	})
}

func (x *changeExport) decode(p spill.Pair) (c ExportedChange, err error) {
	name, r := wire.NewReader(p.Key[1:]), wire.NewReader(p.Value)
	c.Batch, c.Index = name.Ordered(), uint32(name.Ordered())
	c.Kind, c.Op = change.Kind(r.Byte()), timeline.Op(r.Byte())
	c.Time, c.Sequence, c.Until, c.VersionID = schema.Time(r.Int()), r.Uint(), schema.Time(r.Int()), r.Text()
	c.Cells = schema.Cells(r.Rest())
	if name.More() {
		c.Key, err = x.Schema.DecodeKey(nil, schema.Key(name.Rest()))
	} else {
		c.Rows = x.rows[c.Batch]
	}
	return c, err
}

func (x *changeExport) pages(each func(*schema.Schema, []ExportedChange) error) error {
	var page []ExportedChange
	var batches []uint64
	p := pager{size: defaultPageSize}
	send := func() error {
		infos, err := describeBatches(x.Dimension, batches)
		if err != nil {
			return err
		}
		delete(infos, 0)
		for i := range page {
			page[i].Source = infos[page[i].Batch]
		}
		return each(x.Schema, page)
	}
	for pair, err := range x.sorted.All() {
		if err != nil {
			return err
		}
		for !p.fits(len(pair.Key) + len(pair.Value) + 64*len(x.Schema.Fields) + 2*change.MaxLabelBytes) {
			if err := send(); err != nil {
				return err
			}
			page, batches, p = nil, nil, pager{size: defaultPageSize}
		}
		c, err := x.decode(pair)
		if err != nil {
			return err
		}
		page, batches = append(page, c), append(batches, c.Batch)
	}
	return send()
}
