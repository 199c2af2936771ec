//go:build cgo

package query

import (
	"fmt"
	"strings"
	"sync"
	"testing"

	"github.com/scd/scd/engine"
	"github.com/scd/scd/engine/schema"
	"github.com/scd/scd/internal/testutil/slow"
	"github.com/scd/scd/query/internal/statement"
)

func TestTheThreeTables(t *testing.T) {
	t.Parallel()
	r := newRig(t, Options{})
	r.shops()
	r.define("visits", "id int", "shop int", "at timestamp")
	r.write("visits", "2025-06-01", []string{"1", "1", "2025-02-01"}, []string{"2", "1", "2025-05-01"})
	r.expect("SELECT id, state FROM shops ORDER BY id;  -- done", "1, CA; 3, NY")
	r.expect("SELECT id, state FROM Shops_As_Of('2025-02-01') ORDER BY id DESC", "3, NY; 2, TX; 1, TX")
	r.expect("SELECT state FROM shops_as_of('2025-03-01T01:00:00+02:00') WHERE id = 1", "TX")
	r.expect("SELECT state FROM shops_as_of(DATE '2025-03-01') WHERE id = 1", "CA")
	r.expect("SELECT count(*) FROM shops_as_of(NULL)", "0")
	r.expect("SELECT scd_valid_to, scd_is_current FROM shops_history WHERE id = 1 ORDER BY 1",
		"2025-03-01T00:00:00Z, false; null, true")
	r.expect("SELECT column_name FROM (DESCRIBE shops) LIMIT 3", "id; state; scd_version_id")
	r.expect("DESCRIBE shops", "id, BIGINT*")
	r.expect("SUMMARIZE shops", "id, BIGINT, 1, 3*")
	r.expect("show tables", "shops; shops_history; visits; visits_history")
	r.expect("FROM public.shops s SELECT count(*)", "2")
	r.expect(`SELECT public.shops.id FROM scd . /* the schema */ "public"."shops" ORDER BY 1`, "1; 3")
	r.expect("WITH shops AS (FROM shops WHERE id = 1) SELECT count(*) FROM shops", "1")
	r.expect("WITH shops AS (SELECT 1) SELECT 'é', count(*) FROM main.shops", "é, 2")
	r.expect("WITH RECURSIVE n(i) AS (SELECT 1 UNION SELECT i + 1 FROM n WHERE i < 3) FROM n", "1; 2; 3")
	r.expect("PIVOT shops ON state IN ('CA') USING count(*) GROUP BY id ORDER BY id", "1, 1; 3, 0")
	r.expect("SELECT tables.table_name FROM information_schema.tables LIMIT 1", "shops")
	r.expect("SELECT v.id, s.state FROM visits v, shops_as_of(v.at) s WHERE s.id = v.shop ORDER BY 1", "1, TX; 2, CA")
	r.expect("SELECT count(*) FROM visits, LATERAL (SELECT 1 FROM shops_as_of(scd_valid_from))", "4")
	r.expect("SELECT ';', $$;$$, E'\\';' /* ; /* ; */ ; */", ";, ;, ';")
	r.expect("SELECT count(*) FROM (SELECT '2025-02-01' AS state), shops_as_of(state)", "3")
	r.expect("SELECT count(*) FROM shops_as_of('infinity')", "2")
	r.expect("-- all\nSHOW /**/ TABLES", "shops; shops_history; visits; visits_history")
	r.expect("SELECT (SELECT main.j.a FROM (SELECT {'a': 1} j)) FROM (SELECT {'a': 2} j) AS main", "2")
	r.expect(`SELECT ['NaN', 'inf', '-inf']::DOUBLE[], ['a "NaN']`, `["NaN","Infinity","-Infinity"], ["a \"NaN"]`)
	r.expect("SELECT id FROM shops WHERE false", "")
	r.expect("SELECT nope FROM shops", `invalid_query: Binder Error: Referenced column "nope"*`)
	r.expect("SELECT 1\nFROM FROM", `invalid_query: syntax error at or near "FROM", in line 2`)
	r.expect("FROM stores", `dimension_not_found: there is no dimension "stores"`)
	r.expect("FROM other.shops", `invalid_query: there is no schema "other"`)
	r.expect("SELECT 1; SELECT 2", "invalid_query: a request takes one statement*")
	r.expect(" -- nothing", "invalid_query: a request takes one statement*")
	r.expect("SELECT 1 // 0", "invalid_query: *")
	r.expect("SELECT '"+strings.Repeat("x", statement.MaxBytes)+"'", "limit_exceeded: *")
	r.expectOf(Request{SQL: "SELECT state FROM shops ORDER BY id", AsOf: r.time("2025-02-01")}, "TX; TX; NY")
	r.expectOf(Request{SQL: "SELECT id FROM shops ORDER BY id DESC", MaxRows: 1}, "3; ...")
	r.expectOf(Request{SQL: "SELECT id FROM shops ORDER BY id", MaxRows: 2}, "1; 3")
	r.expectOf(Request{SQL: "FROM range(1000000000000)", MaxRows: 2}, "0; 1; ...")
}

func TestValuesKeepTheirDigits(t *testing.T) {
	t.Parallel()
	r := newRig(t, Options{})
	r.define("d", "id int", `a "b" c string`, "f float", "n decimal(38,2)", "s decimal(4,4)", "b bool", "day date",
		"at timestamp", "j json", "raw bytes")
	row := []string{
		"-9223372036854775808", "nul\x00 and 'é'", "NaN", strings.Repeat("9", 36) + ".01", "-0.0001", "true", "0001-01-01",
		"9999-12-31T23:59:59.999999Z", `{"a":[12345678901234567890.5,"<"]}`, "AP8=",
	}
	r.write("d", "0001-01-01", row)
	r.expect("SELECT * EXCLUDE (scd_version_id, scd_updated_at) FROM d",
		strings.Join(row, ", ")+", 0001-01-01T00:00:00Z, null")
	r.expect(`SELECT j->>'$.a[1]' FROM d`, "<")

	for expression, want := range map[string]string{
		"sum(9223372036854775807) FROM range(2)": "decimal(38,0) 18446744073709551614",
		"0.1::FLOAT":                             "float 0.1",
		"1.50":                                   "decimal(3,2) 1.5",
		"[1.50, NULL]":                           "json [1.5,null]",
		"{'b': 1, 'a': 'x'}":                     `json {"a":"x","b":1}`,
		"MAP {1: 2}":                             `json {"1":2}`,
		"INTERVAL 1 DAY":                         "string 1 day",
		"TIME '10:00'":                           "string 10:00:00",
		"TIMESTAMP '2025-01-01 10:00'":           "timestamp 2025-01-01T10:00:00Z",
		"date_trunc('month', TIMESTAMPTZ '1500-02-10')": "timestamp 1500-02-01T00:00:00Z",
		"NULL": "string null",
	} {
		must(t, r.Query(t.Context(), Request{SQL: "SELECT " + expression}, func(page *Page) error {
			if got := fmt.Sprint(page.Columns[0].Type, " ", page.Rows[0][0]); got != want {
				t.Errorf("%s gave %s, not %s", expression, got, want)
			}
			return nil
		}))
	}
	for _, expression := range []string{"'infinity'::DATE", "DATE '10000-01-01'", "'-infinity'::TIMESTAMP"} {
		r.expect("SELECT 1, "+expression, "invalid_query: Result Error: a value in column 2 is outside the years*")
	}
	r.expect("SELECT 170141183460469231731687303715884105727", "invalid_query: Result Error: a value in column 1 has*")
}

func TestParameters(t *testing.T) {
	t.Parallel()
	r := newRig(t, Options{})
	r.shops()
	number := func(s string) schema.Literal { return schema.Literal{Kind: schema.Decimal, Text: s} }
	r.expect("SELECT id FROM shops_as_of($1) WHERE state = $2 ORDER BY 1", "1; 2", text("2025-02-01"), text("TX"))
	r.expect("SELECT count(*) FROM shops WHERE state = ?", "0", text("' OR '' = '"))
	r.expect("SELECT id FROM shops WHERE id = ?", "", number("1.4"))
	r.expect("SELECT id FROM shops WHERE id = ?", "3", text("3"))
	r.expect("SELECT ? + 0.01, ?, ?, round(1.25, ?)", "12345678901234567890.11, 1e+300, null, 1.3",
		number("12345678901234567890.1"), number("1e300"), schema.Literal{}, schema.Literal{Kind: schema.Int, Int: 1})
	r.expect("SELECT ? * ?", "10000000000", number("100000"), number("100000"))

	// Text is read as the API reads it, and never rounded to the type beside it.
	r.define("p", "id int", "price decimal(12,2)", "day date", "raw bytes", "code string")
	r.write("p", "2025-01-01", []string{"2", "5.00", "2025-01-01", "AAH/", "1.50"})
	for condition, param := range map[string]string{
		"price > ?": "4.999", "id > ?": "1.5", "day < ?": "2025-01-01T12:00:00Z", "raw = ?": "AAH/", "code = ?": "1.50",
		"price BETWEEN ? AND 6 AND price <> 4.999": "4.999", "price NOT IN (?, 1)": "5.001",
	} {
		r.expect("SELECT id FROM p WHERE "+condition, "2", text(param))
	}
	r.expect("SELECT count(*) FROM p, shops_as_of($1) WHERE price > $2", "2", text("2025-06-01"), text("4.999"))
	r.expect("SELECT id FROM shops WHERE id IN (SELECT unnest($1::JSON::BIGINT[]))", "3",
		schema.Literal{Kind: schema.JSON, Text: "[2, 3]"})
	list := schema.Literal{Kind: schema.JSON, Text: ` ["1.50 and more"]`}
	for _, condition := range []string{"code IN $2", "code NOT IN ($2)", "len($2) > len($2::JSON::VARCHAR[])"} {
		r.expect("SELECT $1 FROM p WHERE "+condition, "invalid_query: parameter 2 is an array*", text("[1]"), list)
	}
	r.expect("SELECT count(*) FROM p WHERE code IN ?", "invalid_query: parameter 1 is an array*", list)
	r.expect("SELECT count(*) FROM p WHERE code IN ?::JSON::VARCHAR[]", "0", list)
	r.expect("SELECT id FROM shops ORDER BY 1 LIMIT $1", "1", number("1"))
	r.expect("SELECT $1", "invalid_query: the query has 1 parameters, and the request gives 0")
	r.expect("SELECT $name", "invalid_query: a parameter is $1*", text(""))

	d, err := r.Describe(t.Context(), Request{SQL: "SELECT id AS a, state AS a, $3 FROM shops_as_of($1) WHERE id = $2"},
		[]schema.Kind{schema.String, schema.Null, schema.Bool})
	must(t, err)
	if got := fmt.Sprintf("%v %v", d.Columns, d.Params); got != "[{a int} {a string} {$3 bool}] [timestamp int bool]" {
		t.Error(got)
	}
}

func TestSlowALargeResultComesInOrderAndInPages(t *testing.T) {
	slow.SkipUnlessAsked(t)
	t.Parallel()
	r := newRig(t, Options{MemoryBytes: 128 << 20})
	const count = 1_000_000
	next := int64(0)
	must(t, r.Query(t.Context(), Request{SQL: fmt.Sprintf("SELECT range, repeat('x', 200) FROM range(%d)", count)},
		func(page *Page) error {
			for _, row := range page.Rows {
				if row[0].Int() != next {
					return fmt.Errorf("row %d is %s", next, row[0])
				}
				next++
			}
			return nil
		}))
	if next != count {
		t.Fatal(next)
	}
}

func TestACopyFollowsChangesWithoutStartingAgain(t *testing.T) {
	t.Parallel()
	r := newRig(t, Options{})
	r.shops()
	r.expect("SELECT count(*) FROM shops", "2")
	first := r.copyOf("shops")
	late := r.write("shops", "2025-02-01", []string{"1", "WA"}, []string{"4", "WA"})
	r.expect("SELECT id, state FROM shops_as_of('2025-02-02') ORDER BY 1", "1, WA; 2, TX; 3, NY; 4, WA")
	r.expectOf(Request{SQL: "SELECT count(*) FROM shops_history", KnownAt: new(late.RecordedAt - 1)}, "4")
	_, err := r.engine.Revert(t.Context(), "shops", engine.Revert{Batch: late.Batch})
	must(t, err)
	r.erase("shops", "3")
	renamed := r.definition("shops", "id int", "region string")
	renamed.Columns[1].RenamedFrom = "state"
	_, err = r.engine.Apply(t.Context(), renamed, engine.ApplyOptions{})
	must(t, err)
	r.expect("SELECT id, region FROM shops_history ORDER BY id, scd_valid_from", "1, TX; 1, CA; 2, TX")
	if r.copyOf("shops") != first {
		t.Error("the dimension was copied again")
	}
	must(t, r.engine.Drop(t.Context(), "shops"))
	r.define("shops", "id string", "size int")
	r.write("shops", "2025-01-01", []string{"a", "1"})
	r.expect("SELECT id, size FROM shops", "a, 1")
}

// The writer keeps a at or one ahead of b, so a query that read them at two moments could find b ahead.
func TestSlowAQuerySeesItsDimensionsAtOneMoment(t *testing.T) {
	slow.SkipUnlessAsked(t)
	t.Parallel()
	r := newRig(t, Options{})
	r.define("a", "id int", "n int")
	r.define("b", "id int", "n int")
	write := func(n int) {
		for _, name := range []string{"a", "b"} {
			r.write(name, schema.Time(n).String(), []string{"1", fmt.Sprint(n)})
		}
	}
	write(0)
	var readers sync.WaitGroup
	for _, sql := range []string{"SELECT a.n - b.n IN (0, 1) FROM a, b", "SELECT n >= 0 FROM a", "SELECT n >= 0 FROM b"} {
		readers.Go(func() {
			for range 25 {
				r.expect(sql, "true")
			}
		})
	}
	done := make(chan struct{})
	go func() { readers.Wait(); close(done) }()
	for n := 1; ; n++ {
		select {
		case <-done:
			r.expect("SELECT n FROM b", fmt.Sprint(n-1))
			return
		default:
			write(n)
		}
	}
}

func TestATimeBehindTheHorizonIsRefused(t *testing.T) {
	t.Parallel()
	r := newRig(t, Options{})
	r.shops()
	d := r.definition("shops", "id int", "state string")
	d.Retain = "30d"
	_, err := r.engine.Apply(t.Context(), d, engine.ApplyOptions{AllowDrop: true})
	must(t, err)
	const refused = "behind_horizon: the time asked of dimension shops is behind the horizon*"
	r.expect("FROM shops_as_of('2025-02-01')", refused)
	r.expect("SELECT count(*) FROM shops_as_of($1) WHERE state = 'TX'", refused, text("2025-02-01"))
	r.expectOf(Request{SQL: "FROM shops", AsOf: r.time("2025-02-01")}, refused)
	r.expectOf(Request{SQL: "FROM shops", KnownAt: r.time("2025-02-01")}, "behind_horizon: known_at*")
	r.expect("FROM shops_as_of('2020-01-01') WHERE id = 77", refused)
	const times = " FROM (VALUES (TIMESTAMPTZ '2020-01-01'), (now())) t(m)"
	r.expect("SELECT (SELECT count(*) FROM shops_as_of(m))"+times, refused)
	r.expect("SELECT count(*)"+times+", shops_as_of(m) WHERE id = 77", refused)
	r.expect("SELECT id"+times+" LEFT JOIN shops_as_of(m) ON id = 1", refused)
	r.expect("SELECT count(*) FROM (SELECT now() AS m), shops_as_of(m) WHERE state = 'CA'", "1")
	r.expect("SELECT count(*) FROM shops_as_of(now())", "2")
}
