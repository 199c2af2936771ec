package snowflake

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"

	"github.com/scd/scd/replicate"
)

// A state is what Snowflake holds of a dimension.
type state struct {
	cursor, fence string            // empty if there is no checkpoint
	owners        map[string]owners // by table
	layout        *layout

	// What it takes to reach the layout:
	missing    []table
	migrations []*migration
	// stale is set if the tables will then hold no cut.
	stale bool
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
		if err := json.Unmarshal([]byte(row["owners"]), &st.owners); err != nil {
			return fmt.Errorf("the dimension's row in %s is damaged: delete it to have the tables written anew: %w", checkpoints, err)
		}
	}
	for _, t := range []table{st.layout.current, st.layout.history} {
		rows, err := in.query(ctx, readColumns, t.name)
		if err != nil {
			return err
		} else if len(rows) == 0 {
			st.missing, st.stale, st.owners[t.name] = append(st.missing, t), true, t.owners()
			continue
		}
		m, err := planMigration(t, typesOf(rows), st.owners[t.name])
		if err != nil {
			return err
		}
		if st.stale = st.stale || m.full; len(m.steps) > 0 || !maps.Equal(st.owners[t.name], m.owners) {
			st.migrations = append(st.migrations, m)
		}
	}
	return nil
}

// typesOf takes the rows of readColumns.
func typesOf(rows []map[string]string) map[string]string {
	types := map[string]string{}
	for _, row := range rows {
		name := row["data_type"]
		if name == "NUMBER" {
			name = fmt.Sprintf("NUMBER(%s,%s)", row["numeric_precision"], row["numeric_scale"])
		}
		types[row["column_name"]] = name
	}
	return types
}

func changeCheckpoint(ctx context.Context, in session, statement string, binds ...any) error {
	changed, err := in.changesOneRow(ctx, statement, binds...)
	if err == nil && !changed {
		return errMoved
	}
	return err
}

func (st *state) ownersText() string {
	text, _ := json.Marshal(st.owners) // of strings alone
	return string(text)
}

// prepare takes the fence, and creates or alters the tables. If they will be stale the cursor is
// cleared first, so that a crash cannot leave it beside them.
func (d *Destination) prepare(ctx context.Context, in session, st *state, delta *replicate.Delta) error {
	name, was := delta.Cut.Schema.Name, st.cursor
	if st.stale {
		st.cursor = ""
	}
	if st.fence != d.fence || st.stale {
		if err := changeCheckpoint(ctx, in, claimCheckpoint, name, delta.Store, st.cursor, d.fence, st.ownersText(), was, st.fence); err != nil {
			return err
		}
		d.claimed[name] = true
	}
	for _, t := range st.missing {
		if err := in.exec(ctx, t.create()); err != nil {
			return err
		}
	}
	for _, m := range st.migrations {
		for _, s := range append(m.steps, step{owners: m.owners}) {
			if err := d.take(ctx, in, st, name, m.table.name, s); err != nil {
				return err
			}
		}
	}
	return nil
}

func (d *Destination) take(ctx context.Context, in session, st *state, dimension, table string, s step) error {
	if s.owners != nil && !maps.Equal(s.owners, st.owners[table]) {
		st.owners[table] = s.owners
		if err := changeCheckpoint(ctx, in, recordOwners, st.ownersText(), dimension, d.fence); err != nil {
			return err
		}
	}
	if s.statement == "" {
		return nil
	}
	return in.exec(ctx, s.statement)
}
