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

// ErrCutEnded reports that an erasure has overtaken a cut. A new one is needed.
var ErrCutEnded = store.ErrConflict

// A Cut is a dimension at one moment between two batches, for copying elsewhere. Writers do
// not wait for it. It is for one goroutine, and must be closed.
type Cut struct {
	d    *dimension
	lane *lane
	// Dimension tells the dimension from any other that has had its name.
	Dimension string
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

const cursorFormat = "%016x-%d-%d-%d"

// tryCut reports a conflict while a batch is half applied.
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
	} else if d.pending != noWork {
		return nil, store.ErrConflict
	}
	h, err := d.header(d.batch)
	if err != nil {
		return nil, err
	}
	c := &Cut{d, e.lane(d), fmt.Sprintf("%016x", d.id), d.schema, fmt.Sprintf(cursorFormat, d.id, d.batch, int64(h.recordedAt), d.keys), d.keys}
	c.lane.cuts.Add(1)
	return c, nil
}

// Close lets the store forget the moment.
func (c *Cut) Close() {
	c.lane.cuts.Add(-1)
	c.d.view.Close()
}

// Changes are what differs between an earlier cut and a later one.
type Changes struct {
	// Full is set if anything may differ: history has been derived again, or the log does not
	// have the earlier cut. Nothing else is then set.
	Full bool
	// Altered is set if fields have been added, renamed, moved or widened.
	Altered bool
	// Touches has the keys whose versions changed, once each and in order of id.
	Touches  []Touch
	Erasures []Erasure
}

// An Erasure is a key that is gone. It is not among the touches.
type Erasure struct {
	Key uint64
	// Held is false if the earlier cut had no version of the key.
	Held bool
	// VersionID is that of one such version, and of no other key's. It is empty if none is known.
	VersionID string
}

// Changed compares the cut with the earlier one that had a cursor.
func (c *Cut) Changed(cursor string) (changes Changes, err error) {
	var id, batch, keys uint64
	var recordedAt schema.Time
	_, malformed := fmt.Sscanf(cursor, cursorFormat, &id, &batch, &recordedAt, &keys)
	if follows, err := c.d.follows(batch, recordedAt); malformed != nil || id != c.d.id || !follows || err != nil {
		return Changes{Full: true}, err
	}
	var erasures []erasure
	distinct := 0
	for part, err := range c.d.readLog(batch+1, 0) {
		if err != nil || part.header.kind == KindRederive {
			return Changes{Full: true}, err
		}
		changes.Altered = changes.Altered || part.header.kind == KindAlter
		changes.Touches = append(changes.Touches, slices.DeleteFunc(part.touches, func(t Touch) bool { return t.Since == schema.Forever })...)
		for _, e := range part.erasures {
			if n := len(erasures); n == 0 || erasures[n-1].key != e.key {
				e.versionIDs, e.formerIDs = slices.Clone(e.versionIDs[:min(1, len(e.versionIDs))]), nil
				erasures = append(erasures, e)
			}
		}
		// Memory follows the number of keys, not the length of the log.
		if len(changes.Touches) > 2*distinct+keysAtOnce {
			changes.Touches = earliest(changes.Touches)
			distinct = len(changes.Touches)
		}
	}
	changes.Touches = earliest(changes.Touches)
	changes.addErasures(erasures, keys)
	return changes, nil
}

func earliest(touches []Touch) []Touch {
	slices.SortFunc(touches, func(a, b Touch) int { return cmp.Or(cmp.Compare(a.Key, b.Key), cmp.Compare(a.Since, b.Since)) })
	return slices.CompactFunc(touches, func(a, b Touch) bool { return a.Key == b.Key })
}

// addErasures takes the erased keys out of the touches. The earlier cut had ids up to keys.
func (c *Changes) addErasures(erasures []erasure, keys uint64) {
	for _, e := range erasures {
		since := schema.Forever
		if i, ok := slices.BinarySearchFunc(c.Touches, e.key, func(t Touch, key uint64) int { return cmp.Compare(t.Key, key) }); ok {
			since, c.Touches[i].Since = c.Touches[i].Since, schema.Forever
		}
		gone := Erasure{Key: e.key, Held: e.key <= keys && (len(e.versionIDs) > 0 || since != schema.Forever)}
		if e.anchorFrom < since {
			gone.VersionID = e.anchor
		}
		c.Erasures = append(c.Erasures, gone)
	}
	c.Touches = slices.DeleteFunc(c.Touches, func(t Touch) bool { return t.Since == schema.Forever })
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
	for some := range slices.Chunk(touches, keysAtOnce) {
		keys, err := c.d.keysOf(some)
		if err == nil {
			err = c.d.eachKey(keys, func(i int, k *keyRecord) error { return k.visit(some[i], visitor) })
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// VisitRange reads the whole history of the keys with ids from first to last.
func (c *Cut) VisitRange(first, last uint64, visitor Visitor) error {
	for last = min(last, c.Keys); first <= last; first += keysAtOnce {
		// The scan ends before the visits, which may wait on a network.
		ids, keys, err := c.d.keysBetween(first, min(last, first+keysAtOnce-1))
		if err == nil {
			err = c.d.eachKey(keys, func(i int, k *keyRecord) error { return k.visit(Touch{ids[i], schema.MinTime}, visitor) })
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (d *dimension) keysBetween(first, last uint64) (ids []uint64, keys []string, err error) {
	for record, err := range d.view.Scan(d.ctx, d.space(store.Keys), "", wire.Ordered(first)) {
		if err != nil || record.Name > wire.Ordered(last) {
			return ids, keys, err
		}
		id := wire.NewReader(record.Name)
		ids, keys = append(ids, id.Ordered()), append(keys, record.Value)
	}
	return ids, keys, nil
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
	parts, err := k.parts()
	if err != nil {
		return err
	}
	return visitor.Key(parts, touch.Since)
}
