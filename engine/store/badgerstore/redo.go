package badgerstore

import (
	"cmp"
	"fmt"
	"math"
	"strconv"
	"strings"

	"github.com/scd/scd/engine/store"
	"github.com/scd/scd/internal/wire"
)

// redo brings back the commits past the checkpoint.
func (s *Store) redo() error {
	latest := s.newReader(math.MaxUint64)
	defer latest.close()
	text, _, err := latest.get(checkpointKey)
	if err != nil {
		return err
	}
	checkpoint, err := strconv.ParseUint(text, 10, 64)
	if err != nil {
		return damaged(checkpointKey, "is missing")
	}
	s.checkpointed = checkpoint
	s.db.SetDiscardTs(checkpoint)

	s.visible, err = readJournal(s.dir, checkpoint, s.active.redo)
	if err == nil && s.visible < s.db.MaxVersion() {
		err = fmt.Errorf("%w: it lacks commits that were being written back", store.ErrDamaged)
	}
	if err != nil {
		return fmt.Errorf("redo the journal: %w", err)
	}
	return nil
}

// redo applies a journal entry. There are no views yet, so its timestamp does not matter.
func (g *generation) redo(patches string) error {
	g.journalBytes += len(patches)
	for r := wire.NewReader(patches); r.More(); {
		p := readPatch(&r)
		was, _ := g.latest(p.space, p.name)
		value, err := p.apply(was)
		if err = cmp.Or(r.Err(), err); err != nil {
			return err
		}
		g.put(p.space, strings.Clone(p.name), entry{value: value, longest: int(p.oldLength)})
	}
	g.forget(0)
	return nil
}
