package gateway

import (
	"net/http"

	scdv1 "github.com/scd/scd/gen/scd/v1"
)

// setArrow has the Accept header stand for a request's field arrow. The body of the answer is then that field of each
// message in turn.
func setArrow(request any, header http.Header) {
	switch r := request.(type) {
	case *scdv1.ExportRequest:
		r.Arrow = preferredType(header) == arrowType
	case *scdv1.QueryRequest:
		r.Arrow = preferredType(header) == arrowType
	}
}

// arrowIn returns nil for an answer that is not a piece of an Arrow stream.
func arrowIn(answer any) []byte {
	if m, ok := answer.(interface{ GetArrow() []byte }); ok {
		return m.GetArrow()
	}
	return nil
}
