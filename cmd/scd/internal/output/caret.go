package output

import (
	"fmt"
	"strings"
	"unicode"

	"golang.org/x/text/width"
)

// Caret returns the line of a text that has a byte's offset, and under it a line that points to that byte.
func Caret(text string, offset int) string {
	const shown = 60 // characters on each side
	start := strings.LastIndexByte(text[:offset], '\n') + 1
	rest, _, _ := strings.Cut(text[offset:], "\n")
	before, after := []rune(text[start:offset]), []rune(strings.TrimSuffix(rest, "\r"))
	if len(before) > shown {
		before = append([]rune("..."), before[len(before)-shown:]...)
	}
	if len(after) > shown {
		after = append(after[:shown], []rune("...")...)
	}
	printable := func(part []rune) string { return Message(strings.ReplaceAll(string(part), "\t", " ")) }
	left := fmt.Sprintf("line %d: %s", 1+strings.Count(text[:start], "\n"), printable(before))
	return left + printable(after) + "\n" + strings.Repeat(" ", columnsOf(left)) + "^"
}

// columnsOf returns how many of a terminal's columns a text takes.
func columnsOf(text string) (columns int) {
	for _, r := range text {
		if kind := width.LookupRune(r).Kind(); kind == width.EastAsianWide || kind == width.EastAsianFullwidth {
			columns += 2
		} else if !unicode.In(r, unicode.Mn, unicode.Me) {
			columns++
		}
	}
	return columns
}
