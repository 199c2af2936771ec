package sqltext

import (
	"slices"
	"strings"
	"testing"
)

func TestSplit(t *testing.T) {
	for sql, want := range map[string][]string{
		" ; -- only a comment":          nil,
		"a; b;":                         {"a", " b"},
		`'x'';' ";""" E'\';'; b`:        {`'x'';' ";""" E'\';'`, " b"},
		`'\'; b`:                        {`'\'`, " b"},
		`date'\'; b`:                    {`date'\'`, " b"},
		"$t$ $$ ; $t$ $1; a$$; b":       {"$t$ $$ ; $t$ $1", " a$$", " b"},
		"a /* ; /* ; */ ; */ -- ;\n; b": {"a /* ; /* ; */ ; */ -- ;\n", " b"},
		"a 'never ends; b":              {"a 'never ends; b"},
		"/* never ends; b":              {"/* never ends; b"},
	} {
		var got []string
		for _, text := range Split(sql) {
			got = append(got, text.SQL)
		}
		if !slices.Equal(got, want) {
			t.Errorf("%s gave %q", sql, got)
		}
	}
}

func FuzzTokens(f *testing.F) {
	f.Add("SELECT E'\\'', $a$é$a$ /*/ */ \"\xff")
	f.Fuzz(func(t *testing.T, sql string) {
		var all strings.Builder
		for _, token := range Tokens(sql) {
			if token == "" {
				t.Fatal("an empty token")
			}
			all.WriteString(token)
		}
		if all.String() != sql {
			t.Fatalf("the tokens make %q", all.String())
		}
	})
}
