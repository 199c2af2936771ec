package replicate

import (
	"context"
	"errors"
	"time"
)

// update changes each member, and saves the notes of those for which change says so.
func (r *round) update(ctx context.Context, change func(*replica) bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, rep := range r.members {
		if !change(rep) {
			continue
		}
		if err := r.save(ctx, rep.name, &rep.note); err != nil {
			r.log.WarnContext(ctx, "cannot keep the state of replication", "dimension", rep.name, "error", err)
		}
	}
}

// recordCommit returns the dimensions to announce.
func (r *round) recordCommit(ctx context.Context) (changed []string) {
	now := time.Now()
	r.update(ctx, func(rep *replica) bool {
		delta := r.deltas[rep.name]
		if delta == nil {
			return false
		}
		checkpoint, was := delta.found, rep.Checkpoint
		if delta.Action != None {
			checkpoint, delta.Start, delta.Duration = delta.Snapshot.Cursor, r.start, now.Sub(r.start)
			rep.remember(delta.Refresh)
			r.log.InfoContext(ctx, "synced", "dimension", rep.name, "action", delta.Action, "reason", delta.Reason,
				"keys", delta.Keys, "took", delta.Duration.Round(time.Millisecond))
		}
		if delta.Action == Full || delta.Action == Resync {
			rep.Damage = ""
		}
		// A checkpoint that is new to us is from a commit whose reply was lost.
		moved := delta.Action != None || checkpoint != was
		rep.Unannounced = rep.Unannounced || moved
		if rep.Unannounced {
			changed = append(changed, rep.name)
		}
		rep.reached(delta.Snapshot.Cursor, checkpoint, now)
		rep.syncedBy, rep.preempted = r.attempt, 0
		r.recordPace(rep, now)
		r.noteResult(rep.name, delta.Refresh)
		advised := rep.Advice != delta.Advice
		rep.Advice = delta.Advice
		return moved || advised
	})
	return changed
}

// noteResult keeps what an earlier attempt has shipped if a later one found nothing left. The caller holds mu.
func (r *round) noteResult(name string, refresh Refresh) {
	if _, noted := r.results[name]; !noted || refresh.Action != None {
		r.results[name] = refresh
	}
}

func (r *round) recordFailure(err error) {
	if r.ctx.Err() != nil { // it may have committed
		r.update(r.ctx, func(rep *replica) bool { rep.inspected = time.Time{}; return false })
		return
	}
	r.log.ErrorContext(r.ctx, "sync failed; will try again", "error", describe(err))
	now := time.Now()
	failed := Refresh{Start: r.start, Duration: now.Sub(r.start), Action: None, Error: describe(err)}
	if e, ok := errors.AsType[interface {
		error
		QueryID() string
	}](err); ok {
		failed.QueryID = e.QueryID()
	}
	culprit, _ := errors.AsType[*blamed](err)
	_, committed := errors.AsType[unannounced](err)
	r.update(r.ctx, func(rep *replica) bool {
		delta := r.deltas[rep.name]
		if (committed && !rep.Unannounced) || (rep.idle() && delta == nil && !r.inspectsAll()) {
			return false
		}
		refresh := failed
		if delta != nil && !committed {
			refresh.Action, refresh.Reason = delta.Action, delta.Reason
		}
		if !committed {
			rep.inspected = time.Time{}
		}
		switch guilty := culprit != nil && culprit.dimension == rep.name; {
		case guilty && errors.Is(err, context.DeadlineExceeded): // a second wait would be too long for the others
			rep.blames = maxBlames
		case committed:
			rep.blames = 0
		case guilty:
			rep.blames++
		case culprit != nil:
			rep.failures = 0 // it may do better without that one
		}
		rep.Error = refresh.Error
		rep.remember(refresh)
		rep.backOff(now)
		return true
	})
}

// inspectsAll reports whether every member is inspected, also if it has nothing to ship.
func (r *round) inspectsAll() bool {
	return r.Local || r.request.Check || r.request.Full || r.request.TakeOver
}

// describe names the dimension that an error is about, if there is one.
func describe(err error) string {
	if culprit, ok := errors.AsType[*blamed](err); ok {
		return culprit.dimension + ": " + err.Error()
	}
	return err.Error()
}
