package engine

import (
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"fmt"
	"slices"

	"github.com/scd/scd/engine/schema"
	"github.com/scd/scd/engine/store"
	"github.com/scd/scd/internal/wire"
)

// secretName names the record, among the definitions, of the secret that erased keys are hashed with.
const secretName = "secret"

func newSecret() string { return rand.Text() }

// erasedRecords returns the names that keys have in the table of erased ones, and the records there.
func (d *dimension) erasedRecords(keys []string) (names, records []string, err error) {
	secret, err := d.get(store.Definitions, secretName)
	if err != nil {
		return nil, nil, err
	} else if secret == "" {
		return nil, nil, fmt.Errorf("%w: the dimension's secret is missing", store.ErrDamaged)
	}
	hash := hmac.New(sha256.New, []byte(secret))
	for _, key := range keys {
		hash.Reset()
		hash.Write([]byte(key))
		names = append(names, string(hash.Sum(nil)[:16]))
	}
	records, err = d.view.Get(d.ctx, d.space(store.Erased), names...)
	return names, records, err
}

func decodeUntil(record string) schema.Time {
	if record == "" {
		return schema.MinTime - 1
	}
	r := wire.NewReader(record)
	return schema.Time(r.Int())
}

// suppress has each key's changes dropped up to the later of its latest time and now.
func (c *commit) suppress(keys []string, latest []schema.Time, now schema.Time) error {
	names, records, err := c.from.erasedRecords(keys)
	for i := 0; i < len(records) && err == nil; i++ {
		until := max(latest[i], now, decodeUntil(records[i]))
		c.suppressed = max(c.suppressed, until)
		c.write(store.Erased, names[i], records[i], string(wire.AppendInt(nil, int64(until))))
	}
	return err
}

// suppressedUntil returns, for each key, the time up to which its changes are dropped.
func (d *dimension) suppressedUntil(keys []string) ([]schema.Time, error) {
	_, records, err := d.erasedRecords(keys)
	until := make([]schema.Time, len(records))
	for i, record := range records {
		until[i] = decodeUntil(record)
	}
	return until, err
}

// dropSuppressed removes the changes that are suppressed, in place.
func (d *dimension) dropSuppressed(changes []keyedChange) ([]keyedChange, error) {
	if !slices.ContainsFunc(changes, func(c keyedChange) bool { return c.Time <= d.suppressed }) {
		return changes, nil
	}
	until, err := d.suppressedUntil(keysIn(changes))
	kept := changes[:0]
	for i := 0; i < len(changes) && err == nil; i++ {
		if changes[i].Time > until[i] {
			kept = append(kept, changes[i])
		}
	}
	return kept, err
}
