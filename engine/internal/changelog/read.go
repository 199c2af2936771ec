package changelog

import (
	"fmt"
	"iter"
	"slices"

	"github.com/scd/scd/engine/change"
	"github.com/scd/scd/engine/internal/catalog"
	"github.com/scd/scd/engine/schema"
	"github.com/scd/scd/engine/store"
	"github.com/scd/scd/internal/wire"
)

// Read yields the parts from one on. Each is valid until the next.
func Read(d *catalog.Dimension, batch, part uint64) iter.Seq2[*Part, error] {
	return func(yield func(*Part, error) bool) {
		var p Part
		for record, err := range d.Scan(store.Log, "", Name(batch, part)) {
			if err == nil {
				err = p.Decode(record)
			}
			if !yield(&p, err) || err != nil {
				return
			}
		}
	}
}

// PartsAtOnce bounds the first parts that a reader of many batches holds.
const PartsAtOnce = 1000

// Touched returns, in order, the ids of the keys that some batches have touched. The batches must be in the log.
// It gives up if they have more than so many touches.
func Touched(d *catalog.Dimension, batches []uint64, most int) (ids []uint64, ok bool, _ error) {
	var first Part
	for some := range slices.Chunk(batches, PartsAtOnce) {
		records, err := FirstParts(d, some...)
		if err != nil {
			return nil, false, err
		}
		for i, batch := range some {
			if err := first.Decode(store.Record{Name: Name(batch, 0), Value: records[i]}); err != nil {
				return nil, false, err
			}
			ids = append(ids, change.KeyIDs(first.Touches)...)
			if len(first.Touches) == 0 { // they are all with the header, or none is
				ids, err = appendLaterTouched(ids, d, batch, most)
			}
			if err != nil || len(ids) > most {
				return nil, false, err
			}
		}
	}
	slices.Sort(ids)
	return slices.Compact(ids), true, nil
}

func appendLaterTouched(ids []uint64, d *catalog.Dimension, batch uint64, most int) ([]uint64, error) {
	for part, err := range Read(d, batch, 1) {
		if err != nil || part.Batch != batch || len(ids) > most {
			return ids, err
		}
		ids = append(ids, change.KeyIDs(part.Touches)...)
	}
	return ids, nil
}

// FirstParts returns the first record of each batch, which must be in the log.
func FirstParts(d *catalog.Dimension, batches ...uint64) ([]string, error) {
	names := make([]string, len(batches))
	for i, batch := range batches {
		names[i] = Name(batch, 0)
	}
	records, err := d.GetAll(store.Log, names...)
	if err == nil && slices.Contains(records, "") {
		err = fmt.Errorf("%w: a batch is missing from the log", store.ErrDamaged)
	}
	return records, err
}

// ReadHeaders returns the headers of some batches, which must be in the log.
func ReadHeaders(d *catalog.Dimension, batches []uint64) ([]Header, error) {
	if len(batches) == 0 {
		return nil, nil
	}
	records, err := FirstParts(d, batches...)
	if err != nil {
		return nil, err
	}
	headers := make([]Header, len(records))
	for i, record := range records {
		headers[i], _, err = DecodeHeader(record)
		if err != nil {
			return nil, err
		}
	}
	return headers, nil
}

// ReadHeader is ReadHeaders for one batch. Batch 0 is the start of the log, and has the zero header.
func ReadHeader(d *catalog.Dimension, batch uint64) (Header, error) {
	if batch == 0 {
		return Header{}, nil
	}
	records, err := FirstParts(d, batch)
	if err != nil {
		return Header{}, err
	}
	h, _, err := DecodeHeader(records[0])
	return h, err
}

// Has reports whether the log has a batch and all later ones. recordedAt tells the batch from another that got its
// number after a restore.
func Has(d *catalog.Dimension, batch uint64, recordedAt schema.Time) (bool, error) {
	if batch > d.Batch || (batch <= d.Trimmed && d.Trimmed > 0) {
		return false, nil
	}
	h, err := ReadHeader(d, batch)
	return h.RecordedAt == recordedAt, err
}

// LastRecorded returns the last batch recorded at or before a time, or else the last that was trimmed.
func LastRecorded(d *catalog.Dimension, t schema.Time) (uint64, error) {
	low, high := d.Trimmed, d.Batch
	for t < d.Clock && low < high {
		middle := high - (high-low)/2
		recordedAt, ok := d.RecordedAt[middle]
		if !ok {
			h, err := ReadHeader(d, middle)
			if err != nil {
				return 0, err
			}
			recordedAt = h.RecordedAt
			if d.RecordedAt != nil {
				d.RecordedAt[middle] = recordedAt
			}
		}
		if recordedAt <= t {
			low = middle
		} else {
			high = middle - 1
		}
	}
	return high, nil
}

// LastFed returns the time of the latest batch that brought rows, or 0. If that was trimmed, the oldest batch in
// the log stands in for it.
func LastFed(d *catalog.Dimension) (schema.Time, error) {
	for batch := d.Batch; batch > d.Trimmed; batch-- {
		h, err := ReadHeader(d, batch)
		if err != nil || h.Kind.Feeds() || (batch == d.Trimmed+1 && d.Trimmed > 0) {
			return h.RecordedAt, err
		}
	}
	return 0, nil
}

// Tagged returns the batches from first to last that have a tag, in order. If older ones have left the log,
// the last of those is still among them.
func Tagged(d *catalog.Dimension, tag string, first, last uint64) (batches []uint64, err error) {
	prefix := tagPrefix(tag)
	for record, err := range d.Scan(store.Tags, prefix, prefix+wire.Ordered(first)) {
		if err != nil || record.Name > prefix+wire.Ordered(last) {
			return batches, err
		}
		r := wire.NewReader(record.Name[len(prefix):])
		batches = append(batches, r.Ordered())
	}
	return batches, nil
}

// Newest returns up to count batches, from newest backwards. If tag is not empty, they are those with that tag.
func Newest(d *catalog.Dimension, tag string, newest uint64, count int) (batches []uint64, err error) {
	if tag == "" {
		for batch := newest; batch > d.Trimmed && len(batches) < count; batch-- {
			batches = append(batches, batch)
		}
		return batches, nil
	}
	// A store scans only forwards, so this looks back through windows that double.
	for width := uint64(count); newest > d.Trimmed && len(batches) < count; width *= 2 {
		below := newest - min(width, newest-d.Trimmed)
		some, err := Tagged(d, tag, below+1, newest)
		if err != nil {
			return nil, err
		}
		slices.Reverse(some)
		batches, newest = append(batches, some...), below
	}
	return batches[:min(len(batches), count)], nil
}
