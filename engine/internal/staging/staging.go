// Package staging applies a batch that is too large for one commit. A snapshot, a truncate, a revert or a new
// definition can touch every key, so it takes three steps:
//
//  1. The writer walks the keys in order, and stages pages with the work for those that are affected.
//     Readers see nothing of it.
//  2. One commit accepts the batch and logs it.
//  3. Each further commit applies a page, and notes the page's last key. Keys up to that one are read with
//     the batch and the others without it, so no key is ever seen half changed.
//
// Upserts may come between those commits: see interleaved.go.
//
// After a crash, the next writer completes a batch that was accepted, and discards the pages of any other.
package staging

import (
	"fmt"

	"github.com/scd/scd/engine/change"
	"github.com/scd/scd/engine/internal/catalog"
	"github.com/scd/scd/engine/internal/changelog"
	"github.com/scd/scd/engine/internal/importedid"
	"github.com/scd/scd/engine/internal/keyrecord"
	"github.com/scd/scd/engine/internal/schedule"
	"github.com/scd/scd/engine/schema"
	"github.com/scd/scd/engine/store"
	"github.com/scd/scd/engine/timeline"
	"github.com/scd/scd/internal/wire"
)

// PageName returns the name of a staged page.
func PageName(n uint64) string { return "page" + wire.Ordered(n) }

// Sizes bound the commits of a batch.
type Sizes struct {
	PageBytes  int // of staged changes that one commit applies
	StageBytes int // of pages that one commit stages
	KeyedPages int // an interleaved batch's pages are this many times smaller, and one commit applies so many
}

// Begin starts a batch. The caller holds the dimension's lock.
func Begin(d *catalog.Dimension, sizes Sizes) *Writer {
	return &Writer{Commit: d.Begin(), sizes: sizes}
}

// A Writer takes a batch through the first two steps.
type Writer struct {
	*catalog.Commit
	sizes  Sizes
	page   []byte
	last   schema.Key // of the page
	weight int        // of the records that the page will rewrite
	unsent int        // bytes of pages in the commit
	// gathered is the size of the first weighed writes of the commit that AddWrites takes.
	weighed, gathered int
}

// WeightPerByte is how much a commit may rewrite for each byte that a page may hold.
const WeightPerByte = 16

// Add stages the work for a key, which rewrites about weight bytes.
func (s *Writer) Add(key schema.Key, work []byte, weight int) error {
	s.page = wire.AppendString(wire.AppendString(s.page, key), work)
	s.last, s.weight = key, s.weight+weight
	if len(s.page) < s.pageBytes() && s.weight < WeightPerByte*s.pageBytes() {
		return nil
	}
	s.closePage()
	if s.unsent < s.sizes.StageBytes {
		return nil
	}
	s.unsent = 0
	return s.Send(s.From.Ctx)
}

// AddDue stages, for LogDue, the removal of an entry from the schedule.
func (s *Writer) AddDue(e schedule.Entry) error { return s.Add(schema.Key(e.Name()), nil, 0) }

// AddTouch stages, for LogDue, a touch for the log.
func (s *Writer) AddTouch(t change.Touch) error {
	return s.Add("", wire.AppendInt(wire.AppendUint(nil, t.Key), int64(t.Since)), 0)
}

func (s *Writer) closePage() {
	if len(s.page) == 0 {
		return
	}
	name := PageName(s.Staged)
	if s.IsInterleaved() {
		name = keyedPrefix + string(s.last)
	}
	s.writePage(name, "", string(s.page))
	s.page, s.weight = s.page[:0], 0
}

func (s *Writer) pageBytes() int {
	if s.IsInterleaved() {
		return s.sizes.PageBytes / s.sizes.KeyedPages
	}
	return s.sizes.PageBytes
}

func (s *Writer) writePage(name, was, page string) {
	s.Write(store.Staged, name, was, page)
	s.unsent += len(page)
	if was == "" {
		s.Staged++
	} else if page == "" {
		s.Staged--
	}
}

// Accept numbers and logs the batch, and sets its RecordedAt. The caller then sends the commit.
func (s *Writer) Accept(h *changelog.Header, pending catalog.Work, now schema.Time) {
	s.closePage()
	changelog.AddBatch(s.From.Ctx, s.Commit, h, now)
	if s.Staged == 0 {
		s.Interleaved = catalog.Interleaved{}
		return
	}
	s.Pending = pending
	if s.IsInterleaved() {
		s.Interleaved.Batch, s.Interleaved.RecordedAt = s.Batch, h.RecordedAt
	}
}

// nextPage reads a page, deletes it, and returns its keys with their work.
func nextPage(c *catalog.Commit) (keys, work []string, err error) {
	page, err := c.From.Get(store.Staged, PageName(c.Applied))
	if err != nil {
		return nil, nil, err
	} else if page == "" {
		return nil, nil, fmt.Errorf("%w: a staged page is missing", store.ErrDamaged)
	}
	c.Write(store.Staged, PageName(c.Applied), page, "")
	c.Applied++
	return decodePage(page)
}

func decodePage(page string) (keys, work []string, _ error) {
	r := wire.NewReader(page)
	for r.More() {
		keys, work = append(keys, r.Text()), append(work, r.Text())
	}
	return keys, work, r.Check("a staged page")
}

// ApplyNext adds the next staged page to a commit: it applies the page if its batch was accepted, and deletes it.
func ApplyNext(c *catalog.Commit, sizes Sizes) error {
	if c.IsInterleaved() {
		return applyKeyedPages(c, sizes)
	}
	keys, work, err := nextPage(c)
	if err != nil {
		return err
	}
	if c.Pending == catalog.PurgeKeys {
		return migratePurge(c, work)
	}
	var reached string
	switch {
	case c.HalfWritten():
		applyWrites(c, keys, work)
	case c.Pending == catalog.LogDue:
		logDue(c, keys, work)
	case c.Pending != catalog.NoWork:
		if err := applyPage(c, keys, work, func(*keyrecord.Key) {}); err != nil {
			return err
		}
		reached = keys[len(keys)-1]
	}
	if c.Applied == c.Staged {
		c.Applied, c.Staged, c.Pending, reached = 0, 0, catalog.NoWork, ""
		if c.From.Pending == catalog.ApplyErasingWrites {
			c.Pending = catalog.PurgeKeys
		}
	}
	setAppliedKey(c, reached)
	return nil
}

func setAppliedKey(c *catalog.Commit, reached string) {
	if was := string(c.From.AppliedKey); reached != was {
		c.Write(store.Staged, catalog.AppliedKeyName, was, reached)
	}
}

// applyPage takes each key's work as its changes, or for RederiveKeys as the earliest time affected. It calls before
// for each key that it then writes.
func applyPage(c *catalog.Commit, keys, work []string, before func(*keyrecord.Key)) error {
	if x := c.Interleaved; x.Batch != 0 { // the batch gives out ids, and schedules them, as when it was accepted
		defer func(batch uint64, clock schema.Time) { c.Batch, c.Clock = batch, clock }(c.Batch, c.Clock)
		c.Batch, c.Clock = x.Batch, x.RecordedAt
	}
	touches := make([]change.Touch, 0, len(keys))
	var changes []timeline.Change
	decode := func(i int) (err error) {
		if c.Pending != catalog.RederiveKeys {
			changes, err = timeline.DecodeChanges(changes[:0], work[i])
			renumber(changes, c.Batch)
		}
		return err
	}
	reads := func(i int, k *keyrecord.Key) {
		if k.AwaitsBatch() && decode(i) == nil {
			keyrecord.ReadForApply(c, k, changes)
		}
	}
	if err := keyrecord.Each(c.From, keys, reads, func(i int, k *keyrecord.Key) error {
		if err := decode(i); err != nil || !k.AwaitsBatch() {
			return err
		}
		before(k)
		touch, err := keyrecord.Apply(c, k, changes, nil)
		if r := wire.NewReader(work[i]); c.Pending == catalog.RederiveKeys {
			touch.Since = schema.Time(r.Int())
		}
		touches = append(touches, touch)
		return err
	}); err != nil || len(touches) == 0 {
		return err
	}
	changelog.WritePart(c, c.Batch, c.Applied, touches)
	return importedid.Records(nil).Write(c)
}

// renumber gives staged changes the number of their batch.
func renumber(changes []timeline.Change, batch uint64) {
	for i := range changes {
		for _, n := range []*uint64{&changes[i].Batch, &changes[i].Reverted} {
			if *n == Provisional {
				*n = batch
			}
		}
	}
}

// logDue applies a page of AddDue and AddTouch.
func logDue(c *catalog.Commit, entries, work []string) {
	var touches []change.Touch
	for i, name := range entries {
		if r := wire.NewReader(work[i]); name == "" {
			touches = append(touches, change.Touch{Key: r.Uint(), Since: schema.Time(r.Int())})
		} else {
			schedule.Delete(c, name)
		}
	}
	changelog.WritePart(c, c.Batch, c.Applied, touches)
}

// migratePurge takes over an erasure that a crash cut short in format 1, which listed the keys' ids in a staged page.
func migratePurge(c *catalog.Commit, ids []string) error {
	for _, id := range ids {
		if id != wire.Ordered(0) { // which stood for a key that was not found
			c.Write(store.Removed, id, "", "+")
		}
	}
	c.Applied, c.Staged = 0, 0
	return nil
}
