package iceberg

import (
	"fmt"
	"math/rand/v2"
	"path"
	"regexp"
	"strconv"
)

// The name of a file that scd writes tells for which table and which commit it is, as in
//
//	7f3a9c01-05cd-8000-8000-5d41402abc4b-m12.parquet
//
// That is the start of the table's UUID, a fixed part, a random one, and the sequence number of the commit. It has
// the form of a manifest's usual name, because some object stores take no other in a table's folder.
// No other writer has such names: theirs are UUIDs of other versions than 8.
var ownName = regexp.MustCompile(`^([0-9a-f]{8})-05cd-8000-8000-[0-9a-f]{12}-m(\d+)`)

// An origin is what the name of a file tells.
type origin struct {
	table    string
	sequence int64
}

// nextOrigin returns that of the files of a table's next commit.
func nextOrigin(m metadata) origin {
	return origin{m.TableUUID().String()[:8], m.LastSequenceNumber() + 1}
}

func (o origin) newName() string {
	return fmt.Sprintf("%s-05cd-8000-8000-%012x-m%d", o.table, rand.Int64N(1<<48), o.sequence)
}

// originOf reports whether scd wrote a file.
func originOf(location string) (o origin, isOwn bool) {
	match := ownName.FindStringSubmatch(path.Base(location))
	if match == nil {
		return o, false
	}
	sequence, err := strconv.ParseInt(match[2], 10, 64)
	return origin{match[1], sequence}, err == nil
}

func isOwn(location string) bool {
	_, own := originOf(location)
	return own
}
