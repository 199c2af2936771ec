package postgres

import (
	"context"
	"fmt"
	"slices"
	"strings"
)

// A publishStep is a statement that the publication needs.
type publishStep struct {
	cause, statement string
	isAllowed        bool
}

// publishOptions make a partitioned table one table in the log.
const publishOptions = "(publish = 'insert, update, delete, truncate', publish_via_partition_root = true)"

// nextPublishStep returns nil if the tables are published. It never adds a table that has no key.
func (l *Log) nextPublishStep(s survey) *publishStep {
	name, p := identifier(l.config.Publication), s.publication
	var missing []string
	ownsMissing := true
	for _, t := range s.tables {
		if t.isTable && len(t.key) > 0 && !t.isPublished && !slices.Contains(missing, "ONLY "+t.identifier) {
			missing, ownsMissing = append(missing, "ONLY "+t.identifier), ownsMissing && t.isOwned
		}
	}
	list := strings.Join(missing, ", ")
	switch {
	case p.oid == 0 && len(missing) == 0:
		return nil
	case p.oid == 0:
		return &publishStep{
			"there is no publication " + name, "CREATE PUBLICATION " + name + " FOR TABLE " + list + " WITH " + publishOptions,
			s.mayCreate && ownsMissing,
		}
	case !p.hasAllChanges || (!p.isByRoot && len(missing) > 0):
		// A partitioned table may turn out to be published once that is done, so the next survey decides the rest.
		return &publishStep{
			"publication " + name + " leaves out some changes, or has partitions in place of their tables",
			"ALTER PUBLICATION " + name + " SET " + publishOptions, p.isOwned,
		}
	case len(missing) > 0:
		return &publishStep{
			"publication " + name + " lacks a table", "ALTER PUBLICATION " + name + " ADD TABLE " + list,
			p.isOwned && ownsMissing,
		}
	}
	return nil
}

// alterPublication gives up rather than queue for a table's lock, where other sessions would queue behind it.
func alterPublication(ctx context.Context, conn *Conn, statement string) error {
	if _, err := conn.PgConn().Exec(ctx, "SET LOCAL lock_timeout = '2s'; "+statement).ReadAll(); err != nil {
		return fmt.Errorf("%s: %w", statement, err)
	}
	return nil
}

// unpublishKeyless takes out of the publication the tables that have lost their keys, so that they can be updated.
func (l *Log) unpublishKeyless(ctx context.Context, conn *Conn, s survey) error {
	for _, t := range s.tables {
		if t.entry != 0 && len(t.key) == 0 && s.publication.isOwned {
			statement := "ALTER PUBLICATION " + identifier(l.config.Publication) + " DROP TABLE ONLY " + t.identifier
			if err := alterPublication(ctx, conn, statement); err != nil {
				return err
			}
			l.log.WarnContext(ctx, "a table has lost its key, and has been taken out of the publication", "table", t.identifier)
		}
	}
	return nil
}
