package client

import (
	"context"
	"iter"
	"math"
	"time"

	"google.golang.org/grpc"

	scdv1 "github.com/scd/scd/gen/scd/v1"
)

// GetOptions are for [Dimension.Get]. The zero value asks for the current row.
type GetOptions struct {
	// AsOf is the time at which the row was true.
	AsOf time.Time
	// KnownAt uses only the batches that had been recorded, and not reverted, at that moment.
	KnownAt time.Time
	// AsReceived answers as if every column were of type 2, so that one of type 0, 1 or 3 has the value that was
	// received for the time. The answer has no previous_ or current_ column, so a row type with a field for one is
	// refused with [ErrTypeMismatch].
	AsReceived bool
}

// Get returns a key's row. If it has no live row at that time, the error is [ErrRowNotFound].
func (d *Dimension[T]) Get(ctx context.Context, key Key, o GetOptions) (Version[T], error) {
	parts, err := d.encodeKey(key)
	if err != nil {
		return Version[T]{}, refuse(ErrInvalidRequest, "%w", err)
	}
	return d.get(ctx, &scdv1.GetRequest{Key: parts}, o)
}

// GetVersion returns the version with an id, under version_ids: integer. The id takes the place of AsOf.
// If no version has it, the error is [ErrRowNotFound].
func (d *Dimension[T]) GetVersion(ctx context.Context, id string, o GetOptions) (Version[T], error) {
	if id == "" {
		return Version[T]{}, refuse(ErrInvalidRequest, "the version id is empty")
	}
	return d.get(ctx, &scdv1.GetRequest{VersionId: id}, o)
}

func (d *Dimension[T]) get(ctx context.Context, request *scdv1.GetRequest, o GetOptions) (Version[T], error) {
	request.Dimension, request.AsOf, request.KnownAt = d.name, timestampOf(o.AsOf), timestampOf(o.KnownAt)
	request.AsReceived = o.AsReceived
	a, err := call(ctx, d.client, "", d.client.rpc.Get, request)
	if err != nil {
		return Version[T]{}, err
	}
	return d.version(a.GetColumns(), a.GetRow())
}

// A Lookup is one key at one time. The times are as in [GetOptions].
type Lookup struct {
	Key           Key
	AsOf, KnownAt time.Time
}

// Lookup returns a version for each lookup, in order, or nil where the key had no live row.
// All are read in one call and at one moment.
func (d *Dimension[T]) Lookup(ctx context.Context, lookups []Lookup) ([]*Version[T], error) {
	return d.lookup(ctx, d.client.rpc.Lookup, lookups)
}

type lookupRPC = func(context.Context, *scdv1.LookupRequest, ...grpc.CallOption) (*scdv1.LookupResponse, error)

func (d *Dimension[T]) lookup(ctx context.Context, rpc lookupRPC, lookups []Lookup) ([]*Version[T], error) {
	request := &scdv1.LookupRequest{Dimension: d.name, Lookups: make([]*scdv1.Lookup, len(lookups))}
	for i, l := range lookups {
		parts, err := d.encodeKey(l.Key)
		if err != nil {
			return nil, refuse(ErrInvalidRequest, "lookup %d: %w", i, err)
		}
		request.Lookups[i] = &scdv1.Lookup{Key: parts, AsOf: timestampOf(l.AsOf), KnownAt: timestampOf(l.KnownAt)}
	}
	a, err := call(ctx, d.client, "", rpc, request)
	if err != nil {
		return nil, err
	}
	r, err := d.reader(a.GetColumns())
	if err != nil {
		return nil, err
	}
	versions := make([]*Version[T], len(a.GetResults()))
	for i, result := range a.GetResults() {
		if result.GetFound() {
			v, err := r.version(result.GetRow())
			if err != nil {
				return nil, err
			}
			versions[i] = &v
		}
	}
	return versions, nil
}

// RowsOptions are for [Dimension.Rows]. The zero value asks for the current rows.
type RowsOptions struct {
	// AsOf, KnownAt and AsReceived are as in [GetOptions].
	AsOf, KnownAt time.Time
	AsReceived    bool
	// PageSize is the most rows to ask for at once. The default is the server's.
	PageSize int
}

// Rows yields every row, in order of key. An error is the last thing that it yields.
//
// Each page is read when it is needed, and at its own moment. For the rows of one moment, set KnownAt.
func (d *Dimension[T]) Rows(ctx context.Context, o RowsOptions) iter.Seq2[Version[T], error] {
	return d.pages(func(token string) (page, error) {
		a, err := call(ctx, d.client, "", d.client.rpc.Scan, &scdv1.ScanRequest{
			Dimension: d.name, AsOf: timestampOf(o.AsOf), KnownAt: timestampOf(o.KnownAt),
			AsReceived: o.AsReceived, PageSize: pageSize(o.PageSize), PageToken: token,
		})
		return page{a.GetColumns(), a.GetRows(), a.GetNextPageToken()}, err
	})
}

// HistoryOptions are for [Dimension.History]. The zero value asks for every version of every key.
type HistoryOptions struct {
	// Key, if not nil, is the one key to read.
	Key Key
	// From and To keep the versions that overlap [From, To).
	From, To time.Time
	// KnownAt, AsReceived and PageSize are as in [RowsOptions].
	KnownAt    time.Time
	AsReceived bool
	PageSize   int
}

// History yields versions, in order of key and then oldest first. It reads pages as [Dimension.Rows] does.
func (d *Dimension[T]) History(ctx context.Context, o HistoryOptions) iter.Seq2[Version[T], error] {
	return d.pages(func(token string) (_ page, err error) {
		request := &scdv1.HistoryRequest{
			Dimension: d.name, From: timestampOf(o.From), To: timestampOf(o.To), KnownAt: timestampOf(o.KnownAt),
			AsReceived: o.AsReceived, PageSize: pageSize(o.PageSize), PageToken: token,
		}
		if o.Key != nil {
			request.Key, err = d.encodeKey(o.Key)
			if err != nil {
				return page{}, refuse(ErrInvalidRequest, "%w", err)
			}
		}
		a, err := call(ctx, d.client, "", d.client.rpc.History, request)
		return page{a.GetColumns(), a.GetVersions(), a.GetNextPageToken()}, err
	})
}

type page struct {
	columns  []string
	versions []*scdv1.Version
	next     string
}

func pageSize(n int) int32 { return int32(min(max(n, -1), math.MaxInt32)) }

func (d *Dimension[T]) pages(fetch func(token string) (page, error)) iter.Seq2[Version[T], error] {
	return func(yield func(Version[T], error) bool) {
		for token := ""; ; {
			p, err := fetch(token)
			var r *rowReader[T]
			if err == nil {
				r, err = d.reader(p.columns)
			}
			if err != nil {
				yield(Version[T]{}, err)
				return
			}
			for _, m := range p.versions {
				if v, err := r.version(m); !yield(v, err) || err != nil {
					return
				}
			}
			token = p.next
			if token == "" {
				return
			}
		}
	}
}
