package engine

import (
	"context"

	"github.com/scd/scd/engine/internal/catalog"
	"github.com/scd/scd/engine/internal/keyrecord"
	"github.com/scd/scd/engine/refusal"
	"github.com/scd/scd/engine/schema"
	"github.com/scd/scd/engine/timeline"
	"github.com/scd/scd/internal/wire"
)

// A Page is some versions, in order of key and then oldest first.
type Page struct {
	Schema   *schema.Schema
	Versions []timeline.Version
	// NextToken is empty on the last page.
	NextToken string
}

// A HistoryQuery asks for the versions that overlap [From, To).
type HistoryQuery struct {
	// Key is empty for all keys.
	Key []schema.Literal
	// From is MinTime for all that is kept.
	From, To schema.Time
}

// Scan returns a page of the rows as of a time.
func (e *Engine) Scan(
	ctx context.Context, name string, asOf, knownAt schema.Time, paging Paging, options ...ReadOption,
) (page *Page, err error) {
	err = e.withKnown(ctx, name, knownAt, func(d *catalog.Dimension) (err error) {
		err = d.CheckAsOf("as_of", asOf, e.now())
		if err == nil {
			page, err = readPage(d, &versionQuery{from: asOf, to: asOf + 1, knownAt: knownAt}, paging)
		}
		return err
	}, options...)
	return page, err
}

// History returns a page of versions, deleted ones included.
func (e *Engine) History(
	ctx context.Context, name string, query HistoryQuery, knownAt schema.Time, paging Paging, options ...ReadOption,
) (page *Page, err error) {
	err = e.withKnown(ctx, name, knownAt, func(d *catalog.Dimension) error {
		q, err := query.check(d, e.now())
		if err == nil {
			q.knownAt = knownAt
			page, err = readPage(d, &q, paging)
		}
		return err
	}, options...)
	return page, err
}

// check refuses a span or a key that the dimension cannot answer for.
func (query HistoryQuery) check(d *catalog.Dimension, now schema.Time) (versionQuery, error) {
	q := versionQuery{from: query.From, to: query.To, isHistory: true}
	if query.From > query.To {
		return q, refusal.New(refusal.InvalidRequest, "from (%s) is after to (%s)", query.From, query.To)
	}
	err := d.CheckHorizon("to", query.To, now)
	if query.From != schema.MinTime {
		err = d.CheckHorizon("from", query.From, now)
	}
	if err == nil && len(query.Key) > 0 {
		q.only, err = parseKey(d, query.Key)
	}
	return q, err
}

type versionQuery struct {
	only              schema.Key
	from, to, knownAt schema.Time
	// isHistory is set if every version that overlaps the span is wanted, and not the row as of from.
	isHistory bool
}

// readPage returns a page of versions. Its token holds the key and the time of the next page's first version.
func readPage(d *catalog.Dimension, q *versionQuery, paging Paging) (*Page, error) {
	p, bookmark, err := newPager(d, paging, "versions", q.only, q.from, q.to, q.knownAt, q.isHistory, d.AsReceived)
	if err != nil {
		return nil, err
	}
	page, startKey, startTime := &Page{Schema: d.Schema}, schema.Key(bookmark.Text()), schema.Time(bookmark.Int())
	add := func(k *keyrecord.Key) error {
		yield := func(v timeline.Version) bool {
			if p.fits(sizeOf(&v)) {
				page.Versions = append(page.Versions, v)
			} else {
				page.NextToken = p.token(wire.AppendInt(wire.AppendString(nil, k.Encoded), int64(v.ValidFrom)))
			}
			return page.NextToken == ""
		}
		switch {
		case q.isHistory && k.Encoded == startKey:
			return k.Versions(max(q.from, startTime), q.to, yield)
		case q.isHistory:
			return k.Versions(q.from, q.to, yield)
		}
		row, err := k.AsOf(q.from)
		if row != nil {
			yield(*row)
		}
		return err
	}
	if q.only != "" {
		k, err := keyrecord.Get(d, q.only)
		if err != nil {
			return nil, err
		}
		return page, add(k)
	}
	reads := keyrecord.ReadsVersions(q.from, q.to, p.size+1)
	if !q.isHistory {
		reads = func(_ int, k *keyrecord.Key) { _, _ = k.AsOf(q.from) }
	}
	return page, keyrecord.Scan(d, startKey, reads, func(k *keyrecord.Key) error {
		if err := add(k); err != nil || page.NextToken == "" {
			return err
		}
		return keyrecord.ErrStop
	})
}
