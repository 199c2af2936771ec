package bind

import (
	"fmt"
	"slices"
	"strings"

	"github.com/scd/scd/engine/schema"
	"github.com/scd/scd/internal/format/tabular"
	"github.com/scd/scd/internal/quote"
)

// Where columns are added, a source is read twice. Package infer first finds the new columns that have a value, and
// their types. A Binder then reads the rows under the extended schema, and the batch brings the columns. A column that
// is still unknown to that Binder waits for its first value, so its nulls are left out.

// AddsColumns reports whether a source's columns are added to a dimension that lacks them.
func (s *Settings) AddsColumns(to *schema.Schema) bool {
	return !s.IgnoreUnknown && (s.AddColumns || to.NewColumns == schema.NewColumnsAdd)
}

// IsNew reports whether a column of the source is to be added to the dimension, if it has a value.
func (b *Binder) IsNew(name string) bool {
	renamed, ignored := b.Renamed(name)
	return b.adds() && !ignored && !b.Known(name) && !Added(renamed) && !b.derived(renamed) && !HoldsOperations(name)
}

func (b *Binder) adds() bool { return b.AddsColumns(b.Schema) && !b.KeyOnly }

// LacksValue reports whether a cell is null in a column of any type but string, and so says nothing about the type.
func LacksValue(cell tabular.Cell, nulls []string) bool {
	if cell.Kind != tabular.Text && cell.Kind != tabular.String {
		return cell.IsNull()
	}
	text := strings.TrimSpace(cell.Text)
	return text == "" || text == `\N` || strings.EqualFold(text, "null") || slices.Contains(nulls, cell.Text)
}

// NoColumn is the error for a column that the dimension lacks.
func (b *Binder) NoColumn(name string) error {
	lacks := fmt.Sprintf("dimension %s has no column %s", b.Schema.Name, quote.Text(name))
	if !b.adds() {
		ways := "new_columns: add in the definition"
		if b.Option("") == Flag("") {
			ways = Flag("add-columns") + ", or " + ways
		}
		return fmt.Errorf("%s: to add it, set %s; or else set %s, %s or %s",
			lacks, ways, b.Option("rename"), b.Option("ignore"), b.Option("ignore-unknown"))
	}
	if refusal := b.Refused[schema.ResemblanceOf(name)]; refusal != nil {
		return fmt.Errorf("%w; %s", refusal, b.UnaddedAdvice())
	}
	return fmt.Errorf("%s, and it cannot be added: %s", lacks, b.UnaddedAdvice())
}

// UnaddedAdvice says what else can be done with a column that cannot be added.
func (s *Settings) UnaddedAdvice() string {
	return s.Option("rename") + " maps a column to another, and " + s.Option("ignore") + " leaves it out"
}
