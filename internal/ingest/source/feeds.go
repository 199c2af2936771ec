package source

import (
	"context"
	"encoding/json"
	"errors"
	"slices"
	"strings"
	"sync"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/scd/scd/engine"
	"github.com/scd/scd/engine/refusal"
	"github.com/scd/scd/engine/store"
	scdv1 "github.com/scd/scd/gen/scd/v1"
	"github.com/scd/scd/internal/lease"
	"github.com/scd/scd/internal/quote"
)

// Feeds are all the feeds of a server.
type Feeds []*Feed

// A Runner runs the feeds of a server. They are independent, so one that fails holds up no other.
type Runner struct {
	engine *engine.Engine
	feeds  Feeds
}

// NewRunner connects to nothing.
func NewRunner(e *engine.Engine, feeds Feeds) *Runner {
	for _, f := range feeds {
		if f.Exclusive {
			f.lease = lease.Holder{Store: e.Shared(), Name: "source/" + f.Name, Log: f.Log}
		}
	}
	return &Runner{e, feeds}
}

// Run reads until ctx ends.
func (r *Runner) Run(ctx context.Context) {
	var wg sync.WaitGroup
	for _, f := range r.feeds {
		wg.Go(func() {
			defer f.lease.Resign()
			f.lease.Lead(ctx, lease.Job{
				Begin: func(context.Context, store.LeaseTerm) error {
					f.update(func(s *status) { *s = status{} })
					return nil
				},
				Run:    func(ctx context.Context) { f.run(ctx, r.engine) },
				Answer: func(ctx context.Context, question []byte) []byte { return r.answer(ctx, f, question) },
			})
		})
	}
	wg.Wait()
}

// Status returns the status of each feed of a dimension, or for "" of each feed and dimension.
func (r *Runner) Status(ctx context.Context, dimension string) []*scdv1.SourceStatus {
	return r.collect(dimension, func(f *Feed, dimensions []string) []*scdv1.SourceStatus {
		// Between two holders of a lease nobody answers.
		ctx, cancel := context.WithTimeout(ctx, 3*time.Second)
		defer cancel()
		statuses, err := r.route(ctx, f, command{Dimensions: dimensions})
		if err == nil {
			return statuses
		}
		for _, name := range dimensions {
			out := f.newStatus(name)
			out.Advice = "the server that runs this source has not answered; if it is gone, another takes over"
			statuses = append(statuses, out)
		}
		return statuses
	})
}

// OwnStatus is Status for the feeds that this process runs.
func (r *Runner) OwnStatus(ctx context.Context) []*scdv1.SourceStatus {
	return r.collect("", func(f *Feed, dimensions []string) (statuses []*scdv1.SourceStatus) {
		f.lease.IfLeader(ctx, func(ctx context.Context) { statuses, _ = r.execute(ctx, f, command{Dimensions: dimensions}) })
		return statuses
	})
}

func (r *Runner) collect(dimension string, report func(*Feed, []string) []*scdv1.SourceStatus) []*scdv1.SourceStatus {
	var wg sync.WaitGroup
	byFeed := make([][]*scdv1.SourceStatus, len(r.feeds))
	for i, f := range r.feeds {
		if dimension == "" {
			wg.Go(func() { byFeed[i] = report(f, f.Dimensions) })
		} else if slices.Contains(f.Dimensions, dimension) {
			wg.Go(func() { byFeed[i] = report(f, []string{dimension}) })
		}
	}
	wg.Wait()
	return slices.Concat(byFeed...)
}

func (r *Runner) runnable(name string) *Feed {
	for _, f := range r.feeds {
		if f.Name == name && f.RunNow != nil {
			return f
		}
	}
	return nil
}

// Dimensions returns those of a source that can be run on request, or nil if there is none of that name.
func (r *Runner) Dimensions(name string) []string {
	if f := r.runnable(name); f != nil {
		return f.Dimensions
	}
	return nil
}

// RunNow runs a source, for a caller who may read all its dimensions.
func (r *Runner) RunNow(ctx context.Context, name string, force bool) (*scdv1.SourceRun, error) {
	f := r.runnable(name)
	if f == nil {
		return nil, refusal.New(refusal.InvalidRequest,
			"the sources in the server's config file have none named %s", quote.Text(name))
	}
	statuses, err := r.route(ctx, f, command{Run: true, Force: force})
	if err != nil {
		return nil, err
	}
	return statuses[0].GetLastRun(), nil
}

// A command asks the process that runs a feed for the status of some dimensions, or for a run. The answer to a run is
// one status, with only its LastRun.
type command struct {
	Dimensions []string
	Run, Force bool
}

// A reply is the result of a command on its way to another process.
type reply struct {
	// Statuses is an encoded StatusResponse.
	Statuses []byte
	Error    string
	Reason   refusal.Reason
}

// route executes a command here, or forwards it to the holder of the lease.
func (r *Runner) route(ctx context.Context, f *Feed, c command) (statuses []*scdv1.SourceStatus, err error) {
	if f.lease.IfLeader(ctx, func(ctx context.Context) { statuses, err = r.execute(ctx, f, c) }) {
		return statuses, err
	}
	var sent reply
	switch err := f.lease.Forward(ctx, c, &sent); {
	case err != nil:
		return nil, err
	case sent.Reason != "":
		return nil, &refusal.Error{Reason: sent.Reason, Message: sent.Error}
	case sent.Error != "":
		return nil, errors.New(sent.Error)
	}
	var all scdv1.StatusResponse
	err = proto.Unmarshal(sent.Statuses, &all)
	return all.GetSources(), err
}

func (r *Runner) answer(ctx context.Context, f *Feed, question []byte) []byte {
	var c command
	var sent reply
	var statuses []*scdv1.SourceStatus
	err := json.Unmarshal(question, &c)
	if err == nil {
		statuses, err = r.execute(ctx, f, c)
	}
	if err == nil {
		sent.Statuses, err = proto.Marshal(&scdv1.StatusResponse{Sources: statuses})
	}
	if err != nil {
		sent.Error, sent.Reason = err.Error(), refusal.ReasonOf(err)
	}
	text, _ := json.Marshal(sent) //nolint:errchkjson // it has only bytes and strings
	return text
}

func (r *Runner) execute(ctx context.Context, f *Feed, c command) (statuses []*scdv1.SourceStatus, _ error) {
	if !c.Run {
		for _, dimension := range c.Dimensions {
			statuses = append(statuses, f.report(ctx, dimension))
		}
		return statuses, nil
	}
	var run *scdv1.SourceRun
	err := f.refuseDerived(ctx, r.engine)
	if err == nil {
		run, err = f.RunNow(engine.WithCaller(ctx, f.Kind), r.engine, c.Force)
	}
	if err == nil {
		return []*scdv1.SourceStatus{{LastRun: run}}, nil
	}
	text := strings.ToValidUTF8(Reveal(err, f.Dimensions...), "")
	if reason := refusal.ReasonOf(err); reason != "" {
		return nil, &refusal.Error{Reason: reason, Message: text}
	}
	return nil, errors.New(text)
}
