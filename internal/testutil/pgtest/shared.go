package pgtest

import (
	"slices"
	"sync"
)

// shared is the server of Shared. It outlives the test that started it, so it has its own list of cleanups.
var shared struct {
	sync.Mutex
	server   *Server
	cleanups []func()
}

type sharedT struct{ T }

func (sharedT) Cleanup(f func()) { shared.cleanups = append(shared.cleanups, f) }

// Shared returns one server for all the tests of a package, which must not stop it. Each takes a NewDatabase.
// The package's TestMain calls StopShared.
func Shared(t T) *Server {
	shared.Lock()
	defer shared.Unlock()
	if shared.server == nil {
		shared.server = Start(sharedT{t})
	}
	return shared.server
}

// StopShared removes the server of Shared, if a test has started it.
func StopShared() {
	for _, cleanup := range slices.Backward(shared.cleanups) {
		cleanup()
	}
}
