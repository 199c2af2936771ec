// Package sqltext writes names and strings into SQL, tells code from strings and comments in it, and edits it.
package sqltext

import (
	"iter"
	"regexp"
	"strings"
)

// Name returns a quoted identifier.
func Name(name string) string { return `"` + strings.ReplaceAll(name, `"`, `""`) + `"` }

// String returns a string literal.
func String(text string) string { return "'" + strings.ReplaceAll(text, "'", "''") + "'" }

// A Kind is a kind of Token.
type Kind int

// The values of Kind.
const (
	// Code is a word, a number, or one character of punctuation.
	Code Kind = iota
	// Quoted is a string, or an identifier in double quotes.
	Quoted
	// Space is white space or a comment.
	Space
)

var (
	quoted = regexp.MustCompile(`^(?s:[eE]'(?:[^'\\]|\\.|'')*'|'(?:[^']|'')*'|"(?:[^"]|"")*")`)
	space  = regexp.MustCompile(`^(?:\s+|--[^\r\n]*)`)
	dollar = regexp.MustCompile(`^\$(?:[\pL_][\pL\d_]*)?\$`)
	code   = regexp.MustCompile(`^(?s:[\pL\d_][\pL\d_$]*|['"].*|.)`)
)

// Tokens yields all of the text, in order. A quote or a comment that never ends is Code, so that a parser reports it.
func Tokens(sql string) iter.Seq2[Kind, string] {
	return func(yield func(Kind, string) bool) {
		for rest := sql; rest != ""; {
			kind, length := nextToken(rest)
			if !yield(kind, rest[:length]) {
				return
			}
			rest = rest[length:]
		}
	}
}

func nextToken(sql string) (kind Kind, length int) {
	if strings.HasPrefix(sql, "/*") {
		return blockComment(sql)
	}
	if tag := dollar.FindString(sql); tag != "" {
		if end := strings.Index(sql[len(tag):], tag); end >= 0 {
			return Quoted, end + 2*len(tag)
		}
		return Code, len(sql)
	}
	if token := space.FindString(sql); token != "" {
		return Space, len(token)
	}
	if token := quoted.FindString(sql); token != "" {
		return Quoted, len(token)
	}
	return Code, len(code.FindString(sql))
}

// blockComment counts the depth, because these comments nest.
func blockComment(sql string) (kind Kind, length int) {
	for depth, i := 0, 0; i+1 < len(sql); i++ {
		switch sql[i : i+2] {
		case "/*":
			depth, i = depth+1, i+1
		case "*/":
			depth, i = depth-1, i+1
		}
		if depth == 0 {
			return Space, i + 1
		}
	}
	return Code, len(sql)
}
