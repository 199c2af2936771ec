package engine

import (
	"cmp"
	"context"
	"slices"

	"github.com/scd/scd/engine/internal/catalog"
	"github.com/scd/scd/engine/internal/changelog"
	"github.com/scd/scd/engine/internal/keyrecord"
	"github.com/scd/scd/engine/refusal"
	"github.com/scd/scd/engine/schema"
	"github.com/scd/scd/engine/timeline"
	"github.com/scd/scd/internal/wire"
)

// An AffectedQuery names one batch, or all that have a tag.
type AffectedQuery struct{ Batch, Tag string }

// A SpanDifference is a key's row during [From, To), without some batches and with them.
type SpanDifference struct {
	Difference
	From, To schema.Time
}

// An AffectedPage is some of what batches did, in order of key and then of time.
type AffectedPage struct {
	Schema      *schema.Schema
	Differences []SpanDifference
	NextToken   string
	// Revertible is set if a revert of the batches has anything to retract.
	Revertible bool
}

// Affected returns a page of the differences between the rows as known just after the last of some batches, and the
// same without those batches. Both are as received. A page that is not the last may be empty.
func (e *Engine) Affected(
	ctx context.Context, name string, query AffectedQuery, knownAt schema.Time, paging Paging,
) (page *AffectedPage, err error) {
	if (query.Batch == "") == (query.Tag == "") {
		return nil, refusal.New(refusal.InvalidRequest, "set either batch or tag")
	}
	err = e.betweenBatches(ctx, name, func(d *catalog.Dimension) error {
		p, bookmark, err := newPager(d, paging, "affected", query.Batch, "tag", query.Tag, knownAt)
		err = cmp.Or(err, changelog.SetKnownAt(d, knownAt, e.now()))
		if err != nil {
			return err
		}
		w := &affectedWalk{d: d, pager: p, mostWork: e.sizes.pageWork, startTime: schema.MinTime}
		newest := d.KnownBatch
		if bookmark.More() { // a tag may have gained batches since the first page
			newest = min(newest, bookmark.Uint())
			w.startKey, w.startTime = schema.Key(bookmark.Text()), schema.Time(bookmark.Int())
		}
		w.batchSet, err = findBatchSet(d, query, newest, e.now())
		if err != nil {
			return err
		}
		d.ReadAsReceived()
		d.Now = w.recordedAt
		w.before, w.after = d.Model.Without(w.batches), d.Model.KnownAt(w.last())
		page = &AffectedPage{Schema: d.Schema, Revertible: w.revertible}
		w.page = page
		return w.run()
	})
	return page, err
}

// An affectedWalk fills one page. Its token holds the last batch, and the key and the time at which the next starts.
type affectedWalk struct {
	*batchSet
	d              *catalog.Dimension
	before, after  *timeline.Model
	startKey       schema.Key
	startTime      schema.Time
	pager          *pager
	work, mostWork int
	page           *AffectedPage
}

const (
	// touchesPerWork is how many touches are read from the log in the time that it takes to compare a short key.
	touchesPerWork = 10
	// shortKeyBytes is the history that counts as one short key.
	shortKeyBytes = 64
)

// run visits the keys in order. The log has only their ids, so each page must either look up and sort all that were
// touched, or scan past those that were not. It does whichever reads fewer records.
func (w *affectedWalk) run() error {
	ids, listed, err := w.touched(w.d, touchesPerWork*w.mostWork)
	if err != nil {
		return err
	}
	// Among n keys, a scan finds a touched one in every n/len(ids).
	if n := uint64(len(ids)); listed && len(ids) <= w.mostWork && n*n <= uint64(w.pager.size)*w.d.LastKeyID {
		return w.visitSorted(ids)
	}
	mayDiffer := func(k *keyrecord.Key) bool {
		_, found := slices.BinarySearch(ids, k.ID)
		return found || !listed
	}
	reads := func(i int, k *keyrecord.Key) {
		if mayDiffer(k) {
			keyrecord.ReadsAll(i, k)
		}
	}
	return keyrecord.Scan(w.d, w.startKey, reads, func(k *keyrecord.Key) error {
		if mayDiffer(k) {
			return w.visit(k)
		}
		return w.count(k)
	})
}

func (w *affectedWalk) visitSorted(ids []uint64) error {
	var keys []string
	for some := range slices.Chunk(ids, keyrecord.AtOnce) {
		found, err := keyrecord.KeysOf(w.d, some)
		if err != nil {
			return err
		}
		keys = append(keys, slices.DeleteFunc(found, func(key string) bool {
			return key == "" || schema.Key(key) < w.startKey
		})...)
	}
	slices.Sort(keys)
	err := keyrecord.Each(w.d, keys, keyrecord.ReadsAll, func(_ int, k *keyrecord.Key) error { return w.visit(k) })
	return unlessStopped(err)
}

// count ends the page before a key if it has done its share of work.
func (w *affectedWalk) count(k *keyrecord.Key) error {
	if w.work >= w.mostWork {
		return w.stopAt(k, schema.MinTime)
	}
	w.work++
	return w.d.Ctx.Err()
}

func (w *affectedWalk) stopAt(k *keyrecord.Key, from schema.Time) error {
	bookmark := wire.AppendString(wire.AppendUint(nil, w.last()), k.Encoded)
	w.page.NextToken = w.pager.token(wire.AppendInt(bookmark, int64(from)))
	return keyrecord.ErrStop
}

func (w *affectedWalk) visit(k *keyrecord.Key) error {
	if err := w.count(k); err != nil {
		return err
	}
	whole, err := k.Timeline().Whole()
	if err != nil {
		return err
	}
	w.work += len(whole.Head) / shortKeyBytes
	before, failedBefore := receivedVersions(whole, w.before, k.Encoded)
	after, failedAfter := receivedVersions(whole, w.after, k.Encoded)
	if err := cmp.Or(failedBefore, failedAfter); err != nil {
		return k.RefuseFolded(err, "the comparison")
	}
	for _, span := range timeline.DifferingSpans(before, after) {
		if k.Encoded == w.startKey && span.From < w.startTime {
			continue
		}
		rows, err := difference(k, span.Before, span.After)
		if err != nil {
			return err
		} else if !w.pager.fits(rows.size(k)) {
			return w.stopAt(k, span.From)
		}
		w.page.Differences = append(w.page.Differences, SpanDifference{rows, span.From, span.To})
	}
	return nil
}

func receivedVersions(t timeline.Timeline, then *timeline.Model, key schema.Key) (_ []timeline.Version, err error) {
	t, err = t.KnownAt(then)
	if err == nil {
		t, err = t.AsReceived()
	}
	if err != nil {
		return nil, err
	}
	return versionsOf(t, key)
}
