package timeline

import (
	"encoding/binary"
	"fmt"
	"strings"

	"github.com/scd/scd/engine/schema"
	"github.com/scd/scd/internal/wire"
)

// A segment holds the changes past base.at, up to and including end.
type segment struct {
	base    state
	changes []Change
	end     Position

	rawBase string // base as stored
	stored  Record // a chunk as stored
}

func (s *segment) isHead() bool { return s.end == last }

// The names of a key's records start with one of these:
//
//	c, start of the span open at the chunk's end, end position   the chunk
//	p, end position                                              the chunk's name, less its position
//	l, start of a life                                           the summary of the whole life
//
// Both parts of a chunk's name rise from one chunk to the next. So the first chunk named
// past a time is the one in which the version at that time closes, however long it lasted.
// A life has a record if it ends in a chunk other than the one in which it starts.
const (
	chunkPrefix   = "c"
	pointerPrefix = "p"
	lifePrefix    = "l"
)

func timeName(prefix string, t schema.Time) string {
	return string(wire.AppendOrderedInt([]byte(prefix), int64(t)))
}

const (
	timeNameLength = 1 + 8
	positionLength = 8 + 8 + 8 + 4
)

// positionName returns p as bytes that sort in the dimension's order.
func (m *Model) positionName(p Position) string {
	b := make([]byte, 0, positionLength)
	if m.bySequence {
		b = wire.AppendOrderedInt(binary.BigEndian.AppendUint64(b, p.Sequence), int64(p.Time))
	} else {
		b = binary.BigEndian.AppendUint64(wire.AppendOrderedInt(b, int64(p.Time)), p.Sequence)
	}
	return string(binary.BigEndian.AppendUint32(binary.BigEndian.AppendUint64(b, p.Batch), p.Index))
}

func (m *Model) parsePositionName(name string) (p Position) {
	r := wire.NewReader(name)
	if m.bySequence {
		p.Sequence, p.Time = r.Ordered(), schema.Time(r.OrderedInt())
	} else {
		p.Time, p.Sequence = schema.Time(r.OrderedInt()), r.Ordered()
	}
	p.Batch, p.Index = r.Ordered(), binary.BigEndian.Uint32([]byte(r.Rest()))
	return p
}

// pointerTo returns the record that finds the named chunk by position.
func pointerTo(chunk string) Record {
	return Record{pointerPrefix + chunk[timeNameLength:], chunk[:timeNameLength]}
}

func (t Timeline) head() (*segment, error) { return t.decodeSegment(t.Head, last) }

// seekChunk returns the first chunk whose name is not below name. There must be one.
func (t Timeline) seekChunk(name string) (*segment, error) {
	record, err := t.Archive.Seek(name)
	if err != nil {
		return nil, err
	}
	if !strings.HasPrefix(record.Name, chunkPrefix) || len(record.Name) != timeNameLength+positionLength {
		return nil, errMissingChunk
	}
	seg, err := t.decodeSegment(record.Value, t.Model.parsePositionName(record.Name[timeNameLength:]))
	if err != nil {
		return nil, err
	}
	seg.stored = record
	return seg, nil
}

var errMissingChunk = fmt.Errorf("%w: a chunk is missing", wire.ErrDamaged)

// firstSegment returns the key's oldest segment.
func (t Timeline) firstSegment(head *segment) (*segment, error) {
	if head.base.at == t.start() {
		return head, nil
	}
	seg, err := t.seekChunk(chunkPrefix)
	if err == nil && seg.base.at != t.start() {
		return nil, errMissingChunk
	}
	return seg, err
}

// segmentAt returns the segment in which a change at p belongs.
func (t Timeline) segmentAt(head *segment, p Position) (*segment, error) {
	m := t.Model
	if m.compare(p, head.base.at) > 0 {
		return head, nil
	}
	pointer, err := t.Archive.Seek(pointerPrefix + m.positionName(p))
	if err != nil {
		return nil, err
	}
	seg, err := t.seekChunk(pointer.Value + strings.TrimPrefix(pointer.Name, pointerPrefix))
	if err == nil && (m.compare(p, seg.base.at) <= 0 || m.compare(p, seg.end) > 0) {
		return nil, errMissingChunk
	}
	return seg, err
}

// segmentClosing returns the segment in which the span that covers at closes. head is nil if it is not decoded yet.
func (t Timeline) segmentClosing(head *segment, at schema.Time) (*segment, error) {
	switch inHead := spanStartOf(t.Head) <= at; {
	case inHead && head == nil:
		return t.head()
	case inHead:
		return head, nil
	}
	seg, err := t.seekChunk(timeName(chunkPrefix, at+1))
	if err == nil && seg.base.span.from > at {
		return nil, errMissingChunk
	}
	return seg, err
}

// segmentAfter returns the segment that follows a chunk.
func (t Timeline) segmentAfter(head, chunk *segment) (*segment, error) {
	if chunk.end == head.base.at {
		return head, nil
	}
	seg, err := t.seekChunk(chunk.stored.Name + "\x00")
	if err == nil && seg.base.at != chunk.end {
		return nil, errMissingChunk
	}
	return seg, err
}

// lifeRecord returns the record of the life that started at from. There must be one.
func (t Timeline) lifeRecord(from schema.Time) (Record, error) {
	name := timeName(lifePrefix, from)
	record, err := t.Archive.Seek(name)
	if err == nil && record.Name != name {
		err = fmt.Errorf("%w: the summary of a life is missing", wire.ErrDamaged)
	}
	return record, err
}
