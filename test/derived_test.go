//go:build cgo && unix

package test

import (
	"crypto/rand"
	"fmt"
	mathrand "math/rand/v2"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	scdv1 "github.com/scd/scd/gen/scd/v1"
	"github.com/scd/scd/internal/testutil/ducktest"
	"github.com/scd/scd/internal/testutil/filetest"
	"github.com/scd/scd/internal/testutil/slow"
)

// derive defines a derived dimension whose key is "id".
func (p *process) derive(name, lag, query string) {
	p.t.Helper()
	definition := &scdv1.Definition{Key: []string{"id"}, Query: &query, TargetLag: &lag}
	applied, err := p.ApplyDimension(p.t.Context(), &scdv1.ApplyDimensionRequest{Dimension: name, Definition: definition})
	must(p.t, err)
	if failure := applied.GetDerived().GetError(); failure != "" {
		p.t.Fatal(failure)
	}
}

func (p *process) mustRun(args ...string) {
	p.t.Helper()
	if out, err := p.scd(args...); err != nil {
		p.t.Fatal(args, out, err)
	}
}

func TestSlowKillDuringRefreshesTearsNone(t *testing.T) {
	slow.SkipUnlessAsked(t)
	t.Parallel()
	random, sites := mathrand.New(mathrand.NewPCG(5, 6)), newSites(t)
	p := sites.serve()
	p.defineAs("source", "id", "batch")
	p.derive("sizes", "1ms", "SELECT batch AS id, count(*) AS n FROM source GROUP BY 1")
	p.derive("d", "1ms", "SELECT source.id, batch, n::TEXT AS n FROM source LEFT JOIN sizes ON sizes.id = batch")
	// A batch gives all its keys a version. So a part of a refresh would show as rows that differ, and two moments in n.
	// whole returns how many batches are in the result.
	whole := func() int {
		page, err := p.Scan(t.Context(), &scdv1.ScanRequest{Dimension: "d"})
		must(t, err)
		rows := page.GetRows()
		for _, row := range rows {
			batch, n := row.GetValues()[1].GetString_(), row.GetValues()[2].GetString_()
			if len(rows) != keysEach || n != fmt.Sprint(keysEach) || batch != rows[0].GetValues()[1].GetString_() {
				t.Fatal(rows)
			}
		}
		history, err := p.History(t.Context(), &scdv1.HistoryRequest{Dimension: "d", Key: texts("0-0"), PageSize: 5000})
		must(t, err)
		return len(history.GetVersions())
	}
	sent := 0
	send := func() error {
		request := batch(0, sent)
		request.Dimension = "source"
		_, err := p.Upsert(t.Context(), request)
		if err == nil {
			sent++
		}
		return err
	}
	for range 3 {
		var wg sync.WaitGroup
		wg.Go(func() {
			for i := 0; i < 3000 && send() == nil; i++ {
				<-time.After(20 * time.Millisecond)
			}
		})
		seen := whole()
		for refreshes, deadline := 2, time.Now().Add(time.Minute); refreshes > 0; <-time.After(time.Millisecond) {
			if now := whole(); now > seen {
				seen, refreshes = now, refreshes-1
			} else if time.Now().After(deadline) {
				t.Fatal("the refreshes have not resumed")
			}
		}
		<-time.After(time.Duration(random.IntN(30)) * time.Millisecond) // to any point of the next refresh
		_ = p.end(syscall.SIGKILL)
		wg.Wait()
		sites.standIn.EndSessions()
		p = sites.serve()
		if now := whole(); now < seen {
			t.Fatalf("%d batches were visible, and %d are left", seen, now)
		}
	}
	must(t, send()) // the batch in doubt
	sites.syncAndCompare(p)
	if versions := len(p.history()); whole() != sent || versions != sent*keysEach {
		t.Errorf("%d batches gave %d versions", sent, versions)
	}
	p.mustRun("verify")
}

func TestSlowKillDuringAnErasureLeavesNothingDerived(t *testing.T) {
	slow.SkipUnlessAsked(t)
	t.Parallel()
	dir, marker := t.TempDir(), rand.Text()
	serve := []string{"serve", "--data", filepath.Join(dir, "data")}
	p := start(t, serve...)
	p.defineAs("source", "id", "batch")
	_, err := p.Upsert(t.Context(), &scdv1.UpsertRequest{
		Dimension: "source", Columns: []string{"id", "batch"},
		Changes: []*scdv1.Change{{Values: texts("gone", marker)}, {Values: texts("kept", "b")}},
	})
	must(t, err)
	p.derive("names", "manual", "SELECT DISTINCT batch AS id FROM source")
	p.derive("d", "manual", "SELECT 'all' AS id, string_agg(id, '' ORDER BY id) AS names FROM names HAVING names <> ''")
	must(t, p.end(syscall.SIGTERM))
	if len(filetest.Holding(t, dir, marker)) == 0 {
		t.Fatal("before the erasure, the marker is in no file")
	}

	p = start(t, serve...) // which needs a child before it can follow the erasure
	answered := make(chan error, 1)
	go func() {
		_, err := p.Erase(t.Context(), &scdv1.EraseRequest{Dimension: "source", Keys: []*scdv1.Key{{Parts: texts("gone")}}})
		answered <- err
	}()
	for err == nil && len(answered) == 0 {
		_, err = p.Get(t.Context(), &scdv1.GetRequest{Dimension: "source", Key: texts("gone")})
	}
	_ = p.end(syscall.SIGKILL)
	t.Log("the erasure's answer:", <-answered)

	versions := start(t, serve...).history()
	if len(versions) != 1 || versions[0].GetValues()[1].GetString_() != "b" {
		t.Error(versions)
	}
	if files := filetest.Holding(t, dir, marker); len(files) > 0 {
		t.Error("a trace is left in", files)
	}
}

func TestRealListsGiveTheirOwnCountsBySector(t *testing.T) {
	lists, columns := realLists(t)
	s := newSites(t)
	p := s.serve()
	p.defineAs("sp500", columns...)
	p.derive("d", "20ms", `SELECT coalesce("GICS Sector", "Sector", '') AS id, count(*) AS n FROM sp500 GROUP BY 1`)
	for _, i := range mathrand.New(mathrand.NewPCG(7, 8)).Perm(len(lists)) {
		lists[i].Dimension = "sp500"
		_, err := p.Snapshot(t.Context(), lists[i])
		must(t, err)
	}
	var status struct {
		Derived []struct {
			Refreshes     uint64 `json:"total_refreshes"`
			FullRefreshes uint64 `json:"total_full_refreshes"`
		} `json:"derived"`
	}
	p.decode(&status, "status", "d")
	p.mustRun("sync")
	p.mustRun("verify")
	during := status.Derived[0]
	t.Logf("%d lists, %d versions of the counts; during the load: %+v", len(lists), len(p.history()), during)
	if during.Refreshes <= during.FullRefreshes {
		t.Error("no refresh was incremental")
	}

	for _, list := range lists {
		want, at := countsOf(list), list.GetTime().AsTime().Format(time.RFC3339)
		page, err := p.Scan(t.Context(), &scdv1.ScanRequest{Dimension: "d", AsOf: list.GetTime()})
		must(t, err)
		found := map[string][]string{"the API": nil}
		for _, row := range page.GetRows() {
			found["the API"] = append(found["the API"], countLine(row.GetValues()[0].GetString_(), row.GetValues()[1].GetInt()))
		}
		for _, table := range []string{"D_HISTORY", ducktest.Parquet(s.dir + "/tables/d/history")} {
			found[table] = ducktest.Rows(t, s.standIn.DB, fmt.Sprintf(`(SELECT id, n FROM %s
				WHERE scd_valid_from <= '%s' AND (scd_valid_to IS NULL OR scd_valid_to > '%[2]s'))`, table, at))
		}
		for place, got := range found {
			if !slices.Equal(slices.Sorted(slices.Values(got)), want) {
				t.Errorf("%s, as of %s: got %v, want %v", place, at, got, want)
			}
		}
	}
}

func countLine(sector string, count int64) string {
	return strconv.Quote(sector) + ducktest.Separator + strconv.FormatInt(count, 10)
}

// countsOf returns a list's count of each sector, sorted. The column has had two names.
func countsOf(list *scdv1.SnapshotRequest) (lines []string) {
	column := slices.IndexFunc(list.GetColumns(), func(name string) bool { return strings.HasSuffix(name, "Sector") })
	counts := map[string]int64{}
	for _, row := range list.GetRows() {
		sector := ""
		if column >= 0 && column < len(row.GetValues()) {
			sector = row.GetValues()[column].GetString_()
		}
		counts[sector]++
	}
	for sector, count := range counts {
		lines = append(lines, countLine(sector, count))
	}
	slices.Sort(lines)
	return lines
}
