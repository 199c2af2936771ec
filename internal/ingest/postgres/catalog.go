package postgres

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"slices"

	"github.com/jackc/pgx/v5"

	"github.com/scd/scd/internal/quote"
)

// A table is a Table as the database's catalog describes it.
type table struct {
	*Table
	// oid is zero if there is no such table.
	oid uint32
	// identifier is its name with its schema's, quoted by the database.
	identifier, namespace            string
	isTable, isPartitioned, isLogged bool
	// key has the columns that tell its rows apart in the log. It is empty if it or a partition has none such.
	key []string
	// columns leaves out those that are generated, which the log does not have.
	columns, generated []string
	shape              shape

	mayUseSchema, isOwned, hidesRows bool
	unreadable                       []string // columns
	// isPublished is set if the publication has it, and isFiltered if not with all its rows and columns.
	isPublished, isFiltered bool
	// entry is the oid of its entry in the publication, if that lists it.
	entry uint32
}

// describeTable takes the name as $1, and the publication's as $2. A deferrable key is left out, because a statement
// may then give two rows one key for a moment. Catalog columns that old servers lack are read through JSON.
const describeTable = `
	WITH named AS (SELECT pg_catalog.parse_ident($1) AS parts)
	SELECT c.oid, format('%I.%I', n.nspname, c.relname), quote_ident(n.nspname),
		c.relkind IN ('r', 'p'), c.relkind = 'p', c.relpersistence = 'p',
		ARRAY(
			SELECT a.attname::text
			FROM pg_index i, unnest((i.indkey::int2[])[0:i.indnkeyatts - 1]) WITH ORDINALITY AS k (number, place),
				pg_attribute a
			WHERE i.indrelid = c.oid AND i.indimmediate AND i.indisvalid AND (a.attrelid, a.attnum) = (c.oid, k.number)
				AND CASE c.relreplident WHEN 'i' THEN i.indisreplident WHEN 'n' THEN false ELSE i.indisprimary END
				AND NOT EXISTS (
					SELECT FROM pg_partition_tree(c.oid) t JOIN pg_class p ON p.oid = t.relid
					WHERE t.isleaf AND p.relreplident NOT IN (c.relreplident, 'f')
						AND (p.relreplident, c.relreplident) <> ('d', 'f'))
			ORDER BY k.place),
		coalesce(a.columns, '{}'), coalesce(a.generated, '{}'), coalesce(a.unreadable, '{}'),
		md5(coalesce(a.definitions, '')), md5(coalesce(a.versions, '')), c.relfilenode,
		ARRAY(SELECT pg_relation_filenode(relid) FROM pg_partition_tree(c.oid) WHERE isleaf AND level > 0 ORDER BY 1),
		ARRAY(
			SELECT pg_relation_filenode(relid) FROM pg_partition_tree(c.oid)
			WHERE isleaf AND level > 0 AND pg_relation_size(relid) = 0),
		has_schema_privilege(n.oid, 'USAGE'), pg_has_role(c.relowner, 'USAGE'), row_security_active(c.oid),
		coalesce((
			SELECT r.oid FROM pg_publication_rel r JOIN pg_publication b ON b.oid = r.prpubid
			WHERE (b.pubname, r.prrelid) = ($2, c.oid)), 0),
		p.tablename IS NOT NULL,
		coalesce(to_jsonb(p) ->> 'rowfilter' IS NOT NULL OR NOT to_jsonb(p) -> 'attnames' @> to_jsonb(a.columns), false)
	FROM named, pg_class c
	JOIN pg_namespace n ON n.oid = c.relnamespace
	LEFT JOIN pg_publication_tables p ON (p.pubname, p.schemaname, p.tablename) = ($2, n.nspname, c.relname),
	LATERAL (
		SELECT array_agg(attname::text ORDER BY attnum) FILTER (WHERE attgenerated = '') AS columns,
			array_agg(attname::text) FILTER (WHERE attgenerated <> '') AS generated,
			array_agg(attname::text) FILTER (WHERE attgenerated = '' AND NOT has_column_privilege(c.oid, attnum, 'SELECT'))
				AS unreadable,
			string_agg(concat_ws(':', attnum, attname, atttypid, atttypmod, attgenerated, ARRAY(
				SELECT e.enumlabel FROM pg_type t JOIN pg_enum e ON e.enumtypid IN (t.oid, t.typbasetype, t.typelem)
				WHERE t.oid = atttypid ORDER BY e.oid)), ' ' ORDER BY attnum) AS definitions,
			string_agg(xmin::text, ' ' ORDER BY attnum) AS versions
		FROM pg_attribute WHERE attrelid = c.oid AND attnum > 0 AND NOT attisdropped) a
	WHERE c.relname = parts[cardinality(parts)]::name
		AND CASE cardinality(parts) WHEN 1 THEN pg_table_is_visible(c.oid) WHEN 2 THEN n.nspname = parts[1]::name END`

// describeTables returns the configured tables, in order.
func (l *Log) describeTables(ctx context.Context, conn *Conn) (tables []*table, _ error) {
	for i := range l.config.Tables {
		t := &table{Table: &l.config.Tables[i]}
		err := conn.QueryRow(ctx, describeTable, t.Name, l.config.Publication).Scan(
			&t.oid, &t.identifier, &t.namespace, &t.isTable, &t.isPartitioned, &t.isLogged, &t.key, &t.columns, &t.generated,
			&t.unreadable, &t.shape.Columns, &t.shape.Versions, &t.shape.File, &t.shape.Partitions, &t.shape.empty,
			&t.mayUseSchema, &t.isOwned, &t.hidesRows, &t.entry, &t.isPublished, &t.isFiltered)
		if err != nil && !errors.Is(err, pgx.ErrNoRows) && !hasCode(err, invalidParameter) { // as a name may be
			return nil, fmt.Errorf("table %s: %w", quote.Text(t.Name), err)
		}
		t.shape.Settings = fmt.Sprintf("%.8x", sha256.Sum256(fmt.Append(nil, t.Table.Table, t.key)))
		tables = append(tables, t)
	}
	return tables, nil
}

// A server is what the catalog says of the database, the role and the publication.
type server struct {
	version int
	// These are quoted by the database.
	role, database                        string
	walLevel, synchronousStandbys         string
	isStandby, mayCreate, keepsLogForEver bool
	freeSlots                             int
	publication                           struct {
		oid                              uint32 // is zero if there is none
		isOwned, hasAllChanges, isByRoot bool
		// version changes with its options. tables are those that it lists.
		version string
		tables  []string
	}
}

const describeServer = `
	SELECT current_setting('server_version_num')::int, quote_ident(current_user), quote_ident(current_database()),
		current_setting('wal_level'), current_setting('synchronous_standby_names'), pg_is_in_recovery(),
		has_database_privilege(current_database(), 'CREATE'),
		coalesce(current_setting('max_slot_wal_keep_size', true), '-1') = '-1',
		current_setting('max_replication_slots')::int - (SELECT count(*) FROM pg_replication_slots),
		coalesce(p.xmin::text, ''), ARRAY(
			SELECT format('%I.%I', n.nspname, c.relname)
			FROM pg_publication_rel r JOIN pg_class c ON c.oid = r.prrelid JOIN pg_namespace n ON n.oid = c.relnamespace
			WHERE r.prpubid = p.oid),
		coalesce(p.oid, 0), coalesce(pg_has_role(p.pubowner, 'USAGE'), false),
		coalesce(p.pubinsert AND p.pubupdate AND p.pubdelete AND (to_jsonb(p) ->> 'pubtruncate')::bool, false),
		coalesce((to_jsonb(p) ->> 'pubviaroot')::bool, false)
	FROM (SELECT) AS one LEFT JOIN pg_publication p ON p.pubname = $1`

func (l *Log) describeServer(ctx context.Context, conn *Conn) (s server, err error) {
	p := &s.publication
	err = conn.QueryRow(ctx, describeServer, l.config.Publication).Scan(
		&s.version, &s.role, &s.database, &s.walLevel, &s.synchronousStandbys, &s.isStandby, &s.mayCreate,
		&s.keepsLogForEver, &s.freeSlots, &p.version, &p.tables, &p.oid, &p.isOwned, &p.hasAllChanges, &p.isByRoot)
	return s, err
}

// checkNames refuses settings that name a column which the table lacks.
func (t *table) checkNames() error { return t.CheckNames(slices.Concat(t.columns, t.generated)) }

func identifier(name string) string { return pgx.Identifier{name}.Sanitize() }
