package postgres

import (
	"context"
	"encoding/json"
	"fmt"
	"time"

	"github.com/jackc/pglogrepl"

	"github.com/scd/scd/engine"
	"github.com/scd/scd/engine/schema"
)

// A state is the source's note in the store. It is written after the changes that it covers, and before their position
// is confirmed. So a slot that is past Position shows that the store has been restored.
type state struct {
	// Origin names the cluster and its timeline. Positions mean nothing under another.
	Origin string `json:"origin"`
	// Publication is the oid of the one that the slot was made for.
	Publication uint32 `json:"publication"`
	// Position is where the log is read from. Latest is the latest time of a commit before it.
	Position pglogrepl.LSN `json:"position"`
	Latest   schema.Time   `json:"latest"`
	// Tables are by dimension.
	Tables map[string]*tableState `json:"tables"`
	// Gap says why changes were last missed, and GapAt when that was found.
	Gap   string    `json:"gap,omitempty"`
	GapAt time.Time `json:"gap_at,omitzero"`
}

// A tableState tells how a table's last copy joins the log.
type tableState struct {
	// Source is the identities of the table and of how it is published. It is empty if changes have been missed since
	// the copy.
	Source      string `json:"source"`
	DimensionID string `json:"dimension_id"`
	// Shape is the last up to which the copy and the log have every value. It is zero if they are known to lack some.
	Shape shape `json:"shape"`
	// Copied and CopiedAt are the copy's position and time. Transactions that committed before Start are passed over:
	// they are in a copy, and the rows that they changed were not there before it.
	Start    pglogrepl.LSN `json:"start"`
	Copied   pglogrepl.LSN `json:"copied"`
	CopiedAt schema.Time   `json:"copied_at"`
	// Offset is added to a position to make a sequence. It keeps sequences rising when positions start again lower.
	Offset uint64 `json:"offset,omitempty"`
}

const notePrefix = "source/postgres/"

func loadState(ctx context.Context, e *engine.Engine, note string) (*state, error) {
	s := &state{Tables: map[string]*tableState{}}
	text, err := e.Note(ctx, note)
	if err != nil || text == "" {
		return s, err
	}
	return s, json.Unmarshal([]byte(text), s)
}

func (s *session) save(ctx context.Context) error {
	text, err := json.Marshal(s.state)
	if err == nil {
		err = s.engine.SetNote(ctx, notePrefix+s.name, string(text))
	}
	if err != nil {
		return fmt.Errorf("note the position: %w", err)
	}
	s.savedAt, s.isSaved = time.Now(), true
	if s.stream != nil {
		s.stream.confirm(s.state.Position)
	}
	return nil
}

// unnoted bounds how far the changes that a crash left can be past the position that was noted.
const unnoted = 1 << 40

// offsetFor returns the offset that puts a dimension's new sequences above those that any source has given it.
func (s *session) offsetFor(ctx context.Context, dimension string) (offset uint64, _ error) {
	notes, err := s.engine.Notes(ctx, notePrefix)
	if err != nil {
		return 0, err
	}
	for _, note := range notes {
		other, err := loadState(ctx, s.engine, note)
		if err != nil {
			return 0, err
		}
		if t := other.Tables[dimension]; t != nil && other.Origin == s.state.Origin {
			offset = max(offset, t.Offset)
		} else if t != nil {
			offset = max(offset, other.offsetPast(t))
		}
	}
	return offset, nil
}

// offsetPast returns a sequence above all that a table has had.
func (s *state) offsetPast(t *tableState) uint64 {
	return t.Offset + uint64(max(s.Position, t.Copied)) + unnoted
}

// noteGap has some dimensions' tables copied anew, and says why if they have been copied before.
func (s *session) noteGap(ctx context.Context, cause string, dimensions ...string) {
	var missed []string
	for _, name := range dimensions {
		if t := s.state.Tables[name]; t != nil && t.Source != "" {
			t.Source, missed = "", append(missed, name)
		}
	}
	if len(missed) > 0 {
		s.state.Gap, s.state.GapAt, s.isSaved = cause, time.Now(), false
		s.showGap()
		s.log.WarnContext(ctx, "changes have been missed, so a copy must catch up", "dimensions", missed, "cause", cause)
	}
}
