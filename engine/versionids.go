package engine

import (
	"context"

	"github.com/cespare/xxhash/v2"

	"github.com/scd/scd/engine/internal/catalog"
	"github.com/scd/scd/engine/internal/importedid"
	"github.com/scd/scd/engine/refusal"
	"github.com/scd/scd/engine/schema"
	"github.com/scd/scd/engine/store"
	"github.com/scd/scd/engine/timeline"
	"github.com/scd/scd/internal/quote"
)

// GetVersion returns the version that has an integer id. It may be a deleted one.
func (e *Engine) GetVersion(
	ctx context.Context, name, id string, knownAt schema.Time, options ...ReadOption,
) (s *schema.Schema, found Row, err error) {
	err = e.withKnown(ctx, name, knownAt, func(d *catalog.Dimension) error {
		s, found = d.Schema, Row{}
		if !s.HasIntegerIDs() {
			return refusal.New(refusal.InvalidRequest,
				"a version can be read by its id only under version_ids: integer: read it by its key and a time")
		}
		k, at, err := importedid.Find(d, id)
		if err == nil && k != nil {
			err = k.Versions(at, schema.Forever, func(v timeline.Version) bool {
				if v.ID == id {
					found.Version = &v
				}
				return false
			})
		}
		switch {
		case err != nil:
			return err
		case found.Version == nil:
			return refusal.New(refusal.RowNotFound, "no version has the id %s", quote.Text(id))
		}
		return found.setRevision(k, knownAt)
	}, options...)
	return s, found, err
}

// A restored store does not know which ids were given out after its backup, and facts may carry them. So its counters
// move on by restoreGap, and by one more for each microsecond since the dimension's last batch. The second part keeps
// two stores apart that were restored from the same backup.
const restoreGap = 1_000_000_000

// lastRestore returns what tells the store's latest restore from any other, or 0 if it has had none.
func lastRestore(ctx context.Context, view store.View) (uint64, error) {
	note, err := view.Get(ctx, notes, store.RestoreNote)
	if err != nil || note[0] == "" {
		return 0, err
	}
	return xxhash.Sum64String(note[0]), nil
}

// skipLostIDs moves the counter on if the store has been restored, and then reports a conflict.
func (e *Engine) skipLostIDs(d *catalog.Dimension) error {
	restore, err := lastRestore(d.Ctx, d.View)
	if err != nil || restore == d.LastRestore {
		return err
	}
	c := d.Begin()
	c.LastRestore = restore
	c.LastVersionID += restoreGap + uint64(max(0, e.now()-d.Clock))
	if err := c.Send(d.Ctx); err != nil {
		return err
	}
	return store.ErrConflict
}
