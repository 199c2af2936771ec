package parquet

import (
	"github.com/parquet-go/parquet-go"

	"github.com/scd/scd/engine/schema"
)

// Stats sum up a column of a file.
type Stats struct {
	Bytes, Nulls int64
	HasNaN       bool
	// Min and Max are null if the column has only nulls, or a NaN.
	Min, Max schema.Value
}

// Stats follows Close. It returns those of each column, and the offsets of the row groups.
func (w *Writer) Stats() (all []Stats, offsets []int64, err error) {
	groups := w.file.File().Metadata().RowGroups
	for i := range w.columns {
		c, s := &w.columns[i], Stats{HasNaN: w.hasNaN[i]}
		physical := c.leaf(true).Type()
		var least, most parquet.Value
		for _, group := range groups {
			chunk := &group.Columns[i].MetaData
			s.Bytes += chunk.TotalCompressedSize
			s.Nulls += chunk.Statistics.NullCount
			if s.HasNaN || chunk.Statistics.NullCount == chunk.NumValues {
				continue
			}
			low, high := physical.Kind().Value(chunk.Statistics.MinValue), physical.Kind().Value(chunk.Statistics.MaxValue)
			if least.IsNull() || physical.Compare(low, least) < 0 {
				least = low
			}
			if most.IsNull() || physical.Compare(high, most) > 0 {
				most = high
			}
		}
		s.Min, err = c.valueOf(least)
		if err != nil {
			return nil, nil, err
		}
		s.Max, err = c.valueOf(most)
		if err != nil {
			return nil, nil, err
		}
		all = append(all, s)
	}
	for _, group := range groups {
		offsets = append(offsets, group.FileOffset)
	}
	return all, offsets, nil
}
