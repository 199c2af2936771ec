package postgres

import (
	"regexp"
	"strings"

	"github.com/jeroenrinzema/psql-wire/codes"

	"github.com/scd/scd/query/sqltext"
)

// rules turn what only PostgreSQL takes into DuckDB's dialect, in this order. DuckDB would refuse all that they match,
// but for a bytea in hex, which it would misread.
var rules = []struct {
	pattern *regexp.Regexp
	with    func(groups []string) string
}{
	{code(`\boperator *\( *pg_catalog *\. *([^\w ()'"]+) *\)`), func(g []string) string { return " " + g[1] + " " }},
	{code(`\bcollate +(?:pg_catalog\.)?(default\b|"_+")`), func(g []string) string {
		if strings.EqualFold(unquote(g[1]), "default") {
			return ""
		}
		return g[0]
	}},
	{code(`\binformation_schema\.(_pg_expandarray)`), func(g []string) string { return g[1] }},
	{code(`\b(?:pg_catalog\.)?json_build_object *\(`), func([]string) string { return "json_object(" }},
	{code(operand + ` *:: *` + castType), func(g []string) string { return cast(g[0], g[1], g[2]) }},
	{code(`\bcast *\( *` + operand + ` +as +` + castType + ` *\)`), func(g []string) string {
		return cast(g[0], g[1], g[2])
	}},
	{code(`:: *(?:pg_catalog\.)?(?:name|reg(?:class|namespace|proc|type))\b`), func([]string) string { return "::TEXT" }},
	{code(`\bas +regclass *\)`), func([]string) string { return "AS TEXT)" }},
	// An array of numbers or plain words, as in = ANY('{r,v}').
	{code(`(\b(?:any|all) *\( *|\bpol\.polroles = )('_*')`), func(g []string) string {
		items := plainArray.FindStringSubmatch(g[2])
		if items == nil || strings.Contains(strings.ToLower(items[1]), "null") {
			return g[0]
		} else if strings.Trim(items[1], "0123456789,-") == "" {
			return g[1] + "[" + items[1] + "]"
		}
		return g[1] + "['" + strings.ReplaceAll(items[1], ",", "','") + "']"
	}},
}

const (
	// operand is a string, a parameter, a number or a dotted name.
	operand  = `('_*'|[\w$."]+)`
	castType = `(?:pg_catalog\.)?(bytea|regclass|regproc|regtype)\b`
)

var (
	plainArray    = regexp.MustCompile(`^'\{((?:-?\d+(?:,-?\d+)*)?|[a-zA-Z_]\w*(?:,[a-zA-Z_]\w*)*)\}'$`)
	stringAndCast = code(`('_*')( *::| +as +text\b| +as +varchar\b)?`)
	hexBytes      = regexp.MustCompile(`^'\\x((?:[[:xdigit:]]{2})*)'$`)
)

func code(pattern string) *regexp.Regexp { return regexp.MustCompile("(?i)" + pattern) }

// cast returns what stands for the text of a cast of a value to a type.
func cast(text, value, to string) string {
	isText := value[0] == '\'' || value[0] == '$'
	to = strings.ToLower(to)
	switch {
	case to == "bytea":
		if digits := hexBytes.FindStringSubmatch(value); digits != nil {
			return " from_hex('" + digits[1] + "')"
		}
	case to == "regproc":
		return strings.Replace(value, "'pg_catalog.", "'", 1)
	case isText:
		return " to_" + to + "(" + value + ")"
	case to == "regclass":
		return "scd_table_name(" + value + ")"
	default:
		return "format_type(" + value + ", NULL)"
	}
	return text
}

// replace is Regexp.ReplaceAllStringFunc for SQL. The pattern sees a comment as spaces, and the inside of a string or
// a quoted name as underscores, so it matches only code. with is given the text of the match and of its groups.
func replace(text sqltext.Text, pattern *regexp.Regexp, with func(groups []string) string) sqltext.Text {
	return text.Edited(editsOf(text.SQL, mask(text.SQL), pattern, with)...)
}

func mask(sql string) string {
	var masked strings.Builder
	for kind, token := range sqltext.Tokens(sql) {
		switch kind {
		case sqltext.Space:
			token = strings.Repeat(" ", len(token))
		case sqltext.Quoted:
			quote := "'"
			if token[0] == '"' {
				quote = `"`
			}
			token = quote + strings.Repeat("_", len(token)-2) + quote
		case sqltext.Code:
		}
		masked.WriteString(token)
	}
	return masked.String()
}

func editsOf(sql, masked string, pattern *regexp.Regexp, with func(groups []string) string) (edits []sqltext.Edit) {
	for _, match := range pattern.FindAllStringSubmatchIndex(masked, -1) {
		groups := make([]string, len(match)/2)
		for i := range groups {
			groups[i] = sql[max(match[2*i], 0):max(match[2*i+1], 0)]
		}
		if text := with(groups); text != groups[0] {
			edits = append(edits, sqltext.Edit{Start: match[0], End: match[1], With: text})
		}
	}
	return edits
}

// rewrite applies the rules. It refuses a string in hex without a cast, which DuckDB would misread if it needed bytes.
// The query engine checks the result as any query.
func rewrite(text sqltext.Text) (_ sqltext.Text, err error) {
	masked := mask(text.SQL)
	for _, rule := range rules {
		if edits := editsOf(text.SQL, masked, rule.pattern, rule.with); edits != nil {
			text = text.Edited(edits...)
			masked = mask(text.SQL)
		}
	}
	editsOf(text.SQL, masked, stringAndCast, func(g []string) string {
		if g[2] == "" && len(g[1]) > len(`'\x00'`) && hexBytes.MatchString(g[1]) {
			err = fail(codes.IndeterminateDatatype, `add ::bytea or ::text to a string such as '\x0102'`)
		}
		return g[0]
	})
	return text, err
}
