package gateway

import (
	"net/http"

	"github.com/scd/scd/engine/refusal"
	scdv1 "github.com/scd/scd/gen/scd/v1"
	"github.com/scd/scd/internal/format/tabular"
	"github.com/scd/scd/internal/ingest/export"
	"github.com/scd/scd/server/internal/apierror"
)

const queryPath = "/v1/query"

// wantsCSV reports whether a request is a query whose sender prefers CSV.
func wantsCSV(r *http.Request) bool {
	return r.Method == http.MethodPost && r.URL.Path == queryPath && preferredType(r.Header) == csvType
}

// serveCSV answers a query as `scd sql --format csv` does. CSV has no way to say that it lacks rows, so after the
// first of them an error aborts the connection.
func (g *gateway) serveCSV(w http.ResponseWriter, r *http.Request, body []byte) {
	request, to := &scdv1.QueryRequest{}, &csvWriter{ResponseWriter: w}
	err := marshaler{}.Unmarshal(body, request)
	switch {
	case err != nil:
		err = apierror.Status(refusal.InvalidRequest, err.Error())
	case request.GetMaxRows() > 0:
		err = apierror.Status(refusal.InvalidRequest,
			"CSV cannot say that max_rows has left rows out: use LIMIT in the statement, or ask for JSON")
	case !r.ProtoAtLeast(1, 1):
		err = apierror.Status(refusal.InvalidRequest,
			"over HTTP/1.0 a CSV file that breaks off looks whole: have the client, and any proxy, use HTTP/1.1")
	default:
		_, err = export.Query(r.Context(), scdv1.NewQueryServiceClient(localConn(g.Call)), request,
			&export.Output{Stdout: to, Format: string(tabular.CSV)})
	}
	if err != nil && to.begun {
		panic(http.ErrAbortHandler)
	} else if err != nil {
		writeStatus(r.Context(), nil, nil, w, r, err)
	}
}

// A csvWriter sends each part of the file at once.
type csvWriter struct {
	http.ResponseWriter
	begun bool
}

func (w *csvWriter) Write(b []byte) (int, error) {
	if !w.begun {
		w.Header().Set("Content-Type", csvType+"; charset=utf-8")
		w.begun = true
	}
	n, err := w.ResponseWriter.Write(b)
	if err != nil {
		return n, err
	}
	return n, http.NewResponseController(w.ResponseWriter).Flush()
}
