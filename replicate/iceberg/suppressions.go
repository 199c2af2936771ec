package iceberg

import (
	"context"
	"crypto/rand"
	"path"
	"slices"
	"strings"

	"github.com/scd/scd/internal/objectstore"
)

// Suppressions are lines in files named <dimension>-<id>-<random>. They are outside the tables' folders, where
// another engine would remove them as orphans. The folder has the form of a table's, and the names have no extension,
// because the buckets of some catalogs take nothing else.

func (d *Destination) suppressionsFolder() string { return d.root + "/_scd/data" }

// maxSuppressionFiles is how many a dimension has before they are merged.
const maxSuppressionFiles = 16

func (s *session) suppressionFiles(ctx context.Context, prefix string) ([]string, error) {
	files, err := s.objects.List(ctx, s.suppressionsFolder())
	return slices.DeleteFunc(locationsOf(files), func(file string) bool {
		return !strings.HasPrefix(path.Base(file), prefix)
	}), err
}

func locationsOf(objects []objectstore.Object) (locations []string) {
	for _, o := range objects {
		locations = append(locations, o.Location)
	}
	return locations
}

func (s *session) readLines(ctx context.Context, files []string) (lines []string, _ error) {
	for _, file := range files {
		if isDraft(file) {
			continue
		}
		text, err := s.objects.Get(ctx, file)
		if err != nil {
			return nil, err
		}
		lines = slices.AppendSeq(lines, strings.FieldsFuncSeq(string(text), func(r rune) bool { return r == '\n' }))
	}
	return lines, nil
}

// Suppressions implements replicate.Session.
func (s *session) Suppressions(ctx context.Context, dimension, id string) ([]string, error) {
	files, err := s.suppressionFiles(ctx, dimension+"-"+id+"-")
	if err != nil {
		return nil, err
	}
	return s.readLines(ctx, files)
}

// AddSuppressions implements replicate.Session.
func (s *session) AddSuppressions(ctx context.Context, dimension, id string, lines []string) error {
	// To some catalogs, a folder that they have not made is a damaged namespace.
	if err := s.catalog.createNamespace(ctx); err != nil {
		return err
	}
	prefix := dimension + "-" + id + "-"
	merged, err := s.suppressionFiles(ctx, prefix)
	if err != nil {
		return err
	}
	if len(merged) < maxSuppressionFiles {
		merged = nil
	}
	earlier, err := s.readLines(ctx, merged)
	if err != nil {
		return err
	}
	text := strings.Join(append(earlier, lines...), "\n") + "\n"
	if err := s.objects.Put(ctx, s.suppressionsFolder()+"/"+prefix+rand.Text(), []byte(text)); err != nil {
		return err
	}
	return s.objects.Delete(ctx, merged...)
}

func (s *session) dropSuppressions(ctx context.Context, dimension string) error {
	files, err := s.suppressionFiles(ctx, dimension+"-")
	if err != nil {
		return err
	}
	return s.objects.Delete(ctx, files...)
}
