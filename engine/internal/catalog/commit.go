package catalog

import (
	"context"
	"errors"

	"github.com/scd/scd/engine/schema"
	"github.com/scd/scd/engine/store"
)

// A Commit gathers writes to one dimension. Its Record is the one to be written.
type Commit struct {
	Record
	From *Dimension
	// These are the Record as it is in the store, and its Clock.
	stored      string
	storedClock schema.Time

	Writes []store.Write
	// Buffer is scratch space for encoding a record.
	Buffer []byte
	// Marks are the integer version ids that the commit gives out.
	Marks []Mark
}

// A Mark is a version id, with the key's id and the instant that it is given to.
type Mark struct {
	Key  uint64
	Time schema.Time
	ID   string
}

// Begin returns an empty commit.
func (d *Dimension) Begin() *Commit {
	return &Commit{Record: d.Record, From: d, stored: d.Stored, storedClock: d.Clock, Buffer: make([]byte, 0, 512)}
}

// Write adds a write to one of the tables, as a store.Write.
func (c *Commit) Write(table store.Table, name, was, value string) {
	c.Writes = append(c.Writes, store.Write{Space: c.From.Space(table), Name: name, Was: was, Value: value})
}

// Send commits what has been gathered. c can then gather a further commit.
func (c *Commit) Send(ctx context.Context) error { return Send(ctx, c) }

// Send commits what has been gathered for different dimensions of one catalog, all or none.
func Send(ctx context.Context, commits ...*Commit) error {
	all := store.Commit{IsDisposable: true}
	for i, c := range commits {
		c.Revision++
		record := store.Write{Space: Space, Name: c.From.Schema.Name, Was: c.stored, Value: c.Encode()}
		if i == 0 {
			all.VersionCheck, all.Writes = record, c.Writes
		} else {
			all.MoreChecks, all.Writes = append(all.MoreChecks, record), append(all.Writes, c.Writes...)
		}
		if c.Clock > c.storedClock { // it has a new batch
			all.RecordedAt = max(all.RecordedAt, int64(c.Clock))
		}
		c.stored, c.storedClock, c.Writes = record.Value, c.Clock, nil
	}
	catalog := commits[0].From.catalog
	err := catalog.Store.Commit(ctx, all)
	for _, c := range commits {
		if errors.Is(err, store.ErrFull) && c.From.Unfinished() {
			catalog.OnFull()
		}
		catalog.Wake(c.ID)
	}
	return err
}

// ScheduledAfter returns the latest time that a change of the latest batch may have, and be current at once.
func (c *Commit) ScheduledAfter() schema.Time { return c.Clock + c.From.catalog.ClockSkew }

// NextTime returns now, or if the dimension has used that time or a later one, the microsecond after the latest.
func (c *Commit) NextTime(now schema.Time) schema.Time {
	c.Clock = max(now, c.Clock+1)
	return c.Clock
}
