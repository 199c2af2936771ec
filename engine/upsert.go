package engine

import (
	"cmp"
	"context"
	"slices"

	"github.com/scd/scd/engine/change"
	"github.com/scd/scd/engine/internal/catalog"
	"github.com/scd/scd/engine/internal/changelog"
	"github.com/scd/scd/engine/schema"
	"github.com/scd/scd/engine/timeline"
	"github.com/scd/scd/internal/wire"
)

const maxBatchChanges = 1_000_000

// A Batch is changes that are committed together.
type Batch struct {
	Labels
	// Columns are the names that the changes' cells refer to.
	Columns []string
	Changes []change.Change
	// SkipInvalid applies the valid changes and lists the others, instead of refusing all.
	SkipInvalid bool
	// Sequenced says that every change has its sequence, also if that is 0, as a topic's first offset is.
	Sequenced bool
	// AddColumns are added with the batch if the dimension lacks them. Only their names and types count.
	AddColumns []schema.Column
	// DryRun refuses and rejects as usual, but writes nothing. The Receipt has only Accepted and Rejects.
	DryRun bool
	// Preview is a dry run whose Receipt also has Scheduled, Suppressed and Preview.
	Preview bool
	Source
}

// Upsert commits a batch, and returns once it is on disk.
func (e *Engine) Upsert(ctx context.Context, name string, batch *Batch) (Receipt, error) {
	u, queue, err := e.newUpsert(ctx, name, batch)
	if err != nil {
		return Receipt{}, err
	}
	if batch.DryRun || batch.Preview {
		return e.dryRun(ctx, name, u)
	}
	if u.extended != nil { // it cannot come between the turns of another batch
		done, err := e.lockBulk(ctx, queue, name)
		if err != nil {
			return Receipt{}, err
		}
		defer done()
	}
	if err := queue.upserts.Submit(ctx, u, len(u.parsed)+1); err != nil {
		return Receipt{}, err
	}
	if u.err != nil {
		return Receipt{}, u.err
	}
	return u.receipt(), nil
}

// newUpsert parses a batch, and refuses it if that needs nothing that is stored.
func (e *Engine) newUpsert(ctx context.Context, name string, batch *Batch) (u *upsert, queue *writeQueue, _ error) {
	if err := cmp.Or(checkCount("batch", len(batch.Changes), "changes", maxBatchChanges), batch.check()); err != nil {
		return nil, nil, err
	}
	u = &upsert{Batch: batch, ctx: ctx}
	if err := e.catalog.With(ctx, name, func(d *catalog.Dimension) error {
		queue = e.queueOf(d)
		u.parse(d.Record, d.Schema, e.now())
		return d.CheckWritable()
	}); err != nil {
		return nil, nil, err
	}
	if err := u.refusal(u.faults); err != nil && batch.RequestID == "" {
		return nil, nil, err
	}
	return u, queue, e.checkKeyCount(u.parsed)
}

func (u *upsert) receipt() Receipt {
	receipt := u.answer.Receipt
	receipt.Batch = u.parsedFor.BatchID(u.answer.batch, receipt.RecordedAt)
	receipt.Rejects = u.rejects(u.answer.faults)
	return receipt
}

// dryRun validates a batch without joining the write queue.
func (e *Engine) dryRun(ctx context.Context, name string, u *upsert) (receipt Receipt, err error) {
	err = e.betweenBatches(ctx, name, func(d *catalog.Dimension) error {
		g := e.newGroup(d, e.now())
		u.answer = nil
		if err := g.reparse(u); err != nil {
			return err
		} else if err := g.admitNew(u); err != nil || u.err != nil {
			return cmp.Or(err, u.err)
		}
		receipt = Receipt{RecordedAt: schema.Forever, Accepted: u.answer.Accepted, Rejects: u.rejects(u.answer.faults)}
		if u.Preview {
			g.countScheduled()
			receipt.Scheduled, receipt.Suppressed = u.answer.Scheduled, u.answer.Suppressed
			receipt.Preview, err = g.preview()
		}
		return err
	})
	return receipt, err
}

func (u *upsert) rejects(faults []change.Fault) (rejects []change.Reject) {
	for _, f := range faults {
		rejects = append(rejects, f.Reject("change", &u.Changes[f.Index], u.Columns))
	}
	return rejects
}

// An upsert is a batch on its way through the write queue. It is parsed before it queues, so
// that requests do that in parallel.
type upsert struct {
	*Batch
	ctx context.Context //nolint:containedctx // the group's leader asks whether the caller still waits

	parsedFor catalog.Record
	parsed    []change.Parsed // their Batch is unset, and their Time is Forever if it is to be stamped
	faults    []change.Fault
	content   string
	// isConditional is set if any change has an IfRevision.
	isConditional bool
	stampAfter    map[schema.Key]schema.Time
	// extended is set if the batch adds columns, and badColumns if its AddColumns are refused.
	extended   *schema.Schema
	badColumns error

	sourceBatches *sourceBatches

	header changelog.Header
	answer *storedReceipt
	err    error
}

// parseBy takes noRoom as in change.Parser. The changes that an earlier pass has rejected keep those faults.
func (u *upsert) parseBy(s *schema.Schema, noRoom error, rejected []change.Fault, now schema.Time) {
	u.parsed, u.faults = make([]change.Parsed, 0, len(u.Changes)), nil
	p, content := change.NewParser(s, u.Columns), digest{}
	p.NoRoom, p.AddsColumns = noRoom, len(u.AddColumns) > 0
	for i := range u.Changes {
		c := &u.Changes[i]
		key, cells, f := p.Parse(c)
		if u.RequestID != "" && f != nil {
			content.addRaw(i, c, u.Columns)
		} else if u.RequestID != "" {
			content.add([]uint64{uint64(i), uint64(c.Op), stampOf(c.Time), c.Sequence}, string(key), string(cells), c.VersionID)
		}
		content.addRare(i, c)
		u.isConditional = u.isConditional || c.IfRevision != ""
		if len(rejected) > 0 && rejected[0].Index == i {
			f, rejected = &rejected[0], rejected[1:]
		} else if f == nil {
			f = change.CheckAgainstClock(s, c, now)
		}
		if f != nil {
			f.Index = i
			u.faults = append(u.faults, *f)
			continue
		}
		at := timeline.Position{Time: schema.Time(stampOf(c.Time)), Sequence: c.Sequence, Index: uint32(i)}
		stored := timeline.Change{Position: at, Op: c.Op, Cells: cells, VersionID: c.VersionID}
		if c.Until != nil {
			stored.Until = *c.Until
		}
		u.parsed = append(u.parsed, change.Parsed{Key: key, Change: stored})
	}
	if u.RequestID != "" {
		content.add([]uint64{uint64(change.KindUpsert)}, u.Tag, string(wire.AppendBool(nil, u.SkipInvalid)))
		u.content = content.String()
	}
}

// refusal returns the error that refuses the batch whole, if there is one.
func (u *upsert) refusal(faults []change.Fault) error {
	if u.badColumns != nil || len(faults) == 0 || u.SkipInvalid {
		return u.badColumns
	}
	return faults[0].Refusal("change", &u.Changes[faults[0].Index], u.Columns)
}

// commitUpserts makes as few commits as it can of the batches that queued together. The caller holds the dimension's
// lock.
func (e *Engine) commitUpserts(name string, upserts []*upsert) {
	// The group outlives any one caller.
	ctx := context.WithoutCancel(upserts[0].ctx)
	for len(upserts) > 0 {
		count, dueBy := len(upserts), e.now()
		err := e.catalog.With(ctx, name, func(d *catalog.Dimension) error {
			if err := e.readyForUpserts(d, &dueBy, upserts...); err != nil {
				return err
			}
			count = sharing(d, upserts)
			return e.commitGroup(d, upserts[:count])
		})
		for _, u := range upserts[:count] {
			u.err = cmp.Or(err, u.err)
		}
		upserts = upserts[count:]
	}
}

func (e *Engine) commitGroup(d *catalog.Dimension, upserts []*upsert) error {
	g := e.newGroup(d, e.now())
	if err := g.admit(upserts); err != nil || len(g.admitted) == 0 {
		return err
	}
	if err := g.applyAll(); err != nil {
		return err
	}
	// No batch may be refused for the size of the others.
	if err := e.checkCommitSize(g.Commit); err != nil && len(g.admitted) == 1 {
		return err
	}
	return g.Send(d.Ctx)
}

// sharing returns how many of the batches, from the first, can share a commit. One that may add columns shares none.
// A condition, and the giving out of integer ids, must see a key as each earlier batch has left it.
func sharing(d *catalog.Dimension, upserts []*upsert) int {
	needsOwnKeys := func(u *upsert) bool { return u.isConditional || d.Schema.HasIntegerIDs() }
	var keys map[schema.Key]bool
	if len(upserts) > 1 && slices.ContainsFunc(upserts, needsOwnKeys) {
		keys = map[schema.Key]bool{}
	}
	for i, u := range upserts {
		if u.extended != nil || u.parsedFor.ID != d.ID || u.parsedFor.Definition != d.Definition {
			return max(i, 1)
		} else if keys == nil {
			continue
		}
		if needsOwnKeys(u) && slices.ContainsFunc(u.parsed, func(c change.Parsed) bool { return keys[c.Key] }) {
			return i
		}
		for _, c := range u.parsed {
			keys[c.Key] = true
		}
	}
	return len(upserts)
}
