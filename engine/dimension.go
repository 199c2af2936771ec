package engine

import (
	"context"
	"encoding/json"
	"fmt"
	"strings"

	"github.com/scd/scd/engine/schema"
	"github.com/scd/scd/engine/store"
	"github.com/scd/scd/engine/timeline"
	"github.com/scd/scd/internal/quote"
	"github.com/scd/scd/internal/wire"
)

var catalog = store.Space{Table: store.Catalog}

// counters are a dimension's record in the catalog, and the guard of its commits.
type counters struct {
	id         uint64 // random, so a dimension that is dropped and defined again is another
	revision   uint64 // counts commits
	definition uint64 // the number of the definition in force
	batch      uint64 // the number of the latest batch
	keys       uint64 // the latest key id
	sweeps     uint64
	clock      schema.Time // the latest stamp or recorded_at
	// The staged pages are those from applied up to staged. If accepted is set they belong
	// to the latest batch, a sweep; otherwise to one that was refused or cut short.
	applied, staged uint64
	accepted        bool
}

func (c *counters) encode() string {
	b := append(make([]byte, 0, 96), wire.Ordered(c.id)...)
	for _, n := range []uint64{c.revision, c.definition, c.batch, c.keys, c.sweeps, c.applied, c.staged} {
		b = wire.AppendUint(b, n)
	}
	return string(appendBool(wire.AppendInt(b, int64(c.clock)), c.accepted))
}

func (c *counters) decode(record string) error {
	r := wire.NewReader(record)
	c.id = r.Ordered()
	c.revision, c.definition, c.batch, c.keys, c.sweeps = r.Uint(), r.Uint(), r.Uint(), r.Uint(), r.Uint()
	c.applied, c.staged, c.clock, c.accepted = r.Uint(), r.Uint(), schema.Time(r.Int()), r.Byte() != 0
	return damaged(&r, "the catalog")
}

func appendBool(b []byte, set bool) []byte {
	if set {
		return append(b, 1)
	}
	return append(b, 0)
}

func damaged(r *wire.Reader, where string) error {
	if err := r.Err(); err != nil {
		return fmt.Errorf("%w in %s", err, where)
	}
	return nil
}

// A shape is the part of a dimension that rarely changes. It is cached, and checked against
// the counters on every use.
type shape struct {
	definitionNumber uint64
	schema           *schema.Schema
	sweepList        []timeline.Sweep // in order of arrival
	model            *timeline.Model
	// previous lacks the latest sweep: it is the model of keys which that has yet to reach.
	previous *timeline.Model
}

// A dimension is one dimension as a view sees it. It serves one request.
type dimension struct {
	counters
	*shape
	ctx    context.Context //nolint:containedctx // timeline reads through an interface that has none
	view   store.View
	record string // the counters as read
	// reached is the last key to which an accepted sweep has been applied.
	reached schema.Key
}

func (e *Engine) load(ctx context.Context, view store.View, name string) (*dimension, error) {
	records, err := view.Get(ctx, catalog, name)
	if err != nil {
		return nil, err
	}
	if records[0] == "" || name == creations {
		return nil, refuse(DimensionNotFound, "there is no dimension %s", quote.Text(name))
	}
	d := &dimension{ctx: ctx, view: view, record: records[0]}
	if err := d.decode(d.record); err != nil {
		return nil, err
	}
	cached, _ := e.shapes.Load(d.id)
	if s, ok := cached.(*shape); ok && s.definitionNumber == d.definition && uint64(len(s.sweepList)) == d.sweeps {
		d.shape = s
	} else {
		if d.shape, err = d.loadShape(); err != nil {
			return nil, err
		}
		e.shapes.Store(d.id, d.shape)
	}
	if d.accepted {
		reached, err := d.get(store.Staged, reachedName)
		d.reached = schema.Key(reached)
		return d, err
	}
	return d, nil
}

func (d *dimension) loadShape() (*shape, error) {
	stored, err := d.get(store.Definitions, wire.Ordered(d.definition))
	if err != nil {
		return nil, err
	}
	var definition schema.Definition
	if err := json.Unmarshal([]byte(stored), &definition); err != nil {
		return nil, fmt.Errorf("%w: the definition: %w", store.ErrDamaged, err)
	}
	s := &shape{definitionNumber: d.definition}
	if s.schema, err = schema.Compile(definition); err != nil {
		return nil, err
	}
	for record, err := range d.view.Scan(d.ctx, d.space(store.Sweeps), "", "") {
		if err != nil {
			return nil, err
		}
		sweep, err := decodeSweep(record.Value)
		if err != nil {
			return nil, err
		}
		s.sweepList = append(s.sweepList, sweep)
	}
	if uint64(len(s.sweepList)) != d.sweeps {
		return nil, fmt.Errorf("%w: a snapshot or truncate is missing", store.ErrDamaged)
	}
	s.model = timeline.NewModel(s.schema, s.sweepList)
	s.previous = timeline.NewModel(s.schema, s.sweepList[:max(0, len(s.sweepList)-1)])
	return s, nil
}

func (d *dimension) space(table store.Table) store.Space {
	return store.Space{Dimension: d.id, Table: table}
}

func (d *dimension) get(table store.Table, name string) (string, error) {
	values, err := d.view.Get(d.ctx, d.space(table), name)
	if err != nil {
		return "", err
	}
	return values[0], nil
}

// A keyRecord is one key's record in the heads: the key's id, and then its timeline's head.
// Whatever several keys share names a key only by that id, which starts at 1.
type keyRecord struct {
	dimension *dimension
	key       schema.Key
	stored    string // empty for a key that has no changes
	id        uint64
	head      string
}

func (d *dimension) keyRecord(key schema.Key, stored string) *keyRecord {
	r := wire.NewReader(stored)
	return &keyRecord{dimension: d, key: key, stored: stored, id: r.Uint(), head: r.Rest()}
}

// keyRecords reads the records of many keys at once.
func (d *dimension) keyRecords(keys []string) ([]keyRecord, error) {
	stored, err := d.view.Get(d.ctx, d.space(store.Heads), keys...)
	records := make([]keyRecord, len(stored))
	for i := range stored {
		records[i] = *d.keyRecord(schema.Key(keys[i]), stored[i])
	}
	return records, err
}

func (k *keyRecord) timeline() timeline.Timeline {
	d, model := k.dimension, k.dimension.model
	if d.accepted && k.key > d.reached {
		model = d.previous
	}
	return timeline.Timeline{Model: model, Head: k.head, Archive: k}
}

// Seek implements timeline.Archive.
func (k *keyRecord) Seek(name string) (timeline.Record, error) {
	d, prefix := k.dimension, wire.Ordered(k.id)
	for record, err := range d.view.Scan(d.ctx, d.space(store.Chunks), prefix, prefix+name) {
		return timeline.Record{Name: strings.TrimPrefix(record.Name, prefix), Value: record.Value}, err
	}
	return timeline.Record{}, nil
}

// versions yields the key's versions that overlap [from, to).
func (k *keyRecord) versions(from, to schema.Time, yield func(timeline.Version) bool) error {
	if k.stored == "" {
		return nil
	}
	return k.timeline().Versions(k.key, from, to, yield)
}
