package continuous

import (
	"context"
	"encoding/json"
	"errors"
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
	// known has, by the id of a dimension, the batch up to which this process has shipped its suppressions.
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

func (t Target) listErasures(ctx context.Context) ([]objectstore.Object, series, error) {
	listing, err := t.Objects.List(ctx, t.at(erasuresFolder))
	return listing, t.seriesIn(listing, erasuresFolder), err
}

// erasuresAfter returns, for each dimension, the suppressions that were recorded since a chain began.
func (b *Backup) erasuresAfter(ctx context.Context, c *chain) (all []engine.Suppressions, _ error) {
	_, found, err := b.target.listErasures(ctx)
	if err != nil {
		return nil, err
	}
	for _, other := range b.chains { // which shows if the latest are missing
		found.last = max(found.last, other.Segment.Erasures)
	}
	for o, err := range b.target.openAll(ctx, erasureName, c.Segment.ErasuresBefore+1, found, anyKey) {
		var r erasureRecord
		if err != nil {
			return nil, err
		} else if json.Unmarshal([]byte(o.body), &r) != nil {
			return nil, b.target.damage(o.name, "is altered")
		}
		i := slices.IndexFunc(all, func(s engine.Suppressions) bool { return s.ID == r.ID })
		if i < 0 {
			i, all = len(all), append(all, engine.Suppressions{Dimension: r.Dimension, ID: r.ID})
		}
		all[i].Secrets, all[i].Lines = r.Secrets, append(all[i].Lines, r.Lines...)
	}
	return all, nil
}
