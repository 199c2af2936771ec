package serve

import (
	"context"
	"runtime"
	"runtime/debug"
	"runtime/metrics"

	"github.com/scd/scd/engine/store"
	"github.com/scd/scd/engine/store/badgerstore"
)

// roomMaker returns server.Options.MakeRoom. The store's buffers and a heavy request do not fit in the heap together,
// so the store gives way. One on MongoDB has no such buffers.
func roomMaker(s store.Store) func(ctx context.Context, bytes int64) {
	local, ok := s.(*badgerstore.Store)
	if !ok {
		return nil
	}
	return func(ctx context.Context, bytes int64) {
		fits := func() bool {
			heap := []metrics.Sample{{Name: "/memory/classes/heap/objects:bytes"}}
			metrics.Read(heap)
			// The rest is for the collector, and for what the store allocates meanwhile.
			return int64(heap[0].Value.Uint64())+bytes <= debug.SetMemoryLimit(-1)/4*3
		}
		if !fits() {
			runtime.GC()
		}
		if !fits() {
			local.Shrink(ctx)
			debug.FreeOSMemory()
		}
	}
}
