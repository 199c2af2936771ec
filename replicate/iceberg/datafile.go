package iceberg

import (
	"context"
	"errors"
	"io"
	"io/fs"

	"github.com/apache/iceberg-go"
	"github.com/apache/iceberg-go/table/dv"

	"github.com/scd/scd/engine/schema"
	"github.com/scd/scd/internal/format/parquet"
	"github.com/scd/scd/internal/objectstore"
	"github.com/scd/scd/replicate"
)

// A dataFile is one of a snapshot, and what a sync does to it.
type dataFile struct {
	*entry
	deletes []*entry
	// deleted has the positions of the deleted rows, once they have been read.
	deleted *dv.RoaringPositionBitmap
	// losesRows is set if the sync has added to them. mustRewrite is set if they have values that were erased.
	losesRows, mustRewrite bool
}

func (f *dataFile) deletedRows() (n int64) {
	if f.deleted != nil {
		return f.deleted.Cardinality()
	}
	for _, e := range f.deletes {
		n += e.Count()
	}
	return min(n, f.Count()-1) // several files may have the same position, and a file with no row left is never kept
}

func (f *dataFile) liveRows() int64 { return f.Count() - f.deletedRows() }

// A source is a file that is being read. It tells damage from a failure of the object store.
type source struct {
	objectstore.Reader
	location string
	failure  error
}

func (d *Destination) openSource(ctx context.Context, location string) (*source, error) {
	replicate.Progress(ctx, false)
	r, err := d.objects.Open(ctx, location)
	if errors.Is(err, fs.ErrNotExist) {
		err = &damage{location, err}
	}
	return &source{Reader: r, location: location}, err
}

func (s *source) ReadAt(p []byte, offset int64) (int, error) {
	n, err := s.Reader.ReadAt(p, offset)
	if err != nil && err != io.EOF { //nolint:errorlint // a wrapped one is a connection's
		s.failure = err
	}
	return n, err
}

// explain takes an error of the decoder.
func (s *source) explain(err error) error {
	switch {
	case err == nil:
		return nil
	case s.failure != nil:
		return s.failure
	}
	return &damage{s.location, err}
}

// A fileReader reads some columns of a Parquet file.
type fileReader struct {
	*parquet.IcebergFile
	source *source
}

func (d *Destination) openFile(ctx context.Context, e *entry, columns []parquet.Column) (fileReader, error) {
	s, err := d.openSource(ctx, e.FilePath())
	if err != nil {
		return fileReader{}, err
	}
	file, err := parquet.OpenIcebergFile(s, s.Size(), columns)
	if err == nil && file.Rows() != e.Count() {
		err = errors.New("it has another number of rows than its manifest lists")
	}
	if err != nil {
		_ = s.Close()
		return fileReader{}, s.explain(err)
	}
	return fileReader{file, s}, nil
}

func (r fileReader) close() {
	r.Close()
	_ = r.source.Close()
}

// A rowReader goes through the rows of a data file that are not deleted.
type rowReader struct {
	fileReader
	file *dataFile
	// row is valid until the next, and nil after the last.
	row      []schema.Value
	position int64
}

// openRows returns a reader that is before the first row.
func (d *Destination) openRows(ctx context.Context, f *dataFile, columns []parquet.Column) (*rowReader, error) {
	if err := d.readDeletes(ctx, f); err != nil {
		return nil, err
	}
	r, err := d.openFile(ctx, f.entry, columns)
	return &rowReader{fileReader: r, file: f, position: -1}, err
}

func (r *rowReader) next(ctx context.Context) (err error) {
	for r.row = nil; r.row == nil && r.position+1 < r.Rows(); {
		r.position++
		if err := checkIn(ctx, r.position); err != nil {
			return err
		}
		if r.file.deleted.Contains(uint64(r.position)) {
			continue
		}
		r.row, err = r.Row(r.position)
		if err != nil {
			return r.source.explain(err)
		}
	}
	return nil
}

// eachRow passes on the rows of a data file that are not deleted, with their positions.
func (d *Destination) eachRow(
	ctx context.Context, f *dataFile, columns []parquet.Column, each func(position int64, row []schema.Value),
) error {
	r, err := d.openRows(ctx, f, columns)
	if err != nil {
		return err
	}
	defer r.close()
	for {
		if err := r.next(ctx); err != nil || r.row == nil {
			return err
		}
		each(r.position, r.row)
	}
}

// checkIn is called with the count of each row of a long piece of work.
func checkIn(ctx context.Context, rows int64) error {
	if rows%1024 != 0 {
		return nil
	}
	replicate.Progress(ctx, false)
	return ctx.Err()
}

// A fileWriter writes one Parquet file.
type fileWriter struct {
	*parquet.Writer
	columns  []parquet.Column
	location string
	object   objectstore.Writer
	size     int64
}

func (p *pending) createFile(ctx context.Context, columns []parquet.Column) (w *fileWriter, err error) {
	w = &fileWriter{columns: columns, location: p.newLocation("data", ".parquet")}
	w.object, err = p.objects.Create(ctx, w.location)
	if err != nil {
		return nil, err
	}
	w.Writer = parquet.NewIcebergWriter(counting{w.object, &w.size}, columns)
	return w, nil
}

type counting struct {
	io.Writer
	size *int64
}

func (c counting) Write(p []byte) (int, error) {
	n, err := c.Writer.Write(p)
	*c.size += int64(n)
	return n, err
}

// finish stores the file, and describes it for a manifest.
func (w *fileWriter) finish(content iceberg.ManifestEntryContent) (*iceberg.DataFileBuilder, error) {
	defer w.object.Discard()
	if err := w.Close(); err != nil {
		return nil, err
	}
	b, err := describe(content, w.location, iceberg.ParquetFile, int64(w.Rows), w.size)
	if err == nil {
		err = w.addStats(b)
	}
	if err != nil {
		return nil, err
	}
	return b, w.object.Commit()
}

func describe(
	content iceberg.ManifestEntryContent, location string, format iceberg.FileFormat, rows, size int64,
) (*iceberg.DataFileBuilder, error) {
	return iceberg.NewDataFileBuilder(unpartitioned, content, location, format, nil, nil, nil, rows, size)
}

// A dataWriter takes rows in order of key id, and starts a new data file whenever one is full.
type dataWriter struct {
	*pending
	columns []parquet.Column
	file    *fileWriter
}

func (w *dataWriter) write(ctx context.Context, row []schema.Value) (err error) {
	if w.file == nil {
		w.file, err = w.createFile(ctx, w.columns)
		if err != nil {
			return err
		}
	}
	if err := w.file.Write(row); err != nil {
		return err
	}
	if int64(w.file.Rows) >= w.limits.FileRows || w.file.size >= w.limits.FileBytes {
		return w.flush()
	}
	return checkIn(ctx, int64(w.file.Rows))
}

// flush adds the file at hand to the snapshot.
func (w *dataWriter) flush() error {
	if w.file == nil {
		return nil
	}
	b, err := w.file.finish(iceberg.EntryContentData)
	w.file = nil
	if err == nil {
		w.added = append(w.added, b.Build())
	}
	return err
}

// discard does nothing after flush.
func (w *dataWriter) discard() {
	if w.file != nil {
		w.file.object.Discard()
	}
}
