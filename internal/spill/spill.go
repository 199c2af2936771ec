// Package spill keeps on disk what does not fit in memory, and sorts it.
package spill

import (
	"bufio"
	"container/heap"
	"crypto/aes"
	"crypto/cipher"
	"crypto/rand"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"iter"
	"slices"
	"sort"
	"strings"

	"github.com/scd/scd/internal/wire"
)

// A Pair is sorted by its Key, and then by its Value.
type Pair struct{ Key, Value string }

func compare(a, b Pair) int {
	if c := strings.Compare(a.Key, b.Key); c != 0 {
		return c
	}
	return strings.Compare(a.Value, b.Value)
}

// A Sorter gathers pairs. Each time it holds Limit bytes, it moves them to a file in Dir.
type Sorter struct {
	Dir   string
	Limit int

	pairs []Pair
	bytes int
	file  *File
	key   cipher.Block
	runs  [][]mark // of each sorted run in file
}

// A mark is a place in the file, and the key of the pair that starts there. A run has one every markBytes, and a last
// one at its end, with its last key.
type mark struct {
	offset int64
	key    string
}

const markBytes = 16 << 10

const pairOverhead = 48

// Add takes one pair.
func (s *Sorter) Add(p Pair) error {
	s.pairs = append(s.pairs, p)
	s.bytes += len(p.Key) + len(p.Value) + pairOverhead
	if s.bytes < s.Limit {
		return nil
	}
	if err := s.spill(); err != nil {
		return fmt.Errorf("sort through a temporary file: %w", err)
	}
	return nil
}

func (s *Sorter) spill() (err error) {
	if s.file == nil {
		s.file, err = Create(s.Dir)
		if err != nil {
			return err
		}
	}
	slices.SortFunc(s.pairs, compare)
	offset, err := s.file.Seek(0, io.SeekCurrent)
	if err != nil {
		return err
	}
	w := bufio.NewWriterSize(cipher.StreamWriter{S: s.keyStream(offset), W: s.file}, 256<<10)
	var marks []mark
	for _, p := range s.pairs {
		if marks == nil || offset-marks[len(marks)-1].offset >= markBytes {
			marks = append(marks, mark{offset, strings.Clone(p.Key)})
		}
		b := wire.AppendString(wire.AppendString(w.AvailableBuffer(), p.Key), p.Value)
		_, _ = w.Write(b) // Flush reports the error
		offset += int64(len(b))
	}
	s.runs = append(s.runs, append(marks, mark{offset, s.pairs[len(s.pairs)-1].Key}))
	clear(s.pairs)
	s.pairs, s.bytes = s.pairs[:0], 0
	return w.Flush()
}

// keyStream encrypts the file from an offset on, with a key that is never stored. So no row reaches the disk in the
// clear.
func (s *Sorter) keyStream(offset int64) cipher.Stream {
	if s.key == nil {
		s.key, _ = aes.NewCipher([]byte(rand.Text() + rand.Text())[:32])
	}
	stream := cipher.NewCTR(s.key, []byte(wire.Ordered(0)+wire.Ordered(uint64(offset/aes.BlockSize))))
	passed := make([]byte, offset%aes.BlockSize)
	stream.XORKeyStream(passed, passed)
	return stream
}

// between returns the pairs from one mark up to another.
func (s *Sorter) between(from, to mark) *run {
	size := to.offset - from.offset
	plain := cipher.StreamReader{S: s.keyStream(from.offset), R: io.NewSectionReader(s.file, from.offset, size)}
	return &run{file: bufio.NewReaderSize(plain, int(min(size, 64<<10)))}
}

// GetAll returns a value for each of some keys, which are in order, or "" where there is none. It is for after All has
// begun. It reads a little of each run in the file for each key, and nothing twice.
func (s *Sorter) GetAll(keys []string) (values []string, err error) {
	values = make([]string, len(keys))
	for i, key := range keys {
		if at, ok := slices.BinarySearchFunc(s.pairs, key, func(p Pair, key string) int {
			return strings.Compare(p.Key, key)
		}); ok {
			values[i] = s.pairs[at].Value
		}
	}
	for _, marks := range s.runs {
		var r *run
		open, more := 0, false // r reads up to the mark open
		for i, key := range keys {
			next := sort.Search(len(marks)-1, func(i int) bool { return marks[i].key > key })
			if values[i] != "" || next == 0 || marks[len(marks)-1].key < key {
				continue
			} else if next != open {
				r, open = s.between(marks[next-1], marks[next]), next
				more = r.advance(&err)
			}
			for more && r.Key < key {
				more = r.advance(&err)
			}
			if more && r.Key == key {
				values[i] = r.Value
			}
		}
	}
	return values, err
}

// Close removes the file.
func (s *Sorter) Close() { s.file.Close() }

// All yields the pairs in order. It can be called again.
func (s *Sorter) All() iter.Seq2[Pair, error] {
	return func(yield func(Pair, error) bool) {
		slices.SortFunc(s.pairs, compare)
		pending := []*run{{held: s.pairs}}
		for _, marks := range s.runs {
			pending = append(pending, s.between(marks[0], marks[len(marks)-1]))
		}
		var open runs
		var err error
		for _, r := range pending {
			if r.advance(&err) {
				open = append(open, r)
			}
		}
		for heap.Init(&open); len(open) > 0 && err == nil; {
			if !yield(open[0].Pair, nil) {
				return
			}
			if open[0].advance(&err) {
				heap.Fix(&open, 0)
			} else {
				heap.Pop(&open)
			}
		}
		if err != nil {
			yield(Pair{}, fmt.Errorf("read a temporary file: %w", err))
		}
	}
}

// A run is a sorted sequence of pairs, in memory or in the file, and its next one.
type run struct {
	Pair
	held []Pair
	file *bufio.Reader
}

// advance moves to the next pair. It returns false at the end, or after setting failure.
func (r *run) advance(failure *error) bool {
	if r.file == nil {
		if len(r.held) == 0 {
			return false
		}
		r.Pair, r.held = r.held[0], r.held[1:]
		return true
	}
	if _, err := r.file.Peek(1); errors.Is(err, io.EOF) {
		return false
	}
	var err error
	r.Key, err = r.read()
	if err == nil {
		r.Value, err = r.read()
	}
	if err != nil {
		*failure = err
	}
	return err == nil
}

func (r *run) read() (string, error) {
	n, err := binary.ReadUvarint(r.file)
	if err != nil {
		return "", err
	}
	if b, err := r.file.Peek(int(n)); err == nil {
		text := string(b)
		_, err = r.file.Discard(len(b))
		return text, err
	}
	b := make([]byte, n)
	_, err = io.ReadFull(r.file, b)
	return string(b), err
}

type runs []*run

func (h *runs) Len() int           { return len(*h) }
func (h *runs) Less(i, j int) bool { return compare((*h)[i].Pair, (*h)[j].Pair) < 0 }
func (h *runs) Swap(i, j int)      { (*h)[i], (*h)[j] = (*h)[j], (*h)[i] }
func (h *runs) Push(any)           { panic("runs are never added") }

func (h *runs) Pop() any {
	*h = (*h)[:len(*h)-1]
	return nil
}
