package engine

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/scd/scd/engine/schema"
	"github.com/scd/scd/engine/store"
	"github.com/scd/scd/engine/timeline"
	"github.com/scd/scd/internal/quote"
)

// Current is the time at which a read finds the open version.
const Current = schema.MaxTime

const (
	maxLookups     = 1_000_000
	maxAnswerBytes = 256 << 20
)

// A Lookup asks for a key's row as of a time.
type Lookup struct {
	Key  []schema.Literal
	AsOf schema.Time
}

// Get returns the version of a key that covers a time. A gap or a deleted version is RowNotFound.
func (e *Engine) Get(ctx context.Context, name string, lookup Lookup) (s *schema.Schema, found *timeline.Version, err error) {
	err = e.withDimension(ctx, name, func(d *dimension) error {
		key, err := parseKey(d.schema, lookup.Key)
		if err != nil {
			return refuse(InvalidRequest, "%v", err)
		}
		stored, err := d.get(store.Heads, string(key))
		if err != nil {
			return err
		}
		s = d.schema
		if found, err = d.keyRecord(key, stored).asOf(lookup.AsOf); err != nil || found != nil {
			return err
		}
		if lookup.AsOf == Current {
			return refuse(RowNotFound, "key %s has no current row", s.DescribeKey(key))
		}
		return refuse(RowNotFound, "key %s has no row as of %s", s.DescribeKey(key), lookup.AsOf)
	})
	return s, found, err
}

// Lookup is Get for many keys at one moment. It returns a version, or nil, for each lookup.
func (e *Engine) Lookup(ctx context.Context, name string, lookups []Lookup) (s *schema.Schema, found []*timeline.Version, err error) {
	if len(lookups) > maxLookups {
		return nil, nil, refuse(LimitExceeded, "the request has %d lookups, and the limit is %d", len(lookups), maxLookups)
	}
	err = e.withDimension(ctx, name, func(d *dimension) error {
		keys := make([]string, len(lookups))
		for i := range lookups {
			key, err := parseKey(d.schema, lookups[i].Key)
			if err != nil {
				return refuse(InvalidRequest, "lookup %d: %v", i, err)
			}
			keys[i] = string(key)
		}
		s, found = d.schema, make([]*timeline.Version, len(lookups))
		size := 0
		return d.eachKey(keys, func(i int, k *keyRecord) (err error) {
			found[i], err = k.asOf(lookups[i].AsOf)
			if size += sizeOf(found[i]); size > maxAnswerBytes {
				return refuse(LimitExceeded, "the answer is over the limit of %d MiB: send fewer lookups at a time", maxAnswerBytes>>20)
			}
			return err
		})
	})
	return s, found, err
}

// keysAtOnce bounds how many heads a read holds.
const keysAtOnce = 1000

func (d *dimension) eachKey(keys []string, visit func(int, *keyRecord) error) error {
	for start := 0; start < len(keys); start += keysAtOnce {
		records, err := d.keyRecords(keys[start:min(len(keys), start+keysAtOnce)])
		if err != nil {
			return err
		}
		for i := range records {
			if err := visit(start+i, &records[i]); err != nil {
				return err
			}
		}
	}
	return nil
}

func (k *keyRecord) asOf(t schema.Time) (found *timeline.Version, err error) {
	err = k.versions(t, t+1, func(v timeline.Version) bool {
		if !v.Deleted {
			found = &v
		}
		return false
	})
	return found, err
}

func parseKey(s *schema.Schema, parts []schema.Literal) (schema.Key, error) {
	if len(parts) != len(s.KeyColumns) {
		return "", errors.New("the key needs one part for each of " + quote.Cut(strings.Join(s.Key, ", ")) + fmt.Sprintf("; it has %d", len(parts)))
	}
	values := make([]schema.Value, 0, 4)
	for i, column := range s.KeyColumns {
		value, err := parseValue(column.Type, true, parts[i])
		if err != nil {
			return "", fmt.Errorf("key column %s: %s %w", quote.Text(column.Name), parts[i], err)
		}
		values = append(values, value)
	}
	return s.EncodeKey(values)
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

// A HistoryQuery asks for the versions that overlap [From, To).
type HistoryQuery struct {
	// Key is empty for all keys.
	Key      []schema.Literal
	From, To schema.Time
}

// Scan returns a page of the rows as of a time, in order of key.
func (e *Engine) Scan(ctx context.Context, name string, asOf schema.Time, paging Paging) (*Page, error) {
	return e.page(ctx, name, HistoryQuery{From: asOf, To: asOf + 1}, false, paging)
}

// History returns a page of versions, in order of key and then oldest first.
func (e *Engine) History(ctx context.Context, name string, query HistoryQuery, paging Paging) (*Page, error) {
	if query.From > query.To {
		return nil, refuse(InvalidRequest, "from (%s) is after to (%s)", query.From, query.To)
	}
	return e.page(ctx, name, query, true, paging)
}

func (e *Engine) page(ctx context.Context, name string, query HistoryQuery, withDeleted bool, paging Paging) (page *Page, err error) {
	if paging.Size < 0 {
		return nil, refuse(InvalidRequest, "page_size is negative")
	}
	err = e.withDimension(ctx, name, func(d *dimension) (err error) {
		p := pager{Page: Page{Schema: d.schema}, dimension: d, query: query, withDeleted: withDeleted}
		p.size = min(cmp.Or(paging.Size, defaultPageSize), maxPageSize)
		if len(query.Key) > 0 {
			if p.only, err = parseKey(d.schema, query.Key); err != nil {
				return refuse(InvalidRequest, "%v", err)
			}
		}
		page = &p.Page
		return p.fill(paging.Token)
	})
	return page, err
}
