package continuous

import (
	"context"
	"errors"
	"iter"

	"github.com/scd/scd/engine/store"
	"github.com/scd/scd/internal/spill"
	"github.com/scd/scd/internal/wire"
)

// A baseReader reads the records of a base in order.
type baseReader struct {
	nextPart func() (*object, error, bool)
	rest     wire.Reader
	// The record at hand, and its sort key, which is empty after the last. commit is that of its part.
	record store.Write
	key    []byte
	commit uint64
}

func (r *baseReader) advance() error {
	for !r.rest.More() {
		part, err, more := r.nextPart()
		if err != nil || !more {
			r.key = nil
			return err
		}
		r.rest, r.commit = wire.NewReader(part.body), part.Commit
	}
	p := store.ReadPatch(&r.rest)
	value, err := p.Apply("")
	r.record, r.key = store.Write{Space: p.Space, Name: p.Name, Value: value}, appendSortKey(r.key[:0], &p)
	return errors.Join(err, r.rest.Err())
}

// A merger walks a base and the sorted patches side by side. A part covers the names up to its last record, and the
// last part covers the rest. So a record that the base lacks was absent as of the part with the next record.
type merger struct {
	base  baseReader
	visit func(store.Write) error
	until uint64 // the last commit that counts
	// The record that is being patched, its sort key, and the commit up to which its patches are in the base.
	record store.Write
	key    string
	since  uint64
}

func (im *Image) merge(ctx context.Context, visit func(store.Write) error) error {
	c := im.chain
	parts := c.parts
	parts.last = c.Segment.Base.Parts
	nextPart, stop := iter.Pull2(im.backup.target.openAll(ctx, c.id.part, 1, parts, c.Key))
	defer stop()
	m := merger{base: baseReader{nextPart: nextPart}, visit: visit, until: im.End.Commit}
	if err := m.base.advance(); err != nil {
		return err
	}
	for pair, err := range im.patches.All() {
		if err == nil && pair.Key != m.key {
			err = m.moveTo(pair.Key)
		}
		if err == nil {
			err = m.apply(pair)
		}
		if err != nil {
			return err
		}
	}
	return m.moveTo("")
}

// moveTo passes on the records before a sort key, or all that are left if it is empty.
func (m *merger) moveTo(key string) error {
	if m.record.Value != "" {
		if err := m.visit(m.record); err != nil {
			return err
		}
	}
	for len(m.base.key) > 0 && (key == "" || string(m.base.key) < key) {
		if err := m.visit(m.base.record); err != nil {
			return err
		} else if err := m.base.advance(); err != nil {
			return err
		}
	}
	m.record, m.key, m.since = store.Write{}, key, m.base.commit
	if key == "" || string(m.base.key) != key {
		return nil
	}
	m.record = m.base.record
	return m.base.advance()
}

func (m *merger) apply(pair spill.Pair) (err error) {
	r := wire.NewReader(pair.Value)
	if commit := r.Ordered(); commit > m.since && commit <= m.until {
		p := store.ReadPatch(&r)
		m.record.Space, m.record.Name = p.Space, p.Name
		m.record.Value, err = p.Apply(m.record.Value)
	}
	return err
}
