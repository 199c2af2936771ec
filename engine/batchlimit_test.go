package engine

import (
	"slices"
	"strings"
	"testing"
	"unsafe"

	"github.com/scd/scd/engine/internal/catalog"
	"github.com/scd/scd/engine/refusal"
	"github.com/scd/scd/engine/store"
)

func TestOnlyARequestOnASharedStoreHasALimitOnWhatItRewrites(t *testing.T) {
	shared := &Engine{shared: struct{ store.Shared }{}}
	mebibyte := []store.Write{{Value: strings.Repeat("v", 1<<20)}}
	for _, c := range []struct {
		engine           *Engine
		parts, mebibytes int
		want             refusal.Reason
	}{
		{shared, 1, 256, ""}, {shared, 1, 257, refusal.LimitExceeded}, {shared, 2, 129, refusal.LimitExceeded},
		{&Engine{}, 1, 257, ""},
	} {
		commits := slices.Repeat([]*catalog.Commit{{Writes: slices.Repeat(mebibyte, c.mebibytes)}}, c.parts)
		if got := refusal.ReasonOf(c.engine.checkCommitSize(commits...)); got != c.want {
			t.Errorf("%d parts of %d MiB: got %q, want %q", c.parts, c.mebibytes, got, c.want)
		}
	}
}

// A head can be many times the size of a change, so a large batch's memory is mostly heads.
func TestACommitHoldsAHeadOnceIfItsChangesAreAppended(t *testing.T) {
	r := newRig(t)
	s := r.spy(t)
	r.simple(t, "d")
	r.upsert(t, "d", set(1, 1, 1), set(2, 1, 1))
	shared := 0
	s.before(func(c store.Commit) error {
		for _, w := range c.Writes {
			if w.Table == store.Heads && unsafe.StringData(w.Was) == unsafe.StringData(w.Value) {
				shared++
			}
		}
		return nil
	})
	r.upsert(t, "d", set(1, 2, 2), set(2, 1, 1)) // a new version, and a duplicate
	if shared != 2 {
		t.Errorf("%d of 2 heads share their bytes with what they were", shared)
	}
}
