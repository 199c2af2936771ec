package iceberg

import (
	"context"
	"fmt"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/apache/iceberg-go/table"

	"github.com/scd/scd/internal/objectstore"
)

// An orphan is a file of scd's that no snapshot needs: its snapshots have expired, or its commit never came.
//
// A sweep needs no grace period to spare the files of a commit that is on its way. A file's name has the sequence
// number of its commit. Once the table has reached that number, the commit either is in the table or can only fail.

// sweepOnce sweeps a table unless this process has done so since anything could have left an orphan.
func (t *loadedTable) sweepOnce(ctx context.Context) error {
	if _, swept := t.swept.Load(t.name); swept {
		return nil
	}
	files, err := t.ownFiles(ctx)
	if err != nil {
		return err
	}
	needed, err := t.neededFiles(ctx)
	if err != nil {
		return err
	}
	var orphans []string
	next, undecided := nextOrigin(t.meta), false
	for _, file := range files {
		switch o, _ := originOf(file.Location); {
		case needed[path.Base(file.Location)]:
		case o.table == next.table && o.sequence >= next.sequence:
			undecided = true
		default:
			orphans = append(orphans, file.Location)
		}
	}
	if err := t.objects.Delete(ctx, orphans...); err != nil {
		return fmt.Errorf("delete the old files of %s: %w", t, err)
	}
	if !undecided {
		t.swept.Store(t.name, nil)
	}
	return nil
}

// listFiles returns the files under the table's two folders, either of which may be a link.
func (t *loadedTable) listFiles(ctx context.Context) (all []objectstore.Object, _ error) {
	for _, folder := range []string{t.location + "/data", t.location + "/metadata"} {
		files, err := t.objects.List(ctx, folder)
		if err != nil {
			return nil, err
		}
		all = append(all, files...)
	}
	return all, nil
}

// ownFiles lists the files that scd wrote for the table. If the table is found by path, so are those of an earlier
// table at that path. In a catalog, that table may live on under another name.
// A file in a deeper folder is a copy, or another table's.
func (t *loadedTable) ownFiles(ctx context.Context) ([]objectstore.Object, error) {
	files, err := t.listFiles(ctx)
	own, updated := nextOrigin(t.meta).table, time.UnixMilli(t.meta.LastUpdatedMillis())
	return slices.DeleteFunc(files, func(file objectstore.Object) bool {
		o, isOwn := originOf(file.Location)
		isEarlier := t.rest.URL == "" && file.Modified.Before(updated)
		isDeeper := strings.Count(strings.TrimPrefix(file.Location, t.location), "/") > 2
		return !isOwn || isDeeper || (o.table != own && !isEarlier)
	}), err
}

// neededFiles returns the base names of the files of every snapshot.
func (t *loadedTable) neededFiles(ctx context.Context) (map[string]bool, error) {
	needed := map[string]bool{}
	// The current snapshot comes first, so that no other has passed over one of its manifests. It must be whole.
	if err := t.addFiles(ctx, t.meta.CurrentSnapshot(), needed); err != nil {
		return nil, err
	}
	for _, s := range t.meta.Snapshots() {
		// Another writer may have expired an older one meanwhile. Otherwise it is of no use to anybody.
		if err := t.addFiles(ctx, &s, needed); err != nil && !isDamage(err) {
			return nil, err
		}
	}
	return needed, nil
}

func (t *loadedTable) addFiles(ctx context.Context, s *table.Snapshot, needed map[string]bool) error {
	if s == nil || needed[path.Base(s.ManifestList)] {
		return nil
	}
	needed[path.Base(s.ManifestList)] = true
	manifests, err := t.readManifestList(ctx, s)
	if err != nil {
		return err
	}
	for _, m := range manifests {
		if needed[path.Base(m.FilePath())] {
			continue
		}
		needed[path.Base(m.FilePath())] = true
		entries, err := t.readManifest(ctx, m)
		if err != nil {
			return err
		}
		for _, e := range entries {
			needed[path.Base(e.DataFile().FilePath())] = true
		}
	}
	return nil
}

// leftovers counts the data files and manifests that scd must not delete, although they are from before the last
// erasure. That erasure has taken them all out of the table.
func (t *loadedTable) leftovers() (n int) {
	for _, file := range t.listed {
		o, isOwn := originOf(file.Location)
		isForeign := !isOwn || (t.rest.URL != "" && o.table != nextOrigin(t.meta).table)
		isData := slices.Contains([]string{".parquet", ".orc", ".avro"}, path.Ext(file.Location))
		if isForeign && isData && file.Modified.Before(t.state.Purged) {
			n++
		}
	}
	return n
}

func (both tables) advice() string {
	for _, t := range both {
		if n := t.leftovers(); n > 0 {
			return fmt.Sprintf("erased keys may remain in %d files under %s that scd did not write for this table, and "+
				"does not delete. They are no part of it: remove them, as Spark's remove_orphan_files does", n, t.location)
		}
	}
	return ""
}
