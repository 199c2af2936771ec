package parquet_test

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/scd/scd/engine/schema"
	"github.com/scd/scd/internal/format/parquet"
)

// The file has several row groups of many pages, and the runs of a key cross the ends of both.
func TestSearchFindsEveryRowOfTheKeys(t *testing.T) {
	const rows, run = 150_000, 7
	columns := []parquet.Column{
		{Name: "key", Type: schema.Type{Kind: schema.Int}, ID: 9},
		{Name: "text", Type: schema.Type{Kind: schema.String}, ID: 2},
	}
	textAt := func(position int64) schema.Value {
		if position%5 == 0 {
			return ""
		}
		return schema.StringValue(fmt.Sprint(position, strings.Repeat(" ", 300)))
	}
	var file bytes.Buffer
	w := parquet.NewIcebergWriter(&file, columns)
	for position := range int64(rows) {
		if err := w.Write([]schema.Value{schema.IntValue(position / run * 2), textAt(position)}); err != nil {
			t.Fatal(err)
		}
	}
	if err := w.Close(); err != nil {
		t.Fatal(err)
	}
	stats, groups, err := w.Stats()
	if err != nil || len(groups) < 3 || stats[0].Min.Int() != 0 || stats[0].Max.Int() != (rows-1)/run*2 ||
		stats[1].Nulls != rows/5 || stats[1].Min != textAt(1) || stats[1].Max != textAt(99_999) {
		t.Fatal(stats, groups, err)
	}

	columns = append(columns, parquet.Column{Name: "added", Type: schema.Type{Kind: schema.Bool}, ID: 3})
	random := rand.New(rand.NewPCG(1, 2))
	for _, oneIn := range []int{1, 50, 9000} {
		var keys, want, got []int64
		for key := range int64(rows/run*2 + 5) {
			if random.IntN(oneIn) > 0 {
				continue
			}
			keys = append(keys, key)
			for position := key / 2 * run; key%2 == 0 && position < min((key/2+1)*run, rows); position++ {
				want = append(want, position)
			}
		}
		f, err := parquet.OpenIcebergFile(bytes.NewReader(file.Bytes()), int64(file.Len()), columns)
		if err != nil {
			t.Fatal(err)
		}
		err = f.Search(keys, func(position int64, i int) error {
			got = append(got, position)
			row, err := f.Row(position)
			if err == nil && !slices.Equal(row, []schema.Value{schema.IntValue(keys[i]), textAt(position), ""}) {
				t.Fatalf("row %d is %.20v", position, row)
			}
			return err
		})
		f.Close()
		if err != nil || len(want) == 0 || !slices.Equal(got, want) {
			t.Fatalf("one in %d: found %d rows of %d: %v", oneIn, len(got), len(want), err)
		}
	}
}
