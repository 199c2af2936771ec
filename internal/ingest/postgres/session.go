package postgres

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/jackc/pglogrepl"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/scd/scd/engine"
	"github.com/scd/scd/internal/ingest/source"
	"github.com/scd/scd/internal/wait"
)

// A session is a Log that is open. It implements source.Source.
type session struct {
	*Log
	engine *engine.Engine
	tag    string
	conn   *Conn
	// replication is the connection for the log, until stream has it.
	replication *pgconn.PgConn
	stream      *stream

	slot     string
	survey   survey
	surveyed time.Time
	state    *state
	savedAt  time.Time
	isSaved  bool
}

const (
	// pollWait is how long a poll waits for a transaction.
	pollWait = 200 * time.Millisecond
	// saveInterval paces the commits that note the position, and so bounds what is read again after a crash.
	saveInterval = time.Second
	// surveyInterval is how soon a change of a table's definition is noticed.
	surveyInterval = 2 * time.Second
	surveyTimeout  = 30 * time.Second
)

func (s *session) open(ctx context.Context) (err error) {
	s.slot, s.isSaved = s.slotName(s.engine.Identity()), true
	s.state, err = loadState(ctx, s.engine, notePrefix+s.name)
	if err != nil {
		return err
	}
	s.showGap()
	for name, t := range s.state.Tables {
		if !slices.Contains(s.config.dimensions(), name) { // it may be followed again, later
			t.Source, s.isSaved = "", false
		}
	}
	s.conn, err = s.database.Connect(ctx)
	if err != nil {
		s.update(func(st *status) { st.heldBytes = nil })
		return err
	}
	// A table that someone has locked must not hold up the others.
	if _, err := s.conn.Exec(ctx, "SET lock_timeout = '200ms'"); err != nil {
		return err
	}
	err = s.lookAgain(ctx)
	if s.survey.version == 0 {
		return err
	}
	replication, refused := s.connectForLog(ctx, s.survey.server)
	if refused != nil {
		return errors.Join(err, problems{*refused}.err())
	}
	s.replication = replication
	return err
}

// lookAgain surveys the database, and fails if there is a problem.
func (s *session) lookAgain(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, surveyTimeout)
	defer cancel()
	found, err := s.takeSurvey(ctx, s.conn)
	if err != nil {
		return err
	}
	s.survey, s.surveyed = found, time.Now()
	s.showSlot(found.slots)
	for _, t := range found.tables {
		if !t.isPublished || t.isFiltered || len(t.key) == 0 || !found.publication.hasAllChanges {
			s.noteGap(ctx, "the publication did not have all changes of table "+t.Name, t.Dimension)
		}
	}
	if !s.isSaved {
		if err := s.save(ctx); err != nil {
			return err
		}
	}
	return errors.Join(s.problemsOf(found).err(), s.unpublish(ctx))
}

// Poll implements source.Source.
func (s *session) Poll(ctx context.Context) (*source.Batch, error) {
	requests := s.takeRequests()
	if s.stream != nil && len(requests) == 0 && time.Since(s.surveyed) > surveyInterval {
		if err := s.checkTables(ctx); err != nil {
			return nil, err
		}
	}
	if s.stream == nil || len(requests) > 0 {
		err := s.start(ctx, requests)
		answer(requests, err)
		if err != nil {
			return nil, err
		}
	}
	if err := s.writeNext(ctx); err != nil {
		return nil, err
	}
	if !s.isSaved && time.Since(s.savedAt) > saveInterval {
		return &source.Batch{}, s.save(ctx)
	}
	return &source.Batch{}, nil
}

// checkTables ends the stream if a table must be copied.
func (s *session) checkTables(ctx context.Context) error {
	if err := s.lookAgain(ctx); hasCode(err, lockNotAvailable) && s.problemsOf(s.survey).err() == nil {
		s.surveyed = time.Now()
		return nil
	} else if err != nil {
		return err
	}
	due, err := s.dueCopies(ctx, false)
	if len(due) > 0 {
		s.endStream(ctx)
	}
	return err
}

func (s *session) endStream(ctx context.Context) {
	if s.stream != nil {
		s.stream.close(ctx)
		s.stream = nil
		s.update(func(st *status) { st.isFlowing = false })
	}
}

// start gets the publication, the slot and the copies ready, and then begins to read the log.
func (s *session) start(ctx context.Context, requests []*copyRequest) error {
	s.endStream(ctx)
	defer s.showWork("")
	defer s.showWhileBusy(ctx)()
	if s.replication == nil {
		var refused *Problem
		s.replication, refused = s.connectForLog(ctx, s.survey.server)
		if refused != nil {
			return problems{*refused}.err()
		}
	}
	if err := s.awaitSlot(ctx); err != nil {
		return err
	}
	if slices.ContainsFunc(requests, func(r *copyRequest) bool { return r.skipsLog }) {
		s.noteGap(ctx, "`scd source run --force` has skipped the rest of the log", s.config.dimensions()...)
	}
	if err := s.defineDimensions(ctx); err != nil { // before anything is changed in the database
		return err
	}
	if len(requests) == 0 && time.Now().Before(s.copyAgainAt) {
		return s.copyFailure
	}
	at, err := s.prepareSlot(ctx)
	if err != nil {
		return err
	}
	if err := s.copyTables(ctx, at, len(requests) > 0); err != nil {
		return err
	}
	s.stream, err = s.startStream(ctx)
	return err
}

// awaitSlot surveys the database once the slot is free. The process that had it takes a moment to end.
func (s *session) awaitSlot(ctx context.Context) error {
	const tries, pause = 40, 50 * time.Millisecond
	for range tries {
		if err := s.lookAgain(ctx); err != nil {
			return err
		}
		if found := s.survey.slotNamed(s.slot); found == nil || !found.isActive {
			return nil
		}
		wait.Sleep(ctx, pause)
	}
	return fmt.Errorf("slot %s is in use by another process, such as a server with a copy of this store", s.slot)
}

// prepareSlot publishes the tables, and makes a slot if there is none that goes on from the store's position.
// It then returns the new slot's cut.
func (s *session) prepareSlot(ctx context.Context) (*cut, error) {
	system, err := pglogrepl.IdentifySystem(ctx, s.replication)
	if err != nil {
		return nil, err
	}
	origin, found := fmt.Sprint(system.SystemID, "/", system.Timeline), s.survey.slotNamed(s.slot)
	if origin != s.state.Origin || system.XLogPos < s.state.Position {
		if err := s.leaveOrigin(ctx, origin); err != nil {
			return nil, err
		}
	} else if cause := s.findGap(found); cause != "" {
		s.noteGap(ctx, cause, s.config.dimensions()...)
	}
	// A slot that no table needs is made anew, which takes no second slot and lets go of the old log.
	isNeeded := s.hasCopies()
	if err := s.save(ctx); err != nil {
		return nil, err
	}
	if found != nil && !isNeeded {
		if err := dropSlot(ctx, s.conn, s.slot); err != nil {
			return nil, err
		}
	}
	// A slot fails on changes from before its publication.
	if err := s.publish(ctx); err != nil || isNeeded {
		return nil, err
	}
	s.showWork("creating its slot, which waits for the transactions that are running to end")
	at, err := createSlot(ctx, s.replication, s.slot, false)
	if err != nil {
		return nil, err
	}
	s.state.Position, s.state.Publication = at.position, s.survey.publication.oid
	return &at, s.save(ctx)
}

// findGap says why the slot does not go on from the store's position.
func (s *session) findGap(found *slot) string {
	switch {
	case found == nil:
		return "slot " + s.slot + " was gone"
	case !found.isUsable:
		return "the database had removed the log that slot " + s.slot + " needed"
	case found.confirmed > s.state.Position:
		return "slot " + s.slot + " was ahead of the store, as after a restore of the store"
	case s.survey.publication.oid != s.state.Publication:
		return "publication " + s.config.Publication + " was gone"
	}
	return ""
}

// hasCopies reports whether any table can go on from the log.
func (s *session) hasCopies() bool {
	return slices.ContainsFunc(s.config.Tables, func(t Table) bool {
		known := s.state.Tables[t.Dimension]
		return known != nil && known.Source != ""
	})
}

// leaveOrigin starts on a log whose positions may be lower than those that the dimensions have had.
func (s *session) leaveOrigin(ctx context.Context, origin string) error {
	s.noteGap(ctx, "the database was another server, or had been restored or failed over", s.config.dimensions()...)
	for _, t := range s.state.Tables {
		*t = tableState{Offset: s.state.offsetPast(t)}
	}
	s.state.Origin, s.state.Position, s.refusedCommit = origin, 0, 0
	return s.save(ctx)
}

func (s *session) publish(ctx context.Context) error {
	const mostSteps = 2
	for range mostSteps {
		step := s.nextPublishStep(s.survey)
		if step == nil {
			return nil
		}
		if err := alterPublication(ctx, s.conn, step.statement); err != nil {
			return err
		}
		if err := s.lookAgain(ctx); err != nil {
			return err
		}
	}
	if step := s.nextPublishStep(s.survey); step != nil {
		return fmt.Errorf("%s: a partition and its table cannot both be followed by one source", step.cause)
	}
	return nil
}

// Ready implements source.Source.
func (s *session) Ready() (ready bool) {
	s.update(func(st *status) { ready = st.isFlowing })
	return ready
}

// Close implements source.Source.
func (s *session) Close(ctx context.Context) {
	if !s.isSaved {
		saving, cancel := context.WithTimeout(context.WithoutCancel(ctx), closeTimeout)
		defer cancel()
		_ = s.save(saving) // otherwise a little is read again
	}
	s.endStream(ctx)
	if s.replication != nil {
		disconnect(ctx, s.replication)
	}
	if s.conn != nil {
		s.conn.Close(ctx)
	}
}
