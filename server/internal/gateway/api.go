package gateway

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os"
	"reflect"
	"strings"
	"time"

	"github.com/grpc-ecosystem/grpc-gateway/v2/runtime"
	statuspb "google.golang.org/genproto/googleapis/rpc/status"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/scd/scd/engine/refusal"
	scdv1 "github.com/scd/scd/gen/scd/v1"
	"github.com/scd/scd/internal/apijson"
	"github.com/scd/scd/internal/quote"
	"github.com/scd/scd/server/internal/admission"
	"github.com/scd/scd/server/internal/apierror"
)

// newAPI reads the body within the limits. It also takes the query away from grpc-gateway, whose parser ignores
// unknown parameters and can only be replaced for the whole process.
func (g *gateway) newAPI() (http.HandlerFunc, error) {
	routes := runtime.NewServeMux(
		runtime.WithMarshalerOption(runtime.MIMEWildcard, marshaler{}),
		runtime.WithErrorHandler(writeStatus),
		runtime.WithRoutingErrorHandler(writeNoRoute),
		runtime.WithForwardResponseOption(setETag),
		runtime.WithDisablePathLengthFallback(),
		runtime.WithWriteContentLength(),
	)
	ctx, local := context.Background(), localConn(g.Call)
	err := errors.Join(
		scdv1.RegisterDimensionServiceHandlerClient(ctx, routes, scdv1.NewDimensionServiceClient(local)),
		scdv1.RegisterReplicationServiceHandlerClient(ctx, routes, scdv1.NewReplicationServiceClient(local)),
		scdv1.RegisterStoreServiceHandlerClient(ctx, routes, scdv1.NewStoreServiceClient(local)),
		scdv1.RegisterQueryServiceHandlerClient(ctx, routes, scdv1.NewQueryServiceClient(local)),
	)
	return func(w http.ResponseWriter, r *http.Request) {
		s := &Stream{Credentials: credentialsOf(r), Header: r.Header}
		ctx := context.WithValue(r.Context(), streamKey{}, s)
		if timeout := r.Header.Get("Grpc-Timeout"); timeout != "" {
			end := len(timeout) - 1
			d, err := time.ParseDuration(timeout[:end] + timeoutUnits[timeout[end]])
			if err != nil {
				g.writeRefusal(w, r, invalid("Grpc-Timeout is not a number and a unit, such as 500m or 2S"))
				return
			}
			var cancel context.CancelFunc
			ctx, cancel = context.WithTimeout(ctx, d)
			defer cancel()
		}
		r = r.Clone(ctx)
		data, err := g.readRequest(w, r, s)
		if err != nil {
			g.writeRefusal(w, r, err)
			return
		}
		defer func() {
			s.bodyClaim.Release()
			s.AnswerClaim.Release()
		}()
		if wantsCSV(r) {
			g.serveCSV(w, r, data)
			return
		}
		// A body is JSON whatever it claims: curl -d calls it a form. grpc-gateway needs no other header either.
		r.Body, r.URL.RawQuery, r.Header = body{bytes.NewBuffer(data)}, "", http.Header{}
		routes.ServeHTTP(w, r)
	}, err
}

var timeoutUnits = map[byte]string{'H': "h", 'M': "m", 'S': "s", 'm': "ms", 'u': "us", 'n': "ns"}

func writeStatus(
	_ context.Context, _ *runtime.ServeMux, _ runtime.Marshaler, w http.ResponseWriter, r *http.Request, err error,
) {
	st := status.Convert(err)
	code, reason := runtime.HTTPStatusFromCode(st.Code()), apierror.ReasonIn(st)
	if reason == refusal.RevisionMismatch && r.Context().Value(streamKey{}).(*Stream).condition != "" {
		code = http.StatusPreconditionFailed // as HTTP has it for a condition in a header
	}
	writeError(w, code, errorBodyOf(st))
}

func writeNoRoute(
	_ context.Context, _ *runtime.ServeMux, _ runtime.Marshaler, w http.ResponseWriter, r *http.Request, code int,
) {
	message := fmt.Sprintf("there is no route for %s: /openapi.json lists the routes", quote.Text(r.Method+" "+r.URL.Path))
	writeError(w, code, errorBody{Reason: apierror.RouteNotFound, Message: message})
}

func invalid(format string, args ...any) error {
	return refusal.New(refusal.InvalidRequest, format, args...)
}

var errBodyTooLarge = refusal.New(refusal.LimitExceeded, "%s", admission.TooLarge("body", admission.MaxMessageBytes))

func (g *gateway) readRequest(w http.ResponseWriter, r *http.Request, s *Stream) (data []byte, err error) {
	s.condition, err = conditionOf(r)
	if err != nil {
		return nil, err
	}
	s.query, err = url.ParseQuery(r.URL.RawQuery)
	if err != nil {
		return nil, invalid("the query is malformed: %s", quote.Cut(err.Error()))
	}
	for name := range s.query {
		if r.Method == http.MethodPost {
			return nil, invalid("unknown query parameter %s: a POST takes everything in its body", quote.Text(name))
		}
	}
	budget, dimension := g.Admission.Budget(writes(r)), dimensionInPath(r)
	arrival := budget.Arrive()
	defer arrival.End()
	data, err = arrival.Read(r.Body, r.ContentLength, admission.MaxMessageBytes, func([]byte) string { return dimension })
	switch {
	case errors.Is(err, admission.ErrTooLarge):
		return nil, errBodyTooLarge
	case errors.Is(err, os.ErrDeadlineExceeded):
		return nil, g.Admission.StallError()
	case errors.Is(err, admission.ErrBusy):
		return nil, err
	case err != nil:
		return nil, invalid("the body broke off")
	case r.ContentLength != 0:
		_ = http.NewResponseController(w).SetReadDeadline(time.Time{})
	}
	// Otherwise a DELETE with some keys in its body would drop the whole dimension.
	if r.Method != http.MethodPost && r.Method != http.MethodPut {
		if len(bytes.Trim(data, "{} \t\r\n")) == 0 {
			return nil, nil
		}
		return nil, invalid(
			"only POST and PUT take a body: reads take query parameters, and rows are deleted by POST :delete")
	}
	weight := admission.WeighJSON(data)
	arrival.End()
	s.bodyClaim, err = budget.Acquire(r.Context(), dimension, weight, len(data))
	return data, err
}

// writes reports whether a request may change something. It goes by the route, since the body has not been read yet.
func writes(r *http.Request) bool {
	return r.Method != http.MethodGet && r.Method != http.MethodHead &&
		!strings.HasSuffix(r.URL.Path, ":lookup") && r.URL.Path != queryPath
}

// dimensionInPath returns "" if the route names none.
func dimensionInPath(r *http.Request) string {
	name, found := strings.CutPrefix(r.URL.Path, "/v1/dimensions/")
	if !found {
		return ""
	}
	if end := strings.IndexAny(name, "/:"); end >= 0 {
		name = name[:end]
	}
	return name
}

// A body is a request's body, already read.
type body struct{ *bytes.Buffer }

func (body) Close() error { return nil }

// marshaler plugs apijson into grpc-gateway.
type marshaler struct{}

func (marshaler) ContentType(any) string { return jsonType }

func (m marshaler) StreamContentType(first any) string {
	if arrowIn(first) != nil {
		return arrowType
	}
	if _, isOneObject := first.(*scdv1.QueryResponse); isOneObject {
		return m.ContentType(first)
	}
	return "application/x-ndjson"
}

// Delimiter is empty, because every message ends its line.
func (marshaler) Delimiter() []byte { return nil }

func (marshaler) Marshal(v any) ([]byte, error) {
	switch wrapped := v.(type) { // as grpc-gateway sends a stream's messages, and the error that ends it
	case map[string]any:
		v = wrapped["result"]
	case map[string]proto.Message:
		st := status.FromProto(wrapped["error"].(*statuspb.Status))
		return fmt.Appendf(nil, `{"error":%s}`+"\n", errorBodyOf(st).marshal()), nil
	}
	if piece := arrowIn(v); piece != nil {
		return piece, nil
	}
	switch m := v.(type) {
	case *scdv1.QueryResponse:
		return append(apijson.MarshalQueryPart(m), '\n'), nil
	case proto.Message:
		return append(apijson.Marshal(m), '\n'), nil
	}
	return nil, fmt.Errorf("%T is not a message", v)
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
		data := b.Bytes()
		*b.Buffer = bytes.Buffer{} // or the request would keep them until it is answered
		return m.Unmarshal(data, v)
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
