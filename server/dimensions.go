package server

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/scd/scd/derive"
	"github.com/scd/scd/engine"
	"github.com/scd/scd/engine/refusal"
	"github.com/scd/scd/engine/schema"
	scdv1 "github.com/scd/scd/gen/scd/v1"
	"github.com/scd/scd/internal/backup/continuous"
	"github.com/scd/scd/internal/message"
	"github.com/scd/scd/internal/quote"
	"github.com/scd/scd/query"
	"github.com/scd/scd/replicate"
	"github.com/scd/scd/server/internal/apierror"
	"github.com/scd/scd/server/internal/auth"
)

type dimensionService struct {
	scdv1.UnimplementedDimensionServiceServer
	engine     *engine.Engine
	replicator *replicate.Replicator
	queries    *query.Engine
	derived    derivedDimensions
	backup     *continuous.Shipper
	auth       auth.Authenticator
	serving    context.Context //nolint:containedctx // it ends when the server stops
}

func (s *dimensionService) ApplyDimension(
	ctx context.Context, r *scdv1.ApplyDimensionRequest,
) (*scdv1.ApplyDimensionResponse, error) {
	definition, options, err := s.readApply(ctx, r)
	if err != nil {
		return nil, err
	}
	applied, err := s.derived.deriver.Apply(ctx, definition, options)
	if err != nil {
		return nil, err
	}
	answer := &scdv1.ApplyDimensionResponse{
		Definition: message.OfDefinition(applied.Schema), Created: applied.Created, Plan: applied.Plan,
		NeedsAllowDrop: applied.NeedsAllowDrop,
	}
	if definition.IsDerived() {
		answer.Derived = s.derived.appliedOf(ctx, applied)
	} else if len(applied.Plan) > 0 {
		answer.Columns, answer.Impact = columnsOf(applied.Schema), impactOf(applied.Schema, &applied.Impact)
	}
	return answer, nil
}

func invalidDefinition(err error) error { return refusal.New(refusal.InvalidDefinition, "%v", err) }

func (s *dimensionService) readApply(
	ctx context.Context, r *scdv1.ApplyDimensionRequest,
) (d schema.Definition, o derive.ApplyOptions, err error) {
	o.DryRun, o.AllowDrop, o.SkipEvaluation = r.GetDryRun(), r.GetAllowDrop(), r.GetSkipEvaluation()
	o.Authorize = s.auth.Reader(credentialsOf(ctx))
	if o.SkipEvaluation && !o.DryRun {
		return d, o, refusal.New(refusal.InvalidRequest, "skip_evaluation needs dry_run")
	}
	for _, m := range r.GetAlongside() {
		other, err := message.Definition("", m)
		if err != nil {
			return d, o, invalidDefinition(fmt.Errorf("the definition of %s: %w", quote.Text(m.GetName()), err))
		}
		o.Alongside = append(o.Alongside, other)
	}
	d, err = message.Definition(r.GetDimension(), r.GetDefinition())
	if err != nil {
		return d, o, invalidDefinition(err)
	}
	unknown := r.GetDefinition().GetUnknown()
	if !d.IsDerived() || unknown == nil {
		return d, o, nil
	}
	// Only the query tells the types of the unknown member's values.
	check := o
	check.DryRun, check.SkipEvaluation = true, true
	checked, err := s.derived.deriver.Apply(ctx, d, check)
	if err != nil {
		return d, o, err
	}
	d.Unknown, err = message.UnknownMember(unknown, checked.Schema.Columns)
	if err != nil {
		return d, o, invalidDefinition(err)
	}
	return d, o, nil
}

func (s *dimensionService) GetDimension(
	ctx context.Context, r *scdv1.GetDimensionRequest,
) (*scdv1.GetDimensionResponse, error) {
	found, err := s.engine.Dimension(ctx, r.GetDimension())
	if err != nil {
		return nil, err
	}
	table, err := s.sourceTable(ctx, r.GetDimension())
	if err != nil {
		return nil, err
	}
	return &scdv1.GetDimensionResponse{Definition: message.OfDefinition(found), SourceTable: table}, nil
}

func (s *dimensionService) ListDimensions(
	ctx context.Context, _ *scdv1.ListDimensionsRequest,
) (*scdv1.ListDimensionsResponse, error) {
	all, err := s.engine.Dimensions(ctx)
	answer := &scdv1.ListDimensionsResponse{}
	for _, found := range all {
		if mayRead(ctx, found.Name) {
			answer.Dimensions = append(answer.Dimensions, message.OfDefinition(found))
		}
	}
	return answer, err
}

func (s *dimensionService) DropDimension(
	ctx context.Context, r *scdv1.DropDimensionRequest,
) (*scdv1.DropDimensionResponse, error) {
	name := r.GetDimension()
	defer s.queries.Forget(name)
	if r.GetTables() == scdv1.Tables_TABLES_DROP {
		pending, err := s.replicator.Drop(ctx, name)
		return &scdv1.DropDimensionResponse{Pending: pending}, s.hideReaders(ctx, err)
	}
	if r.GetTables() != scdv1.Tables_TABLES_KEEP {
		if err := s.refuseIfReplicated(ctx, name); err != nil {
			return nil, err
		}
	}
	return &scdv1.DropDimensionResponse{}, s.hideReaders(ctx, s.engine.Drop(ctx, name))
}

// hideReaders takes the dimensions that the caller may not read out of a refused drop.
func (s *dimensionService) hideReaders(ctx context.Context, err error) error {
	refused, ok := errors.AsType[*engine.SourceError](err)
	if !ok {
		return err
	}
	authorize := s.auth.Reader(credentialsOf(ctx))
	return refused.Naming(func(name string) bool { return authorize == nil || authorize(name) == nil })
}

func (s *dimensionService) refuseIfReplicated(ctx context.Context, name string) error {
	if _, err := s.engine.Dimension(ctx, name); err != nil {
		return err
	}
	destinations, err := s.replicator.DestinationsOf(ctx, name)
	if err != nil || len(destinations) == 0 {
		return err
	}
	return refusal.New(apierror.NeedsTablesChoice, "%s may have tables in %s: set tables to drop if they should go too, "+
		"or to keep if they should stay, out of the reach of any erasure", name, strings.Join(destinations, " and "))
}
