package engine

import (
	"cmp"
	"context"
	"fmt"

	"github.com/scd/scd/engine/change"
	"github.com/scd/scd/engine/internal/catalog"
	"github.com/scd/scd/engine/internal/keyrecord"
	"github.com/scd/scd/engine/refusal"
	"github.com/scd/scd/engine/schema"
	"github.com/scd/scd/engine/timeline"
)

// Current is the time as of which a read finds the current row, and at which every batch is known.
const Current = timeline.Present

const (
	maxLookups     = 1_000_000
	maxAnswerBytes = 256 << 20
)

// A Lookup asks for a key's row as of a time.
type Lookup struct {
	Key  []schema.Literal
	AsOf schema.Time
	// KnownAt, if set, takes the place of the call's in Engine.Lookup.
	KnownAt *schema.Time
}

// A Row is a version that was asked for by its key or its id.
type Row struct {
	// Version is nil where a lookup has found none.
	*timeline.Version
	// Revision is the key's. A read with known_at has none, since a write must not rest on it.
	Revision Revision
}

func (r *Row) setRevision(k *keyrecord.Key, knownAt schema.Time) error {
	if r.Version == nil || knownAt != Current {
		return nil
	}
	revision, err := k.Revision()
	r.Revision = Revision(revision)
	return err
}

// Get returns the version of a key that covers a time. A gap or a deleted version is RowNotFound.
func (e *Engine) Get(
	ctx context.Context, name string, lookup Lookup, knownAt schema.Time, options ...ReadOption,
) (s *schema.Schema, found Row, err error) {
	err = e.withKnown(ctx, name, knownAt, func(d *catalog.Dimension) error {
		k, version, err := find(d, lookup, e.now())
		s, found = d.Schema, Row{Version: version}
		return cmp.Or(err, found.setRevision(k, knownAt))
	}, options...)
	return s, found, err
}

func find(d *catalog.Dimension, lookup Lookup, now schema.Time) (*keyrecord.Key, *timeline.Version, error) {
	key, err := parseKey(d, lookup.Key)
	err = cmp.Or(err, d.CheckAsOf("as_of", lookup.AsOf, now))
	if err != nil {
		return nil, nil, err
	}
	k, err := keyrecord.Get(d, key)
	if err != nil {
		return nil, nil, err
	}
	if found, err := k.AsOf(lookup.AsOf); err != nil || found != nil {
		return k, found, err
	}
	if lookup.AsOf == Current {
		return nil, nil, refusal.New(refusal.RowNotFound, "key %s has no current row", d.Schema.DescribeKey(key))
	}
	return nil, nil, refusal.New(refusal.RowNotFound, "key %s has no row as of %s", d.Schema.DescribeKey(key), lookup.AsOf)
}

// Lookup is Get for many keys at one moment. It returns a Row for each lookup.
func (e *Engine) Lookup(
	ctx context.Context, name string, lookups []Lookup, knownAt schema.Time,
) (s *schema.Schema, found []Row, err error) {
	err = e.lookUp(ctx, name, lookups, knownAt, func(shape *schema.Schema) lookupVisitor {
		s, found = shape, make([]Row, len(lookups))
		return func(i int, k *keyrecord.Key, version *timeline.Version) error {
			found[i].Version = version
			return found[i].setRevision(k, *cmp.Or(lookups[i].KnownAt, &knownAt))
		}
	})
	return s, found, err
}

// LookupEach is Lookup without revisions, for a caller that uses each row while it is still in the processor's cache.
// It calls begin, and then what that returns with each row. It may start again from begin.
func (e *Engine) LookupEach(
	ctx context.Context, name string, lookups []Lookup, knownAt schema.Time,
	begin func(*schema.Schema) func(int, *timeline.Version),
) error {
	return e.lookUp(ctx, name, lookups, knownAt, func(s *schema.Schema) lookupVisitor {
		visit := begin(s)
		return func(i int, _ *keyrecord.Key, version *timeline.Version) error {
			visit(i, version)
			return nil
		}
	})
}

type lookupVisitor func(i int, k *keyrecord.Key, version *timeline.Version) error

func (e *Engine) lookUp(
	ctx context.Context, name string, lookups []Lookup, knownAt schema.Time, begin func(*schema.Schema) lookupVisitor,
) error {
	if err := checkCount("request", len(lookups), "lookups", maxLookups); err != nil {
		return err
	}
	return e.withKnown(ctx, name, knownAt, func(d *catalog.Dimension) error {
		keys, horizon := make([]string, len(lookups)), d.HorizonAt(e.now())
		for i := range lookups {
			key, err := change.ParseKey(d.Schema, lookups[i].Key)
			if err != nil {
				return refusal.New(refusal.InvalidRequest, "lookup %d: %v", i, err)
			} else if asOf := lookups[i].AsOf; asOf < horizon {
				return refusal.New(refusal.BehindHorizon, "lookup %d: as_of %s %s", i, asOf, change.BehindHorizon(horizon))
			} else if d.CurrentOnly && asOf != Current {
				return d.CheckAsOf(fmt.Sprintf("lookup %d: as_of", i), asOf, e.now())
			}
			keys[i] = string(key)
		}
		visit, size, past := begin(d.Schema), 0, pastViews{present: d, now: e.now()}
		reads := func(i int, k *keyrecord.Key) {
			if lookups[i].KnownAt != nil {
				keyrecord.ReadsAll(i, k)
			}
			_, _ = k.AsOf(lookups[i].AsOf)
		}
		return keyrecord.Each(d, keys, reads, func(i int, k *keyrecord.Key) (err error) {
			if at := lookups[i].KnownAt; at != nil {
				k.Dimension, err = past.at(*at)
				if refusal.ReasonOf(err) != "" {
					return refusal.New(refusal.ReasonOf(err), "lookup %d: %v", i, err)
				} else if err != nil {
					return err
				}
			}
			version, err := k.AsOf(lookups[i].AsOf)
			if err != nil {
				return err
			}
			size += sizeOf(version)
			if size > maxAnswerBytes {
				return refusal.New(refusal.LimitExceeded, "the answer is over the limit of %d MiB: send fewer lookups at a time",
					maxAnswerBytes>>20)
			}
			return visit(i, k, version)
		})
	})
}

// parseKey refuses a key that does not suit the dimension.
func parseKey(d *catalog.Dimension, parts []schema.Literal) (schema.Key, error) {
	key, err := change.ParseKey(d.Schema, parts)
	if err != nil {
		return "", refusal.New(refusal.InvalidRequest, "%v", err)
	}
	return key, nil
}

// sizeOf is at least what a version takes in an answer.
func sizeOf(v *timeline.Version) int {
	if v == nil {
		return 0
	}
	size := len(v.ID) + 64
	for _, value := range v.Values {
		size += len(value) + 16
		if value.Kind() == schema.Decimal {
			size += 38 // zeros up to the scale
		}
	}
	return size
}

// LastChanges returns where the changes of each lookup's key end, so that a sender can tell cheaply whether its own
// come after them. Only the keys of the lookups count.
func (e *Engine) LastChanges(ctx context.Context, name string, lookups []Lookup) ([]timeline.Last, error) {
	if err := checkCount("request", len(lookups), "lookups", maxLookups); err != nil {
		return nil, err
	}
	found := make([]timeline.Last, len(lookups))
	err := e.withRows(ctx, name, func(d *catalog.Dimension) error {
		keys := make([]string, len(lookups))
		for i := range lookups {
			key, err := parseKey(d, lookups[i].Key)
			if err != nil {
				return err
			}
			keys[i] = string(key)
		}
		return keyrecord.Each(d, keys, func(int, *keyrecord.Key) {}, func(i int, k *keyrecord.Key) error {
			t, err := k.Visible()
			if err == nil {
				found[i], err = t.Last()
			}
			return err
		})
	})
	return found, err
}
