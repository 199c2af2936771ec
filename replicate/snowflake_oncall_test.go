//go:build cgo

package replicate_test

import (
	"context"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/scd/scd/internal/testutil/ducktest"
	"github.com/scd/scd/internal/testutil/slow"
	"github.com/scd/scd/internal/testutil/snowflaketest"
	"github.com/scd/scd/replicate"
	"github.com/scd/scd/replicate/snowflake"
)

func TestSnowflakeFollowsNewNamesWhileIdle(t *testing.T) {
	r, a := newSnowflakeRig(t)
	a.config.Naming = "dbt"
	r.restart()
	r.write("d", row{"1", "1"})
	must(t, r.sync("d"))

	a.config.Naming = "" // which adds columns that describe a version
	r.restart()
	r.syncAndCompare("d")

	a.config.MetaColumns = map[string]string{"valid_from": "starts_at"}
	r.restart()
	if found := r.verify(false); !strings.Contains(found, "not as configured") {
		t.Fatal(found)
	}
	must(t, r.sync("d"))
	if found := r.verify(false); found != "" || !isInStep(r.status("d")) ||
		len(ducktest.Rows(t, a.DB, "(SELECT STARTS_AT FROM D)")) != 1 {
		t.Fatal(found, r.status("d"))
	}
}

func TestSnowflakeNoticesRowsDeletedDuringASync(t *testing.T) {
	r, a := newSnowflakeRig(t)
	r.write("d", manyRows(5)...)
	r.syncAndCompare("d")
	r.write("d", row{"1000", "1"})
	a.SetFault(func(statement string) snowflaketest.Fault {
		if strings.HasPrefix(statement, "PUT") {
			a.exec("DELETE FROM D_HISTORY")
		}
		return snowflaketest.NoFault
	})
	r.syncAndCompare("d")
}

func TestSnowflakeIsFailingUntilVerifysFindingIsCleared(t *testing.T) {
	r, a := newSnowflakeRig(t)
	r.write("d", row{"1", "1"})
	r.syncAndCompare("d")
	expect := func(want replicate.State) {
		t.Helper()
		if s := r.status("d"); s.State != want {
			t.Fatalf("%+v", s)
		}
	}
	a.dropHistory("D")
	r.verify(false)
	expect(replicate.Failing)
	r.syncAndCompare("d")
	expect(replicate.OK)

	a.exec("UPDATE D SET A = 9")
	r.verify(false)
	r.restart()
	must(t, r.sync("d"))
	expect(replicate.Failing)

	must(t, r.replicator.Suspend(t.Context(), of("d"), true))
	if verdicts, err := r.replicator.Verify(t.Context(), of("d"), true); err != nil || verdicts[0].Err == nil {
		t.Fatal("a suspended dimension was repaired", err)
	}
	must(t, r.replicator.Suspend(t.Context(), of("d"), false))
	r.verify(true)
	must(t, r.sync("d"))
	expect(replicate.OK)
}

// newPair has d and e in step, and then a change of each pending.
func newPair(t *testing.T, configure func(*snowflake.Config)) (*rig, *account) {
	r, a := newSnowflakeRig(t)
	r.define("e", 1, "id int", "a int")
	r.policy.TargetLag = 50 * time.Millisecond
	configure(&a.config)
	r.restart()
	must(t, r.sync(""))
	r.write("d", row{"1", "1"})
	r.write("e", row{"1", "1"})
	a.Activity()
	return r, a
}

func (a *account) count(statement string) int {
	statements, _ := a.Activity()
	return len(slices.DeleteFunc(statements, func(s string) bool { return s != statement }))
}

func TestSnowflakeKeepsOneReadSnapshotThroughVerify(t *testing.T) {
	r, a := newPair(t, func(*snowflake.Config) {})
	if found := r.verify(false); found != "" || a.count("COMMIT") != 1 {
		t.Fatal(found)
	}
	r.compare("e")
}

func TestSlowSnowflakeKeepsOneReadSnapshotThroughAnOutageOfUploads(t *testing.T) {
	slow.SkipUnlessAsked(t)
	r, a := newPair(t, func(*snowflake.Config) {})
	a.failing("PUT", snowflaketest.Refuse)
	r.background(r.replicator.Run)
	r.await("e", func(s replicate.Status) bool { return s.Failures >= 3 })
	a.SetFault(nil)
	r.await("d", isInStep)
	r.await("e", isInStep)
	if n := a.count("COMMIT"); n != 1 {
		t.Fatal(n, "transactions")
	}
}

func TestSnowflakeSyncsOthersDuringALongVerify(t *testing.T) {
	r, a := newPair(t, func(*snowflake.Config) {})
	comparing := make(chan struct{}, 1)
	a.SetFault(func(statement string) snowflaketest.Fault {
		if !strings.Contains(statement, "BUCKET") {
			return snowflaketest.NoFault
		}
		comparing <- struct{}{}
		return snowflaketest.Hang
	})
	r.background(func(ctx context.Context) { _, _ = r.replicator.Verify(ctx, of("d"), false) })
	<-comparing
	r.background(r.replicator.Run)
	r.write("e", row{"2", "2"})
	r.await("e", isInStep)
	r.compare("e")
}

func TestSnowflakeKeepsAFailureAfterSyncToItsDimension(t *testing.T) {
	const ofD, ofE = "ALTER DYNAMIC TABLE of_d REFRESH", "ALTER DYNAMIC TABLE of_e REFRESH"
	r, a := newPair(t, func(c *snowflake.Config) {
		c.Dimensions = map[string]snowflake.Dimension{"d": {AfterSync: []string{ofD}}, "e": {AfterSync: []string{ofE}}}
	})
	a.failing(ofD, snowflaketest.Refuse)
	first, second := r.sync(""), r.sync("")
	if first == nil || second == nil || a.count(ofE) != 1 || !isInStep(r.status("e")) ||
		r.status("d").State != replicate.Failing {
		t.Fatal(r.status("d"), r.status("e"))
	}
}

func TestSlowSnowflakeGoesOnWithoutADimensionThatHangsAfterSync(t *testing.T) {
	slow.SkipUnlessAsked(t)
	const ofD = "ALTER DYNAMIC TABLE of_d REFRESH"
	r, a := newPair(t, func(c *snowflake.Config) {
		c.StatementTimeout, c.Dimensions = 2*time.Second, map[string]snowflake.Dimension{"d": {AfterSync: []string{ofD}}}
	})
	a.failing(ofD, snowflaketest.Hang)
	r.background(r.replicator.Run)
	r.await("d", func(s replicate.Status) bool { return s.Failures > 0 && s.Running > 0 })
	// In d's round, e would have a sync running whenever d has.
	r.write("e", row{"2", "2"})
	r.await("e", func(replicate.Status) bool {
		both, err := r.replicator.Status(t.Context(), of(""))
		return err == nil && both[0].Running > 0 && isInStep(both[1])
	})
	r.compare("e")
}
