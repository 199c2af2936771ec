package output

import (
	"strings"
	"testing"
)

func TestTheCaretIsUnderItsCharacter(t *testing.T) {
	long := strings.Repeat("x", 60)
	for text, want := range map[string]string{
		"a\r\n\tb ‸c\r\nd":            "line 2:  b c\n           ^",
		"日本 e\u0301 \x1b ‸c":          "line 1: 日本 e\u0301 \\x1b c\n                    ^",
		"a‸":                          "line 1: a\n         ^",
		"a" + long + "‸" + long + "b": "line 1: ..." + long + long + "...\n" + strings.Repeat(" ", 71) + "^",
	} {
		before, after, _ := strings.Cut(text, "‸")
		if got := Caret(before+after, len(before)); got != want {
			t.Errorf("got\n%s\nwant\n%s", got, want)
		}
	}
}
