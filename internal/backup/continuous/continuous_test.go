package continuous

import (
	"bytes"
	"context"
	"errors"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/scd/scd/engine/store"
	"github.com/scd/scd/internal/testutil/filetest"
)

// Commits come between the parts of each base, and every third reply of the target is lost.
func TestEveryMomentIsRestoredExactly(t *testing.T) {
	for _, target := range []Target{inFolder(t), inS3(t)} {
		r := newRig(t, target)
		r.options.minChainBytes = 1
		r.open().write(40)
		var calls atomic.Int32
		r.hooks.set(func(_ context.Context, location string) error {
			if strings.Contains(location, "/base/") {
				r.write(2)
			} else if calls.Add(1)%3 == 0 {
				return errReplyLost
			}
			return nil
		})
		r.start().awaitState(OK)
		for len(r.spans()) < 2 {
			r.ship(5)
		}
		r.hooks.set(nil)
		r.ship(10)
		must(t, r.stop())
		r.expect(Choice{})
		earliest := r.spans()[0].From
		for i, m := range r.moments {
			if m.at.After(earliest) && i%3 == 0 {
				r.expect(Choice{At: m.at})
				r.expect(Choice{At: m.at.Add(-time.Microsecond)})
			}
		}
		_, err := r.read(Choice{At: earliest.Add(-time.Microsecond)})
		refused(t, err, "the earliest moment that can be restored is "+format(earliest))
	}
}

func TestACommitThatIsSlowerThanANewBaseIsRestoredByItsOwnTime(t *testing.T) {
	r := newRig(t, inFolder(t))
	r.options.minChainBytes = 1
	r.start().awaitState(OK)
	r.write(1) // more than the empty base, so a new one is due
	await(t, "a new chain has replaced the first", func() bool { return r.shipper.Status().Base.After(r.latest().at) })
	recordedAt := r.latest().at.Add(time.Microsecond)
	r.commit(recordedAt)
	must(t, r.stop())
	r.expect(Choice{At: recordedAt})
	r.expect(Choice{At: recordedAt.Add(-time.Microsecond)})
}

func TestWhatIsShippedFollowsWhatWasWritten(t *testing.T) {
	r := newRig(t, inFolder(t))
	r.options.Retain = 80 * time.Millisecond // so that the target is looked after meanwhile
	r.open().write(60)
	r.erase()
	r.start().awaitState(OK)
	idle, since := r.objects(), time.Now()
	await(t, "the base is old", func() bool { return time.Since(since) > 3*r.options.Retain })
	must(t, r.stop())
	r.options.Retain = time.Hour
	stopped := r.objects()
	r.start().awaitState(OK)
	if len(stopped) != len(idle)+1 || !slices.Equal(r.objects(), stopped) {
		t.Fatal("an idle store has shipped more than the segment that ends a run:", idle, r.objects())
	}
	r.ship(1)
	if shipped := r.shipper.Status().ShippedBytes; shipped > 2000 || len(r.spans()) != 1 {
		t.Fatal("one small commit has taken", shipped, "bytes, and there are the chains", r.spans())
	}
	r.expect(Choice{})
}

func TestWithAKeyNothingIsInTheClear(t *testing.T) {
	target := inFolder(t)
	target.Secret = []byte(strings.Repeat("s", 32))
	r := newRig(t, target).start()
	r.ship(5)
	must(t, r.stop())
	if found := filetest.Holding(t, target.Location, "value-"); len(found) > 0 {
		t.Error("a value is in", found)
	}
	if info, err := os.Stat(r.objects()[0]); err != nil || info.Mode().Perm() != 0o600 {
		t.Error("others can read", info.Mode(), err)
	}
	for words, secret := range map[string][]byte{"no key was given": nil, "another key": []byte("other")} {
		r.options.Target.Secret = secret
		_, err := r.read(Choice{})
		refused(t, err, words)
	}
}

func TestAnOutageHoldsUpNoWriteAndIsCaughtUpWith(t *testing.T) {
	r := newRig(t, inFolder(t)).start()
	r.ship(5)
	r.hooks.set(down)
	r.write(5)
	r.awaitState(Failing)
	r.hooks.set(nil)
	r.awaitState(OK)
	r.awaitShipped()
	if len(r.spans()) != 1 {
		t.Fatal("a short outage has cost a base")
	}

	release := make(chan struct{})
	r.hooks.set(func(context.Context, string) error { <-release; return errors.New("timed out") })
	r.write(300)
	if status := r.shipper.Status(); r.shipper.queue.bytes > 2*r.options.QueueBytes || status.Lag == 0 {
		t.Fatal(r.shipper.queue.bytes, status)
	}
	lost := r.moments[len(r.moments)-100].at
	r.hooks.set(nil)
	close(release)
	r.awaitShipped()
	r.expect(Choice{})
	r.expect(Choice{At: r.moments[10].at})
	_, err := r.read(Choice{At: lost})
	refused(t, err, "the backup has a gap from")
}

func TestAfterACrashTheJournalSparesABase(t *testing.T) {
	for _, purges := range []bool{false, true} {
		r := newRig(t, inFolder(t)).start()
		r.ship(20)
		r.hooks.set(down)
		r.write(5)
		if purges { // which takes patches out of the journal
			w := store.Write{Space: store.Space{Dimension: 9, Table: store.Heads}, Name: "gone", Value: "v"}
			must(t, r.store.Commit(t.Context(), store.Commit{VersionCheck: w}))
			w.Was, w.Value = w.Value, ""
			must(t, r.store.Commit(t.Context(), store.Commit{VersionCheck: w}))
			must(t, r.store.Purge(t.Context(), []store.Span{{Space: w.Space, Prefix: w.Name}}))
		}
		restarted := r.copy().start()
		restarted.awaitShipped()
		restarted.expect(Choice{})
		if spans := restarted.spans(); (len(spans) == 2) != purges {
			t.Fatal(purges, spans)
		} else if !purges {
			restarted.expect(Choice{At: r.moments[23].at})
		}
	}
}

func TestARestoredServerIsSafeBeforeItHasABase(t *testing.T) {
	r := newRig(t, inFolder(t)).start()
	r.ship(20)
	for range 3 {
		r.hooks.set(down) // as good as dead
		r = r.restored()
		r.hooks.set(holdBase)
		r.start().ship(5)
		r.expect(Choice{})
	}
	must(t, r.stop())
	r.hooks.set(nil)
	r.start().awaitState(OK)
	r.ship(5)
	for _, m := range r.moments[10:] {
		r.expect(Choice{At: m.at})
	}
}

func TestNoServerDamagesAnothersBackup(t *testing.T) {
	first := newRig(t, inFolder(t))
	first.options.Retain = 10 * time.Second
	first.start().awaitState(OK)
	first.ship(10)
	before := first.objects()
	stranger := first.sibling(first.moments[:1]).open()
	refused(t, stranger.shipper.Start(t.Context(), stranger.store, stranger.engine), "holds the backup of another store")
	rekeyed := first.restored()
	rekeyed.options.Target.Secret = []byte("another")
	rekeyed.open()
	refused(t, rekeyed.shipper.Start(t.Context(), rekeyed.store, rekeyed.engine), "under another key")
	if !slices.Equal(first.objects(), before) {
		t.Fatal("another store has written to the target")
	}

	copied, restored := first.copy(), first.restored()
	restored.options.Retain = time.Millisecond
	copied.start().awaitState(OK)
	restored.start().awaitState(OK)
	for range 3 {
		for _, r := range []*rig{first, copied, restored} {
			r.ship(5)
		}
	}
	must(t, restored.stop())
	first.ship(1)
	_, err := first.read(Choice{})
	refused(t, err, "two servers have backed up here at the same time: choose --chain")
	await(t, "the first has noticed", func() bool { return first.shipper.Status().Advice != "" })
	for _, r := range []*rig{first, copied, restored} {
		must(t, r.stop())
		r.expect(Choice{Chain: string(r.shipper.current.id)})
	}
	first.expect(Choice{At: first.moments[5].at})
}

func TestOldChainsExpireAndLeaveNoGap(t *testing.T) {
	r := newRig(t, inS3(t))
	r.options.Retain = 300 * time.Millisecond
	r.start().awaitState(OK)
	oldest := r.spans()[0].Chain
	await(t, "two chains have expired", func() bool {
		r.ship(1)
		ids, err := r.options.Target.chainIDs(t.Context())
		must(t, err)
		return ids[0].number() > 2
	})
	must(t, r.stop())
	reach := time.Now().Add(-r.options.Retain)
	r.expect(Choice{At: reach})
	for _, m := range r.moments {
		if m.at.After(reach) {
			r.expect(Choice{At: m.at})
		}
	}
	if slices.ContainsFunc(r.objects(), func(location string) bool { return strings.Contains(location, oldest) }) {
		t.Error("objects of an expired chain are left")
	}
}

func TestATargetThatHasLostAnObjectGetsANewBase(t *testing.T) {
	for _, folder := range []string{"/base/", "/commits/", "/erasures/"} {
		r := newRig(t, inFolder(t))
		r.options.Retain = time.Second
		r.open().write(10)
		r.start().awaitState(OK)
		r.erase()
		await(t, "the chain knows of the erasure", func() bool {
			b, err := Open(t.Context(), r.options.Target)
			return err == nil && b.chains[0].Segment.Erasures > 0
		})
		objects := r.objects()
		path := objects[slices.IndexFunc(objects, func(path string) bool { return strings.Contains(path, folder) })]
		must(t, os.Truncate(path, 10))
		if folder == "/erasures/" {
			must(t, os.Remove(path))
		}
		if !r.spans()[0].IsDamaged {
			t.Fatal("the listing does not show the damage in", folder)
		}
		await(t, "it can be restored", func() bool {
			_, err := r.read(Choice{})
			return err == nil
		})
		r.expect(Choice{})
	}
}

func TestNothingIsShippedInThePlaceOfAnUnmountedDisk(t *testing.T) {
	r := newRig(t, inFolder(t)).start()
	r.ship(5)
	dir, away := r.options.Target.Location, filepath.Join(t.TempDir(), "away")
	must(t, os.Rename(dir, away))
	r.awaitState(Failing)
	r.write(5)
	refused(t, r.shipper.RecordErasures(t.Context()), "mount its disk again")
	must(t, os.Rename(away, dir))
	r.awaitShipped()
	r.expect(Choice{})
}

func TestAChainWithoutItsCommitsIsDamaged(t *testing.T) {
	r := newRig(t, inFolder(t)).start()
	r.ship(5)
	must(t, r.stop())
	must(t, os.RemoveAll(r.options.Target.at(r.shipper.current.id.folder()+"/"+commitsFolder)))
	_, err := r.read(Choice{})
	refused(t, err, "commits/000000000001 is missing")
}

func TestDamageIsNamedWithTheLastGoodMoment(t *testing.T) {
	r := newRig(t, inFolder(t))
	r.options.minChainBytes = 1
	r.open().write(15)
	r.start().awaitState(OK)
	for len(r.spans()) < 2 {
		r.ship(5)
	}
	r.options.minChainBytes = 0
	r.ship(10)
	must(t, r.stop())
	newest := string(r.shipper.current.id)
	objects := slices.DeleteFunc(r.objects(), func(path string) bool { return !strings.Contains(path, newest) })
	for i, path := range objects {
		whole, err := os.ReadFile(path)
		must(t, err)
		other, err := os.ReadFile(objects[(i+1)%len(objects)])
		must(t, err)
		flipped := bytes.Clone(whole)
		flipped[i*97%len(whole)] ^= 1
		for _, harmed := range [][]byte{nil, {}, whole[:len(whole)-1], flipped, other} {
			must(t, os.Remove(path))
			if harmed != nil {
				must(t, os.WriteFile(path, harmed, 0o600))
			}
			got, err := r.read(Choice{})
			damage, ok := errors.AsType[*DamageError](err)
			switch isEnd := harmed == nil && i == len(objects)-1; {
			case isEnd && err == nil && maps.Equal(got, r.latest().records): // it has no commits
			case !ok || damage.Location != path || damage.Last.IsZero():
				t.Fatalf("%s with %d bytes: %v", path, len(harmed), err)
			default:
				r.expectNear(damage.Last)
			}
			must(t, os.WriteFile(path, whole, 0o600))
		}
	}
}

func TestRecordsThatDoNotAddUpAreNeverRestored(t *testing.T) {
	r := newRig(t, inFolder(t))
	r.open().write(5)
	r.start().awaitState(OK)
	must(t, r.stop())
	target, name := r.options.Target, r.shipper.current.id.part(1)
	part, err := target.open(t.Context(), name, anyKey)
	must(t, err)
	must(t, target.Objects.Put(t.Context(), target.at(name), target.encode(name, part.header, nil)))
	_, err = r.read(Choice{})
	refused(t, err, "do not add up")
}
