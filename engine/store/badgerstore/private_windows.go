package badgerstore

import "os"

// makePrivate does nothing, because Windows cannot replace a part of a mapping.
func makePrivate(*os.File, []byte, int) error { return nil }
