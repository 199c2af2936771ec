// Package backup writes and reads a whole store as one file, which any kind of store can take.
//
// The file is a header, frames, and a SHA-256 of all that. The header is the magic, the format, and the
// fingerprint of the secret. A frame is a 32-bit length and that many bytes: Zstandard, and then perhaps
// encrypted. The first frame holds the store's identity, and the others hold records. The last frame has no content,
// and a length of zero follows it. Encryption binds each frame to the header, the first frame and its number.
package backup

import (
	"bytes"
	"cmp"
	"context"
	"crypto/rand"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"hash"
	"io"
	"math"

	"github.com/klauspost/compress/zstd"

	"github.com/scd/scd/engine/store"
	"github.com/scd/scd/internal/keys"
	"github.com/scd/scd/internal/wire"
)

const (
	magic      = "scd backup\n"
	frameBytes = 1 << 20
)

type header struct {
	Magic  [len(magic)]byte
	Format uint32
	Key    keys.Fingerprint
}

// frames is what writing and reading have in common.
type frames struct {
	sum     hash.Hash
	box     keys.Box
	binding []byte
	count   uint64
}

// associatedData binds a frame to its file and its position, so that frames cannot be swapped or reordered.
func (f *frames) associatedData() []byte {
	return append(bytes.Clone(f.binding), wire.Ordered(f.count)...)
}

func (f *frames) advance() {
	f.count++
	if f.count == 1 {
		f.binding = f.sum.Sum(nil)
	}
}

// Write writes a view. It ends the file only if the view has proved whole.
func Write(ctx context.Context, w io.Writer, view store.View, identity string, secret []byte) error {
	compressor, err := zstd.NewWriter(nil, zstd.WithEncoderLevel(zstd.SpeedFastest), zstd.WithEncoderConcurrency(1),
		zstd.WithZeroFrames(true))
	if err != nil {
		return err
	}
	f := frames{sum: sha256.New(), box: keys.NewBox(secret, "backup")}
	out := io.MultiWriter(w, f.sum)
	frame := func(content []byte) error {
		b := f.box.Seal(compressor.EncodeAll(content, make([]byte, 4, len(content)/2+64)), 4, f.associatedData())
		binary.BigEndian.PutUint32(b, uint32(len(b)-4))
		_, err := out.Write(b)
		f.advance()
		return err
	}
	if err := cmp.Or(binary.Write(out, binary.BigEndian, header{
		[len(magic)]byte([]byte(magic)), store.Format, keys.FingerprintOf(secret),
	}), frame([]byte(identity))); err != nil {
		return err
	}
	var b []byte
	for record, err := range view.All(ctx) {
		if err == nil && len(b) >= frameBytes {
			b, err = b[:0], frame(b)
		}
		if err != nil {
			return err
		}
		b = append(append(b, wire.Ordered(record.Dimension)...), byte(record.Table))
		b = wire.AppendString(wire.AppendString(b, record.Name), record.Value)
	}
	if len(b) > 0 {
		err = frame(b)
	}
	err = cmp.Or(err, frame(nil), binary.Write(out, binary.BigEndian, uint32(0)))
	if err == nil {
		_, err = w.Write(f.sum.Sum(nil))
	}
	return err
}

var errDamaged = errors.New("the backup is damaged or cut off")

// Checksum reads a whole file, and needs no secret.
func Checksum(file *io.SectionReader) error {
	start := make([]byte, len(magic))
	if _, err := file.ReadAt(start, 0); string(start) != magic || err != nil {
		return errors.New("it is not a backup of scd, or its start is damaged")
	}
	sum, want, size := sha256.New(), make([]byte, sha256.Size), max(0, file.Size()-sha256.Size)
	if _, err := io.Copy(sum, io.NewSectionReader(file, 0, size)); err != nil {
		return err
	} else if n, _ := file.ReadAt(want, size); !bytes.Equal(sum.Sum(nil), want[:n]) {
		return fmt.Errorf("%w: it fails its checksum", errDamaged)
	}
	return nil
}

// A Reader reads a file once.
type Reader struct {
	// Identity is that of the store.
	Identity string

	frames
	file         io.Reader
	decompressor *zstd.Decoder
}

// NewReader reads the start of a file.
func NewReader(file io.Reader, secret []byte) (*Reader, error) {
	r := &Reader{frames: frames{sum: sha256.New(), box: keys.NewBox(secret, "backup")}}
	r.file = io.TeeReader(file, r.sum)
	var h header
	if binary.Read(r.file, binary.BigEndian, &h) != nil || string(h.Magic[:]) != magic {
		return nil, errDamaged
	} else if h.Format > store.Format {
		return nil, fmt.Errorf("its format is version %d, and this build reads up to version %d: use a newer scd",
			h.Format, store.Format)
	}
	if h.Key == (keys.Fingerprint{}) { // restoring with a secret is how a store comes to be encrypted
		r.box = keys.Box{}
	} else if err := h.Key.Check(secret); err != nil {
		return nil, err
	}
	var err error
	r.decompressor, err = zstd.NewReader(nil, zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxMemory(math.MaxInt32))
	if err == nil {
		r.Identity, err = r.frame()
	}
	return r, err
}

func (r *Reader) frame() (string, error) {
	var size uint32
	var stored bytes.Buffer
	err := binary.Read(r.file, binary.BigEndian, &size)
	if err == nil {
		_, err = io.CopyN(&stored, r.file, int64(size))
	}
	if err != nil && !errors.Is(err, io.EOF) && !errors.Is(err, io.ErrUnexpectedEOF) {
		return "", err
	}
	compressed, badKey := r.box.Open(stored.String(), r.associatedData())
	content, badFrame := r.decompressor.DecodeAll([]byte(compressed), nil)
	r.advance()
	if size == 0 || cmp.Or(err, badKey, badFrame) != nil {
		return "", errDamaged
	}
	return string(content), nil
}

// Each passes the records to use, a frame at a time, and counts them. The file is known to be whole only once Each
// has returned nil.
func (r *Reader) Each(use func([]store.Write) error) (records uint64, _ error) {
	for {
		content, err := r.frame()
		if err != nil {
			return 0, err
		} else if content == "" {
			return records, r.end()
		}
		var writes []store.Write
		for fields := wire.NewReader(content); fields.More(); records++ {
			w := store.Write{Space: store.Space{
				Dimension: fields.Ordered(), Table: store.Table(fields.Byte()),
			}, Name: fields.Text(), Value: fields.Text()}
			writes = append(writes, w)
			if fields.Err() != nil || w.Value == "" || w.Table > store.LastTable {
				return 0, errDamaged
			}
		}
		if err := use(writes); err != nil {
			return 0, err
		}
	}
}

func (r *Reader) end() error {
	var size uint32
	err := binary.Read(r.file, binary.BigEndian, &size)
	want := r.sum.Sum(nil)
	if rest, failure := io.ReadAll(io.LimitReader(r.file, sha256.Size+1)); cmp.Or(err, failure) != nil ||
		size != 0 || !bytes.Equal(rest, want) {
		return errDamaged
	}
	return nil
}

// Restore fills an empty store, checks it, and notes in it that it was restored.
func (r *Reader) Restore(ctx context.Context, s store.Store) error {
	records, err := r.Each(func(writes []store.Write) error {
		return s.Commit(ctx, store.Commit{VersionCheck: writes[0], Writes: writes[1:]})
	})
	if err != nil {
		return err
	}
	return Conclude(ctx, s, records)
}

// Conclude checks a store that has been filled with so many records, and notes in it that it was restored.
func Conclude(ctx context.Context, s store.Store, records uint64) error {
	found, err := s.Check(ctx)
	if err != nil {
		return err
	}
	if found != records {
		return fmt.Errorf("%w: it has %d records, and the backup %d", store.ErrDamaged, found, records)
	}
	view, err := s.View(ctx)
	if err != nil {
		return err
	}
	note := store.Write{Space: store.Space{Table: store.Notes}, Name: store.RestoreNote, Value: rand.Text()}
	was, err := view.Get(ctx, note.Space, note.Name)
	view.Close()
	if err != nil {
		return err
	}
	note.Was = was[0]
	return s.Commit(ctx, store.Commit{VersionCheck: note})
}
