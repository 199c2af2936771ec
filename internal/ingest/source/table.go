package source

import (
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/scd/scd/engine"
	"github.com/scd/scd/engine/change"
	"github.com/scd/scd/engine/refusal"
	"github.com/scd/scd/engine/schema"
	"github.com/scd/scd/engine/timeline"
	"github.com/scd/scd/internal/ingest/bind"
	"github.com/scd/scd/internal/quote"
)

// A database's rows have types, so they need no Decoder. This file binds them to a dimension.

// Rows are the result of a query that is being read.
type Rows interface {
	// Columns have only their names and types.
	Columns() []schema.Column
	// Next returns nil after the last row, and an error if the result breaks off. A row is valid until the next.
	Next() ([]schema.Literal, error)
	Close()
}

// A Table says where the rows of a database's table or query go. Its fields are keys of the config file.
type Table struct {
	Dimension string `yaml:"dimension"`
	// These are as in bind.Mapping.
	Rename        map[string]string `yaml:"rename"`
	Ignore        []string          `yaml:"ignore"`
	IgnoreUnknown bool              `yaml:"ignore_unknown"`
}

func (t *Table) settings() *bind.Settings {
	mapping := bind.Mapping{Rename: t.Rename, Ignore: t.Ignore, IgnoreUnknown: t.IgnoreUnknown}
	return &bind.Settings{Mapping: mapping, Option: bind.Key}
}

// Ignores reports whether the settings leave out a column of the source.
func (t *Table) Ignores(column string) bool {
	_, ignored := t.settings().Renamed(column)
	return ignored
}

// CheckNames refuses settings that name a column which the source lacks. A slip in ignore would store a secret.
func (t *Table) CheckNames(columns []string) error {
	for setting, names := range map[string][]string{"ignore": t.Ignore, "rename": slices.Sorted(maps.Keys(t.Rename))} {
		for _, name := range names {
			if !bind.IsAmong(columns, name) {
				return fmt.Errorf("%s names %s, and the source has no such column", setting, quote.Text(name))
			}
		}
	}
	return nil
}

// Define returns the dimension, and first creates it from the source's columns if it does not exist.
// key has the source's names.
func (t *Table) Define(
	ctx context.Context, e *engine.Engine, columns []schema.Column, key []string, order schema.Order,
) (*schema.Schema, error) {
	s, err := e.Dimension(ctx, t.Dimension)
	if refusal.ReasonOf(err) != refusal.DimensionNotFound {
		return s, err
	}
	d, settings := schema.Definition{Name: t.Dimension, Order: order, NewColumns: schema.NewColumnsAdd}, t.settings()
	for _, c := range columns {
		if name, ignored := settings.Renamed(c.Name); !ignored {
			d.Columns = append(d.Columns, schema.Column{Name: name, Type: c.Type, SCD: 2})
		}
	}
	for _, part := range key {
		name, _ := settings.Renamed(part)
		d.Key = append(d.Key, name)
	}
	if _, err := e.Apply(ctx, d, engine.ApplyOptions{}); err != nil {
		return nil, fmt.Errorf("create dimension %s: %w; %s", t.Dimension, err, settings.UnaddedAdvice())
	}
	return e.Dimension(ctx, t.Dimension)
}

// A Binding turns rows into the cells of one batch. A column that the dimension lacks waits for its first value.
// It is then added, if the dimension's definition allows that.
type Binding struct {
	// Schema is the dimension's, with the columns that have been added.
	Schema *schema.Schema
	// Columns are the names that cells refer to. The batch must bring those in Added.
	Columns []string
	Added   []schema.Column

	settings *bind.Settings
}

// Bind starts a batch for a dimension.
func (t *Table) Bind(s *schema.Schema) *Binding {
	b := &Binding{Schema: s, settings: t.settings()}
	for _, c := range s.Columns {
		b.Columns = append(b.Columns, c.Name)
	}
	return b
}

// A Layout is a Binding for the rows that have some columns.
type Layout struct {
	*Binding
	columns []schema.Column
	// Targets has each column's index in Binding.Columns, or a negative number if it has none.
	Targets []int
	// Key has the index in a row of each part of the dimension's key.
	Key []int
}

const (
	ignored = -1 - iota
	unknown
)

// Layout matches a source's columns to the dimension's.
func (b *Binding) Layout(columns []schema.Column) (*Layout, error) {
	l, binder := &Layout{Binding: b, columns: columns}, bind.New(b.Schema, b.settings)
	for _, c := range columns {
		target := slices.Index(b.Columns, binder.Target(c.Name))
		if _, isIgnored := b.settings.Renamed(c.Name); target < 0 && (isIgnored || b.settings.IgnoreUnknown) {
			target = ignored
		} else if target < 0 {
			target = unknown
		} else if other := slices.Index(l.Targets, target); other >= 0 {
			return nil, fmt.Errorf("the source's columns %s and %s both go to column %s: %s", quote.Text(columns[other].Name),
				quote.Text(c.Name), quote.Text(b.Columns[target]), b.settings.UnaddedAdvice())
		}
		l.Targets = append(l.Targets, target)
	}
	for _, name := range b.Schema.Key {
		i := slices.Index(l.Targets, slices.Index(b.Columns, name))
		if i < 0 {
			return nil, fmt.Errorf("the source has no column for %s, which is part of the key of %s",
				quote.Text(name), b.Schema.Name)
		}
		l.Key = append(l.Key, i)
	}
	return l, nil
}

// Cells returns those of a row, but for the columns with the indexes in absent.
func (l *Layout) Cells(row []schema.Literal, absent []int) ([]change.Cell, error) {
	cells := make([]change.Cell, 0, len(row))
	for i, value := range row {
		if l.Targets[i] == unknown {
			if err := l.add(i, value); err != nil {
				return nil, err
			}
		}
		if l.Targets[i] >= 0 && !slices.Contains(absent, i) {
			cells = append(cells, change.Cell{Column: l.Targets[i], Value: value})
		}
	}
	return cells, nil
}

// KeyCells returns those of a row's key.
func (l *Layout) KeyCells(row []schema.Literal) (cells []change.Cell) {
	for _, i := range l.Key {
		cells = append(cells, change.Cell{Column: l.Targets[i], Value: row[i]})
	}
	return cells
}

// add gives the dimension a column of the source if the value is its first. Another Layout may have done so.
func (l *Layout) add(i int, value schema.Literal) error {
	name, _ := l.settings.Renamed(l.columns[i].Name)
	c := schema.Column{Name: name, Type: l.columns[i].Type}
	if target := slices.Index(l.Columns[len(l.Columns)-len(l.Added):], name); target >= 0 {
		l.Targets[i] = len(l.Columns) - len(l.Added) + target
		return nil
	} else if value.Kind == schema.Null {
		return nil
	}
	extended, err := l.Schema.Extend([]schema.Column{c})
	if !l.settings.AddsColumns(l.Schema) || extended == l.Schema {
		return bind.New(l.Schema, l.settings).NoColumn(l.columns[i].Name)
	} else if err != nil {
		return fmt.Errorf("%w; %s", err, l.settings.UnaddedAdvice())
	}
	l.Targets[i] = len(l.Columns)
	l.Schema, l.Columns, l.Added = extended, append(l.Columns, name), append(l.Added, c)
	return nil
}

// A Load says how rows become a snapshot.
type Load struct {
	engine.Sweep
	// Force allows one that is empty, or deletes most rows.
	Force bool
	// Keep, if set, is asked about each row. One that it refuses is left out.
	Keep func(l *Layout, row []schema.Literal, c *change.Change) (bool, error)
}

const rowsAtOnce = 256

// Snapshot reads all rows, in bounded memory, and commits them as a snapshot. If they break off, it changes nothing.
func (t *Table) Snapshot(ctx context.Context, e *engine.Engine, rows Rows, load Load) (engine.Receipt, error) {
	s, err := e.Dimension(ctx, t.Dimension)
	if err != nil {
		return engine.Receipt{}, err
	}
	layout, err := t.Bind(s).Layout(rows.Columns())
	if err != nil {
		return engine.Receipt{}, err
	}
	snapshot, err := e.BeginSnapshot(ctx, t.Dimension, load.Sweep, load.Force)
	if err != nil {
		return engine.Receipt{}, err
	}
	defer snapshot.Close()
	for more := true; more; {
		var changes []change.Change
		changes, more, err = layout.read(rows, load)
		if err == nil {
			err = snapshot.Extend(layout.Added)
		}
		if err == nil {
			err = snapshot.Add(layout.Columns, changes)
		}
		if err != nil {
			return engine.Receipt{}, err
		}
	}
	return snapshot.Commit(ctx)
}

// read returns some rows, and whether there may be more.
func (l *Layout) read(rows Rows, load Load) (changes []change.Change, more bool, _ error) {
	const maxBytes = 1 << 20
	for size := 0; len(changes) < rowsAtOnce && size < maxBytes; {
		row, err := rows.Next()
		if row == nil || err != nil {
			return changes, false, err
		}
		c, keep := change.Change{Op: timeline.Replace}, true
		c.Values, err = l.Cells(row, nil)
		if err == nil && load.Keep != nil {
			keep, err = load.Keep(l, row, &c)
		}
		if err != nil {
			return nil, false, err
		}
		if keep {
			changes, size = append(changes, c), size+SizeOf(row)
		}
	}
	return changes, true, nil
}

// SizeOf returns about how many bytes of memory a row takes.
func SizeOf(row []schema.Literal) (size int) {
	const literalBytes = 40
	for i := range row {
		size += literalBytes + len(row[i].Text)
	}
	return size
}
