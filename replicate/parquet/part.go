package parquet

import (
	"errors"
	"os"
	"path/filepath"

	"github.com/scd/scd/engine"
	"github.com/scd/scd/engine/schema"
	"github.com/scd/scd/engine/timeline"
	"github.com/scd/scd/replicate/internal/columnar"
)

// A pendingFile is written under a fixed temporary name, outside the tables' folders, so a
// crash leaves at most one behind and the next sync uses it again.
type pendingFile struct {
	*os.File
	final string
}

func createFile(final, temporary string) (pendingFile, error) {
	f, err := os.Create(temporary)
	return pendingFile{f, final}, err
}

func (f pendingFile) publish() error {
	if err := errors.Join(f.Sync(), f.Close()); err != nil {
		return err
	}
	return os.Rename(f.Name(), f.final)
}

// discard does nothing after publish.
func (f pendingFile) discard() {
	_ = f.Close()
	_ = os.Remove(f.Name())
}

func syncDir(dir string) error {
	f, err := os.Open(dir)
	if err != nil {
		return err
	}
	return errors.Join(f.Sync(), f.Close())
}

type partFile struct {
	file pendingFile
	*columnar.Writer
}

// createPart starts a part of tables[table].
func createPart(dir string, s *schema.Schema, table int, part uint64) (partFile, error) {
	columns := columnar.HistoryColumns(s)
	if table == 0 {
		columns = columns[:len(columns)-columnar.HistoryOnly]
	}
	f, err := createFile(filepath.Join(dir, partName(tables[table], part)), filepath.Join(dir, "."+tables[table]+".tmp"))
	if err != nil {
		return partFile{}, err
	}
	return partFile{f, columnar.NewWriter(f, columns, true)}, nil
}

func (p partFile) publish() error {
	defer p.file.discard()
	if err := p.Close(); err != nil {
		return err
	}
	return p.file.publish()
}

// writePart writes one part of both tables, and notes in wanted whether each has rows.
func writePart(dir string, cut *engine.Cut, part uint64, wanted map[string]bool) error {
	var w partWriter
	for table := range tables {
		var err error
		if w.files[table], err = createPart(dir, cut.Schema, table, part); err != nil {
			return err
		}
		defer w.files[table].file.discard()
	}
	if err := cut.VisitRange(part*keysPerPart+1, (part+1)*keysPerPart, &w); err != nil {
		return err
	}
	for table, f := range w.files {
		if wanted[partName(tables[table], part)] = f.Rows > 0; f.Rows > 0 {
			if err := f.publish(); err != nil {
				return err
			}
		}
	}
	return nil
}

// A partWriter implements engine.Visitor.
type partWriter struct {
	files [len(tables)]partFile
	row   []schema.Value
}

func (w *partWriter) Version(v *timeline.Version) error {
	w.row = columnar.AppendHistoryRow(w.row[:0], v)
	if err := w.files[1].Write(w.row); err != nil || !v.IsCurrent() {
		return err
	}
	return w.files[0].Write(w.row[:len(w.row)-columnar.HistoryOnly])
}

func (*partWriter) Key([]schema.Value, schema.Time) error { return nil }
