package server

import (
	"cmp"
	"context"
	"errors"
	"io"
	"strings"

	"golang.org/x/sync/errgroup"
	"google.golang.org/grpc"

	"github.com/scd/scd/engine"
	"github.com/scd/scd/engine/refusal"
	"github.com/scd/scd/engine/schema"
	"github.com/scd/scd/engine/timeline"
	scdv1 "github.com/scd/scd/gen/scd/v1"
)

func (s *dimensionService) Get(ctx context.Context, r *scdv1.GetRequest) (*scdv1.GetResponse, error) {
	shape, row, err := s.get(ctx, r)
	if err != nil {
		return nil, err
	}
	return &scdv1.GetResponse{Columns: columnsOf(shape), Row: rowOf(shape, row, new(string))}, nil
}

func (s *dimensionService) get(ctx context.Context, r *scdv1.GetRequest) (*schema.Schema, engine.Row, error) {
	if r.GetVersionId() == "" {
		lookup := engine.Lookup{Key: keyOf(r.GetKey()), AsOf: asOf(r)}
		return s.engine.Get(ctx, r.GetDimension(), lookup, knownAt(r), asReceived(r))
	} else if len(r.GetKey()) > 0 || r.GetAsOf() != nil {
		return nil, engine.Row{}, refusal.New(refusal.InvalidRequest, "version_id takes the place of key and as_of")
	}
	return s.engine.GetVersion(ctx, r.GetDimension(), r.GetVersionId(), knownAt(r), asReceived(r))
}

func lookupsOf(r *scdv1.LookupRequest) ([]engine.Lookup, error) {
	if r.GetTable() != nil && len(r.GetLookups()) > 0 {
		return nil, errTableAndList
	} else if r.GetTable() != nil {
		return lookupsIn(r.GetTable())
	}
	lookups := make([]engine.Lookup, len(r.GetLookups()))
	parts := make([]schema.Literal, 0, len(lookups))
	for i, l := range r.GetLookups() {
		if err := checkTimes(l); err != nil {
			return nil, refusal.New(refusal.InvalidRequest, "lookup %d: %v", i, err)
		}
		parts = appendKey(parts[len(parts):], l.GetKey())
		lookups[i] = engine.Lookup{Key: parts, AsOf: asOf(l)}
		if l.GetKnownAt() != nil {
			lookups[i].KnownAt = new(knownAt(l))
		}
	}
	return lookups, nil
}

func (s *dimensionService) Lookup(ctx context.Context, r *scdv1.LookupRequest) (*scdv1.LookupResponse, error) {
	lookups, err := lookupsOf(r)
	if err != nil {
		return nil, err
	}
	if r.GetLastChanges() {
		return s.lastChanges(ctx, r, lookups)
	}
	if r.GetByColumn() {
		return s.lookupByColumn(ctx, r, lookups)
	}
	shape, rows, err := s.engine.Lookup(ctx, r.GetDimension(), lookups, knownAt(r))
	if err != nil {
		return nil, err
	}
	results, revisions := make([]*scdv1.LookupResult, len(rows)), make([]string, len(rows))
	for i, row := range rows {
		results[i] = &scdv1.LookupResult{Found: row.Version != nil, Row: rowOf(shape, row, &revisions[i])}
	}
	return &scdv1.LookupResponse{Columns: columnsOf(shape), Results: results}, nil
}

func (s *dimensionService) LookupStream(
	stream grpc.BidiStreamingServer[scdv1.LookupRequest, scdv1.LookupResponse],
) error {
	for dimension := ""; ; {
		r, err := stream.Recv()
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		r.Dimension = cmp.Or(r.GetDimension(), dimension)
		if r.GetDimension() != dimension {
			dimension = strings.Clone(r.GetDimension()) // which points into the request
		}
		answer, err := s.Lookup(stream.Context(), r)
		if err != nil {
			return err
		}
		if err := stream.Send(answer); err != nil {
			return err
		}
	}
}

func (s *dimensionService) lookupByColumn(
	ctx context.Context, r *scdv1.LookupRequest, lookups []engine.Lookup,
) (answer *scdv1.LookupResponse, err error) {
	begin := func(shape *schema.Schema) func(int, *timeline.Version) {
		answer = &scdv1.LookupResponse{Columns: columnsOf(shape), Table: newTable(shape, len(lookups))}
		return func(i int, version *timeline.Version) { setRow(answer.GetTable(), shape, i, version) }
	}
	err = s.engine.LookupEach(ctx, r.GetDimension(), lookups, knownAt(r), begin)
	return answer, err
}

// These keep an answer with positions within a few megabytes.
const (
	maxPositionKeys = 1000
	positionsPerKey = 100
)

// positionReadsAtOnce hides the round trips to a store such as MongoDB.
const positionReadsAtOnce = 8

func (s *dimensionService) lastChanges(
	ctx context.Context, r *scdv1.LookupRequest, lookups []engine.Lookup,
) (*scdv1.LookupResponse, error) {
	if r.GetWithPositions() && len(lookups) > maxPositionKeys {
		return nil, refusal.New(refusal.LimitExceeded, "with_positions takes up to %d lookups", maxPositionKeys)
	}
	found, err := s.engine.LastChanges(ctx, r.GetDimension(), lookups)
	if err != nil {
		return nil, err
	}
	answer := &scdv1.LookupResponse{}
	for _, last := range found {
		change := &scdv1.LastChange{Sequence: last.Sequence, Writes: last.Writes}
		if last.Batch != 0 {
			change.Time = timestampOf(last.Time)
		}
		answer.LastChanges = append(answer.LastChanges, change)
	}
	if !r.GetWithPositions() {
		return answer, nil
	}
	group, ctx := errgroup.WithContext(ctx)
	for first := range positionReadsAtOnce {
		group.Go(func() (err error) {
			for i := first; i < len(lookups) && err == nil; i += positionReadsAtOnce {
				err = s.addPositions(ctx, r.GetDimension(), lookups[i].Key, answer.GetLastChanges()[i])
			}
			return err
		})
	}
	return answer, group.Wait()
}

func (s *dimensionService) addPositions(
	ctx context.Context, dimension string, key []schema.Literal, to *scdv1.LastChange,
) error {
	page, err := s.engine.Changes(ctx, dimension, key, engine.Current, engine.Paging{Size: positionsPerKey})
	if err != nil {
		return err
	}
	for _, c := range page.Changes {
		if c.Reverted == 0 && !c.Op.IsPinned() {
			to.Sequences = append(to.Sequences, c.Sequence)
			to.Micros = append(to.Micros, int64(c.Time))
		}
	}
	return nil
}

func (s *dimensionService) Scan(ctx context.Context, r *scdv1.ScanRequest) (*scdv1.ScanResponse, error) {
	page, err := s.engine.Scan(ctx, r.GetDimension(), asOf(r), knownAt(r), pagingOf(r), asReceived(r))
	if err != nil {
		return nil, err
	}
	return &scdv1.ScanResponse{Columns: columnsOf(page.Schema), Rows: versionsOf(page), NextPageToken: page.NextToken}, nil
}

func historyQueryOf(key []*scdv1.Value, r hasRange) engine.HistoryQuery {
	from, to := timeOr(r.GetFrom(), schema.MinTime), timeOr(r.GetTo(), schema.Forever)
	return engine.HistoryQuery{Key: keyOf(key), From: from, To: to}
}

func (s *dimensionService) History(ctx context.Context, r *scdv1.HistoryRequest) (*scdv1.HistoryResponse, error) {
	query := historyQueryOf(r.GetKey(), r)
	page, err := s.engine.History(ctx, r.GetDimension(), query, knownAt(r), pagingOf(r), asReceived(r))
	if err != nil {
		return nil, err
	}
	return &scdv1.HistoryResponse{
		Columns: columnsOf(page.Schema), Versions: versionsOf(page), NextPageToken: page.NextToken,
	}, nil
}

func (s *dimensionService) Count(ctx context.Context, r *scdv1.CountRequest) (*scdv1.CountResponse, error) {
	c, err := s.engine.Count(ctx, r.GetDimension(), r.GetSample())
	if err != nil {
		return nil, err
	}
	answer := &scdv1.CountResponse{
		Rows: c.Rows, Keys: c.Keys, Versions: c.Versions, Estimated: c.Estimated, Batches: c.Batches,
		Earliest: timestampOf(c.Earliest), Latest: timestampOf(c.Latest),
	}
	if c.Horizon != schema.MinTime {
		answer.Horizon = timestampOf(c.Horizon)
	}
	return answer, nil
}

func (s *dimensionService) Diff(ctx context.Context, r *scdv1.DiffRequest) (*scdv1.DiffResponse, error) {
	from, to := timeOr(r.GetFrom(), 0), timeOr(r.GetTo(), engine.Current)
	page, err := s.engine.Diff(ctx, r.GetDimension(), from, to, knownAt(r), pagingOf(r), asReceived(r))
	if err != nil {
		return nil, err
	}
	answer := &scdv1.DiffResponse{Columns: columnsOf(page.Schema), NextPageToken: page.NextToken}
	for i := range page.Differences {
		switch d := differenceOf(page.Schema, &page.Differences[i]); {
		case d.GetBefore() == nil:
			answer.Added = append(answer.Added, d)
		case d.GetAfter() == nil:
			answer.Removed = append(answer.Removed, d)
		default:
			answer.Changed = append(answer.Changed, d)
		}
	}
	return answer, nil
}

func differenceOf(s *schema.Schema, d *engine.Difference) *scdv1.Difference {
	m := &scdv1.Difference{Key: keyMessage(s, d.Key), Before: versionOf(s, d.Before), After: versionOf(s, d.After)}
	for _, i := range d.Fields {
		m.ChangedColumns = append(m.ChangedColumns, s.Fields[i].Name)
	}
	return m
}
