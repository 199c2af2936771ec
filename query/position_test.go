//go:build cgo

package query

import (
	"strconv"
	"strings"
	"testing"

	"github.com/scd/scd/engine/schema"
	"github.com/scd/scd/query/sqltext"
)

// marked runs a statement that fails, and returns it with a ‸ at the error's position, if that has one.
func (r *rig) marked(request Request) (string, error) {
	err := r.Query(r.t.Context(), request, func(*Page) error { return nil })
	offset := sqltext.Offset(request.SQL, PositionOf(err))
	if offset < 0 {
		return request.SQL, err
	}
	return request.SQL[:offset] + "‸" + request.SQL[offset:], err
}

func TestAnErrorHasItsPositionOrNone(t *testing.T) {
	r := newRig(t, Options{})
	r.shops()
	for _, want := range []string{
		"SELECT 1 FROM ‸FROM",
		"SELECT 1 ‸+; -- the end",
		"SELECT ‸'never ends",
		"SELECT ‸nope FROM shops",
		"SELECT id FROM public.shops JOIN main.shops_history h ON ‸h.nope JOIN scd.public.shops s USING (id)",
		"SELECT ‸public.shops.nope FROM public.shops",
		"SELECT table_name FROM information_schema.tables WHERE ‸nope",
		"SELECT id, ‸nope(id) FROM shops_as_of('2025-02-01')",
		"SELECT ‸state, count(*) FROM shops",
		"SELECT ‸upper(id) FROM shops",
		"SELECT state‸::INT FROM shops",
		"SELECT ‸CAST(state AS INT) FROM shops",
		"SELECT ‸CAST(if(range < 300000, '1', 'late') AS INT) FROM range(400000)",
		"SELECT\u00a01,\u3000‸nope",
		"SELECT\u00a01\u3000FROM ‸FROM",
		"SELECT\u00a01\u3000FROM ‸public.nowhere",
		"SELECT /* it's \u00a0 */ 'a\u00a0b', e'\\'\u3000', $$\u00a0$$, -- \u00a0\n\u00a0‸nope",
		"SELECT id FROM shops, ‸nowhere",
		"SELECT id FROM shops, ‸public.nowhere_history",
		"WITH n AS (SELECT 1) FROM n, ‸public.n",
		"FROM shops, ‸nowhere_as_of('2025-02-01')",
		"FROM shops, ‸read_csv('x')",
		"FROM shops, ‸other.shops",
		"SELECT 1, ‸getvariable('x')",
		"DESCRIBE SELECT ‸nope FROM shops",
		`SELECT error('{"exception_type": "FATAL", "position": "4200"}') ` + strings.Repeat("\n", 200),
		"DROP TABLE shops",
		"SELECT 1; SELECT 2",
	} {
		for _, before := range []string{"", "; -- é 日本語 😀\r\n\t/* ü */\n"} {
			for _, request := range []Request{{}, {AsOf: r.time("2025-02-01"), KnownAt: r.time("2999-01-01"), MaxRows: 1e6}} {
				request.SQL = before + strings.Replace(want, "‸", "", 1)
				if got, err := r.marked(request); got != before+want || err == nil {
					t.Errorf("want %q, got %q: %v", before+want, got, err)
				}
			}
		}
	}
	const want = "SELECT 'é', $1 FROM shops WHERE id = $2 AND ‸nope"
	for _, param := range []string{"1", "2025-01-01"} {
		request := Request{SQL: strings.Replace(want, "‸", "", 1), Params: []schema.Literal{text(param), text("1")}}
		if got, err := r.marked(request); got != want {
			t.Errorf("got %q: %v", got, err)
		}
	}
}

func TestAUnicodeSpaceInAStringStays(t *testing.T) {
	newRig(t, Options{}).expect("SELECT\u00a0/* it's */ 'a\u00a0b' || e'\\'\u3000\\\\'", "a\u00a0b'\u3000\\")
}

func TestAnErrorInsideAMacroIsNotPlacedElsewhere(t *testing.T) {
	r := newRig(t, Options{})
	r.shops()
	comment := "/*" + strings.Repeat(" ", 20_000) + "*/ " // which any offset in a macro's own text would point into
	for _, sql := range []string{
		"FROM shops_as_of('no time')", "FROM shops s, shops_as_of(s.state)", "SELECT fdiv('a', state) FROM shops",
		"SELECT list_sum(1)", "SELECT format_type(state, 1) FROM shops",
	} {
		got, err := r.marked(Request{SQL: comment + sql})
		if err == nil || !strings.HasPrefix(got, comment) {
			t.Errorf("%s: %v, at %d", sql, err, PositionOf(err))
		}
	}
	longest, err := strconv.Atoi(r.unchecked("SELECT max(strlen(macro_definition))::VARCHAR FROM duckdb_functions()")[0])
	if err != nil || longest > builtInMacroBytes/2 { // its text as written also has white space
		t.Errorf("a macro of DuckDB's has %d bytes: %v", longest, err)
	}
}
