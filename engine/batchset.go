package engine

import (
	"slices"

	"github.com/scd/scd/engine/change"
	"github.com/scd/scd/engine/internal/catalog"
	"github.com/scd/scd/engine/internal/changelog"
	"github.com/scd/scd/engine/refusal"
	"github.com/scd/scd/engine/schema"
	"github.com/scd/scd/engine/timeline"
	"github.com/scd/scd/internal/quote"
)

// maxTagBatches bounds the headers that each page of Affected reads.
const maxTagBatches = 100_000

// A batchSet is the batches that an AffectedQuery names, if the rows before and after them can still be worked out.
type batchSet struct {
	batches    []uint64    // in order, and at least one
	recordedAt schema.Time // of the last
	firstSweep int         // the index of the first snapshot or truncate, or -1
	revertible bool
}

func (s *batchSet) last() uint64 { return s.batches[len(s.batches)-1] }

// withoutRows says, for each kind of batch whose rows cannot be shown, what it is and why not.
var withoutRows = map[change.Kind]string{
	change.KindErase:    "an erasure, which keeps nothing of the rows that it removes",
	change.KindAlter:    newDefinition,
	change.KindRederive: newDefinition,
	change.KindExpire:   "a pass of retention, which keeps nothing of the versions that it drops",
	change.KindDue:      "scheduled changes falling due: their rows are those of the batches that brought them",
	change.KindRefresh:  "a refresh, and a derived dimension keeps no earlier results: ask for its sources' batches",
}

const newDefinition = "a new definition, and rows are read only under the latest"

// findBatchSet passes over the batches after newest.
func findBatchSet(d *catalog.Dimension, query AffectedQuery, newest uint64, now schema.Time) (*batchSet, error) {
	batches, err := namedBatches(d, query, newest)
	if err != nil {
		return nil, err
	}
	s, horizon := &batchSet{batches: batches, firstSweep: -1}, d.HorizonAt(now)
	if batches[0] <= d.Trimmed {
		return nil, refuseFoldedBatch(query, "was recorded at a time that "+change.BehindHorizon(horizon))
	}
	for start := 0; start < len(batches); start += changelog.PartsAtOnce {
		headers, err := changelog.ReadHeaders(d, batches[start:min(len(batches), start+changelog.PartsAtOnce)])
		if err != nil {
			return nil, err
		}
		for i, h := range headers {
			switch {
			case withoutRows[h.Kind] != "":
				return nil, refusal.New(refusal.InvalidRequest, "the rows of batch %s cannot be shown: it is %s",
					d.BatchID(batches[start+i], h.RecordedAt), withoutRows[h.Kind])
			case h.RecordedAt < horizon:
				return nil, refuseFoldedBatch(query, "was recorded at a time that "+change.BehindHorizon(horizon))
			case h.Earliest < horizon:
				return nil, refuseFoldedBatch(query,
					"has a change at "+h.Earliest.String()+", which "+change.BehindHorizon(horizon))
			case s.firstSweep < 0 && (h.Kind == change.KindSnapshot || h.Kind == change.KindTruncate):
				s.firstSweep = start + i
			}
			s.recordedAt = h.RecordedAt
			s.revertible = s.revertible || (h.Kind != change.KindRevert && h.Reverted == 0)
		}
	}
	if s.last() <= d.RemovedRevert {
		return nil, refuseFoldedBatch(query, "came while a snapshot or truncate stood that retain has since removed")
	}
	return s, nil
}

func refuseFoldedBatch(query AffectedQuery, why string) error {
	if query.Tag != "" {
		return refusal.New(refusal.BehindHorizon,
			"the rows of tag %s cannot be shown: one of its batches %s; ask for the later ones by id",
			quote.Text(query.Tag), why)
	}
	return refusal.New(refusal.BehindHorizon, "the rows of batch %s cannot be shown: it %s", query.Batch, why)
}

// namedBatches returns at least one batch, in order. The first may have left the log.
func namedBatches(d *catalog.Dimension, query AffectedQuery, newest uint64) ([]uint64, error) {
	if query.Batch != "" {
		batch, err := parseBatchID(d, query.Batch)
		if err == nil && batch > newest {
			err = refusal.New(refusal.BatchNotFound, "batch %s was recorded after known_at", query.Batch)
		}
		return []uint64{batch}, err
	}
	if trimmed, err := changelog.Tagged(d, query.Tag, 0, d.Trimmed); err != nil || len(trimmed) > 0 {
		return trimmed, err
	}
	batches, err := changelog.Newest(d, query.Tag, newest, maxTagBatches+1)
	switch {
	case err != nil:
		return nil, err
	case len(batches) == 0:
		return nil, refuseUnknownTag(d, query.Tag)
	case len(batches) > maxTagBatches:
		return nil, refusal.New(refusal.LimitExceeded, "tag %s has more than %d batches: ask for the rows of each by id",
			quote.Text(query.Tag), maxTagBatches)
	}
	slices.Reverse(batches)
	return batches, nil
}

// touched returns, in order, the ids of all keys whose rows the batches may have changed. ok is false if the log has
// more than so many touches, or cannot tell.
//
// An upsert touches each of its keys. A sweep touches only those that it alters as it arrives, under that day's
// definition, and the revert of one only those whose stored versions it alters.
func (s *batchSet) touched(d *catalog.Dimension, most int) (ids []uint64, ok bool, _ error) {
	if slices.ContainsFunc(d.Sweeps, func(sweep timeline.Sweep) bool { return sweep.Reverted == s.last() }) {
		return nil, false, nil
	}
	if s.firstSweep >= 0 {
		// A sweep also overrules the late changes of any other batch that came before the tag's last.
		if rest := s.batches[s.firstSweep:]; s.last()-rest[0] >= uint64(len(rest)) {
			return nil, false, nil
		}
		if altered, err := missingKeysCountedOtherwise(d); err != nil || altered {
			return nil, false, err
		}
	}
	return changelog.Touched(d, s.batches, most)
}

// missingKeysCountedOtherwise reports whether an earlier definition differed in whether a snapshot deletes keys.
func missingKeysCountedOtherwise(d *catalog.Dimension) (bool, error) {
	for number := range d.Definition {
		s, err := d.LoadSchema(number)
		if err != nil || (s.HardDeletes == schema.DeletesIgnore) != (d.Schema.HardDeletes == schema.DeletesIgnore) {
			return true, err
		}
	}
	return false, nil
}
