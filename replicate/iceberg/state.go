package iceberg

import (
	"encoding/json"
	"strconv"
	"time"

	"github.com/apache/iceberg-go"

	"github.com/scd/scd/engine/store"
)

const (
	stateProperty = "scd.state"
	// snapshotProperty is for readers. It has state.Snapshot.
	snapshotProperty = "scd.snapshot-id"
	commentProperty  = "comment"
)

// A state is what a sync leaves for the next. It is a property of the table, and not of a snapshot, because
// another engine may expire that.
type state struct {
	// Store and Dimension are identities. Only Store is set before the first sync.
	Store     string `json:"store"`
	Dimension string `json:"dimension,omitempty"`
	Cursor    string `json:"cursor,omitempty"`
	// Snapshot is the id of the sync's snapshot, which is the same in both tables.
	Snapshot int64 `json:"snapshot,omitempty"`
	// Fields has each column's field id, by the identity that outlasts a rename.
	Fields  map[string]int `json:"fields,omitempty"`
	OpenEnd string         `json:"valid_to_current,omitempty"`
	// ErasureMark is the dimension's. Purged is when the snapshots were last expired for an erasure.
	ErasureMark uint64    `json:"erasure_mark,omitempty"`
	Purged      time.Time `json:"purged,omitzero"`
	// Lease and Term are those of the writer, on a shared store.
	Lease string `json:"lease,omitempty"`
	Term  uint64 `json:"term,omitempty"`
}

// stateOf returns the zero state for a table that scd did not create.
func stateOf(m metadata) (s state) {
	if json.Unmarshal([]byte(m.Properties()[stateProperty]), &s) != nil {
		return state{}
	}
	return s
}

func (s *state) properties() iceberg.Properties {
	text, _ := json.Marshal(s) // it has no type that can fail
	properties := iceberg.Properties{stateProperty: string(text)}
	if s.Snapshot != 0 {
		properties[snapshotProperty] = strconv.FormatInt(s.Snapshot, 10)
	}
	return properties
}

// fences reports whether the table's last writer had the lease after a term.
func (s *state) fences(term store.LeaseTerm) bool {
	return s.Lease == term.Lease && s.Term > term.Number
}
