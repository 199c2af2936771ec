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

// randomChange is mostly an upsert after the latest change, and often one that alters nothing.
func randomChange(r *rand.Rand, s *schema.Schema, latest schema.Time) Change {
	c := Change{Position: Position{Time: latest + 1 + schema.Time(r.IntN(2))}}
	switch r.IntN(60) {
	case 0:
		c.Op = Delete
		return c
	case 1:
		c.Time = schema.Time(r.Int64N(int64(latest) + 1))
	case 2:
		c.Time = latest
	case 3:
		c.VersionID = fmt.Sprint("v", latest)
	}
	var cells []byte
	for _, column := range s.Stored {
		if r.IntN(2) == 0 {
			cells = schema.AppendCell(cells, column.ID, []schema.Value{"", schema.StringValue("a")}[r.IntN(2)])
		}
	}
	c.Cells = schema.Cells(cells)
	return c
}

func TestFastPathsAgreeWithTheFold(t *testing.T) {
	s := stringSchema(t, 3)
	key, _ := s.EncodeKey([]schema.Value{schema.StringValue("key")})
	for seed := range uint64(100) {
		r, archive, latest := rand.New(rand.NewPCG(seed, 0)), mapArchive{}, schema.Time(0)
		fast := Timeline{Model: NewModel(s, nil), Archive: archive}
		slow := Timeline{Model: NewModel(s, nil), Archive: archive}
		slow.Model.overwrites = true // which only isPlain heeds
		for batch := range uint64(30) {
			changes := make([]Change, 1+r.IntN(3))
			for i := range changes {
				changes[i] = randomChange(r, s, latest)
				changes[i].Batch, changes[i].Index, latest = batch+1, uint32(i), max(latest, changes[i].Time)
			}
			got, gotErr := fast.Apply(nil, fast.Model, slices.Clone(changes), nil)
			want, err := slow.Apply(nil, slow.Model, changes, nil)
			if err != nil || gotErr != nil || !reflect.DeepEqual(got, want) {
				t.Fatalf("seed %d, batch %d: %+v (%v) is not %+v (%v)", seed, batch, got, gotErr, want, err)
			}
			fast.Head, slow.Head = string(got.Head), string(got.Head)
			for _, edit := range got.Edits {
				archive[edit.Name] = edit.Value
			}
			maps.DeleteFunc(archive, func(_, value string) bool { return value == "" })
		}
		for at := range latest + 2 {
			got, gotErr := fast.AsOf(key, at)
			want, err := slow.AsOf(key, at)
			if err != nil || gotErr != nil || !reflect.DeepEqual(got, want) {
				t.Fatalf("seed %d, as of %d: %+v (%v) is not %+v (%v)", seed, at, got, gotErr, want, err)
			}
		}
	}
}
