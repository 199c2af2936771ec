package engine

import (
	"cmp"
	"encoding/binary"
	"slices"
	"strings"
	"sync"

	"github.com/scd/scd/engine/change"
	"github.com/scd/scd/engine/internal/catalog"
	"github.com/scd/scd/engine/internal/changelog"
	"github.com/scd/scd/engine/internal/importedid"
	"github.com/scd/scd/engine/internal/keyrecord"
	"github.com/scd/scd/engine/internal/parallel"
	"github.com/scd/scd/engine/internal/suppression"
	"github.com/scd/scd/engine/refusal"
	"github.com/scd/scd/engine/schema"
	"github.com/scd/scd/engine/store"
	"github.com/scd/scd/engine/timeline"
)

// An upsertGroup builds one commit for the upserts that queued together:
//
//  1. admit validates each batch, and numbers those that pass.
//  2. applyAll sorts their changes by key, and rewrites each key's records once.
//  3. It logs each batch, and stores the receipt of each request id.
type upsertGroup struct {
	*catalog.Commit
	now      schema.Time
	sizes    *sizes
	admitted []*upsert // numbered on from the dimension's latest batch
	changes  []change.Parsed
	counting sync.Mutex

	suppressions     *suppression.Table // nil until a key is looked up
	keepsCorrections bool               // some batch does
}

func (e *Engine) newGroup(d *catalog.Dimension, now schema.Time) *upsertGroup {
	return &upsertGroup{Commit: d.Begin(), now: now, sizes: &e.sizes}
}

// admit answers repeats and refusals, and numbers and stamps the other batches.
func (g *upsertGroup) admit(upserts []*upsert) error {
	answers, err := g.firstReceipts(upserts)
	if err == nil {
		err = g.prefetchChecks(upserts)
	}
	if err != nil {
		return err
	}
	total := 0
	for _, u := range upserts {
		total += len(u.parsed)
	}
	g.changes = slices.Grow(g.changes, total)
	for _, u := range upserts {
		u.answer = answers[u.RequestID]
		if err := g.reparse(u); err != nil {
			return err
		}
		if u.answer != nil {
			u.err = u.answer.checkRepeat(u.Labels, u.content)
			continue
		}
		if err := g.admitNew(u); err != nil {
			return err
		}
		if u.RequestID != "" {
			answers[u.RequestID] = u.answer
		}
	}
	return nil
}

// admitNew numbers a batch that is no repeat, or else sets its err.
func (g *upsertGroup) admitNew(u *upsert) error {
	if err := g.From.CheckWritable(); err != nil { // it may have been dropped and defined again
		return err
	}
	if u.extended != nil { // it has the commit to itself
		g.Commit = g.From.Extend(u.extended).Begin()
		if err := logNewColumns(g.Commit, g.now); err != nil {
			return err
		}
		g.From.Record = g.Record
	}
	changes, faults, err := g.validate(u)
	if err != nil {
		return err
	}
	u.err = cmp.Or(u.refusal(faults), u.ctx.Err())
	if u.err != nil {
		return nil //nolint:nilerr // only this batch is refused
	}
	if err := g.checkRevisions(u, changes); refusal.ReasonOf(err) != "" {
		u.err = err
		return nil
	} else if err != nil {
		return err
	}
	return g.number(u, changes, faults)
}

// reparse reads a batch again if the definition has changed. A repeat is read as the first was.
func (g *upsertGroup) reparse(u *upsert) (err error) {
	wanted, s := g.Record, g.From.Schema
	if u.answer != nil && u.answer.definition != g.Definition {
		wanted.Definition = u.answer.definition
		s, err = g.From.LoadSchema(wanted.Definition)
	}
	if err == nil && (u.parsedFor.ID != wanted.ID || u.parsedFor.Definition != wanted.Definition) {
		u.parse(wanted, s, g.now)
	}
	return err
}

// number takes a batch into the group.
func (g *upsertGroup) number(u *upsert, changes []change.Parsed, faults []change.Fault) error {
	kept, err := g.dropSuppressed(u, changes)
	if err != nil {
		return err
	}
	for i := 0; i < len(changes) && g.From.Schema.HasIntegerIDs(); i++ {
		g.LastVersionID = max(g.LastVersionID, timeline.ParseID(changes[i].VersionID))
	}
	g.Batch++
	start := len(g.changes)
	g.changes = append(g.changes, kept...)
	kept = g.changes[start:]
	for i := range kept {
		c := &kept[i]
		c.Batch = g.Batch
		if c.Time == schema.Forever {
			c.Time = g.NextTime(g.now)
			if after := u.stampAfter[c.Key]; after > g.From.Now {
				c.Time = max(c.Time, after+1)
			}
		}
	}
	g.keepsCorrections, u.sourceBatches = g.keepsCorrections || u.KeepCorrections, nil
	u.header = changelog.Header{
		Kind: change.KindUpsert, RecordedAt: g.NextTime(g.now), Tag: u.Tag, Caller: changelog.CallerOf(u.ctx),
		Changes: len(kept), Earliest: schema.Forever,
	}
	for i := range kept {
		u.header.Earliest = min(u.header.Earliest, kept[i].Time)
	}
	receipt := Receipt{RecordedAt: u.header.RecordedAt, Accepted: len(changes), Suppressed: len(changes) - len(kept)}
	u.answer, g.admitted = &storedReceipt{receipt, g.Batch, u.content, faults, g.Definition}, append(g.admitted, u)
	return nil
}

// batchOf returns the batch that a change has come with.
func (g *upsertGroup) batchOf(c *timeline.Change) *upsert { return g.admitted[c.Batch-g.From.Batch-1] }

// countScheduled is for when every batch has its recorded_at.
func (g *upsertGroup) countScheduled() {
	after := g.ScheduledAfter()
	for i := range g.changes {
		if c := &g.changes[i]; c.Time > after && g.From.Model.Schedules(&c.Change, after) {
			g.batchOf(&c.Change).answer.Scheduled++
		}
	}
}

// firstReceipts returns the stored answers to the batches' request ids.
func (g *upsertGroup) firstReceipts(upserts []*upsert) (map[string]*storedReceipt, error) {
	var ids, names []string
	for _, u := range upserts {
		if u.RequestID != "" {
			ids, names = append(ids, u.RequestID), append(names, u.requestName())
		}
	}
	records, err := g.From.GetAll(store.Requests, names...)
	if err != nil {
		return nil, err
	}
	answers := map[string]*storedReceipt{}
	for i, record := range records {
		answers[ids[i]], err = decodeReceipt(record)
		if err != nil {
			return nil, err
		}
	}
	return answers, nil
}

// applyAll rewrites each key once, for all the batches, and logs them.
func (g *upsertGroup) applyAll() error {
	g.countScheduled()
	keys, runs := byKey(g.changes)
	effects := make([]change.Touch, len(keys))
	var ids importedid.Records
	// The heads can be many times the size of the changes, so only some are held at once.
	for start := 0; start < len(keys); start += g.sizes.applyKeys {
		end := min(start+g.sizes.applyKeys, len(keys))
		if err := g.applyKeys(keys[start:end], runs[start:end], effects[start:end], &ids); err != nil {
			return err
		}
	}
	if err := ids.Write(g.Commit); err != nil {
		return err
	}
	if g.suppressions != nil {
		g.suppressions.Write(g.Commit)
	}
	firstBatch := g.From.Batch + 1
	touches := make([][]change.Touch, len(g.admitted))
	for i, u := range g.admitted {
		touches[i] = make([]change.Touch, 0, len(u.parsed))
	}
	var batches []uint64
	for i, touch := range effects {
		batches = batches[:0]
		for _, c := range runs[i] {
			batches = append(batches, c.Batch)
		}
		slices.Sort(batches)
		// Readers see the group's batches together, so the last one answers for the effect.
		for _, batch := range slices.Backward(slices.Compact(batches)) {
			touches[batch-firstBatch] = append(touches[batch-firstBatch], touch)
			touch.Since = schema.Forever
		}
	}
	for i, u := range g.admitted {
		changelog.Write(g.Commit, u.answer.batch, &u.header, touches[i])
		if u.RequestID != "" {
			g.Write(store.Requests, u.requestName(), "", u.answer.encode())
		}
	}
	return nil
}

// applyKeys rewrites some of the keys, and sets their effects.
func (g *upsertGroup) applyKeys(
	keys []string, runs [][]timeline.Change, effects []change.Touch, ids *importedid.Records,
) error {
	records, err := keyrecord.GetAll(g.From, keys)
	if err == nil {
		err = keyrecord.Prefetch(g.From, records, func(i int, k *keyrecord.Key) {
			keyrecord.ReadForApply(g.Commit, k, slices.Clone(runs[i]))
		})
	}
	if err != nil {
		return err
	}
	if err := g.applyEach(records, runs, effects); err != nil {
		return err
	}
	for i := range records {
		ids.Add(&records[i], runs[i])
	}
	return nil
}

// applyEach spreads the keys over the cores. Each share gathers writes of its own, and they are joined in the keys'
// order.
func (g *upsertGroup) applyEach(records []keyrecord.Key, runs [][]timeline.Change, effects []change.Touch) error {
	g.Writes = slices.Grow(g.Writes, len(records)+2*len(g.admitted))
	for i := range records {
		keyrecord.AssignID(g.Commit, &records[i])
	}
	note := g.count
	applySome := func(c *catalog.Commit, start, end int) (err error) {
		for i := start; i < end; i++ {
			if err := g.keepStamps(&records[i], runs[i]); err != nil {
				return err
			}
			runs[i], err = g.dropOverruled(&records[i], runs[i])
			if err != nil {
				return err
			}
			effects[i], err = keyrecord.Apply(c, &records[i], runs[i], note)
			if err != nil {
				return err
			}
		}
		return nil
	}
	if len(records) < 2*g.sizes.shareKeys || g.From.Schema.HasIntegerIDs() { // which come from one counter
		return applySome(g.Commit, 0, len(records))
	}
	g.From.ViewLock = new(sync.Mutex)
	shares := make([]*catalog.Commit, len(records))
	err := parallel.Split(len(records), g.sizes.shareKeys, func(start, end int) error {
		shares[start] = g.From.Begin()
		shares[start].Clock, shares[start].Waiting, shares[start].Writes = g.Clock, 0, make([]store.Write, 0, 2*(end-start))
		return applySome(shares[start], start, end)
	})
	for _, share := range shares {
		if share != nil {
			g.Writes = append(g.Writes, share.Writes...)
			g.Waiting, g.NextDue = g.Waiting+share.Waiting, min(g.NextDue, share.NextDue)
		}
	}
	return err
}

func (g *upsertGroup) count(p timeline.Position, class timeline.Class) {
	g.counting.Lock()
	defer g.counting.Unlock()
	switch a := g.admitted[p.Batch-g.From.Batch-1].answer; class {
	case timeline.Late:
		a.Late++
	case timeline.Duplicate:
		a.Duplicates++
	case timeline.Conflict:
		a.Conflicts++
	}
}

// byKey returns the keys in order, and each key's changes in order of arrival.
func byKey(changes []change.Parsed) (keys []string, runs [][]timeline.Change) {
	// Most keys differ in their first eight bytes, which then spare the sort from following a pointer.
	type place struct {
		start uint64
		index int
	}
	order := make([]place, len(changes))
	for i := range order {
		var start [8]byte
		copy(start[:], changes[i].Key)
		order[i] = place{binary.BigEndian.Uint64(start[:]), i}
	}
	slices.SortFunc(order, func(a, b place) int {
		if a.start != b.start {
			return cmp.Compare(a.start, b.start)
		}
		return cmp.Or(strings.Compare(string(changes[a.index].Key), string(changes[b.index].Key)), a.index-b.index)
	})
	keys, runs = make([]string, 0, len(changes)), make([][]timeline.Change, 0, len(changes))
	sorted, start := make([]timeline.Change, len(changes)), 0
	for i, at := range order {
		c := &changes[at.index]
		sorted[i] = c.Change
		if i+1 == len(order) || order[i+1].start != at.start || changes[order[i+1].index].Key != c.Key {
			keys, runs = append(keys, string(c.Key)), append(runs, sorted[start:i+1])
			start = i + 1
		}
	}
	return keys, runs
}
