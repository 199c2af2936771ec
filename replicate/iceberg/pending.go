package iceberg

import (
	"context"
	"strconv"
	"strings"
	"time"

	"github.com/apache/iceberg-go"
	"github.com/apache/iceberg-go/table"

	"github.com/scd/scd/engine/follow"
)

// A pending is a table's next snapshot. Its files are written, but are no part of the table before its commit.
type pending struct {
	*loadedTable
	layout layout
	schema *iceberg.Schema
	// purges is set if no earlier snapshot may remain.
	purges  bool
	added   []iceberg.DataFile
	removed map[*entry]bool
	// written has the locations of its files, until they may be part of the table.
	written []string
	// updates are those of the commit, and next is the state among them.
	updates []table.Update
	next    state
}

func (t *loadedTable) begin(snapshot *follow.ReadSnapshot) *pending {
	p := &pending{loadedTable: t, layout: t.layoutFor(snapshot), removed: map[*entry]bool{}}
	// A catalog gives a schema the id of an equal one, or else the next.
	id := 0
	for _, known := range t.meta.Schemas() {
		if known.Equals(p.layout.schema(0)) {
			id = known.ID
			break
		}
		id = max(id, known.ID+1)
	}
	p.schema = p.layout.schema(id)
	return p
}

func (p *pending) newLocation(folder, extension string) string {
	location := p.location + "/" + folder + "/" + nextOrigin(p.meta).newName() + extension
	p.written = append(p.written, location)
	return location
}

func (p *pending) remove(entries ...*entry) {
	for _, e := range entries {
		p.removed[e] = true
	}
}

func (p *pending) removeData(f *dataFile) {
	p.remove(f.entry)
	p.remove(f.deletes...)
}

// discardTimeout bounds the wait for an object store that is down.
const discardTimeout = 5 * time.Second

// discard deletes the files of a snapshot that will not be committed. Any that it cannot are left to a sweep.
func (p *pending) discard(ctx context.Context) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), discardTimeout)
	defer cancel()
	if len(p.written) > 0 && p.objects.Delete(ctx, p.written...) != nil {
		p.swept.Delete(p.name)
	}
	p.written = nil
}

// A tally counts files, in the terms of a snapshot's summary.
type tally struct{ dataFiles, records, deleteFiles, positions, bytes int64 }

func (t *tally) add(f iceberg.DataFile) {
	t.bytes += f.FileSizeBytes()
	if size := f.ContentSizeInBytes(); size != nil { // vectors share a file
		t.bytes += *size - f.FileSizeBytes()
	}
	if f.ContentType() == iceberg.EntryContentData {
		t.dataFiles, t.records = t.dataFiles+1, t.records+f.Count()
	} else {
		t.deleteFiles, t.positions = t.deleteFiles+1, t.positions+f.Count()
	}
}

// summary has the figures that other engines plan by.
func (p *pending) summary() *table.Summary {
	var added, removed, total tally
	for _, f := range p.added {
		added.add(f)
		total.add(f)
	}
	for _, e := range p.entries {
		if p.removed[e] {
			removed.add(e)
		} else {
			total.add(e)
		}
	}
	s := &table.Summary{Operation: table.OpOverwrite, Properties: iceberg.Properties{"total-equality-deletes": "0"}}
	if removed == (tally{}) && added.deleteFiles == 0 {
		s.Operation = table.OpAppend
	}
	for name, n := range map[string]int64{
		"added-data-files": added.dataFiles, "added-records": added.records, "added-files-size": added.bytes,
		"added-delete-files": added.deleteFiles, "added-position-deletes": added.positions,
		"deleted-data-files": removed.dataFiles, "deleted-records": removed.records, "removed-files-size": removed.bytes,
		"removed-delete-files": removed.deleteFiles, "removed-position-deletes": removed.positions,
		"total-data-files": total.dataFiles, "total-records": total.records, "total-files-size": total.bytes,
		"total-delete-files": total.deleteFiles, "total-position-deletes": total.positions,
	} {
		if n > 0 || strings.HasPrefix(name, "total-") {
			s.Properties[name] = strconv.FormatInt(n, 10)
		}
	}
	return s
}
