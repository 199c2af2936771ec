// Package scheduled runs a query on PostgreSQL or Snowflake from time to time, and writes its rows to a dimension.
//
// Without a time column, each run is a snapshot. With one, a run fetches the rows from the last time seen, less an
// overlap, and an engine.Merge writes those that are new. Now and then a full run fetches all rows, and finds deletes.
//
// Either way a run is at most one batch, which is written only after the last row has arrived. The state that decides
// the next run is saved after that batch. A crash between the two only has some rows fetched again.
package scheduled

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"sync"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/scd/scd/engine"
	scdv1 "github.com/scd/scd/gen/scd/v1"
	"github.com/scd/scd/internal/ingest/source"
)

const kind = "query"

// A Query is one scheduled query.
type Query struct {
	*settings
	name     string
	database Database
	log      *slog.Logger

	// turn is full while a run goes on. rescheduled tells the feed that a run on request has ended.
	turn, rescheduled chan struct{}

	mu       sync.Mutex
	state    state
	isLoaded bool
	running  bool
	failures int // of the latest runs, in a row
	applied  uint64
}

// New checks a config. It does not connect. The default name is the dimension's.
func New(name string, config Config, database Database, log *slog.Logger) (*Query, error) {
	s, err := config.check()
	if err != nil {
		return nil, err
	}
	name = cmp.Or(name, config.Dimension)
	return &Query{
		settings: s, name: name, database: database, log: log.With("source", name),
		turn: make(chan struct{}, 1), rescheduled: make(chan struct{}, 1),
	}, nil
}

// Name is what commands call the query.
func (q *Query) Name() string { return q.name }

// Feed returns the feed that runs the query. It is to be called once.
func (q *Query) Feed() *source.Feed {
	return &source.Feed{
		Kind: kind, Name: q.name, Noun: "query", Dimensions: []string{q.Dimension}, Exclusive: true, Log: q.log,
		Open: q.open, Describe: q.describe, RunNow: q.runNow,
	}
}

// Check signs in, and has the database describe the query. It needs no store.
func (q *Query) Check(ctx context.Context) error {
	return q.connected(ctx, func(ctx context.Context, conn Conn) error {
		columns, err := conn.Describe(ctx, q.Query)
		if err == nil {
			_, err = q.match(columns)
		}
		return err
	})
}

func (q *Query) locked(do func()) {
	q.mu.Lock()
	defer q.mu.Unlock()
	do()
}

// inTurn waits until no run goes on.
func (q *Query) inTurn(ctx context.Context, do func() error) error {
	select {
	case <-ctx.Done():
		return ctx.Err()
	case q.turn <- struct{}{}:
		defer func() { <-q.turn }()
		return do()
	}
}

// open reads the state anew, because another server may have run the query meanwhile.
func (q *Query) open(ctx context.Context, w *source.Writer) (source.Source, error) {
	return &scheduler{q, w.Engine}, q.inTurn(ctx, func() error { return q.reload(ctx, w.Engine) })
}

func (q *Query) reload(ctx context.Context, e *engine.Engine) error {
	stored, err := q.load(ctx, e)
	if err != nil {
		return err
	}
	q.locked(func() {
		// Memory knows more of this process's own last run: the cause of a failure, and an end that could not be saved.
		if !q.isLoaded || stored.Runs != q.state.Runs {
			q.state, q.isLoaded, q.failures = stored, true, 0
		}
	})
	return nil
}

// firstPause follows a failed run. It doubles with each further one, because each try may wake a warehouse.
const firstPause = time.Minute

// due returns when the next run is to begin. The caller holds mu.
func (q *Query) due() time.Time {
	s := &q.state
	failedAt := s.Begun // if the run never ended
	switch {
	case s.Begun.IsZero():
		return time.Time{}
	case s.Last == nil || s.Last.Started.Before(s.Begun):
	case s.Last.Failed:
		failedAt = s.Last.Ended
	default:
		return q.next(s.Begun)
	}
	retry := failedAt.Add(firstPause << min(max(q.failures-1, 0), 20))
	if regular := q.next(failedAt); regular.Before(retry) {
		return regular
	}
	return retry
}

// A scheduler is the open source.
type scheduler struct {
	*Query
	engine *engine.Engine
}

func (s *scheduler) Ready() bool           { return true }
func (s *scheduler) Close(context.Context) {}

// Poll runs the query if that is due, and otherwise waits a while. A failed run is in the status, and closes nothing.
func (s *scheduler) Poll(ctx context.Context) (*source.Batch, error) {
	const maxWait = 10 * time.Second // a timer does not follow the clock when that is set
	var wait time.Duration
	err := s.inTurn(ctx, func() error {
		s.locked(func() { wait = time.Until(s.due()) })
		if wait <= 0 {
			_, _ = s.run(ctx, s.engine, false)
		}
		return nil
	})
	if wait > 0 {
		select {
		case <-ctx.Done():
		case <-s.rescheduled:
		case <-time.After(min(wait, maxWait)):
		}
	}
	return &source.Batch{}, cmp.Or(err, ctx.Err())
}

func (q *Query) runNow(ctx context.Context, e *engine.Engine, force bool) (out *scdv1.SourceRun, _ error) {
	err := q.inTurn(ctx, func() error {
		if err := q.reload(ctx, e); err != nil {
			return err
		}
		r, err := q.run(ctx, e, force)
		out = r.message()
		return err
	})
	select {
	case q.rescheduled <- struct{}{}:
	default:
	}
	return out, err
}

// run does one run and records it. The caller has the turn.
func (q *Query) run(ctx context.Context, e *engine.Engine, force bool) (*report, error) {
	var s state
	q.locked(func() {
		q.state.Runs, q.state.Begun, q.running = q.state.Runs+1, time.Now().UTC(), true
		s = q.state
	})
	r := &run{Query: q, engine: e, force: force, progress: s.Progress}
	r.Tag, r.Started = fmt.Sprint(q.tagPrefix(), s.Runs), s.Begun
	err := q.save(ctx, e, &s)
	if err == nil {
		err = r.do(ctx)
	}
	r.Ended = time.Now().UTC()
	if err != nil && ctx.Err() != nil { // the server is stopping, or the caller has gone
		q.locked(func() { q.running = false })
		return &r.report, ctx.Err()
	}
	if err != nil {
		r.Failed, r.cause = true, source.Reveal(err, q.Dimension)
		q.log.WarnContext(ctx, "the query failed", "tag", r.Tag, "error", err)
	} else {
		s.Progress = r.progress
		q.log.InfoContext(ctx, "the query ran", "tag", r.Tag, "full", r.Full, "rows", r.Rows)
	}
	s.Last = &r.report
	if unsaved := q.save(ctx, e, &s); unsaved != nil {
		q.log.WarnContext(ctx, "the query's state was not saved, so a restart would repeat the run", "error", unsaved)
	}
	q.locked(func() {
		q.state, q.running, q.failures, q.applied = s, false, q.failures+1, q.applied+uint64(r.Accepted)
		if err == nil {
			q.failures = 0
		}
	})
	return &r.report, err
}

func (q *Query) tagPrefix() string { return kind + ":" + q.name + ":" }

func (q *Query) describe(_ string, out *scdv1.SourceStatus) {
	q.mu.Lock()
	defer q.mu.Unlock()
	out.Applied = q.applied
	if last := q.state.Last; last == nil {
		out.State = scdv1.State_STATE_STARTING
	} else {
		out.LastRun = last.message()
		out.Error = out.GetLastRun().GetError()
		if last.Ahead > 0 {
			out.Advice = fmt.Sprintf("%s was ahead of the database's clock in %d of the last run's rows: "+
				"if it holds local times, convert them in the query", q.TimeColumn, last.Ahead)
		}
	}
	if q.running {
		out.Advice = "a run has been going on since " + q.state.Begun.Format(time.RFC3339)
	} else if due := q.due(); !due.IsZero() {
		out.NextRunAt = timestamppb.New(due)
	}
}
