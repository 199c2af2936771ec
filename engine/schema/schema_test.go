package schema

import (
	"cmp"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
)

func text(s string) Literal    { return Literal{Kind: String, Text: s} }
func numeral(s string) Literal { return Literal{Kind: Decimal, Text: s} }
func jsonOf(s string) Literal  { return Literal{Kind: JSON, Text: s} }

func mustType(t *testing.T, name string) Type {
	t.Helper()
	parsed, err := ParseType(name)
	if err != nil {
		t.Fatal(err)
	}
	return parsed
}

func TestParse(t *testing.T) {
	for _, c := range []struct {
		typ  string
		in   Literal
		want string // the value, or after "!" a part of the error
	}{
		{"string", text(""), ""},
		{"string", text(strings.Repeat("é", 100)), strings.Repeat("é", 100)},
		{"string", numeral("7879"), "!not of type string"},
		{"string", text("\xff"), "!UTF-8"},
		{"string", text(strings.Repeat("x", 8<<20+1)), "!limit of 8 MiB"},
		{"int", text("9007199254740993"), "9007199254740993"},
		{"int", numeral("-9223372036854775808"), "-9223372036854775808"},
		{"int", numeral("9223372036854775808"), "!64 bits"},
		{"int", numeral("1e400000000"), "!64 bits"},
		{"int", numeral("1.50e2"), "150"},
		{"int", numeral("1.5"), "!whole number"},
		{"int", text(""), "!not of type int"},
		{"int", text("0x10"), "!not of type int"},
		{"int", Literal{Kind: Bool, Int: 1}, "!not of type int"},
		{"float", numeral("0.1"), "0.1"},
		{"float", numeral("0.10000000000000001"), "0.1"},
		{"float", numeral("-0.0"), "0"},
		{"float", numeral("4.9e-324"), "5e-324"},
		{"float", Literal{Kind: Int, Int: 9007199254740993}, "!rounded"},
		{"float", numeral("1e400"), "!rounded"},
		{"float", numeral("1e-400"), "!rounded"},
		{"float", text("-Infinity"), "-Inf"},
		{"float", text("0x1p2"), "!not of type float"},
		{"float", Literal{Kind: Float, Float: math.Float64frombits(0x7ff8000000000abc)}, "NaN"},
		{"decimal(4,2)", numeral("-019.900"), "-19.9"},
		{"decimal(4,2)", numeral("5e-2"), "0.05"},
		{"decimal(2,2)", numeral("0"), "0"},
		{"decimal(4,2)", Literal{Kind: Float, Float: 19.9}, "19.9"},
		{"decimal(4,2)", numeral("0.001"), "!after the point"},
		{"decimal(4,2)", numeral("100"), "!before the point"},
		{"decimal(38)", text(strings.Repeat("9", 38)), strings.Repeat("9", 38)},
		{"decimal(4,2)", text("NaN"), "!not of type decimal(4,2)"},
		{"bool", text("TRUE"), "true"},
		{"bool", Literal{Kind: Bool}, "false"},
		{"bool", Literal{Kind: Int, Int: 1}, "!not of type bool"},
		{"date", text("0001-01-01"), "0001-01-01"},
		{"date", text("1969-12-31"), "1969-12-31"},
		{"date", text("2023-02-29"), "!not a date"},
		{"date", text("2023-02-01T10:00:00Z"), "!time of day"},
		{"date", text("2023-02-01T19:00:00-05:00"), "!time of day"},
		{"date", text("2023-02-01T00:00:00Z"), "2023-02-01"},
		{"timestamp", text("9999-12-31T23:59:59.999999999Z"), "9999-12-31T23:59:59.999999Z"},
		{"timestamp", text("1969-12-31t23:59:59.9999999z"), "1969-12-31T23:59:59.999999Z"},
		{"timestamp", text("2024-01-01 01:00:00+02:00"), "2023-12-31T23:00:00Z"},
		{"timestamp", text("0001-01-01T00:00:00+01:00"), "!years 1 to 9999"},
		{"timestamp", text("2024-01-01T00:00:00"), "!with a zone"},
		{"json", jsonOf(` {"b": [1.50, 1E2, -0], "a": {"\u0079": null, "x": "<"}} `),
			`{"a":{"x":"<","y":null},"b":[1.5,100,0]}`},
		{"json", jsonOf(`[12345678901234567890.123456789, 1e400]`), `[12345678901234567890.123456789,1e400]`},
		{"json", text(`{"a":1}`), `"{\"a\":1}"`},
		{"json", jsonOf(`null`), "null"},
		{"json", jsonOf(`{"a":1,"a":2}`), "!repeats a member"},
		{"json", jsonOf(`[1] 2`), "!not valid JSON"},
		{"json", jsonOf(`[1`), "!not valid JSON"},
		{"json", jsonOf(strings.Repeat("[", 201) + strings.Repeat("]", 201)), "!nested deeper"},
		{"bytes", text("AP8"), "AP8="},
		{"bytes", text("-_8="), "+/8="},
		{"bytes", Literal{Kind: Bytes, Text: "\x00\xff"}, "AP8="},
		{"bytes", text("no!"), "!base64"},
	} {
		value, err := mustType(t, c.typ).Parse(c.in)
		fault, refused := strings.CutPrefix(c.want, "!")
		if refused != (err != nil) || (refused && !strings.Contains(err.Error(), fault)) ||
			(!refused && value.String() != c.want) {
			t.Errorf("%s of %s: got %.60s, %v; want %s", c.typ, c.in, value, err, c.want)
		}
	}
}

func TestKeysSortAndComeBack(t *testing.T) {
	for typ, ascending := range map[string][]string{
		"string":        {"", "\x00", "\x00\x01", "A", "a", "a\x00", "a\x00\x01b", "aa", "é"},
		"bytes":         {"", "AA==", "AP8=", "AP8B", "/w=="},
		"int":           {"-9223372036854775808", "-1", "0", "2", "10", "9223372036854775807"},
		"decimal(38,2)": {"-" + strings.Repeat("9", 36), "-0.01", "0", "0.5", "100", strings.Repeat("9", 36) + ".99"},
		"date":          {"0001-01-01", "1969-12-31", "9999-12-31"},
		"timestamp":     {"0001-01-01", "1970-01-01T00:00:00.000001Z"},
		"bool":          {"false", "true"},
	} {
		column := mustType(t, typ)
		s, err := Define(Definition{
			Name: "d", Key: []string{"b", "a"}, Columns: []Column{{Name: "a", Type: column}, {Name: "b", Type: column}},
		})
		if err != nil {
			t.Fatal(err)
		}
		var previous Key
		for _, first := range ascending {
			for _, second := range ascending {
				a, _ := column.Parse(text(first))
				b, _ := column.Parse(text(second))
				key, _ := s.EncodeKey([]Value{a, b})
				parts, err := s.DecodeKey(nil, key)
				if err != nil || key <= previous || !slices.Equal(parts, []Value{a, b}) {
					t.Errorf("%s: key of %q, %q is %q after %q, and decodes to %v, %v", typ, first, second, key, previous, parts, err)
				}
				previous = key
			}
		}
	}
}

func TestDefineRefuses(t *testing.T) {
	add := func(names ...string) func(*Definition) {
		return func(d *Definition) {
			for _, name := range names {
				d.Columns = append(d.Columns, Column{Name: name, Type: Type{Kind: Int}, SCD: 6})
			}
		}
	}
	for want, edit := range map[string]func(*Definition){
		"not a dimension name":      func(d *Definition) { d.Name = "Customers" },
		"not among the columns":     func(d *Definition) { d.Key = []string{"ID"} },
		"named twice":               func(d *Definition) { d.Key = []string{"id", "id"} },
		"key: name 1 to":            func(d *Definition) { d.Key = nil },
		"hard_deletes":              func(d *Definition) { d.HardDeletes = "soft" },
		"max_future":                func(d *Definition) { d.MaxFuture = "-1h" },
		"precision":                 func(d *Definition) { d.Columns[0].Type = Type{Decimal, 39, 0} },
		"the name is empty":         add(" "),
		"control character":         add("a\nb"),
		`"ID" collides`:             add("ID"),
		"which destinations add":    add("SCD_valid_to"),
		`"current_a" collides`:      add("a", "current_a"),
		`collides with "localtime"`: add("localtime", "localtime_"),
		`with "current_role"`:       add("current_role", "current_role_"),
	} {
		d := Definition{Name: "d", Key: []string{"id"}, Columns: []Column{{Name: "id", Type: Type{Kind: Int}}}}
		edit(&d)
		if _, err := Define(d); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("want %q, got %v", want, err)
		}
	}
}

// The first release took these two names, which now collide in a warehouse.
func TestAStoredDefinitionOpensDespiteACollision(t *testing.T) {
	d := Definition{Name: "d", Key: []string{"id"}}
	for _, name := range []string{"id", "current_role", "other"} {
		d.Columns = append(d.Columns, Column{Name: name, Type: Type{Kind: Int}})
	}
	s, err := Define(d)
	if err != nil {
		t.Fatal(err)
	}
	s.Definition.Columns[2].Name = "current_role_"
	if _, err := Compile(s.Definition); err != nil {
		t.Fatal(err)
	}
}

// The short cuts for decimals and for cells give what the general ways do.
func TestShortCutsChangeNoValue(t *testing.T) {
	r, money := rand.New(rand.NewPCG(1, 2)), Type{Kind: Decimal, Precision: 5, Scale: 2}
	taken := 0
	for range 20_000 {
		var text string
		for range 1 + r.IntN(7) {
			text += string("0001259..-"[r.IntN(10)])
		}
		if plain, ok := money.plainDecimal(text); ok {
			taken++
			if want, err := money.Parse(Literal{Kind: Decimal, Text: "+" + text}); err != nil || want.Text() != plain {
				t.Fatalf("%s is %s, and should be %q (%v)", text, plain, want, err)
			}
		}
	}
	if taken < 1000 {
		t.Error("too few decimals took the short cut:", taken)
	}
	want := make(Row, 200)
	for length := range 300 {
		clear(want)
		for _, id := range []int{0, 1 + r.IntN(126), 127, 128, 199} {
			want[id] = []Value{"", IntValue(0), StringValue(strings.Repeat("x", length))}[min(r.IntN(5), 2)]
		}
		got := slices.Repeat(Row{IntValue(7)}, len(want))
		base := slices.Clone(got)
		for id := 2; id < 127; id++ {
			want[id] = cmp.Or(want[id], base[id])
		}
		got.Set(Cells(want.AppendDelta(nil, base)))
		if !slices.Equal(got, want) {
			t.Fatalf("with values of %d bytes: %q", length, got)
		}
	}
}
