//go:build cgo

package replicate_test

import (
	"strings"
	"testing"
	"time"

	"github.com/scd/scd/engine"
	"github.com/scd/scd/engine/follow"
	"github.com/scd/scd/engine/schema"
	"github.com/scd/scd/internal/testutil/ducktest"
	"github.com/scd/scd/internal/testutil/filetest"
)

func (*folder) isLocal() bool  { return true }
func (*account) isLocal() bool { return false }

func (f *folder) traces(text string) []string { return filetest.Holding(f.t, f.dir, text) }

// Snowflake keeps the statements in its query history.
func (a *account) traces(text string) (found []string) {
	statements, _ := a.Activity()
	tables := ducktest.Rows(a.t, a.DB, "(SELECT DISTINCT TABLE_NAME FROM standin.columns)")
	for _, table := range tables {
		if strings.Contains(strings.Join(ducktest.Rows(a.t, a.DB, table), "\n"), text) {
			found = append(found, table)
		}
	}
	if strings.Contains(strings.Join(statements, "\n"), text) {
		found = append(found, "a statement")
	}
	return append(found, filetest.Holding(a.t, a.config.Scratch, text)...)
}

const erasedKey = "someone@example.com"

// syncAPerson returns the key and its version ids.
func (r *rig) syncAPerson() []string {
	r.define("d", 1, "id string", "a int")
	r.write("d", row{erasedKey, "1"})
	r.write("d", row{erasedKey, "2"})
	all := engine.HistoryQuery{From: schema.MinTime, To: schema.Forever}
	page, err := r.engine.History(r.t.Context(), "d", all, engine.Current, engine.Paging{})
	must(r.t, err)
	r.write("d", row{"other", "1"})
	r.syncAndCompare("d")
	return []string{erasedKey, page.Versions[0].ID, page.Versions[1].ID}
}

func (r *rig) wantNoTrace(texts []string) {
	for _, text := range texts {
		if found := r.place.traces(text); len(found) > 0 {
			r.t.Error(text, "is left in", found)
		}
	}
}

func erasedIDsLeave(_ *testing.T, r *rig) {
	texts := r.syncAPerson()
	r.erase("d", erasedKey)
	r.syncAndCompare("d")
	r.wantNoTrace(texts)
}

// The log no longer has the version id by which a destination would find the key's rows.
func behindTheErasedIDs(t *testing.T, r *rig) {
	texts := r.syncAPerson()
	var checkpoint string
	must(t, r.engine.Follower().WithReadSnapshots(t.Context(), []string{"d"}, func(all []*follow.ReadSnapshot) error {
		checkpoint = all[0].Cursor
		return nil
	}))
	r.erase("d", erasedKey)
	if !r.logHasErasedID(checkpoint) {
		t.Fatal("the id has left the log too early")
	}
	r.now.Set(schema.Time(2 * engine.DefaultKeepErasedIDs.Microseconds()))
	r.define("d", 1, "id string", "a int") // which wakes the janitor
	for deadline := time.Now().Add(time.Minute); r.logHasErasedID(checkpoint); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatal("the id is still in the log")
		}
	}
	r.syncAndCompare("d")
	r.wantNoTrace(texts)
}

func (r *rig) logHasErasedID(since string) (has bool) {
	err := r.engine.Follower().WithReadSnapshots(r.t.Context(), []string{"d"}, func(all []*follow.ReadSnapshot) error {
		changes, err := all[0].Changed(since)
		has = err != nil || changes.Erasures[0].VersionID != ""
		return err
	})
	must(r.t, err)
	return has
}
