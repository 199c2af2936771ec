package continuous

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"io/fs"
	"maps"
	"time"

	"github.com/scd/scd/engine/store"
	"github.com/scd/scd/internal/wire"
)

// A writer appends to one chain.
type writer struct {
	*Shipper
	id chainID
	// last is the latest of so many segments. Before the first, it has where the chain starts.
	last     segment
	segments int
	stored   int64 // their size
	// pending is a segment that may have been written. Only the very same bytes can be tried again.
	pending *pendingSegment
	// isOpen is set while the last segment has commits, or has completed the chain.
	isOpen bool

	// These are for a chain that is not complete. The task writes the base, from where an earlier one has left off.
	baseTask *task[baseProgress]
	progress baseProgress
	baseErr  error // of the last task
}

type pendingSegment struct {
	segment
	encoded    []byte
	more, open bool
}

var (
	errGap   = errors.New("commits have been dropped before they could be shipped")
	errTaken = errors.New("another server has appended to the chain")
)

// isBroken reports whether an error of ship ends the chain.
func isBroken(err error) bool { return errors.Is(err, errGap) || errors.Is(err, errTaken) }

// ship writes one segment if there is anything to say, or if evenEmpty is set. It reports whether there is more.
func (w *writer) ship(ctx context.Context, evenEmpty bool) (more bool, err error) {
	if w.pending == nil {
		w.pending, err = w.nextSegment(evenEmpty)
		if w.pending == nil {
			return false, err
		}
	}
	location := w.Target.at(w.id.segment(w.segments + 1))
	err = w.Target.Objects.PutNew(ctx, location, w.pending.encoded)
	if errors.Is(err, fs.ErrExist) {
		var found []byte
		found, err = w.Target.Objects.Get(ctx, location)
		if err == nil && !bytes.Equal(found, w.pending.encoded) {
			err = errTaken
		}
	}
	if err != nil {
		return false, err
	}
	w.shippedBytes.Add(int64(len(w.pending.encoded)))
	done := w.pending
	w.stored += int64(len(done.encoded))
	w.last, w.segments, w.isOpen, w.pending = done.segment, w.segments+1, done.open, nil
	return done.more, nil
}

// nextSegment returns nil if there is nothing to say. A body has each commit's time, digest and patches.
func (w *writer) nextSegment(evenEmpty bool) (*pendingSegment, error) {
	now := w.now()
	entries, more, ok := w.queue.after(w.last.To)
	if !ok {
		return nil, errGap
	}
	s := w.last
	s.From, s.Stored, s.Retain = s.To, w.stored, w.Retain
	s.Erasures, s.Recorded = w.erasures.last, maps.Clone(w.erasures.known)
	if !more {
		s.Until = later(s.Until, now)
	}
	body := w.buffer[:0]
	for i := range entries {
		e := &entries[i]
		body = wire.AppendString(e.To.Digest.Append(wire.AppendInt(body, e.RecordedAt)), e.Patches)
		s.To, s.Until = e.To, later(s.Until, time.UnixMicro(e.RecordedAt).UTC())
	}
	if cap(body) <= 4*w.queue.segmentBytes() {
		w.buffer = body
	}
	s.Bytes += int64(len(body))
	completes := !s.isComplete() && w.progress.isDone && w.progress.Commit <= s.To.Commit
	if completes {
		s.Base, s.Since, s.Until = w.progress.base, cmp.Or(s.Since, w.progress.Time), later(s.Until, w.progress.Time)
	}
	for i := 0; i < len(entries) && s.isComplete(); i++ {
		s.noteEarly(&entries[i].Entry)
	}
	open := len(entries) > 0 || completes
	if !open && !evenEmpty {
		return nil, nil //nolint:nilnil // there is none
	}
	encoded := w.Target.encode(w.id.segment(w.segments+1), header{Store: w.source.Identity(), Segment: s}, body)
	return &pendingSegment{s, encoded, more, open}, nil
}

// close ships the rest, and then an empty segment. A restore can then tell if the last with any commits is missing.
func (w *writer) close(ctx context.Context) (err error) {
	for more := true; err == nil && (more || w.isOpen); {
		more, err = w.ship(ctx, w.isOpen)
	}
	return err
}

// A baseProgress describes the parts that have been written.
type baseProgress struct {
	base
	isDone bool
	// The next part starts at this name in this space.
	space store.Space
	name  string
}

// writeBase returns how far it has come, also with an error. A part's body is a whole patch for each record.
func (s *Shipper) writeBase(ctx context.Context, id chainID, p baseProgress) (baseProgress, error) {
	defer s.wake()
	for body := []byte(nil); !p.isDone; {
		next := p
		next.Parts, next.Time, next.isDone, body = p.Parts+1, s.now(), true, body[:0]
		var err error
		next.Commit, err = s.source.ReadFrom(ctx, p.space, p.name, func(w store.Write) bool {
			body = store.AppendPatch(body, &w, true)
			if len(body) >= s.queue.segmentBytes() {
				next.space, next.name, next.isDone = w.Space, w.Name+"\x00", false
			}
			return next.isDone
		})
		if errors.Is(err, store.ErrConflict) && ctx.Err() == nil {
			continue
		} else if err != nil {
			return p, err
		}
		name := id.part(next.Parts)
		encoded := s.Target.encode(name, header{Store: s.source.Identity(), Commit: next.Commit}, body)
		if err := s.Target.Objects.Put(ctx, s.Target.at(name), encoded); err != nil {
			return p, err
		}
		s.shippedBytes.Add(int64(len(encoded)))
		p = next
		p.Bytes, p.Stored = p.Bytes+int64(len(body)), p.Stored+int64(len(encoded))
	}
	return p, nil
}
