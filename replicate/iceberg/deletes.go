package iceberg

import (
	"context"
	"errors"
	"io"

	"github.com/apache/iceberg-go"
	iceio "github.com/apache/iceberg-go/io"
	"github.com/apache/iceberg-go/table/dv"

	"github.com/scd/scd/engine/schema"
	"github.com/scd/scd/internal/format/parquet"
)

// Format version 3 allows one deletion vector for each data file, so a sync that deletes more of its rows replaces
// that vector. Under version 2 a sync does the same with a file of position deletes. So in both, a reader has at most
// one delete file for each data file.

// The columns of a file of position deletes.
var (
	pathColumn = parquet.Column{
		Name: "file_path", Type: schema.Type{Kind: schema.String}, Required: true, Dictionary: true,
		ID: iceberg.PositionalDeleteSchema.Field(0).ID,
	}
	positionColumn = parquet.Column{
		Name: "pos", Type: schema.Type{Kind: schema.Int}, Required: true, ID: iceberg.PositionalDeleteSchema.Field(1).ID,
	}
)

// readDeletes sets f.deleted, unless it is set.
func (d *Destination) readDeletes(ctx context.Context, f *dataFile) error {
	if f.deleted != nil {
		return nil
	}
	deleted := dv.NewRoaringPositionBitmap()
	for _, e := range f.deletes {
		read := d.readPositions
		if e.FileFormat() == iceberg.PuffinFile {
			read = d.readVector
		}
		if err := read(ctx, e, deleted); err != nil {
			return err
		}
	}
	f.deleted = deleted
	return nil
}

func (d *Destination) readPositions(ctx context.Context, e *entry, into *dv.RoaringPositionBitmap) error {
	r, err := d.openFile(ctx, e, []parquet.Column{positionColumn})
	if err != nil {
		return err
	}
	defer r.close()
	for i := range r.Rows() {
		position, err := r.Value(0, i)
		if err == nil && (position == "" || position.Int() < 0) {
			err = errors.New("it has a row without a position")
		}
		if err != nil {
			return r.source.explain(err)
		}
		into.Set(uint64(position.Int()))
	}
	return nil
}

func (d *Destination) readVector(ctx context.Context, e *entry, into *dv.RoaringPositionBitmap) error {
	s, err := d.openSource(ctx, e.FilePath())
	if err != nil {
		return err
	}
	defer s.Close()
	offset, size := e.ContentOffset(), e.ContentSizeInBytes()
	if offset == nil || size == nil || *offset < 0 || *size < 0 || *size > s.Size()-*offset {
		return s.explain(errors.New("the deletion vector is not in it"))
	}
	blob := make([]byte, *size)
	if _, err := io.ReadFull(io.NewSectionReader(s, *offset, *size), blob); err != nil {
		return s.explain(err)
	}
	vector, err := dv.DeserializeDV(blob, e.Count())
	if err == nil {
		into.Or(vector)
	}
	return s.explain(err)
}

// writeDeletes replaces the delete files of some data files.
func (p *pending) writeDeletes(ctx context.Context, files []*dataFile) error {
	for _, f := range files {
		p.remove(f.deletes...)
	}
	if p.formatVersion >= 3 {
		return p.writeVectors(ctx, files)
	}
	for _, f := range files {
		if err := p.writePositions(ctx, f); err != nil {
			return err
		}
	}
	return nil
}

func (p *pending) writePositions(ctx context.Context, f *dataFile) error {
	w, err := p.createFile(ctx, []parquet.Column{pathColumn, positionColumn})
	if err != nil {
		return err
	}
	defer w.object.Discard()
	row := []schema.Value{schema.StringValue(f.FilePath()), ""}
	for position := range f.deleted.Positions() {
		row[1] = schema.IntValue(int64(position))
		if err := w.Write(row); err != nil {
			return err
		}
	}
	b, err := w.finish(iceberg.EntryContentPosDeletes)
	if err == nil {
		p.added = append(p.added, b.ReferencedDataFile(f.FilePath()).Build())
	}
	return err
}

// writeVectors writes one Puffin file.
func (p *pending) writeVectors(ctx context.Context, files []*dataFile) error {
	if len(files) == 0 {
		return nil
	}
	put := func(location string, content []byte) error { return p.objects.Put(ctx, location, content) }
	w := dv.NewDVWriter(wholeFiles{put: put}, func(int32) *iceberg.PartitionSpec { return &unpartitioned })
	for _, f := range files {
		w.Load(f.FilePath(), f.deleted, 0, nil)
	}
	// Readers take the format from the manifest. The buckets of some catalogs refuse an extension that they do not know.
	extension := ".puffin"
	if p.rest.URL != "" {
		extension = ""
	}
	vectors, err := w.Flush(ctx, p.newLocation("data", extension))
	p.added = append(p.added, vectors...)
	return err
}

// wholeFiles has the one method of the library's file system that its writer of vectors calls.
type wholeFiles struct {
	iceio.WriteFileIO
	put func(location string, content []byte) error
}

func (w wholeFiles) WriteFile(location string, content []byte) error { return w.put(location, content) }
