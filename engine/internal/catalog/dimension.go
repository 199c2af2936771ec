package catalog

import (
	"context"
	"iter"
	"sync"

	"github.com/scd/scd/engine/change"
	"github.com/scd/scd/engine/refusal"
	"github.com/scd/scd/engine/schema"
	"github.com/scd/scd/engine/store"
	"github.com/scd/scd/engine/timeline"
)

// A Dimension is one dimension as a view sees it. It serves one request.
type Dimension struct {
	Record
	*Metadata
	catalog *Catalog
	Ctx     context.Context //nolint:containedctx // timeline reads through an interface that has none
	View    store.View
	// ViewLock is set while several goroutines apply changes. They hold it to use the view.
	ViewLock *sync.Mutex
	Stored   string // the Record as it was read
	// AppliedKey is the last key to which pending work has been applied.
	AppliedKey schema.Key
	// CaughtUp is set for a writer whose keys have no pending work left, also if they are past AppliedKey.
	CaughtUp bool
	// Now decides which scheduled changes are waiting.
	Now schema.Time
	// A read with known_at leaves out the batches after KnownBatch. KnownModel is nil if there are none.
	KnownModel *timeline.Model
	KnownBatch uint64
	// AsReceived is set by ReadAsReceived.
	AsReceived bool
	// RecordedAt, if not nil, caches the batches' times for changelog.LastRecorded.
	RecordedAt map[uint64]schema.Time
}

// Extend returns the dimension as it will be once a definition that only adds columns is stored.
func (d *Dimension) Extend(s *schema.Schema) *Dimension {
	extended := *d
	extended.Metadata = &Metadata{Schema: s, Sweeps: d.Sweeps, Model: timeline.NewModel(s, d.Sweeps)}
	return &extended
}

// ReadAsReceived has the dimension's reads answer as if every column were of type 2. Schema then describes those
// answers, and Model still the stored keys.
func (d *Dimension) ReadAsReceived() {
	if received := d.Schema.AsReceived(); received != d.Schema {
		d.Metadata = new(*d.Metadata) // which other requests share
		d.Schema, d.AsReceived = received, true
	}
}

// Space returns one of the dimension's tables.
func (d *Dimension) Space(table store.Table) store.Space {
	return store.Space{Dimension: d.ID, Table: table}
}

// Get is GetAll for one name.
func (d *Dimension) Get(table store.Table, name string) (string, error) {
	values, err := d.GetAll(table, name)
	if err != nil {
		return "", err
	}
	return values[0], nil
}

// GetAll returns the value for each name in one of the dimension's tables, or "" where there is none.
func (d *Dimension) GetAll(table store.Table, names ...string) ([]string, error) {
	return d.View.Get(d.Ctx, d.Space(table), names...)
}

// Scan yields the records of one of the dimension's tables, as store.View does.
func (d *Dimension) Scan(table store.Table, prefix, from string) iter.Seq2[store.Record, error] {
	return d.View.Scan(d.Ctx, d.Space(table), prefix, from)
}

// HorizonAt returns the time before which nothing is written or read. It never moves back,
// and is MinTime if the dimension has never had retain.
func (d *Dimension) HorizonAt(now schema.Time) schema.Time {
	return d.Schema.Horizon(d.Horizon, now)
}

// CheckHorizon refuses a time of a request, given by the name of its field.
func (d *Dimension) CheckHorizon(field string, t, now schema.Time) error {
	if horizon := d.HorizonAt(now); t < horizon {
		return refusal.New(refusal.BehindHorizon, "%s %s %s", field, t, change.BehindHorizon(horizon))
	}
	return nil
}
