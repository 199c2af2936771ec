// Package parquet is the destination that is a folder of Parquet files:
//
//	DIR/<dimension>/current/part-000000.parquet
//	DIR/<dimension>/history/part-000000.parquet
//	DIR/<dimension>/checkpoint.json
//	DIR/<dimension>/suppressions-<id>.txt
//
// A part holds a fixed range of key ids. A sync writes each part that has a changed key anew
// from the engine, and renames it over the old one. So a key is never in two files, whenever
// a reader looks, and a sync that is repeated after a crash does no harm. The unknown member is in
// the history's part 0.
package parquet

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"strings"

	"github.com/scd/scd/engine/follow"
	"github.com/scd/scd/engine/schema"
	"github.com/scd/scd/engine/store"
	"github.com/scd/scd/replicate"
)

const (
	keysPerPart    = 4096
	checkpointFile = "checkpoint.json"
)

var tables = [2]string{"current", "history"}

// A Destination implements replicate.Destination.
type Destination struct {
	// OpenEnd is from replicate.ParseOpenEnd. Set it before the first session.
	OpenEnd schema.Value

	dir  string
	term store.LeaseTerm
}

// New returns the destination in dir, creating the folder if need be.
func New(dir string) (*Destination, error) {
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return nil, fmt.Errorf("create the Parquet folder: %w", err)
	}
	return &Destination{dir: dir}, nil
}

type manifest struct {
	Store  string `json:"store"`
	Cursor string `json:"cursor"`
	// Files has the size of each file, to notice one that was removed, added or cut.
	Files   map[string]int64 `json:"files"`
	OpenEnd string           `json:"valid_to_current,omitempty"`
	// Wasteful counts the latest syncs in a row for which isWasteful held.
	Wasteful int `json:"wasteful_syncs,omitempty"`
}

func (d *Destination) openEndText() string {
	if d.OpenEnd == "" {
		return ""
	}
	return d.OpenEnd.String()
}

// A session writes each dimension as it commits. Files have no transaction.
type session struct {
	*Destination
	store  string
	fence  string // the term's folder, if there is a lease
	staged []*replicate.Delta
	// wasteful has the manifest's count for each dimension that was inspected.
	wasteful map[string]int
}

// Open implements replicate.Destination.
func (d *Destination) Open(_ context.Context, identity string) (_ replicate.Session, err error) {
	s := &session{Destination: d, store: identity, wasteful: map[string]int{}}
	if d.term != (store.LeaseTerm{}) {
		s.fence, err = d.raiseFence()
	}
	return s, err
}

func (*session) Close()                                              {}
func (*session) Announce(context.Context, []string) map[string]error { return nil }

func (s *session) Inspect(
	_ context.Context, snapshot *follow.ReadSnapshot, takeOver bool,
) (replicate.TableState, error) {
	dir := filepath.Join(s.dir, snapshot.Schema.Name)
	files, err := list(dir)
	err = cmp.Or(err, checkOurs(dir, files))
	if err != nil {
		return replicate.TableState{}, err
	}
	stored, err := os.ReadFile(filepath.Join(dir, checkpointFile))
	var m manifest
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return replicate.TableState{Broken: "there is no checkpoint"}, nil
	case err != nil:
		return replicate.TableState{}, err
	case json.Unmarshal(stored, &m) == nil && m.Store == s.store:
	case takeOver:
		return replicate.TableState{Broken: "the tables were taken over"}, nil
	default:
		return replicate.TableState{},
			fmt.Errorf(
				"%w: %s is another store's, or damaged. Use another folder, or overwrite them with `scd sync --take-over`",
				replicate.ErrNotOurs, filepath.Join(dir, checkpointFile))
	}
	s.wasteful[snapshot.Schema.Name] = m.Wasteful
	held := replicate.TableState{Cursor: m.Cursor, Advice: adviceAfter(m.Wasteful)}
	if m.Cursor != "" && m.OpenEnd != s.openEndText() {
		held.Broken = replicate.OpenEndChanged
	}
	if !maps.Equal(files, m.Files) {
		held.Drifted = "a file is not as the checkpoint lists it"
	}
	return held, nil
}

func (s *session) Stage(_ context.Context, delta *replicate.Delta) error {
	s.staged = append(s.staged, delta)
	return nil
}

func (s *session) Commit(ctx context.Context) error {
	staged := s.staged
	s.staged = nil
	for _, delta := range staged {
		if delta.Altered && delta.Action == replicate.Incremental {
			delta.ShipAll(replicate.Full, "all files of a table must follow the new definition")
		}
		name, parts := delta.Snapshot.Schema.Name, changedParts(delta)
		if isWasteful(delta, len(parts)) {
			s.wasteful[name]++
		} else {
			s.wasteful[name] = 0
		}
		var err error
		delta.Rows, err = s.write(ctx, delta.Snapshot, parts, delta.Action != replicate.Incremental)
		if err != nil {
			return replicate.Blame(name, err)
		}
		delta.Written, delta.Advice = delta.Rows, adviceAfter(s.wasteful[name])
	}
	return nil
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
