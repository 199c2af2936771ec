//go:build cgo

package snowflaketest

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
	"unicode/utf8"
)

var (
	tokenPattern = regexp.MustCompile(
		`(?s)--[^\n]*|"(?:[^"]|"")*"|'(?:[^'\\]|\\.|'')*'|[A-Za-z_][A-Za-z0-9_$]*|\d+|[<>]=|\S`)
	wordPattern = regexp.MustCompile(`^[A-Za-z_]`)
	caseMarks   = regexp.MustCompile(`[a-z^]`)
	escapes     = regexp.MustCompile(`(?s)\\(.)|'(')`)

	reserved = strings.Fields(`ALL ALTER AND ANY AS BETWEEN BY CHECK COLUMN CONNECT CREATE CURRENT DELETE DISTINCT DROP
		ELSE EXISTS FOLLOWING FOR FROM GRANT GROUP HAVING ILIKE IN INCREMENT INSERT INTERSECT INTO IS LIKE MINUS NOT NULL OF
		ON OR ORDER QUALIFY REGEXP REVOKE RLIKE ROW ROWS SAMPLE SELECT SET SOME START TABLE TABLESAMPLE THEN TO TRIGGER
		UNION UNIQUE UPDATE VALUES WHENEVER WHERE WITH`)
)

// A parser checks a statement against the part of Snowflake's grammar that the stand-in
// knows, and writes it out for DuckDB. It panics with a refusal.
type parser struct {
	tokens []string
	out    []string
	binds  int
}

type refusal struct{ error }

func refuse(format string, args ...any) { panic(refusal{fmt.Errorf(format, args...)}) }

func newParser(statement string) *parser {
	if len(statement) > 1<<20 {
		refuse("the statement is over 1 MB")
	}
	p := &parser{tokens: tokenPattern.FindAllString(statement, -1)}
	p.tokens = slices.DeleteFunc(p.tokens, func(token string) bool { return strings.HasPrefix(token, "--") })
	for i, token := range p.tokens {
		if wordPattern.MatchString(token) {
			p.tokens[i] = strings.ToUpper(token)
		}
	}
	return p
}

func (p *parser) sql() string { return strings.Join(p.out, " ") }

func (p *parser) emit(text string) { p.out = append(p.out, text) }

func (p *parser) peek() string {
	if len(p.tokens) == 0 {
		return "<EOF>"
	}
	return p.tokens[0]
}

func (p *parser) unexpected() { refuse("SQL compilation error: syntax error, unexpected %s", p.peek()) }

func (p *parser) take() string {
	if len(p.tokens) == 0 {
		p.unexpected()
	}
	token := p.tokens[0]
	p.tokens = p.tokens[1:]
	return token
}

// skip consumes the words of phrase if they come next.
func (p *parser) skip(phrase string) bool {
	words := strings.Fields(phrase)
	found := len(p.tokens) >= len(words) && slices.Equal(p.tokens[:len(words)], words)
	if found {
		p.tokens = p.tokens[len(words):]
	}
	return found
}

// accept is skip, and also writes the phrase out.
func (p *parser) accept(phrase string) bool {
	found := p.skip(phrase)
	if found {
		p.emit(phrase)
	}
	return found
}

func (p *parser) expect(phrase string) {
	if !p.accept(phrase) {
		p.unexpected()
	}
}

func (p *parser) end() {
	if len(p.tokens) > 0 {
		p.unexpected()
	}
}

func (p *parser) list(item func()) {
	for item(); p.accept(","); {
		item()
	}
}

// name reads an identifier. DuckDB ignores case even in quotes, so lower case is marked.
func (p *parser) name() string {
	name := p.peek()
	switch {
	case len(name) > 2 && name[0] == '"':
		name = strings.ReplaceAll(name[1:len(name)-1], `""`, `"`)
	case !wordPattern.MatchString(name) || slices.Contains(reserved, name):
		p.unexpected()
	}
	p.take()
	if utf8.RuneCountInString(name) > 255 {
		refuse("the identifier is over 255 characters")
	}
	p.emit(`"` + strings.ReplaceAll(caseMarks.ReplaceAllString(name, "^$0"), `"`, `""`) + `"`)
	return name
}

func (p *parser) text() string {
	if token := p.peek(); len(token) < 2 || token[0] != '\'' {
		p.unexpected()
	}
	token := p.take()
	return escapes.ReplaceAllString(token[1:len(token)-1], "$1$2")
}

func quoted(text string) string { return "'" + strings.ReplaceAll(text, "'", "''") + "'" }

func (p *parser) expression() {
	for p.comparison(); p.accept("AND") || p.accept("OR"); {
		p.comparison()
	}
}

func (p *parser) comparison() {
	p.accept("NOT")
	p.operand()
	switch {
	case p.accept("IS NULL"), p.accept("IS NOT NULL"):
	case p.accept("="), p.accept(">="), p.accept("<="), p.accept("<"), p.accept(">"), p.accept("IS DISTINCT FROM"),
		p.accept("IS NOT DISTINCT FROM"):
		p.operand()
	case p.accept("IN ( SELECT"):
		p.selectRest()
		p.expect(")")
	case p.accept("IN ("):
		p.list(p.operand)
		p.expect(")")
	}
}

func (p *parser) operand() {
	switch token := p.peek(); {
	case p.accept("( SELECT"):
		p.selectRest()
		p.expect(")")
	case p.accept("COUNT ( * )"):
	case p.accept("CASE"):
		p.caseRest()
	case p.accept("("), p.accept("COUNT ( DISTINCT"):
		p.expression()
		p.expect(")")
	case len(p.tokens) > 1 && p.tokens[1] == "(" && wordPattern.MatchString(token):
		p.call()
	case p.accept("?"):
		p.binds++
	case p.accept("TRUE"), p.accept("FALSE"), p.accept("NULL"):
	case token[0] == '\'':
		p.emit(quoted(p.text()))
	case token[0] >= '0' && token[0] <= '9':
		p.emit(p.take())
	default:
		p.name()
		if p.accept(".") {
			p.name()
		}
	}
}

func (p *parser) caseRest() {
	for p.accept("WHEN") {
		p.expression()
		p.expect("THEN")
		p.expression()
	}
	p.expect("ELSE")
	p.expression()
	p.expect("END")
}

func (p *parser) alias() {
	if p.accept("AS") {
		p.name()
	}
}

func (p *parser) where() {
	if p.accept("WHERE") {
		p.expression()
	}
}

func (p *parser) source() {
	switch {
	case p.accept("( SELECT"):
		p.selectRest()
		p.expect(")")
	case p.skip("INFORMATION_SCHEMA . COLUMNS"):
		p.emit("standin.columns")
	default:
		p.name()
	}
	p.alias()
}

func (p *parser) selectRest() {
	if !p.accept("*") {
		p.list(func() { p.expression(); p.alias() })
	}
	if p.accept("FROM") {
		for p.source(); p.accept("JOIN") || p.accept("LEFT JOIN"); p.expression() {
			p.source()
			p.expect("ON")
		}
	}
	p.where()
	if p.accept("GROUP BY") {
		p.list(p.expression)
		if p.accept("HAVING") {
			p.expression()
		}
	}
	if p.accept("ORDER BY") {
		p.list(p.expression)
	}
	if p.accept("LIMIT") {
		p.operand()
	}
}

func (p *parser) insertRest() {
	p.name()
	p.expect("(")
	p.list(func() { p.name() })
	p.expect(") SELECT")
	p.selectRest()
}

func (p *parser) assignments() {
	p.expect("SET")
	p.list(func() { p.name(); p.expect("="); p.expression() })
}

func (p *parser) condition() {
	if p.accept("AND") {
		p.expression()
	}
	p.expect("THEN")
}

func (p *parser) mergeRest() {
	p.name()
	p.alias()
	p.expect("USING")
	p.source()
	p.expect("ON")
	p.expression()
	for more := true; more; more = p.peek() == "WHEN" {
		if p.accept("WHEN MATCHED") {
			p.condition()
			if !p.accept("DELETE") {
				p.expect("UPDATE")
				p.assignments()
			}
			continue
		}
		p.expect("WHEN NOT MATCHED")
		p.condition()
		p.expect("INSERT (")
		p.list(func() { p.name() })
		p.expect(") VALUES (")
		p.list(p.expression)
		p.expect(")")
	}
}

// options reads NAME = VALUE pairs into a map, where those of FILE_FORMAT get a prefix and a
// list of strings is joined by commas.
func (p *parser) options(prefix string, into map[string]string) map[string]string {
	for len(p.tokens) > 0 && p.peek() != ")" {
		name := prefix + p.take()
		p.expect("=")
		if !p.skip("(") {
			into[name] = p.take()
			continue
		}
		var items []string
		if name == "FILE_FORMAT" {
			p.options(name+".", into)
		} else {
			into[name] = ""
			if p.peek() != ")" {
				p.list(func() { items = append(items, p.text()) })
				into[name] = strings.Join(items, ",")
			}
		}
		p.expect(")")
	}
	return into
}
