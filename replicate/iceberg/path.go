package iceberg

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/apache/iceberg-go"
	"github.com/apache/iceberg-go/table"

	"github.com/scd/scd/internal/objectstore"
)

// A pathCatalog finds a table by its location, in the layout of Hadoop's catalog. The current metadata is
// metadata/vN.metadata.json with the highest N, and a commit creates the next one, unless that exists.
// Readers take N from metadata/version-hint.text.
type pathCatalog struct{ *Destination }

const (
	hintFile = "version-hint.text"
	// Hadoop leaves hintChecksum in a folder, and complains if it is not that of the hint.
	hintChecksum = "." + hintFile + ".crc"
)

func (c pathCatalog) folder(name string) string { return c.root + "/" + name + "/metadata" }

func (c pathCatalog) file(name string, version int) string {
	return fmt.Sprintf("%s/v%d.metadata.json", c.folder(name), version)
}

var metadataName = regexp.MustCompile(`^v(\d+)(\.gz)?\.metadata\.json`)

// versionOf returns 0 if a file is neither metadata nor a draft of it.
func versionOf(location string) (version int) {
	if match := metadataName.FindStringSubmatch(path.Base(location)); match != nil {
		version, _ = strconv.Atoi(match[1])
	}
	return version
}

// list returns the catalog's own files, drafts too, and the highest version among those that are no drafts.
func (c pathCatalog) list(ctx context.Context, name string) (files []string, latest int, _ error) {
	objects, err := c.objects.List(ctx, c.folder(name))
	for _, o := range objects {
		base, version := path.Base(o.Location), versionOf(o.Location)
		if version > 0 || strings.HasPrefix(base, hintFile) || base == hintChecksum {
			files = append(files, o.Location)
		}
		if !isDraft(o.Location) {
			latest = max(latest, version)
		}
	}
	return files, latest, err
}

func isDraft(location string) bool { return strings.HasSuffix(location, objectstore.DraftSuffix) }

func (c pathCatalog) load(ctx context.Context, name string) (m metadata, _ error) {
	_, latest, err := c.list(ctx, name)
	if err != nil || latest == 0 {
		return m, err
	}
	m.file = c.file(name, latest)
	text, err := c.objects.Get(ctx, m.file)
	if err != nil {
		return m, err
	}
	m.Metadata, err = table.ParseMetadataBytes(text)
	if err != nil {
		return m, fmt.Errorf("%s is damaged. Remove the table's folder, and the next sync writes it anew: %w", m.file, err)
	}
	return m, nil
}

// mendHint finishes a commit that a crash has cut short.
func (c pathCatalog) mendHint(ctx context.Context, name string, current metadata) error {
	hint, err := c.objects.Get(ctx, c.folder(name)+"/"+hintFile)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if version, _ := strconv.Atoi(strings.TrimSpace(string(hint))); version == versionOf(current.file) {
		return nil
	}
	return c.publish(ctx, name, versionOf(current.file))
}

func (c pathCatalog) create(
	ctx context.Context, name string, fields *iceberg.Schema, properties iceberg.Properties,
) error {
	m, err := table.NewMetadata(fields, iceberg.UnpartitionedSpec, table.UnsortedSortOrder, c.root+"/"+name, properties)
	if err == nil {
		err = c.write(ctx, name, 1, m)
	}
	if errors.Is(err, errConflict) {
		return nil
	}
	return err
}

func (c pathCatalog) commit(ctx context.Context, name string, base metadata, updates []table.Update) (metadata, error) {
	next, err := table.UpdateTableMetadata(base.Metadata, updates, base.file)
	if err != nil {
		return metadata{}, fmt.Errorf("%w: %w", errNotCommitted, err)
	}
	// The next version's name is also free if the table has been dropped.
	current, err := c.load(ctx, name)
	if err == nil && (current.file != base.file || current.TableUUID() != base.TableUUID()) {
		err = errConflict
	}
	if err != nil {
		return metadata{}, fmt.Errorf("%w: %w", errNotCommitted, err)
	}
	version := versionOf(base.file) + 1
	return metadata{next, c.file(name, version)}, c.write(ctx, name, version, next)
}

func (c pathCatalog) write(ctx context.Context, name string, version int, m table.Metadata) error {
	text, err := json.Marshal(m)
	if err == nil {
		err = c.objects.PutNew(ctx, c.file(name, version), text)
	}
	if errors.Is(err, fs.ErrExist) {
		return fmt.Errorf("%w: %w", errNotCommitted, errConflict)
	} else if err != nil {
		return err
	}
	return c.publish(ctx, name, version)
}

// publish points readers to a version, and deletes old ones. That frees their names, so a writer that is far behind
// can create one of them again. It learns here that its version is not the latest.
func (c pathCatalog) publish(ctx context.Context, name string, version int) error {
	files, latest, err := c.list(ctx, name)
	if err != nil {
		return err
	} else if latest != version {
		return errConflict
	}
	if err := c.objects.Put(ctx, c.folder(name)+"/"+hintFile, []byte(strconv.Itoa(version))); err != nil {
		return err
	}
	return c.objects.Delete(ctx, slices.DeleteFunc(files, func(file string) bool {
		if n := versionOf(file); n > 0 {
			return n >= version-keptMetadataFiles
		}
		return path.Base(file) == hintFile
	})...)
}

// drop deletes the current metadata last, because that shows whose the table is.
func (c pathCatalog) drop(ctx context.Context, name string) error {
	files, latest, err := c.list(ctx, name)
	if err != nil {
		return err
	}
	current := c.file(name, latest)
	if err := c.objects.Delete(ctx, slices.DeleteFunc(files, func(f string) bool { return f == current })...); err != nil {
		return err
	}
	return c.objects.Delete(ctx, current)
}

func (pathCatalog) createNamespace(context.Context) error { return nil }
func (pathCatalog) close()                                {}
