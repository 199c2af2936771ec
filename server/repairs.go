package server

import (
	"context"
	"errors"
	"fmt"

	"github.com/scd/scd/engine"
	"github.com/scd/scd/engine/refusal"
	"github.com/scd/scd/engine/schema"
	scdv1 "github.com/scd/scd/gen/scd/v1"
)

func (s *dimensionService) Revert(ctx context.Context, r *scdv1.RevertRequest) (*scdv1.RevertResponse, error) {
	done, err := s.engine.Revert(ctx, r.GetDimension(),
		engine.Revert{Batch: r.GetBatch(), Tag: r.GetTag(), DryRun: r.GetDryRun()})
	if err != nil {
		return nil, err
	}
	return &scdv1.RevertResponse{
		Columns: columnsOf(done.Schema), Batch: done.Batch, RecordedAt: timestampOf(done.RecordedAt),
		Batches: uint64(done.Batches), Changes: uint64(done.Changes), Impact: impactOf(done.Schema, &done.Impact),
	}, nil
}

func impactOf(s *schema.Schema, im *engine.Impact) *scdv1.Impact {
	m := &scdv1.Impact{
		Keys: uint64(im.Keys), RowsAdded: uint64(im.RowsAdded), RowsChanged: uint64(im.RowsChanged),
		RowsRemoved:   uint64(im.RowsRemoved),
		VersionsAdded: uint64(im.VersionsAdded), VersionsChanged: uint64(im.VersionsChanged),
		VersionsRemoved: uint64(im.VersionsRemoved),
	}
	for _, a := range im.Sample {
		d := differenceOf(s, &a.Difference)
		m.Sample = append(m.Sample, &scdv1.AffectedKey{
			Key: d.GetKey(), Since: timestampOf(a.Since), Before: d.GetBefore(), After: d.GetAfter(),
			ChangedColumns: d.GetChangedColumns(),
		})
	}
	return m
}

func (s *dimensionService) Erase(ctx context.Context, r *scdv1.EraseRequest) (*scdv1.EraseResponse, error) {
	keys := make([][]schema.Literal, len(r.GetKeys()))
	for i, key := range r.GetKeys() {
		keys[i] = keyOf(key.GetParts())
	}
	if r.GetDryRun() {
		counted, err := s.engine.CountErased(ctx, r.GetDimension(), keys)
		return erasedOf(counted), err
	}
	var done engine.Erased
	derived, err := s.derived.deriver.Erase(ctx, r.GetDimension(), func() (err error) {
		done, err = s.replicator.Erase(ctx, r.GetDimension(), keys)
		return err
	})
	affected := append([]string{r.GetDimension()}, derived...)
	for _, name := range affected {
		s.queries.Forget(name) // also after a failure, which may have come after the commit
	}
	if err != nil {
		return nil, err
	}
	for _, name := range affected {
		if failure := s.replicator.Forget(ctx, name); name == r.GetDimension() || !isNotFound(failure) {
			err = errors.Join(err, failure)
		}
	}
	if err != nil {
		return nil, syncError(ctx, fmt.Errorf("the keys have left the store, but not yet a destination's folder: %w", err))
	} else if err := recordErasures(ctx, s.backup); err != nil {
		return nil, err
	}
	return erasedOf(done), nil
}

func isNotFound(err error) bool { return refusal.ReasonOf(err) == refusal.DimensionNotFound }

func erasedOf(done engine.Erased) *scdv1.EraseResponse {
	return &scdv1.EraseResponse{
		Batch: done.Batch, RecordedAt: timestampOf(done.RecordedAt),
		Erased: uint64(done.Keys), NotFound: uint64(done.NotFound), Changes: uint64(done.Changes),
		Versions: uint64(done.Versions),
	}
}

func (s *dimensionService) ImportSuppressions(
	ctx context.Context, r *scdv1.ImportSuppressionsRequest,
) (*scdv1.ImportSuppressionsResponse, error) {
	added, err := s.engine.ImportSuppressions(ctx, r.GetDimension(), r.GetSuppressions().GetSecrets(),
		r.GetSuppressions().GetKeys())
	if err != nil {
		return nil, err
	}
	return &scdv1.ImportSuppressionsResponse{Added: uint64(added)}, nil
}
