package statement

import (
	"regexp"
	"strings"

	"github.com/scd/scd/query/sqltext"
)

var (
	// unicodeSpace matches what DuckDB takes for a space outside quotes.
	unicodeSpace = regexp.MustCompile(`[\x{a0}\x{2000}-\x{200f}\x{202f}\x{205f}\x{2060}\x{3000}\x{feff}]`)
	word         = regexp.MustCompile(`\S+`)
	escape       = regexp.MustCompile(`(?s)\\.`)
)

// withPlainSpaces leaves DuckDB no Unicode space to replace, because its offsets would then be those of a shorter text.
// It also takes out comments and \', after which DuckDB mistakes what is quoted, and replaces spaces in strings.
func withPlainSpaces(text sqltext.Text) sqltext.Text {
	if !unicodeSpace.MatchString(text.SQL) {
		return text
	}
	var edits []sqltext.Edit
	start := 0
	for kind, token := range sqltext.Tokens(text.SQL) {
		plain := token
		switch {
		case kind == sqltext.Code:
			plain = unicodeSpace.ReplaceAllString(token, " ")
		case kind == sqltext.Space:
			plain = word.ReplaceAllString(token, " ")
		case token[0] == 'e' || token[0] == 'E':
			plain = escape.ReplaceAllStringFunc(token, func(pair string) string { return strings.Replace(pair, `\'`, "''", 1) })
		}
		if plain != token {
			edits = append(edits, sqltext.Edit{Start: start, End: start + len(token), With: plain})
		}
		start += len(token)
	}
	return text.Edited(edits...)
}
