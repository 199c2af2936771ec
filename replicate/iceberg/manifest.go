package iceberg

import (
	"bytes"
	"context"
	"errors"
	"slices"

	"github.com/apache/iceberg-go"
	"github.com/apache/iceberg-go/table"
)

// writeManifests writes the snapshot's manifests and their list, and sets its fields that follow from those.
func (p *pending) writeManifests(ctx context.Context, s *table.Snapshot) error {
	var manifests []iceberg.ManifestFile
	for _, content := range []iceberg.ManifestContent{iceberg.ManifestContentData, iceberg.ManifestContentDeletes} {
		kept, entries := p.sortOut(content)
		manifests = append(manifests, kept...)
		for some := range slices.Chunk(entries, p.limits.ManifestEntries) {
			m, err := p.writeManifest(ctx, content, some, s.SnapshotID)
			if err != nil {
				return err
			}
			manifests = append(manifests, m)
		}
	}
	var list bytes.Buffer
	var w *iceberg.ManifestListWriter
	var err error
	if p.formatVersion >= 3 {
		s.FirstRowID = new(p.meta.NextRowID())
		w, err = iceberg.NewManifestListWriterV3(&list, s.SnapshotID, s.SequenceNumber, *s.FirstRowID, s.ParentSnapshotID)
	} else {
		w, err = iceberg.NewManifestListWriterV2(&list, s.SnapshotID, s.SequenceNumber, s.ParentSnapshotID)
	}
	if err != nil {
		return err
	}
	if err := errors.Join(w.AddManifests(manifests), w.Close()); err != nil {
		return err
	}
	if s.FirstRowID != nil {
		s.AddedRows = new(*w.NextRowID() - *s.FirstRowID)
	}
	s.ManifestList = p.newLocation("metadata", ".avro")
	return p.objects.Put(ctx, s.ManifestList, list.Bytes())
}

// sortOut returns the manifests of one content that stay as they are, and the entries for new ones. A manifest stays
// only if it is full and loses no file, so a snapshot has few manifests, and a sync writes few entries.
func (p *pending) sortOut(content iceberg.ManifestContent) (kept []iceberg.ManifestFile, entries []*entry) {
	remaining := map[iceberg.ManifestFile]int{}
	for _, e := range p.entries {
		if !p.removed[e] {
			remaining[e.manifest]++
		}
	}
	var removed []*entry
	for _, e := range p.entries {
		switch m := e.manifest; {
		case m.ManifestContent() != content:
		case isOwn(m.FilePath()) && remaining[m] == p.limits.ManifestEntries:
			if !slices.Contains(kept, m) {
				kept = append(kept, m)
			}
		case !p.removed[e]:
			entries = append(entries, e)
		case e.isUsable(): // the others would need manifests of their own kind
			removed = append(removed, e)
		}
	}
	for _, file := range p.added {
		if (file.ContentType() == iceberg.EntryContentData) == (content == iceberg.ManifestContentData) {
			entries = append(entries, &entry{DataFile: file})
		}
	}
	return kept, append(entries, removed...)
}

func (p *pending) writeManifest(
	ctx context.Context, content iceberg.ManifestContent, entries []*entry, snapshot int64,
) (iceberg.ManifestFile, error) {
	var encoded bytes.Buffer
	w, err := iceberg.NewManifestWriter(p.formatVersion, &encoded, unpartitioned, p.schema, snapshot,
		iceberg.WithManifestWriterContent(content))
	if err != nil {
		return nil, err
	}
	for _, e := range entries {
		switch {
		case e.manifest == nil:
			err = w.Add(iceberg.NewManifestEntry(iceberg.EntryStatusADDED, &snapshot, nil, nil, e.DataFile))
		case p.removed[e]:
			err = writeRemoved(w, e)
		default:
			err = w.Existing(e.listed)
		}
		if err != nil {
			return nil, err
		}
	}
	if err := w.Close(); err != nil {
		return nil, err
	}
	location := p.newLocation("metadata", ".avro")
	if err := p.objects.Put(ctx, location, encoded.Bytes()); err != nil {
		return nil, err
	}
	return w.ToManifestFile(location, int64(encoded.Len()))
}

// writeRemoved records that a file has left the table. It leaves out the file's bounds, which may be erased values.
func writeRemoved(w *iceberg.ManifestWriter, e *entry) error {
	b, err := describe(e.ContentType(), e.FilePath(), e.FileFormat(), e.Count(), e.FileSizeBytes())
	if err != nil {
		return err
	}
	if file := e.referencedFile(); file != "" {
		b.ReferencedDataFile(file)
	}
	if offset, size := e.ContentOffset(), e.ContentSizeInBytes(); offset != nil && size != nil {
		b.ContentOffset(*offset).ContentSizeInBytes(*size)
	}
	if first := e.FirstRowID(); first != nil {
		b.FirstRowID(*first)
	}
	return w.Delete(iceberg.NewManifestEntry(
		iceberg.EntryStatusDELETED, nil, new(e.listed.SequenceNum()), e.listed.FileSequenceNum(), b.Build()))
}
