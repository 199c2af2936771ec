package sqltext

import (
	"slices"
	"strings"
	"unicode/utf8"
)

// A Text is SQL that edits have made from what a caller wrote. It traces the place of an error back through them.
//
// An offset counts bytes from 0. A position counts code points from 1, as PostgreSQL does, and 0 stands for none.
type Text struct {
	SQL      string
	original string
	// rounds has the edits of each call of Edited.
	rounds [][]Edit
}

// An Edit replaces the bytes from Start up to End.
type Edit struct {
	Start, End int
	With       string
}

// Edited returns the text after some edits, which are in order and do not overlap.
func (t Text) Edited(edits ...Edit) Text {
	if len(edits) == 0 {
		return t
	}
	var sql strings.Builder
	done := 0
	for _, e := range edits {
		sql.WriteString(t.SQL[done:e.Start])
		sql.WriteString(e.With)
		done = e.End
	}
	sql.WriteString(t.SQL[done:])
	return Text{sql.String(), t.original, append(slices.Clip(t.rounds), edits)}
}

// Position returns the position in the caller's text of an offset in SQL. The start of a replacement stands for the
// start of what it replaced. Anything else that an edit has added has no position.
func (t Text) Position(offset int) int {
	if offset < 0 || offset > len(t.SQL) {
		return 0
	}
	for _, edits := range slices.Backward(t.rounds) {
		for _, e := range edits { // offset is as it would be without the edits before e
			if offset < e.Start || (offset == e.Start && e.With != "" && e.End > e.Start) {
				break
			} else if offset < e.Start+len(e.With) {
				return 0
			}
			offset += e.End - e.Start - len(e.With)
		}
	}
	return 1 + utf8.RuneCountInString(t.original[:offset])
}

// Offset returns the offset of a position in a text, or -1 if there is none. The end of the text has a position too.
func Offset(sql string, position int) int {
	for offset := range sql + " " {
		position--
		if position == 0 {
			return offset
		}
	}
	return -1
}

// Split returns the statements between semicolons. It leaves out those with only white space and comments.
func Split(sql string) (statements []Text) {
	start, end, hasCode := 0, 0, false
	add := func() {
		if hasCode {
			statements = append(statements, Text{sql[start:end], sql, [][]Edit{{{End: start}}}})
		}
	}
	for kind, token := range Tokens(sql) {
		if token == ";" {
			add()
			start, hasCode = end+1, false
		} else if kind != Space {
			hasCode = true
		}
		end += len(token)
	}
	add()
	return statements
}
