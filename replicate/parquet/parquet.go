// Package parquet is the destination that is a folder of Parquet files:
//
//	DIR/<dimension>/current/part-000000.parquet
//	DIR/<dimension>/history/part-000000.parquet
//	DIR/<dimension>/checkpoint.json
//
// A part holds a fixed range of key ids. A sync writes each part that has a changed key anew
// from the engine, and renames it over the old one. So a key is never in two files, whenever
// a reader looks, and a sync that is repeated after a crash does no harm.
package parquet

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/scd/scd/engine"
	"github.com/scd/scd/engine/schema"
	"github.com/scd/scd/replicate"
)

const (
	keysPerPart    = 4096
	checkpointFile = "checkpoint.json"
)

var tables = [2]string{"current", "history"}

// A Destination implements replicate.Destination.
type Destination struct{ dir string }

// New returns the destination in dir, creating the folder if need be.
func New(dir string) (*Destination, error) {
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return nil, fmt.Errorf("create the Parquet folder: %w", err)
	}
	return &Destination{dir}, nil
}

type manifest struct {
	Store  string `json:"store"`
	Cursor string `json:"cursor"`
	// Files has the size of each file, to notice one that was removed, added or cut.
	Files map[string]int64 `json:"files"`
}

// Checkpoint implements replicate.Destination.
func (d *Destination) Checkpoint(_ context.Context, store string, cut *engine.Cut) (string, error) {
	dir := filepath.Join(d.dir, cut.Schema.Name)
	stored, err := os.ReadFile(filepath.Join(dir, checkpointFile))
	if errors.Is(err, fs.ErrNotExist) {
		return "", nil
	} else if err != nil {
		return "", err
	}
	var m manifest
	if err := json.Unmarshal(stored, &m); err != nil {
		return "", fmt.Errorf("%s is damaged; remove it to have the tables written anew: %w", filepath.Join(dir, checkpointFile), err)
	}
	if m.Store != store {
		return "", fmt.Errorf("%w: use another folder, or remove %s to have them overwritten", replicate.ErrOtherStore, filepath.Join(dir, checkpointFile))
	}
	if files, err := list(dir); err != nil || !maps.Equal(files, m.Files) {
		return "", err
	}
	return m.Cursor, nil
}

// list returns the size of every file that the tables' globs match.
func list(dir string) (map[string]int64, error) {
	files := map[string]int64{}
	for _, table := range tables {
		entries, err := os.ReadDir(filepath.Join(dir, table))
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return nil, err
		}
		for _, entry := range entries {
			if info, err := entry.Info(); err == nil && strings.HasSuffix(entry.Name(), ".parquet") {
				files[table+"/"+entry.Name()] = info.Size()
			}
		}
	}
	return files, nil
}

func partName(table string, part uint64) string {
	return fmt.Sprintf("%s/part-%06d.parquet", table, part)
}

// Apply implements replicate.Destination.
func (d *Destination) Apply(_ context.Context, delta *replicate.Delta) error {
	dir := filepath.Join(d.dir, delta.Cut.Schema.Name)
	files, err := list(dir)
	if err != nil {
		return err
	}
	if err := checkOurs(dir, files); err != nil {
		return err
	}
	for _, table := range tables {
		if err := os.MkdirAll(filepath.Join(dir, table), 0o755); err != nil {
			return err
		}
	}
	// Every file of a table must have the same columns.
	if delta.Full = delta.Full || delta.Altered; delta.Full {
		// From here on the old checkpoint describes nothing, even if the sizes happen to agree.
		if err := writeManifest(dir, manifest{Store: delta.Store}); err != nil {
			return err
		}
	}

	// Only a file that holds rows is kept, and an empty table has an empty part 0.
	wanted := map[string]bool{}
	for name := range files {
		wanted[name] = !delta.Full
	}
	for _, part := range changedParts(delta) {
		if err := writePart(dir, delta.Cut, part, wanted); err != nil {
			return err
		}
	}
	if err := tidy(dir, delta.Cut.Schema, wanted); err != nil {
		return err
	}
	if files, err = list(dir); err != nil {
		return err
	}
	return writeManifest(dir, manifest{delta.Store, delta.Cut.Cursor, files})
}

// checkOurs refuses to go on beside files that we did not write, rather than remove them.
func checkOurs(dir string, files map[string]int64) error {
	for name := range files {
		table, base, _ := strings.Cut(name, "/")
		var part uint64
		if _, err := fmt.Sscanf(base, "part-%d.parquet", &part); err != nil || name != partName(table, part) {
			return fmt.Errorf("%s was not written by scd, and would be read as part of the table: move it away", filepath.Join(dir, name))
		}
	}
	return nil
}

func changedParts(delta *replicate.Delta) (parts []uint64) {
	for part := uint64(0); delta.Full && part*keysPerPart < delta.Cut.Keys; part++ {
		parts = append(parts, part)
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

// tidy removes the files that are not wanted, gives each empty table its file, and makes
// the tables' names durable.
func tidy(dir string, s *schema.Schema, wanted map[string]bool) error {
	for i, table := range tables {
		empty := true
		for name, keep := range wanted {
			empty = empty && (!keep || !strings.HasPrefix(name, table))
		}
		if empty {
			f, err := createPart(dir, s, i, 0)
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
			if err := os.Remove(filepath.Join(dir, name)); err != nil && !errors.Is(err, fs.ErrNotExist) {
				return err
			}
		}
	}
	return errors.Join(syncDir(filepath.Join(dir, tables[0])), syncDir(filepath.Join(dir, tables[1])))
}

func writeManifest(dir string, m manifest) error {
	f, err := createFile(filepath.Join(dir, checkpointFile), filepath.Join(dir, ".checkpoint.tmp"))
	if err != nil {
		return err
	}
	defer f.discard()
	if err := json.NewEncoder(f).Encode(m); err != nil {
		return err
	}
	return errors.Join(f.publish(), syncDir(dir))
}
