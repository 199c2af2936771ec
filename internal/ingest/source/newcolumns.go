package source

import (
	"context"
	"maps"
	"slices"

	"github.com/scd/scd/engine/change"
	"github.com/scd/scd/engine/schema"
	"github.com/scd/scd/internal/ingest/bind"
	"github.com/scd/scd/internal/ingest/debezium"
	"github.com/scd/scd/internal/ingest/infer"
)

// A ColumnFinder is a Decoder whose messages can add columns, under new_columns: add.
type ColumnFinder interface {
	// NewColumns returns the columns that the messages' values have, and the dimension lacks.
	NewColumns(messages []debezium.Message) []infer.NewColumn
}

func (d *debeziumDecoder) NewColumns(messages []debezium.Message) []infer.NewColumn {
	return infer.NewColumnsOfMessages(d.binder, messages, true)
}

func (d *jsonDecoder) NewColumns(messages []debezium.Message) []infer.NewColumn {
	return slices.DeleteFunc(infer.NewColumnsOfMessages(d.binder, messages, false), func(c infer.NewColumn) bool {
		return c.Type.Kind == schema.JSON && wrapsRow(c.Name)
	})
}

// newBinder returns a Binder for the dimension as it will be with the batch's new columns, and those columns. A column
// that cannot be added makes dead letters of the messages that have a value for it.
func (w *Writer) newBinder(s *schema.Schema, batch *Batch) (b *bind.Binder, added []infer.NewColumn) {
	var messages []debezium.Message
	for _, m := range batch.Messages {
		if !m.IsMarker && m.Fault == nil {
			messages = append(messages, m.Message)
		}
	}
	settings := withAliases(s, w.Settings, messages)
	b = bind.New(s, settings)
	finder, canFind := w.NewDecoder(b, batch.State).(ColumnFinder)
	if !canFind || !w.Settings.AddsColumns(s) {
		return b, nil
	}
	refused := map[string]error{}
	for _, c := range finder.NewColumns(messages) {
		extended, err := s, c.Refusal
		if err == nil {
			extended, err = s.Extend([]schema.Column{c.Column})
		}
		if err != nil {
			refused[schema.ResemblanceOf(c.Name)] = err
			continue
		}
		s, added = extended, append(added, c)
	}
	b = bind.New(s, settings)
	b.Refused = refused
	return b, added
}

// withAliases returns settings under which a field that has been renamed goes where its former name would go.
func withAliases(s *schema.Schema, given *bind.Settings, messages []debezium.Message) *bind.Settings {
	settings := *given
	settings.Rename, settings.Ignore = map[string]string{}, slices.Clone(given.Ignore)
	maps.Copy(settings.Rename, given.Rename)
	b := bind.New(s, &settings)
	// earlier has the names in the batch so far, which may become columns.
	seen, earlier := map[*debezium.Schema]bool{nil: true}, map[string]bool{}
	for _, m := range messages {
		for _, row := range [...]*debezium.Schema{m.Schema, m.KeySchema} {
			if seen[row] {
				continue
			}
			seen[row] = true
			for _, f := range row.Fields {
				for _, alias := range f.Aliases {
					_, isIgnored := b.Renamed(f.Field)
					switch target, wasIgnored := b.Renamed(alias); {
					case isIgnored || b.Known(f.Field) || row.ByName[alias] != nil:
					case wasIgnored:
						settings.Ignore = append(settings.Ignore, f.Field)
					case b.Known(alias) || (earlier[alias] && b.IsNew(alias)):
						settings.Rename[f.Field] = target
					}
				}
				earlier[f.Field] = true
			}
		}
	}
	return &settings
}

// filledBy returns the new columns that some changes have a value for, so that a dead letter adds none.
func filledBy(changes []change.Change, columns []string, candidates []infer.NewColumn) (filled []infer.NewColumn) {
	for _, candidate := range candidates {
		at := slices.Index(columns, candidate.Name)
		fills := func(cell change.Cell) bool { return cell.Column == at && cell.Value.Kind != schema.Null }
		if slices.ContainsFunc(changes, func(c change.Change) bool { return slices.ContainsFunc(c.Values, fills) }) {
			filled = append(filled, candidate)
		}
	}
	return filled
}

func (w *Writer) logAdded(ctx context.Context, columns []infer.NewColumn) {
	for _, c := range columns {
		w.Log.InfoContext(ctx, "the "+w.Noun+" has added a column", "column", c.Name, "type", c.Type.String())
	}
}
