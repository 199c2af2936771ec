package server

import (
	"google.golang.org/grpc"

	"github.com/scd/scd/engine/refusal"
	scdv1 "github.com/scd/scd/gen/scd/v1"
	"github.com/scd/scd/internal/message"
	"github.com/scd/scd/query"
	"github.com/scd/scd/server/internal/apierror"
	"github.com/scd/scd/server/internal/auth"
)

type queryService struct {
	scdv1.UnimplementedQueryServiceServer
	queries *query.Engine
	auth    auth.Authenticator
}

func (s *queryService) Query(r *scdv1.QueryRequest, stream grpc.ServerStreamingServer[scdv1.QueryResponse]) error {
	ctx := stream.Context()
	request := query.Request{
		SQL: r.GetSql(), Params: keyOf(r.GetParams()), AsOf: timeOf(r.GetAsOf()), KnownAt: timeOf(r.GetKnownAt()),
		MaxRows: r.GetMaxRows(), Authorize: s.auth.Reader(credentialsOf(ctx)),
	}
	send := sendResult(stream)
	if r.GetArrow() && r.GetMaxRows() > 0 {
		return refusal.New(refusal.InvalidRequest,
			"an Arrow stream cannot say that max_rows has left rows out: use LIMIT instead")
	} else if r.GetArrow() {
		send = sendArrowResult(stream)
	}
	err := s.queries.Query(ctx, request, send)
	return apierror.At(query.PositionOf(err), err)
}

// sendResult returns a function that sends the pages of one query's result.
func sendResult(stream grpc.ServerStreamingServer[scdv1.QueryResponse]) func(*query.Page) error {
	first := true
	return func(page *query.Page) error {
		answer := &scdv1.QueryResponse{Truncated: page.Truncated, LastPage: page.Last}
		for i := 0; first && i < len(page.Columns); i++ {
			c := page.Columns[i]
			answer.Columns = append(answer.Columns, &scdv1.QueryColumn{Name: c.Name, Type: c.Type.String()})
		}
		first = false
		for _, row := range page.Rows {
			values, pointers := make([]scdv1.Value, len(row)), make([]*scdv1.Value, len(row))
			for i, value := range row {
				message.SetValue(&values[i], page.Columns[i].Type, value)
				pointers[i] = &values[i]
			}
			answer.Rows = append(answer.Rows, &scdv1.QueryRow{Values: pointers})
		}
		return stream.Send(answer)
	}
}
