package server

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"

	"google.golang.org/grpc"

	"github.com/scd/scd/engine"
	"github.com/scd/scd/engine/change"
	"github.com/scd/scd/engine/refusal"
	"github.com/scd/scd/engine/schema"
	"github.com/scd/scd/engine/timeline"
	scdv1 "github.com/scd/scd/gen/scd/v1"
	"github.com/scd/scd/internal/access"
	"github.com/scd/scd/internal/message"
	"github.com/scd/scd/server/internal/apierror"
)

type labelled interface {
	GetRequestId() string
	GetTag() string
}

func labelsOf(r labelled) engine.Labels {
	return engine.Labels{RequestID: r.GetRequestId(), Tag: r.GetTag()}
}

func sourceOf(r *scdv1.Replay) engine.Source {
	return engine.Source{KeepCorrections: r.GetKeepCorrections(), Since: timeOf(r.GetSince()), Undated: r.GetUndated()}
}

func overruledOf(r *engine.Receipt) *scdv1.Overruled {
	if r.Overruled == 0 {
		return nil
	}
	return &scdv1.Overruled{Changes: uint64(r.Overruled), Keys: r.OverruledKeys}
}

// keyChangesOf is changesOf with all the fields of a change.
func keyChangesOf(messages []*scdv1.Change) []change.Change {
	changes := changesOf(messages)
	for i, m := range messages {
		c := &changes[i]
		c.Time, c.Sequence, c.VersionID = timeOf(m.GetTime()), m.GetSequence(), m.GetVersionId()
		c.Until, c.IfRevision, c.Unreadable = timeOf(m.GetUntil()), m.GetIfRevision(), cmp.Or(m.GetUnreadable(), c.Unreadable)
		switch m.GetOp() {
		case scdv1.Op_OP_UNSPECIFIED, scdv1.Op_OP_UPSERT:
			c.Op = timeline.Upsert
		case scdv1.Op_OP_REPLACE:
			c.Op = timeline.Replace
		case scdv1.Op_OP_DELETE:
			c.Op = timeline.Delete
		case scdv1.Op_OP_CORRECT:
			c.Op = timeline.Correct
		case scdv1.Op_OP_MARK:
			c.Op = timeline.Mark
		default:
			c.Unreadable = fmt.Sprintf("op %d is not one of %s", m.GetOp(), change.OpNames)
		}
	}
	return changes
}

// columnsToAdd refuses them unless the caller may alter the dimension, or its definition lets every writer add columns.
func (s *dimensionService) columnsToAdd(
	ctx context.Context, dimension string, messages []*scdv1.Column,
) ([]schema.Column, error) {
	if len(messages) > 0 && callerOf(ctx).RightOn(dimension) < access.Admin {
		shape, err := s.engine.Dimension(ctx, dimension)
		if err != nil {
			return nil, err
		} else if shape.NewColumns != schema.NewColumnsAdd {
			return nil, refusal.New(apierror.Denied,
				"adding columns to %s needs the admin right on it, or new_columns: add in its definition", dimension)
		}
	}
	columns, err := message.Columns(messages)
	if err != nil {
		return nil, refusal.New(refusal.InvalidRequest, "add_columns: %v", err)
	}
	return columns, nil
}

func (s *dimensionService) Upsert(ctx context.Context, r *scdv1.UpsertRequest) (*scdv1.UpsertResponse, error) {
	added, err := s.columnsToAdd(ctx, r.GetDimension(), r.GetAddColumns())
	if err != nil {
		return nil, err
	}
	if len(r.GetReplay().GetSourceTable()) > maxSourceTableBytes {
		return nil, refusal.New(refusal.LimitExceeded, "source_table has more than %d bytes", maxSourceTableBytes)
	}
	changes, err := orInTable(keyChangesOf(r.GetChanges()), r.GetTable(), r.GetColumns())
	if err != nil {
		return nil, err
	}
	r.Changes, r.Table = nil, nil // which are a third of a large request's memory
	answer, err := s.commit(ctx, r.GetDimension(), &engine.Batch{
		Labels: labelsOf(r), Columns: r.GetColumns(), Changes: changes, AddColumns: added,
		SkipInvalid: r.GetSkipInvalid(), DryRun: r.GetDryRun(), Source: sourceOf(r.GetReplay()),
		Sequenced: r.GetReplay().GetSequenced(), Preview: r.GetPreview(),
	})
	if err != nil || answer.GetBatch() == "" {
		return answer, err
	}
	return answer, s.noteSourceTable(ctx, r)
}

func (s *dimensionService) commit(
	ctx context.Context, dimension string, batch *engine.Batch,
) (*scdv1.UpsertResponse, error) {
	receipt, err := s.engine.Upsert(ctx, dimension, batch)
	if err != nil {
		return nil, err
	}
	return upsertResponseOf(&receipt), nil
}

func upsertResponseOf(receipt *engine.Receipt) *scdv1.UpsertResponse {
	answer := &scdv1.UpsertResponse{
		Batch: receipt.Batch, RecordedAt: timestampOf(receipt.RecordedAt), Accepted: uint64(receipt.Accepted),
		Late: uint64(receipt.Late), Duplicates: uint64(receipt.Duplicates), Conflicts: uint64(receipt.Conflicts),
		Suppressed: uint64(receipt.Suppressed), Overruled: overruledOf(receipt), Scheduled: uint64(receipt.Scheduled),
	}
	for _, r := range receipt.Rejects {
		answer.Rejected = append(answer.Rejected,
			&scdv1.Reject{Index: uint32(r.Index), Column: r.Column, Value: r.Value, Message: r.Message})
	}
	if p := receipt.Preview; p != nil {
		answer.Columns, answer.Preview = columnsOf(p.Schema), &scdv1.Preview{}
		for _, k := range p.Keys {
			answer.Preview.Keys = append(answer.Preview.Keys, &scdv1.KeyPreview{
				Key: keyMessage(p.Schema, k.Key), Truncated: k.Truncated,
				Before: versionsOf(&engine.Page{Schema: p.Schema, Versions: k.Before}),
				After:  versionsOf(&engine.Page{Schema: p.Schema, Versions: k.After}),
			})
		}
	}
	return answer
}

func (s *dimensionService) Write(ctx context.Context, r *scdv1.WriteRequest) (*scdv1.WriteResponse, error) {
	parts := make([]engine.Part, len(r.GetWrites()))
	for i, w := range r.GetWrites() {
		parts[i] = engine.Part{Dimension: w.GetDimension(), Columns: w.GetColumns(), Changes: keyChangesOf(w.GetChanges())}
	}
	receipts, err := s.engine.Write(ctx, labelsOf(r), parts)
	if err != nil {
		return nil, err
	}
	answer := &scdv1.WriteResponse{RecordedAt: timestampOf(receipts[0].RecordedAt)}
	for i := range receipts {
		answer.Results = append(answer.Results, upsertResponseOf(&receipts[i]))
	}
	return answer, nil
}

func (s *dimensionService) UpsertStream(
	stream grpc.BidiStreamingServer[scdv1.UpsertRequest, scdv1.UpsertResponse],
) error {
	for previous := (&scdv1.UpsertRequest{}); ; {
		r, err := stream.Recv()
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		r.Dimension = cmp.Or(r.GetDimension(), previous.GetDimension())
		if len(r.GetColumns()) == 0 {
			r.Columns = previous.GetColumns()
		}
		answer, err := s.Upsert(stream.Context(), r)
		if err != nil {
			return err
		}
		if err := stream.Send(answer); err != nil {
			return err
		}
		previous = r
	}
}

func (s *dimensionService) Delete(ctx context.Context, r *scdv1.DeleteRequest) (*scdv1.UpsertResponse, error) {
	if r.GetIfRevision() != "" && len(r.GetKeys()) != 1 {
		return nil, refusal.New(refusal.InvalidRequest,
			"a conditional delete has one key: for several, send an upsert of deletes, each with its if_revision")
	}
	schema, err := s.engine.Dimension(ctx, r.GetDimension())
	if err != nil {
		return nil, err
	}
	batch := &engine.Batch{Labels: labelsOf(r), Columns: schema.Key, SkipInvalid: r.GetSkipInvalid()}
	for _, key := range r.GetKeys() {
		c := change.Change{Op: timeline.Delete, Time: timeOf(r.GetTime()), Sequence: r.GetSequence()}
		c.IfRevision = r.GetIfRevision()
		for i, part := range keyOf(key.GetParts()) {
			c.Values = append(c.Values, change.Cell{Column: i, Value: part})
		}
		if len(c.Values) > len(schema.Key) {
			c.Unreadable = fmt.Sprintf("the key has %d parts, and the dimension's has %d", len(c.Values), len(schema.Key))
		}
		batch.Changes = append(batch.Changes, c)
	}
	return s.commit(ctx, r.GetDimension(), batch)
}
