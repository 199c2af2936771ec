package parquet

import (
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/parquet-go/parquet-go"
	"github.com/parquet-go/parquet-go/format"

	"github.com/scd/scd/engine/schema"
	"github.com/scd/scd/internal/quote"
)

// An IcebergFile reads some columns of a file of an Iceberg table, whoever wrote it. It finds them by their
// field ids, and one that the file lacks is null. Its errors hold no value.
type IcebergFile struct {
	file    *parquet.File
	readers []columnReader
	row     []schema.Value
}

// readAheadBytes is shared among the columns. It spares an object store a request for each page.
const readAheadBytes = 2 << 20

// OpenIcebergFile reads the footer.
func OpenIcebergFile(r io.ReaderAt, size int64, columns []Column) (_ *IcebergFile, err error) {
	defer catchDamage(&err)
	buffer := min(max(readAheadBytes/len(columns), 4<<10), 2*icebergPageBytes)
	file, err := parquet.OpenFile(r, size,
		parquet.ReadBufferSize(buffer), parquet.OptimisticRead(true), parquet.SkipBloomFilters(true))
	if err != nil {
		return nil, err
	}
	f := &IcebergFile{file: file, row: make([]schema.Value, len(columns))}
	leaves := file.Root().Columns()
	if !slices.ContainsFunc(leaves, func(leaf *parquet.Column) bool { return leaf.ID() != 0 }) {
		return nil, errors.New("the file has no field ids")
	}
	for _, c := range columns {
		reader := columnReader{Column: c}
		if i := slices.IndexFunc(leaves, func(leaf *parquet.Column) bool { return leaf.ID() == c.ID }); i >= 0 {
			if !c.canRead(leaves[i]) {
				return nil, fmt.Errorf("column %s has another type in the file", quote.Text(c.Name))
			}
			for _, group := range file.RowGroups() {
				reader.chunks = append(reader.chunks, group.ColumnChunks()[leaves[i].Index()])
			}
		}
		f.readers = append(f.readers, reader)
	}
	return f, nil
}

// canRead takes a decimal of any size, since Iceberg lets a column gain digits without a rewrite.
func (c *Column) canRead(leaf *parquet.Column) bool {
	if !leaf.Leaf() || leaf.Repeated() {
		return false
	}
	if c.Type.Kind == schema.Decimal {
		logical := leaf.Type().LogicalType()
		if logical == nil {
			return false
		}
		decimal, isDecimal := logical.Value.(*format.DecimalType)
		return isDecimal && int(decimal.Scale) == c.Type.Scale
	}
	want := c.leaf(true).Type()
	if c.Type.Kind == schema.Timestamp {
		return leaf.Type().String() == want.String()
	}
	return leaf.Type().Kind() == want.Kind()
}

// Rows counts the file's rows.
func (f *IcebergFile) Rows() int64 { return f.file.NumRows() }

// Row returns the row at a position, which is valid until the next. Positions must not go back.
func (f *IcebergFile) Row(position int64) (_ []schema.Value, err error) {
	for i := range f.readers {
		f.row[i], err = f.Value(i, position)
		if err != nil {
			return nil, err
		}
	}
	return f.row, nil
}

// Value is Row for one column.
func (f *IcebergFile) Value(column int, position int64) (_ schema.Value, err error) {
	defer catchDamage(&err)
	r := &f.readers[column]
	if r.chunks == nil {
		return "", nil
	}
	cell, err := r.at(position)
	if err != nil {
		return "", err
	}
	return r.valueOf(cell)
}

// Search finds the rows whose first column, which is of integers in order, has one of some values, also in order.
// It calls found with a row's position and the index of its value. It reads only the pages that may have one.
func (f *IcebergFile) Search(wanted []int64, found func(position int64, i int) error) (err error) {
	defer catchDamage(&err)
	r, start := &f.readers[0], int64(0)
	if r.chunks == nil && f.Rows() > 0 {
		return fmt.Errorf("the file has no column %s", quote.Text(r.Name))
	}
	for _, chunk := range r.chunks {
		bounds, errBounds := chunk.ColumnIndex()
		offsets, errOffsets := chunk.OffsetIndex()
		if err := errors.Join(errBounds, errOffsets); err != nil {
			return err
		}
		for page := range bounds.NumPages() {
			end := start + chunk.NumValues()
			if page+1 < bounds.NumPages() {
				end = start + offsets.FirstRowIndex(page+1)
			}
			i, _ := slices.BinarySearch(wanted, bounds.MinValue(page).Int64())
			last := bounds.MaxValue(page).Int64()
			for position := start + offsets.FirstRowIndex(page); position < end && i < len(wanted) && wanted[i] <= last; {
				cell, err := r.at(position)
				switch {
				case err != nil:
					return err
				case cell.Int64() > wanted[i]:
					i++
					continue
				case cell.Int64() == wanted[i]:
					if err := found(position, i); err != nil {
						return err
					}
				}
				position++
			}
		}
		start += chunk.NumValues()
	}
	return nil
}

// Close frees the buffers.
func (f *IcebergFile) Close() {
	for i := range f.readers {
		f.readers[i].closeChunk()
	}
}

// A columnReader goes forward through a column. Each of its ends is the position after that part's last row.
type columnReader struct {
	Column
	chunks []parquet.ColumnChunk // one for each row group

	next                        int // chunk
	pages                       parquet.Pages
	page                        parquet.Page
	values                      parquet.ValueReader
	batch                       []parquet.Value
	chunkEnd, pageEnd, batchEnd int64
}

func (r *columnReader) at(position int64) (parquet.Value, error) {
	for position >= r.pageEnd {
		if err := r.readPage(position); err != nil {
			return parquet.Value{}, err
		}
	}
	for position >= r.batchEnd {
		n, err := r.values.ReadValues(r.batch[:cap(r.batch)])
		if n == 0 {
			return parquet.Value{}, errors.Join(errTooFewValues, err)
		}
		r.batch, r.batchEnd = r.batch[:n], r.batchEnd+int64(n)
	}
	return r.batch[int64(len(r.batch))-(r.batchEnd-position)], nil
}

// readPage reads the page that has a position, or if the file has no index of its pages, a page towards that.
func (r *columnReader) readPage(position int64) (err error) {
	for position >= r.chunkEnd {
		if r.next == len(r.chunks) {
			return errTooFewValues
		}
		r.closeChunk()
		r.pageEnd, r.chunkEnd = r.chunkEnd, r.chunkEnd+r.chunks[r.next].NumValues()
		r.next++
	}
	chunk := r.chunks[r.next-1]
	if r.pages == nil {
		r.pages, r.batch = chunk.Pages(), make([]parquet.Value, 0, 4*batchValues)
	}
	if _, noIndex := chunk.OffsetIndex(); noIndex == nil && position > r.pageEnd {
		if err := r.pages.SeekToRow(position - (r.chunkEnd - chunk.NumValues())); err != nil {
			return err
		}
		r.pageEnd = position
	}
	parquet.Release(r.page)
	r.page, err = r.pages.ReadPage()
	if err != nil {
		return err
	}
	r.values, r.batchEnd = r.page.Values(), r.pageEnd
	r.pageEnd += r.page.NumValues()
	return nil
}

func (r *columnReader) closeChunk() {
	if r.pages != nil {
		parquet.Release(r.page)
		_ = r.pages.Close()
		r.pages, r.page = nil, nil
	}
}
