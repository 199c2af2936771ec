package staging

import (
	"github.com/scd/scd/engine/internal/catalog"
	"github.com/scd/scd/engine/schema"
	"github.com/scd/scd/engine/store"
	"github.com/scd/scd/internal/wire"
)

// A refresh must become visible whole, so readers wait while its pages are applied. To keep that short, the pages hold
// finished writes, and not work. They are one commit, cut into pieces.

// writeOverhead keeps a commit of small records to some 30,000 of them, which MongoDB takes in one transaction.
const writeOverhead = 128

// AddWrites stages what c has gathered, once that is too much for one commit. c itself is never sent.
func (s *Writer) AddWrites(c *catalog.Commit) error {
	for _, w := range c.Writes[s.weighed:] {
		s.gathered += len(w.Name) + len(w.Was) + len(w.Value) + writeOverhead
	}
	s.weighed = len(c.Writes)
	if s.gathered < WeightPerByte*s.sizes.PageBytes {
		return nil
	}
	var work []byte
	for _, w := range c.Writes {
		work = append(wire.AppendString(append(work[:0], byte(w.Table)), w.Was), w.Value...)
		if err := s.Add(schema.Key(w.Name), work, 0); err != nil {
			return err
		}
	}
	c.Writes, s.weighed, s.gathered = c.Writes[:0], 0, 0
	return nil
}

// AcceptWrites takes over the record of c and the writes that are not staged. The caller then sends the commit.
// If erases is set, a purge is to follow.
func (s *Writer) AcceptWrites(c *catalog.Commit, erases bool) {
	s.closePage()
	c.Revision, c.Staged, c.Pending = s.Revision, s.Staged, catalog.NoWork
	switch {
	case erases && c.Staged > 0:
		c.Pending = catalog.ApplyErasingWrites
	case erases:
		c.Pending = catalog.PurgeKeys
	case c.Staged > 0:
		c.Pending = catalog.ApplyWrites
	}
	s.Record, s.Writes = c.Record, append(c.Writes, s.Writes...)
}

// applyWrites applies a page of AddWrites.
func applyWrites(c *catalog.Commit, names, work []string) {
	for i, name := range names {
		r := wire.NewReader(work[i])
		table, was := store.Table(r.Byte()), r.Text()
		c.Write(table, name, was, r.Rest())
	}
}
