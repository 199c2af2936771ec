package engine

import (
	"testing"
	"time"

	"github.com/scd/scd/engine/change"
)

func TestARequestIDIsForgottenAfterItsLifetime(t *testing.T) {
	r := newRig(t)
	r.options.KeepRequestIDs = time.Hour
	clock := r.withClock(t, 100_000)
	r.simple(t, "d")
	send := func(id string) string {
		receipt, err := r.Upsert(t.Context(), "d",
			&Batch{Labels: Labels{RequestID: id}, Columns: simpleColumns, Changes: []change.Change{set(1, 1, 1)}})
		check(t, err)
		return receipt.Batch
	}
	r.Close() // the janitor, which would do the same
	pass := func(d time.Duration) {
		clock.Add(int64(d.Seconds()))
		_, err := r.expireRequestIDs(t.Context())
		check(t, err)
	}
	old := send("old")
	pass(59 * time.Minute)
	recent := send("recent")
	if send("old") != old {
		t.Fatal("a request id was forgotten within its lifetime")
	}
	pass(5 * time.Minute)
	if send("old") == old || send("recent") != recent {
		t.Fatal("the wrong request ids were forgotten")
	}
}
