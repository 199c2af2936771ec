package timeline

import (
	"slices"

	"github.com/scd/scd/engine/schema"
)

// A Period is a longest span [From, To) in which a row lives and AsOf shows one value in one field. It may take in
// several versions, or end inside one where a scheduled change overwrites the field:
//
//	versions   [ a=1 b=1 )[ a=1 b=2 )[ a=2 b=2
//	a          [ 1                  )[ 2
//	b          [ 1       )[ 2
type Period struct{ From, To schema.Time }

// Periods returns the period of each value in v, which is the row as of at.
func (t Timeline) Periods(key schema.Key, v *Version, at schema.Time) ([]Period, error) {
	if at == Present {
		due, err := t.Due()
		if err != nil {
			return nil, err
		}
		at = due - 1
	}
	if !t.Model.overwrites { // a version then shows the same values whatever is waiting
		t.Now = schema.Forever
	}
	defer t.borrow().release()
	periods := slices.Repeat([]Period{{first.Time, first.Time}}, len(v.Values))
	err := t.rowsFrom(key, schema.MinTime, func(row FutureRow) {
		for i := range periods {
			switch p := &periods[i]; {
			case row.Values[i] != v.Values[i]:
			case row.From == p.To:
				p.To = row.To
			case row.From <= at:
				*p = Period{row.From, row.To}
			}
		}
	})
	return periods, err
}
