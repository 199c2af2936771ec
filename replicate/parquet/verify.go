package parquet

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strings"

	"github.com/scd/scd/engine/follow"
	"github.com/scd/scd/engine/schema"
	"github.com/scd/scd/internal/format/parquet"
	"github.com/scd/scd/replicate"
	"github.com/scd/scd/replicate/internal/compare"
)

// Verify takes each part as a bucket, and compares a checksum of each key's rows in it.
func (s *session) Verify(
	ctx context.Context, snapshot *follow.ReadSnapshot, repair bool,
) (found replicate.Finding, err error) {
	f := s.folderOf(snapshot.Schema.Name)
	files, err := list(f.dir)
	if err != nil {
		return found, err
	}
	parts := allParts(snapshot)
	for name := range files {
		part, _ := partOf(name)
		parts = append(parts, part)
	}
	slices.Sort(parts)
	var wrong []uint64
	for _, part := range slices.Compact(parts) {
		differs, err := f.comparePart(snapshot, part, files, &found)
		if err != nil {
			return found, err
		} else if differs {
			wrong = append(wrong, part)
		}
	}
	for _, table := range tables {
		if !slices.ContainsFunc(slices.Collect(maps.Keys(files)),
			func(name string) bool { return strings.HasPrefix(name, table) }) {
			found.Problem, wrong = "the "+table+" table has no file", append(wrong, 0)
		}
	}
	if repair && len(wrong) > 0 {
		_, err = s.write(ctx, snapshot, wrong, false)
	}
	return found, err
}

// comparePart adds to found, and returns whether the part is wrong.
func (f folder) comparePart(
	snapshot *follow.ReadSnapshot, part uint64, files map[string]int64, found *replicate.Finding,
) (wrong bool, _ error) {
	keys := compare.NewKeys(compare.NewHasher(snapshot.Schema))
	for table := range tables {
		name := partName(tables[table], part)
		if _, exists := files[name]; !exists {
			continue
		}
		if err := parquet.Read(filepath.Join(f.dir, name), columnsOf(snapshot.Schema, table),
			func(row []schema.Value) { keys.Add(row, compare.Held) }); err != nil {
			found.Problem, wrong = cmp.Or(found.Problem, fmt.Sprintf("%s: %v", name, err)), true
		}
	}
	err := f.visitPart(snapshot, part, func(table int, row []schema.Value) error {
		if isUnknown := keys.Add(row, compare.Wanted); !isUnknown {
			found.Versions += uint64(table)
		}
		return nil
	})
	if err != nil {
		return false, err
	}
	return keys.Report(found) || wrong, nil
}
