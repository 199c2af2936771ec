package scheduled

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/scd/scd/engine"
	"github.com/scd/scd/engine/schema"
	scdv1 "github.com/scd/scd/gen/scd/v1"
)

// A state is what a query keeps in the store, as a note. It holds no key and no value.
type state struct {
	// Query is a digest of the settings that decide which rows are fetched.
	Query string `json:"query"`
	// Runs counts the runs that have begun, and Begun is when the latest did. Both are stored before it connects.
	Runs  uint64    `json:"runs"`
	Begun time.Time `json:"begun,omitzero"`
	// Last is the latest run that has ended.
	Last     *report  `json:"last,omitzero"`
	Progress progress `json:"progress"`
}

// A progress is what the runs that succeeded have stored. It is saved after their rows, so it is never ahead of them.
type progress struct {
	// Dimension tells the dimension from any other that has had its name.
	Dimension string `json:"dimension,omitzero"`
	// Clock is the time that dates the latest run.
	Clock schema.Time `json:"clock,omitzero"`
	// Seen is the latest time in the time column that was not ahead of the database's clock, or nil.
	Seen *schema.Time `json:"seen,omitzero"`
	// Full is when the latest full run began.
	Full time.Time `json:"full,omitzero"`
}

// A report says what a run did.
type report struct {
	Tag      string    `json:"tag"`
	Started  time.Time `json:"started"`
	Ended    time.Time `json:"ended"`
	Full     bool      `json:"full,omitzero"`
	Rows     int       `json:"rows,omitzero"`
	Accepted int       `json:"accepted,omitzero"`
	Inserted int       `json:"inserted,omitzero"`
	Updated  int       `json:"updated,omitzero"`
	Deleted  int       `json:"deleted,omitzero"`
	// Ahead counts the rows whose time is ahead of the database's clock.
	Ahead  int  `json:"ahead,omitzero"`
	Failed bool `json:"failed,omitzero"`
	// cause is not stored, because it may quote values.
	cause string
}

func (r *report) message() *scdv1.SourceRun {
	out := &scdv1.SourceRun{
		StartedAt: timestamppb.New(r.Started), DurationSeconds: r.Ended.Sub(r.Started).Seconds(), Full: r.Full, Tag: r.Tag,
		Rows: uint64(r.Rows), Accepted: uint64(r.Accepted), Inserted: uint64(r.Inserted), Updated: uint64(r.Updated),
		Deleted: uint64(r.Deleted), Error: r.cause,
	}
	if r.Failed && r.cause == "" {
		out.Error = "the last run failed before this server took over: the next try will show the cause"
	}
	return out
}

func (s *settings) digest() string {
	sum := sha256.Sum256(fmt.Appendf(nil, "%q %q %q %q %q %t",
		s.Query, s.TimeColumn, s.Dimension, s.Rename, s.Ignore, s.IgnoreUnknown))
	return fmt.Sprintf("%x", sum[:8])
}

func (q *Query) noteName() string { return "source/query/" + q.name }

// load returns the stored state. A query that has been edited starts again, at once and with a full run.
func (q *Query) load(ctx context.Context, e *engine.Engine) (s state, _ error) {
	text, err := e.Note(ctx, q.noteName())
	if err == nil && text != "" {
		err = json.Unmarshal([]byte(text), &s)
	}
	if digest := q.digest(); s.Query != digest {
		s = state{Query: digest, Runs: s.Runs, Progress: progress{Dimension: s.Progress.Dimension, Clock: s.Progress.Clock}}
	}
	return s, err
}

func (q *Query) save(ctx context.Context, e *engine.Engine, s *state) error {
	text, err := json.Marshal(s)
	if err != nil {
		return err
	}
	return e.SetNote(ctx, q.noteName(), string(text))
}
