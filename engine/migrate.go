package engine

import (
	"cmp"
	"context"
	"slices"

	"github.com/scd/scd/engine/change"
	"github.com/scd/scd/engine/internal/catalog"
	"github.com/scd/scd/engine/internal/changelog"
	"github.com/scd/scd/engine/internal/importedid"
	"github.com/scd/scd/engine/internal/keyrecord"
	"github.com/scd/scd/engine/internal/schedule"
	"github.com/scd/scd/engine/internal/staging"
	"github.com/scd/scd/engine/schema"
	"github.com/scd/scd/engine/store"
	"github.com/scd/scd/engine/timeline"
	"github.com/scd/scd/internal/wire"
)

// Format 2 reads the records of format 1 as they are, and adds three tables that have to be filled: the imported
// version ids, the erasures whose ids are in the log, and the scheduled changes. It also flags those changes, and
// notes the names that columns have lost, and when rows last came. Doing any of that again does no harm, so a migration
// that is cut short starts anew. Until it has ended, reads go on and the dimension's writers wait.

// migrate does nothing to a dimension of the present format. The caller holds the dimension's lock, and no batch is
// unfinished.
func (e *Engine) migrate(ctx context.Context, name string) error {
	m := migration{pageBytes: e.sizes.PageBytes}
	for done := false; !done; {
		err := e.catalog.With(ctx, name, func(d *catalog.Dimension) error {
			done = d.Migrated
			if done {
				return nil
			}
			if !m.started {
				e.options.Log.InfoContext(ctx, "migrating a dimension", "dimension", name, "format", store.Format)
			}
			c, next := d.Begin(), m
			if err := next.step(c); err != nil {
				return err
			}
			if len(c.Writes) > 0 || c.Migrated {
				if err := c.Send(ctx); err != nil {
					return err
				}
			}
			m = next
			return nil
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// A migration is how far one has come.
type migration struct {
	pageBytes int
	started   bool
	key       schema.Key // the next to read
	keysDone  bool
	batch     uint64 // the last that was read
}

func (m *migration) step(c *catalog.Commit) error {
	switch {
	case !m.started:
		m.started = true
		return migrateMetadata(c)
	case !m.keysDone:
		return m.migrateKeys(c)
	}
	err := m.listErasures(c)
	if err == nil && c.Migrated {
		c.FedAt, err = changelog.LastFed(c.From)
	}
	if c.Migrated && c.NextDue != schema.Forever { // copies have taken the scheduled changes for current
		changelog.AddBatch(c.From.Ctx, c, &changelog.Header{Kind: change.KindRederive, Earliest: schema.Forever}, c.From.Now)
	}
	return err
}

// wasScheduled reports whether a change of format 1 is waiting.
func wasScheduled(d *catalog.Dimension, p timeline.Position) (bool, error) {
	if p.Time <= d.Now || d.Schema.Order == schema.OrderSequence {
		return false, nil
	} else if p.Batch <= d.Trimmed {
		return p.Time > d.Horizon+schema.ClockSkew, nil
	}
	h, err := changelog.ReadHeader(d, p.Batch)
	return p.Time > h.RecordedAt+schema.ClockSkew, err
}

// migrateMetadata stores the definition again if it or a sweep changes, so that no cache keeps the old ones.
func migrateMetadata(c *catalog.Commit) error {
	d, definition := c.From, c.From.Schema.Definition
	for _, sweep := range d.Sweeps {
		waits, err := wasScheduled(d, sweep.Position)
		if err != nil {
			return err
		} else if waits && !sweep.Scheduled && sweep.Reverted == 0 {
			was := catalog.EncodeSweep(sweep)
			sweep.Scheduled = true
			c.Write(store.Sweeps, wire.Ordered(sweep.Batch), was, catalog.EncodeSweep(sweep))
			schedule.Add(c, schedule.Entry{Position: sweep.Position})
		}
	}
	for number := range d.Definition {
		earlier, err := d.LoadSchema(number)
		if err != nil {
			return err
		}
		definition.Retired = definition.Retire(&earlier.Definition)
	}
	if len(c.Writes) == 0 && slices.Equal(definition.Retired, d.Schema.Retired) {
		return nil
	}
	return addDefinition(c, definition)
}

// flagScheduled flags a key's changes that are waiting, and lists them.
func flagScheduled(c *catalog.Commit, k *keyrecord.Key) error {
	stored, err := k.Timeline().Stored()
	var steps []timeline.Change
	for i := 0; i < len(stored) && err == nil; i++ {
		var waits bool
		waits, err = wasScheduled(c.From, stored[i].Position)
		if waits && !stored[i].Scheduled {
			steps = append(steps, timeline.Schedule(stored[i].Position))
		}
	}
	if err == nil && len(steps) > 0 {
		_, err = keyrecord.Apply(c, k, steps, nil)
	}
	return err
}

func (m *migration) migrateKeys(c *catalog.Commit) error {
	var ids importedid.Records
	size := 0
	m.keysDone = true
	err := keyrecord.Scan(c.From, m.key, keyrecord.ReadsAll, func(k *keyrecord.Key) error {
		if size > staging.WeightPerByte*m.pageBytes {
			m.key, m.keysDone = k.Encoded, false
			return keyrecord.ErrStop
		}
		changes, err := k.Timeline().ImportedIDs()
		ids.Add(k, changes)
		size += len(k.Stored) + staging.WeightPerByte*32*len(changes)
		return cmp.Or(err, flagScheduled(c, k))
	})
	if err != nil {
		return err
	}
	return ids.Write(c)
}

func (m *migration) listErasures(c *catalog.Commit) error {
	d := c.From
	c.Migrated = true
	if !d.HasErasures() {
		return nil
	}
	entries := map[uint64]erasureEntry{}
	var recordedAt schema.Time
	for part, err := range changelog.Read(d, m.batch+1, 0) {
		if err != nil {
			return err
		}
		if part.Number == 0 && len(entries) >= keyrecord.AtOnce {
			c.Migrated = false
			break
		} else if part.Number == 0 {
			m.batch, recordedAt = part.Batch, part.Header.RecordedAt
		}
		if len(part.Erasures) > 0 && !part.Erasures[0].Expired {
			entries[part.Batch] = erasureEntry{recordedAt: recordedAt, parts: part.Number}
		}
	}
	for batch, entry := range entries {
		was, err := d.Get(store.Erasures, wire.Ordered(batch))
		if err != nil {
			return err
		} else if was == "" {
			c.Write(store.Erasures, wire.Ordered(batch), "", entry.encode())
		}
	}
	return nil
}
