package parquet

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/scd/scd/engine/follow"
	"github.com/scd/scd/engine/schema"
	"github.com/scd/scd/internal/atomicfile"
	"github.com/scd/scd/replicate"
)

// write writes some parts, or if they are all, removes the others. It returns the number of versions.
func (s *session) write(
	ctx context.Context, snapshot *follow.ReadSnapshot, parts []uint64, all bool,
) (rows uint64, err error) {
	f := s.folderOf(snapshot.Schema.Name)
	dir := f.dir
	files, err := list(dir)
	if err != nil {
		return 0, err
	}
	for _, table := range tables {
		if err := os.MkdirAll(filepath.Join(dir, table), 0o755); err != nil {
			return 0, err
		}
	}
	if all {
		// From here on the old checkpoint describes nothing, even if the sizes happen to agree.
		if err := writeManifest(f, manifest{Store: s.store}); err != nil {
			return 0, err
		}
	}

	// Only a file that holds rows is kept, and an empty table has an empty part 0.
	wanted := map[string]bool{}
	for name := range files {
		wanted[name] = !all
	}
	for _, part := range parts {
		if err := ctx.Err(); err != nil {
			return 0, err
		}
		n, err := writePart(f, snapshot, part, wanted)
		rows += uint64(n)
		if err != nil {
			return 0, err
		}
	}
	if err := removeUnwanted(f, snapshot.Schema, wanted); err != nil {
		return 0, err
	}
	files, err = list(dir)
	if err != nil {
		return 0, err
	}
	return rows, writeManifest(f, manifest{
		s.store, snapshot.Cursor, files, s.openEndText(), s.wasteful[snapshot.Schema.Name],
	})
}

func partOf(name string) (part uint64, ok bool) {
	table, base, _ := strings.Cut(name, "/")
	_, err := fmt.Sscanf(base, "part-%d.parquet", &part)
	return part, err == nil && name == partName(table, part)
}

// checkOurs refuses to go on beside files that we did not write, rather than remove them.
func checkOurs(dir string, files map[string]int64) error {
	for name := range files {
		if _, ok := partOf(name); !ok {
			return fmt.Errorf("%s was not written by scd, and would be read as part of the table: move it away",
				filepath.Join(dir, name))
		}
	}
	return nil
}

func allParts(snapshot *follow.ReadSnapshot) (parts []uint64) {
	for part := uint64(0); part == 0 || part*keysPerPart < snapshot.Keys; part++ {
		parts = append(parts, part)
	}
	return parts
}

func changedParts(delta *replicate.Delta) (parts []uint64) {
	if delta.Action != replicate.Incremental {
		return allParts(delta.Snapshot)
	}
	for _, touch := range delta.Touches {
		parts = append(parts, (touch.Key-1)/keysPerPart)
	}
	for _, erasure := range delta.Erasures {
		parts = append(parts, (erasure.Key-1)/keysPerPart)
	}
	slices.Sort(parts)
	return slices.Compact(parts)
}

// removeUnwanted removes the files that are not wanted, gives each empty table its file, and makes
// the tables' names durable.
func removeUnwanted(in folder, s *schema.Schema, wanted map[string]bool) error {
	for i, table := range tables {
		empty := true
		for name, keep := range wanted {
			empty = empty && (!keep || !strings.HasPrefix(name, table))
		}
		if empty {
			f, err := createPart(in, s, i, 0)
			if err == nil {
				err = f.publish()
			}
			if err != nil {
				return err
			}
			wanted[partName(table, 0)] = true
		}
	}
	for name, keep := range wanted {
		if !keep {
			if err := in.remove(name); err != nil {
				return err
			}
		}
	}
	return errors.Join(atomicfile.SyncDir(filepath.Join(in.dir, tables[0])),
		atomicfile.SyncDir(filepath.Join(in.dir, tables[1])))
}

func writeManifest(in folder, m manifest) error {
	f, err := in.create(checkpointFile, "checkpoint")
	if err != nil {
		return err
	}
	defer f.discard()
	if err := json.NewEncoder(f).Encode(m); err != nil {
		return err
	}
	return errors.Join(f.publish(), atomicfile.SyncDir(in.dir))
}
