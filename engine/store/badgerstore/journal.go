package badgerstore

import (
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"iter"
	"os"
	"path/filepath"
	"strings"
	"syscall"

	"github.com/scd/scd/engine/store"
	"github.com/scd/scd/internal/atomicfile"
	"github.com/scd/scd/internal/keys"
	"github.com/scd/scd/internal/wire"
)

// A journal is the files that hold the commits past the checkpoint. Each file is named by the timestamp of its first
// entry. Timestamps run on without a gap, and zeros may follow a file's last entry. An entry is:
//
//	CRC-32C of the rest | length | timestamp | the digest after the commit, and its patches (perhaps encrypted)
//
// The journal is not kept in Badger, which syncs a mapped file. On a file system with large folios, that writes
// hundreds of kilobytes for a small entry.
type journal struct {
	dir  string
	box  keys.Box
	sync func(*os.File) error
	// The file being appended to, if any; its first timestamp; where its last entry starts and ends, and how much is
	// written.
	file              *os.File
	first             uint64
	last, end, filled int64
}

const (
	journalSuffix = ".journal"
	headerLength  = 4 + 8 + 8
	// Zeros are written ahead of small entries, so that syncing one need not update the file's size.
	fillBytes = 512 << 10
	// A full memtable has about this many files, so that a purge has little to rewrite.
	journalFiles = 64
)

var zeros [fillBytes]byte

// append writes an entry, which commit then makes durable. b is headerLength spare bytes, and then its content.
// After ErrFull, the same timestamp can be tried again.
func (j *journal) append(ts uint64, b []byte) error {
	j.last = j.end
	return j.undoIfFailed(j.write(ts, j.seal(ts, b)))
}

// appendPieces is append for content that is not encrypted. It reads the pieces twice, because the header comes first.
func (j *journal) appendPieces(ts uint64, pieces iter.Seq[[]byte]) error {
	length := headerLength
	for piece := range pieces {
		length += len(piece)
	}
	j.last = j.end
	header := make([]byte, headerLength)
	sum := startHeader(header, length, ts)
	if err := j.write(ts, header); err != nil {
		return j.undoIfFailed(err)
	}
	for piece := range pieces {
		sum = crc32.Update(sum, castagnoli, piece)
		if _, err := j.file.WriteAt(piece, j.end); err != nil {
			return j.undoIfFailed(err)
		}
		j.end += int64(len(piece))
	}
	_, err := j.file.WriteAt(binary.BigEndian.AppendUint32(nil, sum), j.last)
	return j.undoIfFailed(err)
}

// startHeader fills in all of a header but the checksum, and returns the checksum so far.
func startHeader(b []byte, length int, ts uint64) uint32 {
	binary.BigEndian.PutUint64(b[4:], uint64(length))
	binary.BigEndian.PutUint64(b[12:], ts)
	return crc32.Checksum(b[4:headerLength], castagnoli)
}

func (j *journal) undoIfFailed(err error) error {
	if err == nil {
		return nil
	}
	// ErrFull promises that nothing was written, so the entry must first be durably removed.
	if undone := j.undo(); undone == nil && isFull(err) {
		return fmt.Errorf("%w: %w", store.ErrFull, errors.Unwrap(err))
	}
	return err
}

func isFull(err error) bool { return errors.Is(err, syscall.ENOSPC) || errors.Is(err, syscall.EDQUOT) }

// seal takes what append does, and returns the entry.
func (j *journal) seal(ts uint64, b []byte) []byte {
	b = j.box.Seal(b, headerLength, []byte(wire.Ordered(ts)))
	binary.BigEndian.PutUint32(b, crc32.Update(startHeader(b, len(b), ts), castagnoli, b[headerLength:]))
	return b
}

// open takes an entry without its header.
func (j *journal) open(ts uint64, sealed string) (_ store.Digest, patches string, _ error) {
	content, err := j.box.Open(sealed, []byte(wire.Ordered(ts)))
	r := wire.NewReader(content)
	d := store.ReadDigest(&r)
	return d, r.Rest(), asDamage("an entry", err)
}

func (j *journal) write(ts uint64, b []byte) (err error) {
	if j.file == nil {
		j.first = ts
		j.file, err = os.OpenFile(journalPath(j.dir, ts), os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
		if err != nil {
			return err
		} else if err := atomicfile.SyncDir(j.dir); err != nil {
			return err
		}
	}
	if _, err := j.file.WriteAt(b, j.end); err != nil {
		return err
	}
	j.end += int64(len(b))
	if j.end > j.filled && len(b) < fillBytes/32 {
		n, _ := j.file.WriteAt(zeros[:], j.end) // without them it is only slower
		j.filled = j.end + int64(n)
	}
	return nil
}

func (j *journal) commit() error {
	err := j.sync(j.file)
	if err != nil {
		_ = j.undo() // or the entry may stay readable without ever reaching the disk
	}
	return err
}

func (j *journal) undo() error {
	j.end, j.filled = j.last, j.last
	if j.file == nil {
		return nil
	}
	return errors.Join(j.file.Truncate(j.end), j.sync(j.file))
}

// endFile has the next entry start a new file.
func (j *journal) endFile() {
	if j.file != nil {
		_ = j.file.Close()
		if j.end == 0 { // all of it is synced
			_ = os.Remove(j.file.Name())
		}
	}
	j.file, j.last, j.end, j.filled = nil, 0, 0, 0
}

func journalPath(dir string, ts uint64) string {
	return filepath.Join(dir, fmt.Sprintf("%020d%s", ts, journalSuffix))
}

// listJournal returns the journal's files in order.
func listJournal(dir string) (paths []string, err error) {
	entries, err := os.ReadDir(dir)
	for _, entry := range entries {
		if strings.HasSuffix(entry.Name(), journalSuffix) {
			paths = append(paths, filepath.Join(dir, entry.Name()))
		}
	}
	return paths, err
}

// trimJournal removes the files that start at or before a checkpoint. No file spans a checkpoint.
func trimJournal(dir string, checkpoint uint64) error {
	paths, err := listJournal(dir)
	for _, path := range paths {
		if path <= journalPath(dir, checkpoint) {
			err = errors.Join(err, os.Remove(path))
		}
	}
	return err
}

// readJournal passes on the content of each entry past a checkpoint, with the first timestamp of its file. It returns
// the last entry's timestamp, and skips an entry that a crash left unfinished.
func readJournal(dir string, checkpoint uint64, each func(file, ts uint64, sealed string) error) (ts uint64, _ error) {
	if err := trimJournal(dir, checkpoint); err != nil {
		return 0, err
	}
	paths, err := listJournal(dir)
	ts = checkpoint
	for i := 0; i < len(paths) && err == nil; i++ {
		if paths[i] != journalPath(dir, ts+1) {
			return 0, fmt.Errorf("%w: commits are missing before %s", store.ErrDamaged, filepath.Base(paths[i]))
		}
		before := ts
		ts, err = readJournalFile(paths[i], ts, func(ts uint64, sealed string) error { return each(before+1, ts, sealed) })
		if err == nil && ts == before {
			if i < len(paths)-1 {
				return 0, fmt.Errorf("%w: %s has no whole entry", store.ErrDamaged, filepath.Base(paths[i]))
			}
			err = os.Remove(paths[i]) // the next commit needs its name
		}
	}
	return ts, err
}

func readJournalFile(path string, ts uint64, each func(ts uint64, content string) error) (_ uint64, err error) {
	f, err := os.OpenFile(path, os.O_RDWR, 0)
	if err != nil {
		return 0, err
	}
	defer f.Close()
	info, err := f.Stat()
	if err != nil {
		return 0, err
	}
	var data strings.Builder
	data.Grow(int(info.Size()))
	if _, err := io.Copy(&data, f); err != nil {
		return 0, err
	}
	rest := data.String()
	for n := entryLength(rest, ts+1); n > 0; n = entryLength(rest, ts+1) {
		if err := each(ts+1, rest[headerLength:n]); err != nil {
			return 0, err
		}
		rest, ts = rest[n:], ts+1
	}
	// Each entry is synced before the next is written, so only the last can be unfinished.
	for at := 0; at+headerLength <= len(rest); at++ {
		r := wire.NewReader(rest[at+12:])
		if later := r.Ordered(); later > ts && later-ts <= uint64(len(rest)) && entryLength(rest[at:], later) > 0 {
			return 0, fmt.Errorf("%w: an entry in %s fails its checksum", store.ErrDamaged, filepath.Base(path))
		}
	}
	// After a kill, the last entry may be readable and not yet on disk.
	return ts, f.Sync()
}

// entryLength returns the length of the entry that data starts with, if that is whole and is for ts, or else 0.
func entryLength(data string, ts uint64) int {
	if len(data) < headerLength {
		return 0
	}
	header := []byte(data[:headerLength])
	n := binary.BigEndian.Uint64(header[4:])
	if n < headerLength || n > uint64(len(data)) || binary.BigEndian.Uint64(header[12:]) != ts ||
		binary.BigEndian.Uint32(header) != store.Checksum(data[4:n]) {
		return 0
	}
	return int(n)
}
