package parquet

import (
	"fmt"

	"github.com/scd/scd/replicate"
)

const (
	// Below this many keys, rewriting every file costs little.
	largeDimension = 50_000
	// A sync is small if it ships at most one in this many keys.
	smallSync = 20
	// The status has advice after this many wasteful syncs in a row.
	maxWasteful = 3
)

// isWasteful reports whether a sync rewrites most parts of a large dimension for a few of its keys.
func isWasteful(delta *replicate.Delta, parts int) bool {
	keys := delta.Snapshot.Keys
	return delta.Action == replicate.Incremental && keys >= largeDimension && delta.Keys*smallSync <= keys &&
		2*parts > len(allParts(delta.Snapshot))
}

func adviceAfter(wasteful int) string {
	if wasteful < maxWasteful {
		return ""
	}
	return fmt.Sprintf("each of the last %d syncs rewrote most of the files for a small share of the keys. "+
		"Iceberg tables take only the rows that changed: see --iceberg, and docs/guides/iceberg.md", wasteful)
}
