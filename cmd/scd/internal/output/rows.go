package output

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"google.golang.org/protobuf/proto"

	scdv1 "github.com/scd/scd/gen/scd/v1"
	"github.com/scd/scd/internal/apijson"
	"github.com/scd/scd/internal/message"
)

// Batches lists one page of a dimension's batches.
func Batches(batches []*scdv1.Batch, _ []string) Table {
	t := Table{{"batch", "kind", "recorded_at", "earliest", "changes", "tag", "reverted_by", "caller"}}
	for _, b := range batches {
		t.Add(b.GetBatch(), b.GetKind(), b.GetRecordedAt(), b.GetEarliest(), b.GetChanges(),
			Text(b.GetTag()), Text(b.GetRevertedBy()), Text(b.GetCaller()))
	}
	return t
}

// Explanation lists the change that set each column of a row, and the value's period.
func Explanation(answer *scdv1.ExplainResponse) string {
	t := Table{{"column", "value", "time", "batch", "tag", "recorded_at", "first_set", "valid_from", "valid_to"}}
	for _, c := range answer.GetColumns() {
		first, f := "-", c.GetFirstSet()
		if f != nil && (f.GetBatch() != c.GetBatch() || !f.GetTime().AsTime().Equal(c.GetTime().AsTime())) {
			first = Time(f.GetTime()) + " by " + f.GetBatch()
		}
		when := Time(c.GetTime())
		if c.GetUntil() != nil {
			when += ", corrected until " + Time(c.GetUntil())
		}
		t.Add(c.GetColumn(), Value(c.GetValue()), when, Text(c.GetBatch()), Text(c.GetTag()), c.GetRecordedAt(), first,
			c.GetValidFrom(), c.GetValidTo())
	}
	return t.String()
}

// Changes lists one page of a key's changes.
func Changes(changes []*scdv1.RecordedChange, columns []string) Table {
	t := Table{{"time", "sequence", "op", "batch", "tag", "values"}}
	for _, c := range changes {
		op, kind := apijson.EnumName(c.GetOp()), apijson.EnumName(c.GetBatchKind())
		if kind == "snapshot" || kind == "truncate" {
			op += " by " + kind
		}
		if c.GetUntil() != nil {
			op += " until " + Time(c.GetUntil())
		}
		if c.GetOp() == scdv1.Op_OP_MARK {
			op += " as version " + Text(c.GetVersionId())
		}
		if c.GetReverted() {
			op += " (reverted)"
		}
		t.Add(c.GetTime(), c.GetSequence(), op, c.GetBatch(), Text(c.GetTag()), Cells(c.GetValues(), columns))
	}
	return t
}

// Versions returns a header and a row for each version. The column current is there only if a scheduled change makes
// the current row differ from the open version.
func Versions(versions []*scdv1.Version, columns []string) Table {
	rows := Table{slices.Concat([]string{"valid_from", "valid_to"}, columns)}
	anyDeleted := slices.ContainsFunc(versions, (*scdv1.Version).GetDeleted)
	if anyDeleted {
		rows[0] = append(rows[0], "deleted")
	}
	anyScheduled := slices.ContainsFunc(versions, func(v *scdv1.Version) bool { return v.Current != nil })
	if anyScheduled {
		rows[0] = append(rows[0], "current")
	}
	for _, v := range versions {
		row := []string{Time(v.GetValidFrom()), Time(v.GetValidTo())}
		for _, value := range v.GetValues() {
			row = append(row, Value(value))
		}
		if anyDeleted {
			row = append(row, strconv.FormatBool(v.GetDeleted()))
		}
		if anyScheduled {
			row = append(row, strconv.FormatBool(message.IsCurrent(v)))
		}
		rows = append(rows, row)
	}
	return rows
}

// VersionsWithIDs is Versions with each one's id in front.
func VersionsWithIDs(versions []*scdv1.Version, columns []string) Table {
	rows := Versions(versions, columns)
	rows[0] = slices.Insert(rows[0], 0, "version_id")
	for i, v := range versions {
		rows[i+1] = slices.Insert(rows[i+1], 0, Text(v.GetVersionId()))
	}
	return rows
}

// Differences lists one page of a diff.
func Differences(page *scdv1.DiffResponse) string {
	var t Table
	for _, d := range slices.Concat(page.GetAdded(), page.GetChanged(), page.GetRemoved()) {
		what, how := showDifference(d, page.GetColumns())
		t.Add(what, Key(d.GetKey()), how)
	}
	return t.String()
}

// Affected lists one page of what some batches did.
func Affected(page *scdv1.ListAffectedResponse) string {
	var t Table
	for _, d := range page.GetDifferences() {
		what, how := showDifference(d, page.GetColumns())
		span := "from " + Time(d.GetFrom())
		if d.GetTo() != nil {
			span += " to " + Time(d.GetTo())
		}
		t.Add(what, Key(d.GetKey()), span, how)
	}
	return t.String()
}

// An AffectedSummary counts the keys and the spans of all pages.
type AffectedSummary struct {
	keys, spans int
	lastKey     *scdv1.Key
}

// Add counts the next page.
func (s *AffectedSummary) Add(page *scdv1.ListAffectedResponse) {
	for _, d := range page.GetDifferences() {
		s.spans++
		if key := (&scdv1.Key{Parts: d.GetKey()}); !proto.Equal(key, s.lastKey) {
			s.keys, s.lastKey = s.keys+1, key
		}
	}
}

func (s *AffectedSummary) String() string {
	if s.spans == 0 {
		return "no row differs; erased keys are never shown\n"
	}
	return Count(s.spans, "difference") + " in " + Count(s.keys, "key") + "\n"
}

// A difference is a Difference, a SpanDifference or an AffectedKey.
type difference interface {
	GetBefore() *scdv1.Version
	GetAfter() *scdv1.Version
	GetChangedColumns() []string
}

func showDifference(d difference, columns []string) (what, how string) {
	before, after := d.GetBefore().GetValues(), d.GetAfter().GetValues()
	switch {
	case before == nil && after != nil:
		return "added", Cells(after, columns)
	case before != nil && after == nil:
		return "removed", Cells(before, columns)
	case len(d.GetChangedColumns()) == 0:
		return "unchanged", ""
	}
	var cells []string
	for _, name := range d.GetChangedColumns() {
		i := slices.Index(columns, name)
		cells = append(cells, name+": "+Value(before[i])+" -> "+Value(after[i]))
	}
	return "changed", strings.Join(cells, ", ")
}

// Impact describes what a revert or an alteration does to the versions.
func Impact(im *scdv1.Impact, columns []string) string {
	if im.GetKeys() == 0 {
		return "no version changes\n"
	}
	t := Table{{"key", "since", "current row"}}
	for _, a := range im.GetSample() {
		what, how := showDifference(a, columns)
		t.Add(Key(a.GetKey()), a.GetSince(), strings.TrimSpace(what+" "+how))
	}
	if more := im.GetKeys() - uint64(len(im.GetSample())); more > 0 {
		t.Add(fmt.Sprint("and ", more, " more"))
	}
	return fmt.Sprintf(
		"%s affected\ncurrent rows: %d added, %d changed, %d removed\nversions: %d added, %d changed, %d removed\n%s",
		Count(im.GetKeys(), "key"), im.GetRowsAdded(), im.GetRowsChanged(), im.GetRowsRemoved(),
		im.GetVersionsAdded(), im.GetVersionsChanged(), im.GetVersionsRemoved(), t)
}

// Event returns the line for an event of a watch, or "" for a kind that has no line.
func Event(e *scdv1.WatchResponse, withCursor bool) string {
	switch kind := e.GetKind(); {
	case kind == scdv1.EventKind_EVENT_KIND_CHANGED:
		row := "no current row"
		if e.GetRow() != nil {
			row = Cells(e.GetRow().GetValues(), e.GetColumns())
		}
		return fmt.Sprintf("changed  %s  since %s  %s\n", Key(e.GetKey()), Time(e.GetSince()), row)
	case kind == scdv1.EventKind_EVENT_KIND_ERASED:
		return "erased  version ids " + Text(strings.Join(e.GetVersionIds(), ", ")) + "\n"
	case kind == scdv1.EventKind_EVENT_KIND_ALTERED:
		var names []string
		for _, column := range e.GetDefinition().GetColumns() {
			names = append(names, column.GetName())
		}
		return "altered  columns " + Text(strings.Join(names, ", ")) + "\n"
	case kind == scdv1.EventKind_EVENT_KIND_CAUGHT_UP && withCursor:
		return "caught up  cursor " + e.GetCursor() + "\n"
	}
	return ""
}
