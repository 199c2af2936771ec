package server

import (
	"google.golang.org/grpc"

	"github.com/scd/scd/engine"
	"github.com/scd/scd/engine/schema"
	scdv1 "github.com/scd/scd/gen/scd/v1"
	"github.com/scd/scd/internal/format/parquet"
	"github.com/scd/scd/query"
	"github.com/scd/scd/server/internal/arrowstream"
)

// An arrowExport turns the pages of an export into an Arrow stream with the columns of a destination's table.
type arrowExport struct {
	history bool
	writer  *arrowstream.Writer
	width   int
}

func (x *arrowExport) encode(page *engine.Page) ([]byte, error) {
	if x.writer == nil {
		columns := parquet.HistoryColumns(page.Schema)
		if !x.history {
			columns = columns[:len(columns)-parquet.HistoryOnly]
		}
		names, types := make([]string, len(columns)), make([]schema.Type, len(columns))
		for i, c := range columns {
			names[i], types[i] = c.Name, c.Type
		}
		x.writer, x.width = arrowstream.NewWriter(names, types), len(columns)
	}
	var row []schema.Value
	for i := range page.Versions {
		row = parquet.History{Schema: page.Schema}.AppendRow(row[:0], &page.Versions[i])
		x.writer.Append(row[:x.width])
	}
	return x.writer.Flush(page.NextToken == "")
}

// sendArrowResult returns a function that sends the pages of one query's result as an Arrow stream.
func sendArrowResult(stream grpc.ServerStreamingServer[scdv1.QueryResponse]) func(*query.Page) error {
	var writer *arrowstream.Writer
	return func(page *query.Page) error {
		if writer == nil {
			names, types := make([]string, len(page.Columns)), make([]schema.Type, len(page.Columns))
			for i, c := range page.Columns {
				names[i], types[i] = c.Name, c.Type
			}
			writer = arrowstream.NewWriter(schema.NumberRepeats(names), types)
		}
		for _, row := range page.Rows {
			writer.Append(row)
		}
		piece, err := writer.Flush(page.Last)
		if err != nil {
			return err
		}
		return stream.Send(&scdv1.QueryResponse{Arrow: piece, LastPage: page.Last})
	}
}
