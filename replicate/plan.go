package replicate

import (
	"cmp"
	"fmt"

	"github.com/scd/scd/engine/change"
	"github.com/scd/scd/engine/follow"
	"github.com/scd/scd/engine/schema"
	"github.com/scd/scd/engine/timeline"
)

// changesSince returns what the tables lack of a read snapshot, unless they have drifted.
func (r *round) changesSince(snapshot *follow.ReadSnapshot, held TableState) (follow.Changes, error) {
	if held.Broken != "" {
		return follow.Changes{Lost: held.Broken}, nil
	}
	r.mu.Lock()
	from := held.Cursor
	if rep := r.member(snapshot.Schema.Name); rep != nil && from == rep.Checkpoint {
		from = rep.Base
	}
	r.mu.Unlock()
	changes, err := snapshot.Changed(from)
	changes.Altered = changes.Altered || held.Outdated != ""
	return changes, err
}

func isEmpty(c follow.Changes) bool {
	return c.Lost == "" && !c.Altered && len(c.Touches)+len(c.Erasures) == 0
}

// plan chooses the action.
func (r *round) plan(snapshot *follow.ReadSnapshot, held TableState) (*Delta, error) {
	changes, err := r.changesSince(snapshot, held)
	if err != nil {
		return nil, err
	}
	d := &Delta{Snapshot: snapshot, Changes: changes, Advice: held.Advice}
	mode := r.policyOf(snapshot.Schema.Name).Mode
	d.Action, d.Reason = Full, cmp.Or(changes.Lost, held.Drifted)
	switch {
	case r.request.Full:
		d.Reason = "it was asked for"
	case d.Reason != "" && mode != Full && held.Rows > 0:
		// What runs downstream is spared the rows that are right.
		d.Action = Resync
	case d.Reason != "":
	case isEmpty(changes):
		d.Action = None
	case mode == Full:
		d.Reason = "the refresh mode is full"
	case mode == Incremental || held.Rows < minAdaptiveRows:
		d.Action = Incremental
	default:
		err = d.adapt(held.Rows)
	}
	d.Keys = uint64(len(changes.Touches) + len(changes.Erasures))
	if d.Action == Full || d.Action == Resync {
		d.Keys = snapshot.Keys
	}
	return d, err
}

const (
	// Below this size, the number of statements is all that counts.
	minAdaptiveRows = 1000
	sampleSize      = 200
)

// adapt chooses the cheaper of Incremental and Full, from a sample of the changed keys. A merged row is taken to cost
// twice as much as an inserted row. Full inserts at most the rows held plus the rows changed. So Full is cheaper once
// as many rows have changed as the table holds.
func (d *Delta) adapt(held uint64) error {
	var sample []change.Touch
	for i, n := 0, min(len(d.Touches), sampleSize); i < n; i++ {
		sample = append(sample, d.Touches[i*len(d.Touches)/n])
	}
	var rows rowCount
	err := d.Snapshot.Visit(sample, &rows)
	if estimate := uint64(rows) * uint64(len(d.Touches)) / uint64(max(1, len(sample))); estimate < held {
		d.Action = Incremental
	} else {
		d.Reason = fmt.Sprintf("it is cheaper: about %d versions changed, and the table has %d", estimate, held)
	}
	return err
}

// A rowCount implements follow.Visitor.
type rowCount uint64

func (n *rowCount) Version(uint64, *timeline.Version) error { *n++; return nil }
func (*rowCount) Key([]schema.Value, schema.Time) error     { return nil }
