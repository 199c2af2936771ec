package timeline

import (
	"slices"

	"github.com/scd/scd/engine/schema"
)

// A Span is a longest time [From, To) in which a key has one row in one history, and another row in another:
//
//	before   [ a=1            )[ a=3
//	after    [ a=1 )[ a=2                )
//	spans           [ 1 to 2  )[ 3 to 2  )[ 3 to no row
type Span struct {
	From, To schema.Time
	// Before and After are the versions at From. One is nil where there is no row.
	Before, After *Version
}

// DifferingSpans compares two lists of all a key's versions by their values.
func DifferingSpans(before, after []Version) (spans []Span) {
	for from := schema.MinTime; from != schema.Forever; {
		was, wasUntil := rowAt(&before, from)
		is, isUntil := rowAt(&after, from)
		to, n := min(wasUntil, isUntil), len(spans)
		switch {
		case sameValues(was, is):
		case n > 0 && spans[n-1].To == from && sameValues(spans[n-1].Before, was) && sameValues(spans[n-1].After, is):
			spans[n-1].To = to
		default:
			spans = append(spans, Span{from, to, was, is})
		}
		from = to
	}
	return spans
}

// rowAt returns the row at a time, or nil, and until when that holds. It drops the versions before it from the list.
func rowAt(versions *[]Version, at schema.Time) (row *Version, until schema.Time) {
	for ; len(*versions) > 0; *versions = (*versions)[1:] {
		switch v := &(*versions)[0]; {
		case v.Deleted || v.ValidTo <= at:
		case v.ValidFrom > at:
			return nil, v.ValidFrom
		default:
			return v, v.ValidTo
		}
	}
	return nil, schema.Forever
}

func sameValues(a, b *Version) bool {
	if a == nil || b == nil {
		return a == b
	}
	return slices.Equal(a.Values, b.Values)
}
