// Package replicate keeps destinations in step with an engine.
//
// It ships state, not events: for each key that the log names after a destination's
// checkpoint, the versions as they now are. The checkpoint lives in the destination and
// moves only with the data, so a sync can fail at any point and simply be run again.
//
// What the replicator keeps in the store only tells it when there is work, and feeds the status.
// Every sync that ships anything asks the destination first.
package replicate

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"time"

	"github.com/scd/scd/engine"
	"github.com/scd/scd/internal/quote"
)

// A Target is a destination and what is asked of it.
type Target struct {
	Name        string
	Destination Destination
	// Policy holds for the dimensions that are not in Dimensions.
	Policy
	Dimensions map[string]Policy
	// Local is set if the tables are files of this machine. Looking at them then costs nothing,
	// and an erasure waits for them.
	Local bool
}

// A Policy says when and how a dimension is synced.
type Policy struct {
	// TargetLag is how long a change may take to reach the destination, or Manual.
	TargetLag time.Duration
	// Mode is Incremental, Full, or empty for whichever is cheaper each time.
	Mode Action
}

func (t *Target) policyOf(dimension string) Policy {
	if own, ok := t.Dimensions[dimension]; ok {
		return own
	}
	return t.Policy
}

// Manual is the TargetLag of a dimension that is synced only on request.
const Manual time.Duration = -1

// A Replicator is safe for concurrent use.
type Replicator struct {
	engine  *engine.Engine
	targets []*target
}

type target struct {
	Target
	engine *engine.Engine
	log    *slog.Logger

	mu         sync.Mutex
	suspension suspension
	followed   map[string]*followed // by dimension
}

// New returns a Replicator that does nothing until Run or a request.
func New(ctx context.Context, e *engine.Engine, log *slog.Logger, targets ...Target) (*Replicator, error) {
	r := &Replicator{engine: e}
	for _, config := range targets {
		t := &target{Target: config, engine: e, log: log.With("destination", config.Name), followed: map[string]*followed{}}
		if err := t.load(ctx, "", &t.suspension); err != nil {
			return nil, err
		}
		for name := range t.Dimensions {
			if _, err := e.Dimension(ctx, name); engine.ReasonOf(err) == engine.DimensionNotFound {
				t.log.WarnContext(ctx, "there are settings for a dimension that is not defined", "dimension", name)
			}
		}
		r.targets = append(r.targets, t)
	}
	return r, nil
}

// A Scope picks a destination and a dimension by name. An empty name stands for all.
type Scope struct{ Destination, Dimension string }

// each runs work for the scope's targets side by side, so that one that fails or hangs does not
// stop the others. It passes the scope's dimensions, in order of name.
func each[T any](ctx context.Context, r *Replicator, scope Scope, work func(*target, []string) ([]T, error)) ([]T, error) {
	targets, names, err := r.resolve(ctx, scope)
	if err != nil {
		return nil, err
	}
	results, failures := make([][]T, len(targets)), make([]error, len(targets))
	var wg sync.WaitGroup
	for i, t := range targets {
		wg.Go(func() { results[i], failures[i] = work(t, names) })
	}
	wg.Wait()
	return slices.Concat(results...), errors.Join(failures...)
}

func (r *Replicator) resolve(ctx context.Context, scope Scope) (targets []*target, dimensions []string, err error) {
	var known []string
	for _, t := range r.targets {
		if known = append(known, t.Name); scope.Destination == "" || scope.Destination == t.Name {
			targets = append(targets, t)
		}
	}
	if scope.Destination != "" && len(targets) == 0 {
		message := fmt.Sprintf("the server has no destination %s; it has %v", quote.Text(scope.Destination), known)
		return nil, nil, &engine.Error{Reason: engine.InvalidRequest, Message: message}
	}
	if scope.Dimension != "" {
		_, err := r.engine.Dimension(ctx, scope.Dimension)
		return targets, []string{scope.Dimension}, err
	}
	schemas, err := r.engine.Dimensions(ctx)
	for _, s := range schemas {
		dimensions = append(dimensions, s.Name)
	}
	return targets, dimensions, err
}

// load reads the note about a dimension, or about the target if the name is empty.
func (t *target) load(ctx context.Context, dimension string, into any) error {
	text, err := t.engine.Note(ctx, t.noteName(dimension))
	if err != nil || text == "" {
		return err
	}
	return json.Unmarshal([]byte(text), into)
}

func (t *target) save(ctx context.Context, dimension string, note any) error {
	text, err := json.Marshal(note)
	if err != nil {
		return err
	}
	return t.engine.SetNote(context.WithoutCancel(ctx), t.noteName(dimension), string(text))
}

func (t *target) noteName(dimension string) string { return "replicate/" + t.Name + "/" + dimension }
