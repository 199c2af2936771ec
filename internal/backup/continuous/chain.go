package continuous

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/scd/scd/internal/objectstore"
)

// A chain is what a listing and the last segment say of one.
type chain struct {
	id chainID
	// header is that of the last segment that can be read, or zero.
	header
	parts, segments series
	modified        time.Time // when its latest object was written
	expired         bool
	// damage is set if the very last segment cannot be read.
	damage error
}

// isWhole is as much as a listing can tell.
func (c *chain) isWhole() bool {
	hasParts := !c.Segment.isComplete() || c.parts.bytes == c.Segment.Base.Stored
	hasSegments := c.damage == nil && c.segments.bytes-c.segments.lastBytes == c.Segment.Stored
	return c.Segment.isRestorable() && hasParts && hasSegments
}

func (t Target) describe(ctx context.Context, id chainID) (*chain, error) {
	return t.describeUpTo(ctx, id, math.MaxInt)
}

// describeUpTo leaves out later segments. A listing may miss one that is written meanwhile, and show the next.
func (t Target) describeUpTo(ctx context.Context, id chainID, lastSegment int) (*chain, error) {
	listing, err := t.Objects.List(ctx, t.at(id.folder()))
	if err != nil {
		return nil, err
	}
	commits := id.folder() + "/" + commitsFolder
	listing = slices.DeleteFunc(listing, func(o objectstore.Object) bool { return t.numberOf(o, commits) > lastSegment })
	c := &chain{id: id, parts: t.seriesIn(listing, id.folder()+"/"+baseFolder), segments: t.seriesIn(listing, commits)}
	for _, o := range listing {
		c.expired = c.expired || o.Location == t.at(id.folder()+"/"+expiredName)
		c.modified = later(c.modified, o.Modified)
	}
	for n := max(c.segments.last, min(c.parts.count, 1)); n > 0 && !c.expired; n-- {
		o, err := t.get(ctx, id.segment(n))
		if err == nil {
			c.header = o.header
			break
		} else if !isDamage(err) {
			return nil, err
		}
		c.damage = err
	}
	return c, nil
}

func later(a, b time.Time) time.Time {
	if b.After(a) {
		return b
	}
	return a
}

// newest returns the latest chain that is restorable or damaged, or nil.
func (t Target) newest(ctx context.Context, ids []chainID) (*chain, error) {
	for _, id := range slices.Backward(ids) {
		if c, err := t.describe(ctx, id); err != nil || c.Segment.isRestorable() || c.damage != nil {
			return c, err
		}
	}
	return nil, nil //nolint:nilnil // there is none
}

// HasBackup reports whether a restore would find anything.
func (t Target) HasBackup(ctx context.Context) (bool, error) {
	ids, err := t.chainIDs(ctx)
	if err != nil {
		return false, err
	}
	c, err := t.newest(ctx, ids)
	return c != nil, err
}

// remove first marks the chain, so that what a crash leaves of it is not taken for a shorter or a damaged one.
func (t Target) remove(ctx context.Context, id chainID) error {
	mark := t.at(id.folder() + "/" + expiredName)
	listing, err := t.Objects.List(ctx, t.at(id.folder()))
	if err == nil {
		err = t.Objects.Put(ctx, mark, []byte("This chain is being deleted.\n"))
	}
	if err == nil {
		err = t.delete(ctx, listing, func(o objectstore.Object) bool { return o.Location != mark })
	}
	if err == nil {
		err = t.Objects.Delete(ctx, mark)
	}
	if err != nil && !errors.Is(err, context.Canceled) {
		return fmt.Errorf("remove an old chain: %w", err)
	}
	return err
}

func (t Target) delete(ctx context.Context, listing []objectstore.Object, which func(objectstore.Object) bool) error {
	var locations []string
	for _, o := range listing {
		if which(o) {
			locations = append(locations, o.Location)
		}
	}
	return t.Objects.Delete(ctx, locations...)
}
