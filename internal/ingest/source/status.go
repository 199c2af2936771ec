package source

import (
	"cmp"
	"context"
	"slices"
	"strings"

	"google.golang.org/protobuf/proto"

	scdv1 "github.com/scd/scd/gen/scd/v1"
)

type status struct {
	source               Source // nil while the feed waits to retry
	applied, deadLetters uint64
	lastDeadLetter       string
	failure              error
}

func (f *Feed) update(change func(*status)) {
	f.mu.Lock()
	defer f.mu.Unlock()
	change(&f.status)
}

func (s *status) add(batch *Batch, wasReady bool) {
	for _, m := range batch.Done {
		if m.Fault != nil {
			s.deadLetters++
			s.lastDeadLetter = m.locatedFault().Error()
		} else if !m.IsMarker {
			s.applied++
		}
	}
	// There may be nothing to read after a failure, so an empty poll of a ready source also counts as recovery.
	if batch.fatal == nil && (len(batch.Done) > 0 || wasReady) {
		s.failure = nil
	}
}

func (f *Feed) newStatus(dimension string) *scdv1.SourceStatus {
	return &scdv1.SourceStatus{Kind: f.Kind, Name: f.Name, Dimension: dimension, State: scdv1.State_STATE_STARTING}
}

// report returns what this process knows of one of the feed's dimensions.
func (f *Feed) report(ctx context.Context, dimension string) *scdv1.SourceStatus {
	var s status
	f.update(func(current *status) { s = *current })
	out := f.newStatus(dimension)
	out.Applied, out.DeadLetters, out.LastDeadLetter = s.applied, s.deadLetters, s.lastDeadLetter
	out.Server = f.lease.Server()
	if s.source != nil && s.source.Ready() {
		out.State = scdv1.State_STATE_OK
	}
	if lagger, ok := s.source.(Lagger); ok {
		lag, err := lagger.Lag(ctx)
		if err == nil {
			out.Lag = &lag
		}
		s.failure = cmp.Or(s.failure, err)
	}
	if f.Describe != nil {
		f.Describe(dimension, out)
	}
	if s.failure != nil {
		out.Error = Reveal(s.failure, dimension)
	}
	if out.GetError() != "" {
		out.State = scdv1.State_STATE_FAILING
	}
	makeValid(&out.Error, &out.Advice, &out.LastDeadLetter)
	if run := out.GetLastRun(); run != nil {
		out.LastRun = proto.CloneOf(run)
		makeValid(&out.LastRun.Error)
	}
	return out
}

// makeValid mends texts that may quote a source's bytes, because a message must be UTF-8.
func makeValid(texts ...*string) {
	for _, text := range texts {
		*text = strings.ToValidUTF8(*text, "")
	}
}

// Private marks an error that may quote a dimension's keys or values. Its text only points to that dimension's status,
// so it is safe to log, and to show to the readers of other dimensions. It returns nil for nil.
func Private(dimension string, err error) error {
	if err == nil {
		return nil
	}
	return &privateError{dimension, err}
}

type privateError struct {
	dimension string
	cause     error
}

func (e *privateError) Unwrap() error { return e.cause }

func (e *privateError) Error() string {
	return "the rows for " + e.dimension + " cannot be stored: scd status " + e.dimension + " has the cause"
}

// Reveal returns the text of an error for someone who may read some dimensions.
func Reveal(err error, dimensions ...string) string {
	text := err.Error()
	for causes := []error{err}; len(causes) > 0; causes = causes[1:] {
		switch cause := causes[0].(type) { //nolint:errorlint // it walks the whole tree
		case *privateError:
			if slices.Contains(dimensions, cause.dimension) {
				text = strings.Replace(text, cause.Error(), Reveal(cause.cause, dimensions...), 1)
			}
		case interface{ Unwrap() error }:
			causes = append(causes, cause.Unwrap())
		case interface{ Unwrap() []error }:
			causes = append(causes, cause.Unwrap()...)
		}
	}
	return text
}
