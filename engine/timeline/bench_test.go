package timeline

import (
	"fmt"
	"testing"

	"github.com/scd/scd/engine/schema"
)

// stringSchema has so many columns of type 2, of which the first is the key.
func stringSchema(tb testing.TB, columns int) *schema.Schema {
	tb.Helper()
	definition := schema.Definition{Name: "d", Key: []string{"c0"}}
	for i := range columns {
		column := schema.Column{Name: fmt.Sprint("c", i), Type: schema.Type{Kind: schema.String}, SCD: 2}
		definition.Columns = append(definition.Columns, column)
	}
	s, err := schema.Define(definition)
	if err != nil {
		tb.Fatal(err)
	}
	return s
}

// BenchmarkFold times reading the current row from a full head, and appending a change to one.
func BenchmarkFold(b *testing.B) {
	s := stringSchema(b, 11)
	changeAt := func(n int) Change {
		cells := schema.AppendCell(nil, s.Stored[n%len(s.Stored)].ID, schema.StringValue(fmt.Sprint(n)))
		return Change{Position: Position{Time: schema.Time(n), Batch: uint64(n + 1)}, Cells: schema.Cells(cells)}
	}
	var changes []Change
	for n := range maxSteps - 1 {
		changes = append(changes, changeAt(n))
	}
	t := Timeline{Model: NewModel(s, nil)}
	update, err := t.Apply(nil, t.Model, changes, nil)
	if err != nil {
		b.Fatal(err)
	}
	t.Head = string(update.Head)
	key, _ := s.EncodeKey([]schema.Value{schema.StringValue("key")})

	b.Run("read", func(b *testing.B) {
		for b.Loop() {
			var current Version
			err := t.Versions(key, schema.MaxTime, schema.Forever, func(v Version) bool {
				current = v
				return false
			})
			if err != nil || !current.Current {
				b.Fatal("there is no current row:", err)
			}
		}
	})
	b.Run("append", func(b *testing.B) {
		next := []Change{changeAt(maxSteps)}
		for b.Loop() {
			update, err = t.Apply(update.Head[:0], t.Model, next, nil)
			if err != nil || update.Since != next[0].Time {
				b.Fatal("no version was opened:", err)
			}
		}
	})
}
