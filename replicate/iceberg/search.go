package iceberg

import (
	"cmp"
	"context"
	"slices"

	"github.com/scd/scd/engine/follow"
	"github.com/scd/scd/engine/schema"
	"github.com/scd/scd/internal/format/parquet"
	"github.com/scd/scd/internal/wire"
)

// staleRows are those that a sync replaces: of each key that has changed, the versions that end at or after the time
// since which it has. The sync ships exactly the versions that now end then or later.
type staleRows struct {
	// ids are in order, and since has a time for each.
	ids    []int64
	since  []schema.Time
	erased map[int64]bool
	// byKey has the times by the keys' values. It is needed only for files of other engines, which have no key ids.
	byKey map[string]schema.Time
}

func newStaleRows(changes follow.Changes) *staleRows {
	type stale struct {
		id    int64
		since schema.Time
	}
	var all []stale
	s := &staleRows{erased: map[int64]bool{}}
	if changes.Altered { // the unknown member is part of the definition
		all = append(all, stale{unknownKeyID, schema.MinTime})
	}
	for _, touch := range changes.Touches {
		all = append(all, stale{int64(touch.Key), touch.Since})
	}
	for _, erasure := range changes.Erasures {
		all = append(all, stale{int64(erasure.Key), schema.MinTime})
		s.erased[int64(erasure.Key)] = true
	}
	slices.SortFunc(all, func(a, b stale) int { return cmp.Compare(a.id, b.id) })
	for _, key := range all {
		s.ids, s.since = append(s.ids, key.id), append(s.since, key.since)
	}
	return s
}

func (s *staleRows) hasUnknown() bool { return len(s.ids) > 0 && s.ids[0] == unknownKeyID }

func encodeKey(parts []schema.Value) string {
	var key []byte
	for _, part := range parts {
		key = wire.AppendString(key, part)
	}
	return string(key)
}

// deleteStale marks the stale rows of a data file as deleted.
func (p *pending) deleteStale(ctx context.Context, f *dataFile, stale *staleRows) error {
	if !isOwn(f.FilePath()) {
		return p.deleteByKey(ctx, f, stale)
	}
	first, last := f.keyIDs()
	if i, _ := slices.BinarySearch(stale.ids, first); i == len(stale.ids) || stale.ids[i] > last {
		return nil
	}
	r, err := p.openFile(ctx, f.entry, []parquet.Column{p.layout.keyID(), p.layout.columns[p.layout.validTo]})
	if err != nil {
		return err
	}
	defer r.close()
	var failure error // that is not the file's
	err = r.Search(stale.ids, func(position int64, i int) error {
		failure = cmp.Or(ctx.Err(), p.readDeletes(ctx, f))
		if failure != nil {
			return failure
		}
		f.mustRewrite = f.mustRewrite || stale.erased[stale.ids[i]] // also for a row that was deleted before
		validTo, err := r.Value(1, position)
		if err == nil && p.endsSince(validTo, stale.since[i]) {
			f.delete(position)
		}
		return err
	})
	return cmp.Or(failure, r.source.explain(err))
}

// deleteByKey reads the key of every row.
func (p *pending) deleteByKey(ctx context.Context, f *dataFile, stale *staleRows) error {
	columns := []parquet.Column{p.layout.columns[p.layout.validTo], p.layout.columns[p.layout.updatedAt]}
	for _, i := range p.layout.key {
		columns = append(columns, p.layout.columns[i])
	}
	return p.eachRow(ctx, f, columns, func(position int64, row []schema.Value) {
		validTo, isUnknown, key := row[0], row[1] == "", row[2:]
		since, isStale := stale.byKey[encodeKey(key)]
		if isUnknown {
			since, isStale = schema.MinTime, stale.hasUnknown()
		}
		if isStale && p.endsSince(validTo, since) {
			f.delete(position)
		}
	})
}

func (p *pending) endsSince(validTo schema.Value, since schema.Time) bool {
	return validTo == p.openEnd || schema.Time(validTo.Int()) >= since
}

func (f *dataFile) delete(position int64) {
	if !f.deleted.Contains(uint64(position)) {
		f.deleted.Set(uint64(position))
		f.losesRows = true
	}
}
