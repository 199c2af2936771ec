package debezium

import (
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/scd/scd/engine/schema"
	"github.com/scd/scd/internal/format/tabular"
)

// infinity returns the text that a column of type t holds for PostgreSQL's infinity or -infinity, or "" for any
// other value. f is nil without a schema.
func infinity(cell tabular.Cell, f *Field, t schema.Type) string {
	isTime := t.Kind == schema.Date || t.Kind == schema.Timestamp
	name := ""
	if f != nil {
		name = f.logical()
	}
	sign := 0
	switch {
	case isTime && cell.Kind == tabular.String:
		sign = infiniteText(cell)
	case cell.Kind != tabular.Number || (!isTime && t.Kind != schema.String):
	case name == "Date" || (name == "" && t.Kind == schema.Date):
		sign = infiniteDays[cell.Text]
	case strings.HasSuffix(name, "Timestamp") || (name == "" && isTime):
		sign = infiniteCount(cell.Text, units[name])
	}
	end := schema.MaxTime
	if sign < 0 {
		end = schema.MinTime
	}
	switch {
	case sign == 0:
		return ""
	case t.Kind == schema.Date:
		return end.UTC().Format(time.DateOnly)
	case t.Kind == schema.Timestamp:
		return end.UTC().Format(time.RFC3339Nano)
	case sign < 0:
		return "-infinity"
	}
	return "infinity"
}

// infiniteForm also matches the years, such as +294247, in which the JDBC driver's markers fall.
var infiniteForm = regexp.MustCompile(`^(?:[-+]?infinity$|[-+](?:29\d{4}|\d{7,})-\d\d-\d\d)`)

// infiniteText returns 1 for infinity, -1 for -infinity, and otherwise 0.
func infiniteText(cell tabular.Cell) int {
	switch {
	case cell.Kind != tabular.String || !infiniteForm.MatchString(cell.Text):
		return 0
	case cell.Text[0] == '-':
		return -1
	}
	return 1
}

// infiniteDays are the JDBC driver's markers, and the log's, once they have overflowed 32 bits.
var infiniteDays = map[string]int{
	"-2147472692": 1, "-622191234": 1, "-622191233": 1, "2146033979": 1, "2147483647": 1,
	"-2147472691": -1, "-625821272": -1, "-625821273": -1, "-2147483648": -1,
}

// The JDBC driver's markers. Debezium writes them in any unit, or the ends of 64 bits.
const (
	positiveInfinity = 9223372036825200000
	negativeInfinity = -9223372036832400000
)

// infiniteCount is infiniteText for a count since 1970. unit is 0 if it is not known.
func infiniteCount(text string, unit time.Duration) int {
	n, err := strconv.ParseInt(text, 10, 64)
	mayBeMillis := unit == 0 || unit == time.Millisecond
	switch {
	case err != nil:
		return 0
	case n >= positiveInfinity, mayBeMillis && n == positiveInfinity/1000:
		return 1
	case n <= negativeInfinity, mayBeMillis && n == negativeInfinity/1000:
		return -1
	}
	return 0
}
