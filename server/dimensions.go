package server

import (
	"context"
	"slices"

	"github.com/scd/scd/engine"
	"github.com/scd/scd/engine/schema"
	scdv1 "github.com/scd/scd/gen/scd/v1"
	"github.com/scd/scd/internal/apijson"
	"github.com/scd/scd/internal/quote"
	"github.com/scd/scd/replicate"
)

type dimensionService struct {
	scdv1.UnimplementedDimensionServiceServer
	engine     *engine.Engine
	replicator *replicate.Replicator
	serving    context.Context //nolint:containedctx // it ends when the server stops
}

func (s *dimensionService) ApplyDimension(ctx context.Context, r *scdv1.ApplyDimensionRequest) (*scdv1.ApplyDimensionResponse, error) {
	definition, err := DefinitionOf(r.GetDimension(), r.GetDefinition())
	if err != nil {
		return nil, err
	}
	applied, err := s.engine.Apply(ctx, definition, engine.ApplyOptions{DryRun: r.GetDryRun(), AllowDrop: r.GetAllowDrop()})
	if err != nil {
		return nil, err
	}
	answer := &scdv1.ApplyDimensionResponse{
		Definition: definitionMessage(applied.Schema), Created: applied.Created, Plan: applied.Plan, NeedsAllowDrop: applied.NeedsAllowDrop,
	}
	if len(applied.Plan) > 0 {
		answer.Columns, answer.Impact = columnsOf(applied.Schema), impactOf(applied.Schema, &applied.Impact)
	}
	return answer, nil
}

func (s *dimensionService) GetDimension(ctx context.Context, r *scdv1.GetDimensionRequest) (*scdv1.GetDimensionResponse, error) {
	found, err := s.engine.Dimension(ctx, r.GetDimension())
	if err != nil {
		return nil, err
	}
	return &scdv1.GetDimensionResponse{Definition: definitionMessage(found)}, nil
}

func (s *dimensionService) ListDimensions(ctx context.Context, _ *scdv1.ListDimensionsRequest) (*scdv1.ListDimensionsResponse, error) {
	all, err := s.engine.Dimensions(ctx)
	answer := &scdv1.ListDimensionsResponse{}
	for _, found := range all {
		answer.Dimensions = append(answer.Dimensions, definitionMessage(found))
	}
	return answer, err
}

func (s *dimensionService) DropDimension(ctx context.Context, r *scdv1.DropDimensionRequest) (*scdv1.DropDimensionResponse, error) {
	return &scdv1.DropDimensionResponse{}, s.engine.Drop(ctx, r.GetDimension())
}

// DefinitionOf reads the API's form of a definition. name, if set, is the one that it must have.
func DefinitionOf(name string, m *scdv1.Definition) (schema.Definition, error) {
	d := schema.Definition{
		Name: name, Key: m.GetKey(), MaxFuture: m.GetMaxFuture(), Retain: m.GetRetain(),
		Nulls:       schema.Nulls(apijson.EnumName(m.GetNulls())),
		HardDeletes: schema.HardDeletes(apijson.EnumName(m.GetHardDeletes())),
		Type1:       schema.Type1(apijson.EnumName(m.GetType1())),
		Order:       schema.Order(apijson.EnumName(m.GetOrder())),
	}
	if name == "" {
		d.Name = m.GetName()
	} else if m.GetName() != "" && m.GetName() != name {
		return d, refuse(engine.InvalidDefinition, "the definition is named %s, but the request is for %s", quote.Text(m.GetName()), quote.Text(name))
	}
	for _, c := range m.GetColumns() {
		t, err := schema.ParseType(c.GetType())
		if err != nil {
			return d, refuse(engine.InvalidDefinition, "column %s: %v", quote.Text(c.GetName()), err)
		}
		column := schema.Column{
			Name: c.GetName(), Type: t, SCD: 2, Nulls: schema.Nulls(apijson.EnumName(c.GetNulls())),
			Required: c.GetRequired(), RenamedFrom: c.GetRenamedFrom(),
		}
		if c.Scd != nil {
			column.SCD = int(c.GetScd())
		}
		d.Columns = append(d.Columns, column)
	}
	return d, nil
}

func definitionMessage(s *schema.Schema) *scdv1.Definition {
	m := &scdv1.Definition{
		Name: s.Name, Key: s.Key, MaxFuture: s.MaxFuture,
		Nulls:       apijson.EnumByName[scdv1.Nulls](string(s.Nulls)),
		HardDeletes: apijson.EnumByName[scdv1.HardDeletes](string(s.HardDeletes)),
		Type1:       apijson.EnumByName[scdv1.Type1](string(s.Type1)),
		Order:       apijson.EnumByName[scdv1.Order](string(s.Order)),
	}
	if s.Retain != "" {
		m.Retain = new(s.Retain)
	}
	for _, c := range s.Columns {
		column := &scdv1.Column{Name: c.Name, Type: c.Type.String(), Nulls: apijson.EnumByName[scdv1.Nulls](string(c.Nulls))}
		if !slices.Contains(s.Key, c.Name) {
			column.Scd = new(int32(c.SCD))
		}
		if c.Required {
			column.Required = new(true)
		}
		m.Columns = append(m.Columns, column)
	}
	return m
}
