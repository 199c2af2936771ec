//go:build cgo && linux

package query

import (
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"flag"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/scd/scd/engine/follow"
	"github.com/scd/scd/engine/refusal"
	"github.com/scd/scd/engine/schema"
	"github.com/scd/scd/internal/testutil/slow"
	"github.com/scd/scd/internal/testutil/teststore"
)

const (
	endless = "SELECT count(*) FROM range(1000000000000) WHERE hash(range) = 1"
	// deaf is one call of a function, which no interrupt reaches.
	deaf   = "SELECT levenshtein(repeat('ab', 400000), repeat('ba', 400001))"
	greedy = "SELECT length(repeat('x', 1500000000))"
)

func TestSlowARunawayQueryEndsAtItsDeadline(t *testing.T) {
	slow.SkipUnlessAsked(t)
	r := newRig(t, Options{Timeout: 3 * time.Second})
	r.shops()
	r.expect("SELECT count(*) FROM shops", "2")
	first := r.child()
	r.expect(endless, "query_timeout: the query ran for longer than the server's query_timeout of 3s")
	if r.child() != first {
		t.Error("a query that can be interrupted has cost the copies")
	}
	ctx, cancel := context.WithTimeout(t.Context(), 500*time.Millisecond)
	defer cancel()
	if got := r.askIn(ctx, Request{SQL: deaf}); got != ": context deadline exceeded" {
		t.Error(got)
	}
	r.expect("SELECT count(*) FROM shops", "2")
	if first.Err() == nil {
		t.Error("the child that ignored the interrupt is alive")
	}
}

func TestSlowARunawayQueryEndsAtItsMemoryLimit(t *testing.T) {
	slow.SkipUnlessAsked(t)
	var peak, now atomic.Int64
	r := newRig(t, Options{MemoryBytes: 128 << 20, OnMemory: func(bytes int64) {
		now.Store(bytes)
		peak.Store(max(peak.Load(), bytes))
	}})
	r.shops()
	const refused = "query_memory: the query and its dimensions need more than the 128 MiB*"
	r.expect("SELECT list(range) FROM range(1000000000)", refused)
	r.expect("SELECT count(*) FROM shops", "2")

	bystander := make(chan string)
	go func() { bystander <- r.ask(Request{SQL: "SELECT count(*), sleep_ms(1500) FROM shops"}) }()
	r.await("the other query runs", func() bool { return len(r.running) == 1 })
	r.expect(greedy, refused)
	if got := <-bystander; got != "2, null" {
		t.Error("the other query gave", got)
	}
	err := r.Query(t.Context(), Request{SQL: "FROM range(300000)"}, func(*Page) error {
		r.expect(greedy, refused)
		return nil
	})
	if refusal.ReasonOf(err) != refusal.QueryFailed {
		t.Error("a query that had sent rows ended with", err)
	}
	r.Close()
	if peak.Load() == 0 || peak.Load() > 1<<30 || now.Load() != 0 {
		t.Errorf("the child reached %d bytes, and ended with %d", peak.Load(), now.Load())
	}
}

func TestAClientThatTakesNoRowsLosesItsSlot(t *testing.T) {
	r := newRig(t, Options{Timeout: 2 * time.Second})
	err := r.Query(t.Context(), Request{SQL: "FROM range(10000000)"}, func(*Page) error {
		r.await("the slot is free", func() bool { return len(r.running) == 0 })
		return nil
	})
	if err == nil || !strings.Contains(err.Error(), "the client took no rows") {
		t.Fatal(err)
	}
}

// fill writes rows of 4 KiB that do not compress, each of which starts with a mark.
func (r *rig) fill(name string, count int) {
	r.define(name, "id int", "body string")
	var rows [][]string
	for id := range count {
		body := fmt.Appendf(nil, "mark-%d-", id)
		for len(body) < 4096 {
			body = fmt.Appendf(body, "%x", sha256.Sum256(fmt.Append(body[len(body)-7:], id, len(body))))
		}
		rows = append(rows, []string{fmt.Sprint(id), string(body)})
		if len(rows) == 1000 {
			r.write(name, "2025-01-01", rows...)
			rows = nil
		}
	}
}

func (r *rig) filesHold(text string) (found bool) {
	must(r.t, filepath.WalkDir(r.options.Scratch, func(path string, _ fs.DirEntry, err error) error {
		content, _ := os.ReadFile(path) // a folder has none
		found = found || bytes.Contains(content, []byte(text))
		return err
	}))
	return found
}

var spill = flag.Bool("spill", false, "also test copies that are larger than memory, which is slow")

func TestCopiesLargerThanMemory(t *testing.T) {
	if !*spill {
		t.Skip("needs -spill, as .ci/full spill gives it")
	}
	teststore.OnlyBadger(t)
	r := newRig(t, Options{MemoryBytes: 128 << 20, Spill: true})
	r.shops()
	r.fill("big", 30_000)
	r.expect("SELECT count(*) FROM shops", "2")
	r.expect("SELECT count(*), max(length(body)) > 4000 FROM big", "30000, true")
	if r.copyOf("shops") != "" {
		t.Error("an unused copy has kept its room")
	}
	if !r.filesHold("mark-") {
		t.Fatal("nothing has spilled")
	}
	r.erase("big", "7")
	if r.filesHold("mark-") {
		t.Error("the erasure has left the files")
	}

	// After an erasure, the child that may still have the key's bytes never spills. A new one does.
	r.expect("SELECT count(*) FROM shops", "2")
	sealed := r.child()
	r.erase("shops", "1")
	if r.child() != sealed {
		t.Error("an erasure has ended a child that had no files")
	}
	r.expect("SELECT count(*) FROM big", "29999")
	if r.child() == sealed {
		t.Error("the sealed child holds a copy that does not fit its memory")
	}

	r.Close()
	r.Engine = New(r.engine, Options{MemoryBytes: 128 << 20, Scratch: r.options.Scratch})
	r.expect("SELECT count(*) FROM big", "query_memory: *")
	if r.filesHold("mark-") {
		t.Error("a child that must not spill has")
	}
	r.expect("SELECT count(*) FROM shops", "1")
}

func TestAnErasureReachesTheCopyAndEndsTheQueriesOnIt(t *testing.T) {
	r := newRig(t, Options{})
	r.shops()
	r.define("other", "id int", "a int")
	r.write("other", "2025-01-01", []string{"1", "1"})
	rowsOf := func(key string) string {
		versions := allVersions(r.copyOf("shops") + `.main."`)
		return r.unchecked("SELECT count(*)::VARCHAR FROM " + versions + " WHERE scd__f_key_0 = " + key)[0]
	}
	for dimension, want := range map[string]error{"shops": errForgotten, "other": nil} {
		key := map[string]string{"shops": "1", "other": "2"}[dimension]
		r.expect("SELECT count(*) > 0 FROM shops", "true")
		erased := false
		err := r.Query(t.Context(), Request{SQL: "SELECT id FROM " + dimension + ", range(200000)"}, func(*Page) error {
			if !erased {
				erased = true
				r.erase("shops", key)
			}
			return nil
		})
		if !errors.Is(err, want) || rowsOf(key) != "0" {
			t.Errorf("the query on %s ended with %v, and the copy has %s rows of the key", dimension, err, rowsOf(key))
		}
	}

	// Nobody tells this server of an erasure that another one makes.
	_, err := r.engine.Erase(t.Context(), "shops", [][]schema.Literal{{text("3")}})
	must(t, err)
	r.await("the copy has lost the key", func() bool { return rowsOf("3") == "0" })
	must(t, r.engine.Drop(t.Context(), "shops"))
	r.await("the copy is gone", func() bool { return r.copyOf("shops") == "" })
}

// A context that ends after some calls of Err stands for a deadline in the middle of a copy.
type countdown struct {
	context.Context //nolint:containedctx // it is one
	left            int
}

func (c *countdown) Err() error {
	c.left--
	if c.left < 0 {
		return context.DeadlineExceeded
	}
	return nil
}

func TestAnInterruptedCopyKeepsWhatItHas(t *testing.T) {
	r := newRig(t, Options{})
	r.shops()
	c := &dimensionCopy{db: r.child()}
	attempts := 0
	for err := context.DeadlineExceeded; err != nil; attempts++ {
		if !errors.Is(err, context.DeadlineExceeded) || attempts > 10 {
			t.Fatal(attempts, err)
		}
		err = r.engine.Follower().WithReadSnapshots(t.Context(), []string{"shops"}, func(s []*follow.ReadSnapshot) error {
			return c.catchUp(&countdown{t.Context(), 1 + min(attempts, 1)}, s[0])
		})
	}
	got := r.unchecked("SELECT list(scd__key ORDER BY scd__key)::VARCHAR FROM " + allVersions(c.prefix()))[0]
	if got != "[1, 1, 2, 3]" || attempts < 3 {
		t.Fatal(got, attempts)
	}
}
