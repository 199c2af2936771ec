package changelog

import (
	"context"
	"slices"

	"github.com/scd/scd/engine/change"
	"github.com/scd/scd/engine/internal/catalog"
	"github.com/scd/scd/engine/schema"
	"github.com/scd/scd/engine/store"
	"github.com/scd/scd/internal/wire"
)

// AddBatch numbers and logs a batch for the caller that ctx names, and sets its RecordedAt.
func AddBatch(ctx context.Context, c *catalog.Commit, h *Header, now schema.Time) {
	c.Batch++
	h.RecordedAt, h.Caller = c.NextTime(now), CallerOf(ctx)
	Write(c, c.Batch, h, nil)
}

// Write writes a batch's header and touches.
func Write(c *catalog.Commit, batch uint64, h *Header, touches []change.Touch) {
	if h.Kind.Feeds() {
		c.FedAt = max(c.FedAt, h.RecordedAt)
	}
	if h.Tag != "" {
		c.Write(store.Tags, tagPrefix(h.Tag)+wire.Ordered(batch), "", "+")
	}
	part := uint64(0)
	if len(touches) > touchesWithHeader {
		for some := range slices.Chunk(touches, touchesInPart) {
			part++
			WritePart(c, batch, part, some)
		}
		touches = nil
	}
	c.Write(store.Log, Name(batch, 0), "", string(appendTouches(h.Append(make([]byte, 0, 48+10*len(touches))), touches)))
}

// WritePart writes further touches of a batch.
func WritePart(c *catalog.Commit, batch, part uint64, touches []change.Touch) {
	c.Write(store.Log, Name(batch, part), "", string(appendTouches(make([]byte, 1, 2+10*len(touches)), touches)))
}

// WriteErasures writes the parts of a batch that erased keys, numbered from first, and returns how many there are.
func WriteErasures(c *catalog.Commit, batch, first uint64, form byte, erasures []Erasure) (parts uint64) {
	for ; len(erasures) > 0; parts++ {
		b := []byte{0, form}
		for ; len(erasures) > 0 && len(b) < 64<<10; erasures = erasures[1:] {
			e := &erasures[0]
			b = wire.AppendInt(wire.AppendString(wire.AppendUint(b, e.Key), e.Anchor), int64(e.AnchorFrom))
			for _, ids := range [][]string{e.VersionIDs, e.FormerIDs} {
				b = wire.AppendUint(b, uint64(len(ids)))
				for _, id := range ids {
					b = wire.AppendString(b, id)
				}
			}
		}
		c.Write(store.Log, Name(batch, first+parts), "", string(b))
	}
	return parts
}
