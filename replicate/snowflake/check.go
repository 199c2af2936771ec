package snowflake

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/scd/scd/engine/schema"
	"github.com/scd/scd/engine/timeline"
	"github.com/scd/scd/replicate"
)

// A Step is one thing that Check has tried.
type Step struct {
	Name string `json:"name"`
	// Problem is empty if it worked. Advice says what may mend it.
	Problem string `json:"problem"`
	Advice  string `json:"advice"`
	// Minor is set if syncs work all the same.
	Minor bool `json:"minor"`
}

// samples have an awkward value of each type, and an SQL expression that it must then equal.
var samples = []struct{ name, typ, sent, equals string }{
	{"id", "string", `\N`, `'\\N'`},
	{"order", "int", "-9223372036854775808", "'-9223372036854775808'"},
	{"GICS Sector", "float", "0.1", "'0.1'"},
	{"localtime", "decimal(38,2)", strings.Repeat("9", 36) + ".01", "'" + strings.Repeat("9", 36) + ".01'"},
	{"share", "decimal(38,38)", "0.25", "'0.25'"},
	{"flag", "bool", "true", "TRUE"},
	{"current_date", "date", "0001-01-01", "'0001-01-01'"},
	{"seen", "timestamp", "9999-12-31T23:59:59.999999Z", "'9999-12-31 23:59:59.999999'"},
	{"doc", "json", "text", `PARSE_JSON('"text"')`},
	{"raw", "bytes", "AP8=", "HEX_DECODE_BINARY('00FF')"},
	{"current_role", "string", "", "''"},
	{"no bytes", "bytes", "", "HEX_DECODE_BINARY('')"},
	{"trailing zeros", "float", "1.5", "'1.5'"},
	{"not a number", "float", "NaN", "'NaN'"},
	{"infinite", "float", "-Inf", "'-inf'"},
}

const stageAdvice = "a temporary stage needs no grant, but the schema must have no other stage named " + stage

type checker struct {
	*Destination
	*conn
	ctx   context.Context //nolint:containedctx // it lasts for one call
	steps []Step
}

// try reports whether the step worked.
func (c *checker) try(name string, err error, advice string) bool {
	step := Step{Name: name}
	if err != nil {
		step.Problem, step.Advice = strings.TrimPrefix(err.Error(), name+": "), advice
	}
	c.steps = append(c.steps, step)
	return err == nil
}

// Check signs in, tries what a sync needs, and sends a value of every type to scratch tables and
// back. It stops where a failure rules out the rest, and touches none of the dimensions' tables.
func (d *Destination) Check(ctx context.Context) []Step {
	c := &checker{Destination: d, ctx: ctx}
	var err error
	c.conn, err = d.connect(ctx)
	if !c.try("sign in", err, "check account, user, role and the key or token; `scd snowflake ddl` prints the grants") {
		return c.steps
	}
	defer c.close()
	connection, _ := d.config.Filled() // signing in has just read the file
	if g, usable := c.usage(connection); usable {
		c.roundTrip(g)
	}
	return c.steps
}

func (c *checker) usage(connection Connection) (g grants, usable bool) {
	row, err := c.queryRow(c.ctx, `SELECT CURRENT_ROLE() AS "ROLE", CURRENT_WAREHOUSE() AS "WAREHOUSE",`+
		` CURRENT_DATABASE() AS "DATABASE", CURRENT_SCHEMA() AS "SCHEMA"`)
	if !c.try("run a query", err, "") {
		return g, false
	}
	connection.Role = cmp.Or(row["role"], connection.Role)
	g, usable = grantsOf(connection), true
	for _, object := range [][2]string{{"warehouse", g.warehouse}, {"database", g.database}, {"schema", g.schema}} {
		var err error
		if row[object[0]] == "" {
			err = fmt.Errorf("it does not exist, or role %s may not use it", g.role)
		}
		usable = c.try("use "+object[0]+" "+object[1], err, g.on("USAGE", strings.ToUpper(object[0]), object[1])) && usable
	}
	return g, usable
}

func sampleRow() (*schema.Schema, *timeline.Version, error) {
	d := schema.Definition{Name: "scd_check_" + strings.ToLower(rand.Text()), Key: []string{samples[0].name}}
	v := &timeline.Version{ID: "id", ValidTo: schema.Forever, Current: true}
	for _, sample := range samples {
		t, badType := schema.ParseType(sample.typ)
		value, err := t.Parse(schema.Literal{Kind: schema.String, Text: sample.sent})
		err = cmp.Or(badType, err)
		if err != nil {
			return nil, nil, err
		}
		d.Columns, v.Values = append(d.Columns, schema.Column{Name: sample.name, Type: t, SCD: 2}), append(v.Values, value)
	}
	s, err := schema.Define(d)
	return s, v, err
}

func (c *checker) roundTrip(g grants) {
	s, v, err := sampleRow()
	var l *layout
	if err == nil {
		// The user's names could collide with the samples'.
		l, err = (&Config{Transient: c.config.Transient, RetentionDays: c.config.RetentionDays}).layoutOf(s, "")
	}
	if err == nil {
		defer c.dropScratch(l)
		err = c.exec(c.ctx, l.create(l.current, " "), l.create(l.history, " "))
	}
	created := c.try("create a table", err, g.on("CREATE TABLE", "SCHEMA", g.schema))
	if !c.try("create a stage", c.ensureStage(c.ctx), stageAdvice) || !created {
		return
	}
	err = c.upload(c.ctx, c.conn, l, s, func(u *upload) error { return cmp.Or(u.Version(0, v), u.Key(nil, 0)) })
	if !c.try("upload and load a file", err,
		"this machine must reach the account's cloud storage (see SYSTEM$ALLOWLIST), and the warehouse must run") {
		return
	}
	err = c.transaction(c.ctx, func() error {
		return c.exec(c.ctx, slices.Concat(l.writes(replicate.Full), l.writes(replicate.Resync),
			l.writes(replicate.Incremental), l.erasures())...)
	})
	if c.try("write in a transaction", err, "") {
		c.compare(l, v)
		c.try("alter a table", c.exec(c.ctx, "ALTER TABLE "+identifier(l.current.name)+` ADD COLUMN "MORE" TEXT`), "")
	}
}

func (c *checker) compare(l *layout, v *timeline.Version) {
	var mismatched []string
	for i, sample := range samples {
		col := l.all[i]
		rows, err := c.query(c.ctx, `SELECT `+col.sqlText("T")+` AS "TEXT" FROM `+identifier(l.history.name)+` AS "T" WHERE `+
			col.of("T")+` = `+sample.equals)
		if err == nil && len(rows) != 1 {
			err = errors.New("the value came back altered")
		}
		what := fmt.Sprintf("type %s (%.12q)", sample.typ, sample.sent)
		if c.try("keep a value of "+what, err, "") && rows[0]["text"] != col.text(v.Values[i]) {
			mismatched = append(mismatched, what)
		}
	}
	ours := &checksums{layout: l}
	_ = ours.Version(0, v) // it never fails
	suspects, err := ours.suspects(c.ctx, c.conn)
	if err == nil && len(suspects) > 0 {
		err = fmt.Errorf("they differ for %s, so `scd verify` will upload the rows that have such values",
			strings.Join(mismatched, ", "))
	}
	c.try("agree on checksums", err, "")
	c.steps[len(c.steps)-1].Minor = true
}

func (c *checker) dropScratch(l *layout) {
	names := []string{identifier(l.current.name), identifier(l.history.name)}
	err := c.exec(context.WithoutCancel(c.ctx), "DROP TABLE IF EXISTS "+names[0], "DROP TABLE IF EXISTS "+names[1])
	c.try("drop the scratch tables", err, "drop "+strings.Join(names, " and "))
}
