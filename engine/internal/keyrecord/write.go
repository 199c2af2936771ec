package keyrecord

import (
	"slices"
	"strconv"
	"strings"

	"github.com/scd/scd/engine/change"
	"github.com/scd/scd/engine/internal/catalog"
	"github.com/scd/scd/engine/internal/schedule"
	"github.com/scd/scd/engine/schema"
	"github.com/scd/scd/engine/store"
	"github.com/scd/scd/engine/timeline"
	"github.com/scd/scd/internal/wire"
)

// AssignID gives a new key its id.
func AssignID(c *catalog.Commit, k *Key) {
	if k.ID == 0 {
		c.LastKeyID++
		k.ID = c.LastKeyID
		c.Write(store.Keys, wire.Ordered(k.ID), "", string(k.Encoded))
	}
}

// Apply adds changes to one key, and returns the key's entry for the log.
func Apply(
	c *catalog.Commit, k *Key, changes []timeline.Change, note func(timeline.Position, timeline.Class),
) (_ change.Touch, err error) {
	AssignID(c, k)
	steps := c.From.Model.Steps(changes, c.ScheduledAfter())
	if c.From.Schema.HasIntegerIDs() {
		steps, err = addMarks(c, k, steps)
		if err != nil {
			return change.Touch{}, err
		}
	}
	for i := range steps {
		if step := &steps[i]; step.Scheduled && step.Reverted != 0 {
			schedule.Cancel(c, schedule.Entry{Position: step.Position, Key: k.ID})
		} else if step.Scheduled {
			schedule.Add(c, schedule.Entry{Position: step.Position, Key: k.ID})
			k.scheduledUntil = max(k.scheduledUntil, step.Time)
		}
	}
	t := k.Timeline()
	t.Now = c.From.LoggedUntil() // Since is for those who follow the log
	update, err := t.Apply(k.AppendStart(c.Buffer[:0]), c.From.Model, steps, note)
	if err != nil {
		return change.Touch{}, err
	}
	if string(update.Head) == k.Stored && (len(update.Edits) > 0 || update.Since != schema.Forever) {
		k.revised++
		update.Head = append(k.AppendStart(update.Head[:0]), k.Head...)
	}
	c.Buffer = update.Head
	Update(c, k, update)
	return change.Touch{Key: k.ID, Since: update.Since}, nil
}

// addMarks gives the dimension's next ids to the versions that the steps bring about.
func addMarks(c *catalog.Commit, k *Key, steps []timeline.Change) ([]timeline.Change, error) {
	t, model := k.Timeline(), c.From.Model
	unmarked, err := t.Unmarked(model, slices.Clone(steps))
	batch := c.Batch
	if len(steps) > 0 && (c.Pending == catalog.NoWork || c.From.CaughtUp) {
		batch = steps[0].Batch // an upsert's: no other batch of its commit has this key
	}
	steps = slices.Clip(steps) // the caller's array goes on with another key's changes
	for _, v := range unmarked {
		// The move to integers keeps those that were imported.
		if t.Former == nil || t.Former.HasIntegerIDs() || timeline.ParseID(v.ID) == 0 {
			c.LastVersionID++
			v.ID = strconv.FormatUint(c.LastVersionID, 10)
		}
		mark := timeline.NewMark(v.ValidFrom, batch, v.ID)
		mark.Scheduled = model.Schedules(&mark, c.ScheduledAfter())
		steps, c.Marks = append(steps, mark), append(c.Marks, catalog.Mark{Key: k.ID, Time: mark.Time, ID: v.ID})
	}
	return steps, err
}

// ReadForApply makes the reads of Apply. It reorders changes.
func ReadForApply(c *catalog.Commit, k *Key, changes []timeline.Change) {
	_, _ = k.Timeline().Apply(nil, c.From.Model, c.From.Model.Steps(changes, c.ScheduledAfter()), nil)
}

// Update writes a key's records. The update's head is the key's whole record.
func Update(c *catalog.Commit, k *Key, update timeline.Update) {
	if string(update.Head) != k.Stored {
		was, head := k.Stored, string(update.Head)
		if strings.HasPrefix(head, was) { // most changes are appended, and then a commit need not hold both
			was = head[:len(was)]
		}
		c.Write(store.Heads, string(k.Encoded), was, head)
	}
	for _, edit := range update.Edits {
		c.Write(store.Chunks, wire.Ordered(k.ID)+edit.Name, edit.Was, edit.Value)
	}
}

// Remove deletes all the records of a key, and lists its id for the next purge.
func Remove(c *catalog.Commit, k *Key) error {
	if k.scheduledUntil >= c.From.NextDue {
		steps, err := k.Timeline().Stored()
		if err != nil {
			return err
		}
		for _, step := range steps {
			if step.Scheduled {
				schedule.Cancel(c, schedule.Entry{Position: step.Position, Key: k.ID})
			}
		}
	}
	c.Write(store.Heads, string(k.Encoded), k.Stored, "")
	c.Write(store.Keys, wire.Ordered(k.ID), string(k.Encoded), "")
	if !c.From.Schema.IsDerived() { // whose purges cover all keys
		c.Write(store.Removed, wire.Ordered(k.ID), "", "+")
	}
	for record, err := range k.chunks() {
		if err != nil {
			return err
		}
		c.Write(store.Chunks, record.Name, record.Value, "")
	}
	return nil
}
