// Package continuous keeps a backup of a local store in a folder or a bucket, a moment behind, and restores it to any
// moment since.
//
// The backup is a series of chains. A chain is a base, which has every record, and the commits since that base began:
//
//	chains/000007-K3M9QX2A/base/000000000001      a part: some records, in order
//	chains/000007-K3M9QX2A/commits/000000000001   a segment: some commits, as patches
//	erasures/000000000001                         suppressions, which hold for every chain
//
// Each part is read from a view of its own, so a slow target keeps no view open, and an erasure spoils one part at
// most. A restore applies to each record the patches that are later than its part. For example:
//
//	commits       10: a=1    11: z=1    12: a=2    13: z=2
//	base               part 1 (a=1) as of 10     part 2 (z=1) as of 12
//
// This chain can be restored to commit 12, or to 13. The records must then add up to that commit's digest.
//
// Invariants:
//   - A chain is complete once its segments describe its base. It then needs no other, so a chain expires whole and
//     leaves no gap. While a new base is written, commits go to both the old chain and the new.
//   - No object is ever replaced. A server appends to a chain only if the chain ends in a state that its own store has
//     had, and otherwise starts one. So no server can damage another's backup.
//   - A restored server always starts a chain. That names the one it was restored from as its parent, and until it is
//     complete a restore reads both. So new commits are safe at once. Any other incomplete chain is passed over.
package continuous

import (
	"context"
	"crypto/rand"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/scd/scd/internal/objectstore"
)

// A Target is where a backup is.
type Target struct {
	Location string
	Objects  objectstore.Store
	// Secret, if not nil, encrypts what is written, and decrypts what is read.
	Secret []byte
}

const (
	chainsFolder   = "chains"
	erasuresFolder = "erasures"
	baseFolder     = "base"
	commitsFolder  = "commits"
	// expiredName is in a chain from before the first of its objects is deleted until after the last.
	expiredName = "expired"
)

// at returns the location of a name below the target.
func (t Target) at(name string) string { return strings.TrimSuffix(t.Location, "/") + "/" + name }

func numbered(folder string, n int) string { return fmt.Sprintf("%s/%012d", folder, n) }

// A chainID is a number, which orders the chains whatever the servers' clocks say, and a random part.
type chainID string

var chainForm = regexp.MustCompile(`^\d{6,}-[A-Z2-7]{8}$`)

func newChainID(after []chainID) chainID {
	n := 0
	if len(after) > 0 {
		n = after[len(after)-1].number()
	}
	return chainID(fmt.Sprintf("%06d-%s", n+1, rand.Text()[:8]))
}

func (id chainID) number() int {
	digits, _, _ := strings.Cut(string(id), "-")
	n, _ := strconv.Atoi(digits)
	return n
}

func (id chainID) folder() string       { return chainsFolder + "/" + string(id) }
func (id chainID) part(n int) string    { return numbered(id.folder()+"/"+baseFolder, n) }
func (id chainID) segment(n int) string { return numbered(id.folder()+"/"+commitsFolder, n) }

// chainIDs returns them from the oldest.
func (t Target) chainIDs(ctx context.Context) (ids []chainID, _ error) {
	names, err := t.Objects.Folders(ctx, t.at(chainsFolder))
	for _, name := range names {
		if chainForm.MatchString(name) {
			ids = append(ids, chainID(name))
		}
	}
	slices.SortStableFunc(ids, func(a, b chainID) int { return a.number() - b.number() })
	return ids, err
}

// A series is what a listing has of one folder of numbered objects.
type series struct {
	count, last               int
	bytes, largest, lastBytes int64
}

// seriesIn leaves out drafts, and whatever else is not ours.
func (t Target) seriesIn(listing []objectstore.Object, folder string) (s series) {
	for _, o := range listing {
		if n := t.numberOf(o, folder); n > 0 {
			s.count, s.bytes, s.largest = s.count+1, s.bytes+o.Size, max(s.largest, o.Size)
			if n > s.last {
				s.last, s.lastBytes = n, o.Size
			}
		}
	}
	return s
}

// numberOf returns 0 for an object that is not one of a folder's series.
func (t Target) numberOf(o objectstore.Object, folder string) int {
	name, ok := strings.CutPrefix(o.Location, t.at(folder)+"/")
	if n, err := strconv.Atoi(name); ok && err == nil {
		return n
	}
	return 0
}
