package engine

import (
	"context"
	"maps"
	"slices"
	"strings"

	"github.com/scd/scd/engine/change"
	"github.com/scd/scd/engine/internal/catalog"
	"github.com/scd/scd/engine/internal/changelog"
	"github.com/scd/scd/engine/internal/suppression"
	"github.com/scd/scd/engine/refusal"
	"github.com/scd/scd/engine/schema"
	"github.com/scd/scd/engine/store"
)

// CatchUpErasures takes the suppressions that a destination holds for a dimension. A suppression that the store lacks
// means that the store was restored from a backup older than an erasure. That erasure is done again, which reads every
// key. It returns how many suppressions were new. It does nothing unless id is the dimension's: see
// follow.ReadSnapshot.Dimension.
func (e *Engine) CatchUpErasures(ctx context.Context, name, id string, lines []string) (learned int, err error) {
	missed, err := suppression.Parse(lines)
	if err != nil {
		return 0, err
	}
	var q *writeQueue
	if err := e.catalog.With(ctx, name, func(d *catalog.Dimension) error {
		q = e.queueOf(d)
		if d.Identity() != id {
			clear(missed)
		}
		return suppression.Open(d).KeepMissing(missed)
	}); err != nil || len(missed) == 0 {
		return 0, err
	}
	done, err := e.lock(ctx, q, name)
	if err != nil {
		return 0, err
	}
	defer done()
	for learned = len(missed); len(missed) > 0 && err == nil; {
		err = e.erase(ctx, name, func(x *eraseCommit) error {
			if x.From.Identity() != id {
				clear(missed)
			}
			return x.catchUp(missed)
		})
	}
	return learned, err
}

// catchUp adds a batch for some of the missed suppressions, after taking out those that are done.
// A suppression is written with the removal of its key, or once no key is left that it could be for.
func (x *eraseCommit) catchUp(missed map[string]suppression.Times) error {
	if err := x.suppressions.KeepMissing(missed); err != nil || len(missed) == 0 {
		return err
	}
	var keys, names []string
	for head, err := range x.From.Scan(store.Heads, "", "") {
		if err != nil {
			return err
		}
		own, err := x.suppressions.NamesOf([]string{head.Name})
		if err != nil {
			return err
		}
		own = slices.DeleteFunc(own, func(name string) bool {
			wanted, isMissed := missed[name]
			return !isMissed || wanted.Until <= x.suppressions.Named(name).Until
		})
		if len(own) > 0 {
			keys, names = append(keys, head.Name), append(names, own...)
		}
		if len(keys) == maxErasedKeys {
			break
		}
	}
	if len(keys) < maxErasedKeys {
		for name := range missed {
			names = append(names, name)
			if len(names) > 2*maxErasedKeys {
				break
			}
		}
	}
	for _, name := range names {
		x.suppressions.Raise(name, missed[name])
	}
	_, err := x.removeKeys(x.From.Ctx, keys, &Erased{})
	return err
}

// Suppressions are some of one dimension's, with all that another store needs to repeat their erasures.
type Suppressions struct {
	Dimension, ID  string
	Secrets, Lines []string
	// Batch is the dimension's latest when they were read.
	Batch uint64
}

// SuppressionsSince returns those that each dimension has added or raised after a batch. known has that batch by the
// dimension's id.
func (e *Engine) SuppressionsSince(ctx context.Context, known map[string]uint64) (all []Suppressions, _ error) {
	isNew := func(d *catalog.Dimension) bool {
		since, ok := known[d.Identity()]
		return d.HasErasures() && (!ok || d.SuppressedBy > since)
	}
	err := e.forDimensions(ctx, isNew, func(name string) error {
		return e.catalog.With(ctx, name, func(d *catalog.Dimension) (err error) {
			s := Suppressions{Dimension: name, ID: d.Identity(), Batch: d.Batch}
			for line, err := range suppression.Lines(d, known[s.ID]) {
				if err != nil {
					return err
				}
				s.Lines = append(s.Lines, line)
			}
			s.Secrets, err = suppression.Secrets(d)
			if err == nil {
				all = append(all, s)
			}
			return err
		})
	})
	return all, err
}

// RepeatErasures is CatchUpErasures for a store that has been restored from a continuous backup. If the dimension was
// later dropped and defined again, the keys that were erased from that one leave this one too. Those erasures are told
// from an earlier dimension's by being after this one's last rows.
func (e *Engine) RepeatErasures(ctx context.Context, s Suppressions) (learned int, err error) {
	var id string
	var lastRows schema.Time
	err = e.catalog.With(ctx, s.Dimension, func(d *catalog.Dimension) error {
		if d.Identity() == s.ID || (!d.Schema.IsDerived() && d.LastKeyID > 0) {
			id, lastRows = d.Identity(), d.FedAt
		}
		return nil
	})
	if refusal.ReasonOf(err) == refusal.DimensionNotFound || (err == nil && id == "") {
		return 0, nil
	}
	if err == nil && id != s.ID {
		s.Lines = suppression.After(s.Lines, lastRows)
		if len(s.Lines) > 0 {
			_, err = e.ImportSuppressions(ctx, s.Dimension, s.Secrets, nil)
		}
	}
	if err != nil {
		return 0, err
	}
	return e.CatchUpErasures(ctx, s.Dimension, id, s.Lines)
}

// ExportSuppressions passes on all of a dimension's suppressions, in pages, with the secrets that they are hashed with.
// Whoever has both can confirm a guess at an erased key.
func (e *Engine) ExportSuppressions(ctx context.Context, name string, each func(secrets, lines []string) error) error {
	return e.withReadSnapshot(ctx, name, Current, func(d *catalog.Dimension) error {
		secrets, err := suppression.Secrets(d)
		if err != nil {
			return err
		}
		var page []string
		room := pager{size: defaultPageSize}
		for line, err := range suppression.Lines(d, 0) {
			for err == nil && !room.fits(len(line)) {
				page, room, err = nil, pager{size: defaultPageSize}, each(secrets, page)
			}
			if err != nil {
				return err
			}
			page = append(page, line)
		}
		if len(page) == 0 {
			return nil
		}
		return each(secrets, page)
	})
}

// ImportSuppressions adds the secrets and suppressions of an export of changes. It removes no key.
// It returns how many suppressions were new.
func (e *Engine) ImportSuppressions(ctx context.Context, name string, secrets, lines []string) (added int, err error) {
	wanted, err := parseImport(secrets, lines)
	if err != nil {
		return 0, err
	}
	err = e.withLock(ctx, name, func(d *catalog.Dimension) error {
		if err := d.CheckWritable(); err != nil {
			return err
		}
		wanted := maps.Clone(wanted) // the step may run again
		c, s := d.Begin(), suppression.Open(d)
		if err := suppression.AddSecrets(c, secrets); err != nil {
			return err
		}
		if err := s.KeepMissing(wanted); err != nil || len(wanted)+len(c.Writes) == 0 {
			return err
		}
		for name, one := range wanted {
			s.Raise(name, one)
		}
		added = len(wanted)
		h := changelog.Header{Kind: change.KindErase, Changes: added, Earliest: schema.Forever}
		changelog.AddBatch(ctx, c, &h, e.now())
		s.Write(c)
		return c.Send(ctx)
	})
	return added, err
}

// CheckSuppressions returns the error that ImportSuppressions would give for their form.
func CheckSuppressions(secrets, lines []string) error {
	_, err := parseImport(secrets, lines)
	return err
}

func parseImport(secrets, lines []string) (map[string]suppression.Times, error) {
	isMalformed := func(secret string) bool {
		return secret == "" || len(secret) > change.MaxLabelBytes || strings.Contains(secret, "\n")
	}
	switch err := checkCount("request", len(lines), "suppressions", maxErasedKeys); {
	case err != nil:
		return nil, err
	case len(secrets) == 0:
		return nil, refusal.New(refusal.InvalidRequest, "the suppressions come without the secret that they are hashed with")
	case slices.ContainsFunc(secrets, isMalformed):
		return nil, refusal.New(refusal.InvalidRequest, "a secret is not one that an export has given")
	}
	return suppression.Parse(lines)
}
