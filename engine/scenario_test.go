package engine

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/cockroachdb/datadriven"

	"github.com/scd/scd/engine/schema"
	"github.com/scd/scd/engine/timeline"
)

// TestScenarios runs the files in testdata. Each command is followed by its input, then
// "----" and the expected output. Times are small numbers: @5 is five seconds into 1970.
//
//	define [setting=value...]     a line for each column: name, type, scd; the first is the key,
//	                              or the first few with key=N
//	write [request=ID] [skip]     one batch, a line for each change: [op] @time [#sequence] [~id] column=value...
//	snapshot at=T [seq=N] [force] a line for each row
//	truncate at=T [seq=N]
//	history [updated] [ids]       every version
//	rows [at=T]                   the rows, current or as of T
//	restart
func TestScenarios(t *testing.T) {
	datadriven.Walk(t, "testdata", func(t *testing.T, path string) {
		s := scenario{rig: newRig(t)}
		s.options.Now = func() time.Time { return time.Unix(1000, 0) }
		s.restart(t)
		datadriven.RunTest(t, path, func(t *testing.T, d *datadriven.TestData) string {
			out, err := s.run(t, d)
			if err != nil {
				return fmt.Sprintf("%s: %v", ReasonOf(err), err)
			}
			return out
		})
	})
}

type scenario struct {
	*rig
	schema  *schema.Schema
	defined int
	columns []string
}

func (s *scenario) run(t *testing.T, d *datadriven.TestData) (string, error) {
	arg := func(name string) (value string) {
		d.MaybeScanArgs(t, name, &value)
		return value
	}
	sequence, _ := strconv.ParseUint(arg("seq"), 10, 64)
	sweep := Sweep{Labels{RequestID: arg("request")}, seconds(arg("at")), sequence}
	switch d.Cmd {
	case "define":
		return "", s.defineFrom(t, d.Input, arg)
	case "write":
		changes := s.changes(d.Input)
		return describe(s.Upsert(t.Context(), s.schema.Name, &Batch{sweep.Labels, s.columns, changes, d.HasArg("skip")}))
	case "snapshot":
		rows := s.changes(d.Input)
		return describe(s.snapshot(t.Context(), s.schema.Name, sweep, d.HasArg("force"), s.columns, rows))
	case "truncate":
		return describe(s.Truncate(t.Context(), s.schema.Name, sweep))
	case "history":
		return s.table(s.history(t, s.schema.Name, always, 2), d), nil
	case "rows":
		at := Current
		if sweep.Time != nil {
			at = *sweep.Time
		}
		page, err := s.Scan(t.Context(), s.schema.Name, at, Paging{})
		check(t, err)
		return s.table(page.Versions, d), nil
	case "restart":
		s.restart(t)
		return "", nil
	}
	return "", fmt.Errorf("unknown command %s", d.Cmd)
}

func seconds(text string) *schema.Time {
	n, err := strconv.ParseInt(text, 10, 64)
	if err != nil {
		return nil
	}
	return new(schema.Time(n * 1e6))
}

func (s *scenario) defineFrom(t *testing.T, input string, arg func(string) string) (err error) {
	s.defined++
	d := schema.Definition{
		Name: fmt.Sprint("d", s.defined), Nulls: schema.Nulls(arg("nulls")), HardDeletes: schema.HardDeletes(arg("hard_deletes")),
		Type1: schema.Type1(arg("type1")), Order: schema.Order(arg("order")), MaxFuture: arg("max_future"),
	}
	keyParts, _ := strconv.Atoi(arg("key"))
	for line := range strings.Lines(input) {
		words := append(strings.Fields(line), "2")
		c := schema.Column{Name: words[0]}
		c.SCD, _ = strconv.Atoi(words[2])
		c.Type, err = schema.ParseType(words[1])
		check(t, err)
		if d.Columns = append(d.Columns, c); len(d.Key) < max(1, keyParts) {
			d.Key = append(d.Key, c.Name)
		}
	}
	s.schema, _, err = s.Apply(t.Context(), d, false)
	return err
}

func (s *scenario) changes(input string) (changes []Change) {
	for line := range strings.Lines(input) {
		var c Change
		for word := range strings.FieldsSeq(line) {
			name, text, isValue := strings.Cut(word, "=")
			switch {
			case isValue:
				if !slices.Contains(s.columns, name) {
					s.columns = append(s.columns, name)
				}
				cell := Cell{Column: slices.Index(s.columns, name)}
				if text != "null" {
					cell.Value = schema.Literal{Kind: schema.String, Text: text}
				}
				c.Values = append(c.Values, cell)
			case word[0] == '@':
				c.Time = seconds(word[1:])
			case word[0] == '#':
				c.Sequence, _ = strconv.ParseUint(word[1:], 10, 64)
			case word[0] == '~':
				c.VersionID = word[1:]
			default:
				c.Op = opsByName[word]
			}
		}
		changes = append(changes, c)
	}
	return changes
}

// describe lists a receipt's rejects, and those of its counts that are not zero.
func describe(r Receipt, err error) (string, error) {
	var words []string
	for i, name := range []string{"accepted", "late", "duplicates", "conflicts", "inserted", "updated", "unchanged", "deleted"} {
		if n := *r.counts()[i]; n != 0 {
			words = append(words, fmt.Sprintf("%s=%d", name, n))
		}
	}
	out := strings.Join(words, " ")
	for _, reject := range r.Rejects {
		out += "\n" + reject.Message
	}
	return out, err
}

func (s *scenario) table(versions []timeline.Version, d *datadriven.TestData) string {
	var b strings.Builder
	ids := map[string]bool{}
	for _, v := range versions {
		fmt.Fprintf(&b, "[%d,", v.ValidFrom/1e6)
		if v.ValidTo != schema.Forever {
			fmt.Fprintf(&b, "%d", v.ValidTo/1e6)
		}
		b.WriteString(")")
		for i, f := range s.schema.Fields {
			fmt.Fprintf(&b, " %s=%s", f.Name, v.Values[i])
		}
		if v.Deleted {
			b.WriteString(" deleted")
		}
		if d.HasArg("updated") {
			fmt.Fprintf(&b, " updated@%d", v.UpdatedAt/1e6)
		}
		if d.HasArg("ids") {
			b.WriteString(" ~" + v.ID)
		}
		if ids[v.ID] {
			b.WriteString(" (its id is taken)")
		}
		ids[v.ID] = true
		b.WriteString("\n")
	}
	return b.String()
}
