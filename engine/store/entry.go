package store

// A Position is a store's state after some commit. Copies of one store may give one number to different commits, and
// the digest tells those apart.
type Position struct {
	Commit uint64
	Digest Digest
}

// An Entry is a durable commit, as a continuous backup gets it. Commits that have shared a sync are one entry.
// An entry whose From is its To has no commit, and only says where the store is.
type Entry struct {
	From, To Position
	// RecordedAt is the latest of the commits', in microseconds since 1970.
	RecordedAt int64
	// Patches lead from the records at From to those at To.
	Patches string
}
