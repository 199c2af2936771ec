package iceberg

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"github.com/scd/scd/engine/schema"
	"github.com/scd/scd/internal/format/parquet"
)

// Limits bound a table's files.
type Limits struct {
	// A data file is full at either size, which bounds what an erasure rewrites. Below a quarter of both it is small.
	FileRows, FileBytes int64
	// SmallFiles is how many a table keeps before it merges some.
	SmallFiles int
	// A data file is rewritten once more than a tenth of its rows are deleted, and more than DeletedRows.
	DeletedRows int64
	// ManifestEntries is how many files a manifest lists at most.
	ManifestEntries int
	// ComparedKeys is how many keys Verify has in memory.
	ComparedKeys int
}

// DefaultLimits are the ones that the guide states.
var DefaultLimits = Limits{
	FileRows: 500_000, FileBytes: 64 << 20, SmallFiles: 8, DeletedRows: 1000, ManifestEntries: 100, ComparedKeys: 250_000,
}

// maxMerged bounds the memory of a merge, which has a page of each column of each file.
const maxMerged = 8

// errForeignData asks for every row to be written again. The rows of such a file cannot be moved, for lack of key ids.
var errForeignData = errors.New("files that another engine wrote are due to be rewritten")

// settle follows deleteStale. It decides for each data file whether it goes, is rewritten, or gets new deletes.
func (p *pending) settle(ctx context.Context) error {
	var kept, small []*dataFile
	var merges [][]*dataFile
	for _, f := range p.files {
		deleted := f.deletedRows()
		switch {
		case f.liveRows() <= 0:
			p.removeData(f)
		case f.mustRewrite || deleted > max(p.limits.DeletedRows, f.Count()/10):
			merges = append(merges, []*dataFile{f})
		case isOwn(f.FilePath()) && f.Count() < p.limits.FileRows/4 && f.FileSizeBytes() < p.limits.FileBytes/4:
			small = append(small, f)
		default:
			kept = append(kept, f)
		}
	}
	for len(small) > p.limits.SmallFiles {
		n := worthMerging(small)
		merges, small = append(merges, small[:n]), small[n:]
	}
	if slices.ContainsFunc(merges, func(files []*dataFile) bool { return !isOwn(files[0].FilePath()) }) {
		return errForeignData
	}
	for _, files := range merges {
		if err := p.merge(ctx, files); err != nil {
			return err
		}
	}
	p.removeDanglingDeletes()
	kept = slices.DeleteFunc(append(kept, small...), func(f *dataFile) bool { return !f.losesRows })
	return p.writeDeletes(ctx, kept)
}

// worthMerging sorts small files by size, and returns how many of the first to merge. It leaves out the files that
// are larger than all before them together. So a row's file doubles with each merge, and a row is in few merges.
func worthMerging(small []*dataFile) int {
	slices.SortFunc(small, func(a, b *dataFile) int { return cmp.Compare(a.liveRows(), b.liveRows()) })
	n, before := 2, int64(0)
	for i, f := range small[:min(len(small), maxMerged)] {
		if f.liveRows() <= before {
			n = i + 1
		}
		before += f.liveRows()
	}
	return n
}

// removeDanglingDeletes removes the delete files whose data files another engine's compaction has replaced.
func (p *pending) removeDanglingDeletes() {
	isData := map[string]bool{}
	for _, f := range p.files {
		isData[f.FilePath()] = true
	}
	for _, e := range p.entries {
		if file := e.referencedFile(); file != "" && !isData[file] {
			p.remove(e)
		}
	}
}

// merge replaces data files by new ones with the rows that are not deleted, in order of key id.
func (p *pending) merge(ctx context.Context, files []*dataFile) error {
	w := dataWriter{pending: p, columns: p.fileColumns()}
	if p.formatVersion >= 3 {
		w.columns = append(w.columns, p.layout.lineage()...)
	}
	defer w.discard()
	var readers []*rowReader
	for _, f := range files {
		r, err := p.openRows(ctx, f, w.columns)
		if err != nil {
			return err
		}
		defer r.close()
		if err := r.next(ctx); err != nil {
			return err
		}
		readers = append(readers, r)
		p.removeData(f)
	}
	for {
		readers = slices.DeleteFunc(readers, func(r *rowReader) bool { return r.row == nil })
		if len(readers) == 0 {
			return w.flush()
		}
		r := slices.MinFunc(readers, func(a, b *rowReader) int { return cmp.Compare(a.row[0].Int(), b.row[0].Int()) })
		if p.formatVersion >= 3 {
			r.inheritLineage()
		}
		if err := w.write(ctx, r.row); err != nil {
			return err
		}
		if err := r.next(ctx); err != nil {
			return err
		}
	}
}

// fileColumns returns those of a data file: the key id, and then the table's.
func (p *pending) fileColumns() []parquet.Column {
	return append([]parquet.Column{p.layout.keyID()}, p.layout.columns...)
}

// inheritLineage fills in the last two columns. A row that has never moved has their values from its file's entry.
func (r *rowReader) inheritLineage() {
	lineage := r.row[len(r.row)-2:]
	if first := r.file.FirstRowID(); lineage[0] == "" && first != nil {
		lineage[0] = schema.IntValue(*first + r.position)
	}
	lineage[1] = cmp.Or(lineage[1], schema.IntValue(r.file.listed.SequenceNum()))
}
