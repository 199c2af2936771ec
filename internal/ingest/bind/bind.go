// Package bind turns a source's rows into a dimension's changes.
package bind

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/scd/scd/engine/change"
	"github.com/scd/scd/engine/schema"
	"github.com/scd/scd/internal/format/parse"
	"github.com/scd/scd/internal/format/tabular"
	"github.com/scd/scd/internal/quote"
)

// A Binder reads the rows of one table. It matches the table's columns to the dimension's by name, and parses each cell
// as its target's type.
//
// For example, a file has the columns "Customer ID", "town" and "changed", and the mapping renames town to city and has
// changed as its time column. Bind matches the first two to customer_id and city, and gives the third a Role.
// ReadChange then turns the row "7, Oslo, 2025-03-01" into an upsert of key 7 at that time.
type Binder struct {
	*Settings
	*change.Checker
	Schema *schema.Schema
	// Columns are the names that the changes' cells refer to.
	Columns []string

	// These are set before the first row. KeyOnly ignores the columns outside the key. For the others see parse.Rules.
	KeyOnly, LocalEpochs bool
	Delimiter            byte
	Earlier              parse.Evidence
	Warn                 func(line int, text string)
	// Refused says, by schema.ResemblanceOf their names, why some new columns are not added.
	Refused map[string]error

	// Unset has the cells of the last row that leave their columns as they are.
	Unset []Unset
	// Readers has a reader for each column that has been read.
	Readers []*parse.Column
	// PaddedKey is set once a string in a key has had a space at an end.
	PaddedKey bool

	targets map[string]int // by folded name; -1 if several columns have it
	sources []sourceColumn
	roles   []*Role

	time, until, sequence, deleted, isUpdate *Role
	// isStream is set if the delete column is that of a Snowflake stream.
	isStream bool
}

// A sourceColumn is one of the table's columns.
type sourceColumn struct {
	name           string
	reader         *parse.Column // nil unless it has a target
	target         int
	inKey, hasRole bool
	// unknown is the error for a row that has this column or, if waits is set, that has a value in it.
	unknown error
	waits   bool
}

// New returns a Binder that has seen no column yet.
func New(s *schema.Schema, settings *Settings) *Binder {
	b := &Binder{Settings: settings, Schema: s, targets: map[string]int{}}
	for i, c := range s.Columns {
		b.Columns = append(b.Columns, c.Name)
		if _, taken := b.targets[schema.FoldName(c.Name)]; taken {
			i = -1
		}
		b.targets[schema.FoldName(c.Name)] = i
	}
	b.Checker = change.NewChecker(s, b.Columns, schema.Time(time.Now().UnixMicro()))
	b.time = b.optionalRole(settings.TimeColumn, "time-column")
	b.until = b.optionalRole(settings.UntilColumn, "until-column")
	b.sequence = b.optionalRole(settings.SequenceColumn, "sequence-column")
	b.deleted = b.optionalRole(settings.DeleteColumn, "delete-column")
	if b.deleted != nil {
		b.isStream = IsAmong(streamAction, settings.DeleteColumn)
		b.isUpdate = b.Role("", streamIsUpdate...)
		b.Role("", streamRowID...)
	}
	return b
}

func (b *Binder) target(name string) int {
	if i, ok := b.targets[schema.FoldName(name)]; ok && i >= 0 {
		return i
	}
	if b.adds() {
		if f := b.Schema.Resembling(name); f != nil {
			return slices.Index(b.Columns, f.Name)
		}
	}
	return slices.IndexFunc(b.Columns, func(column string) bool { return strings.EqualFold(column, name) })
}

// Target returns the dimension's column that a column of the source goes to, or "".
func (b *Binder) Target(name string) string {
	renamed, ignored := b.Renamed(name)
	if i := b.target(renamed); i >= 0 && !ignored {
		return b.Columns[i]
	}
	return ""
}

// Known reports whether a name is expected.
func (b *Binder) Known(name string) bool {
	renamed, _ := b.Renamed(name)
	return b.target(renamed) >= 0 || slices.ContainsFunc(b.roles, func(r *Role) bool { return r.matches(name, renamed) })
}

// Added reports whether an export or a file of rejects adds a column of this name to a dimension's own.
func Added(name string) bool {
	return slices.Contains([]string{
		schema.MetaVersionID, schema.MetaValidFrom, schema.MetaValidTo, schema.MetaUpdatedAt,
		schema.MetaIsCurrent, schema.MetaIsDeleted,
		tabular.ErrorColumn,
	}, strings.ToLower(name))
}

func (b *Binder) derived(name string) bool {
	return slices.ContainsFunc(b.Schema.Fields, func(f schema.Field) bool {
		return f.Prefix != "" && strings.EqualFold(f.Name, name)
	})
}

// Bind takes the table's columns. It is called again when they have grown.
func (b *Binder) Bind(columns []tabular.Column) {
	if len(columns) == len(b.sources) {
		return
	}
	isExport := slices.ContainsFunc(columns, func(c tabular.Column) bool {
		return strings.HasSuffix(c.Name, schema.MetaVersionID)
	})
	for col := len(b.sources); col < len(columns); col++ {
		s := sourceColumn{name: columns[col].Name}
		renamed, ignored := b.Renamed(s.name)
		for _, r := range b.roles {
			if r.matches(s.name, renamed) {
				r.cols = append(r.cols, col)
				s.hasRole = true
			}
		}
		s.target = b.target(renamed)
		s.inKey = s.target >= 0 && slices.Contains(b.Schema.Key, b.Columns[s.target])
		switch {
		case ignored || (b.KeyOnly && !s.inKey):
		case s.target >= 0:
			s.reader = b.newReader(s.name, b.Columns[s.target], b.Schema.Columns[s.target].Type)
			// A fact's key NULL is not ambiguous: it matches nothing, unless the dimension has such a key.
			s.reader.ExactStrings = isExport || b.KeyOnly || columns[col].Type.Kind != schema.Null
		case b.deleted == nil && HoldsOperations(s.name):
			s.unknown = b.NeedsDeleteColumn(s.name)
		case !b.IgnoreUnknown && !b.Known(s.name) && !Added(renamed) && !b.derived(renamed):
			s.unknown, s.waits = b.NoColumn(renamed), b.IsNew(s.name)
		}
		b.sources = append(b.sources, s)
	}
}

func (b *Binder) newReader(source, target string, t schema.Type) *parse.Column {
	rules := b.Rules(source, target)
	rules.Delimiter, rules.LocalEpochs, rules.Earlier, rules.Warn = b.Delimiter, b.LocalEpochs, b.Earlier, b.Warn
	rules.InKey = slices.Contains(b.Schema.Key, target)
	b.Readers = append(b.Readers, parse.NewColumn(source, t, rules))
	return b.Readers[len(b.Readers)-1]
}

// EndMessage is called after each message of a stream. It adds the message's evidence to Earlier, and refuses a message
// that contradicts the evidence, for example by another epoch unit.
func (b *Binder) EndMessage() error {
	b.Earlier.Add(b.Readers)
	_, err := b.Earlier.Check(b.Readers)
	for _, reader := range b.Readers {
		reader.Forget()
	}
	return err
}

// TypeAt returns the type of the dimension's column that the table's column at an index goes to, if any.
func (b *Binder) TypeAt(col int) schema.Type {
	if reader := b.sources[col].reader; reader != nil {
		return reader.Type
	}
	return schema.Type{}
}

// Lacking returns the dimension's columns that the table does not have.
func (b *Binder) Lacking() []string {
	has := make([]bool, len(b.Columns))
	for _, s := range b.sources {
		if s.reader != nil {
			has[s.target] = true
		}
	}
	var lacking []string
	for i, name := range b.Columns {
		if !has[i] {
			lacking = append(lacking, name)
		}
	}
	return lacking
}

// ChangeTime matches the name of a column that may say when its row changed.
var ChangeTime = regexp.MustCompile(`(?i)updat|modif|chang|effective`)

// deleteMark matches the name of a column that may say which rows are deletes.
var deleteMark = regexp.MustCompile(`(?i)delet|^_*(?:op|operation|action)$`)

// RoleHint returns advice for an unknown column whose name suggests that it describes the change, or "".
func (b *Binder) RoleHint(name string) string {
	switch {
	case b.DeleteColumn == "" && deleteMark.MatchString(name):
		return "if it marks deletes, give it as " + b.Option("delete-column")
	case b.TimeColumn == "" && ChangeTime.MatchString(name):
		return "if it says when the row changed, give it as " + b.Option("time-column")
	case b.UntilColumn == "" && SameName(name, "until"):
		return "if it ends corrections, give it as " + b.Option("until-column")
	}
	return ""
}

// CheckHeader finds what would be wrong with every row. Call it once all the table's columns are known.
func (b *Binder) CheckHeader() error {
	var names []string
	for _, s := range b.sources {
		names = append(names, s.name)
	}
	has := quote.Text(strings.Join(names, ", "))
	for _, name := range b.Lacking() {
		if option := b.Option("rename"); slices.Contains(b.Schema.Key, name) {
			if b.KeyOnly {
				option = b.Option("key")
			}
			return fmt.Errorf("the key column %s is not among the file's, %s: %s maps another to it",
				quote.Text(name), has, option)
		}
	}
	for _, r := range b.roles {
		if len(r.cols) == 0 && r.neededBy != "" {
			return fmt.Errorf("the column %s, which %s needs, is not among the file's, %s",
				quote.Text(r.names[0]), r.neededBy, has)
		} else if len(r.cols) > 1 {
			return fmt.Errorf("the column %s is there twice", quote.Text(r.names[0]))
		}
	}
	taken := map[int]string{}
	for _, s := range b.sources {
		switch other, ok := taken[s.target]; {
		case ok && s.reader != nil:
			return fmt.Errorf("both %s and %s are the column %s",
				quote.Text(other), quote.Text(s.name), quote.Text(b.Columns[s.target]))
		case s.unknown != nil && HoldsOperations(s.name):
			return s.unknown
		case s.waits:
		case s.unknown != nil && b.RoleHint(s.name) != "":
			return fmt.Errorf("%w; %s", s.unknown, b.RoleHint(s.name))
		case s.unknown != nil:
			return s.unknown
		case s.reader != nil:
			taken[s.target] = s.name
		}
	}
	return nil
}

// CheckChoices refuses a choice such as born=dmy if there is no such column. Call it once all the columns are known.
func (b *Binder) CheckChoices() error {
	for option, choices := range map[string]map[string]string{
		"date-order": b.orders, "decimal-mark": b.marks, "epoch": b.units,
	} {
		for name := range choices {
			if name != "" && !b.Known(name) &&
				!slices.ContainsFunc(b.sources, func(s sourceColumn) bool { return schema.FoldName(s.name) == name }) {
				return fmt.Errorf("%s: there is no column %s", b.Option(option), quote.Text(name))
			}
		}
	}
	return nil
}

type fatalError struct{ error }

func (f fatalError) Unwrap() error { return f.error }

// Fatal marks an error that leaving out one row would not mend, and that so ends a load or stops a source.
// It returns nil for nil.
func Fatal(err error) error {
	if err == nil {
		return nil
	}
	return fatalError{err}
}

// IsFatal reports whether Fatal has marked an error. Any other error of a row is the fault of that row alone.
func IsFatal(err error) bool {
	_, is := errors.AsType[fatalError](err)
	return is
}
