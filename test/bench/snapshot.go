//go:build cgo && linux

package main

import (
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"google.golang.org/grpc/mem"
	"google.golang.org/protobuf/types/known/timestamppb"

	scdv1 "github.com/scd/scd/gen/scd/v1"
	"github.com/scd/scd/internal/codec"
)

// snapshots loads a million rows, after a restart the same with one in a hundred changed, and then reverts the first.
// Upserts to the same dimension go on throughout.
func snapshots() {
	w, s := newWorkload(scaled(1_000_000), false), newService()
	rows := w.rows(0, w.keys)
	var batch string
	timed := func(name string, work func()) float64 {
		took, slowest := s.besideUpserts(w, work)
		note(measured, name+"_s", took)
		note(targets, name+"_slowest_upsert_s", slowest)
		return took
	}
	parts := encodeSnapshot(rows, epoch)
	first := timed("first_snapshot", func() { batch = s.sendSnapshot(parts, len(rows), 0) })
	// What the first load staged must have left the disk, or its going would hide the growth.
	s.settle()
	before := s.stop()
	for i := 0; i < len(rows); i += 100 {
		rows[i].visits++
	}
	s.start()
	parts = encodeSnapshot(rows, epoch.AddDate(0, 0, 1))
	second := timed("second_snapshot", func() { s.sendSnapshot(parts, len(rows), len(rows)/100) })
	note(targets, "second_snapshot_share", second/first)
	note(targets, "second_snapshot_growth_percent", 100*(s.stop()/before-1))
	s.start()
	defer s.kill()
	timed("revert", func() { must(s.Revert(ctx, &scdv1.RevertRequest{Dimension: dimension, Batch: batch})) })
}

// besideUpserts times work, and the slowest of the upserts that are sent meanwhile. Those have ten changes each, dated
// after the snapshots.
func (s *service) besideUpserts(w *workload, work func()) (took, slowest float64) {
	var done atomic.Bool
	var wg sync.WaitGroup
	wg.Go(func() {
		for ; !done.Load(); time.Sleep(50 * time.Millisecond) {
			changes := w.changes(10)
			for i := range changes {
				changes[i].from = changes[i].from.AddDate(0, 1, 0)
			}
			slowest = max(slowest, seconds(func() { s.batch(changes) }))
		}
	})
	took = seconds(work)
	done.Store(true)
	wg.Wait()
	return took, slowest
}

// encodeSnapshot is apart from the sending, so that the client's work takes no part in a snapshot's time.
func encodeSnapshot(rows []row, at time.Time) (parts []codec.Encoded) {
	add := func(m *scdv1.SnapshotStreamRequest) {
		parts = append(parts, codec.Encoded{mem.SliceBuffer(must(m.MarshalVT()))})
	}
	add(&scdv1.SnapshotStreamRequest{
		Part: &scdv1.SnapshotRequest{Dimension: dimension, Columns: columnNames, Time: timestamppb.New(at)},
	})
	for some := range slices.Chunk(rows, batchSize) {
		part := &scdv1.SnapshotRequest{}
		for i := range some {
			part.Rows = append(part.Rows, &scdv1.Row{Values: some[i].change().GetValues()})
		}
		add(&scdv1.SnapshotStreamRequest{Part: part})
	}
	add(&scdv1.SnapshotStreamRequest{Last: true})
	return parts
}

// sendSnapshot returns the batch's id.
func (s *service) sendSnapshot(parts []codec.Encoded, rows, updates int) string {
	stream := must(s.SnapshotStream(ctx))
	for _, part := range parts {
		check(stream.SendMsg(part))
	}
	answer := must(stream.CloseAndRecv())
	if answer.GetUpdated() != uint64(updates) || answer.GetAccepted() != uint64(rows) {
		here.Fatal("the snapshot's answer is ", answer)
	}
	return answer.GetBatch()
}
