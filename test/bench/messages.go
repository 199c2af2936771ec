//go:build cgo && linux

package main

import (
	"strconv"
	"strings"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	scdv1 "github.com/scd/scd/gen/scd/v1"
)

var columnNames = func() []string {
	names := []string{"id"}
	for _, c := range columns {
		names = append(names, c.name)
	}
	return names
}()

func decimal(cents int64) string {
	return strconv.FormatInt(cents/100, 10) + "." + strconv.FormatInt(100+cents%100, 10)[1:]
}

func cents(decimal string) int64 {
	return must(strconv.ParseInt(strings.Replace(decimal, ".", "", 1), 10, 64))
}

func key(id int64) []*scdv1.Value { return []*scdv1.Value{{Kind: &scdv1.Value_Int{Int: id}}} }

func (r *row) value(column int) *scdv1.Value {
	switch column {
	case 3:
		return &scdv1.Value{Kind: &scdv1.Value_Int{Int: r.visits}}
	case 4:
		return &scdv1.Value{Kind: &scdv1.Value_Decimal{Decimal: decimal(r.cents)}}
	case 5:
		return &scdv1.Value{Kind: &scdv1.Value_Float{Float: r.score}}
	case 6:
		return &scdv1.Value{Kind: &scdv1.Value_Timestamp{Timestamp: timestamppb.New(r.seen)}}
	case 8:
		return &scdv1.Value{Kind: &scdv1.Value_Bool{Bool: r.active}}
	case 9:
		return &scdv1.Value{Kind: &scdv1.Value_Date{Date: r.born.Format(time.DateOnly)}}
	}
	return &scdv1.Value{Kind: &scdv1.Value_String_{String_: r.text(column)}}
}

func (r *row) text(column int) string {
	return [...]string{0: r.name, 1: r.email, 2: r.street, 7: r.tier}[column]
}

func (r *row) change() *scdv1.Change {
	c := &scdv1.Change{Time: timestamppb.New(r.from), Values: append(make([]*scdv1.Value, 0, 4),
		key(r.id)...), ColumnIndexes: make([]uint32, 1, 4)}
	for column := range columns {
		if r.has(column) {
			c.Values, c.ColumnIndexes = append(c.Values, r.value(column)), append(c.ColumnIndexes, uint32(1+column))
		}
	}
	return c
}

func rowOf(version *scdv1.Version) *row {
	v := version.GetValues()
	r := &row{
		id: v[0].GetInt(), from: version.GetValidFrom().AsTime(),
		name: v[1].GetString_(), email: v[2].GetString_(), street: v[3].GetString_(), visits: v[4].GetInt(),
		cents: cents(v[5].GetDecimal()), score: v[6].GetFloat(),
		seen: v[7].GetTimestamp().AsTime(), tier: v[8].GetString_(), active: v[9].GetBool(),
		born: must(time.Parse(time.DateOnly, v[10].GetDate())),
	}
	if version.GetValidTo() != nil {
		r.to = version.GetValidTo().AsTime()
	}
	return r
}

// tableOf returns rows by column, without their times.
func tableOf(rows []row) *scdv1.InputTable {
	ids := make([]int64, len(rows))
	for i := range rows {
		ids[i] = rows[i].id
	}
	table := &scdv1.InputTable{Count: uint32(len(rows)), Values: []*scdv1.Vector{{Type: "int", Ints: ids}}}
	for column, c := range columns {
		v := &scdv1.Vector{Type: c.scd}
		for i := range rows {
			if rows[i].has(column) {
				v.Rows = append(v.Rows, uint32(i))
				rows[i].appendTo(v, column)
			}
		}
		if len(v.Rows) == len(rows) {
			v.Rows = nil
		}
		table.Values = append(table.Values, v)
	}
	return table
}

func (r *row) appendTo(v *scdv1.Vector, column int) {
	switch column {
	case 3:
		v.Ints = append(v.Ints, r.visits)
	case 4:
		v.Strings = append(v.Strings, decimal(r.cents))
	case 5:
		v.Floats = append(v.Floats, r.score)
	case 6:
		v.Ints = append(v.Ints, r.seen.UnixMicro())
	case 8:
		v.Ints = append(v.Ints, 0)
		if r.active {
			v.Ints[len(v.Ints)-1] = 1
		}
	case 9:
		v.Ints = append(v.Ints, r.born.Unix()/(24*60*60))
	default:
		v.Strings = append(v.Strings, r.text(column))
	}
}
