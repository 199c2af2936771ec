package postgres

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/scd/scd/internal/quote"
)

// A Problem keeps the log from being followed, unless it is only advice.
type Problem struct {
	Cause string
	// Fix is the SQL that mends it, if there is any.
	Fix      string
	IsAdvice bool
}

type problems []Problem

func (all *problems) addIf(found bool, cause, fix string) {
	if found {
		*all = append(*all, Problem{Cause: cause, Fix: fix})
	}
}

// err leaves out advice.
func (all problems) err() (err error) {
	for _, p := range all {
		switch {
		case p.IsAdvice:
		case p.Fix == "":
			err = errors.Join(err, errors.New(p.Cause))
		default:
			err = errors.Join(err, fmt.Errorf("%s. To mend that, run: %s", p.Cause, p.Fix))
		}
	}
	return err
}

// A survey is what the catalog says at one time.
type survey struct {
	server
	tables []*table
	slots  []slot
}

// minVersion is the first that publishes a partitioned table as one.
const minVersion = 13

func (l *Log) takeSurvey(ctx context.Context, conn *Conn) (s survey, err error) {
	s.server, err = l.describeServer(ctx, conn)
	if err == nil && s.version < minVersion*10_000 {
		err = fmt.Errorf("following the log needs PostgreSQL %d or later", minVersion)
	}
	if err == nil && !s.isStandby {
		s.slots, err = l.listSlots(ctx, conn)
	}
	if err == nil {
		s.tables, err = l.describeTables(ctx, conn)
	}
	return s, err
}

// Check changes nothing in the database, and needs no store.
func (l *Log) Check(ctx context.Context) ([]Problem, error) {
	conn, err := l.database.Connect(ctx)
	if err != nil {
		return nil, err
	}
	defer conn.Close(ctx)
	s, err := l.takeSurvey(ctx, conn)
	if err != nil {
		return nil, err
	}
	all := l.problemsOf(s)
	if replication, refused := l.connectForLog(ctx, s.server); refused != nil {
		all = append(all, *refused)
	} else {
		disconnect(ctx, replication)
	}
	for _, t := range s.tables {
		if err := t.checkNames(); err != nil && t.oid != 0 {
			all = append(all, Problem{Cause: fmt.Sprintf("table %s: %v", t.identifier, err)})
		}
	}
	if s.freeSlots == 0 && len(s.slots) == 0 {
		all = append(all, noFreeSlot)
	}
	return append(all, l.adviceOn(s)...), nil
}

const andRestart = " -- and restart PostgreSQL"

var noFreeSlot = Problem{
	Cause: "all replication slots are taken. The source needs one, and a second while it copies a table again",
	Fix:   "ALTER SYSTEM SET max_replication_slots = 20;" + andRestart,
}

func (l *Log) problemsOf(s survey) (all problems) {
	all.addIf(s.isStandby, "the server is a standby: connect to the primary", "")
	all.addIf(s.walLevel != "logical", "wal_level is "+s.walLevel+", and must be logical",
		"ALTER SYSTEM SET wal_level = logical;"+andRestart)
	all.addIf(strings.Contains(s.synchronousStandbys, "*"),
		"synchronous_standby_names has *, so the source would count as a standby that commits wait for",
		"ALTER SYSTEM SET synchronous_standby_names = 'the_standbys, by_name'; SELECT pg_reload_conf();")
	for _, t := range s.tables {
		all = append(all, l.problemsOfTable(s.server, t)...)
	}
	if step := l.nextPublishStep(s); step != nil {
		all.addIf(!step.isAllowed, step.cause+". The source alters only a publication that has its default name, "+
			"and only if role "+s.role+" owns it and its tables", step.statement+";")
	}
	return all
}

func (l *Log) problemsOfTable(s server, t *table) (all problems) {
	if t.oid == 0 {
		all.addIf(true, fmt.Sprintf(`database %s has no table %s. Write its name as SQL does, as in public."Odd Name"`,
			s.database, quote.Text(t.Name)), "")
		return all
	}
	if !t.isTable {
		all.addIf(true, t.identifier+" is not a table, so the log has nothing of it: read it with a query", "")
		return all
	}
	all.addIf(!t.isLogged, t.identifier+" is unlogged", "ALTER TABLE "+t.identifier+" SET LOGGED;")
	all.addIf(len(t.key) == 0, t.identifier+" has no key for the log, and its own UPDATEs and DELETEs would fail if it "+
		"were published. It needs a primary key that is not deferrable, or a unique index as its replica identity, "+
		"and so does each partition", "ALTER TABLE "+t.identifier+" ADD PRIMARY KEY (its_key), REPLICA IDENTITY DEFAULT;")
	all.addIf(slices.ContainsFunc(t.key, func(c string) bool { return slices.Contains(t.generated, c) }),
		"the key of "+t.identifier+" has a generated column, which the log lacks", "")
	all.addIf(!t.mayUseSchema, "role "+s.role+" may not use schema "+t.namespace,
		"GRANT USAGE ON SCHEMA "+t.namespace+" TO "+s.role+";")
	all.addIf(slices.ContainsFunc(t.unreadable, func(c string) bool { return !t.Ignores(c) }),
		"role "+s.role+" may not read "+t.identifier, "GRANT SELECT ON "+t.identifier+" TO "+s.role+";")
	all.addIf(t.hidesRows, "row-level security would hide rows of "+t.identifier+" from its copy",
		"ALTER ROLE "+s.role+" BYPASSRLS;")
	name := identifier(l.config.Publication)
	all.addIf(t.isFiltered, "publication "+name+" leaves out rows or columns of "+t.identifier,
		fmt.Sprintf("ALTER PUBLICATION %[1]s DROP TABLE %[2]s; ALTER PUBLICATION %[1]s ADD TABLE ONLY %[2]s;",
			name, t.identifier))
	return all
}

func (l *Log) adviceOn(s survey) (all []Problem) {
	if s.keepsLogForEver {
		all = append(all, Problem{
			Cause: "while the source is stopped, its slot holds back the log with no limit, and can fill the disk",
			Fix:   "ALTER SYSTEM SET max_slot_wal_keep_size = '20GB'; SELECT pg_reload_conf();",
		})
	}
	for _, t := range s.tables {
		for _, column := range t.generated {
			all = append(all, Problem{Cause: fmt.Sprintf(
				"column %s of %s is generated, so the log lacks it and it is left out", identifier(column), t.identifier)})
		}
	}
	for _, name := range l.strays(s) {
		all = append(all, Problem{
			Cause: name + " is published and not followed. If it lost its key, its own UPDATEs would fail",
			Fix:   l.unpublishing(name) + ";",
		})
	}
	for _, slot := range s.slots {
		if !slot.isActive && len(s.slots) > 1 {
			all = append(all, Problem{Cause: fmt.Sprintf("slot %s is not in use. If its store is gone, remove it with "+
				"`scd source drop-slot %s --slot %[1]s`", slot.name, l.name)})
		}
	}
	for i := range all {
		all[i].IsAdvice = true
	}
	return all
}
