package engine

import (
	"cmp"
	"context"
	"slices"
	"strings"

	"github.com/scd/scd/engine/schema"
	"github.com/scd/scd/engine/store"
	"github.com/scd/scd/engine/timeline"
)

const maxBatchChanges = 1_000_000

// A Batch is changes that are committed together.
type Batch struct {
	Labels
	// Columns are the names that the changes' cells refer to.
	Columns []string
	Changes []Change
	// SkipInvalid applies the valid changes and lists the others, instead of refusing all.
	SkipInvalid bool
}

// Upsert commits a batch, and returns once it is on disk.
func (e *Engine) Upsert(ctx context.Context, name string, batch *Batch) (Receipt, error) {
	if len(batch.Changes) > maxBatchChanges {
		return Receipt{}, refuse(LimitExceeded, "the batch has %d changes, and the limit is %d", len(batch.Changes), maxBatchChanges)
	}
	if err := batch.check(); err != nil {
		return Receipt{}, err
	}
	u := &upsert{Batch: batch, ctx: ctx}
	var l *lane
	if err := e.withDimension(ctx, name, func(d *dimension) error {
		l = e.lane(d)
		u.parse(d, e.now())
		return nil
	}); err != nil {
		return Receipt{}, err
	}
	if err := u.refusal(); err != nil && batch.RequestID == "" {
		return Receipt{}, err
	}
	if err := l.upserts.Do(u, len(u.parsed)+1); err != nil {
		return Receipt{}, err
	}
	if u.err != nil {
		return Receipt{}, u.err
	}
	receipt := u.answer.Receipt
	receipt.Batch = u.parsedFor.batchID(u.answer.batch)
	for _, f := range u.answer.faults {
		receipt.Rejects = append(receipt.Rejects, f.reject("change", &batch.Changes[f.index], batch.Columns))
	}
	return receipt, nil
}

// An upsert is a batch on its way through the lane. It is parsed before it queues, so
// that requests do that in parallel.
type upsert struct {
	*Batch
	ctx context.Context //nolint:containedctx // the group's leader asks whether the caller still waits

	parsedFor counters
	parsed    []keyedChange // their Batch is unset, and their Time is Forever if it is to be stamped
	faults    []fault
	content   string

	answer *answer
	err    error
}

type keyedChange struct {
	key schema.Key
	timeline.Change
}

func (u *upsert) parse(d *dimension, now schema.Time) {
	u.parsedFor, u.parsed, u.faults = d.counters, make([]keyedChange, 0, len(u.Changes)), nil
	p, content := newParser(d.schema, u.Columns), digest{}
	for i := range u.Changes {
		c := &u.Changes[i]
		key, cells, f := p.parse(c)
		if u.RequestID != "" && f != nil {
			content.addRaw(i, c, u.Columns)
		} else if u.RequestID != "" {
			content.add([]uint64{uint64(i), uint64(c.Op), stampOf(c.Time), c.Sequence}, string(key), string(cells), c.VersionID)
		}
		if cause := tooFarAhead(d.schema, c.Time, now); f == nil && cause != "" {
			f = &fault{about: aboutTime, cause: cause}
		}
		if f != nil {
			f.index = i
			u.faults = append(u.faults, *f)
			continue
		}
		at := timeline.Position{Time: schema.Time(stampOf(c.Time)), Sequence: c.Sequence, Index: uint32(i)}
		u.parsed = append(u.parsed, keyedChange{key, timeline.Change{Position: at, Op: c.Op, Cells: cells, VersionID: c.VersionID}})
	}
	if u.RequestID != "" {
		content.add([]uint64{uint64(upsertBatch)}, u.Tag, string(appendBool(nil, u.SkipInvalid)))
		u.content = content.String()
	}
}

// refusal returns the error that refuses the batch whole, if there is one.
func (u *upsert) refusal() error {
	if len(u.faults) == 0 || u.SkipInvalid {
		return nil
	}
	f := &u.faults[0]
	return refuse(InvalidChange, "%s", f.reject("change", &u.Changes[f.index], u.Columns).Message)
}

// commitUpserts makes one commit of the batches that queued together.
func (e *Engine) commitUpserts(l *lane, name string, upserts []*upsert) {
	// The group outlives any one caller.
	ctx := context.WithoutCancel(upserts[0].ctx)
	err := e.inLane(ctx, l, name, func(d *dimension) error {
		g := upsertGroup{commit: d.begin(), now: e.now()}
		if err := g.admit(upserts); err != nil || len(g.admitted) == 0 {
			return err
		}
		if err := g.applyAll(); err != nil {
			return err
		}
		return e.send(ctx, g.commit)
	})
	for _, u := range upserts {
		u.err = cmp.Or(err, u.err)
	}
}

// An upsertGroup builds the commit of several batches.
type upsertGroup struct {
	*commit
	now      schema.Time
	admitted []*upsert // numbered on from the dimension's latest batch
	changes  []keyedChange
}

// admit answers repeats and refusals, and numbers and stamps the other batches.
func (g *upsertGroup) admit(upserts []*upsert) error {
	answers, err := g.recallAll(upserts)
	if err != nil {
		return err
	}
	for _, u := range upserts {
		if u.parsedFor.id != g.id || u.parsedFor.definition != g.definition {
			u.parse(g.from, g.now)
		}
		if u.answer = answers[u.RequestID]; u.answer != nil {
			u.err = u.answer.checkRepeat(u.Labels, u.content)
			continue
		}
		if u.err = cmp.Or(u.refusal(), u.ctx.Err()); u.err != nil {
			continue
		}
		g.batch++
		g.changes = slices.Grow(g.changes, len(u.parsed))
		for _, c := range u.parsed {
			if c.Batch = g.batch; c.Time == schema.Forever {
				c.Time = g.tick(g.now)
			}
			g.changes = append(g.changes, c)
		}
		u.answer = &answer{Receipt{RecordedAt: g.tick(g.now), Accepted: len(u.parsed)}, g.batch, u.content, u.faults}
		if u.RequestID != "" {
			answers[u.RequestID] = u.answer
		}
		g.admitted = append(g.admitted, u)
	}
	return nil
}

// recallAll returns the stored answers to the batches' request ids.
func (g *upsertGroup) recallAll(upserts []*upsert) (map[string]*answer, error) {
	var ids, names []string
	for _, u := range upserts {
		if u.RequestID != "" {
			ids, names = append(ids, u.RequestID), append(names, u.requestName())
		}
	}
	records, err := g.from.view.Get(g.from.ctx, g.from.space(store.Requests), names...)
	if err != nil {
		return nil, err
	}
	answers := map[string]*answer{}
	for i, record := range records {
		if answers[ids[i]], err = recall(record); err != nil {
			return nil, err
		}
	}
	return answers, nil
}

// applyAll rewrites each key once, for all the batches, and logs them.
func (g *upsertGroup) applyAll() error {
	keys, runs := byKey(g.changes)
	records, err := g.from.keyRecords(keys)
	if err != nil {
		return err
	}
	firstBatch := g.from.batch + 1
	touches := make([][]Touch, len(g.admitted))
	for i, u := range g.admitted {
		touches[i] = make([]Touch, 0, len(u.parsed))
	}
	g.writes = slices.Grow(g.writes, len(keys)+2*len(g.admitted))
	var batches []uint64
	note := g.note
	for i, changes := range runs {
		batches = batches[:0]
		for _, c := range changes {
			batches = append(batches, c.Batch)
		}
		touch, err := g.apply(&records[i], changes, note)
		if err != nil {
			return err
		}
		// Readers see the group's batches together, so the last one answers for the effect.
		for _, batch := range slices.Backward(slices.Compact(batches)) {
			touches[batch-firstBatch] = append(touches[batch-firstBatch], touch)
			touch.Since = schema.Forever
		}
	}
	for i, u := range g.admitted {
		g.log(u.answer.batch, 0, &batchHeader{upsertBatch, u.answer.RecordedAt, u.Tag}, touches[i])
		if u.RequestID != "" {
			g.write(store.Requests, u.requestName(), "", u.answer.encode())
		}
	}
	return nil
}

func (g *upsertGroup) note(p timeline.Position, remark timeline.Remark) {
	switch a := g.admitted[p.Batch-g.from.batch-1].answer; remark {
	case timeline.Late:
		a.Late++
	case timeline.Duplicate:
		a.Duplicates++
	case timeline.Conflict:
		a.Conflicts++
	}
}

// byKey returns the keys in order, and each key's changes in order of arrival.
func byKey(changes []keyedChange) (keys []string, runs [][]timeline.Change) {
	order := make([]int, len(changes))
	for i := range order {
		order[i] = i
	}
	slices.SortFunc(order, func(a, b int) int {
		return cmp.Or(strings.Compare(string(changes[a].key), string(changes[b].key)), a-b)
	})
	keys, runs = make([]string, 0, len(changes)), make([][]timeline.Change, 0, len(changes))
	sorted, start := make([]timeline.Change, len(changes)), 0
	for i, at := range order {
		sorted[i] = changes[at].Change
		if i+1 == len(order) || changes[order[i+1]].key != changes[at].key {
			keys, runs = append(keys, string(changes[at].key)), append(runs, sorted[start:i+1])
			start = i + 1
		}
	}
	return keys, runs
}
