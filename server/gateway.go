package server

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"reflect"

	"github.com/grpc-ecosystem/grpc-gateway/v2/runtime"
	statuspb "google.golang.org/genproto/googleapis/rpc/status"
	"google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/scd/scd/engine"
	scdv1 "github.com/scd/scd/gen/scd/v1"
	"github.com/scd/scd/internal/apijson"
	"github.com/scd/scd/internal/quote"
)

func (s *Server) newHandler(local *localConn, metrics http.Handler) (http.Handler, error) {
	gateway := runtime.NewServeMux(
		runtime.WithMarshalerOption(runtime.MIMEWildcard, marshaler{}),
		runtime.WithErrorHandler(writeStatus),
		runtime.WithRoutingErrorHandler(writeNoRoute),
		runtime.WithDisablePathLengthFallback(),
		runtime.WithWriteContentLength(),
	)
	ctx := context.Background()
	err := errors.Join(
		scdv1.RegisterDimensionServiceHandlerClient(ctx, gateway, scdv1.NewDimensionServiceClient(local)),
		scdv1.RegisterReplicationServiceHandlerClient(ctx, gateway, scdv1.NewReplicationServiceClient(local)),
	)
	mux := http.NewServeMux()
	mux.Handle("/", prepare(gateway))
	mux.HandleFunc("GET /healthz", func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, "ok\n") })
	mux.HandleFunc("GET /readyz", s.serveReadiness)
	mux.Handle("GET /metrics", metrics)
	return mux, err
}

func (s *Server) serveReadiness(w http.ResponseWriter, r *http.Request) {
	if health, _ := s.health.Check(r.Context(), &grpc_health_v1.HealthCheckRequest{}); health.GetStatus() != grpc_health_v1.HealthCheckResponse_SERVING {
		writeError(w, http.StatusServiceUnavailable, reasonStopping, "the server is stopping")
		return
	}
	_, _ = io.WriteString(w, "ok\n")
}

func writeNoRoute(_ context.Context, _ *runtime.ServeMux, _ runtime.Marshaler, w http.ResponseWriter, r *http.Request, code int) {
	writeError(w, code, reasonRouteNotFound, fmt.Sprintf("there is no route for %s", quote.Text(r.Method+" "+r.URL.Path)))
}

// queryKey holds a request's query in its context, for localConn.
type queryKey struct{}

// prepare reads the body within the limit, and takes the query away from the gateway,
// whose parser ignores unknown parameters and can only be replaced for the whole process.
func prepare(gateway http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("X-Content-Type-Options", "nosniff")
		query, err := url.ParseQuery(r.URL.RawQuery)
		if err != nil {
			writeError(w, http.StatusBadRequest, engine.InvalidRequest, "the query is malformed: "+quote.Cut(err.Error()))
			return
		}
		if r.Method == http.MethodPost {
			for name := range query {
				writeError(w, http.StatusBadRequest, engine.InvalidRequest,
					fmt.Sprintf("unknown query parameter %s: a POST takes everything in its body", quote.Text(name)))
				return
			}
		}
		data, err := io.ReadAll(http.MaxBytesReader(w, r.Body, maxMessageBytes))
		if _, tooLarge := errors.AsType[*http.MaxBytesError](err); tooLarge {
			writeError(w, http.StatusRequestEntityTooLarge, engine.LimitExceeded,
				fmt.Sprintf("the body is over the limit of %d MiB: send smaller batches, or stream a snapshot over gRPC", maxMessageBytes>>20))
			return
		} else if err != nil {
			writeError(w, http.StatusBadRequest, engine.InvalidRequest, "the body broke off")
			return
		}
		// Otherwise a DELETE with some keys in its body would drop the whole dimension.
		if r.Method != http.MethodPost && r.Method != http.MethodPut && len(bytes.Trim(data, "{} \t\r\n")) > 0 {
			writeError(w, http.StatusBadRequest, engine.InvalidRequest,
				"only POST and PUT take a body: reads take query parameters, and rows are deleted by POST :delete")
			return
		}
		r = r.Clone(context.WithValue(r.Context(), queryKey{}, query))
		r.Body, r.URL.RawQuery = body{bytes.NewBuffer(data)}, ""
		// A body is JSON whatever it claims: curl -d calls it a form.
		r.Header.Del("Content-Type")
		gateway.ServeHTTP(w, r)
	})
}

// A body is a request's body, already read.
type body struct{ *bytes.Buffer }

func (body) Close() error { return nil }

// marshaler plugs apijson into the gateway.
type marshaler struct{}

func (marshaler) ContentType(any) string { return "application/json" }

func (marshaler) StreamContentType(any) string { return "application/x-ndjson" }

// Delimiter is empty, because every message ends its line.
func (marshaler) Delimiter() []byte { return nil }

func (marshaler) Marshal(v any) ([]byte, error) {
	switch wrapped := v.(type) { // as the gateway sends a stream's messages, and the error that ends it
	case map[string]any:
		v = wrapped["result"]
	case map[string]proto.Message:
		st := status.FromProto(wrapped["error"].(*statuspb.Status))
		return fmt.Appendf(nil, `{"error":%s}`+"\n", errorJSON(reasonIn(st), st.Message())), nil
	}
	m, ok := v.(proto.Message)
	if !ok {
		return nil, fmt.Errorf("%T is not a message", v)
	}
	return append(apijson.Marshal(m), '\n'), nil
}

func (marshaler) Unmarshal(data []byte, v any) error {
	m, ok := v.(proto.Message)
	if !ok { // a pointer to the field that the body fills
		field := reflect.ValueOf(v).Elem()
		field.Set(reflect.New(field.Type().Elem()))
		m = field.Interface().(proto.Message)
	}
	if len(data) == 0 {
		return nil
	}
	return apijson.Unmarshal(data, m)
}

func (m marshaler) NewDecoder(r io.Reader) runtime.Decoder {
	return runtime.DecoderFunc(func(v any) error {
		b := r.(body)
		return m.Unmarshal(b.Next(b.Len()), v)
	})
}

func (m marshaler) NewEncoder(w io.Writer) runtime.Encoder {
	return runtime.EncoderFunc(func(v any) error {
		data, err := m.Marshal(v)
		if err == nil {
			_, err = w.Write(data)
		}
		return err
	})
}
