package continuous

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/scd/scd/internal/objectstore"
)

// A Backup is what a target held when it was listed.
type Backup struct {
	target Target
	// chains are those that are restorable or damaged, from the oldest.
	chains   []*chain
	erasures []objectstore.Object
}

// Open lists a target. It needs no secret.
func Open(ctx context.Context, t Target) (*Backup, error) {
	ids, err := t.chainIDs(ctx)
	if err != nil {
		return nil, err
	}
	b := &Backup{target: t}
	for _, id := range ids {
		c, err := t.describe(ctx, id)
		if err != nil {
			return nil, err
		} else if c.Segment.isRestorable() || c.damage != nil {
			b.chains = append(b.chains, c)
		}
		if c.Segment.isComplete() && b.find(c.Segment.Parent.Chain) == nil { // it has none, or that has expired
			c.Segment.Since = c.Segment.Base.Time
		}
	}
	if len(b.chains) == 0 {
		return nil, fmt.Errorf("%s holds no backup", t.Location)
	}
	b.erasures, err = t.listErasures(ctx)
	return b, err
}

// erasureSeries goes on to the latest object that any chain knows of, even if that is missing.
func (b *Backup) erasureSeries() series {
	s := b.target.seriesIn(b.erasures, erasuresFolder)
	for _, c := range b.chains {
		s.last = max(s.last, c.Segment.Erasures)
	}
	return s
}

// find returns nil if there is no such chain.
func (b *Backup) find(id chainID) *chain {
	if i := slices.IndexFunc(b.chains, func(c *chain) bool { return c.id == id }); i >= 0 {
		return b.chains[i]
	}
	return nil
}

// A Span is the moments that one chain can be restored to.
type Span struct {
	Chain string
	// From and To are zero if the chain is too damaged to tell.
	From, To time.Time
	Bytes    int64
	// IsDamaged is as much as a listing shows.
	IsDamaged bool
}

// Spans returns them from the oldest.
func (b *Backup) Spans() (spans []Span) {
	for _, c := range b.chains {
		isWhole := c.isWhole() && b.target.hasErasures(b.erasures, c.Segment.ErasuresBefore, b.erasureSeries().last)
		size := c.parts.bytes + c.segments.bytes
		spans = append(spans, Span{string(c.id), c.Segment.Since, c.Segment.Until, size, !isWhole})
	}
	return spans
}

// A Choice says what to restore. The zero value is the latest moment.
type Choice struct {
	At    time.Time
	Chain string
}

// CheckLatest returns an error if it is not clear which moment is the latest.
func (b *Backup) CheckLatest() error {
	_, err := b.choose(Choice{})
	return err
}

// choose refuses a moment that the backup lacks, or has twice.
func (b *Backup) choose(choice Choice) (*chain, error) {
	chains := b.chains
	if choice.Chain != "" {
		chains = []*chain{b.find(chainID(choice.Chain))}
		if chains[0] == nil {
			return nil, fmt.Errorf("the backup has no chain %q: --list shows those that it has", choice.Chain)
		}
	}
	begun := slices.DeleteFunc(slices.Clone(chains), func(c *chain) bool {
		return !choice.At.IsZero() && !c.hasBegunBy(choice.At, b.before(c))
	})
	if len(begun) == 0 {
		return nil, fmt.Errorf("the earliest moment that can be restored is %s", format(chains[0].Segment.Since))
	}
	c := begun[len(begun)-1]
	if !c.Segment.isRestorable() {
		return nil, b.withLastMoment(c.damage, c, time.Time{})
	}
	for _, other := range begun[:len(begun)-1] {
		// One server writes to two chains only while the new one replaces the old.
		overlaps := other.Segment.Until.After(c.Segment.Since) && other.id != c.Segment.Replaces
		if overlaps || (other.Store != "" && other.Store != c.Store) {
			return nil, fmt.Errorf("two servers have backed up here at the same time: choose --chain %s, which ends at %s, "+
				"or --chain %s, which ends at %s", other.id, format(other.Segment.Until), c.id, format(c.Segment.Until))
		}
	}
	if next := chains[slices.Index(chains, c)+1:]; len(next) > 0 && c.damage == nil && choice.At.After(c.Segment.Until) {
		return nil, fmt.Errorf("the backup has a gap from %s to %s, in which the server or the target was down: "+
			"give --at one of those times", format(c.Segment.Until), format(next[0].Segment.Since))
	}
	return c, nil
}

// lineageOf returns the chains that a restore reads, from the one whose base it takes down to c.
func (b *Backup) lineageOf(c *chain, at time.Time) ([]*chain, error) {
	lineage := []*chain{c}
	for !c.Segment.isComplete() || (!at.IsZero() && at.Before(c.Segment.Base.Time) && !c.Segment.isEarlyFor(at)) {
		p := b.find(c.Segment.Parent.Chain)
		if p == nil || slices.Contains(lineage, p) {
			return nil, b.target.damage(c.Segment.Parent.Chain.folder(), "is missing")
		} else if !p.Segment.isRestorable() {
			return nil, b.withLastMoment(p.damage, p, time.Time{})
		}
		// The child may have begun before its parent's base was complete.
		c, lineage, at = p, slices.Insert(lineage, 0, p), c.Segment.Since
	}
	return lineage, nil
}

// hasBegunBy reports whether a moment is this chain's or a later one's. Most chains begin at Since. Two kinds begin
// right where the chain before them ends: its child, and a chain that is too damaged to say when it began.
func (c *chain) hasBegunBy(at time.Time, before *chain) bool {
	isPastBefore := before == nil || at.After(before.Segment.Until)
	if !c.Segment.isRestorable() {
		return isPastBefore
	}
	isChild := before != nil && before.id == c.Segment.Parent.Chain
	return !at.Before(c.Segment.Since) || c.Segment.isEarlyFor(at) || (isChild && isPastBefore)
}

// before returns the latest restorable chain before one, or nil.
func (b *Backup) before(c *chain) *chain {
	for _, earlier := range slices.Backward(b.chains[:slices.Index(b.chains, c)]) {
		if earlier.Segment.isRestorable() {
			return earlier
		}
	}
	return nil
}

// withLastMoment completes an error of damage in a chain, which is good up to a time, or not at all if that is zero.
func (b *Backup) withLastMoment(err error, c *chain, goodUntil time.Time) error {
	damage, ok := err.(*DamageError) //nolint:errorlint // nothing has wrapped it
	if !ok {
		return err
	}
	if earlier := b.before(c); goodUntil.IsZero() && earlier != nil {
		goodUntil = earlier.Segment.Until
		if c.hasBegunBy(goodUntil, earlier) {
			goodUntil = cmp.Or(c.Segment.Early, c.Segment.Since).Add(-time.Microsecond)
		}
	}
	return &DamageError{damage.Location, damage.Fault, goodUntil}
}
