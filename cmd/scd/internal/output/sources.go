package output

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	scdv1 "github.com/scd/scd/gen/scd/v1"
)

func freshness(all []*scdv1.Freshness) string {
	t := Table{{"dimension", "last batch", "age"}}
	for _, f := range all {
		t.Add(f.GetDimension(), toSecond(f.GetLastBatchAt()), optional(f.AgeSeconds, duration))
	}
	return section(t)
}

func optional[T any](value *T, format func(T) string) string {
	if value == nil {
		return "-"
	}
	return format(*value)
}

func size(bytes uint64) string {
	value, units := float64(bytes), []string{"B", "KiB", "MiB", "GiB", "TiB"}
	for value >= 1024 && len(units) > 1 {
		value, units = value/1024, units[1:]
	}
	return strings.TrimSuffix(fmt.Sprintf("%.1f", value), ".0") + units[0]
}

// sources has a table for each kind, because they share few figures. What a source says in the same words for several
// dimensions is shown once.
func sources(all []*scdv1.SourceStatus) string {
	topics := Table{{"topic", "dimension", "state", "lag", "applied", "dead_letters"}}
	logs := Table{{"log", "dimension", "state", "lag", "held_log", "applied", "dead_letters"}}
	queries := Table{{"query", "dimension", "state", "next run", "last run", "took", "result"}}
	var notes string
	note := func(heading, text string) {
		if line := "\n" + heading + lines(text, "\n  ") + "\n"; text != "" && !strings.Contains(notes, line) {
			notes += line
		}
	}
	for _, s := range all {
		name, failure := cmp.Or(s.GetName(), s.GetTopic()), " is not being read: "
		switch run := s.GetLastRun(); s.GetKind() {
		case "postgres":
			logs.Add(name, s.GetDimension(), s.GetState(), optional(s.LagSeconds, duration), optional(s.HeldLogBytes, size),
				s.GetApplied(), s.GetDeadLetters())
		case "query":
			took, result := "-", "-"
			if run != nil {
				took, result = duration(run.GetDurationSeconds()), runResult(run)
			}
			queries.Add(name, s.GetDimension(), s.GetState(), toSecond(s.GetNextRunAt()), toSecond(run.GetStartedAt()),
				took, result)
			failure = " failed: "
		default:
			topics.Add(name, s.GetDimension(), s.GetState(), optional(s.Lag, func(n uint64) string { return fmt.Sprint(n) }),
				s.GetApplied(), s.GetDeadLetters())
		}
		note(name+" is run by the server ", s.GetServer())
		note(name+failure, s.GetError())
		note("the last sent to "+cmp.Or(s.GetDeadLetterTopic(), s.GetDeadLetterDimension())+": ", s.GetLastDeadLetter())
		note("advice for "+name+": ", s.GetAdvice())
	}
	return section(topics) + section(logs) + section(queries) + notes
}

// lines formats each line of a text, so that SQL in an error of several lines keeps its quotes.
func lines(text, separator string) string {
	var all []string
	for line := range strings.Lines(text) {
		all = append(all, Text(strings.TrimSpace(line)))
	}
	return strings.Join(all, separator)
}

func runResult(run *scdv1.SourceRun) string {
	if run.GetError() != "" {
		return "failed"
	}
	return fmt.Sprintf("fetched %s: %d inserted, %d updated, %d deleted",
		Count(run.GetRows(), "row"), run.GetInserted(), run.GetUpdated(), run.GetDeleted())
}

// SourceRun describes a run that was asked for.
func SourceRun(name string, run *scdv1.SourceRun) string {
	return fmt.Sprintf("%s %s\ntag %s, in %s\n",
		Text(name), runResult(run), Text(run.GetTag()), duration(run.GetDurationSeconds()))
}

// A SourceCheck is what a check of one source has found.
type SourceCheck struct {
	Name     string    `json:"name"`
	Problems []Problem `json:"problems"`
}

// A Problem keeps a source from working, unless it is only advice. Its fix is SQL.
type Problem struct {
	Cause    string `json:"cause"`
	Fix      string `json:"fix"`
	IsAdvice bool   `json:"is_advice"`
}

// Fails reports whether the check has found more than advice.
func (c SourceCheck) Fails() bool {
	return slices.ContainsFunc(c.Problems, func(p Problem) bool { return !p.IsAdvice })
}

// SourceChecks lists each problem, with its fix on a line of its own.
func SourceChecks(all []SourceCheck) string {
	var t Table
	for _, c := range all {
		if !c.Fails() {
			t.Add("ok", c.Name)
		}
		for _, p := range c.Problems {
			verdict := "FAILED"
			if p.IsAdvice {
				verdict = "note"
			}
			t.Add(verdict, c.Name+": "+lines(p.Cause, " "))
			if p.Fix != "" {
				t.Add("", "try: "+Text(p.Fix))
			}
		}
	}
	return t.String()
}
