package engine

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/scd/scd/engine/schema"
	"github.com/scd/scd/engine/store"
	"github.com/scd/scd/engine/timeline"
	"github.com/scd/scd/internal/wire"
)

// ErrUnknownCursor reports a cursor that is not a place in the dimension's log: it is from
// a dimension since dropped, or from a history that a restored store no longer has.
var ErrUnknownCursor = errors.New("the cursor is not in the dimension's log")

// A Cut is a dimension at one moment between two batches, for copying elsewhere. Writers do
// not wait for it. It is for one goroutine, and must be closed.
type Cut struct {
	d *dimension
	// Schema is the dimension's at that moment.
	Schema *schema.Schema
	// Cursor is the moment's place in the log.
	Cursor string
	// Keys is the highest key id.
	Keys uint64
}

// Cut returns a cut that holds every batch acknowledged so far. Its reads use ctx.
func (e *Engine) Cut(ctx context.Context, name string) (*Cut, error) {
	cut, err := e.tryCut(ctx, name)
	if errors.Is(err, store.ErrConflict) {
		err = e.takeTurn(ctx, name, func(*dimension) error {
			cut, err = e.tryCut(ctx, name)
			return err
		})
	}
	return cut, err
}

// tryCut reports a conflict while a sweep is half applied.
func (e *Engine) tryCut(ctx context.Context, name string) (_ *Cut, err error) {
	view, err := e.store.View(ctx)
	if err != nil {
		return nil, err
	}
	defer func() {
		if err != nil {
			view.Close()
		}
	}()
	d, err := e.load(ctx, view, name)
	if err != nil {
		return nil, err
	} else if d.accepted {
		return nil, store.ErrConflict
	}
	cursor, err := d.cursor(d.batch)
	if err != nil {
		return nil, err
	}
	return &Cut{d: d, Schema: d.schema, Cursor: cursor, Keys: d.keys}, nil
}

// Close lets the store forget the moment.
func (c *Cut) Close() { c.d.view.Close() }

const cursorFormat = "%016x-%d-%d"

// cursor includes recorded_at, which tells a batch from one that took its number after a restore.
func (d *dimension) cursor(batch uint64) (string, error) {
	recordedAt, err := d.recordedAt(batch)
	return fmt.Sprintf(cursorFormat, d.id, batch, recordedAt), err
}

// Changed returns the keys whose versions changed after a cursor, once each and in order of id.
func (c *Cut) Changed(cursor string) ([]Touch, error) {
	d := c.d
	var id, batch uint64
	var recordedAt int64
	if _, err := fmt.Sscanf(cursor, cursorFormat, &id, &batch, &recordedAt); err != nil || batch > d.batch {
		return nil, ErrUnknownCursor
	}
	if ours, err := d.cursor(batch); err != nil {
		return nil, err
	} else if ours != cursor {
		return nil, ErrUnknownCursor
	}
	var touches []Touch
	distinct := 0
	for record, err := range d.view.Scan(d.ctx, d.space(store.Log), "", logName(batch+1, 0)) {
		if err == nil {
			touches, err = appendChanged(touches, record.Value)
		}
		if err != nil {
			return nil, err
		}
		// Memory follows the number of keys, not the length of the log.
		if len(touches) > 2*distinct+keysAtOnce {
			touches = earliest(touches)
			distinct = len(touches)
		}
	}
	return earliest(touches), nil
}

func earliest(touches []Touch) []Touch {
	slices.SortFunc(touches, func(a, b Touch) int { return cmp.Or(cmp.Compare(a.Key, b.Key), cmp.Compare(a.Since, b.Since)) })
	return slices.CompactFunc(touches, func(a, b Touch) bool { return a.Key == b.Key })
}

// A Visitor receives the keys of a Cut.
type Visitor interface {
	// Version is called with each version of a key that ends at or after the touch's Since,
	// oldest first.
	Version(v *timeline.Version) error
	// Key is called after the key's versions, also if there are none.
	Key(parts []schema.Value, since schema.Time) error
}

// Visit reads the touched keys.
func (c *Cut) Visit(touches []Touch, visitor Visitor) error {
	d := c.d
	for some := range slices.Chunk(touches, keysAtOnce) {
		ids := make([]string, len(some))
		for i, t := range some {
			ids[i] = wire.Ordered(t.Key)
		}
		keys, err := d.view.Get(d.ctx, d.space(store.Keys), ids...)
		if err != nil {
			return err
		}
		if err := d.eachKey(keys, func(i int, k *keyRecord) error { return k.visit(some[i], visitor) }); err != nil {
			return err
		}
	}
	return nil
}

// VisitRange reads the whole history of the keys with ids from first to last.
func (c *Cut) VisitRange(first, last uint64, visitor Visitor) error {
	d, last := c.d, min(last, c.Keys)
	var keys []string
	for record, err := range d.view.Scan(d.ctx, d.space(store.Keys), "", wire.Ordered(first)) {
		if err != nil || first > last {
			return err
		}
		if keys = append(keys, record.Value); len(keys) == keysAtOnce || first+uint64(len(keys)) > last {
			if err := d.eachKey(keys, func(i int, k *keyRecord) error { return k.visit(Touch{first + uint64(i), schema.MinTime}, visitor) }); err != nil {
				return err
			}
			first, keys = first+uint64(len(keys)), keys[:0]
		}
	}
	if first <= last {
		return fmt.Errorf("%w: the key with id %d is missing", store.ErrDamaged, last)
	}
	return nil
}

func (k *keyRecord) visit(touch Touch, visitor Visitor) error {
	if k.id != touch.Key {
		return fmt.Errorf("%w: the key with id %d is missing", store.ErrDamaged, touch.Key)
	}
	var refused error
	err := k.versions(touch.Since-1, schema.Forever, func(v timeline.Version) bool {
		refused = visitor.Version(&v)
		return refused == nil
	})
	if err = cmp.Or(err, refused); err != nil {
		return err
	}
	parts, err := k.dimension.schema.DecodeKey(nil, k.key)
	if err != nil {
		return err
	}
	return visitor.Key(parts, touch.Since)
}
