package iceberg

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/apache/iceberg-go"
	"github.com/apache/iceberg-go/table"

	"github.com/scd/scd/engine/follow"
)

// newSnapshotID returns an id that neither table has. It is the time in microseconds, unless the clock went back.
func (both tables) newSnapshotID() int64 {
	id := max(time.Now().UnixMicro(), both[history].state.Snapshot+1, both[current].state.Snapshot+1)
	for both[history].meta.SnapshotByID(id) != nil || both[current].meta.SnapshotByID(id) != nil {
		id++
	}
	return id
}

// prepare follows the last change of the snapshot's files. It writes the manifests, and works out the commit.
func (p *pending) prepare(ctx context.Context, snapshot *follow.ReadSnapshot, id int64) error {
	// Iceberg refuses a snapshot that is older than the table's last change.
	now := max(time.Now().UnixMilli(), p.meta.LastUpdatedMillis())
	s := &table.Snapshot{
		SnapshotID: id, SequenceNumber: nextOrigin(p.meta).sequence, TimestampMs: now, SchemaID: &p.schema.ID,
		Summary: p.summary(),
	}
	if parent := p.meta.CurrentSnapshot(); parent != nil {
		s.ParentSnapshotID = &parent.SnapshotID
	}
	if err := p.writeManifests(ctx, s); err != nil {
		return err
	}
	p.next = state{
		Store: p.store, Dimension: snapshot.Dimension, Cursor: snapshot.Cursor, Snapshot: id, Fields: p.layout.ids,
		OpenEnd: p.openEndText(), ErasureMark: snapshot.State().ErasureMark, Purged: p.state.Purged,
		Lease: p.term.Lease, Term: p.term.Number,
	}
	if p.purges {
		p.next.Purged = time.Now().UTC()
	}
	p.updates = append(p.alterations(snapshot.Schema.Description),
		table.NewAddSnapshotUpdate(s), table.NewSetSnapshotRefUpdate(table.MainBranch, id, table.BranchRef, 0, 0, 0),
		table.NewSetPropertiesUpdate(p.next.properties()))
	p.updates = append(p.updates, p.expiry()...)
	return nil
}

// alterations are the updates that precede the snapshot.
func (p *pending) alterations(description string) (updates []table.Update) {
	if p.meta.Version() < p.formatVersion {
		updates = append(updates, table.NewUpgradeFormatVersionUpdate(p.formatVersion))
	}
	if p.hasMoved() {
		updates = append(updates, table.NewSetLocationUpdate(p.location))
	}
	if p.schema.ID != p.meta.CurrentSchema().ID {
		const lastAdded = -1
		updates = append(updates, table.NewAddSchemaUpdate(p.schema), table.NewSetCurrentSchemaUpdate(lastAdded))
	}
	switch {
	case description == p.meta.Properties()[commentProperty]:
	case description == "":
		updates = append(updates, table.NewRemovePropertiesUpdate([]string{commentProperty}))
	default:
		updates = append(updates, table.NewSetPropertiesUpdate(iceberg.Properties{commentProperty: description}))
	}
	return updates
}

// expiry returns the updates that remove old snapshots. Unless it purges, it leaves those that a tag or a branch
// names. It waits until there are a quarter more than must be kept, since the sweep that follows reads them all.
func (p *pending) expiry() (updates []table.Update) {
	named := map[int64]bool{}
	for name, ref := range p.meta.Refs() {
		switch {
		case name == table.MainBranch:
		case p.purges:
			updates = append(updates, table.NewRemoveSnapshotRefUpdate(name))
		default:
			named[ref.SnapshotID] = true
		}
	}
	old := slices.DeleteFunc(slices.Clone(p.meta.Snapshots()), func(s table.Snapshot) bool { return named[s.SnapshotID] })
	slices.SortFunc(old, func(a, b table.Snapshot) int { return cmp.Compare(b.SequenceNumber, a.SequenceNumber) })
	if !p.purges {
		if len(old) < p.keepSnapshots+p.keepSnapshots/4 {
			return nil
		}
		old = old[p.keepSnapshots-1:] // the new one is kept too
	}
	var ids []int64
	for _, s := range old {
		ids = append(ids, s.SnapshotID)
	}
	if len(ids) > 0 {
		updates = append(updates, table.NewRemoveSnapshotsUpdate(ids, false))
	}
	return updates
}

// commit makes the snapshot the table's current one.
func (p *pending) commit(ctx context.Context) error {
	_, wasSwept := p.swept.LoadAndDelete(p.name)
	next, err := p.catalog.commit(ctx, p.name, p.meta, p.updates)
	if !errors.Is(err, errNotCommitted) {
		p.written = nil
	}
	if err != nil {
		return fmt.Errorf("commit to %s: %w", p, err)
	}
	if hasExpired := len(next.Snapshots()) <= len(p.meta.Snapshots()); wasSwept && !hasExpired && !p.purges {
		p.swept.Store(p.name, nil)
	}
	p.meta, p.state = next, p.next
	return nil
}
