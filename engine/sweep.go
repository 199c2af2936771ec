package engine

import (
	"context"
	"fmt"
	"strings"

	"github.com/scd/scd/engine/schema"
	"github.com/scd/scd/engine/store"
	"github.com/scd/scd/engine/timeline"
	"github.com/scd/scd/internal/wire"
)

// The staged table holds pages, each a run of keys in order with their changes, and under
// reachedName the last key that has been applied. Keys up to that one are read with the
// sweep and the others without, so each is always seen wholly before it or wholly after.
const reachedName = "reached"

func pageName(n uint64) string { return "page" + wire.Ordered(n) }

func encodeSweep(s timeline.Sweep) string {
	b := wire.AppendUint(wire.AppendUint(wire.AppendInt(nil, int64(s.Time)), s.Sequence), s.Batch)
	return string(appendBool(b, s.Truncate))
}

func decodeSweep(record string) (s timeline.Sweep, err error) {
	r := wire.NewReader(record)
	s.Time, s.Sequence, s.Batch, s.Truncate = schema.Time(r.Int()), r.Uint(), r.Uint(), r.Byte() != 0
	return s, damaged(&r, "the sweeps")
}

// finishSweep applies or discards the dimension's staged pages, a commit for each.
func (e *Engine) finishSweep(ctx context.Context, name string) error {
	for done := false; !done; {
		err := e.withDimension(ctx, name, func(d *dimension) error {
			if done = d.staged == 0; done {
				return nil
			}
			c := d.begin()
			if err := c.takePage(); err != nil {
				return err
			}
			return e.send(ctx, c)
		})
		if err != nil {
			return err
		}
	}
	return nil
}

func (c *commit) takePage() error {
	page, err := c.from.get(store.Staged, pageName(c.applied))
	if err != nil {
		return err
	} else if page == "" {
		return fmt.Errorf("%w: a staged page is missing", store.ErrDamaged)
	}
	c.write(store.Staged, pageName(c.applied), page, "")
	c.applied++
	var reached string
	if c.accepted {
		if reached, err = c.applyPage(page); err != nil {
			return err
		}
	}
	if c.applied == c.staged {
		c.applied, c.staged, c.accepted, reached = 0, 0, false, ""
	}
	if was := string(c.from.reached); reached != was {
		c.write(store.Staged, reachedName, was, reached)
	}
	return nil
}

// applyPage returns the page's last key.
func (c *commit) applyPage(page string) (string, error) {
	var keys, staged []string
	r := wire.NewReader(page)
	for r.More() {
		// The store may keep the key long after the page.
		keys, staged = append(keys, strings.Clone(r.Text())), append(staged, r.Text())
	}
	if err := damaged(&r, "a staged page"); err != nil {
		return "", err
	}
	records, err := c.from.keyRecords(keys)
	if err != nil {
		return "", err
	}
	touches := make([]Touch, len(keys))
	var changes []timeline.Change
	for i := range records {
		if changes, err = timeline.DecodeChanges(changes[:0], staged[i]); err != nil {
			return "", err
		}
		if touches[i], err = c.apply(&records[i], changes, nil); err != nil {
			return "", err
		}
	}
	c.log(c.batch, c.applied, nil, touches)
	return keys[len(keys)-1], nil
}
