package snowflake

import (
	"fmt"
	"slices"
	"strings"

	"github.com/scd/scd/engine"
	"github.com/scd/scd/engine/schema"
	"github.com/scd/scd/replicate/internal/columnar"
)

// Names are the only text of a user's in any statement, and they are always quoted.
// Our own start with an underscore, which a dimension's cannot.
const (
	checkpoints = `"_SCD_CHECKPOINTS"`
	incoming    = `"_SCD_INCOMING"`
	stage       = `_SCD_STAGE`

	// An inherited collation would make keys that differ in case equal.
	noCollation = ` DEFAULT_DDL_COLLATION = ''`

	createCheckpoints = `CREATE TABLE IF NOT EXISTS ` + checkpoints +
		` ("DIMENSION" VARCHAR NOT NULL, "STORE" VARCHAR NOT NULL, "CURSOR" VARCHAR NOT NULL, "FENCE" VARCHAR NOT NULL, "OWNERS" VARCHAR NOT NULL)` + noCollation
	readCheckpoint = `SELECT "STORE", "CURSOR", "FENCE", "OWNERS" FROM ` + checkpoints + ` WHERE "DIMENSION" = ?`
	// claimCheckpoint takes the fence, unless the row has changed since we read it.
	claimCheckpoint = `MERGE INTO ` + checkpoints + ` AS "T"` +
		` USING (SELECT ? AS "DIMENSION", ? AS "STORE", ? AS "CURSOR", ? AS "FENCE", ? AS "OWNERS", ? AS "OLD_CURSOR", ? AS "OLD_FENCE") AS "S"` +
		` ON "T"."DIMENSION" = "S"."DIMENSION"` +
		` WHEN MATCHED AND "T"."CURSOR" = "S"."OLD_CURSOR" AND "T"."FENCE" = "S"."OLD_FENCE"` +
		` THEN UPDATE SET "CURSOR" = "S"."CURSOR", "FENCE" = "S"."FENCE", "OWNERS" = "S"."OWNERS"` +
		` WHEN NOT MATCHED THEN INSERT ("DIMENSION", "STORE", "CURSOR", "FENCE", "OWNERS")` +
		` VALUES ("S"."DIMENSION", "S"."STORE", "S"."CURSOR", "S"."FENCE", "S"."OWNERS")`
	recordOwners   = `UPDATE ` + checkpoints + ` SET "OWNERS" = ? WHERE "DIMENSION" = ? AND "FENCE" = ?`
	moveCheckpoint = `UPDATE ` + checkpoints + ` SET "CURSOR" = ? WHERE "DIMENSION" = ? AND "CURSOR" = ? AND "FENCE" = ?`

	readColumns = `SELECT "COLUMN_NAME", "DATA_TYPE", "NUMERIC_PRECISION", "NUMERIC_SCALE" FROM INFORMATION_SCHEMA.COLUMNS` +
		` WHERE "TABLE_SCHEMA" = CURRENT_SCHEMA() AND "TABLE_NAME" = ?`

	createStage = `CREATE TEMPORARY STAGE ` + stage
)

func identifier(name string) string { return `"` + strings.ReplaceAll(name, `"`, `""`) + `"` }

func literal(text string) string {
	return "'" + strings.NewReplacer(`\`, `\\`, `'`, `\'`).Replace(text) + "'"
}

func put(path string) string {
	return "PUT " + literal("file://"+path) + " @" + stage + " AUTO_COMPRESS = FALSE"
}

// copyInto spells out every option whose default would alter a value: without them,
// timestamps are read as plain numbers, bytes as text, and the text \N as null.
func copyInto(files []string) string {
	return "COPY INTO " + incoming + " FROM @" + stage + " FILES = (" + join(files, ", ", literal) + ")" +
		" FILE_FORMAT = (TYPE = PARQUET USE_LOGICAL_TYPE = TRUE BINARY_AS_TEXT = FALSE USE_VECTORIZED_SCANNER = TRUE NULL_IF = ())" +
		" MATCH_BY_COLUMN_NAME = CASE_SENSITIVE ON_ERROR = ABORT_STATEMENT PURGE = TRUE"
}

func join[T any](items []T, separator string, text func(T) string) string {
	texts := make([]string, len(items))
	for i, item := range items {
		texts[i] = text(item)
	}
	return strings.Join(texts, separator)
}

// typeName spells a type as INFORMATION_SCHEMA does, which DDL accepts too.
func typeName(t schema.Type) string {
	switch t.Kind {
	case schema.Int:
		return "NUMBER(19,0)"
	case schema.Decimal:
		return fmt.Sprintf("NUMBER(%d,%d)", t.Precision, t.Scale)
	default:
		return map[schema.Kind]string{
			schema.String: "TEXT", schema.Float: "FLOAT", schema.Bool: "BOOLEAN", schema.Date: "DATE",
			schema.Timestamp: "TIMESTAMP_NTZ", schema.JSON: "VARIANT", schema.Bytes: "BINARY",
		}[t.Kind]
	}
}

// A column is one of a dimension's history table, and its twin in the incoming table.
type column struct {
	name   string // as INFORMATION_SCHEMA has it
	typ    schema.Type
	staged string // by position, so that COPY never has to match a user's name
	inKey  bool
	// identity outlasts a rename. See owners.
	identity string
}

// of returns the column in the table with this alias. Those of the incoming table start with S.
func (c column) of(alias string) string {
	if alias[0] == 'S' {
		return identifier(alias) + "." + identifier(c.staged)
	}
	return identifier(alias) + "." + identifier(c.name)
}

// value is what the column gets from the incoming row S. COPY leaves JSON as text.
func (c column) value() string {
	if c.typ.Kind == schema.JSON {
		return "PARSE_JSON(" + c.of("S") + ")"
	}
	return c.of("S")
}

type table struct {
	name    string
	columns []column
}

func (t table) create() string {
	return "CREATE TABLE IF NOT EXISTS " + identifier(t.name) + " (" +
		join(t.columns, ", ", func(c column) string { return identifier(c.name) + " " + typeName(c.typ) }) + ")" + noCollation
}

// A layout is a dimension's tables, and the statements that merge into them.
//
// The incoming table has a row for each shipped version. Each key also has exactly one row
// with SINCE set: its last version's, or a row with only the key if it has none. An erased key
// has a row with only the id of one of its versions.
type layout struct {
	current, history                table
	key                             []column
	versionID, validFrom, isCurrent column
}

const (
	since = "SINCE"
	// maxScale is Snowflake's. A decimal with a larger one goes as text, to stay exact.
	maxScale = 37
)

func layoutOf(cut *engine.Cut) *layout {
	s := cut.Schema
	name := strings.ToUpper(s.Name)
	l := &layout{history: table{name: name + strings.ToUpper(schema.HistorySuffix)}}
	for i, c := range columnar.HistoryColumns(s) {
		if c.Type.Scale > maxScale {
			c.Type = schema.Type{Kind: schema.String}
		}
		col := column{name: schema.WarehouseName(c.Name), typ: c.Type, staged: fmt.Sprint("C", i), identity: c.Name}
		if i < len(s.Fields) {
			col.inKey, col.identity = s.Fields[i].Source == schema.FromKey, cut.Dimension+"/"+s.Fields[i].Identity()
		}
		l.history.columns = append(l.history.columns, col)
		switch {
		case col.inKey:
			l.key = append(l.key, col)
		case c.Name == schema.MetaVersionID:
			l.versionID = col
		case c.Name == schema.MetaValidFrom:
			l.validFrom = col
		case c.Name == schema.MetaIsCurrent:
			l.isCurrent = col
		}
	}
	l.current = table{name, l.history.columns[:len(l.history.columns)-columnar.HistoryOnly]}
	return l
}

func (l *layout) stagedColumns() (columns []columnar.Column) {
	for _, c := range l.history.columns {
		if c.typ.Kind == schema.JSON {
			c.typ.Kind = schema.String
		}
		columns = append(columns, columnar.Column{Name: c.staged, Type: c.typ})
	}
	return append(columns, columnar.Column{Name: since, Type: schema.Type{Kind: schema.Timestamp}})
}

func (l *layout) createIncoming() string {
	return "CREATE TEMPORARY TABLE " + incoming + " (" +
		join(l.stagedColumns(), ", ", func(c columnar.Column) string { return identifier(c.Name) + " " + typeName(c.Type) }) + ")" + noCollation
}

// merges returns the statements that take both tables to what the incoming table says.
// Versions are matched by key and start, because imported ids need not be unique.
func (l *layout) merges(full bool) []string {
	version := slices.Concat(l.key, []column{l.validFrom})
	var statements []string
	if full {
		statements = append(statements, deleteMissing(l.history, version, ""), deleteMissing(l.current, l.key, ""))
	} else {
		affected := ` JOIN ` + incoming + ` AS "SK" ON ` + equal(l.key, "H", "SK") + ` AND ` + l.validFrom.of("H") + ` >= "SK".` + identifier(since)
		statements = append(statements, deleteMissing(l.history, version, affected))
	}
	return append(statements,
		merge(l.history, version, l.validFrom.of("S"), ""),
		merge(l.current, l.key, `"S".`+identifier(since), l.isCurrent.of("S")),
	)
}

// erasures returns the statements that remove the erased keys, which only the history can still name.
func (l *layout) erasures() (statements []string) {
	for _, t := range []table{l.current, l.history} {
		statements = append(statements, `DELETE FROM `+identifier(t.name)+` AS "T" USING (SELECT `+
			join(l.key, ", ", func(c column) string { return c.of("H") })+` FROM `+identifier(l.history.name)+` AS "H"`+
			` JOIN `+incoming+` AS "S" ON `+equal([]column{l.versionID}, "H", "S")+` WHERE `+l.key[0].of("S")+` IS NULL) AS "G"`+
			` WHERE `+equal(l.key, "T", "G"))
	}
	return statements
}

func equal(columns []column, a, b string) string {
	return join(columns, " AND ", func(c column) string { return c.of(a) + " = " + c.of(b) })
}

// deleteMissing removes the rows, among those that a join selects, that have no incoming row.
func deleteMissing(t table, identity []column, selecting string) string {
	return `DELETE FROM ` + identifier(t.name) + ` AS "T" USING (SELECT ` + join(identity, ", ", func(c column) string { return c.of("H") }) +
		` FROM ` + identifier(t.name) + ` AS "H"` + selecting +
		` LEFT JOIN ` + incoming + ` AS "S" ON ` + equal(identity, "H", "S") + ` WHERE ` + identity[0].of("S") + ` IS NULL) AS "G"` +
		` WHERE ` + equal(identity, "T", "G")
}

// merge writes the incoming rows that have a value in the column marked, leaving alone the
// rows that do not differ. If belongs is set, a row for which it is false is deleted instead.
func merge(t table, identity []column, marked, belongs string) string {
	var others []column
	for _, c := range t.columns {
		if !c.inKey {
			others = append(others, c)
		}
	}
	var deletes, inserts string
	if belongs != "" {
		deletes, inserts = ` WHEN MATCHED AND NOT `+belongs+` THEN DELETE`, ` AND `+belongs
	}
	return `MERGE INTO ` + identifier(t.name) + ` AS "T" USING (SELECT * FROM ` + incoming + ` AS "S" WHERE ` + marked + ` IS NOT NULL) AS "S"` +
		` ON ` + equal(identity, "T", "S") + deletes +
		` WHEN MATCHED AND (` + join(others, " OR ", func(c column) string { return c.of("T") + " IS DISTINCT FROM " + c.value() }) + `)` +
		` THEN UPDATE SET ` + join(others, ", ", func(c column) string { return identifier(c.name) + " = " + c.value() }) +
		` WHEN NOT MATCHED` + inserts + ` THEN INSERT (` + join(t.columns, ", ", func(c column) string { return identifier(c.name) }) + `)` +
		` VALUES (` + join(t.columns, ", ", column.value) + `)`
}
