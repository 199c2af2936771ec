package timeline

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"reflect"
	"slices"
	"testing"

	"github.com/scd/scd/engine/schema"
)

type mapArchive map[string]string

func (a mapArchive) Seek(name string) (Record, error) {
	names := slices.Sorted(maps.Keys(a))
	if i, _ := slices.BinarySearch(names, name); i < len(names) {
		return Record{names[i], a[names[i]]}, nil
	}
	return Record{}, nil
}

// A pair is one key under a model with the fast paths, and under one without.
type pair struct {
	*testing.T
	*rand.Rand
	fast, slow Timeline
	latest     schema.Time
}

func (p *pair) modelsOf(sweeps []Sweep) (fast, slow *Model) {
	fast, slow = NewModel(p.fast.Model.schema, sweeps), NewModel(p.fast.Model.schema, sweeps)
	slow.overwrites = true // which only isPlain heeds
	return fast, slow
}

func (p *pair) store(update Update) {
	p.fast.Head, p.slow.Head = string(update.Head), string(update.Head)
	archive := p.fast.Archive.(mapArchive)
	for _, edit := range update.Edits {
		archive[edit.Name] = edit.Value
	}
	maps.DeleteFunc(archive, func(_, value string) bool { return value == "" })
}

// upsert is mostly after the latest change, and often alters nothing.
func (p *pair) upsert(batch uint64, index uint32) Change {
	c := Change{Position: Position{Time: p.latest + 1 + schema.Time(p.IntN(2)), Batch: batch, Index: index}}
	switch p.IntN(40) {
	case 0:
		c.Time -= schema.Time(p.IntN(20))
	case 1:
		c.Time = p.latest
	case 2:
		c.VersionID = fmt.Sprint("v", batch)
	}
	if p.fast.Floor != nil {
		c.Time = max(c.Time, p.fast.Floor.Horizon)
	}
	var cells []byte
	for _, column := range p.fast.Model.schema.Stored {
		if p.IntN(2) == 0 {
			cells = schema.AppendCell(cells, column.ID, []schema.Value{"", schema.StringValue("a")}[p.IntN(2)])
		}
	}
	c.Cells, p.latest = schema.Cells(cells), max(p.latest, c.Time)
	return c
}

// step makes a random batch of any kind, or lets retention fold the key.
func (p *pair) step(batch uint64) {
	c, fast, slow := p.upsert(batch, 0), p.fast.Model, p.slow.Model
	changes := []Change{c}
	switch n := p.IntN(40); {
	case n < 4:
		changes[0] = Change{Position: c.Position, Op: Delete}
	case n < 8:
		changes = append(changes, p.upsert(batch, 1))
	case n == 8:
		c.Op, c.Until, c.VersionID = Correct, c.Time+3, ""
		changes = fast.Steps([]Change{c}, schema.MaxTime)
	case n == 9:
		changes[0] = NewMark(c.Time, batch, fmt.Sprint(batch))
	case n == 10 && p.slow.Head != "":
		p.latest += 2
		floor, update, err := p.slow.Expire(p.latest)
		p.same(err, nil)
		if floor != nil {
			p.fast.Floor, p.slow.Floor = floor, floor
			p.store(update)
		}
		return
	case n == 11:
		sweep := Sweep{Position: c.Position, Truncate: p.IntN(2) == 0, Width: fast.schema.Width}
		var err error
		_, changes, err = p.slow.PlanSweep(sweep, []*schema.Cells{nil, new(withoutNulls(c.Cells))}[p.IntN(2)])
		p.same(err, nil)
		fast, slow = p.modelsOf(append(slices.Clone(fast.sweeps.all), sweep))
	}
	got, gotErr := p.fast.Apply(nil, fast, slices.Clone(changes), nil)
	want, err := p.slow.Apply(nil, slow, changes, nil)
	p.same([]any{got, gotErr, err}, []any{want, nil, nil})
	p.store(want)
	p.fast.Model, p.slow.Model = fast, slow
}

func (p *pair) same(got, want any) {
	p.Helper()
	if !reflect.DeepEqual(got, want) {
		p.Fatalf("\n got %+v\nwant %+v", got, want)
	}
}

func TestFastPathsAgreeWithTheFold(t *testing.T) {
	modes := []schema.HardDeletes{schema.DeletesInvalidate, schema.DeletesNewRecord, schema.DeletesIgnore}
	for seed := range uint64(300) {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			s := stringSchema(t, 3)
			s.HardDeletes = modes[seed%3]
			key, _ := s.EncodeKey([]schema.Value{schema.StringValue("key")})
			p := &pair{T: t, Rand: rand.New(rand.NewPCG(seed, 0))}
			p.fast = Timeline{Model: NewModel(s, nil), Archive: mapArchive{}, Now: schema.MaxTime}
			p.slow = p.fast
			_, p.slow.Model = p.modelsOf(nil)
			for batch := range uint64(50) {
				p.step(batch + 1)
				for at := p.latest - 25; at < p.latest+2; at++ {
					got, gotErr := p.fast.AsOf(key, at)
					want, err := p.slow.AsOf(key, at)
					p.same([]any{got, gotErr, err}, []any{want, nil, nil})
				}
			}
		})
	}
}
