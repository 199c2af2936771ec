package iceberg

import (
	"encoding/binary"
	"math"
	"slices"
	"unicode/utf8"

	"github.com/apache/arrow-go/v18/arrow/decimal128"
	"github.com/apache/iceberg-go"

	"github.com/scd/scd/engine/schema"
	"github.com/scd/scd/internal/format/parquet"
)

const (
	// Iceberg's own defaults bound what a manifest has of each file.
	maxStatsColumns = 100
	maxBoundLength  = 16
)

// addStats adds the counts and bounds by which readers skip a file.
func (w *fileWriter) addStats(b *iceberg.DataFileBuilder) error {
	all, offsets, err := w.Stats()
	if err != nil {
		return err
	}
	sizes, values, nulls, nans := map[int]int64{}, map[int]int64{}, map[int]int64{}, map[int]int64{}
	lower, upper := map[int][]byte{}, map[int][]byte{}
	for i, c := range w.columns {
		// The columns that describe a version come last, and most queries filter by them.
		if i > maxStatsColumns && !isMeta(c.Name) {
			continue
		}
		s := all[i]
		sizes[c.ID], values[c.ID], nulls[c.ID] = s.Bytes, int64(w.Rows), s.Nulls
		if c.Type.Kind == schema.Float && !s.HasNaN {
			nans[c.ID] = 0
		}
		least, most := s.Min, s.Max
		if least == "" {
			continue
		}
		lower[c.ID], upper[c.ID] = encodeBound(c, least), encodeBound(c, most)
		if c.ID != pathColumn.ID && !shorten(c, lower, upper) {
			delete(lower, c.ID)
			delete(upper, c.ID)
		}
	}
	b.ColumnSizes(sizes).ValueCounts(values).NullValueCounts(nulls).NaNValueCounts(nans).
		LowerBoundValues(lower).UpperBoundValues(upper).SplitOffsets(offsets)
	return nil
}

func isMeta(name string) bool { return name == schema.MetaValidFrom || name == schema.MetaValidTo }

func encodeBound(c parquet.Column, v schema.Value) []byte {
	var l iceberg.Literal
	switch c.Type.Kind {
	case schema.Int, schema.Timestamp:
		l = iceberg.Int64Literal(v.Int())
	case schema.Date:
		l = iceberg.DateLiteral(v.Int())
	case schema.Float:
		l = iceberg.Float64Literal(v.Float())
	case schema.Bool:
		l = iceberg.BoolLiteral(v.Bool())
	case schema.Decimal:
		n := v.Unscaled(c.Type.Scale)
		l = iceberg.DecimalLiteral{Val: decimal128.New(int64(binary.BigEndian.Uint64(n[:8])), binary.BigEndian.Uint64(n[8:]))}
	default:
		return []byte(v.Text())
	}
	encoded, _ := l.MarshalBinary() // none of these can fail
	return encoded
}

// shorten cuts the bounds of a column of texts or bytes, so that they still enclose its values. It reports
// whether there are such bounds.
func shorten(c parquet.Column, lower, upper map[int][]byte) bool {
	isText := c.Type.Kind == schema.String || c.Type.Kind == schema.JSON
	if !isText && c.Type.Kind != schema.Bytes {
		return true
	}
	prefix := func(b []byte) []byte {
		n := min(len(b), maxBoundLength)
		for isText && n < len(b) && !utf8.RuneStart(b[n]) {
			n--
		}
		return b[:n]
	}
	most := prefix(upper[c.ID])
	lower[c.ID] = prefix(lower[c.ID])
	if len(most) == len(upper[c.ID]) {
		return true
	}
	if isText {
		upper[c.ID] = textAbove(most)
	} else {
		upper[c.ID] = bytesAbove(most)
	}
	return upper[c.ID] != nil
}

// textAbove returns a text above all that have a prefix, or nil.
func textAbove(prefix []byte) []byte {
	for len(prefix) > 0 {
		last, size := utf8.DecodeLastRune(prefix)
		prefix = prefix[:len(prefix)-size]
		if utf8.ValidRune(last + 1) {
			return utf8.AppendRune(prefix, last+1)
		}
	}
	return nil
}

func bytesAbove(prefix []byte) []byte {
	for i, b := range slices.Backward(prefix) {
		if b < math.MaxUint8 {
			return append(prefix[:i], b+1)
		}
	}
	return nil
}

// keyIDs returns the range that a data file's key ids are in.
func (f *dataFile) keyIDs() (first, last int64) {
	lower, upper := f.LowerBoundValues()[keyIDField], f.UpperBoundValues()[keyIDField]
	if len(lower) != 8 || len(upper) != 8 { // another engine has rewritten the manifest without them
		return 0, math.MaxInt64
	}
	return int64(binary.LittleEndian.Uint64(lower)), int64(binary.LittleEndian.Uint64(upper))
}
