package infer

import (
	"context"

	"github.com/scd/scd/engine/schema"
	"github.com/scd/scd/internal/format/tabular"
	"github.com/scd/scd/internal/ingest"
	"github.com/scd/scd/internal/ingest/bind"
	"github.com/scd/scd/internal/ingest/debezium"
)

// A NewColumn is one that a source has a value for, and a dimension lacks.
type NewColumn struct {
	schema.Column
	// Remark, if set, says what a person should check.
	Remark string
	// Refusal, if set, says why the column's type cannot be told.
	Refusal error
}

// NewColumnsOfFiles reads every row of the files that have a column which is new to b. It gives no warning, because the
// load that follows gives the same.
func NewColumnsOfFiles(
	ctx context.Context, r *ingest.Reader, b *bind.Binder, files []*tabular.File,
) ([]NewColumn, error) {
	quiet := *r
	quiet.Layout.Known = b.Known
	n := &inferrer{Reader: &quiet, binder: b, byName: map[string]*profile{}}
	for _, f := range files {
		if err := n.read(ctx, f); err != nil {
			return nil, err
		}
	}
	return n.newColumns(), nil
}

// NewColumnsOfMessages is NewColumnsOfFiles for some JSON objects, which may be Debezium's events. It skips a message
// that cannot be read.
func NewColumnsOfMessages(b *bind.Binder, messages []debezium.Message, areEvents bool) []NewColumn {
	n := &inferrer{Reader: &ingest.Reader{Settings: b.Settings}, binder: b, byName: map[string]*profile{}}
	n.Mapping = b.Mapping
	var records sampler = &objectSampler{}
	if areEvents {
		records = &debezium.Sampler{Settings: b.Settings}
	}
	t := n.newTableProfile(&tabular.Table{Open: true}, map[*profile]profile{})
	for _, m := range messages {
		if columns, cells, err := records.Sample(m); err == nil {
			t.add(columns, cells, 0)
		}
	}
	_ = t.refuseUndecided(records) // each column has its own Refusal
	return n.newColumns()
}

func (n *inferrer) newColumns() (columns []NewColumn) {
	for _, p := range n.profiles {
		if p.values == 0 && !p.hasUntyped {
			continue
		}
		t, remark := p.proposeWithRoom()
		if hint := n.binder.RoleHint(p.name); hint != "" {
			remark = hint
		}
		columns = append(columns, NewColumn{schema.Column{Name: p.name, Type: t, SCD: 2}, remark, p.refusal})
	}
	return columns
}

// proposeWithRoom is propose for a type that nobody checks, and that later values must fit too.
func (p *profile) proposeWithRoom() (schema.Type, string) {
	t, remark := p.propose()
	isFraction := t.Kind == schema.Decimal || (t.Kind == schema.Int && p.hasPoint)
	if isFraction && p.declared.Kind == schema.Null {
		t, _ = schema.RoomyDecimal(p.whole, t.Scale) // propose has found that a decimal holds them
	}
	return t, remark
}
