//go:build cgo && unix

package test

import (
	"fmt"
	"sync"
	"time"
)

// A ledger has what the server has told each writer of the dimension d, batch by batch.
type ledger struct {
	mu      sync.Mutex
	answers [writers][]answer
}

type answer struct{ recorded, received time.Time }

// write has each writer send its next batches, at most one in each interval, until one fails.
func (l *ledger) write(p *process, wg *sync.WaitGroup, every time.Duration) {
	for w := range writers {
		first := len(l.answers[w])
		wg.Go(func() {
			ticks := time.NewTicker(every)
			defer ticks.Stop()
			for n := first; n < first+100_000; n++ {
				receipt, err := p.Upsert(p.t.Context(), batch(w, n))
				if err != nil {
					return
				}
				l.mu.Lock()
				l.answers[w] = append(l.answers[w], answer{receipt.GetRecordedAt().AsTime(), time.Now()})
				l.mu.Unlock()
				<-ticks.C
			}
		})
	}
}

// wholeBatches returns how many batches the server holds of each writer. They must be whole, and have no gap.
func (p *process) wholeBatches() (counts [writers]int) {
	p.t.Helper()
	versions := map[string]int{}
	for _, v := range p.history() {
		versions[v.GetValues()[1].GetString_()]++
	}
	for w := range counts {
		for ; versions[fmt.Sprint(w, "/", counts[w])] == keysEach; counts[w]++ {
			delete(versions, fmt.Sprint(w, "/", counts[w]))
		}
	}
	if len(versions) > 0 {
		p.t.Fatal("batches are torn, or follow a gap:", versions)
	}
	return counts
}

// check requires the server to hold a whole prefix of the batches, with all that were acknowledged before a time.
// The writers then go on from what it holds. It returns how many acknowledged batches it lacks.
func (l *ledger) check(p *process, before time.Time) (lost int) {
	p.t.Helper()
	lastKept, firstLost := time.Time{}, time.Now()
	for w, kept := range p.wholeBatches() {
		answers := l.answers[w]
		for n, a := range answers {
			switch {
			case n >= kept && a.received.Before(before):
				p.t.Fatalf("batch %d of writer %d is lost, and was acknowledged %s too early for that", n, w,
					before.Sub(a.received))
			case n >= kept && a.recorded.Before(firstLost):
				firstLost = a.recorded
			case n < kept && a.recorded.After(lastKept):
				lastKept = a.recorded
			}
		}
		lost += max(0, len(answers)-kept)
		l.answers[w] = append(answers, answer{})[:kept] // which has the batch that was in doubt
	}
	if !lastKept.Before(firstLost) {
		p.t.Fatal("a batch of", lastKept, "is kept, and one of", firstLost, "is lost")
	}
	return lost
}
