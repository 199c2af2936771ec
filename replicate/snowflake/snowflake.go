// Package snowflake is the destination that is a Snowflake schema.
//
// A sync writes Parquet files, PUTs them to a temporary stage and COPYs them into a temporary
// table. One transaction then moves the checkpoint and merges both tables. The checkpoint moves
// only from the cursor that was read and under this process's fence, so a sync whose reply was
// lost is not applied twice, and of two replicators only the newer one writes.
package snowflake

import (
	"context"
	"crypto/rand"
	"database/sql"
	"errors"
	"slices"

	sf "github.com/snowflakedb/gosnowflake/v2"

	"github.com/scd/scd/engine"
	"github.com/scd/scd/replicate"
)

var (
	errFenced = errors.New("another scd process has taken over these tables: stop it, and restart this one")
	errMoved  = errors.New("the checkpoint is no longer as it was read")
)

// A Destination implements replicate.Destination.
type Destination struct {
	db        *sql.DB
	scratch   string
	fileBytes int
	fence     string // random, so taking it twice is the same as once

	// By dimension:
	known   map[string]*state // forgotten after any error
	claimed map[string]bool   // this process has held the fence
}

// New checks config and returns its destination. It does not connect.
func New(config Config) (*Destination, error) {
	driverConfig, err := config.driverConfig()
	if err != nil {
		return nil, err
	}
	return open(driverConfig, config.Scratch)
}

func open(config *sf.Config, scratch string) (*Destination, error) {
	if err := tame(config, scratch); err != nil {
		return nil, err
	}
	db := sql.OpenDB(sf.NewConnector(sf.SnowflakeDriver{}, *config))
	db.SetMaxIdleConns(0) // see session
	return &Destination{
		db: db, scratch: scratch, fileBytes: defaultFileBytes, fence: rand.Text(),
		known: map[string]*state{}, claimed: map[string]bool{},
	}, nil
}

// Close frees the driver.
func (d *Destination) Close() error { return d.db.Close() }

// Checkpoint implements replicate.Destination.
func (d *Destination) Checkpoint(ctx context.Context, store string, cut *engine.Cut) (string, error) {
	name := cut.Schema.Name
	l, st := layoutOf(cut), d.known[name]
	if st == nil || !slices.Equal(st.layout.history.columns, l.history.columns) {
		delete(d.known, name)
		st = &state{layout: l, owners: map[string]owners{}}
		if err := d.withSession(ctx, func(in session) error { return st.read(ctx, in, store, name) }); err != nil {
			return "", err
		}
		d.known[name] = st
	}
	switch {
	case st.fence != "" && st.fence != d.fence && d.claimed[name]:
		return "", errFenced
	case st.stale:
		return "", nil
	}
	return st.cursor, nil
}

// Apply implements replicate.Destination.
func (d *Destination) Apply(ctx context.Context, delta *replicate.Delta) error {
	name := delta.Cut.Schema.Name
	st := d.known[name]
	delete(d.known, name)
	// The key itself is gone. If no version id leads to its rows, only a full merge finds them.
	delta.Erasures = slices.DeleteFunc(delta.Erasures, func(e engine.Erasure) bool { return !e.Held })
	delta.Full = delta.Full || slices.ContainsFunc(delta.Erasures, func(e engine.Erasure) bool { return e.VersionID == "" })
	var statements []string
	if !delta.Full && len(delta.Erasures) > 0 {
		statements = st.layout.erasures()
	}
	if delta.Full || len(delta.Touches) > 0 {
		statements = append(statements, st.layout.merges(delta.Full)...)
	}
	err := d.withSession(ctx, func(in session) error {
		err := d.prepare(ctx, in, st, delta)
		if err == nil && len(statements) > 0 {
			err = d.upload(ctx, in, st.layout, delta)
		}
		if err != nil {
			return err
		}
		return in.transaction(ctx, func() error {
			if err := changeCheckpoint(ctx, in, moveCheckpoint, delta.Cut.Cursor, name, st.cursor, d.fence); err != nil {
				return err
			}
			return in.exec(ctx, statements...)
		})
	})
	if err == nil {
		d.known[name] = &state{cursor: delta.Cut.Cursor, fence: d.fence, owners: st.owners, layout: st.layout}
	}
	return err
}
