package engine

import (
	"cmp"
	"iter"

	"github.com/scd/scd/engine/change"
	"github.com/scd/scd/engine/internal/catalog"
	"github.com/scd/scd/engine/internal/changelog"
	"github.com/scd/scd/engine/internal/keyrecord"
	"github.com/scd/scd/engine/internal/staging"
	"github.com/scd/scd/engine/internal/suppression"
	"github.com/scd/scd/engine/refusal"
	"github.com/scd/scd/engine/schema"
	"github.com/scd/scd/engine/store"
	"github.com/scd/scd/engine/timeline"
)

// maxMergeKeyBytes bounds the rows of one key, which are in memory together.
const maxMergeKeyBytes = 16 << 20

// A mergePlan walks the keys of a merge in order, and stages their changes as one batch. See mergekey.go for which.
type mergePlan struct {
	*staging.Writer
	MergeOptions
	engine  *Engine
	request *sweepRequest
	now     schema.Time

	batch   uint64
	header  changelog.Header
	receipt Receipt
	origins map[uint64]origin // by batch

	// The keys that are yet to be visited, each with its rows in order of time:
	keys []string
	rows [][]mergeRow
	size int
}

func (m *mergePlan) run() error {
	r, d := m.request, m.From
	if d.Schema.Order != schema.OrderTime {
		return refusal.New(refusal.InvalidRequest, "dimension %s is ordered by sequence, and the rows have none",
			d.Schema.Name)
	} else if err := r.check(d, m.now); err != nil {
		return err
	}
	m.batch, m.origins = m.Batch+1, map[uint64]origin{}
	if r.extended != nil {
		m.batch++ // the new columns come first
	}
	m.header = changelog.Header{Kind: change.KindUpsert, Tag: m.Tag, Earliest: schema.Forever}
	if err := m.walk(); err != nil || m.header.Changes == 0 {
		return err
	} else if err := r.checkDeletes(&m.receipt); m.Full && err != nil {
		return err
	}
	if r.extended != nil {
		if err := logNewColumns(m.Commit, m.engine.now()); err != nil {
			return err
		}
	}
	m.Accept(&m.header, catalog.ApplyChanges, m.engine.now())
	m.receipt.Batch, m.receipt.RecordedAt = m.BatchID(m.Batch, m.header.RecordedAt), m.header.RecordedAt
	return m.Send(d.Ctx)
}

// walk visits every key that has rows and, if missing keys are to be deleted, every key that is stored.
func (m *mergePlan) walk() error {
	d := m.From
	var heads iter.Seq2[store.Record, error] = func(func(store.Record, error) bool) {}
	if m.Full && d.Schema.HardDeletes != schema.DeletesIgnore {
		heads = d.Scan(store.Heads, "", "")
	}
	nextHead, stop := iter.Pull2(heads)
	defer stop()
	head, err, more := nextHead()
	// passTo gathers the stored keys up to key, or all that are left if it is empty.
	passTo := func(key string) error {
		for ; err == nil && more && (key == "" || head.Name <= key); head, err, more = nextHead() {
			if err := m.gather(head.Name); err != nil {
				return err
			}
		}
		return err
	}
	for pair, failure := range m.request.rows.All() {
		if failure != nil {
			return failure
		} else if err := passTo(pair.Key); err != nil {
			return err
		} else if err := m.gather(pair.Key); err != nil {
			return err
		} else if err := m.addRow(pair.Value); err != nil {
			return err
		}
	}
	if err := passTo(""); err != nil {
		return err
	}
	return m.visitGathered()
}

// gather makes a key the last of those that will share their reads.
func (m *mergePlan) gather(key string) error {
	if len(m.keys) > 0 && m.keys[len(m.keys)-1] == key {
		return nil
	} else if len(m.keys) == keyrecord.AtOnce || m.size >= m.engine.sizes.PageBytes {
		if err := m.visitGathered(); err != nil {
			return err
		}
	}
	m.keys, m.rows = append(m.keys, key), append(m.rows, nil)
	return nil
}

// addRow adds to the rows of the last key.
func (m *mergePlan) addRow(value string) error {
	d, last, row := m.From, len(m.keys)-1, decodeMergeRow(value)
	key, rows := schema.Key(m.keys[last]), m.rows[last]
	m.size += len(value)
	if len(rows) > 0 && (row.time == schema.Forever || row.time == rows[len(rows)-1].time) {
		return refusal.New(refusal.InvalidChange, "rows %d and %d both have the key %s, and no times that tell them apart",
			rows[len(rows)-1].index, row.index, d.Schema.DescribeKey(key))
	} else if len(rows) > 0 && m.size > maxMergeKeyBytes+m.engine.sizes.PageBytes {
		return refusal.New(refusal.LimitExceeded, "the rows with the key %s are over the limit of %d MiB",
			d.Schema.DescribeKey(key), maxMergeKeyBytes>>20)
	}
	if m.request.parsedFor.Definition != d.Definition {
		row.cells = d.Schema.Conform(row.cells)
	}
	m.rows[last] = append(rows, row)
	return nil
}

func (m *mergePlan) visitGathered() (err error) {
	var erased []suppression.Times
	if m.From.HasErasures() {
		erased, err = suppression.Open(m.From).Of(m.keys)
	}
	if err := cmp.Or(err, m.From.Ctx.Err()); err != nil {
		return err
	}
	reads := func(_ int, k *keyrecord.Key) { _, _ = k.AsOf(m.Time) }
	err = keyrecord.Each(m.From, m.keys, reads, func(i int, k *keyrecord.Key) error {
		var kept []mergeRow
		for _, row := range m.rows[i] {
			// A row without a time may be older than the erasure.
			if erased != nil && erased[i].IsErased() && (row.time == schema.Forever || erased[i].Covers(row.time, m.now)) {
				m.receipt.Suppressed++
			} else {
				kept = append(kept, row)
			}
		}
		return m.visit(k, kept, len(m.rows[i]) == 0)
	})
	m.keys, m.rows, m.size = m.keys[:0], m.rows[:0], 0
	return err
}

// visit counts what the merge does to a key, and stages its changes.
func (m *mergePlan) visit(k *keyrecord.Key, rows []mergeRow, isMissing bool) error {
	live, err := k.AsOf(m.Time)
	if err != nil {
		return err
	}
	var changes []timeline.Change
	if isMissing {
		changes, err = m.planDelete(k, live != nil)
	} else {
		changes, err = m.planRows(k, rows)
		m.receipt.Accepted += len(changes)
	}
	switch a := &m.receipt; {
	case err != nil || (len(changes) == 0 && live == nil):
		return err
	case len(changes) == 0:
		a.Unchanged++
		return nil
	case isMissing:
		a.Deleted++
	case live == nil:
		a.Inserted++
	default:
		a.Updated++
	}
	for i := range changes {
		changes[i].Batch, changes[i].Index = m.batch, uint32(m.header.Changes)
		m.header.Changes, m.header.Earliest = m.header.Changes+1, min(m.header.Earliest, changes[i].Time)
	}
	return m.Add(k.Encoded, timeline.AppendChanges(nil, changes), len(k.Stored))
}
