package server

import (
	"cmp"
	"context"
	"errors"
	"io"

	"golang.org/x/sync/errgroup"
	"google.golang.org/grpc"
	"google.golang.org/protobuf/proto"

	"github.com/scd/scd/engine"
	"github.com/scd/scd/engine/change"
	"github.com/scd/scd/engine/refusal"
	scdv1 "github.com/scd/scd/gen/scd/v1"
)

func (s *dimensionService) Truncate(ctx context.Context, r *scdv1.TruncateRequest) (*scdv1.TruncateResponse, error) {
	receipt, err := s.engine.Truncate(ctx, r.GetDimension(),
		engine.Sweep{Labels: labelsOf(r), Time: timeOf(r.GetTime()), Sequence: r.GetSequence()})
	if err != nil {
		return nil, err
	}
	return &scdv1.TruncateResponse{
		Batch: receipt.Batch, RecordedAt: timestampOf(receipt.RecordedAt), Deleted: uint64(receipt.Deleted),
		Scheduled: uint64(receipt.Scheduled),
	}, nil
}

func (s *dimensionService) Snapshot(ctx context.Context, r *scdv1.SnapshotRequest) (*scdv1.SnapshotResponse, error) {
	return s.snapshot(ctx, func() (*scdv1.SnapshotStreamRequest, error) {
		return &scdv1.SnapshotStreamRequest{Part: r, Last: true}, nil
	})
}

func (s *dimensionService) SnapshotStream(
	stream grpc.ClientStreamingServer[scdv1.SnapshotStreamRequest, scdv1.SnapshotResponse],
) error {
	answer, err := s.snapshot(stream.Context(), func() (*scdv1.SnapshotStreamRequest, error) {
		m, err := stream.Recv()
		if errors.Is(err, io.EOF) {
			return nil, refusal.New(refusal.InvalidRequest,
				"the stream ended before a message with last set, so the snapshot was dropped")
		} else if err != nil || !m.GetLast() {
			return m, err
		}
		_, err = stream.Recv()
		if err == nil {
			return nil, refusal.New(refusal.InvalidRequest,
				"a message follows the one with last set, so the snapshot was dropped")
		} else if errors.Is(err, io.EOF) {
			return m, nil
		}
		return nil, err
	})
	if err != nil {
		return err
	}
	return stream.SendAndClose(answer)
}

func (s *dimensionService) snapshot(
	ctx context.Context, next func() (*scdv1.SnapshotStreamRequest, error),
) (*scdv1.SnapshotResponse, error) {
	m, err := next()
	if err != nil {
		return nil, err
	}
	first := settingsOf(m.GetPart())
	sweep := engine.Sweep{
		Labels: labelsOf(first), Time: timeOf(first.GetTime()), Sequence: first.GetSequence(),
		Source: sourceOf(first.GetReplay()),
	}
	sweep.AddColumns, err = s.columnsToAdd(ctx, first.GetDimension(), first.GetAddColumns())
	if err != nil {
		return nil, err
	}
	snapshot, err := s.engine.BeginSnapshot(ctx, first.GetDimension(), sweep, first.GetForce())
	if err != nil {
		return nil, err
	}
	defer snapshot.Close()
	// A small part is parsed while the next one is decoded. A large one is not: receiving the next part gives up this
	// one's claim on the memory budget.
	var adding errgroup.Group
	defer func() { _ = adding.Wait() }()
	for columns := []string(nil); ; {
		if len(m.GetPart().GetColumns()) > 0 {
			columns = m.GetPart().GetColumns()
		}
		rows, err := snapshotRowsOf(m.GetPart(), columns)
		if err := cmp.Or(adding.Wait(), err); err != nil {
			return nil, err
		}
		if !m.GetLast() && isSmall(rows) {
			named := columns
			adding.Go(func() (err error) {
				defer recoverInto(&err)
				return snapshot.Add(named, rows)
			})
		} else if err := snapshot.Add(columns, rows); err != nil {
			return nil, err
		}
		if m.GetLast() {
			break
		}
		m, err = next()
		if err != nil {
			return nil, cmp.Or(adding.Wait(), err)
		}
		merged := proto.CloneOf(first)
		proto.Merge(merged, settingsOf(m.GetPart()))
		if !proto.Equal(merged, first) {
			return nil, refusal.New(refusal.InvalidRequest,
				"a later part of the snapshot has settings that differ from the first part's")
		}
	}
	end := snapshot.Commit
	if first.GetDryRun() {
		end = snapshot.DryRun
	}
	r, err := end(ctx)
	if err != nil {
		return nil, err
	}
	return &scdv1.SnapshotResponse{
		Batch: r.Batch, RecordedAt: timestampOf(r.RecordedAt), Accepted: uint64(r.Accepted),
		Inserted: uint64(r.Inserted), Updated: uint64(r.Updated), Unchanged: uint64(r.Unchanged), Deleted: uint64(r.Deleted),
		Suppressed: uint64(r.Suppressed), Overruled: overruledOf(&r), Scheduled: uint64(r.Scheduled),
	}, nil
}

func snapshotRowsOf(part *scdv1.SnapshotRequest, columns []string) ([]change.Change, error) {
	if t := part.GetTable(); len(t.GetTimes())+len(t.GetSequences()) > 0 {
		return nil, badTable("a snapshot's rows have no times or sequences of their own")
	}
	return orInTable(changesOf(part.GetRows()), part.GetTable(), columns)
}

// isSmall reports whether rows take at most a few megabytes.
func isSmall(rows []change.Change) bool {
	const cellBytes = 150
	size := 0
	for i := range rows {
		size += cellBytes * (1 + len(rows[i].Values))
		for j := range rows[i].Values {
			size += len(rows[i].Values[j].Value.Text)
		}
	}
	return size < 4<<20
}

// settingsOf returns a part without its columns and rows.
func settingsOf(part *scdv1.SnapshotRequest) *scdv1.SnapshotRequest {
	return &scdv1.SnapshotRequest{
		Dimension: part.GetDimension(), Time: part.GetTime(), Sequence: part.GetSequence(),
		Force: part.GetForce(), RequestId: part.GetRequestId(), Tag: part.GetTag(), Replay: part.GetReplay(),
		DryRun: part.GetDryRun(), AddColumns: part.GetAddColumns(),
	}
}
