package postgres

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/scd/scd/engine"
	scdv1 "github.com/scd/scd/gen/scd/v1"
	"github.com/scd/scd/internal/wait"
)

// A status is what the sessions have to tell. The Log's mutex guards it.
type status struct {
	// isFlowing is set while the log is read, and is past any transaction that was refused.
	isFlowing bool
	// oldest is when the first transaction that is yet to be written committed. It is zero if none is known.
	oldest    time.Time
	heldBytes *uint64
	// work is what a source that is starting is busy with.
	work    string
	gap     string
	gapAt   time.Time
	lastRun *scdv1.SourceRun
	counts  map[string]*counts // by dimension
	// requests wait for the tables to be copied.
	requests []*copyRequest
}

type counts struct {
	applied, deadLetters uint64
	lastDeadLetter       string
}

// gapShown is how long the status tells of changes that were missed.
const gapShown = 7 * 24 * time.Hour

func (l *Log) update(change func(*status)) {
	l.mu.Lock()
	defer l.mu.Unlock()
	change(&l.status)
}

func (st *status) countsOf(dimension string) *counts {
	if st.counts == nil {
		st.counts = map[string]*counts{}
	}
	if st.counts[dimension] == nil {
		st.counts[dimension] = &counts{}
	}
	return st.counts[dimension]
}

func (l *Log) describe(dimension string, out *scdv1.SourceStatus) {
	l.update(func(st *status) {
		c := st.countsOf(dimension)
		out.Applied, out.DeadLetters, out.LastDeadLetter = c.applied, c.deadLetters, c.lastDeadLetter
		out.DeadLetterDimension, out.HeldLogBytes, out.LastRun = l.config.DeadLetter, st.heldBytes, st.lastRun
		if !st.oldest.IsZero() {
			out.LagSeconds = new(max(0, time.Since(st.oldest).Seconds()))
		} else if st.isFlowing {
			out.LagSeconds = new(0.0)
		}
		out.Advice = st.work
		if st.work == "" && time.Since(st.gapAt) < gapShown {
			out.Advice = fmt.Sprintf("at %s, %s. Changes were missed, and a copy catches up with only the last state of "+
				"each row", st.gapAt.UTC().Format(time.RFC3339), st.gap)
		}
	})
}

func (l *Log) countApplied(dimension string, changes int) {
	l.update(func(st *status) { st.countsOf(dimension).applied += uint64(changes) })
}

func (l *Log) countDeadLetter(dimension, cause string) {
	l.update(func(st *status) {
		c := st.countsOf(dimension)
		c.deadLetters, c.lastDeadLetter = c.deadLetters+1, cause
	})
}

func (l *Log) showWork(work string) { l.update(func(st *status) { st.work = work }) }

// showLag takes the transactions that are about to be written.
func (l *Log) showLag(group []*transaction) {
	for _, t := range group {
		if t.commit != 0 {
			l.update(func(st *status) { st.oldest = t.committed.UTC() })
			return
		}
	}
}

func (s *session) showGap() {
	s.update(func(st *status) { st.gap, st.gapAt = s.state.Gap, s.state.GapAt })
}

func (s *session) showSlot(slots []slot) {
	var held uint64
	if i := slices.IndexFunc(slots, func(found slot) bool { return found.name == s.slot }); i >= 0 {
		held = slots[i].heldBytes
	}
	s.update(func(st *status) { st.heldBytes = &held })
}

// showWhileBusy keeps the lag and the size of the held log true while the session reads no log, until stop is called.
// A copy, or the wait before it, may take hours.
func (s *session) showWhileBusy(ctx context.Context) (stop func()) {
	s.update(func(st *status) { st.oldest = cmp.Or(st.oldest, time.Now()) })
	ctx, cancel := context.WithCancel(ctx)
	var running sync.WaitGroup
	running.Go(func() {
		for pause := surveyInterval; wait.Sleep(ctx, pause); pause = min(2*pause, surveyTimeout) {
			if conn, err := s.database.Connect(ctx); err == nil { // otherwise the session fails too
				if slots, err := s.listSlots(ctx, conn); err == nil {
					s.showSlot(slots)
				}
				conn.Close(ctx)
			}
		}
	})
	return func() {
		cancel()
		running.Wait()
	}
}

// A copyRun is the copies that were taken at one position.
type copyRun struct {
	start                            time.Time
	tag                              string
	rows, inserted, updated, deleted uint64
}

func (r *copyRun) add(receipt engine.Receipt) {
	r.rows += uint64(receipt.Accepted)
	r.inserted += uint64(receipt.Inserted)
	r.updated += uint64(receipt.Updated)
	r.deleted += uint64(receipt.Deleted)
}

func (l *Log) showRun(r *copyRun) {
	l.update(func(st *status) {
		st.lastRun = &scdv1.SourceRun{
			StartedAt: timestamppb.New(r.start), DurationSeconds: time.Since(r.start).Seconds(), Full: true, Tag: r.tag,
			Rows: r.rows, Inserted: r.inserted, Updated: r.updated, Deleted: r.deleted,
		}
	})
}

// A copyRequest asks for every table to be copied again.
type copyRequest struct {
	// skipsLog is set if the changes that are left in the log are not to be read.
	skipsLog bool
	done     chan error
}

// copyNow waits for the session at hand, or the next one, to carry out a request.
func (l *Log) copyNow(ctx context.Context, _ *engine.Engine, force bool) (run *scdv1.SourceRun, _ error) {
	request := &copyRequest{skipsLog: force, done: make(chan error, 1)}
	l.update(func(st *status) { st.requests = append(st.requests, request) })
	select {
	case err := <-request.done:
		l.update(func(st *status) { run = st.lastRun })
		return run, err
	case <-ctx.Done():
		l.update(func(st *status) {
			st.requests = slices.DeleteFunc(st.requests, func(r *copyRequest) bool { return r == request })
		})
		return nil, ctx.Err()
	}
}

func (l *Log) takeRequests() (requests []*copyRequest) {
	l.update(func(st *status) { requests, st.requests = st.requests, nil })
	return requests
}

func answer(requests []*copyRequest, err error) {
	for _, r := range requests {
		r.done <- err
	}
}
