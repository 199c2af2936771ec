// Package statement checks that a text is one query that only reads, and lists the names that it uses.
package statement

import (
	"cmp"
	"encoding/json"
	"slices"
	"strconv"
	"strings"

	"github.com/scd/scd/engine/refusal"
	"github.com/scd/scd/engine/schema"
	"github.com/scd/scd/internal/quote"
	"github.com/scd/scd/query/internal/duck"
	"github.com/scd/scd/query/sqltext"
)

// MaxBytes bounds the text of a query.
const MaxBytes = 256 << 10

// InformationSchema starts the names that a Statement gives to the tables of that schema.
const InformationSchema = "information_schema"

// Invalid returns the refusal of a query.
func Invalid(format string, args ...any) error {
	return refusal.New(refusal.InvalidQuery, format, args...)
}

// A Statement is a query that only reads, with the names that it uses. Names are in lower case.
// Queries share one, so it is never modified after Parse.
type Statement struct {
	sqltext.Text
	Params                 int
	Tables, TableFunctions map[string]Name
	CTEs, Functions        map[string]bool
	// macros are as for Parse.
	macros map[string]string
	// edits take the schemas out of the text. Every name that a query may use is a temporary one.
	edits []edit
	// aliases has those of the sources.
	aliases map[string]bool
	// uncast has, by its number, the offset of a use of each parameter that is not cast there.
	uncast map[int]int
}

// A Name is a use of a table or a table function: the first with a schema, or else the first of all.
type Name struct {
	// IsQualified means that the name must be in scope. A bare name may be that of a common table expression instead.
	IsQualified bool
	start       int
}

// An edit replaces the first parts of the dotted name at an offset.
type edit struct {
	start, parts int
	text         string
	// schema is set for a column such as public.customers.id. That may also be a field of a column of a source named
	// public, and is then left as it is.
	schema string
}

func isShowTables(sql string) bool {
	var words []string
	for kind, token := range sqltext.Tokens(sql) {
		if kind != sqltext.Space {
			words = append(words, Lower(token))
		}
		if len(words) > 3 {
			break
		}
	}
	text := strings.Join(words, " ")
	return text == "show tables" || text == "show all tables"
}

// Parse refuses all but one query. The text that it returns is the very text whose tree it has checked.
// A hidden function passes if its name is among macros, which the caller must then define in its place.
func Parse(conn *duck.Conn, sql string, macros map[string]string) (*Statement, error) {
	if len(sql) > MaxBytes {
		return nil, refusal.New(refusal.LimitExceeded, "the query is longer than the limit of %d KiB", MaxBytes>>10)
	}
	if strings.Contains(sql, "\x00") {
		return nil, Invalid("the query has a NUL character")
	}
	statements := sqltext.Split(sql)
	if len(statements) != 1 {
		return nil, Invalid("a request takes one statement, and this one has %d", len(statements))
	}
	text := withPlainSpaces(statements[0])
	if isShowTables(text.SQL) {
		const tables = "SELECT table_name AS name FROM information_schema.tables ORDER BY 1"
		text = text.Edited(sqltext.Edit{End: len(text.SQL), With: tables})
	}
	s, err := parseOnce(conn, text, macros, false)
	if err != nil || len(s.edits) == 0 {
		return s, err
	}
	return parseOnce(conn, s.edited(), macros, true)
}

func parseOnce(conn *duck.Conn, text sqltext.Text, macros map[string]string, edited bool) (*Statement, error) {
	sql, err := schema.Type{Kind: schema.String}.Parse(schema.Literal{Kind: schema.String, Text: text.SQL})
	if err != nil {
		return nil, Invalid("the query %v", err)
	}
	const serialize = "SELECT json_serialize_sql($1::VARCHAR, skip_null := true, skip_empty := true)::VARCHAR"
	trees, err := conn.Texts(1, serialize, sql)
	if duck.ClassOf(err)+" Error: " == duck.BadValue {
		return nil, refusal.New(refusal.LimitExceeded, "the query has too many parts: pass a long list as a parameter")
	} else if err != nil {
		return nil, err
	}
	if strings.HasPrefix(trees[0], `{"error":true`) {
		return nil, parseError(text, trees[0])
	}
	s := &Statement{
		Text: text, Tables: map[string]Name{}, CTEs: map[string]bool{}, macros: macros,
		TableFunctions: map[string]Name{}, Functions: map[string]bool{}, aliases: map[string]bool{},
		uncast: map[int]int{},
	}
	count := 0
	err = walk(trees[0], func(n *node) error {
		if n.under == "statements" {
			count++
		}
		if err := s.add(n, edited); err != nil {
			return At(s.Position(n.start), err)
		}
		return nil
	})
	if err == nil && count != 1 {
		err = Invalid("a request takes one statement, and this one has %d", count)
	}
	return s, err
}

// CheckParams refuses values that do not suit the statement. To DuckDB an array is only its JSON text, in which
// `name IN $1` would find every name that is a part of that text.
func (s *Statement) CheckParams(params []schema.Value) error {
	if len(params) != s.Params {
		return Invalid("the query has %d parameters, and the request gives %d", s.Params, len(params))
	}
	for i, p := range params {
		if start, found := s.uncast[i+1]; found && p.Kind() == schema.JSON && strings.HasPrefix(p.Text(), "[") {
			return At(s.Position(start), Invalid(
				"parameter %d is an array, and needs a cast: $%[1]d::JSON::VARCHAR[] is a list of strings", i+1))
		}
	}
	return nil
}

var errNotAQuery = Invalid("only a query can run here: SELECT, DESCRIBE, SUMMARIZE, SHOW TABLES, " +
	"or PIVOT with its values listed by IN")

func parseError(text sqltext.Text, report string) error {
	var failure struct {
		Type     string `json:"error_type"`
		Message  string `json:"error_message"`
		Position string
	}
	if err := json.Unmarshal([]byte(report), &failure); err != nil {
		return err
	}
	if strings.HasPrefix(failure.Message, "Only SELECT") {
		return errNotAQuery
	}
	message := strings.ToValidUTF8(failure.Message[:min(len(failure.Message), 500)], "")
	offset, err := strconv.Atoi(failure.Position)
	if err != nil {
		return Invalid("%s", message)
	}
	line := 1 + strings.Count(text.SQL[:min(offset, len(text.SQL))], "\n")
	return At(text.Position(offset), Invalid("%s, in line %d", message, line))
}

var (
	// A common table expression can also be an INSERT, UPDATE, DELETE or COPY, which have other kinds.
	queryKinds = []string{"SELECT_NODE", "SET_OPERATION_NODE", "RECURSIVE_CTE_NODE", "CTE_NODE"}
	// These sources name no table themselves.
	plainSources = []string{"SUBQUERY", "JOIN", "EXPRESSION_LIST", "EMPTY", "PIVOT"}
	// These members hold a source, or the same members of other nodes hold a query or an expression.
	sourceMembers = []string{"from_table", "left", "right", "source"}
)

// add checks a node, and notes its name. In a text that has been edited, a qualified table is a temporary one.
func (s *Statement) add(n *node, edited bool) error {
	for i, part := range n.path {
		n.path[i] = Lower(part)
	}
	if n.class == "" && n.alias != "" {
		s.aliases[Lower(n.alias)] = true
	}
	switch {
	case n.class == "PARAMETER":
		if number, err := strconv.Atoi(n.key); err == nil && n.under != "child" { // which is what a cast holds
			s.uncast[number] = n.start
		}
	case n.class != "":
		return s.addExpression(n, edited)
	case strings.HasSuffix(n.kind, "_NODE"):
		if !slices.Contains(queryKinds, n.kind) {
			return errNotAQuery
		}
	case n.kind == "BASE_TABLE" || n.kind == "TABLE_FUNCTION":
		return s.addSource(n, edited)
	case n.kind == "SHOW_REF" && n.hasQuery:
	case slices.Contains(sourceMembers, n.under) && !slices.Contains(plainSources, n.kind):
		return errNotAQuery
	case n.under == "map":
		s.CTEs[Lower(n.key)] = true
	case n.under == "named_param_map":
		position, err := strconv.Atoi(n.key)
		if err != nil {
			return Invalid("a parameter is $1, $2 and so on, or ?, but has no name such as %s", quote.Text(n.key))
		}
		s.Params = max(s.Params, position)
	}
	return nil
}

func (s *Statement) addSource(n *node, edited bool) error {
	if len(n.path) == 0 {
		return errNotAQuery
	}
	name, qualifiers := n.path[len(n.path)-1], n.path[:len(n.path)-1]
	schemaName, known := schemaOf(qualifiers)
	switch {
	case len(qualifiers) == 0, edited && slices.Equal(qualifiers, []string{"temp", "main"}):
	case edited || !known || n.start < 0:
		return Invalid("there is no schema %s", quote.Text(strings.Join(qualifiers, ".")))
	case n.kind == "TABLE_FUNCTION":
		s.edits = append(s.edits, edit{n.start, len(n.path), sqltext.Name(name), ""})
	case schemaName == InformationSchema:
		text := "temp.main." + sqltext.Name(InformationSchema+"."+name)
		if n.alias == "" {
			text += " AS " + sqltext.Name(name)
		}
		s.edits = append(s.edits, edit{n.start, len(n.path), text, ""})
	default:
		s.edits = append(s.edits, edit{n.start, len(n.path), "temp.main." + sqltext.Name(name), ""})
	}
	names, use := s.Tables, Name{len(qualifiers) > 0, n.start}
	if n.kind == "TABLE_FUNCTION" {
		names = s.TableFunctions
	}
	if first, seen := names[name]; !seen || (use.IsQualified && !first.IsQualified) {
		names[name] = use
	}
	return nil
}

func (s *Statement) addExpression(n *node, edited bool) error {
	if len(n.path) == 0 || n.under == "function" { // addSource checks a table function
		return nil
	}
	name, qualifiers := n.path[len(n.path)-1], n.path[:len(n.path)-1]
	switch n.class {
	case "COLUMN_REF": // as in public.customers.id
		if _, known := schemaOf(n.path[:max(len(n.path)-2, 0)]); known && !edited && n.start >= 0 {
			s.edits = append(s.edits, edit{n.start, len(n.path) - 1, sqltext.Name(n.path[len(n.path)-2]), n.path[0]})
		}
	case "FUNCTION", "WINDOW", "TYPE":
		if slices.Equal(qualifiers, []string{"pg_catalog"}) && !edited && n.start >= 0 {
			s.edits, qualifiers = append(s.edits, edit{n.start, 2, sqltext.Name(name), ""}), nil
		}
		_, isOurs := s.macros[name]
		if n.class != "TYPE" && IsHidden(name) && (!isOurs || len(qualifiers) > 0) {
			return Invalid("function %s is not available here", quote.Text(name))
		}
		s.Functions[name] = true
	}
	return nil
}

// schemaOf returns the schema that some qualifiers name, if a query may use it. The database is named scd.
func schemaOf(qualifiers []string) (name string, known bool) {
	if len(qualifiers) == 2 && qualifiers[0] == "scd" {
		qualifiers = qualifiers[1:]
	}
	if len(qualifiers) != 1 {
		return "", false
	}
	return qualifiers[0], slices.Contains([]string{"public", "main", "pg_catalog", InformationSchema}, qualifiers[0])
}

// edited returns the text with the edits made.
func (s *Statement) edited() sqltext.Text {
	slices.SortFunc(s.edits, func(a, b edit) int { return cmp.Compare(a.start, b.start) })
	var edits []sqltext.Edit
	done := 0
	for _, e := range s.edits {
		_, isTable := s.Tables[e.schema]
		isRepeat := e.start < done || e.start > len(s.SQL) // the parser has copied a node
		if isRepeat || (e.schema != "" && (isTable || s.aliases[e.schema])) {
			continue
		}
		done = e.start
		left := 2*e.parts - 1 // with the dots
		for kind, token := range sqltext.Tokens(s.SQL[e.start:]) {
			done += len(token)
			if kind != sqltext.Space {
				left--
			}
			if left == 0 {
				break
			}
		}
		edits = append(edits, sqltext.Edit{Start: e.start, End: done, With: e.text})
	}
	return s.Edited(edits...)
}

// Lower folds case as DuckDB does, which is only in ASCII.
func Lower(name string) string {
	return strings.Map(func(r rune) rune {
		if 'A' <= r && r <= 'Z' {
			return r + 'a' - 'A'
		}
		return r
	}, name)
}
