package store

import (
	"github.com/cespare/xxhash/v2"

	"github.com/scd/scd/internal/wire"
)

// A Digest stands for all the records at one moment. Each commit moves it on, and a scan must arrive
// at the same. That notices what no record's checksum can: a record that is missing, stale or undeleted.
type Digest struct{ Count, Sum uint64 }

// Replace takes one write.
func (d *Digest) Replace(space Space, name, was, value string) {
	place := xxhash.Sum64String(name) + (space.Dimension+uint64(space.Table))*0x9e3779b97f4a7c15
	if was != "" {
		d.Count, d.Sum = d.Count-1, d.Sum-mix(place^xxhash.Sum64String(was))
	}
	if value != "" {
		d.Count, d.Sum = d.Count+1, d.Sum+mix(place^xxhash.Sum64String(value))
	}
}

func mix(n uint64) uint64 {
	n *= 0xbf58476d1ce4e5b9
	return n ^ n>>31
}

// Append appends the stored form.
func (d *Digest) Append(b []byte) []byte {
	return append(wire.AppendUint(b, d.Count), wire.Ordered(d.Sum)...)
}

// ReadDigest reads what Append wrote.
func ReadDigest(r *wire.Reader) Digest { return Digest{r.Uint(), r.Ordered()} }
