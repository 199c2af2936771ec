package client_test

import (
	"context"
	"fmt"
	"testing"
	"time"

	"github.com/scd/scd/client"
)

func TestMixedBatch(t *testing.T) {
	name, ctx := define(t, "id int", "v string", "on date"), t.Context()
	d := open[object](t, connect(t, client.Options{}), name)
	b := client.Batch[object]{RequestID: "r", Tag: "load", SkipInvalid: true, Changes: []client.Change[object]{
		{Row: object{"id": 1, "v": "wins"}, Time: day(1), Sequence: 2},
		{Row: object{"id": 1, "v": "loses", "on": day(9)}, Time: day(1), Sequence: 1},
		{Row: object{"id": 1, "on": day(9).Add(time.Hour)}},
		{Op: client.Replace, Row: object{"id": 1, "v": "b"}, Time: day(2), VersionID: "mine"},
		{Row: object{"id": "x"}},
		{Op: client.Delete, Row: object{"id": 1, "v": func() {}}, Time: day(3)},
		{Op: 9, Row: object{"id": 1}},
	}}
	r, err := d.Write(ctx, b)
	must(t, err)
	equal(t, []int{r.Accepted, len(r.Rejected)}, []int{4, 3})
	for i, column := range []string{"on", "id", ""} {
		equal(t, []any{r.Rejected[i].Index, r.Rejected[i].Column}, []any{2 + 2*i, column})
	}
	var versions []client.Version[object]
	for v, err := range d.History(ctx, client.HistoryOptions{}) {
		must(t, err)
		versions = append(versions, v)
	}
	equal(t, versions, []client.Version[object]{
		{Row: object{
			"id": int64(1), "v": "wins", "on": day(9),
		}, ID: versions[0].ID, ValidFrom: day(1), ValidTo: day(2), UpdatedAt: day(1)},
		{Row: object{"id": int64(1), "v": "b", "on": nil}, ID: "mine", ValidFrom: day(2), ValidTo: day(3), UpdatedAt: day(2)},
	})

	again, err := d.Write(ctx, b)
	must(t, err)
	equal(t, again, r)
	equal(t, batches(t, name)[0].GetTag(), "load")
	b.Changes = b.Changes[:1]
	_, err = d.Write(ctx, b)
	fails(t, err, client.ErrRequestIDReused, "")
	b.RequestID = ""
	r, err = d.Write(ctx, b)
	must(t, err)
	equal(t, r.Duplicates, 1)
}

func TestDeleteAndTruncate(t *testing.T) {
	d, _ := items(t, client.Options{})
	ctx := t.Context()
	_, err := d.Upsert(ctx, item{1, "a"}, item{2, "b"}, item{3, "c"})
	must(t, err)
	_, err = d.Delete(ctx, client.Key{1}, client.Key{2, 2})
	fails(t, err, client.ErrInvalidChange, "change 1, the key has 2 parts")
	_, err = d.Delete(ctx, client.Key{2})
	must(t, err)
	_, err = d.Get(ctx, client.Key{2}, client.GetOptions{})
	fails(t, err, client.ErrRowNotFound, "")
	r, err := d.Truncate(ctx, client.TruncateOptions{Time: day(1)})
	must(t, err)
	equal(t, r.Deleted, 0)
	r, err = d.Truncate(ctx, client.TruncateOptions{})
	must(t, err)
	equal(t, r.Deleted, 2)
}

func TestOrderBySequenceRefusesTheShortWrites(t *testing.T) {
	c, name, ctx := connect(t, client.Options{}), fmt.Sprint("d", dimensions.Add(1)), t.Context()
	_, err := c.Apply(ctx, client.Definition{
		Name: name, Key: []string{"id"}, Order: "sequence",
		Columns: []client.Column{{Name: "id", Type: "int"}, {Name: "v", Type: "string"}},
	}, client.ApplyOptions{})
	must(t, err)
	d := open[item](t, c, name)
	_, err = d.Write(ctx,
		client.Batch[item]{Changes: []client.Change[item]{{Row: item{1, "a"}, Time: day(1), Sequence: 7}}})
	must(t, err)
	_, err = d.Upsert(ctx, item{1, "b"})
	fails(t, err, client.ErrInvalidRequest, "ordered by sequence")
	_, err = d.Replace(ctx, item{1, "b"})
	fails(t, err, client.ErrInvalidRequest, "ordered by sequence")
	_, err = d.Delete(ctx, client.Key{1})
	fails(t, err, client.ErrInvalidRequest, "ordered by sequence")
	equal(t, len(batches(t, name)), 1)
}

func TestTheFirstInstantCanBeSentBack(t *testing.T) {
	d, _ := items(t, client.Options{})
	ctx := t.Context()
	_, err := d.Write(ctx, client.Batch[item]{
		Changes: []client.Change[item]{{Row: item{1, "a"}, Time: time.Time{}.Add(1)}, {Row: item{1, "b"}, Time: day(2)}},
	})
	must(t, err)
	first, err := d.Get(ctx, client.Key{1}, client.GetOptions{AsOf: day(1)})
	must(t, err)
	again, err := d.Get(ctx, client.Key{1}, client.GetOptions{AsOf: first.ValidFrom})
	must(t, err)
	equal(t, again, first)
}

func TestReadsInTime(t *testing.T) {
	d, _ := items(t, client.Options{})
	ctx := t.Context()
	write := func(changes ...client.Change[item]) time.Time {
		r, err := d.Write(ctx, client.Batch[item]{Changes: changes})
		must(t, err)
		return r.RecordedAt
	}
	before := write(client.Change[item]{Row: item{1, "a"}, Time: day(1)},
		client.Change[item]{Row: item{1, "c"}, Time: day(5)})
	write(client.Change[item]{Row: item{1, "b"}, Time: day(3)}, client.Change[item]{Row: item{2, "x"}, Time: day(3)})

	v, err := d.Get(ctx, client.Key{1}, client.GetOptions{AsOf: day(4), KnownAt: before})
	must(t, err)
	equal(t, v.Row.V, "a")
	found, err := d.Lookup(ctx,
		[]client.Lookup{
			{Key: client.Key{1}}, {Key: client.Key{2}, AsOf: day(2)}, {Key: client.Key{1}, AsOf: day(4)},
			{Key: client.Key{2}, KnownAt: before},
		})
	must(t, err)
	equal(t, []any{found[0].Row.V, found[0].ValidTo.IsZero(), found[1] == nil, found[2].Row.V, found[3] == nil},
		[]any{"c", true, true, "b", true})
	equal(t, rowsOf(t, d.Rows(ctx, client.RowsOptions{AsOf: day(4), PageSize: 1})), []item{{1, "b"}, {2, "x"}})
	equal(t, rowsOf(t, d.Rows(ctx, client.RowsOptions{KnownAt: before})), []item{{1, "c"}})
	equal(t, rowsOf(t, d.History(ctx, client.HistoryOptions{From: day(3), To: day(5), PageSize: 1})),
		[]item{{1, "b"}, {2, "x"}})
	equal(t, rowsOf(t, d.History(ctx, client.HistoryOptions{Key: client.Key{1}, KnownAt: before})),
		[]item{{1, "a"}, {1, "c"}})
	fails(t, lastError(d.History(ctx, client.HistoryOptions{Key: client.Key{}})),
		client.ErrInvalidRequest, "the key has 0 parts")
	fails(t, lastError(d.Rows(ctx, client.RowsOptions{PageSize: -5})), client.ErrInvalidRequest, "negative")
}

func TestReadsAsReceived(t *testing.T) {
	c, ctx := connect(t, client.Options{}), t.Context()
	_, err := c.Apply(ctx, client.Definition{Name: "received", Key: []string{"id"}, Columns: []client.Column{
		{Name: "id", Type: "int"}, {Name: "v", Type: "string", SCD: new(1)},
	}}, client.ApplyOptions{})
	must(t, err)
	d := open[item](t, c, "received")
	_, err = d.Write(ctx, client.Batch[item]{Changes: []client.Change[item]{
		{Row: item{1, "a"}, Time: day(1)}, {Row: item{1, "b"}, Time: day(3)},
	}})
	must(t, err)
	v, err := d.Get(ctx, client.Key{1}, client.GetOptions{AsOf: day(2), AsReceived: true})
	must(t, err)
	equal(t, v.Row.V, "a")
	equal(t, rowsOf(t, d.Rows(ctx, client.RowsOptions{AsOf: day(2)})), []item{{1, "b"}})
	equal(t, rowsOf(t, d.Rows(ctx, client.RowsOptions{AsOf: day(2), AsReceived: true})), []item{{1, "a"}})
	equal(t, rowsOf(t, d.History(ctx, client.HistoryOptions{AsReceived: true})), []item{{1, "a"}, {1, "b"}})
}

func TestPagesAreLazyAndRetried(t *testing.T) {
	calls := 0
	d, _ := items(t, client.Options{Dial: around("Scan", func(_ context.Context, send func() error) error {
		calls++
		if calls == 2 {
			return errLost
		}
		return send()
	})})
	want := []item{{1, "a"}, {2, "b"}, {3, "c"}, {4, "d"}, {5, "e"}}
	_, err := d.Upsert(t.Context(), want...)
	must(t, err)
	rows := d.Rows(t.Context(), client.RowsOptions{PageSize: 2})
	equal(t, rowsOf(t, rows), want)
	equal(t, calls, 4)
	for v := range rows {
		equal(t, v.Row, want[0])
		break
	}
	equal(t, calls, 5)
}
