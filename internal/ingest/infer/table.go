package infer

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/go-json-experiment/json"

	"github.com/scd/scd/engine/schema"
	scdv1 "github.com/scd/scd/gen/scd/v1"
	"github.com/scd/scd/internal/format/tabular"
	"github.com/scd/scd/internal/ingest"
	"github.com/scd/scd/internal/ingest/bind"
	"github.com/scd/scd/internal/ingest/debezium"
	"github.com/scd/scd/internal/ingest/export"
	"github.com/scd/scd/internal/message"
)

// A tableProfile adds the rows of one table to the profiles of its columns.
type tableProfile struct {
	*inferrer
	source *tabular.Table
	// columns has a profile for each column, or nil for a column that the dimension will not gain.
	columns []*profile
	// before has each profile's earlier state, so that the file can be read again.
	before map[*profile]profile
}

func (n *inferrer) newTableProfile(source *tabular.Table, before map[*profile]profile) *tableProfile {
	t := &tableProfile{inferrer: n, source: source, before: before}
	if !source.Open {
		t.add(source.Columns, nil, 0)
	}
	return t
}

func (t *tableProfile) add(columns []tabular.Column, cells []tabular.Cell, line int) {
	for len(t.columns) < len(columns) {
		t.columns = append(t.columns, t.profileFor(columns[len(t.columns)], t.source, t.before))
	}
	for i, cell := range cells {
		if t.columns[i] != nil {
			t.columns[i].add(cell, line, t.Nulls)
		}
	}
}

func (t *tableProfile) read(f *tabular.File) error {
	if t.binder != nil && !t.source.Open && cmp.Or(t.columns...) == nil {
		return nil // the header has no new column
	}
	var records sampler
	err := t.source.Each(func(row *tabular.Row) (fault error) {
		if t.source.Open && t.columns == nil && records == nil {
			records, fault = t.samplerFor(row.Raw)
			if fault != nil {
				return fmt.Errorf("%s %w", f.Name, fault)
			}
		}
		columns, cells := t.source.Columns, row.Cells
		if records != nil {
			columns, cells, fault = records.Sample(debezium.Message{Value: []byte(row.Raw)})
		} else if row.Fault != "" {
			fault = errors.New(row.Fault)
		}
		switch {
		case bind.IsFatal(fault):
			return f.Locate(tabular.AtLine(row.Line, fault))
		case fault != nil:
			t.firstFault = cmp.Or(t.firstFault, f.Locate(tabular.AtLine(row.Line, fault)))
			t.Warner(f)(row.Line, "the row cannot be read, and is left out: `scd load --dry-run` says why")
		case records == nil || cells != nil: // a record may write no row
			t.CountRow("reading")
			t.add(columns, cells, row.Line)
		}
		return nil
	})
	if err != nil {
		return err
	}
	return f.Locate(t.refuseUndecided(records))
}

// refuseUndecided marks the columns whose type only a schema would tell, and returns the first refusal.
func (t *tableProfile) refuseUndecided(records sampler) (first error) {
	events, ok := records.(*debezium.Sampler)
	if !ok {
		return nil
	}
	for col, p := range t.columns {
		if p != nil {
			p.refusal = events.Undecided(col)
			first = cmp.Or(first, p.refusal)
		}
	}
	return first
}

// A sampler finds the row in a record that is more than a row.
type sampler interface {
	// Sample returns the columns met so far, and the cells that the record writes, if any.
	Sample(record debezium.Message) ([]tabular.Column, []tabular.Cell, error)
}

// samplerFor goes by --format and by a file's first record. It returns nil for plain rows.
func (n *inferrer) samplerFor(first string) (sampler, error) {
	exported := export.DefinitionIn(first)
	mayBeEvent := n.binder == nil || !n.binder.Known("op")
	switch {
	case exported != nil && n.binder == nil:
		return nil, errors.New("is an export of changes, which has its definition: `scd load` creates the dimension from it")
	case exported != nil || (n.Format == ingest.FormatChanges && n.binder != nil):
		declared, _ := message.Columns(exported.GetColumns()) // or else the types are inferred
		return &changeSampler{declared: declared}, nil
	case n.Format == ingest.FormatDebezium || (mayBeEvent && debezium.IsEvent([]byte(first))):
		if n.binder == nil {
			n.Definition.Order = scdv1.Order_ORDER_SEQUENCE
		}
		return &debezium.Sampler{Settings: n.Settings}, nil
	}
	return nil, nil //nolint:nilnil // the records are the rows
}

// An objectSampler reads records that are plain JSON objects.
type objectSampler struct{ tabular.Objects }

func (s *objectSampler) Sample(record debezium.Message) ([]tabular.Column, []tabular.Cell, error) {
	cells, err := s.Parse(nil, record.Value)
	for col := 0; record.Schema != nil && col < len(cells); col++ {
		if f := record.Schema.ByName[s.Columns[col].Name]; f != nil {
			s.Columns[col].Type = f.Declared()
		}
	}
	return s.Columns, cells, err
}

// A changeSampler reads exported changes. declared has the columns of the definition in the export's first line.
type changeSampler struct {
	objects  tabular.Objects
	declared []schema.Column
}

func (s *changeSampler) Sample(record debezium.Message) ([]tabular.Column, []tabular.Cell, error) {
	var line export.ChangeLine
	if err := json.Unmarshal(record.Value, &line); err != nil || len(line.Values) == 0 {
		return nil, nil, err
	}
	known := len(s.objects.Columns)
	cells, err := s.objects.Parse(nil, line.Values)
	for col := known; col < len(s.objects.Columns); col++ {
		column := &s.objects.Columns[col]
		if i := slices.IndexFunc(s.declared, func(c schema.Column) bool { return c.Name == column.Name }); i >= 0 {
			column.Type = s.declared[i].Type
		}
	}
	return s.objects.Columns, cells, err
}
