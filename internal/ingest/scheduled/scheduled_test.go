package scheduled

import (
	"cmp"
	"context"
	"log/slog"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	scdv1 "github.com/scd/scd/gen/scd/v1"
	"github.com/scd/scd/internal/ingest/source"
	"github.com/scd/scd/internal/testutil/teststore"
)

// serve runs a query as a server does, until stop is called.
func (r *rig) serve(c Config) (_ *source.Runner, stop func()) {
	r.start(c, r.db)
	runner := source.NewRunner(r.engine, source.Feeds{r.Feed()})
	ctx, cancel := context.WithCancel(r.Context())
	var wg sync.WaitGroup
	wg.Go(func() { runner.Run(ctx) })
	return runner, func() { cancel(); wg.Wait() }
}

// signedInAfter lets time pass, and expects the sign-ins since it was last called.
func (r *rig) signedInAfter(d time.Duration, want string) {
	r.Helper()
	time.Sleep(d)
	synctest.Wait()
	var got []string
	r.db.with(func() {
		for _, at := range r.db.signIns {
			got = append(got, at.UTC().Format("15:04"))
		}
		r.db.signIns = nil
	})
	r.expect("sign-ins", got, strings.Fields(want))
}

// inBubble starts at midnight UTC.
func inBubble(t *testing.T, test func(*rig)) {
	teststore.OnlyBadger(t)
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t)
		r.db.rows = []string{"1 Oslo 1999-01-01"}
		test(r)
	})
}

func TestEvery(t *testing.T) {
	inBubble(t, func(r *rig) {
		c := Config{Key: []string{"id"}, Every: "10m", TimeColumn: "at", FullEvery: "20m"}
		_, stop := r.serve(c)
		r.signedInAfter(15*time.Minute, "00:00 00:10")
		stop()
		runner, stop := r.serve(c)
		r.signedInAfter(time.Minute, "")
		status := runner.Status(r.Context(), "d")[0]
		if run := status.GetLastRun(); status.GetState() != scdv1.State_STATE_OK || run.GetTag() != "query:d:2" ||
			run.GetFull() || status.GetNextRunAt().AsTime().Format("15:04") != "00:20" || r.db.open != 0 {
			r.Error(status)
		}
		r.signedInAfter(5*time.Minute, "00:20")
		if !r.status().GetLastRun().GetFull() {
			r.Error("the full run has not come")
		}
		stop()

		time.Sleep(34 * time.Minute)
		_, stop = r.serve(c)
		r.signedInAfter(12*time.Minute, "00:55 01:05")
		stop()

		c.Query = "SELECT * FROM edited"
		_, stop = r.serve(c)
		defer stop()
		r.signedInAfter(0, "01:07")
		if !r.status().GetLastRun().GetFull() {
			r.Error("an edited query has not had a full run")
		}
	})
}

func TestRetries(t *testing.T) {
	inBubble(t, func(r *rig) {
		c := Config{Key: []string{"id"}, Cron: "*/20 * * * *"}
		r.db.refusal = errBroken
		runner, stop := r.serve(c)
		r.signedInAfter(41*time.Minute-time.Second, "00:00 00:01 00:03 00:07 00:15 00:20 00:40")
		if status := runner.Status(r.Context(), "d")[0]; status.GetState() != scdv1.State_STATE_FAILING ||
			status.GetError() != errBroken.Error() {
			r.Error(status)
		}
		stop()
		r.db.refusal, r.db.takes = nil, time.Minute
		runner, stop = r.serve(c)
		r.signedInAfter(0, "")
		if status := runner.Status(r.Context(), "d")[0]; status.GetState() != scdv1.State_STATE_FAILING {
			r.Error(status)
		}
		// A run that a restart cuts short is tried again too.
		r.signedInAfter(30*time.Second, "00:41")
		stop()
		runner, stop = r.serve(c)
		defer stop()
		r.signedInAfter(5*time.Minute, "00:42")
		if status := runner.Status(r.Context(), "d")[0]; status.GetState() != scdv1.State_STATE_OK {
			r.Error(status)
		}
	})
}

func TestRunsNeverOverlap(t *testing.T) {
	inBubble(t, func(r *rig) {
		r.db.takes = 3 * time.Minute
		runner, stop := r.serve(Config{Key: []string{"id"}, Every: "1m"})
		defer stop()
		r.signedInAfter(4*time.Minute, "00:00 00:03")
		var wg sync.WaitGroup
		for range 2 {
			wg.Go(func() {
				asked := time.Now()
				if run, err := runner.RunNow(r.Context(), "d", false); err != nil || run.GetStartedAt().AsTime().Before(asked) {
					r.Error(run, err)
				}
			})
		}
		wg.Wait()
		r.db.with(func() {
			if r.db.mostOpen != 1 {
				r.Error(r.db.mostOpen, "runs went on at once")
			}
		})
	})
}

func TestCron(t *testing.T) {
	from := timeOf("2025-03-29T12:00:00Z").UTC().In(time.FixedZone("the server's", 5*3600))
	for line, want := range map[string]string{
		"30 6 * * MON-FRI":                 "03-31 06:30",
		"@daily":                           "03-30 00:00",
		"0 0 15 * MON":                     "03-31 00:00",
		"CRON_TZ=Europe/Berlin 0 6 * * *":  "03-30 04:00",
		"CRON_TZ=Europe/Berlin 30 2 * * *": "03-30 01:30", // the clocks skip that hour
	} {
		if got := must((&Config{Cron: line}).schedule())(from).UTC().Format("01-02 15:04"); got != want {
			t.Errorf("%s: %s, want %s", line, got, want)
		}
	}
}

func TestBadConfigs(t *testing.T) {
	for want, c := range map[string]Config{
		"query must be set":                      {Query: " ", Every: "1h"},
		"set either every or cron":               {Every: "1h", Cron: "@daily"},
		"every must be at least 1s":              {Every: "0s"},
		`every: "daily" is not a duration`:       {Every: "daily"},
		`cron: "* * *" is not a line`:            {Cron: "* * *"},
		`cron: "CRON_TZ=Mars" is not a line`:     {Cron: "CRON_TZ=Mars"},
		"names no day that exists":               {Cron: "0 0 30 2 *"},
		"overlap and full_every need":            {Every: "1h", Overlap: "5m"},
		`overlap: "-5m" is not a duration`:       {Every: "1h", TimeColumn: "at", Overlap: "-5m"},
		`full_every: "weekly" is not a duration`: {Every: "1h", TimeColumn: "at", FullEvery: "weekly"},
		"timeout must be at least":               {Every: "1h", Timeout: "0s"},
	} {
		c.Query, c.Dimension = cmp.Or(c.Query, "SELECT 1"), "d"
		if _, err := New("", c, nil, slog.Default()); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestTheEndOfAQuery(t *testing.T) {
	for d, queries := range map[*dialect][]string{
		postgresDialect:  {`SELECT '\', E'\'; --'`, `SELECT $x$; --$x$`, `SELECT 1 /* a /* b */ c */`},
		snowflakeDialect: {`SELECT '\'; --'`, `SELECT $$; --$$`, "SELECT 1 // it's\n+ 2"},
	} {
		for _, query := range append(queries, "SELECT 1", `SELECT '; --' AS "a"";--"`, "SELECT -- it's;\n1") {
			for _, end := range []string{"", ";", " ; -- it's done;\n;\n", " /* ; */ ; /* ' */", " -- a comment"} {
				if got := d.selectFrom(query + end); got != "SELECT * FROM ("+query+"\n) AS scd_query" {
					t.Errorf("%s%s gives %s", query, end, got)
				}
			}
		}
	}
}
