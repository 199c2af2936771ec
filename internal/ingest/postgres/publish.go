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

// mayAlter is false for a publication with another name than the default, since others may read that.
func (l *Log) mayAlter(s server) bool {
	return s.publication.isOwned && l.config.Publication == namePrefix+l.name
}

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
			"ALTER PUBLICATION " + name + " SET " + publishOptions, l.mayAlter(s.server),
		}
	case len(missing) > 0:
		return &publishStep{
			"publication " + name + " lacks a table", "ALTER PUBLICATION " + name + " ADD TABLE " + list,
			l.mayAlter(s.server) && ownsMissing,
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

// strays returns the tables that the source's own publication lists, and that the source does not follow.
func (l *Log) strays(s survey) []string {
	if l.config.Publication != namePrefix+l.name {
		return nil
	}
	return slices.DeleteFunc(slices.Clone(s.publication.tables), func(name string) bool {
		return slices.ContainsFunc(s.tables, func(t *table) bool { return t.oid == 0 || t.identifier == name })
	})
}

func (l *Log) unpublishing(table string) string {
	return "ALTER PUBLICATION " + identifier(l.config.Publication) + " DROP TABLE ONLY " + table
}

// unpublish takes out the tables that have lost their keys, so that they can be updated. So it does with those that
// could lose them unnoticed, unless another store may follow those.
func (s *session) unpublish(ctx context.Context) error {
	if !s.mayAlter(s.survey.server) {
		return nil
	}
	var tables []string
	if !slices.ContainsFunc(s.survey.slots, func(other slot) bool { return other.name != s.slot }) {
		tables = s.strays(s.survey)
	}
	for _, t := range s.survey.tables {
		if t.entry != 0 && len(t.key) == 0 && !slices.Contains(tables, t.identifier) {
			tables = append(tables, t.identifier)
		}
	}
	for _, name := range tables {
		if err := alterPublication(ctx, s.conn, s.unpublishing(name)); err != nil {
			return err
		}
		s.log.WarnContext(ctx, "took a table out of the publication, since it has no key or is not followed", "table", name)
	}
	return nil
}
