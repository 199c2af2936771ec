package catalog

import (
	"cmp"
	"fmt"
	"strconv"

	"github.com/scd/scd/engine/schema"
	"github.com/scd/scd/internal/wire"
)

// A Record is a dimension's entry in the catalog, and the version check of its commits.
type Record struct {
	ID              uint64 // random, so a dimension that is dropped and defined again is another
	Revision        uint64 // counts commits
	Definition      uint64 // the number of the definition in force
	Batch           uint64 // the number of the latest batch
	LastKeyID       uint64
	SweepCount      uint64
	SweepBatch      uint64      // the latest batch that added or reverted a sweep
	Clock           schema.Time // the latest stamp or recorded_at
	SuppressedUntil schema.Time // no erased key is suppressed past this time

	// The staged pages are those from Applied up to Staged. If work is pending they belong
	// to PendingBatch; otherwise to one that is being planned, was refused or was cut short.
	Applied, Staged uint64
	Pending         Work

	Horizon       schema.Time // retention has begun to fold what is before this time,
	Expired       schema.Time // and has folded all that is before this one
	Trimmed       uint64      // the batches up to this one have left the log
	RemovedRevert uint64      // the latest revert of a sweep that retention has removed

	// Format 1 has none of these.
	LastFormat1Batch uint64 // the ids of the batches up to this one do not hold their time
	SuppressedBy     uint64 // the latest batch that wrote a suppression
	Migrated         bool   // the dimension has all the tables of the present format

	Waiting       uint64      // counts the scheduled changes that the log has yet to show as due
	NextDue       schema.Time // none of those is earlier
	LastVersionID uint64      // the highest integer version id so far
	LastRestore   uint64      // the restore that LastVersionID has been moved on for

	// These are stored only if any is set.
	ErasedBy uint64 // the latest batch that erased keys, or followed an erasure in a source
	Result
	FedAt       schema.Time // when the latest batch that brought rows was recorded, or 0
	Interleaved Interleaved
}

// Interleaved describes the staged batch, if upserts may come between its commits. Staged then counts the pages that
// are left, and Applied the commits that have applied or discarded any.
type Interleaved struct {
	// Began is the revision of its first commit.
	Began uint64
	// These are set once it is accepted.
	Batch      uint64
	RecordedAt schema.Time
}

// A Work is what remains to be done of the latest batch. The numbers are part of the storage format.
type Work byte

// The values of Work.
const (
	NoWork Work = iota
	ApplyChanges
	RederiveKeys
	PurgeKeys
	purgePages // written only by format 1
	LogDue
	// ApplyWrites is for a refresh that is too large for one commit. After ApplyErasingWrites comes PurgeKeys.
	ApplyWrites
	ApplyErasingWrites
)

// NewRecord returns the record of a new dimension.
func NewRecord(id uint64) Record {
	return Record{
		ID: id, SuppressedUntil: schema.MinTime - 1, Horizon: schema.MinTime, Expired: schema.MinTime, Migrated: true,
		NextDue: schema.Forever,
	}
}

// Encode returns the stored form.
func (r *Record) Encode() string {
	b := append(make([]byte, 0, 128), wire.Ordered(r.ID)...)
	for _, t := range []schema.Time{r.SuppressedUntil, r.Horizon, r.Expired} {
		b = wire.AppendInt(b, int64(t-schema.MinTime))
	}
	for _, n := range []uint64{
		r.Definition, r.SweepCount, r.SweepBatch, r.Trimmed, r.RemovedRevert, r.Applied, r.Staged,
		r.Revision, r.Batch, r.LastKeyID,
	} {
		b = wire.AppendUint(b, n)
	}
	b = append(wire.AppendInt(b, int64(r.Clock)), byte(r.Pending))
	b = wire.AppendBool(wire.AppendUint(wire.AppendUint(b, r.LastFormat1Batch), r.SuppressedBy), r.Migrated)
	for _, n := range [...]uint64{r.Waiting, uint64(schema.Forever - r.NextDue), r.LastVersionID, r.LastRestore} {
		b = wire.AppendUint(b, n)
	}
	if r.ErasedBy != 0 || r.Result != (Result{}) || r.FedAt != 0 || r.IsInterleaved() {
		b = wire.AppendUint(wire.AppendString(wire.AppendUint(b, r.ErasedBy), r.Reflected), r.Versions)
		b = wire.AppendBool(wire.AppendBool(wire.AppendBool(b, r.Unavailable), r.CurrentOnly), r.Suspended)
		b = wire.AppendInt(b, int64(r.FedAt))
	}
	if x := &r.Interleaved; r.IsInterleaved() {
		b = wire.AppendInt(wire.AppendUint(wire.AppendUint(b, x.Began), x.Batch), int64(x.RecordedAt))
	}
	return string(b)
}

func (r *Record) decode(record string) error {
	fields := wire.NewReader(record)
	r.ID = fields.Ordered()
	for _, t := range [...]*schema.Time{&r.SuppressedUntil, &r.Horizon, &r.Expired} {
		*t = schema.MinTime + schema.Time(fields.Int())
	}
	for _, n := range [...]*uint64{
		&r.Definition, &r.SweepCount, &r.SweepBatch, &r.Trimmed, &r.RemovedRevert, &r.Applied, &r.Staged,
		&r.Revision, &r.Batch, &r.LastKeyID,
	} {
		*n = fields.Uint()
	}
	r.Clock, r.Pending = schema.Time(fields.Int()), Work(fields.Byte())
	if fields.More() {
		r.LastFormat1Batch, r.SuppressedBy, r.Migrated = fields.Uint(), fields.Uint(), fields.Byte() != 0
		r.Waiting, r.NextDue = fields.Uint(), schema.Forever-schema.Time(fields.Uint())
		r.LastVersionID, r.LastRestore = fields.Uint(), fields.Uint()
	} else {
		r.LastFormat1Batch, r.NextDue = r.Batch, schema.Forever
	}
	if fields.More() {
		r.ErasedBy = fields.Uint()
		r.Result = Result{fields.Text(), fields.Uint(), fields.Byte() != 0, fields.Byte() != 0, fields.Byte() != 0}
	}
	if fields.More() {
		r.FedAt = schema.Time(fields.Int())
	}
	if fields.More() {
		r.Interleaved = Interleaved{fields.Uint(), fields.Uint(), schema.Time(fields.Int())}
	}
	return fields.Check("the catalog")
}

// Unfinished reports whether the next writer must first complete a batch, or discard its staged pages.
func (r *Record) Unfinished() bool { return r.Staged > 0 || r.Pending != NoWork || r.IsInterleaved() }

// IsInterleaved reports whether there is an unfinished batch that upserts need not complete.
func (r *Record) IsInterleaved() bool { return r.Interleaved.Began != 0 }

// PendingBatch returns the batch that any pending work belongs to. The log is complete up to there.
func (r *Record) PendingBatch() uint64 { return cmp.Or(r.Interleaved.Batch, r.Batch) }

// HalfApplied reports whether the latest batch has reached some keys and not others. A purge is no such work.
func (r *Record) HalfApplied() bool {
	return r.Pending == ApplyChanges || r.Pending == RederiveKeys || r.Pending == LogDue || r.HalfWritten()
}

// HalfWritten is HalfApplied for a refresh. No key can be read meanwhile, and the log is not complete.
func (r *Record) HalfWritten() bool {
	return r.Pending == ApplyWrites || r.Pending == ApplyErasingWrites
}

// LoggedUntil is "now" for those who follow the log: it shows just the scheduled changes up to this time as due.
func (r *Record) LoggedUntil() schema.Time { return min(r.Clock, r.NextDue-1) }

// BatchID joins a part of the dimension's id, the batch's number, and its recorded_at in base 36:
//
//	9c41d2e0-17-hf3k2m9q8w
//
// A store that is restored from a backup gives out numbers again, and the time tells those batches apart. The batches
// that format 1 wrote keep the ids that they were given, which end at the number.
func (r *Record) BatchID(number uint64, recordedAt schema.Time) string {
	b := r.AppendBatchNumber(make([]byte, 0, 40), number)
	if number > r.LastFormat1Batch {
		b = strconv.AppendUint(append(b, '-'), uint64(recordedAt), 36)
	}
	return string(b)
}

// AppendBatchNumber appends a batch's id without its time.
func (r *Record) AppendBatchNumber(b []byte, number uint64) []byte {
	return strconv.AppendUint(append(strconv.AppendUint(b, r.ID>>32|1<<31, 16), '-'), number, 10)
}

// Identity tells the dimension from any other that has had its name.
func (r *Record) Identity() string { return fmt.Sprintf("%016x", r.ID) }

// HasErasures reports whether any key is suppressed.
func (r *Record) HasErasures() bool { return r.SuppressedUntil >= schema.MinTime }

// AwaitsPurge reports whether an erasure has deleted its keys, and their bytes have yet to leave the store's files.
func (r *Record) AwaitsPurge() bool {
	return r.Staged == 0 && (r.Pending == PurgeKeys || r.Pending == purgePages)
}

// AppliedKeyName names the staged record that holds Dimension.AppliedKey.
const AppliedKeyName = "reached"
