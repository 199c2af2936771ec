package parquet

import (
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strconv"

	"github.com/parquet-go/parquet-go"

	"github.com/scd/scd/engine/schema"
	"github.com/scd/scd/internal/quote"
)

// Read passes on the rows of a file that should have these columns, whoever wrote it. A row is
// valid until the next. Its errors hold no value.
func Read(path string, columns []Column, each func([]schema.Value)) (err error) {
	defer catchDamage(&err)
	f, err := os.Open(path)
	if err != nil {
		return err
	}
	defer f.Close()
	info, err := f.Stat()
	if err != nil {
		return err
	}
	file, err := parquet.OpenFile(f, info.Size())
	if err != nil {
		return err
	}
	if !slices.EqualFunc(file.Schema().Fields(), columns, isColumn) {
		return errors.New("the file has other columns than the dimension")
	}
	for _, group := range file.RowGroups() {
		if err := readRows(group.Rows(), columns, each); err != nil {
			return err
		}
	}
	return nil
}

// catchDamage is deferred around calls of the library, which panics on some damage.
func catchDamage(err *error) {
	if recover() != nil {
		*err = errors.New("the file is damaged")
	}
}

// isColumn goes by the logical type, which other writers leave out of a plain 64-bit integer.
func isColumn(f parquet.Field, c Column) bool {
	want := c.leaf(true).Type()
	return f.Name() == c.Name && f.Leaf() &&
		(f.Type().String() == want.String() || (c.Type.Kind == schema.Int && f.Type().String() == "INT64"))
}

func readRows(rows parquet.Rows, columns []Column, each func([]schema.Value)) error {
	defer rows.Close()
	buffer, values := make([]parquet.Row, 64), make([]schema.Value, len(columns))
	for {
		n, err := rows.ReadRows(buffer)
		for _, row := range buffer[:n] {
			for i := range columns {
				var cause error
				values[i], cause = columns[i].valueOf(row[i])
				if cause != nil {
					return cause
				}
			}
			each(values)
		}
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
	}
}

// valueOf is the reverse of cell.
func (c *Column) valueOf(cell parquet.Value) (schema.Value, error) {
	v, err := c.Type.Parse(literalOf(c.Type, cell))
	if err != nil {
		return "", fmt.Errorf("a value of column %s %w", quote.Text(c.Name), err)
	}
	return v, nil
}

func literalOf(t schema.Type, v parquet.Value) schema.Literal {
	l := schema.Literal{Kind: t.Kind}
	switch {
	case v.IsNull():
		l.Kind = schema.Null
	case t.Kind == schema.Int || t.Kind == schema.Timestamp:
		l.Int = v.Int64()
	case t.Kind == schema.Float:
		l.Float = v.Double()
	case t.Kind == schema.Bool:
		l.Kind, l.Text = schema.String, strconv.FormatBool(v.Boolean())
	case t.Kind == schema.Date:
		l.Text = FormatDate(v.Int32())
	case t.Kind == schema.Decimal:
		l.Text = decimalText(v, t.Scale)
	default:
		l.Text = bytesText(v)
	}
	return l
}
