package engine

import (
	"encoding/binary"

	"github.com/scd/scd/engine/schema"
	"github.com/scd/scd/engine/store"
	"github.com/scd/scd/internal/wire"
)

// The log has a record for each batch, named by its number and a part. Part 0 starts with
// the batch's header, and a sweep adds a part for each page. The rest is touches. The log
// holds no key and no value.

type batchKind byte

const (
	upsertBatch batchKind = iota
	snapshotBatch
	truncateBatch
)

type batchHeader struct {
	kind       batchKind
	recordedAt schema.Time
	tag        string
}

// A Touch says that a key's versions may have changed from some time on.
type Touch struct {
	// Key is the key's id. Ids count up from 1 in order of arrival, and are never used again.
	Key uint64
	// Since is the earliest time affected. Versions that end before it are as they were,
	// and no version that starts before it has gone. It is schema.Forever if none changed.
	Since schema.Time
}

func logName(batch, part uint64) string {
	return string(binary.BigEndian.AppendUint32(binary.BigEndian.AppendUint64(make([]byte, 0, 12), batch), uint32(part)))
}

// log writes a part of a batch's record. header is nil after part 0.
func (c *commit) log(batch, part uint64, header *batchHeader, touches []Touch) {
	h := make([]byte, 0, 32)
	if header != nil {
		h = wire.AppendString(wire.AppendInt(append(h, byte(header.kind)), int64(header.recordedAt)), header.tag)
	}
	b := wire.AppendString(make([]byte, 0, 32+10*len(touches)), h)
	var previous schema.Time
	for _, t := range touches {
		if t.Since == schema.Forever {
			b = wire.AppendUint(b, t.Key<<1)
			continue
		}
		b = wire.AppendInt(wire.AppendUint(b, t.Key<<1|1), int64(t.Since-previous))
		previous = t.Since
	}
	c.write(store.Log, logName(batch, part), "", string(b))
}

// appendChanged appends the touches of a log record that changed a version.
func appendChanged(touches []Touch, record string) ([]Touch, error) {
	r := wire.NewReader(record)
	r.Text()
	for since := schema.Time(0); r.More(); {
		if tagged := r.Uint(); tagged&1 != 0 {
			since += schema.Time(r.Int())
			touches = append(touches, Touch{tagged >> 1, since})
		}
	}
	return touches, damaged(&r, "the log")
}

// recordedAt returns when a batch was recorded, or zero if the log has no such batch.
func (d *dimension) recordedAt(batch uint64) (schema.Time, error) {
	record, err := d.get(store.Log, logName(batch, 0))
	if err != nil || record == "" {
		return 0, err
	}
	r := wire.NewReader(record)
	header := wire.NewReader(r.Text())
	header.Byte()
	return schema.Time(header.Int()), damaged(&header, "the log")
}
