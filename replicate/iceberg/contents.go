package iceberg

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"slices"

	"github.com/apache/iceberg-go"
	"github.com/apache/iceberg-go/table"

	"github.com/scd/scd/replicate"
)

// contents are the files of a snapshot.
type contents struct {
	// entries has every data file and delete file, and files has the data files again.
	entries []*entry
	files   []*dataFile
	// unusable, if set, says why a sync cannot build on what another engine has written.
	unusable string
}

// An entry is a file of either kind. Its manifest is nil until a commit has added it.
type entry struct {
	iceberg.DataFile
	listed   iceberg.ManifestEntry
	manifest iceberg.ManifestFile
}

// A damage is a file that is missing or cannot be decoded. Writing every row again mends it, and a retry does not.
type damage struct {
	location string
	cause    error
}

func (d *damage) Error() string {
	if errors.Is(d.cause, fs.ErrNotExist) {
		return d.location + " is missing"
	}
	return fmt.Sprintf("%s cannot be read: %v", d.location, d.cause)
}

func isDamage(err error) bool {
	_, is := errors.AsType[*damage](err)
	return is
}

// decode reads a small file.
func decode[T any](
	ctx context.Context, d *Destination, location string, from func(*bytes.Reader) (T, error),
) (decoded T, _ error) {
	replicate.Progress(ctx, false)
	content, err := d.objects.Get(ctx, location)
	if err == nil {
		decoded, err = from(bytes.NewReader(content))
	} else if !errors.Is(err, fs.ErrNotExist) {
		return decoded, err
	}
	if err != nil {
		return decoded, &damage{location, err}
	}
	return decoded, nil
}

func (d *Destination) readManifestList(ctx context.Context, s *table.Snapshot) ([]iceberg.ManifestFile, error) {
	return decode(ctx, d, s.ManifestList, func(r *bytes.Reader) ([]iceberg.ManifestFile, error) {
		return iceberg.ReadManifestList(r)
	})
}

// readManifest leaves out the entries of files that the snapshot has removed.
func (d *Destination) readManifest(ctx context.Context, m iceberg.ManifestFile) ([]iceberg.ManifestEntry, error) {
	return decode(ctx, d, m.FilePath(), func(r *bytes.Reader) ([]iceberg.ManifestEntry, error) {
		return iceberg.ReadManifest(m, r, true)
	})
}

// readContents takes nil for a table that has no snapshot.
func (d *Destination) readContents(ctx context.Context, s *table.Snapshot) (c contents, _ error) {
	if s == nil {
		return c, nil
	}
	manifests, err := d.readManifestList(ctx, s)
	if err != nil {
		return c, err
	}
	for _, m := range manifests {
		entries, err := d.readManifest(ctx, m)
		if err != nil {
			return contents{}, err
		}
		for _, e := range entries {
			c.entries = append(c.entries, &entry{e.DataFile(), e, m})
		}
	}
	c.matchDeletes()
	return c, nil
}

// matchDeletes gives each data file its delete files.
func (c *contents) matchDeletes() {
	byPath := map[string]*dataFile{}
	for _, e := range c.entries {
		if !e.isUsable() {
			c.unusable = "another engine has written " + e.FilePath() +
				", which is partitioned, or not Parquet, or deletes rows of several files"
		} else if e.ContentType() == iceberg.EntryContentData {
			f := &dataFile{entry: e}
			c.files, byPath[e.FilePath()] = append(c.files, f), f
		}
	}
	for _, e := range c.entries {
		if f := byPath[e.referencedFile()]; f != nil {
			f.deletes = append(f.deletes, e)
		}
	}
}

func (e *entry) isUsable() bool {
	return e.SpecID() == 0 && (e.FileFormat() == iceberg.ParquetFile || e.FileFormat() == iceberg.PuffinFile) &&
		(e.ContentType() == iceberg.EntryContentData || e.referencedFile() != "")
}

// referencedFile returns the data file of which a delete file has positions, if that is only one.
func (e *entry) referencedFile() string {
	if e.ContentType() != iceberg.EntryContentPosDeletes {
		return ""
	}
	if file := e.ReferencedDataFile(); file != nil {
		return *file
	}
	if lower := e.LowerBoundValues()[pathColumn.ID]; bytes.Equal(lower, e.UpperBoundValues()[pathColumn.ID]) {
		return string(lower)
	}
	return ""
}

func (c *contents) hasForeignData() bool {
	return slices.ContainsFunc(c.files, func(f *dataFile) bool { return !isOwn(f.FilePath()) })
}

func (c *contents) rows() (n int64) {
	for _, f := range c.files {
		n += f.liveRows()
	}
	return n
}
