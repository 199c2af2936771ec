package continuous

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"time"

	"github.com/scd/scd/engine"
	"github.com/scd/scd/internal/objectstore"
)

// A restore to an earlier moment lacks the commit of a later erasure, which may be in another chain or in none. So the
// suppressions are also kept apart from the chains. The body of each such object is an erasureRecord in JSON.
type erasureRecord struct {
	Dimension string   `json:"dimension"`
	ID        string   `json:"id"`
	Secrets   []string `json:"secrets"`
	Lines     []string `json:"suppressions"`
}

const (
	linesPerRecord = 50_000
	// erasureTimeout is how long an erasure's answer waits for the target.
	erasureTimeout = 10 * time.Second
)

type erasureState struct {
	// last is the number of the latest object.
	last int
	// known has, by the id of a dimension, the batch up to which its suppressions have been shipped.
	known  map[string]uint64
	areDue bool
}

// RecordErasures returns nil once the target has every erasure that was committed before the call.
func (s *Shipper) RecordErasures(ctx context.Context) error {
	answer, timeout := make(chan error, 1), time.After(erasureTimeout)
	for requests := s.requests; ; requests = nil {
		select {
		case requests <- answer:
		case err := <-answer:
			return err
		case <-ctx.Done():
			return ctx.Err()
		case <-timeout:
			return errors.New("the target has not answered within " + erasureTimeout.String())
		}
	}
}

// gather returns a request with all others that are waiting.
func (s *Shipper) gather(first chan error) []chan error {
	for all := []chan error{first}; ; {
		select {
		case answer := <-s.requests:
			all = append(all, answer)
		default:
			return all
		}
	}
}

func (s *Shipper) shipErasures(ctx context.Context) error {
	all, err := s.engine.SuppressionsSince(ctx, s.erasures.known)
	if err != nil {
		return err
	}
	for _, found := range all {
		for lines := range slices.Chunk(found.Lines, linesPerRecord) {
			if err := s.putErasures(ctx, erasureRecord{found.Dimension, found.ID, found.Secrets, lines}); err != nil {
				return err
			}
		}
		s.erasures.known[found.ID] = found.Batch
	}
	s.erasures.areDue = false
	return nil
}

// putErasures takes the first number that is free. Another server may have taken some, or an attempt that timed out.
func (s *Shipper) putErasures(ctx context.Context, record erasureRecord) error {
	body, err := json.Marshal(record)
	for err == nil {
		name := erasureName(s.erasures.last + 1)
		encoded := s.Target.encode(name, header{Store: s.source.Identity()}, body)
		err = s.Target.Objects.PutNew(ctx, s.Target.at(name), encoded)
		if err == nil {
			s.erasures.last++
			s.shippedBytes.Add(int64(len(encoded)))
			break
		} else if errors.Is(err, fs.ErrExist) {
			s.erasures.last, err = s.erasures.last+1, nil
		}
	}
	return err
}

func erasureName(n int) string { return numbered(erasuresFolder, n) }

func (t Target) listErasures(ctx context.Context) ([]objectstore.Object, error) {
	return t.Objects.List(ctx, t.at(erasuresFolder))
}

// hasErasures reports whether a listing has all the objects after one number, up to another.
func (t Target) hasErasures(listing []objectstore.Object, after, last int) bool {
	missing := last - after
	for _, o := range listing {
		if n := t.numberOf(o, erasuresFolder); n > after && n <= last {
			missing--
		}
	}
	return missing <= 0
}

// readErasures returns the suppressions of each dimension in the objects from first on.
func (t Target) readErasures(ctx context.Context, first int, s series) (all []engine.Suppressions, _ error) {
	for o, err := range t.openAll(ctx, erasureName, first, s, anyKey) {
		var r erasureRecord
		if err != nil {
			return nil, err
		} else if json.Unmarshal([]byte(o.body), &r) != nil {
			return nil, t.damage(o.name, "is altered")
		}
		i := slices.IndexFunc(all, func(s engine.Suppressions) bool { return s.ID == r.ID })
		if i < 0 {
			i, all = len(all), append(all, engine.Suppressions{Dimension: r.Dimension, ID: r.ID})
		}
		all[i].Secrets, all[i].Lines = r.Secrets, append(all[i].Lines, r.Lines...)
	}
	return all, nil
}

// learnErasures is for a restored store that is new to the target. It may lack erasures that the server before it
// made after the restore, or after its backup file. Its chains will claim to have all those so far.
func (s *Shipper) learnErasures(ctx context.Context, listing []objectstore.Object) error {
	for _, o := range listing {
		n := s.Target.numberOf(o, erasuresFolder)
		if n == 0 {
			continue
		}
		found, err := s.Target.readErasures(ctx, n, series{last: n})
		if isDamage(err) { // it must not leave the store without a backup
			s.Log.WarnContext(ctx, "cannot tell whether the store has an earlier erasure", "error", err)
			continue
		}
		for i := 0; i < len(found) && err == nil; i++ {
			_, err = s.engine.RepeatErasures(ctx, found[i])
		}
		if err != nil {
			return fmt.Errorf("repeat the erasures that the backup has recorded: %w", err)
		}
	}
	return nil
}
