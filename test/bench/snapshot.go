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

// snapshots loads a million rows, and after a restart the same with one in a hundred changed. It then sends those in
// another order beside a stream of upserts that are dated before them, which is the hardest case. Last, it reverts
// the first.
func snapshots() {
	w, s := newWorkload(scaled(1_000_000), false), newService()
	rows := w.rows(0, w.keys)
	var batch string
	timed := func(name string, changes int, work func()) float64 {
		took, slowest := s.besideUpserts(w, changes, work)
		note(measured, name+"_s", took)
		note(targets, name+"_slowest_upsert_s", slowest)
		return took
	}
	parts := encodeSnapshot(rows, epoch)
	first := timed("first_snapshot", 10, func() { batch = s.sendSnapshot(parts, len(rows)).GetBatch() })
	// What the first load staged must have left the disk, or its going would hide the growth.
	s.settle()
	before := s.stop()
	for i := 0; i < len(rows); i += 100 {
		rows[i].visits++
	}
	s.start()
	parts = encodeSnapshot(rows, epoch.AddDate(0, 0, 1))
	second := timed("second_snapshot", 10, func() {
		if answer := s.sendSnapshot(parts, len(rows)); answer.GetUpdated() != uint64(len(rows)/100) {
			here.Fatal("the snapshot's answer is ", answer)
		}
	})
	note(targets, "second_snapshot_share", second/first)
	note(targets, "second_snapshot_growth_percent", 100*(s.stop()/before-1))
	s.start()
	defer s.kill()
	w.Shuffle(len(rows), func(i, j int) { rows[i], rows[j] = rows[j], rows[i] })
	parts = encodeSnapshot(rows, epoch.AddDate(1, 0, 0))
	timed("busy_snapshot", batchSize, func() { s.sendSnapshot(parts, len(rows)) })
	timed("revert", batchSize, func() { must(s.Revert(ctx, &scdv1.RevertRequest{Dimension: dimension, Batch: batch})) })
}

// besideUpserts times work, and the slowest of the upserts that are sent meanwhile. Those have so many changes each,
// and are dated from a month after the load.
func (s *service) besideUpserts(w *workload, count int, work func()) (took, slowest float64) {
	var done atomic.Bool
	var wg sync.WaitGroup
	wg.Go(func() {
		for ; !done.Load(); time.Sleep(50 * time.Millisecond) {
			changes := w.changes(count)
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
		add(&scdv1.SnapshotStreamRequest{Part: &scdv1.SnapshotRequest{Table: tableOf(some)}})
	}
	add(&scdv1.SnapshotStreamRequest{Last: true})
	return parts
}

func (s *service) sendSnapshot(parts []codec.Encoded, rows int) *scdv1.SnapshotResponse {
	stream := must(s.SnapshotStream(ctx))
	for _, part := range parts {
		check(stream.SendMsg(part))
	}
	answer := must(stream.CloseAndRecv())
	if answer.GetAccepted() != uint64(rows) {
		here.Fatal("the snapshot's answer is ", answer)
	}
	return answer
}
