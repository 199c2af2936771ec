package server

import (
	"fmt"

	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/scd/scd/engine"
	"github.com/scd/scd/engine/change"
	"github.com/scd/scd/engine/refusal"
	"github.com/scd/scd/engine/schema"
	"github.com/scd/scd/engine/timeline"
	scdv1 "github.com/scd/scd/gen/scd/v1"
	"github.com/scd/scd/internal/message"
)

// timeOf returns the time of a write, or nil if the server is to stamp it.
func timeOf(t *timestamppb.Timestamp) *schema.Time {
	if t == nil {
		return nil
	}
	return new(message.Instant(t))
}

type (
	hasAsOf    interface{ GetAsOf() *timestamppb.Timestamp }
	hasKnownAt interface{ GetKnownAt() *timestamppb.Timestamp }
	hasRange   interface {
		GetFrom() *timestamppb.Timestamp
		GetTo() *timestamppb.Timestamp
	}
)

// checkTimes runs on every request before its handler, and refuses the first time of a read that is not valid.
func checkTimes(request any) (err error) {
	check := func(field string, t *timestamppb.Timestamp) {
		if err == nil && t != nil && !t.IsValid() {
			err = refusal.New(refusal.InvalidRequest, "%s is outside the years 1 to 9999", field)
		}
	}
	if r, ok := request.(*scdv1.DiffRequest); ok && r.GetFrom() == nil {
		return refusal.New(refusal.InvalidRequest, "from must be set: it is the earlier of the two times to compare")
	}
	if r, ok := request.(hasRange); ok {
		check("from", r.GetFrom())
		check("to", r.GetTo())
	}
	if r, ok := request.(hasAsOf); ok {
		check("as_of", r.GetAsOf())
	}
	if r, ok := request.(hasKnownAt); ok {
		check("known_at", r.GetKnownAt())
	}
	return err
}

func timeOr(t *timestamppb.Timestamp, otherwise schema.Time) schema.Time {
	if t == nil {
		return otherwise
	}
	return message.Instant(t)
}

func asOf(r hasAsOf) schema.Time       { return timeOr(r.GetAsOf(), engine.Current) }
func knownAt(r hasKnownAt) schema.Time { return timeOr(r.GetKnownAt(), engine.Current) }

func asReceived(r interface{ GetAsReceived() bool }) engine.ReadOption {
	return engine.AsReceived(r.GetAsReceived())
}

func pagingOf(r interface {
	GetPageSize() int32
	GetPageToken() string
}) engine.Paging {
	return engine.Paging{Size: int(r.GetPageSize()), Token: r.GetPageToken()}
}

func timestampOf(t schema.Time) *timestamppb.Timestamp {
	if t == schema.Forever {
		return nil
	}
	return timestamppb.New(t.UTC())
}

func keyOf(parts []*scdv1.Value) []schema.Literal {
	return appendKey(make([]schema.Literal, 0, len(parts)), parts)
}

func appendKey(key []schema.Literal, parts []*scdv1.Value) []schema.Literal {
	for _, part := range parts {
		key = append(key, message.Literal(part))
	}
	return key
}

// A row is a Change or a Row.
type row interface {
	GetValues() []*scdv1.Value
	GetColumnIndexes() []uint32
}

// changesOf returns a change with the values of each row.
func changesOf[R row](rows []R) []change.Change {
	total := 0
	for _, r := range rows {
		total += len(r.GetValues())
	}
	changes, cells := make([]change.Change, len(rows)), make([]change.Cell, 0, total)
	for i, r := range rows {
		values, indexes, start := r.GetValues(), r.GetColumnIndexes(), len(cells)
		if len(indexes) > 0 && len(indexes) != len(values) {
			changes[i].Unreadable = fmt.Sprintf("there are %d values and %d column_indexes", len(values), len(indexes))
			continue
		}
		for column, v := range values {
			if len(indexes) > 0 {
				column = int(indexes[column])
			}
			if v.GetKind() != nil {
				cells = append(cells, change.Cell{Column: column, Value: message.Literal(v)})
			}
		}
		changes[i].Values = cells[start:]
	}
	return changes
}

func columnsOf(s *schema.Schema) []string {
	columns := make([]string, len(s.Fields))
	for i := range s.Fields {
		columns[i] = s.Fields[i].Name
	}
	return columns
}

func versionOf(s *schema.Schema, v *timeline.Version) *scdv1.Version {
	if v == nil {
		return nil
	}
	values, pointers := make([]scdv1.Value, len(v.Values)), make([]*scdv1.Value, len(v.Values))
	for i, value := range v.Values {
		message.SetValue(&values[i], s.Fields[i].Type, value)
		pointers[i] = &values[i]
	}
	m := &scdv1.Version{
		Values: pointers, VersionId: v.ID, Deleted: v.Deleted,
		ValidFrom: timestampOf(v.ValidFrom), ValidTo: timestampOf(v.ValidTo), UpdatedAt: timestampOf(v.UpdatedAt),
	}
	if message.IsCurrent(m) != v.Current {
		m.Current = new(v.Current)
	}
	return m
}

// rowOf keeps the revision in a string that the caller provides, so that many rows can share one allocation.
func rowOf(s *schema.Schema, row engine.Row, revision *string) *scdv1.Version {
	m := versionOf(s, row.Version)
	if row.Revision != 0 {
		*revision, m.Revision = row.Revision.String(), revision
	}
	return m
}

// untilOf returns nil for a change that is no correction.
func untilOf(c *timeline.Change) *timestamppb.Timestamp {
	if c.Op != timeline.Correct {
		return nil
	}
	return timestampOf(c.Until)
}

func versionsOf(page *engine.Page) []*scdv1.Version {
	versions := make([]*scdv1.Version, len(page.Versions))
	for i := range versions {
		versions[i] = versionOf(page.Schema, &page.Versions[i])
	}
	return versions
}

func keyMessage(s *schema.Schema, parts []schema.Value) []*scdv1.Value {
	key := make([]*scdv1.Value, len(parts))
	for i, part := range parts {
		key[i] = message.OfValue(s.KeyColumns[i].Type, part)
	}
	return key
}
