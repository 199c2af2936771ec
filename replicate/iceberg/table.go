package iceberg

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path"
	"strconv"
	"strings"

	"github.com/apache/iceberg-go"
	"github.com/apache/iceberg-go/table"

	"github.com/scd/scd/engine/follow"
	"github.com/scd/scd/engine/schema"
	"github.com/scd/scd/internal/objectstore"
	"github.com/scd/scd/replicate"
)

// tables are a dimension's two, in the order of their commits. So a reader who has the id of the current table's
// snapshot finds it in the history table.
type tables [2]*loadedTable

const (
	history = iota
	current
)

func tableNames(dimension string) [2]string {
	return [2]string{history: dimension + schema.HistorySuffix, current: dimension}
}

// A loadedTable is a table as a session found it.
type loadedTable struct {
	*session
	name      string
	isHistory bool
	// meta is nil, and the other fields are zero, if the table does not exist.
	meta     metadata
	state    state
	location string
	contents
	// listed has the files that inspect has found. isSound is set if it has found them as the last sync left them.
	listed  []objectstore.Object
	isSound bool
}

func (s *session) loadTable(ctx context.Context, name string, isHistory bool) (t *loadedTable, err error) {
	replicate.Progress(ctx, false)
	t = &loadedTable{session: s, name: name, isHistory: isHistory}
	t.meta, err = s.catalog.load(ctx, name)
	if err != nil || t.meta.Metadata == nil {
		return t, err
	}
	t.state, t.location = stateOf(t.meta), strings.TrimRight(t.meta.Location(), "/")
	if s.rest.URL == "" { // the files of a table that was copied here belong to the original
		t.location = s.root + "/" + name
	}
	return t, nil
}

func (t *loadedTable) exists() bool   { return t.meta.Metadata != nil }
func (t *loadedTable) hasMoved() bool { return t.location != strings.TrimRight(t.meta.Location(), "/") }
func (t *loadedTable) String() string { return t.namespace + "." + t.name }

var errFenced = errors.New("another server has taken over the tables")

// checkWritable refuses a table that this session must leave alone.
func (t *loadedTable) checkWritable(takeOver bool) error {
	switch {
	case !t.exists():
		return nil
	case t.state.Store == "":
		return fmt.Errorf("%w: scd did not create %s. Drop that table, or use another namespace", replicate.ErrNotOurs, t)
	case t.state.Store != t.store && !takeOver:
		return fmt.Errorf("%w: %s is another store's. Use another namespace, or overwrite it with `scd sync --take-over`",
			replicate.ErrNotOurs, t)
	case t.state.fences(t.term):
		return errFenced
	case t.meta.Version() > t.formatVersion:
		return fmt.Errorf("%s has format version %d, which Iceberg cannot lower. Set format_version, or drop the table",
			t, t.meta.Version())
	}
	return nil
}

// create makes an empty table.
func (t *loadedTable) create(ctx context.Context, s *schema.Schema) error {
	properties := (&state{Store: t.store}).properties()
	properties[table.PropertyFormatVersion] = strconv.Itoa(t.formatVersion)
	properties[table.MetadataPreviousVersionsMaxKey] = strconv.Itoa(keptMetadataFiles)
	properties[table.MetadataDeleteAfterCommitEnabledKey] = "true"
	l := newLayout(s, t.isHistory, metadata{}, nil)
	if err := t.catalog.create(ctx, t.name, l.schema(0), properties); err != nil {
		return fmt.Errorf("create %s: %w", t, err)
	}
	created, err := t.loadTable(ctx, t.name, t.isHistory)
	if err != nil {
		return err
	}
	// What another writer has put there meanwhile has not been inspected.
	if !created.exists() || created.meta.CurrentSnapshot() != nil {
		return fmt.Errorf("create %s: %w", t, errConflict)
	}
	*t = *created
	return t.checkWritable(false)
}

// inspect reads the manifests, and tells how the table differs from what the last sync left. It also finishes that
// sync, if it was cut short after its commit.
func (t *loadedTable) inspect(ctx context.Context, snapshot *follow.ReadSnapshot) (held replicate.TableState, _ error) {
	if !t.exists() {
		return replicate.TableState{Broken: "there is no checkpoint"}, nil
	}
	if c, byPath := t.catalog.(pathCatalog); byPath {
		if err := c.mendHint(ctx, t.name, t.meta); err != nil {
			return held, err
		}
	}
	if t.hasMoved() {
		return replicate.TableState{Broken: "the tables have been moved"}, nil
	}
	var err error
	t.contents, err = t.readContents(ctx, t.meta.CurrentSnapshot())
	if isDamage(err) {
		return replicate.TableState{Broken: err.Error()}, nil
	} else if err != nil {
		return held, err
	}
	if err := t.sweepOnce(ctx); err != nil {
		return held, err
	}
	t.listed, err = t.listFiles(ctx)
	held = replicate.TableState{
		Cursor: t.state.Cursor, Broken: t.broken(), Drifted: cmp.Or(t.foreignChange(), t.unusable, t.missingFile()),
		Outdated: t.outdated(snapshot),
	}
	t.isSound = held.Broken == "" && held.Drifted == ""
	return held, err
}

func (t *loadedTable) broken() string {
	switch {
	case t.state.Store != t.store:
		return "the tables were taken over"
	case t.state.Cursor == "":
		return "there is no checkpoint"
	case t.state.OpenEnd != t.openEndText():
		return replicate.OpenEndChanged
	case t.meta.Version() != t.formatVersion:
		return "format_version has changed"
	}
	return ""
}

func (d *Destination) openEndText() string {
	if d.openEnd == "" {
		return ""
	}
	return d.openEnd.String()
}

// foreignChange looks at the snapshots since the last sync. Those of a compaction have changed no row.
func (t *loadedTable) foreignChange() string {
	for s := t.meta.CurrentSnapshot(); s != nil; s = t.meta.SnapshotByID(*s.ParentSnapshotID) {
		if s.SnapshotID == t.state.Snapshot {
			return ""
		}
		if s.Summary == nil || s.Summary.Operation != table.OpReplace || s.ParentSnapshotID == nil {
			break
		}
		if *s.ParentSnapshotID == t.state.Snapshot { // which may have been expired
			return ""
		}
	}
	return fmt.Sprintf("something else has written to %s, or has rolled it back", t)
}

// missingFile looks for a file of scd's that has been removed or cut.
func (t *loadedTable) missingFile() string {
	sizes := map[string]int64{}
	for _, o := range t.listed {
		sizes[path.Base(o.Location)] = o.Size
	}
	for _, e := range t.entries {
		if isOwn(e.FilePath()) && sizes[path.Base(e.FilePath())] != e.FileSizeBytes() {
			return e.FilePath() + " is missing, or has another size than it had"
		}
	}
	return ""
}

func (t *loadedTable) outdated(snapshot *follow.ReadSnapshot) string {
	l := t.layoutFor(snapshot)
	switch {
	case !l.schema(0).Equals(t.meta.CurrentSchema()):
		return fmt.Sprintf("the columns of %s differ from the definition", t)
	case t.missesErasure(snapshot):
		return "there has been an erasure"
	}
	return ""
}

// missesErasure reports whether there has been an erasure since the table's last sync. One that has found no key counts
// too: the store may have lost that key in a restore, while old snapshots still have it.
func (t *loadedTable) missesErasure(snapshot *follow.ReadSnapshot) bool {
	return snapshot.State().ErasureMark != t.state.ErasureMark
}

// mustPurge reports whether the table's snapshots may show what has been erased, or could not be reached by an erasure.
func (t *loadedTable) mustPurge(snapshot *follow.ReadSnapshot) (bool, error) {
	// After a restore, the mark of a new erasure can equal that of one which the store has lost.
	reached, err := snapshot.HasReached(t.state.Cursor)
	mayMissErasure := t.missesErasure(snapshot) || (!reached && snapshot.State().ErasureMark > 0)
	return t.meta.CurrentSnapshot() != nil && (mayMissErasure || !t.holds(snapshot) || t.hasMoved()), err
}

// holds reports whether the table's last sync was of this dimension, and not of another with its name.
func (t *loadedTable) holds(snapshot *follow.ReadSnapshot) bool {
	return t.state.Store == t.store && t.state.Dimension == snapshot.Dimension
}

func (t *loadedTable) layoutFor(snapshot *follow.ReadSnapshot) layout {
	if !t.holds(snapshot) {
		return newLayout(snapshot.Schema, t.isHistory, t.meta, nil)
	}
	return newLayout(snapshot.Schema, t.isHistory, t.meta, t.state.Fields)
}

// unpartitioned is the spec of every file that scd writes. A table is created with it.
var unpartitioned = *iceberg.UnpartitionedSpec
