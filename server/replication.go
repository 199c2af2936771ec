package server

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/scd/scd/engine"
	"github.com/scd/scd/engine/refusal"
	"github.com/scd/scd/engine/schema"
	scdv1 "github.com/scd/scd/gen/scd/v1"
	"github.com/scd/scd/internal/apijson"
	"github.com/scd/scd/internal/backup/continuous"
	"github.com/scd/scd/replicate"
	"github.com/scd/scd/server/internal/apierror"
)

type replicationService struct {
	scdv1.UnimplementedReplicationServiceServer
	engine     *engine.Engine
	replicator *replicate.Replicator
	derived    derivedDimensions
	sources    Sources
	backup     *continuous.Shipper
}

func scopeOf(r interface {
	GetDestination() string
	GetDimension() string
}) replicate.Scope {
	return replicate.Scope{Destination: r.GetDestination(), Dimension: r.GetDimension()}
}

// syncError leaves a refusal of the request as it is.
func syncError(ctx context.Context, err error) error {
	if _, refused := err.(*refusal.Error); refused { //nolint:errorlint // one inside a destination's error is that error
		return err
	}
	// Trying again mends neither of these.
	suspended := func(err error) bool { return errors.Is(err, replicate.ErrSuspended) }
	if every(err, suspended) {
		return refusal.New(apierror.Suspended, "%v", err)
	}
	if every(err, func(err error) bool { return suspended(err) || refusal.ReasonOf(err) == refusal.DerivedUnavailable }) {
		return refusal.New(refusal.DerivedUnavailable, "%v", err)
	}
	return cmp.Or(ctx.Err(), refusal.New(apierror.SyncFailed, "%v", err))
}

// every reports whether each of the errors that are joined in err matches.
func every(err error, matches func(error) bool) bool {
	if joined, ok := err.(interface{ Unwrap() []error }); ok {
		return !slices.ContainsFunc(joined.Unwrap(), func(one error) bool { return !every(one, matches) })
	}
	return matches(err)
}

func actionOf(a replicate.Action) scdv1.Action { return apijson.EnumByName[scdv1.Action](string(a)) }

func (s *replicationService) Sync(ctx context.Context, r *scdv1.SyncRequest) (*scdv1.SyncResponse, error) {
	_, notRefreshed := s.derived.refresh(ctx, r.GetDimension(), false) // what there is gets synced all the same
	results, err := s.replicator.Sync(ctx,
		replicate.Request{Scope: scopeOf(r), Check: r.GetCheck(), Full: r.GetFull(), TakeOver: r.GetTakeOver()})
	if err != nil {
		return nil, syncError(ctx, err)
	}
	if notRefreshed != nil {
		return nil, notRefreshed
	}
	answer := &scdv1.SyncResponse{}
	for _, r := range results {
		answer.Results = append(answer.Results, &scdv1.SyncResult{
			Destination: r.Destination, Dimension: r.Dimension, Action: actionOf(r.Action), Reason: r.Reason,
			Keys: r.Keys, Rows: r.Rows,
		})
	}
	return answer, nil
}

const defaultRefreshes = 10

func (s *replicationService) Status(ctx context.Context, r *scdv1.StatusRequest) (*scdv1.StatusResponse, error) {
	answer, err := s.status(ctx, scopeOf(r), int(*cmp.Or(r.Refreshes, new(uint32(defaultRefreshes)))))
	if r.GetDestination() != "" || (err != nil && !isNotFound(err)) {
		return answer, err
	}
	sources := s.sources.Status(ctx, r.GetDimension())
	if err != nil && len(sources) > 0 { // which may say why they have yet to create it
		return &scdv1.StatusResponse{Sources: sources}, nil
	} else if err != nil {
		return nil, err
	}
	answer.Sources = sources
	if r.GetDimension() == "" {
		answer.Backup = backupStatusOf(s.backup)
	}
	answer.Scheduled, err = s.scheduled(ctx, r.GetDimension())
	if err == nil {
		answer.Freshness, err = s.freshness(ctx, r.GetDimension())
	}
	return answer, err
}

// scheduled takes "" for all dimensions.
func (s *replicationService) scheduled(ctx context.Context, dimension string) ([]*scdv1.ScheduledChanges, error) {
	var found []*scdv1.ScheduledChanges
	all, err := s.engine.Waiting(ctx)
	for _, w := range all {
		if dimension == "" || dimension == w.Dimension {
			found = append(found,
				&scdv1.ScheduledChanges{Dimension: w.Dimension, Waiting: w.Changes, NextDue: timestampOf(w.NextDue)})
		}
	}
	return found, err
}

func (s *replicationService) status(
	ctx context.Context, scope replicate.Scope, refreshes int,
) (*scdv1.StatusResponse, error) {
	statuses, err := s.replicator.Status(ctx, scope)
	if err != nil {
		return nil, err
	}
	answer := &scdv1.StatusResponse{}
	for _, st := range statuses {
		m := &scdv1.ReplicationStatus{
			Destination: st.Destination, Dimension: st.Dimension, State: apijson.EnumByName[scdv1.State](string(st.State)),
			LagSeconds: st.Lag.Seconds(), MeanLagSeconds: st.MeanLag.Seconds(), MaxLagSeconds: st.MaxLag.Seconds(),
			WithinTarget: st.Within,
			PendingKeys:  st.PendingKeys, RunningSeconds: st.Running.Seconds(), SyncedAt: momentOf(st.Synced), Error: st.Error,
			RetryAt:    momentOf(st.RetryAt),
			TotalSyncs: st.Syncs, TotalFailures: st.Failures, TotalRows: st.Rows, Server: st.Server,
			Dropping: st.Dropping, Advice: st.Advice,
		}
		if st.TargetLag != replicate.Manual {
			m.TargetLagSeconds = new(st.TargetLag.Seconds())
		}
		for _, r := range st.Refreshes[:min(refreshes, len(st.Refreshes))] {
			m.Refreshes = append(m.Refreshes, &scdv1.Refresh{
				StartedAt: momentOf(r.Start), DurationSeconds: r.Duration.Seconds(), Action: actionOf(r.Action), Reason: r.Reason,
				Keys: r.Keys, Rows: r.Rows, Written: r.Written, QueryId: r.QueryID, Error: r.Error, LagSeconds: r.Lag.Seconds(),
			})
		}
		for i := 0; refreshes > 0 && i < len(st.Hours); i++ {
			h := st.Hours[i]
			m.Hours = append(m.Hours, &scdv1.LagHour{
				Start: momentOf(h.Start), MeanLagSeconds: h.MeanLag.Seconds(), MaxLagSeconds: h.MaxLag.Seconds(),
				WithinTarget: h.Within,
			})
		}
		answer.Statuses = append(answer.Statuses, m)
	}
	if scope.Destination == "" {
		answer.Derived, err = s.derived.status(ctx, scope.Dimension, refreshes)
	}
	return answer, err
}

func momentOf(t time.Time) *timestamppb.Timestamp {
	if t.IsZero() {
		return nil
	}
	return timestamppb.New(t.Truncate(time.Microsecond))
}

func (s *replicationService) Suspend(ctx context.Context, r *scdv1.SuspendRequest) (*scdv1.StatusResponse, error) {
	return s.suspend(ctx, r, true)
}

func (s *replicationService) Resume(ctx context.Context, r *scdv1.SuspendRequest) (*scdv1.StatusResponse, error) {
	return s.suspend(ctx, r, false)
}

func (s *replicationService) suspend(
	ctx context.Context, r *scdv1.SuspendRequest, suspend bool,
) (_ *scdv1.StatusResponse, err error) {
	switch {
	case !r.GetRefreshOnly():
		err = s.replicator.Suspend(ctx, scopeOf(r), suspend)
	case r.GetDestination() != "":
		err = refusal.New(refusal.InvalidRequest, "set either destination or refresh_only")
	default:
		err = s.derived.refuseIfPlain(ctx, r.GetDimension())
	}
	if err == nil && r.GetDestination() == "" {
		err = s.derived.deriver.Suspend(ctx, r.GetDimension(), suspend)
	}
	if err != nil {
		return nil, err
	}
	return s.status(ctx, scopeOf(r), 0)
}

func (s *replicationService) Verify(ctx context.Context, r *scdv1.VerifyRequest) (*scdv1.VerifyResponse, error) {
	var err error
	answer := &scdv1.VerifyResponse{}
	if r.GetDestination() == "" { // first, so that the destinations get what a repair changes
		answer.Derived, err = s.derived.verify(ctx, r.GetDimension(), r.GetRepair())
		if err != nil {
			return nil, err
		}
	}
	verdicts, err := s.replicator.Verify(ctx, scopeOf(r), r.GetRepair())
	if err != nil {
		return nil, syncError(ctx, err)
	}
	answer.SharedIds, err = sharedIDs(ctx, s.replicator.Engine(), r.GetDimension())
	if err != nil {
		return nil, err
	}
	for _, v := range verdicts {
		m := &scdv1.Verdict{
			Destination: v.Destination, Dimension: v.Schema.Name, Clean: v.Differing == 0 && v.Problem == "",
			Repaired: v.Repaired,
			Versions: v.Versions, Differing: v.Differing, Problem: v.Problem, Keys: keyMessages(v.Schema, v.Keys),
		}
		if v.Err != nil {
			m.Clean, m.Repaired, m.Error = false, false, v.Err.Error()
		}
		answer.Verdicts = append(answer.Verdicts, m)
	}
	return answer, nil
}

func keyMessages(s *schema.Schema, keys [][]schema.Value) (all []*scdv1.Key) {
	for _, key := range keys {
		all = append(all, &scdv1.Key{Parts: keyMessage(s, key)})
	}
	return all
}

// sharedIDs returns an entry for each dimension that has any. An empty name stands for all dimensions.
func sharedIDs(ctx context.Context, e *engine.Engine, only string) (all []*scdv1.SharedIds, _ error) {
	schemas, err := e.Dimensions(ctx)
	if err != nil {
		return nil, err
	}
	for _, listed := range schemas {
		if (only != "" && listed.Name != only) || listed.IsDerived() { // which imports no id
			continue
		}
		s, count, first, err := e.SharedIDs(ctx, listed.Name, replicate.MaxListed)
		if err != nil && !isNotFound(err) {
			return nil, err
		}
		if count == 0 {
			continue
		}
		found := &scdv1.SharedIds{Dimension: s.Name, Count: uint64(count)}
		for _, id := range first {
			keys := []*scdv1.Key{{Parts: keyMessage(s, id.Keys[0])}, {Parts: keyMessage(s, id.Keys[1])}}
			found.Ids = append(found.Ids, &scdv1.SharedId{VersionId: id.VersionID, Keys: keys})
		}
		all = append(all, found)
	}
	return all, nil
}
