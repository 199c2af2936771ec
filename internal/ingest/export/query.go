package export

import (
	"context"

	"github.com/scd/scd/engine/schema"
	scdv1 "github.com/scd/scd/gen/scd/v1"
	"github.com/scd/scd/internal/format/tabular"
)

// A QueryResult says how much of a query's result was written.
type QueryResult struct {
	Rows      int  `json:"rows"`
	Truncated bool `json:"truncated"`
}

// Count adds a page to the result.
func (r *QueryResult) Count(page *scdv1.QueryResponse) {
	r.Rows += len(page.GetRows())
	r.Truncated = page.GetTruncated()
}

// Query writes the rows of a statement in SQL.
func Query(
	ctx context.Context, client scdv1.QueryServiceClient, request *scdv1.QueryRequest, to *Output,
) (result QueryResult, err error) {
	format, err := to.ChooseFormat(tabular.CSV)
	if err != nil {
		return result, err
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	stream, first, err := FirstPage(client.Query(ctx, request))
	if err != nil {
		return result, err
	}
	columns, err := fileColumns(first.GetColumns())
	if err != nil {
		return result, err
	}
	err = to.WriteRows(format, columns, func(w tabular.Writer) error {
		cells := make([]tabular.Cell, len(columns))
		return EachPage(stream, first, func(page *scdv1.QueryResponse) error {
			result.Count(page)
			for _, row := range page.GetRows() {
				for i, value := range row.GetValues() {
					cells[i] = ValueCell(value)
				}
				if err := w.Write(cells); err != nil {
					return err
				}
			}
			return nil
		})
	})
	return result, err
}

func fileColumns(given []*scdv1.QueryColumn) ([]tabular.Column, error) {
	names := make([]string, len(given))
	for i, c := range given {
		names[i] = c.GetName()
	}
	columns := make([]tabular.Column, len(given))
	for i, name := range schema.NumberRepeats(names) {
		t, err := schema.ParseType(given[i].GetType())
		if err != nil {
			return nil, err
		}
		columns[i] = tabular.Column{Name: name, Type: t}
	}
	return columns, nil
}
