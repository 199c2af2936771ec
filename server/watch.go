package server

import (
	"context"

	"google.golang.org/grpc"
	"google.golang.org/protobuf/proto"

	"github.com/scd/scd/engine"
	"github.com/scd/scd/engine/refusal"
	"github.com/scd/scd/engine/schema"
	scdv1 "github.com/scd/scd/gen/scd/v1"
	"github.com/scd/scd/internal/message"
	"github.com/scd/scd/server/internal/apierror"
)

var eventKinds = map[engine.EventKind]scdv1.EventKind{
	engine.Changed:   scdv1.EventKind_EVENT_KIND_CHANGED,
	engine.KeyErased: scdv1.EventKind_EVENT_KIND_ERASED,
	engine.CaughtUp:  scdv1.EventKind_EVENT_KIND_CAUGHT_UP,
	engine.Altered:   scdv1.EventKind_EVENT_KIND_ALTERED,
}

func (s *dimensionService) Watch(r *scdv1.WatchRequest, stream grpc.ServerStreamingServer[scdv1.WatchResponse]) error {
	ctx, cancel := context.WithCancel(stream.Context())
	defer cancel()
	defer context.AfterFunc(s.serving, cancel)()
	start := engine.WatchStart{Cursor: r.GetCursor(), Beginning: r.GetFromBeginning()}
	var last *schema.Schema // that of the event before
	err := s.engine.Watch(ctx, r.GetDimension(), start, func(e *engine.Event) error {
		m := &scdv1.WatchResponse{
			Kind: eventKinds[e.Kind], Key: keyMessage(e.Schema, e.Key), Row: versionOf(e.Schema, e.Row),
			Since:      timestampOf(e.Since),
			VersionIds: e.VersionIDs, FormerVersionIds: e.FormerIDs, Batch: e.Batch,
			RecordedAt: timestampOf(e.RecordedAt), Cursor: e.Cursor,
		}
		if e.Row != nil {
			m.Columns = columnsOf(e.Schema)
		}
		if e.Kind == engine.Altered || (last != nil && !sameDefinition(last, e.Schema)) {
			m.Definition = message.OfDefinition(e.Schema)
		}
		last = e.Schema
		return stream.Send(m)
	})
	if s.serving.Err() != nil {
		return refusal.New(apierror.Stopping, "the server is stopping: resume the watch with the last cursor")
	}
	return err
}

func sameDefinition(a, b *schema.Schema) bool {
	return a == b || proto.Equal(message.OfDefinition(a), message.OfDefinition(b))
}
