package staging

import (
	"fmt"
	"maps"
	"slices"

	"github.com/scd/scd/engine/internal/catalog"
	"github.com/scd/scd/engine/internal/keyrecord"
	"github.com/scd/scd/engine/schema"
	"github.com/scd/scd/engine/store"
	"github.com/scd/scd/internal/wire"
)

// A sweep or a revert is interleaved: upserts are committed between its steps. The outcome is still that of one batch
// after another, in the order of the log:
//
//   - An upsert that comes before the batch is accepted may change the work for a key. Restage replaces that.
//   - An upsert that comes after it first has its own keys applied, out of turn, by ApplyKeys. Their heads note that.
//
// Both must find the work for a key. So these pages are small, and each is named by the last key that it may hold.

// Provisional stands for the batch's number in staged changes, until the batch has one. It is above every number.
const Provisional = 1 << 55

const keyedPrefix = "upto"

// Interleave makes the batch an interleaved one. Its work must be changes, and be added in order of key.
func (s *Writer) Interleave() { s.Interleaved.Began = s.Revision + 1 }

// Pause commits what has been staged, so that a new Writer can go on from it.
func (s *Writer) Pause() error {
	s.closePage()
	if len(s.Writes) == 0 && s.Record == s.From.Record {
		return nil
	}
	return s.Send(s.From.Ctx)
}

// Restage replaces the work for keys that earlier Writers have passed. Empty work stands for none.
func (s *Writer) Restage(work map[string]string) error {
	return eachPage(s.From, slices.Sorted(maps.Keys(work)), func(page store.Record, keys []string) error {
		all, err := workIn(page)
		for _, key := range keys {
			all[key] = work[key]
		}
		maps.DeleteFunc(all, func(_, work string) bool { return work == "" })
		var last []byte
		for _, key := range slices.Sorted(maps.Keys(all)) {
			last = wire.AppendString(wire.AppendString(last, key), all[key])
			if name := keyedPrefix + key; len(last) >= 2*s.pageBytes() && name != page.Name {
				s.writePage(name, "", string(last))
				last = last[:0]
			}
		}
		if page.Name == "" {
			page.Name = keyedPrefix + keys[len(keys)-1]
		}
		if page.Value != "" || len(last) > 0 {
			s.writePage(page.Name, page.Value, string(last))
		}
		return err
	})
}

func workIn(page store.Record) (map[string]string, error) {
	keys, work, err := decodePage(page.Value)
	all := make(map[string]string, len(keys))
	for i, key := range keys {
		all[key] = work[i]
	}
	return all, err
}

// seeksAtOnce bounds the pages that one round trip to a remote store brings.
const seeksAtOnce = 100

// eachPage takes keys in order, and visits the pages that would hold them. Keys past the last page get the zero Record.
func eachPage(d *catalog.Dimension, keys []string, visit func(page store.Record, keys []string) error) error {
	for len(keys) > 0 {
		pages, err := seekPages(d, keys)
		if err != nil {
			return err
		}
		for _, page := range pages {
			n := len(keys)
			if page.Name != "" {
				n, _ = slices.BinarySearch(keys, page.Name[len(keyedPrefix):]+"\x00")
			}
			if n == 0 { // an earlier key has had this page
				continue
			} else if err := visit(page, keys[:n]); err != nil {
				return err
			}
			keys = keys[n:]
		}
	}
	return nil
}

// seekPages returns the pages of the first key, and on a remote store of some more.
func seekPages(d *catalog.Dimension, keys []string) (pages []store.Record, _ error) {
	seeker, ok := d.View.(store.Seeker)
	if !ok {
		for page, err := range d.Scan(store.Staged, keyedPrefix, keyedPrefix+keys[0]) {
			return []store.Record{page}, err
		}
		return []store.Record{{}}, nil
	}
	ranges := make([]store.Range, min(len(keys), seeksAtOnce))
	for i := range ranges {
		ranges[i] = store.Range{Prefix: keyedPrefix, From: keyedPrefix + keys[i]}
	}
	found, err := seeker.Seek(d.Ctx, d.Space(store.Staged), 1, ranges)
	for _, records := range found {
		pages = append(pages, append(records, store.Record{})[0])
	}
	return pages, err
}

// ApplyKeys adds to a commit the accepted batch's work for some keys, which are in order, if any is left.
func ApplyKeys(c *catalog.Commit, keys []string) error {
	var waiting, work []string
	keys = slices.DeleteFunc(keys, func(key string) bool { return schema.Key(key) <= c.From.AppliedKey })
	if err := eachPage(c.From, keys, func(page store.Record, keys []string) error {
		r := wire.NewReader(page.Value)
		for r.More() {
			key, changes := r.Text(), r.Text()
			if i, found := slices.BinarySearch(keys, key); found {
				waiting, work = append(waiting, keys[i]), append(work, changes)
			}
		}
		return r.Check("a staged page")
	}); err != nil {
		return err
	}
	c.Applied++
	return applyPage(c, waiting, work, (*keyrecord.Key).MarkReached)
}

// applyKeyedPages is ApplyNext for an interleaved batch.
func applyKeyedPages(c *catalog.Commit, sizes Sizes) error {
	var keys, work []string
	var reached string
	pages := 0
	for page, err := range c.From.Scan(store.Staged, keyedPrefix, keyedPrefix+string(c.From.AppliedKey)) {
		if err != nil {
			return err
		}
		pageKeys, pageWork, err := decodePage(page.Value)
		if err != nil {
			return err
		}
		keys, work, reached = append(keys, pageKeys...), append(work, pageWork...), page.Name[len(keyedPrefix):]
		c.Write(store.Staged, page.Name, page.Value, "")
		pages++
		if pages == sizes.KeyedPages {
			break
		}
	}
	if uint64(pages) != min(c.Staged, uint64(sizes.KeyedPages)) {
		return fmt.Errorf("%w: a staged page is missing", store.ErrDamaged)
	}
	c.Applied, c.Staged = c.Applied+1, c.Staged-uint64(pages)
	if c.Pending != catalog.NoWork {
		if err := applyPage(c, keys, work, func(*keyrecord.Key) {}); err != nil {
			return err
		}
	}
	if c.Staged == 0 {
		c.Applied, c.Pending, c.Interleaved, reached = 0, catalog.NoWork, catalog.Interleaved{}, ""
	}
	setAppliedKey(c, reached)
	return nil
}
