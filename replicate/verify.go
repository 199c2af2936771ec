package replicate

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/scd/scd/engine"
	"github.com/scd/scd/engine/schema"
)

// A Verdict is the outcome of comparing one dimension in one destination.
type Verdict struct {
	Destination string
	Schema      *schema.Schema
	Finding
	// Repaired is set if what was found has been mended.
	Repaired bool
}

// Verify compares the tables with the store. A dimension that has changes pending is synced
// first, from the same cut. With repair it mends what it finds.
func (r *Replicator) Verify(ctx context.Context, scope Scope, repair bool) ([]Verdict, error) {
	return each(ctx, r, scope, func(t *target, names []string) (verdicts []Verdict, err error) {
		// One at a time, so that the others are not kept from their syncs.
		for _, name := range names {
			v, failure := t.verify(ctx, name, repair)
			if failure != nil {
				err = errors.Join(err, fmt.Errorf("verify %s in %s: %w", name, t.Name, failure))
			} else if v.Schema != nil {
				verdicts = append(verdicts, v)
			}
		}
		return verdicts, err
	})
}

func (t *target) verify(ctx context.Context, name string, repair bool) (v Verdict, err error) {
	r, err := t.claim(ctx, []string{name}, Request{})
	if err != nil {
		return v, err
	}
	defer r.end()
	err = r.withCuts(func(ctx context.Context, cuts []*engine.Cut) error {
		if len(cuts) == 0 {
			return nil
		}
		v = Verdict{Destination: t.Name, Schema: cuts[0].Schema}
		err := r.catchUp(ctx, cuts[0], repair, &v)
		if err != nil || (v.Problem != "" && !v.Repaired) {
			return err
		}
		return r.compare(ctx, cuts[0], repair, &v)
	})
	return v, err
}

// catchUp ships what is pending. It leaves damage for compare to find, and reports damage that
// rules a comparison out or that the sync has had to mend.
func (r *round) catchUp(ctx context.Context, cut *engine.Cut, repair bool, v *Verdict) error {
	session, err := r.Destination.Open(ctx, r.engine.Identity())
	if err != nil {
		return err
	}
	defer session.Close()
	held, err := session.Inspect(ctx, cut, false)
	if err != nil {
		return err
	}
	changes, err := r.changesSince(cut, held)
	if err != nil || isEmpty(changes) {
		return err
	}
	r.mu.Lock()
	f := r.followed[cut.Schema.Name]
	suspended, pending, first := r.suspension.covers(f.name), !f.Oldest.IsZero(), f.Checkpoint == ""
	r.mu.Unlock()
	if !first {
		v.Problem = held.Drifted
	}
	if !pending {
		v.Problem = cmp.Or(changes.Lost, "the checkpoint is older than the last sync")
	}
	if !pending && !repair {
		return nil
	} else if suspended {
		return fmt.Errorf("it needs a sync, and %w", errSuspended)
	}
	v.Repaired, r.deltas = v.Problem != "", map[string]*Delta{}
	if err := r.shipIn(ctx, session, []*engine.Cut{cut}); err != nil {
		r.recordFailure(err)
		return err
	}
	return nil
}

func (r *round) compare(ctx context.Context, cut *engine.Cut, repair bool, v *Verdict) error {
	session, err := r.Destination.Open(ctx, r.engine.Identity())
	if err != nil {
		return err
	}
	defer session.Close()
	if _, err := session.Inspect(ctx, cut, false); err != nil {
		return err
	}
	found, err := session.Verify(ctx, cut, repair)
	if err != nil || (found.Differing == 0 && found.Problem == "") {
		v.Versions = found.Versions
		return err
	}
	if v.Finding, v.Repaired = found, repair; !repair {
		return nil
	}
	r.log.InfoContext(ctx, "repaired", "dimension", cut.Schema.Name, "keys", found.Differing)
	r.update(ctx, func(f *followed) bool { f.Unannounced = true; return true })
	return r.announce(ctx, session, []string{cut.Schema.Name})
}
