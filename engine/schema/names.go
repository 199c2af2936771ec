package schema

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"golang.org/x/text/unicode/norm"

	"github.com/scd/scd/internal/quote"
)

// The columns that a destination adds to a dimension's own.
const (
	MetaVersionID = "scd_version_id"
	MetaValidFrom = "scd_valid_from"
	MetaValidTo   = "scd_valid_to"
	MetaUpdatedAt = "scd_updated_at"
	MetaIsCurrent = "scd_is_current"
	MetaIsDeleted = "scd_is_deleted"
)

var metaNames = []string{MetaVersionID, MetaValidFrom, MetaValidTo, MetaUpdatedAt, MetaIsCurrent, MetaIsDeleted}

// HistorySuffix turns a dimension's name into that of its history table.
const HistorySuffix = "_history"

// maxColumnName leaves room for a prefix within a warehouse's 255 characters.
const maxColumnName = 240

// unquotable are the names that Snowflake refuses for a column even in quotes.
var unquotable = []string{
	"CONSTRAINT", "CURRENT_DATE", "CURRENT_ROLE", "CURRENT_TIME", "CURRENT_TIMESTAMP", "CURRENT_USER",
	"LOCALTIME", "LOCALTIMESTAMP",
}

// WarehouseName returns a column's name in a warehouse: in upper case, with an underscore
// added to the few that cannot be used even in quotes. It lives here so that a collision
// is refused when the dimension is defined, long before a warehouse is configured.
func WarehouseName(name string) string {
	name = strings.ToUpper(name)
	if slices.Contains(unquotable, name) {
		return name + "_"
	}
	return name
}

// FoldName makes equal the names that differ only in case, spacing or the form of their letters: Customer ID and
// customer_id.
func FoldName(name string) string {
	folded := strings.Map(func(r rune) rune {
		if unicode.IsSpace(r) || r == '_' || r == '-' || unicode.Is(unicode.Cf, r) {
			return -1
		}
		return unicode.ToLower(r)
	}, norm.NFKC.String(name))
	return cmp.Or(folded, name)
}

// ResemblanceOf is equal for the names that a new column must not be told apart by: those that differ only in case or
// punctuation. The signs % and # count, because they change what a column means.
func ResemblanceOf(name string) string {
	folded := FoldName(name)
	return cmp.Or(strings.Map(func(r rune) rune {
		if unicode.IsPunct(r) && r != '%' && r != '#' {
			return -1
		}
		return r
	}, folded), folded)
}

func checkColumnName(name string) error {
	switch {
	case strings.TrimSpace(name) == "":
		return errors.New("the name is empty")
	case !utf8.ValidString(name) || strings.ContainsFunc(name, unicode.IsControl):
		return errors.New("the name holds a control character or is not UTF-8")
	case utf8.RuneCountInString(name) > maxColumnName:
		return fmt.Errorf("the name is over the limit of %d characters", maxColumnName)
	}
	return nil
}

func (s *Schema) checkCollisions() error {
	taken := map[string]string{}
	for _, name := range metaNames {
		taken[WarehouseName(name)] = "the column " + name + ", which destinations add"
	}
	for _, f := range s.Fields {
		// Lower case first, because two letters can share it and not their upper case.
		folded := WarehouseName(strings.ToLower(f.Name))
		if other, ok := taken[folded]; ok {
			return fmt.Errorf("column %s collides with %s: names must differ by more than case, "+
				"also from the previous_ and current_ columns of types 3 and 6", quote.Text(f.Name), other)
		}
		taken[folded] = quote.Text(f.Name)
	}
	return nil
}

// NumberRepeats returns the names of a result's columns with those that repeat numbered, as in id, id_1. A reader of a
// file or a table would keep only one of each, and many readers ignore case.
func NumberRepeats(names []string) []string {
	taken, repeats := map[string]bool{}, map[string]int{}
	for _, name := range names {
		taken[strings.ToLower(name)] = true
	}
	numbered := make([]string, len(names))
	for i, given := range names {
		name, folded := given, strings.ToLower(given)
		number, isRepeat := repeats[folded]
		for isRepeat && taken[strings.ToLower(name)] {
			number++
			name = fmt.Sprintf("%s_%d", given, number)
		}
		repeats[folded], taken[strings.ToLower(name)], numbered[i] = number, true, name
	}
	return numbered
}
