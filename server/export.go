package server

import (
	"errors"
	"maps"

	"google.golang.org/grpc"

	"github.com/scd/scd/engine"
	"github.com/scd/scd/engine/change"
	"github.com/scd/scd/engine/refusal"
	"github.com/scd/scd/engine/schema"
	"github.com/scd/scd/engine/timeline"
	scdv1 "github.com/scd/scd/gen/scd/v1"
	"github.com/scd/scd/internal/access"
	"github.com/scd/scd/internal/message"
)

func (s *dimensionService) Export(
	r *scdv1.ExportRequest, stream grpc.ServerStreamingServer[scdv1.ExportResponse],
) error {
	query := engine.ExportQuery{AsOf: asOf(r), KnownAt: knownAt(r), AsReceived: r.GetAsReceived()}
	switch {
	case r.GetHistory() && r.GetAsOf() != nil:
		return refusal.New(refusal.InvalidRequest, "set either history or as_of")
	case r.GetHistory():
		query.History = new(historyQueryOf(r.GetKey(), r))
	case len(r.GetKey()) > 0 || r.GetFrom() != nil || r.GetTo() != nil:
		return refusal.New(refusal.InvalidRequest, "key, from and to need history")
	}
	first, table := true, arrowExport{history: r.GetHistory()}
	return s.engine.Export(stream.Context(), r.GetDimension(), query, func(page *engine.Page) (err error) {
		answer := &scdv1.ExportResponse{}
		if first {
			answer.Definition, first = message.OfDefinition(page.Schema), false
		}
		if r.GetArrow() {
			answer.Arrow, err = table.encode(page)
		} else {
			answer.Columns, answer.Versions = columnsOf(page.Schema), versionsOf(page)
		}
		if err != nil {
			return err
		}
		return stream.Send(answer)
	})
}

func (s *dimensionService) ExportChanges(
	r *scdv1.ExportChangesRequest, stream grpc.ServerStreamingServer[scdv1.ExportChangesResponse],
) error {
	first := true
	err := s.engine.ExportChanges(stream.Context(), r.GetDimension(), knownAt(r),
		func(shape *schema.Schema, page []engine.ExportedChange) error {
			answer := &scdv1.ExportChangesResponse{}
			if first {
				answer.Definition, first = message.OfDefinition(shape), false
			}
			for _, c := range shape.Columns {
				answer.Columns = append(answer.Columns, c.Name)
			}
			for i := range page {
				answer.Changes = append(answer.Changes, exportedChangeOf(shape, &page[i]))
			}
			return stream.Send(answer)
		})
	if err != nil {
		return err
	}
	return s.exportSuppressions(r.GetDimension(), stream)
}

// exportSuppressions withholds them from a mere reader, who could confirm by them that a person was erased.
func (s *dimensionService) exportSuppressions(
	dimension string, stream grpc.ServerStreamingServer[scdv1.ExportChangesResponse],
) error {
	withheld := callerOf(stream.Context()).RightOn(dimension) < access.Admin
	err := s.engine.ExportSuppressions(stream.Context(), dimension, func(secrets, lines []string) error {
		if withheld {
			return errWithheld
		}
		return stream.Send(&scdv1.ExportChangesResponse{Suppressions: &scdv1.Suppressions{Secrets: secrets, Keys: lines}})
	})
	if errors.Is(err, errWithheld) {
		return stream.Send(&scdv1.ExportChangesResponse{Suppressions: &scdv1.Suppressions{Withheld: true}})
	}
	return err
}

var errWithheld = errors.New("the suppressions are withheld")

var exportedOps = map[timeline.Op]scdv1.ExportedOp{
	timeline.Upsert:  scdv1.ExportedOp_EXPORTED_OP_UPSERT,
	timeline.Replace: scdv1.ExportedOp_EXPORTED_OP_REPLACE,
	timeline.Delete:  scdv1.ExportedOp_EXPORTED_OP_DELETE,
	timeline.Correct: scdv1.ExportedOp_EXPORTED_OP_CORRECT,
	timeline.Mark:    scdv1.ExportedOp_EXPORTED_OP_MARK,
}

func exportedChangeOf(s *schema.Schema, c *engine.ExportedChange) *scdv1.ExportedChange {
	m := &scdv1.ExportedChange{
		Op: exportedOps[c.Op], Time: timestampOf(c.Time), Sequence: c.Sequence, VersionId: c.VersionID, Rows: uint64(c.Rows),
		Until: untilOf(&c.Change),
	}
	if c.Source != nil {
		m.Batch, m.Tag, m.RecordedAt = c.Source.ID, c.Source.Tag, timestampOf(c.Source.RecordedAt)
	}
	switch {
	case c.Kind == change.KindTruncate:
		m.Op = scdv1.ExportedOp_EXPORTED_OP_TRUNCATE
		return m
	case c.Key == nil:
		m.Op = scdv1.ExportedOp_EXPORTED_OP_SNAPSHOT
		return m
	case c.Kind == change.KindSnapshot:
		m = &scdv1.ExportedChange{Op: scdv1.ExportedOp_EXPORTED_OP_ROW}
	}
	set := maps.Collect(c.Cells.All())
	for _, column := range s.Columns {
		f, value := s.Field(column.Name), &scdv1.Value{}
		if f.Source == schema.FromKey {
			message.SetValue(value, f.Type, c.Key[f.Index])
		} else if v, ok := set[f.Index]; ok {
			message.SetValue(value, f.Type, v)
		}
		m.Values = append(m.Values, value)
	}
	return m
}
