package engine

import (
	"context"
	"time"

	"github.com/scd/scd/engine/internal/catalog"
	"github.com/scd/scd/engine/schema"
	"github.com/scd/scd/engine/store"
)

// expireRequestIDs forgets the answers that are older than Options.KeepRequestIDs, and returns how long it is until it
// is next due. They are named by a hash, so a pass reads them all. Sixteen passes in a lifetime bound that work.
func (e *Engine) expireRequestIDs(ctx context.Context) (wait time.Duration, err error) {
	keep := e.options.KeepRequestIDs
	if keep == 0 {
		return idleWait, nil
	}
	now, pause := e.now(), schema.Time(keep.Microseconds()/16)
	if now >= e.requestIDsExpired+pause {
		before := now - schema.Time(keep.Microseconds())
		forget := func(c *catalog.Commit, record store.Record) error {
			a, err := decodeReceipt(record.Value)
			if err == nil && a.RecordedAt < before {
				c.Write(store.Requests, record.Name, record.Value, "")
			}
			return err
		}
		// A dimension that has been quiet since before the last pass's limit has none left.
		lastBefore := e.requestIDsExpired - schema.Time(keep.Microseconds())
		mayHaveAny := func(d *catalog.Dimension) bool { return !d.Schema.IsDerived() && d.Clock >= lastBefore }
		if err := e.forDimensions(ctx, mayHaveAny, func(name string) error {
			return (&retentionPass{Engine: e, ctx: ctx, name: name}).each(store.Requests, forget)
		}); err != nil {
			return idleWait, err
		}
		e.requestIDsExpired = now
	}
	return min(time.Duration(e.requestIDsExpired+pause-now)*time.Microsecond, idleWait), nil
}
