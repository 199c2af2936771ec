package engine

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/cockroachdb/datadriven"

	"github.com/scd/scd/engine/change"
	"github.com/scd/scd/engine/refusal"
	"github.com/scd/scd/engine/schema"
)

// TestScenarios runs the files in testdata. Each command is followed by its input, then
// "----" and the expected output. Times are small numbers: @5 is five seconds into 1970.
//
//	define [setting=value...]     a line for each column: name, type, and any of scd, required and
//	                              from=NAME; the first is the key, or the first few with key=N
//	alter [dry] [allow]           as define, for the dimension at hand
//	write [request=ID] [skip]     one batch, a line for each change: [op] @time[-until] [#sequence]
//	                              [~id] column=value...
//	snapshot at=T [seq=N] [force] a line for each row
//	truncate at=T [seq=N]
//	revert batch=N | tag=T [dry]  batches are numbered from 1; any write takes a tag
//	erase key=K [dry]
//	history [updated] [ids]       every version, or those from=T; with received, as received
//	affected batch=N | tag=T
//	rows [at=T]                   the rows, current or as of T
//	explain key=K [at=T], changes key=K, batches [tag=T], version id=N, waiting, columns
//	clock at=T                    sets the clock, which starts at 1000, and lets retention catch up
//	restart
//
// Any read takes known=T. A write takes dry and preview.
// It and a snapshot take file, since=T and undated, which set its Source.
func TestScenarios(t *testing.T) {
	datadriven.Walk(t, "testdata", func(t *testing.T, path string) {
		s := scenario{rig: newRig(t)}
		s.clock.Store(1000e6)
		s.options.Now = func() time.Time { return time.UnixMicro(s.clock.Load()) }
		s.restart(t)
		datadriven.RunTest(t, path, func(t *testing.T, d *datadriven.TestData) string {
			out, err := s.run(t, d)
			if err != nil {
				return fmt.Sprintf("%s: %v", refusal.ReasonOf(err), err)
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
	clock   atomic.Int64
}

func (s *scenario) run(t *testing.T, d *datadriven.TestData) (string, error) {
	arg := func(name string) (value string) {
		d.MaybeScanArgs(t, name, &value)
		return value
	}
	sequence, _ := strconv.ParseUint(arg("seq"), 10, 64)
	source := Source{KeepCorrections: d.HasArg("file"), Since: seconds(arg("since")), Undated: d.HasArg("undated")}
	sweep := Sweep{Labels{arg("request"), arg("tag")}, seconds(arg("at")), sequence, source, nil}
	asOf, knownAt := *cmp.Or(sweep.Time, new(Current)), *cmp.Or(seconds(arg("known")), new(Current))
	switch d.Cmd {
	case "define":
		s.defined++
		fallthrough
	case "alter":
		return s.apply(t, d, arg)
	case "write":
		changes := s.changes(d.Input)
		return describe(s.Upsert(t.Context(), s.schema.Name, &Batch{
			Labels: sweep.Labels, Columns: s.columns, Changes: changes, SkipInvalid: d.HasArg("skip"),
			DryRun: d.HasArg("dry"), Preview: d.HasArg("preview"), Source: source,
		}))
	case "snapshot":
		rows := s.changes(d.Input)
		return describe(s.snapshot(t.Context(), s.schema.Name, sweep, d.HasArg("force"), s.columns, rows))
	case "truncate":
		return describe(s.Truncate(t.Context(), s.schema.Name, sweep))
	case "history":
		query := HistoryQuery{From: *cmp.Or(seconds(arg("from")), new(schema.MinTime)), To: schema.Forever}
		page, err := s.History(t.Context(), s.schema.Name, query, knownAt, Paging{}, AsReceived(d.HasArg("received")))
		return table(page, d), err
	case "rows":
		page, err := s.Scan(t.Context(), s.schema.Name, asOf, knownAt, Paging{})
		return table(page, d), err
	case "clock":
		s.clock.Store(int64(asOf))
		return "", s.expire(t.Context(), s.schema.Name)
	case "restart":
		s.restart(t)
		return "", nil
	}
	return s.question(t, d, arg,
		Lookup{Key: []schema.Literal{{Kind: schema.String, Text: arg("key")}}, AsOf: asOf}, knownAt)
}

func seconds(text string) *schema.Time {
	n, err := strconv.ParseInt(text, 10, 64)
	if err != nil {
		return nil
	}
	return new(schema.Time(n * 1e6))
}

func (s *scenario) apply(t *testing.T, command *datadriven.TestData, arg func(string) string) (string, error) {
	d := schema.Definition{
		Name: fmt.Sprint("d", s.defined), Nulls: schema.Nulls(arg("nulls")),
		HardDeletes: schema.HardDeletes(arg("hard_deletes")),
		Type1:       schema.Type1(arg("type1")), Order: schema.Order(arg("order")), MaxFuture: arg("max_future"),
		Retain: arg("retain"), VersionIDs: schema.VersionIDs(arg("version_ids")),
		NewColumns: schema.NewColumns(arg("new_columns")),
	}
	keyParts, _ := strconv.Atoi(arg("key"))
	for line := range strings.Lines(command.Input) {
		words := strings.Fields(line)
		c := schema.Column{Name: words[0], SCD: 2}
		check(t, c.Type.UnmarshalText([]byte(words[1])))
		for _, word := range words[2:] {
			if from, ok := strings.CutPrefix(word, "from="); ok {
				c.RenamedFrom = from
			} else {
				c.Required = word == "required"
				if !c.Required {
					c.SCD, _ = strconv.Atoi(word)
				}
			}
		}
		d.Columns = append(d.Columns, c)
		if len(d.Key) < max(1, keyParts) {
			d.Key = append(d.Key, c.Name)
		}
	}
	a, err := s.Apply(t.Context(), d, ApplyOptions{DryRun: command.HasArg("dry"), AllowDrop: command.HasArg("allow")})
	if err != nil {
		return "", err
	}
	s.schema = a.Schema
	if a.NeedsAllowDrop {
		a.Plan = append(a.Plan, "needs allow_drop")
	}
	return strings.Join(append(a.Plan, describeImpact(&a.Impact)), "\n"), nil
}

func (s *scenario) changes(input string) (changes []change.Change) {
	for line := range strings.Lines(input) {
		var c change.Change
		for word := range strings.FieldsSeq(line) {
			name, text, isValue := strings.Cut(word, "=")
			switch {
			case isValue:
				if !slices.Contains(s.columns, name) {
					s.columns = append(s.columns, name)
				}
				cell := change.Cell{Column: slices.Index(s.columns, name)}
				if text != "null" {
					cell.Value = schema.Literal{Kind: schema.String, Text: text}
				}
				c.Values = append(c.Values, cell)
			case word[0] == '@':
				from, until, _ := strings.Cut(word[1:], "-")
				c.Time, c.Until = seconds(from), seconds(until)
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
	for i, name := range []string{
		"accepted", "late", "duplicates", "conflicts", "inserted", "updated", "unchanged",
		"deleted", "suppressed", "overruled", "scheduled",
	} {
		if n := *r.counts()[i]; n != 0 {
			words = append(words, fmt.Sprintf("%s=%d", name, n))
		}
	}
	out := strings.Join(append(words, r.OverruledKeys...), " ")
	for _, reject := range r.Rejects {
		out += "\n" + reject.Message
	}
	for i := 0; r.Preview != nil && i < len(r.Preview.Keys); i++ {
		k, withIDs := r.Preview.Keys[i], &datadriven.TestData{CmdArgs: []datadriven.CmdArg{{Key: "ids"}}}
		out += "\nbefore\n" + table(&Page{Schema: r.Preview.Schema, Versions: k.Before}, withIDs)
		out += "after\n" + table(&Page{Schema: r.Preview.Schema, Versions: k.After}, withIDs)
	}
	return out, err
}

func table(page *Page, d *datadriven.TestData) string {
	if page == nil {
		return ""
	}
	var b strings.Builder
	ids := map[string]bool{}
	for _, v := range page.Versions {
		fmt.Fprintf(&b, "[%d,", v.ValidFrom/1e6)
		if v.ValidTo != schema.Forever {
			fmt.Fprintf(&b, "%d", v.ValidTo/1e6)
		}
		b.WriteString(")")
		for i, f := range page.Schema.Fields {
			fmt.Fprintf(&b, " %s=%s", f.Name, v.Values[i])
		}
		if v.Deleted {
			b.WriteString(" deleted")
		}
		if v.Current && v.ValidTo != schema.Forever {
			b.WriteString(" current")
		} else if !v.Current && !v.Deleted && v.ValidTo == schema.Forever {
			b.WriteString(" scheduled")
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
