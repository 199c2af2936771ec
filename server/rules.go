package server

import (
	"cmp"
	"context"
	"strings"

	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/peer"

	"github.com/scd/scd/engine"
	"github.com/scd/scd/engine/refusal"
	scdv1 "github.com/scd/scd/gen/scd/v1"
	"github.com/scd/scd/internal/access"
	"github.com/scd/scd/internal/wait"
	"github.com/scd/scd/server/internal/admission"
	"github.com/scd/scd/server/internal/apierror"
	"github.com/scd/scd/server/internal/auth"
	"github.com/scd/scd/server/internal/reload"
)

// A rule says who may call a method: those with a right on the request's dimension, or on all if it names none.
// With access.None, that is any caller who is known.
type rule struct {
	right access.Right
	// open lets in unknown callers too.
	open bool
	// bulk counts the method's calls as admission.Bulk.
	bulk bool
	// query counts them as admission.Query.
	query bool
	// idles is for a stream that a client keeps open between its requests, and can open again at no loss.
	idles bool
}

var (
	readers = rule{right: access.Read}
	writers = rule{right: access.Write}
	admins  = rule{right: access.Admin}
)

// rules has every method that may be called. Any other is refused, whoever asks.
var rules = map[string]rule{
	"/grpc.health.v1.Health/Check":                                   {open: true},
	"/grpc.health.v1.Health/List":                                    {open: true},
	"/grpc.health.v1.Health/Watch":                                   {},
	"/grpc.reflection.v1.ServerReflection/ServerReflectionInfo":      {},
	"/grpc.reflection.v1alpha.ServerReflection/ServerReflectionInfo": {},
	scdv1.DimensionService_ListDimensions_FullMethodName:             {}, // which leaves out what the caller may not read

	scdv1.QueryService_Query_FullMethodName: {query: true}, // which checks each dimension that the SQL names

	scdv1.DimensionService_GetDimension_FullMethodName:  readers,
	scdv1.DimensionService_Get_FullMethodName:           readers,
	scdv1.DimensionService_Lookup_FullMethodName:        readers,
	scdv1.DimensionService_Scan_FullMethodName:          readers,
	scdv1.DimensionService_History_FullMethodName:       readers,
	scdv1.DimensionService_Count_FullMethodName:         readers,
	scdv1.DimensionService_Explain_FullMethodName:       readers,
	scdv1.DimensionService_ListChanges_FullMethodName:   readers,
	scdv1.DimensionService_ListBatches_FullMethodName:   readers,
	scdv1.DimensionService_ListAffected_FullMethodName:  readers,
	scdv1.DimensionService_Diff_FullMethodName:          readers,
	scdv1.DimensionService_Watch_FullMethodName:         readers,
	scdv1.ReplicationService_Status_FullMethodName:      readers,
	scdv1.DimensionService_LookupStream_FullMethodName:  {right: access.Read, idles: true},
	scdv1.DimensionService_Export_FullMethodName:        {right: access.Read, bulk: true},
	scdv1.DimensionService_ExportChanges_FullMethodName: {right: access.Read, bulk: true},

	scdv1.DimensionService_Upsert_FullMethodName:         writers,
	scdv1.DimensionService_UpsertStream_FullMethodName:   writers,
	scdv1.DimensionService_Delete_FullMethodName:         writers,
	scdv1.DimensionService_Snapshot_FullMethodName:       writers,
	scdv1.DimensionService_SnapshotStream_FullMethodName: {right: access.Write, bulk: true},
	scdv1.DimensionService_Truncate_FullMethodName:       writers,
	scdv1.ReplicationService_Sync_FullMethodName:         writers, // but see authorize
	scdv1.DimensionService_Refresh_FullMethodName:        writers, // likewise
	scdv1.DimensionService_Write_FullMethodName:          writers, // on each dimension: see authorize
	scdv1.ReplicationService_RunSource_FullMethodName:    writers, // likewise

	scdv1.DimensionService_ApplyDimension_FullMethodName:     admins,
	scdv1.DimensionService_DropDimension_FullMethodName:      admins,
	scdv1.DimensionService_Revert_FullMethodName:             admins,
	scdv1.DimensionService_Erase_FullMethodName:              admins,
	scdv1.DimensionService_ImportSuppressions_FullMethodName: admins,
	scdv1.ReplicationService_Suspend_FullMethodName:          admins,
	scdv1.ReplicationService_Resume_FullMethodName:           admins,
	scdv1.ReplicationService_Verify_FullMethodName:           admins,
	scdv1.StoreService_Check_FullMethodName:                  admins,
	scdv1.StoreService_Backup_FullMethodName:                 admins,
}

// writes reports whether the method counts against the limits on writes.
func (m *method) writes() bool { return m.right > access.Read }

func (m *method) kind() admission.Kind {
	switch {
	case m.open:
		return admission.Health
	case m.bulk:
		return admission.Bulk
	case m.query:
		return admission.Query
	case m.streams:
		return admission.Stream
	}
	return admission.Unary
}

// authenticate runs before the request is read. It refuses a caller who may use the method on no dimension.
func (c *call) authenticate() (err error) {
	if !c.listed {
		return refusal.New(apierror.Denied, "no right gives access to %s", c.name)
	} else if c.open {
		return nil
	}
	c.credentials = c.readCredentials()
	c.caller, err = c.server.auth.Authenticate(c.credentials)
	if err != nil || c.caller == auth.Anonymous {
		return err
	}
	c.ctx = context.WithValue(engine.WithCaller(c.ctx, c.caller.Name), callKey{}, c)
	return auth.PermitAny(c.caller, c.right)
}

func (c *call) readCredentials() (found auth.Credentials) {
	if c.http != nil {
		return c.http.Credentials
	}
	if c.server.auth.HasFile() {
		found.Authorization = c.header("authorization")
	}
	if from, ok := peer.FromContext(c.ctx); ok {
		if info, ok := from.AuthInfo.(credentials.TLSInfo); ok {
			found.TLS = new(info.State)
		}
	}
	return found
}

func (c *call) header(name string) string {
	if c.http != nil {
		return c.http.Header.Get(name)
	}
	return strings.Join(metadata.ValueFromIncomingContext(c.ctx, name), ",")
}

// callKey finds the call in its context, unless the caller is anonymous.
type callKey struct{}

func callerOf(ctx context.Context) *access.Caller {
	if c, ok := ctx.Value(callKey{}).(*call); ok {
		return c.caller
	}
	return auth.Anonymous
}

func credentialsOf(ctx context.Context) auth.Credentials {
	if c, ok := ctx.Value(callKey{}).(*call); ok {
		return c.credentials
	}
	return auth.Credentials{}
}

// authorize checks each request of a call. A request on a stream may leave out the dimension, to keep the last one.
func (c *call) authorize(request any) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if part, ok := request.(*scdv1.SnapshotStreamRequest); ok {
		request = part.GetPart()
	}
	if r, ok := request.(interface{ GetDimension() string }); ok {
		c.dimension = cmp.Or(r.GetDimension(), c.dimension)
	}
	switch r := request.(type) {
	case *scdv1.ApplyDimensionRequest:
		c.dimension = cmp.Or(c.dimension, r.GetDefinition().GetName())
		for _, other := range r.GetAlongside() {
			if err := auth.Permit(c.caller, access.Admin, other.GetName()); err != nil {
				return err
			}
		}
	case *scdv1.RefreshRequest:
		if r.GetFull() {
			return auth.Permit(c.caller, access.Admin, c.dimension)
		}
	case *scdv1.WriteRequest:
		for _, part := range r.GetWrites() {
			c.dimension = part.GetDimension()
			if err := c.checkRight(); err != nil {
				return err
			}
		}
	case *scdv1.RunSourceRequest:
		for _, name := range c.server.sources.Dimensions(r.GetSource()) {
			c.dimension = name
			if err := c.checkRight(); err != nil {
				return err
			}
		}
	case *scdv1.SyncRequest:
		if r.GetFull() || r.GetTakeOver() {
			return auth.Permit(c.caller, access.Admin, c.dimension)
		}
	}
	if c.streams && c.server.auth.HasFile() {
		c.watchRights.Do(func() { go c.endIfRevoked() })
	}
	return c.checkRight()
}

// checkRight holds a stream to the access file as it is now. The caller holds mu.
func (c *call) checkRight() error {
	if c.open {
		return nil
	} else if !c.streams {
		return auth.Permit(c.caller, c.right, c.dimension)
	}
	caller, err := c.server.auth.Authenticate(c.credentials)
	if err != nil {
		return err
	}
	return auth.Permit(caller, c.right, c.dimension)
}

// endIfRevoked runs beside a stream, which may wait for hours without a request to check.
func (c *call) endIfRevoked() {
	for wait.Sleep(c.ctx, reload.Every) {
		c.mu.Lock()
		if err := c.checkRight(); err != nil {
			c.abort(err)
		}
		c.mu.Unlock()
	}
}
