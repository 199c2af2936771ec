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
	"fmt"
	"slices"

	sf "github.com/snowflakedb/gosnowflake/v2"

	"github.com/scd/scd/engine/schema"
	"github.com/scd/scd/internal/quote"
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

// A state is what Snowflake holds of a dimension.
type state struct {
	cursor, fence string // empty if there is no checkpoint
	layout        *layout
	// complete is set if both tables exist.
	complete bool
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
func (d *Destination) Checkpoint(ctx context.Context, store string, s *schema.Schema) (string, error) {
	l, st := layoutOf(s), d.known[s.Name]
	if st == nil || !slices.Equal(st.layout.history.columns, l.history.columns) {
		st = &state{layout: l}
		if err := d.withSession(ctx, func(in session) error { return st.read(ctx, in, store, s.Name) }); err != nil {
			return "", err
		}
		d.known[s.Name] = st
	}
	switch {
	case st.fence != "" && st.fence != d.fence && d.claimed[s.Name]:
		return "", errFenced
	case !st.complete:
		return "", nil
	}
	return st.cursor, nil
}

func (st *state) read(ctx context.Context, in session, store, dimension string) error {
	if err := in.exec(ctx, createCheckpoints); err != nil {
		return err
	}
	rows, err := in.query(ctx, readCheckpoint, dimension)
	if err != nil {
		return err
	} else if len(rows) > 1 {
		return fmt.Errorf("%s has %d rows for the dimension: delete them to have the tables written anew", checkpoints, len(rows))
	}
	for _, row := range rows {
		if st.cursor, st.fence = row["cursor"], row["fence"]; row["store"] != store {
			return fmt.Errorf("%w: use another schema, or delete the dimension's row in %s to have them overwritten", replicate.ErrOtherStore, checkpoints)
		}
	}
	st.complete = true
	for _, t := range []table{st.layout.current, st.layout.history} {
		rows, err := in.query(ctx, readColumns, t.name)
		if err != nil {
			return err
		}
		if len(rows) == 0 {
			st.complete = false
		} else if difference := t.difference(rows); difference != "" {
			return fmt.Errorf("table %s exists and %s: rename or drop it, and scd creates its own", t.name, difference)
		}
	}
	return nil
}

// difference says how the rows of readColumns differ from the table as we would create it.
func (t table) difference(rows []map[string]string) string {
	types := map[string]string{}
	for _, row := range rows {
		name := row["data_type"]
		if name == "NUMBER" {
			name = fmt.Sprintf("NUMBER(%s,%s)", row["numeric_precision"], row["numeric_scale"])
		}
		types[row["column_name"]] = name
	}
	for _, c := range t.columns {
		if types[c.name] != typeName(c.typ) {
			return fmt.Sprintf("has no column %s of type %s", quote.Text(c.name), typeName(c.typ))
		}
		delete(types, c.name)
	}
	for name := range types {
		return fmt.Sprintf("has a column %s that the dimension lacks", quote.Text(name))
	}
	return ""
}

// Apply implements replicate.Destination.
func (d *Destination) Apply(ctx context.Context, delta *replicate.Delta) error {
	name := delta.Cut.Schema.Name
	st := d.known[name]
	delete(d.known, name)
	err := d.withSession(ctx, func(in session) error {
		if err := d.prepare(ctx, in, st, delta); err != nil {
			return err
		}
		if err := d.upload(ctx, in, st.layout, delta); err != nil {
			return err
		}
		return in.transaction(ctx, func() error {
			if moved, err := in.changesOneRow(ctx, moveCheckpoint, delta.Cut.Cursor, name, st.cursor, d.fence); err != nil {
				return err
			} else if !moved {
				return errMoved
			}
			return in.exec(ctx, st.layout.merges(delta.Full)...)
		})
	})
	if err == nil {
		d.known[name] = &state{delta.Cut.Cursor, d.fence, st.layout, true}
	}
	return err
}

// prepare takes the fence and creates the tables. The cursor is cleared first, so that a
// crash cannot leave it beside tables that are empty.
func (d *Destination) prepare(ctx context.Context, in session, st *state, delta *replicate.Delta) error {
	if st.fence == d.fence && st.complete {
		return nil
	}
	was := st.cursor
	if !st.complete {
		st.cursor = ""
	}
	name := delta.Cut.Schema.Name
	if claimed, err := in.changesOneRow(ctx, claimCheckpoint, name, delta.Store, st.cursor, d.fence, was, st.fence); err != nil {
		return err
	} else if !claimed {
		return errMoved
	}
	if d.claimed[name] = true; st.complete {
		return nil
	}
	return in.exec(ctx, st.layout.current.create(), st.layout.history.create())
}
