package server

import (
	"context"
	"maps"
	"slices"

	"github.com/scd/scd/engine"
	"github.com/scd/scd/engine/change"
	"github.com/scd/scd/engine/refusal"
	"github.com/scd/scd/engine/schema"
	"github.com/scd/scd/engine/timeline"
	scdv1 "github.com/scd/scd/gen/scd/v1"
	"github.com/scd/scd/internal/message"
)

var (
	ops = map[timeline.Op]scdv1.Op{
		timeline.Upsert: scdv1.Op_OP_UPSERT, timeline.Replace: scdv1.Op_OP_REPLACE, timeline.Delete: scdv1.Op_OP_DELETE,
		timeline.Correct: scdv1.Op_OP_CORRECT,
	}
	batchKinds = map[change.Kind]scdv1.BatchKind{
		change.KindUpsert:   scdv1.BatchKind_BATCH_KIND_UPSERT,
		change.KindSnapshot: scdv1.BatchKind_BATCH_KIND_SNAPSHOT,
		change.KindTruncate: scdv1.BatchKind_BATCH_KIND_TRUNCATE,
		change.KindRevert:   scdv1.BatchKind_BATCH_KIND_REVERT,
		change.KindErase:    scdv1.BatchKind_BATCH_KIND_ERASE,
		change.KindAlter:    scdv1.BatchKind_BATCH_KIND_ALTER,
		change.KindRederive: scdv1.BatchKind_BATCH_KIND_ALTER,
		change.KindExpire:   scdv1.BatchKind_BATCH_KIND_EXPIRE,
		change.KindDue:      scdv1.BatchKind_BATCH_KIND_DUE,
		change.KindRefresh:  scdv1.BatchKind_BATCH_KIND_REFRESH,
	}
)

func (s *dimensionService) Explain(ctx context.Context, r *scdv1.ExplainRequest) (*scdv1.ExplainResponse, error) {
	lookup := engine.Lookup{Key: keyOf(r.GetKey()), AsOf: asOf(r)}
	x, err := s.engine.Explain(ctx, r.GetDimension(), lookup, knownAt(r), asReceived(r))
	if err != nil {
		return nil, err
	}
	answer := &scdv1.ExplainResponse{
		VersionId: x.Row.ID, ValidFrom: timestampOf(x.Row.ValidFrom), ValidTo: timestampOf(x.Row.ValidTo),
	}
	for i, f := range x.Schema.Fields {
		o := &scdv1.ColumnOrigin{
			Column: f.Name, Value: message.OfValue(f.Type, x.Row.Values[i]),
			ValidFrom: timestampOf(x.Periods[i].From), ValidTo: timestampOf(x.Periods[i].To),
		}
		if c := x.Last[i]; c.Entry != nil {
			o.Op, o.Time, o.Sequence, o.Index = ops[c.Op], timestampOf(c.Time), c.Sequence, c.Index
			o.Until = untilOf(&c.Change)
			o.Batch, o.Tag, o.RecordedAt = c.Source.ID, c.Source.Tag, timestampOf(c.Source.RecordedAt)
		}
		if c := x.First[i]; c.Entry != nil {
			o.FirstSet = &scdv1.FirstSet{
				Time: timestampOf(c.Time), Batch: c.Source.ID, Tag: c.Source.Tag, RecordedAt: timestampOf(c.Source.RecordedAt),
			}
		}
		answer.Columns = append(answer.Columns, o)
	}
	return answer, nil
}

func (s *dimensionService) ListChanges(
	ctx context.Context, r *scdv1.ListChangesRequest,
) (*scdv1.ListChangesResponse, error) {
	page, err := s.engine.Changes(ctx, r.GetDimension(), keyOf(r.GetKey()), knownAt(r), pagingOf(r))
	if err != nil {
		return nil, err
	}
	answer := &scdv1.ListChangesResponse{NextPageToken: page.NextToken}
	var fields []schema.Field
	for _, f := range page.Schema.Fields {
		if f.Source != schema.FromKey && f.Prefix == "" {
			fields, answer.Columns = append(fields, f), append(answer.Columns, f.Name)
		}
	}
	for _, c := range page.Changes {
		answer.Changes = append(answer.Changes, recordedChangeOf(fields, c))
	}
	return answer, nil
}

func recordedChangeOf(fields []schema.Field, c engine.ChangeInfo) *scdv1.RecordedChange {
	m := &scdv1.RecordedChange{
		Op: ops[c.Op], Time: timestampOf(c.Time), Sequence: c.Sequence, VersionId: c.VersionID,
		EffectiveAt: timestampOf(c.Effective), Until: untilOf(&c.Change),
		Batch: c.Source.ID, Index: c.Index, Tag: c.Source.Tag, RecordedAt: timestampOf(c.Source.RecordedAt),
		Reverted: c.Reverted != 0,
	}
	if m.RecordedAt != nil {
		m.BatchKind = batchKinds[c.Source.Kind]
	}
	set := maps.Collect(c.Row)
	for _, f := range fields {
		value := &scdv1.Value{}
		if v, ok := set[f.Index]; ok {
			message.SetValue(value, f.Type, v)
		}
		m.Values = append(m.Values, value)
	}
	return m
}

func (s *dimensionService) ListBatches(
	ctx context.Context, r *scdv1.ListBatchesRequest,
) (*scdv1.ListBatchesResponse, error) {
	filter := engine.BatchFilter{
		ID: r.GetBatch(), RequestID: r.GetRequestId(), Tag: r.GetTag(), Caller: r.GetCaller(), Reverted: r.GetReverted(),
	}
	for _, kind := range slices.Sorted(maps.Keys(batchKinds)) {
		if batchKinds[kind] == r.GetKind() {
			filter.Kinds = append(filter.Kinds, kind)
		}
	}
	if r.GetKind() != scdv1.BatchKind_BATCH_KIND_UNSPECIFIED && filter.Kinds == nil {
		return nil, refusal.New(refusal.InvalidRequest, "kind %d is not a kind of batch", r.GetKind())
	}
	batches, next, err := s.engine.Batches(ctx, r.GetDimension(), filter, knownAt(r), pagingOf(r))
	if err != nil {
		return nil, err
	}
	answer := &scdv1.ListBatchesResponse{NextPageToken: next}
	for _, b := range batches {
		answer.Batches = append(answer.Batches, &scdv1.Batch{
			Batch: b.ID, Kind: batchKinds[b.Kind], RecordedAt: timestampOf(b.RecordedAt), Tag: b.Tag, Caller: b.Caller,
			Changes: uint64(b.Changes), Earliest: timestampOf(b.Earliest), RevertedBy: b.RevertedBy,
			Reverts: b.Reverts, RevertsCount: uint64(b.RevertsCount),
		})
	}
	return answer, nil
}

func (s *dimensionService) ListAffected(
	ctx context.Context, r *scdv1.ListAffectedRequest,
) (*scdv1.ListAffectedResponse, error) {
	query := engine.AffectedQuery{Batch: r.GetBatch(), Tag: r.GetTag()}
	page, err := s.engine.Affected(ctx, r.GetDimension(), query, knownAt(r), pagingOf(r))
	if err != nil {
		return nil, err
	}
	answer := &scdv1.ListAffectedResponse{
		Columns: columnsOf(page.Schema), NextPageToken: page.NextToken, Revertible: page.Revertible,
	}
	for _, span := range page.Differences {
		d := differenceOf(page.Schema, &span.Difference)
		answer.Differences = append(answer.Differences, &scdv1.SpanDifference{
			Key: d.GetKey(), From: timestampOf(span.From), To: timestampOf(span.To),
			Before: d.GetBefore(), After: d.GetAfter(), ChangedColumns: d.GetChangedColumns(),
		})
	}
	return answer, nil
}
