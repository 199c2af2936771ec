//go:build cgo && unix

package test

import (
	"fmt"
	"math/rand/v2"
	"sync"
	"syscall"
	"testing"

	"google.golang.org/protobuf/types/known/timestamppb"

	scdv1 "github.com/scd/scd/gen/scd/v1"
)

const writers, keysEach = 4, 25

// batch is a writer's nth. It gives each of the writer's keys a version, and every fifth is late.
func batch(writer, n int) *scdv1.UpsertRequest {
	r := &scdv1.UpsertRequest{Dimension: "d", Columns: []string{"id", "batch"}, RequestId: fmt.Sprint(writer, "/", n)}
	at := &timestamppb.Timestamp{Seconds: int64(2 * n)}
	if n%5 == 4 {
		at.Seconds = int64(n | 1)
	}
	at.Nanos = int32(n) * 1000
	for key := range keysEach {
		r.Changes = append(r.Changes, &scdv1.Change{Time: at, Values: texts(fmt.Sprint(writer, "-", key), r.GetRequestId())})
	}
	return r
}

func TestKillLosesNoAcknowledgedBatchAndTearsNone(t *testing.T) {
	random, sites := rand.New(rand.NewPCG(5, 6)), newSites(t)
	var next [writers]int // each writer's first batch that was not acknowledged
	for round := 0; ; round++ {
		p := sites.serve()
		p.define("id", "batch")
		for w, kept := range p.wholeBatches() {
			if kept < next[w] {
				t.Fatalf("round %d: writer %d had %d batches acknowledged, and %d are kept", round, w, next[w], kept)
			}
		}
		if round == 5 {
			sites.syncAndCompare(p)
			return
		}

		var wg sync.WaitGroup
		acknowledged := make(chan struct{}, 1000*writers)
		for w := range writers {
			wg.Go(func() {
				for range 1000 {
					answer, err := p.Upsert(t.Context(), batch(w, next[w]))
					if err != nil {
						break
					}
					// A batch in doubt is sent again, and its request id must have shared its fate.
					next[w]++
					if answer.GetDuplicates() > 0 {
						t.Error("a batch was applied twice")
					}
					acknowledged <- struct{}{}
				}
			})
		}
		go func() {
			wg.Wait()
			close(acknowledged)
		}()
		for range 20 + random.IntN(150) {
			if _, ok := <-acknowledged; !ok {
				t.Fatal("the writers failed before the kill")
			}
		}
		_ = p.end(syscall.SIGKILL)
		wg.Wait()
		sites.standIn.EndSessions()
	}
}

func TestKillWhileASnapshotIsApplied(t *testing.T) {
	const rows = 60_000
	data := t.TempDir()
	p := start(t, "serve", "--data", data)
	p.define("id", "text")
	killDuringASnapshot(p, rows)
	if n := len(start(t, "serve", "--data", data).history()); n != rows {
		t.Fatalf("%d of %d rows", n, rows)
	}
}

func killDuringASnapshot(p *process, rows int) {
	t := p.t
	request := &scdv1.SnapshotRequest{Dimension: "d", Columns: []string{"id", "text"}}
	for i := range rows {
		request.Rows = append(request.Rows, &scdv1.Row{Values: texts(fmt.Sprint(i), fmt.Sprintf("%0100d", i))})
	}
	answered := make(chan error, 1)
	go func() {
		_, err := p.Snapshot(t.Context(), request)
		answered <- err
	}()
	// The first key shows as soon as the snapshot is accepted and its first page applied.
	for len(answered) == 0 {
		if _, err := p.Get(t.Context(), &scdv1.GetRequest{Dimension: "d", Key: texts("0")}); err == nil {
			break
		}
	}
	_ = p.end(syscall.SIGKILL)
	t.Log("the snapshot's answer:", <-answered)
}
