//go:build cgo

package snowflaketest

// macros give DuckDB the functions that it lacks, or has with another meaning.
const macros = `
CREATE MACRO SF_PARSE_JSON(x) AS CASE WHEN x IS NOT NULL THEN {'text': x::JSON::VARCHAR} END;
CREATE MACRO SF_TO_JSON(x) AS x.text;
CREATE MACRO SF_HEX_DECODE_BINARY(x) AS unhex(x);
CREATE MACRO SF_HEX_ENCODE(x) AS hex(x);
CREATE MACRO SF_MD5_NUMBER_LOWER64(x) AS ('0x' || substr(md5(x), 17))::UBIGINT::HUGEINT;
CREATE MACRO SF_TO_VARCHAR(x) AS regexp_replace(x::VARCHAR, '^(-?)\.', '\10.');
CREATE MACRO SF_DAY(x) AS strftime(x, '%Y-%m-%d');
CREATE MACRO SF_INSTANT(x) AS strftime(x, '%Y-%m-%d %H:%M:%S.%f000');
CREATE MACRO SF_SUBSTR(x, start) AS x[start:];
-- In a format, 0 prints every digit and 9 prints a trailing zero as a space. NaN and infinity overflow.
CREATE MACRO SF_ZEROS(x) AS CASE WHEN NOT isfinite(x) THEN '##.#####################'
	ELSE regexp_replace(printf('%+.16E', x), 'E([+-])(\d\d)$', 'E\10\2') END;
CREATE MACRO SF_NINES(x) AS rpad(rtrim(SF_ZEROS(x)[:19], '0'), 19, ' ') || SF_ZEROS(x)[20:];
`

var (
	// functions has the number of arguments of each, or -1 for two or more.
	functions = map[string]int{
		"COUNT": 1, "SUM": 1, "MD5": 1, "MOD": 2, "COALESCE": -1, "CONCAT_WS": -1,
		"SF_PARSE_JSON": 1, "SF_TO_JSON": 1, "SF_HEX_DECODE_BINARY": 1, "SF_HEX_ENCODE": 1,
		"SF_MD5_NUMBER_LOWER64": 1, "SF_TO_VARCHAR": 1,
		"SF_SUBSTR": 2,
	}
	formats = map[string]string{
		"YYYY-MM-DD": "SF_DAY", "YYYY-MM-DD HH24:MI:SS.FF9": "SF_INSTANT",
		"S0.0000000000000000EEEEE": "SF_ZEROS", "S9.9999999999999999EEEEE": "SF_NINES",
	}
	currents = map[string]string{
		"CURRENT_ROLE": Role, "CURRENT_WAREHOUSE": Warehouse, "CURRENT_DATABASE": Database, "CURRENT_SCHEMA": Schema,
	}
)

func (p *parser) call() {
	if p.skip("CURRENT_TIMESTAMP ( )") {
		p.emit("now()")
		return
	}
	name := p.take()
	if value, ok := currents[name]; ok && p.skip("( )") {
		p.emit(quoted(value))
		return
	} else if functions["SF_"+name] != 0 {
		name = "SF_" + name
	} else if functions[name] == 0 {
		refuse("SQL compilation error: unknown function %s", name)
	}
	at, arguments := len(p.out), 0
	p.emit(name)
	p.expect("(")
	p.list(func() {
		p.expression()
		if name == "SF_TO_VARCHAR" && p.skip(",") {
			p.out[at] = formats[p.text()]
			if p.out[at] == "" {
				refuse("the stand-in does not know this format")
			}
		}
		arguments++
	})
	p.expect(")")
	if arguments != functions[name] && (functions[name] > 0 || arguments < 2) {
		refuse("SQL compilation error: %s has the wrong number of arguments", name)
	}
}
