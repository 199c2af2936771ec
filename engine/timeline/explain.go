package timeline

import (
	"github.com/scd/scd/engine/schema"
)

// An Origin is where a field's value comes from. Both entries are nil if no kept change set it.
type Origin struct {
	// Last is the last change that set the value.
	Last *Entry
	// First is the one since which the column has had it without a break. It is nil if that
	// one has been folded away.
	First *Entry
}

// A sourced is a value with its origin.
type sourced struct {
	Origin
	value schema.Value
}

// A trail follows one column through a life. It has a sourced for each kind of field.
type trail struct {
	pending                 sourced // in the instant in progress
	latest, previous, first sourced
	atTime, atVersionEnd    sourced
}

// Explain returns an origin for each of the schema's Fields in v, which covers the time at.
// That of a key column is the change that started the life.
func (t Timeline) Explain(v *Version, at schema.Time) ([]Origin, error) {
	defer t.borrow().release()
	whole, err := t.whole()
	if err != nil {
		return nil, err
	}
	x := explanation{version: v, at: at, trails: make([]trail, t.Model.schema.Width), live: whole.base.live}
	for id := range x.trails {
		folded := sourced{value: whole.base.row[id]}
		if x.trails[id] = (trail{pending: folded, latest: folded}); whole.base.life.kept != nil {
			x.trails[id].first.value = whole.base.life.kept[id]
		}
	}
	x.follow(whole.base.instant, t.entries(whole))

	s := t.Model.schema
	tracked := make([]bool, s.Width)
	for _, c := range s.Stored {
		tracked[c.ID] = c.SCD != 1
	}
	origins := make([]Origin, len(s.Fields))
	for i, f := range s.Fields {
		switch f.Source {
		case schema.FromKey:
			origins[i] = Origin{x.start, x.start}
		case schema.FromVersion:
			if origins[i] = x.trails[f.Index].atVersionEnd.Origin; tracked[f.Index] {
				origins[i] = x.trails[f.Index].atTime.Origin
			}
		case schema.FromLatest:
			origins[i] = x.trails[f.Index].latest.Origin
		case schema.FromFirst:
			origins[i] = x.trails[f.Index].first.Origin
		case schema.FromPrevious:
			origins[i] = x.trails[f.Index].previous.Origin
		}
	}
	return origins, nil
}

type explanation struct {
	version *Version
	at      schema.Time
	trails  []trail // by column ID
	live    bool
	start   *Entry // of the life
}

// follow stops at the end of the life that covers the time.
func (x *explanation) follow(instant schema.Time, entries []Entry) {
	for i := range entries {
		e := &entries[i]
		if e.Reverted != 0 {
			continue
		}
		if e.Effective > instant {
			x.settle(instant)
			instant = e.Effective
		}
		switch {
		case e.Op == Delete && instant > x.at:
			return
		case e.Op == Delete:
			x.live = false
			clear(x.trails)
		case !x.live:
			x.live, x.start = true, e
		}
		for id, value := range e.Row {
			if p := &x.trails[id].pending; p.value == value && (p.Last != nil || value != "") {
				p.Last = e
			} else {
				*p = sourced{Origin{e, e}, value}
			}
		}
	}
	x.settle(instant)
}

func (x *explanation) settle(instant schema.Time) {
	for id := range x.trails {
		t := &x.trails[id]
		if t.pending.value != t.latest.value {
			t.previous = t.latest
		} else if t.latest.Last != nil || t.latest.value != "" {
			t.pending.First = t.latest.First // whatever it was within the instant
		}
		if t.latest = t.pending; t.first.value == "" {
			t.first = t.latest
		}
		if instant <= x.at {
			t.atTime = t.latest
		}
		if instant < x.version.ValidTo {
			t.atVersionEnd = t.latest
		}
	}
}
