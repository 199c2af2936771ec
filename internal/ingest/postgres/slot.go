package postgres

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/jackc/pglogrepl"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/scd/scd/internal/quote"
)

// A slot is the database's record of how far the source has read. It keeps the log from there on.
type slot struct {
	name     string
	isActive bool
	// isUsable is false if the log that it needs has been removed, or if it is another database's.
	isUsable  bool
	confirmed pglogrepl.LSN
	heldBytes uint64
}

// slotName has a part of the store's identity, so that two stores with one config do not share a slot.
func (l *Log) slotName(store string) string {
	return fmt.Sprintf("%s%s_%.4x", namePrefix, l.name, sha256.Sum256([]byte(store)))
}

// listSlots returns the source's, of any store.
func (l *Log) listSlots(ctx context.Context, conn *Conn) ([]slot, error) {
	pattern := "^" + namePrefix + l.name + "_[0-9a-f]{8}$"
	found, _ := conn.Query(ctx, `
		SELECT slot_name, active,
			coalesce(database = current_database() AND restart_lsn IS NOT NULL AND wal_status <> 'lost'
				AND to_jsonb(s) ->> 'invalidation_reason' IS NULL, false),
			coalesce(confirmed_flush_lsn, '0/0')::text, coalesce(pg_current_wal_lsn() - restart_lsn, 0)::int8
		FROM pg_replication_slots s WHERE slot_name ~ $1 AND plugin = 'pgoutput' ORDER BY 1`, pattern)
	return pgx.CollectRows(found, func(row pgx.CollectableRow) (s slot, _ error) {
		var held int64
		err := row.Scan(&s.name, &s.isActive, &s.isUsable, &s.confirmed, &held)
		s.heldBytes = uint64(max(held, 0))
		return s, err
	})
}

// slotNamed returns nil if there is none.
func (s *survey) slotNamed(name string) *slot {
	if i := slices.IndexFunc(s.slots, func(s slot) bool { return s.name == name }); i >= 0 {
		return &s.slots[i]
	}
	return nil
}

// connectForLog explains a refusal.
func (l *Log) connectForLog(ctx context.Context, s server) (*pgconn.PgConn, *Problem) {
	conn, err := l.database.connectForLog(ctx)
	switch {
	case err == nil:
		return conn, nil
	case hasCode(err, insufficientPrivilege):
		return nil, &Problem{
			Cause: "role " + s.role + " may not read the log",
			Fix:   "ALTER ROLE " + s.role + " REPLICATION; -- or on Amazon RDS: GRANT rds_replication TO " + s.role + ";",
		}
	case hasCode(err, tooManyConnections) && strings.Contains(err.Error(), "max_wal_senders"):
		return nil, &Problem{
			Cause: "max_wal_senders leaves no connection for the source",
			Fix:   "ALTER SYSTEM SET max_wal_senders = 20;" + andRestart,
		}
	}
	return nil, &Problem{Cause: "the connection for the log has failed: " + err.Error()}
}

// A cut is a position in the log, and the name of a snapshot that has exactly the transactions that committed before
// it. The snapshot can be taken up until the next command on the connection that has made it.
type cut struct {
	position pglogrepl.LSN
	snapshot string
}

// createSlot waits for the transactions that are running to end.
func createSlot(ctx context.Context, conn *pgconn.PgConn, name string, isTemporary bool) (cut, error) {
	created, err := pglogrepl.CreateReplicationSlot(ctx, conn, identifier(name), "pgoutput",
		pglogrepl.CreateReplicationSlotOptions{
			Temporary: isTemporary, Mode: pglogrepl.LogicalReplication, SnapshotAction: "EXPORT_SNAPSHOT",
		})
	if hasCode(err, limitExceeded) {
		return cut{}, problems{noFreeSlot}.err()
	} else if err != nil {
		return cut{}, fmt.Errorf("create slot %s: %w", name, err)
	}
	position, err := pglogrepl.ParseLSN(created.ConsistentPoint)
	return cut{position, created.SnapshotName}, err
}

func dropSlot(ctx context.Context, conn *Conn, name string) error {
	_, err := conn.Exec(ctx, "SELECT pg_drop_replication_slot($1)", name)
	if hasCode(err, objectInUse) {
		return fmt.Errorf("slot %s is in use: first stop the server that has this source", name)
	}
	return err
}

// DropSlot removes the source's slot, or the named one of several. With the last it removes the publication too, if
// that has the name that scd gives it, and the role owns it. It returns what it has removed.
func (l *Log) DropSlot(ctx context.Context, name string) (dropped []string, _ error) {
	conn, err := l.database.Connect(ctx)
	if err != nil {
		return nil, err
	}
	defer conn.Close(ctx)
	s, errServer := l.describeServer(ctx, conn)
	slots, errSlots := l.listSlots(ctx, conn)
	if err := errors.Join(errServer, errSlots); err != nil {
		return nil, err
	}
	var names []string
	for _, slot := range slots {
		names = append(names, slot.name)
	}
	switch {
	case name != "" && !slices.Contains(names, name):
		return nil, fmt.Errorf("source %s has no slot %s: its slots are %v", l.name, quote.Text(name), names)
	case name == "" && len(names) > 1:
		return nil, fmt.Errorf("source %s has a slot for each of several stores, %v: choose one with --slot", l.name, names)
	case len(names) == 1:
		name = names[0]
	}
	if name != "" {
		if err := dropSlot(ctx, conn, name); err != nil {
			return nil, err
		}
		dropped = append(dropped, "slot "+name)
	}
	if len(names) > 1 || !l.mayAlter(s) {
		return dropped, nil
	}
	if err := alterPublication(ctx, conn, "DROP PUBLICATION "+identifier(l.config.Publication)); err != nil {
		return dropped, err
	}
	return append(dropped, "publication "+l.config.Publication), nil
}
