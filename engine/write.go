package engine

import (
	"cmp"
	"context"
	"slices"
	"strings"

	"github.com/scd/scd/engine/change"
	"github.com/scd/scd/engine/internal/catalog"
	"github.com/scd/scd/engine/refusal"
	"github.com/scd/scd/engine/schema"
	"github.com/scd/scd/engine/store"
)

const maxWriteParts = 100

// A Part is one dimension's part of a Write.
type Part struct {
	Dimension string
	// These are as in Batch.
	Columns     []string
	Changes     []change.Change
	SkipInvalid bool
	Sequenced   bool
	AddColumns  []schema.Column
	Source
}

// Batch returns the part as a batch of its own.
func (p *Part) Batch(labels Labels) *Batch {
	return &Batch{
		Labels: labels, Columns: p.Columns, Changes: p.Changes,
		SkipInvalid: p.SkipInvalid, Sequenced: p.Sequenced, AddColumns: p.AddColumns, Source: p.Source,
	}
}

// A queuedPart is a Part on its way to the commit.
type queuedPart struct {
	*upsert
	name  string
	queue *writeQueue
	group *upsertGroup
}

// Write commits a batch in each of several dimensions, all or none, with one recorded_at. It returns their receipts.
func (e *Engine) Write(ctx context.Context, labels Labels, parts []Part) ([]Receipt, error) {
	if err := checkParts(parts); err != nil {
		return nil, err
	}
	queued, parsed := make([]*queuedPart, len(parts)), make([][]change.Parsed, len(parts))
	for i, part := range parts {
		u, queue, err := e.newUpsert(ctx, part.Dimension, part.Batch(labels))
		if err != nil {
			return nil, inDimension(part.Dimension, err)
		}
		queued[i], parsed[i] = &queuedPart{upsert: u, name: part.Dimension, queue: queue}, u.parsed
	}
	if err := e.checkKeyCount(parsed...); err != nil {
		return nil, err
	}
	// Locks are taken in order of name, so no two writes wait for each other.
	sorted := slices.Clone(queued)
	slices.SortFunc(sorted, func(a, b *queuedPart) int { return strings.Compare(a.name, b.name) })
	for _, p := range sorted {
		if p.extended == nil {
			continue
		}
		done, err := e.lockBulk(ctx, p.queue, p.name) // as in Upsert
		if err != nil {
			return nil, err
		}
		defer done()
	}
	for _, p := range sorted {
		done, err := e.lockWrites(ctx, p.queue, p.name)
		if err != nil {
			return nil, err
		}
		defer done()
	}
	start := e.now()
	if err := e.catalog.WithView(ctx, func(view store.View) error {
		return e.commitParts(ctx, view, sorted, &start)
	}); err != nil {
		return nil, err
	}
	receipts := make([]Receipt, len(parts))
	for i, p := range queued {
		receipts[i] = p.receipt()
	}
	return receipts, nil
}

func checkParts(parts []Part) error {
	if len(parts) == 0 {
		return refusal.New(refusal.InvalidRequest, "there are no writes")
	} else if err := checkCount("request", len(parts), "writes", maxWriteParts); err != nil {
		return err
	}
	changes := 0
	for i, part := range parts {
		changes += len(part.Changes)
		if slices.ContainsFunc(parts[:i], func(p Part) bool { return p.Dimension == part.Dimension }) {
			return inDimension(part.Dimension, refusal.New(refusal.InvalidRequest, "it is named twice: join its changes"))
		}
	}
	return checkCount("request", changes, "changes", maxBatchChanges)
}

// inDimension has a refusal say which part it is about.
func inDimension(name string, err error) error {
	if reason := refusal.ReasonOf(err); reason != "" && reason != refusal.DimensionNotFound {
		return refusal.New(reason, "dimension %.128s: %v", name, err)
	}
	return err
}

// commitParts makes one commit of all the parts. The caller holds their dimensions' locks.
func (e *Engine) commitParts(ctx context.Context, view store.View, parts []*queuedPart, start *schema.Time) error {
	content, repeats, now := digest{}, 0, e.now()
	for _, p := range parts {
		d, err := e.catalog.Load(ctx, view, p.name)
		if err == nil {
			err = e.readyForUpserts(d, start, p.upsert)
		}
		if err == nil {
			p.answer, err = firstReceipt(d, p.Labels)
		}
		if err != nil {
			return err
		}
		p.group = e.newGroup(d, now)
		if err := p.group.reparse(p.upsert); err != nil {
			return err
		}
		content.add(nil, p.name, p.content)
		if p.answer != nil {
			repeats++
		}
	}
	if repeats > 0 {
		return checkRepeatedParts(parts, content.String())
	}
	return e.commitNewParts(ctx, parts, content.String())
}

func checkRepeatedParts(parts []*queuedPart, content string) (err error) {
	for _, p := range parts {
		if p.answer == nil {
			err = cmp.Or(err, inDimension(p.name, refusal.New(refusal.RequestIDReused,
				"the other dimensions have had this request_id, and this one has not, or no longer knows it")))
		} else if reused := p.answer.checkRepeat(p.Labels, content); reused != nil {
			return inDimension(p.name, reused)
		}
	}
	return err
}

func (e *Engine) commitNewParts(ctx context.Context, parts []*queuedPart, content string) error {
	var recordedAt schema.Time
	for _, p := range parts {
		if err := p.group.admitNew(p.upsert); err != nil || p.err != nil {
			return cmp.Or(err, inDimension(p.name, p.err))
		}
		recordedAt = max(recordedAt, p.header.RecordedAt)
	}
	commits := make([]*catalog.Commit, len(parts))
	for i, p := range parts {
		p.group.Clock, p.header.RecordedAt, p.answer.RecordedAt = recordedAt, recordedAt, recordedAt
		p.answer.content, commits[i] = content, p.group.Commit
		if err := p.group.applyAll(); err != nil {
			return err
		}
	}
	if err := e.checkCommitSize(commits...); err != nil {
		return err
	}
	return catalog.Send(context.WithoutCancel(ctx), commits...)
}
