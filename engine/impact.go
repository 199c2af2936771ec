package engine

import (
	"slices"

	"github.com/scd/scd/engine/internal/keyrecord"
	"github.com/scd/scd/engine/schema"
	"github.com/scd/scd/engine/timeline"
)

// An Impact is what a revert or a new definition does to the rows and versions.
type Impact struct {
	// Keys counts those with any version added, changed or removed.
	Keys int
	// These count current rows.
	RowsAdded, RowsChanged, RowsRemoved int
	// A version is the same one for as long as it keeps its start and its id.
	VersionsAdded, VersionsChanged, VersionsRemoved int
	// Sample has a few of those keys: the first, unless upserts have come between.
	Sample      []Affected
	sampleBytes int
}

// An Affected is a key with its current row before and after.
type Affected struct {
	Difference
	// Since is the earliest time affected.
	Since schema.Time
}

const sampleKeys = 20

func versionsOf(t timeline.Timeline, key schema.Key) (all []timeline.Version, err error) {
	err = t.Versions(key, schema.MinTime, schema.Forever, func(v timeline.Version) bool {
		all = append(all, v)
		return true
	})
	return all, err
}

func currentOf(versions []timeline.Version) *timeline.Version {
	for _, v := range slices.Backward(versions) {
		if v.Current {
			return &v
		}
	}
	return nil
}

// add counts one key, and returns the earliest time affected, or Forever.
func (im *Impact) add(k *keyrecord.Key, before, after []timeline.Version) (schema.Time, error) {
	since := im.addVersions(before, after)
	if since == schema.Forever {
		return since, nil
	}
	im.Keys++
	rows, err := difference(k, currentOf(before), currentOf(after))
	switch {
	case !rows.Differs():
	case rows.Before == nil:
		im.RowsAdded++
	case rows.After == nil:
		im.RowsRemoved++
	default:
		im.RowsChanged++
	}
	im.sampleBytes += sizeOf(rows.Before) + sizeOf(rows.After)
	if len(im.Sample) < sampleKeys && im.sampleBytes < maxPageBytes {
		im.Sample = append(im.Sample, Affected{rows, since})
	}
	return since, err
}

func (im *Impact) counts() []*int {
	return []*int{
		&im.Keys, &im.RowsAdded, &im.RowsChanged, &im.RowsRemoved,
		&im.VersionsAdded, &im.VersionsChanged, &im.VersionsRemoved,
	}
}

// merge adds the impact on some keys, or with a negative sign takes it out.
func (im *Impact) merge(part *Impact, sign int) {
	addCounts(im.counts(), part.counts(), sign)
	for _, a := range part.Sample {
		if sign < 0 {
			im.Sample = slices.DeleteFunc(im.Sample, func(b Affected) bool { return slices.Equal(a.Key, b.Key) })
		} else if len(im.Sample) < sampleKeys {
			im.Sample = append(im.Sample, a)
		}
	}
}

func (im *Impact) addVersions(before, after []timeline.Version) schema.Time {
	since := schema.Forever
	for len(before) > 0 || len(after) > 0 {
		switch {
		case len(before) == 0 || (len(after) > 0 && after[0].ValidFrom < before[0].ValidFrom):
			im.VersionsAdded++
			since, after = min(since, after[0].ValidFrom), after[1:]
		case len(after) == 0 || before[0].ValidFrom < after[0].ValidFrom || before[0].ID != after[0].ID:
			im.VersionsRemoved++
			since, before = min(since, before[0].ValidFrom), before[1:]
		default:
			if t := differsFrom(&before[0], &after[0]); t != schema.Forever {
				im.VersionsChanged++
				since = min(since, t)
			}
			before, after = before[1:], after[1:]
		}
	}
	return since
}

// differsFrom compares two forms of one version.
func differsFrom(a, b *timeline.Version) schema.Time {
	switch {
	case a.Deleted != b.Deleted || !slices.Equal(a.Values, b.Values):
		return a.ValidFrom
	case a.UpdatedAt != b.UpdatedAt:
		return min(a.ValidTo, b.ValidTo, max(a.UpdatedAt, b.UpdatedAt))
	case a.ValidTo != b.ValidTo || a.Current != b.Current:
		return min(a.ValidTo, b.ValidTo, schema.MaxTime)
	}
	return schema.Forever
}
