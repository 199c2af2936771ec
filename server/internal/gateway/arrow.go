package gateway

import (
	"net/http"
	"strings"

	scdv1 "github.com/scd/scd/gen/scd/v1"
)

// An Accept header with arrowType stands for a request's field arrow. The body of the answer is then that field of
// each message in turn.
const arrowType = "application/vnd.apache.arrow.stream"

func setArrow(request any, header http.Header) {
	accepted := func() bool { return strings.Contains(strings.Join(header.Values("Accept"), ","), arrowType) }
	switch r := request.(type) {
	case *scdv1.ExportRequest:
		r.Arrow = accepted()
	case *scdv1.QueryRequest:
		r.Arrow = accepted()
	}
}

// arrowIn returns nil for an answer that is not a piece of an Arrow stream.
func arrowIn(answer any) []byte {
	if m, ok := answer.(interface{ GetArrow() []byte }); ok {
		return m.GetArrow()
	}
	return nil
}
