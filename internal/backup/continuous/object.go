package continuous

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"iter"
	"slices"
	"time"

	"github.com/klauspost/compress/s2"

	"github.com/scd/scd/engine/store"
	"github.com/scd/scd/internal/keys"
)

// An object is a header on one line of JSON, a body, and a SHA-256 of the object's name and both. The body is
// compressed, and then perhaps encrypted. Encryption binds it to the name and the header. The compression is S2,
// because Zstandard would take a twelfth of the processor time of ingest.
//
// The header holds no key and no value. So a backup can be listed, and can expire, without its secret.
type header struct {
	Format int              `json:"format"`
	Store  string           `json:"store"`
	Key    keys.Fingerprint `json:"key,omitzero"`
	// Commit is that as of which a part was read.
	Commit uint64 `json:"commit,omitzero"`
	// Segment is set in a segment.
	Segment segment `json:"segment,omitzero"`
}

// A segment describes some commits, and their chain as it is with them.
type segment struct {
	From store.Position `json:"from"`
	To   store.Position `json:"to"`
	// The chain can be restored from Since, which is zero until it has a base or a parent, up to Until.
	Since time.Time `json:"since,omitzero"`
	Until time.Time `json:"until"`
	// Early is set if a commit that was recorded before the base was read became durable after it. The chain that this
	// one replaces may lack that commit, so the moments from its time on are restored from this one.
	Early time.Time `json:"early,omitzero"`
	// Bytes is the size of the chain's patches.
	Bytes int64 `json:"bytes"`
	// Stored is the size of the objects of the earlier segments, by which a listing shows one that is cut off.
	Stored int64 `json:"stored"`
	Base   base  `json:"base,omitzero"`
	// Parent, if set, ends where the chain starts.
	Parent parent `json:"parent,omitzero"`
	// Erasures is the number of the latest object of erasures. Those up to ErasuresBefore are older than the chain.
	Erasures       int `json:"erasures"`
	ErasuresBefore int `json:"erasures_before"`
	// Recorded is erasureState.known.
	Recorded map[string]uint64 `json:"recorded,omitempty"`
	// Replaces is the chain that the server was writing when it began this one, if any.
	Replaces chainID `json:"replaces,omitzero"`
	// Restore is the store's store.RestoreNote, which tells a restored server's chains from the former server's.
	Restore string        `json:"restore,omitzero"`
	Retain  time.Duration `json:"retain"`
}

// A base is described once all its parts are written, and the segments have reached the commit of the last.
type base struct {
	Parts  int    `json:"parts"`
	Bytes  int64  `json:"bytes"` // before compression
	Stored int64  `json:"stored"`
	Commit uint64 `json:"commit"`
	// Time is when the last part was read. From then on the chain needs no parent.
	Time time.Time `json:"time"`
}

// A parent is the first so many segments of a chain.
type parent struct {
	Chain    chainID `json:"chain"`
	Segments int     `json:"segments"`
}

func (s *segment) isComplete() bool   { return s.Base.Parts > 0 }
func (s *segment) isRestorable() bool { return !s.Since.IsZero() }

func (s *segment) isEarlyFor(at time.Time) bool { return !s.Early.IsZero() && !at.Before(s.Early) }

// noteEarly is for each commit of a complete chain.
func (s *segment) noteEarly(e *store.Entry) {
	at := time.UnixMicro(e.RecordedAt).UTC()
	isEarly := e.To.Commit > s.Base.Commit && at.Before(s.Base.Time) && s.Base.Time.Sub(at) <= slowestCommit
	if isEarly && s.Replaces != "" && !s.isEarlyFor(at) {
		s.Early = at
	}
}

const boxPurpose = "continuous backup"

func checksum(name string, content []byte) []byte {
	sum := sha256.New()
	sum.Write([]byte(name + "\n"))
	sum.Write(content)
	return sum.Sum(nil)
}

func (t Target) encode(name string, h header, body []byte) []byte {
	h.Format, h.Key = store.Format, keys.FingerprintOf(t.Secret)
	b, _ := json.Marshal(h) // only a time past the year 9999 fails
	b = append(b, '\n')
	line := len(b)
	b = slices.Grow(b, s2.MaxEncodedLen(len(body))+sha256.Size)
	b = b[:line+len(s2.Encode(b[line:cap(b)], body))]
	b = keys.NewBox(t.Secret, boxPurpose).Seal(b, line, checksum(name, b[:line]))
	return append(b, checksum(name, b)...)
}

// A DamageError names an object that is not as it was written.
type DamageError struct {
	Location, Fault string
	// Last is the latest moment before the damage that the backup has, or zero. A restore sets it.
	Last time.Time
}

func (e *DamageError) Error() string {
	text := fmt.Sprintf("the backup is damaged: %s %s", e.Location, e.Fault)
	if !e.Last.IsZero() {
		text += "; the last moment that can still be restored is --at " + format(e.Last)
	}
	return text
}

func isDamage(err error) bool {
	_, ok := errors.AsType[*DamageError](err)
	return ok
}

func format(t time.Time) string { return t.UTC().Format(time.RFC3339Nano) }

// An object has passed its checksum.
type object struct {
	header
	name       string
	line, rest []byte
	body       string // once it is opened
}

func (t Target) damage(name, fault string) error {
	return &DamageError{Location: t.at(name), Fault: fault}
}

func (t Target) get(ctx context.Context, name string) (*object, error) {
	b, err := t.Objects.Get(ctx, t.at(name))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, t.damage(name, "is missing")
	} else if err != nil {
		return nil, err
	}
	content := b[:max(0, len(b)-sha256.Size)]
	end := bytes.IndexByte(content, '\n') + 1
	o := &object{name: name, line: content[:end], rest: content[end:]}
	if !bytes.Equal(b[len(content):], checksum(name, content)) || json.Unmarshal(o.line, &o.header) != nil {
		return nil, t.damage(name, "is cut off or altered")
	} else if err := store.CheckFormat(o.Format); err != nil {
		return nil, fmt.Errorf("%s: %w", t.at(name), err)
	}
	return o, nil
}

// anyKey takes an object that is not encrypted too.
var anyKey keys.Fingerprint

// open is get for an object whose body is needed. It must have been written with the given key.
func (t Target) open(ctx context.Context, name string, key keys.Fingerprint) (*object, error) {
	o, err := t.get(ctx, name)
	if err != nil {
		return nil, err
	}
	var box keys.Box
	if o.Key != (keys.Fingerprint{}) { // restoring with a secret is how a store comes to be encrypted
		if err := o.Key.Check(t.Secret); err != nil {
			return nil, fmt.Errorf("%s: %w", t.at(name), err)
		}
		box = keys.NewBox(t.Secret, boxPurpose)
	}
	compressed, badKey := box.Open(string(o.rest), checksum(name, o.line))
	body, badFrame := s2.Decode(nil, []byte(compressed))
	if badKey != nil || badFrame != nil || (o.Key != key && key != anyKey) {
		return nil, t.damage(name, "is altered")
	}
	o.body, o.rest = string(body), nil
	return o, nil
}

// openAll yields the objects from first to last, and reads ahead as far as their size allows. An error ends it.
func (t Target) openAll(
	ctx context.Context, name func(int) string, first int, s series, key keys.Fingerprint,
) iter.Seq2[*object, error] {
	return func(yield func(*object, error) bool) {
		ctx, cancel := context.WithCancel(ctx)
		defer cancel()
		const aheadBytes = 4 << 20
		ahead := int(min(max(aheadBytes/(1+s.largest), 2), 32))
		var reads []*task[*object]
		for next := first; next <= s.last || len(reads) > 0; reads = reads[1:] {
			for ; next <= s.last && len(reads) < ahead; next++ {
				name := name(next)
				reads = append(reads, start(ctx, func(ctx context.Context) (*object, error) { return t.open(ctx, name, key) }))
			}
			read := reads[0]
			reads[0] = nil
			<-read.done
			if !yield(read.result, read.err) || read.err != nil {
				return
			}
		}
	}
}
