package server

import (
	"cmp"
	"context"

	"github.com/scd/scd/engine"
	"github.com/scd/scd/engine/schema"
	scdv1 "github.com/scd/scd/gen/scd/v1"
)

func (s *dimensionService) Get(ctx context.Context, r *scdv1.GetRequest) (*scdv1.GetResponse, error) {
	asOf, err := timeOr("as_of", r.GetAsOf(), engine.Current)
	if err != nil {
		return nil, err
	}
	shape, version, err := s.engine.Get(ctx, r.GetDimension(), engine.Lookup{Key: keyOf(r.GetKey()), AsOf: asOf})
	if err != nil {
		return nil, err
	}
	return &scdv1.GetResponse{Columns: columnsOf(shape), Row: versionOf(shape, version)}, nil
}

func (s *dimensionService) Lookup(ctx context.Context, r *scdv1.LookupRequest) (*scdv1.LookupResponse, error) {
	lookups := make([]engine.Lookup, len(r.GetLookups()))
	for i, l := range r.GetLookups() {
		asOf, err := timeOr("as_of", l.GetAsOf(), engine.Current)
		if err != nil {
			return nil, refuse(engine.InvalidRequest, "lookup %d: %v", i, err)
		}
		lookups[i] = engine.Lookup{Key: keyOf(l.GetKey()), AsOf: asOf}
	}
	shape, versions, err := s.engine.Lookup(ctx, r.GetDimension(), lookups)
	if err != nil {
		return nil, err
	}
	if r.GetByColumn() {
		return &scdv1.LookupResponse{Columns: columnsOf(shape), Table: tableOf(shape, versions)}, nil
	}
	results := make([]*scdv1.LookupResult, len(versions))
	for i, version := range versions {
		if results[i] = (&scdv1.LookupResult{Found: version != nil}); version != nil {
			results[i].Row = versionOf(shape, version)
		}
	}
	return &scdv1.LookupResponse{Columns: columnsOf(shape), Results: results}, nil
}

func (s *dimensionService) Scan(ctx context.Context, r *scdv1.ScanRequest) (*scdv1.ScanResponse, error) {
	asOf, err := timeOr("as_of", r.GetAsOf(), engine.Current)
	if err != nil {
		return nil, err
	}
	page, err := s.engine.Scan(ctx, r.GetDimension(), asOf, engine.Paging{Size: int(r.GetPageSize()), Token: r.GetPageToken()})
	if err != nil {
		return nil, err
	}
	return &scdv1.ScanResponse{Columns: columnsOf(page.Schema), Rows: versionsOf(page), NextPageToken: page.NextToken}, nil
}

func (s *dimensionService) History(ctx context.Context, r *scdv1.HistoryRequest) (*scdv1.HistoryResponse, error) {
	from, badFrom := timeOr("from", r.GetFrom(), schema.MinTime)
	to, badTo := timeOr("to", r.GetTo(), schema.Forever)
	if err := cmp.Or(badFrom, badTo); err != nil {
		return nil, err
	}
	query := engine.HistoryQuery{Key: keyOf(r.GetKey()), From: from, To: to}
	page, err := s.engine.History(ctx, r.GetDimension(), query, engine.Paging{Size: int(r.GetPageSize()), Token: r.GetPageToken()})
	if err != nil {
		return nil, err
	}
	return &scdv1.HistoryResponse{Columns: columnsOf(page.Schema), Versions: versionsOf(page), NextPageToken: page.NextToken}, nil
}
