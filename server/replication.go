package server

import (
	"cmp"
	"context"

	"github.com/scd/scd/engine"
	scdv1 "github.com/scd/scd/gen/scd/v1"
)

type replicationService struct {
	scdv1.UnimplementedReplicationServiceServer
	engine *engine.Engine
	sync   func(ctx context.Context, dimension string) ([]*scdv1.SyncResult, error)
}

func (s *replicationService) Sync(ctx context.Context, r *scdv1.SyncRequest) (*scdv1.SyncResponse, error) {
	if r.GetDimension() != "" {
		if _, err := s.engine.Dimension(ctx, r.GetDimension()); err != nil {
			return nil, err
		}
	}
	if s.sync == nil {
		return &scdv1.SyncResponse{}, nil
	}
	results, err := s.sync(ctx, r.GetDimension())
	if err != nil {
		return nil, cmp.Or(ctx.Err(), refuse(reasonSyncFailed, "%v", err))
	}
	return &scdv1.SyncResponse{Results: results}, nil
}
