package continuous

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"iter"
	"time"

	"github.com/scd/scd/engine"
	"github.com/scd/scd/engine/store"
	"github.com/scd/scd/internal/spill"
	"github.com/scd/scd/internal/wire"
)

// An Image is the store as it stood after one commit. Its patches are sorted by record, on disk if they are many. So
// its records come from one pass over those and the base, with no read of a store.
type Image struct {
	Identity string
	// Moment is when that commit was recorded, or when the base was read if that is later.
	Moment time.Time
	End    store.Position
	// Erasures may be later than the commit, and must be repeated.
	Erasures []engine.Suppressions

	ReadOptions
	backup *Backup
	// chain has the base. Its segments are read first, and then those of its descendants, if any.
	chain       *chain
	descendants []*chain
	// patches has, under the sortKey of each record, the number of a commit and its patch.
	patches spill.Sorter
}

// ReadOptions say what a restore may use.
type ReadOptions struct {
	// Scratch is the folder in which patches are sorted, once they take more than SortBytes.
	Scratch   string
	SortBytes int
	// Progress, if not nil, is told what is being counted, and how many of those are done.
	Progress func(doing, things string, done, of int)
}

// Read reads and checks the commits up to the chosen moment. The caller must close the image.
func (b *Backup) Read(ctx context.Context, choice Choice, o ReadOptions) (*Image, error) {
	c, err := b.choose(choice)
	if err != nil {
		return nil, err
	}
	lineage, err := b.lineageOf(c, choice.At)
	if err != nil {
		return nil, err
	}
	c = lineage[0]
	if o.Progress == nil {
		o.Progress = func(string, string, int, int) {}
	}
	im := &Image{
		Identity: c.Store, Moment: c.Segment.Base.Time, ReadOptions: o, backup: b, chain: c, descendants: lineage[1:],
		patches: spill.Sorter{Dir: o.Scratch, Limit: o.SortBytes},
	}
	err = im.readSegments(ctx, choice.At)
	if err == nil {
		im.Erasures, err = b.target.readErasures(ctx, c.Segment.ErasuresBefore+1, b.erasureSeries())
		if isDamage(err) {
			err = fmt.Errorf("%w, and without it an erased key could come back", err)
		}
	}
	if err != nil {
		im.Close()
		return nil, err
	}

	return im, nil
}

// Close frees what the image holds.
func (im *Image) Close() { im.patches.Close() }

// slowestCommit is how long after its recorded_at a commit is taken to become durable, at most.
const slowestCommit = time.Minute

// readSegments finds the last commit that was recorded by a time, or the last of all if that is zero. Commits are not
// quite in order of that time, so it reads on for a while. The merge leaves out the patches past the end.
func (im *Image) readSegments(ctx context.Context, at time.Time) error {
	c, count := im.chain, 0
	var read segment
	var goodUntil time.Time // zero until the base's commits have been read
	latest := im.Moment
	for o, err := range im.segments(ctx) {
		var entries []store.Entry
		if err == nil {
			entries, err = im.backup.target.entriesOf(o, &read)
		}
		if isDamage(err) && !at.IsZero() && !goodUntil.Before(at.Truncate(time.Microsecond)) && !goodUntil.IsZero() {
			return nil
		} else if err != nil {
			return im.backup.withLastMoment(err, c, goodUntil)
		}
		if count == 0 {
			im.End = o.Segment.From
		}
		for _, e := range entries {
			recordedAt := time.UnixMicro(e.RecordedAt).UTC()
			latest = later(latest, recordedAt)
			if at.IsZero() || !recordedAt.After(at) || e.To.Commit <= c.Segment.Base.Commit {
				im.End, im.Moment = e.To, later(im.Moment, recordedAt)
			}
			if err := im.addPatches(&e); err != nil {
				return err
			}
		}
		read, count = o.Segment, count+1
		if read.To.Commit >= c.Segment.Base.Commit {
			goodUntil = latest
		}
		if !at.IsZero() && !goodUntil.IsZero() && read.Until.Sub(at) > slowestCommit {
			return nil
		}
		im.Progress("reading commits", "objects", count, max(count, c.segments.last))
	}
	return nil
}

func (im *Image) segments(ctx context.Context) iter.Seq2[*object, error] {
	return func(yield func(*object, error) bool) {
		lineage := append([]*chain{im.chain}, im.descendants...)
		for i, c := range lineage {
			wanted := c.segments
			if i+1 < len(lineage) {
				wanted.last = lineage[i+1].Segment.Parent.Segments
			}
			for o, err := range im.backup.target.openAll(ctx, c.id.segment, 1, wanted, c.Key) {
				if !yield(o, err) || err != nil {
					return
				}
			}
		}
	}
}

// entriesOf decodes the segment that follows another, which is zero before the first.
func (t Target) entriesOf(o *object, before *segment) (entries []store.Entry, _ error) {
	r, at := wire.NewReader(o.body), o.Segment.From
	for r.More() {
		e := store.Entry{From: at, RecordedAt: r.Int()}
		e.To, e.Patches = store.Position{Commit: at.Commit + 1, Digest: store.ReadDigest(&r)}, r.Text()
		entries, at = append(entries, e), e.To
	}
	if r.Err() != nil || at != o.Segment.To || (before.To.Commit > 0 && before.To != o.Segment.From) {
		return nil, t.damage(o.name, "does not follow the object before it")
	}
	return entries, nil
}

func appendSortKey(b []byte, p *store.Patch) []byte {
	return append(append(append(b, wire.Ordered(p.Dimension)...), byte(p.Table)), p.Name...)
}

func (im *Image) addPatches(e *store.Entry) error {
	b, commit := make([]byte, 0, 1024), wire.Ordered(e.To.Commit)
	for r := wire.NewReader(e.Patches); r.More(); {
		from := r.Rest()
		p := store.ReadPatch(&r)
		b = appendSortKey(b[:0], &p)
		length := len(b)
		b = append(append(b, commit...), from[:len(from)-len(r.Rest())]...)
		pair := string(b)
		if err := cmp.Or(r.Err(), im.patches.Add(spill.Pair{Key: pair[:length], Value: pair[length:]})); err != nil {
			return err
		}
	}
	return nil
}

// Records yields the records in order of space and name. They are known to be right only once it has ended without an
// error. The merge runs beside the caller.
func (im *Image) Records(ctx context.Context) iter.Seq2[store.Write, error] {
	return func(yield func(store.Write, error) bool) {
		pages := make(chan []store.Write, 2)
		merging := start(ctx, func(ctx context.Context) (struct{}, error) {
			defer close(pages)
			return struct{}{}, im.mergeInPages(ctx, pages)
		})
		defer merging.stop()
		count := 0
		for page := range pages {
			for _, w := range page {
				if !yield(w, nil) {
					return
				}
			}
			count += len(page)
			im.Progress("merging", "records", count, int(im.End.Digest.Count))
		}
		<-merging.done
		if merging.err != nil {
			yield(store.Write{}, im.backup.withLastMoment(merging.err, im.chain, time.Time{}))
		}
	}
}

func (im *Image) mergeInPages(ctx context.Context, pages chan<- []store.Write) error {
	const pageBytes = 256 << 10
	var found store.Digest
	var page []store.Write
	size := 0
	send := func() error {
		select {
		case pages <- page:
			page, size = make([]store.Write, 0, len(page)), 0
			return nil
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	err := im.merge(ctx, func(w store.Write) error {
		found.Replace(w.Space, w.Name, "", w.Value)
		page, size = append(page, w), size+len(w.Name)+len(w.Value)
		if size < pageBytes {
			return nil
		}
		return send()
	})
	if errors.Is(err, store.ErrDamaged) || (err == nil && found != im.End.Digest) {
		return im.backup.target.damage(im.chain.id.folder(), "has a base and commits that do not add up")
	} else if err != nil {
		return err
	}
	return send()
}
