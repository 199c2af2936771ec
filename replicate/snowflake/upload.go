package snowflake

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"

	"github.com/scd/scd/engine"
	"github.com/scd/scd/engine/schema"
	"github.com/scd/scd/engine/timeline"
	"github.com/scd/scd/replicate"
	"github.com/scd/scd/replicate/internal/columnar"
)

const (
	defaultFileBytes = 128 << 20 // before compression
	filesPerCopy     = 1000      // Snowflake's limit
)

// An upload fills the incoming table. It implements engine.Visitor, and has one local file
// at a time: the driver would read a stream wholly into memory.
type upload struct {
	session
	ctx       context.Context //nolint:containedctx // a Visitor has none
	dir       string
	fileBytes int
	fields    []schema.Field
	columns   []columnar.Column

	held   []schema.Value // the key's latest version, kept back in case it is the last
	file   *os.File
	writer *columnar.Writer
	staged []string
	rows   int
}

func (d *Destination) upload(ctx context.Context, s session, l *layout, delta *replicate.Delta) error {
	dir, err := os.MkdirTemp(d.scratch, "snowflake-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	if dir, err = filepath.Abs(dir); err != nil {
		return err
	}
	// An erasure ends the sync, and must not wait for a statement that hangs.
	defer context.AfterFunc(ctx, func() { _ = os.RemoveAll(dir) })()
	u := &upload{session: s, ctx: ctx, dir: dir, fileBytes: d.fileBytes, fields: delta.Cut.Schema.Fields, columns: l.stagedColumns()}
	defer func() { _ = u.file.Close() }()
	if err := s.exec(ctx, createStage, l.createIncoming()); err != nil {
		return err
	}
	if delta.Full {
		err = delta.Cut.VisitRange(1, delta.Cut.Keys, u)
	} else if err = u.erasures(delta.Erasures, slices.Index(l.history.columns, l.versionID)); err == nil {
		err = delta.Cut.Visit(delta.Touches, u)
	}
	if err == nil {
		err = u.put()
	}
	if err != nil {
		return err
	}
	return u.copy()
}

func (u *upload) erasures(erasures []engine.Erasure, idColumn int) error {
	for _, e := range erasures {
		u.held = make([]schema.Value, len(u.columns)-1)
		u.held[idColumn] = schema.StringValue(e.VersionID)
		if err := u.write(""); err != nil {
			return err
		}
	}
	return nil
}

func (u *upload) Version(v *timeline.Version) (err error) {
	if len(u.held) > 0 {
		err = u.write("")
	}
	u.held = columnar.AppendHistoryRow(u.held, v)
	return err
}

func (u *upload) Key(parts []schema.Value, since schema.Time) error {
	if len(u.held) == 0 {
		u.held = make([]schema.Value, len(u.columns)-1)
		u.held[len(u.held)-columnar.HistoryOnly] = schema.BoolValue(false) // not current
		for i, f := range u.fields {
			if f.Source == schema.FromKey {
				u.held[i] = parts[f.Index]
			}
		}
	}
	return u.write(since.Value())
}

// write writes the held row.
func (u *upload) write(since schema.Value) (err error) {
	if u.writer == nil {
		// PUT skips a name that the stage has, and COPY one that it has loaded.
		if u.file, err = os.Create(filepath.Join(u.dir, rand.Text()+".parquet")); err != nil {
			return err
		}
		u.writer = columnar.NewWriter(u.file, u.columns, false)
	}
	row := append(u.held, since) //nolint:gocritic // held is emptied on the next line
	u.held = row[:0]
	u.rows++
	if err := u.writer.Write(row); err != nil || u.writer.Bytes < u.fileBytes {
		return err
	}
	return u.put()
}

// put stages the file at hand, if there is one.
func (u *upload) put() error {
	if u.writer == nil {
		return nil
	}
	if err := errors.Join(u.writer.Close(), u.file.Close()); err != nil {
		return err
	}
	rows, err := u.query(u.ctx, put(filepath.ToSlash(u.file.Name())))
	if err != nil {
		return err
	}
	if len(rows) != 1 || rows[0]["status"] != "UPLOADED" {
		return fmt.Errorf("PUT did not upload the file: %v", rows)
	}
	u.writer, u.staged = nil, append(u.staged, filepath.Base(u.file.Name()))
	return os.Remove(u.file.Name())
}

func (u *upload) copy() error {
	loaded := 0
	for files := range slices.Chunk(u.staged, filesPerCopy) {
		rows, err := u.query(u.ctx, copyInto(files))
		if err != nil {
			return err
		}
		for _, row := range rows {
			n, _ := strconv.Atoi(row["rows_loaded"]) // missing if the file was skipped
			loaded += n
		}
	}
	if loaded != u.rows {
		return fmt.Errorf("COPY loaded %d of %d rows", loaded, u.rows)
	}
	return nil
}
