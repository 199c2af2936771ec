// Package changelog writes and reads a dimension's log of batches. The log holds no key and no value.
//
// A batch has one or more records, named by the batch's number and a part. Part 0 starts with the header. The rest of
// a record lists either touched keys or erased keys, by their ids:
//
//	batch 7, part 0   upsert, recorded 10:00:01, tag "crm"   key 12 since 1 March, key 40 unchanged
//	batch 8, part 0   snapshot, recorded 10:00:05
//	batch 8, part 1                                          key 1 since 1 June, key 2 since 1 June, ...
//	batch 9, part 0   erase, recorded 10:02:00
//	batch 9, part 1                                          key 12, with its version ids
package changelog

import (
	"crypto/sha256"
	"encoding/binary"

	"github.com/scd/scd/engine/change"
	"github.com/scd/scd/engine/schema"
	"github.com/scd/scd/engine/store"
	"github.com/scd/scd/internal/wire"
)

// A Header describes a batch.
type Header struct {
	Kind        change.Kind
	RecordedAt  schema.Time
	Tag, Caller string
	Changes     int
	Earliest    schema.Time // among its changes, or Forever
	Reverted    uint64      // the batch that reverted this one, or 0
	// A revert counts the batches that it retracted, and names up to NamedReverts of them. Format 1 has neither.
	RevertsCount int
	Reverts      []uint64
}

// NamedReverts keeps a revert's header small.
const NamedReverts = 20

// An Erasure holds some of an erased key's timeline.Traces. A long history takes several.
type Erasure struct {
	Key                   uint64
	Anchor                string
	AnchorFrom            schema.Time
	VersionIDs, FormerIDs []string
	// Expired is set once the ids have left the log. Only Key is left then.
	Expired bool
}

// The forms of a record. The numbers are part of the storage format.
const (
	touchesForm = iota
	ErasuresForm
	// ExpiredErasuresForm is ErasuresForm without any version id.
	ExpiredErasuresForm

	// Touches share the header's record only if they are few, so that headers are cheap to read.
	touchesWithHeader = 128
	touchesInPart     = 8192
)

// Name returns the name of a batch's part.
func Name(batch, part uint64) string {
	return string(binary.BigEndian.AppendUint32(binary.BigEndian.AppendUint64(make([]byte, 0, 12), batch), uint32(part)))
}

func tagPrefix(tag string) string {
	sum := sha256.Sum256([]byte(tag))
	return string(sum[:16])
}

// Append appends the header after its length.
func (h *Header) Append(b []byte) []byte {
	fields := wire.AppendString(wire.AppendInt(append(make([]byte, 0, 48), byte(h.Kind)), int64(h.RecordedAt)), h.Tag)
	fields = wire.AppendInt(wire.AppendUint(fields, uint64(h.Changes)), int64(h.RecordedAt-h.Earliest))
	fields = wire.AppendString(wire.AppendUint(fields, h.Reverted), h.Caller)
	if h.RevertsCount > 0 {
		fields = wire.AppendUint(fields, uint64(h.RevertsCount))
		for _, batch := range h.Reverts {
			fields = wire.AppendUint(fields, batch)
		}
	}
	return wire.AppendString(b, fields)
}

// DecodeHeader returns the header in a batch's first record, and the rest of the record.
func DecodeHeader(record string) (h Header, rest string, err error) {
	whole := wire.NewReader(record)
	r := wire.NewReader(whole.Text())
	h.Kind, h.RecordedAt, h.Tag, h.Changes = change.Kind(r.Byte()), schema.Time(r.Int()), r.Text(), int(r.Uint())
	h.Earliest, h.Reverted, h.Caller = h.RecordedAt-schema.Time(r.Int()), r.Uint(), r.Text()
	if r.More() {
		h.RevertsCount = int(r.Uint())
	}
	for r.More() {
		h.Reverts = append(h.Reverts, r.Uint())
	}
	return h, whole.Rest(), r.Check("the log")
}

func appendTouches(b []byte, touches []change.Touch) []byte {
	b = append(b, touchesForm)
	var previous schema.Time
	for _, t := range touches {
		if t.Since == schema.Forever {
			b = wire.AppendUint(b, t.Key<<1)
			continue
		}
		b = wire.AppendInt(wire.AppendUint(b, t.Key<<1|1), int64(t.Since-previous))
		previous = t.Since
	}
	return b
}

// A Part is one record of the log, decoded. Only part 0 has a Header.
type Part struct {
	Batch, Number uint64
	Header        Header
	Touches       []change.Touch
	Erasures      []Erasure
}

// Decode replaces the part, and reuses its list of touches.
func (p *Part) Decode(record store.Record) (err error) {
	name := []byte(record.Name)
	*p = Part{
		Batch: binary.BigEndian.Uint64(name), Number: uint64(binary.BigEndian.Uint32(name[8:])), Touches: p.Touches[:0],
	}
	rest := record.Value[1:]
	if p.Number == 0 {
		p.Header, rest, err = DecodeHeader(record.Value)
		if err != nil {
			return err
		}
	}
	r := wire.NewReader(rest)
	form := r.Byte()
	for since := schema.Time(0); form == touchesForm && r.More(); {
		tagged := r.Uint()
		t := change.Touch{Key: tagged >> 1, Since: schema.Forever}
		if tagged&1 != 0 {
			since += schema.Time(r.Int())
			t.Since = since
		}
		p.Touches = append(p.Touches, t)
	}
	for r.More() {
		e := Erasure{Key: r.Uint(), Anchor: r.Text(), AnchorFrom: schema.Time(r.Int()), Expired: form == ExpiredErasuresForm}
		for _, ids := range []*[]string{&e.VersionIDs, &e.FormerIDs} {
			for n := r.Uint(); n > 0 && r.More(); n-- {
				*ids = append(*ids, r.Text())
			}
		}
		p.Erasures = append(p.Erasures, e)
	}
	return r.Check("the log")
}
