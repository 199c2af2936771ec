package modeltest

import (
	"fmt"
	"slices"

	"github.com/scd/scd/engine"
	"github.com/scd/scd/engine/change"
	"github.com/scd/scd/engine/refusal"
	"github.com/scd/scd/engine/schema"
)

func (d *Driver) revert() {
	if len(d.model.events) == 0 {
		return
	}
	chosen := d.model.events[len(d.model.events)-1-d.IntN(1+d.IntN(len(d.model.events)))]
	request := engine.Revert{Batch: chosen.batch, DryRun: true}
	if d.IntN(3) == 0 {
		request.Batch, request.Tag = "", chosen.tag
	}
	named := func(e event) bool { return e.batch == request.Batch || e.tag == request.Tag }
	before := d.history(always, engine.Current, 0)
	planned, dryErr := d.Engine.Revert(d.t.Context(), d.name, request)
	d.same("history after a dry run", d.lines(d.history(always, engine.Current, 0)), d.lines(before))
	request.DryRun = false
	done, err := d.Engine.Revert(d.t.Context(), d.name, request)
	if refusal.ReasonOf(err) != refusal.ReasonOf(dryErr) {
		d.t.Fatal("the dry run gave ", dryErr, " and the revert ", err)
	}
	// Batches whose changes were all suppressed or erased, or that have left the log, are refused too.
	if reason := refusal.ReasonOf(err); d.retention > 0 &&
		(reason == refusal.BehindHorizon || reason == refusal.BatchNotFound) {
		return
	}
	d.check(err)
	d.same("the impact", fmt.Sprint(done.VersionsAdded, done.VersionsRemoved, done.Keys),
		fmt.Sprint(planned.VersionsAdded, planned.VersionsRemoved, planned.Keys))
	if after := d.history(always, engine.Current, 0); len(after) != len(before)+done.VersionsAdded-done.VersionsRemoved &&
		d.retention == 0 {
		d.t.Fatalf("%d versions became %d, and the revert says %+v", len(before), len(after), done.Impact)
	}
	for i, e := range d.model.events {
		// A tag that has left the log whole starts anew.
		if named(e) && e.revertedAt == schema.Forever && e.recorded >= d.oldestLogged() {
			d.model.events[i].revertedAt = done.RecordedAt
			if e.time < d.horizonNow() {
				d.t.Fatal("a change behind the horizon was reverted")
			}
		}
	}
	if done.Batches > 0 {
		d.model.number(done.RecordedAt, false)
		d.moments = append(d.moments, done.RecordedAt)
		d.Done["revert"]++
	}
}

func (d *Driver) oldestLogged() schema.Time {
	batches, _, err := d.Engine.Batches(d.t.Context(), d.name, engine.BatchFilter{}, engine.Current, engine.Paging{})
	d.check(err)
	return batches[len(batches)-1].RecordedAt
}

func (d *Driver) erase() {
	key := 1 + d.IntN(keyCount)
	if d.mayMeetAFloor() { // a reverted change may have been folded although it is dated ahead
		return
	}
	done, err := d.Engine.Erase(d.t.Context(), d.name, [][]schema.Literal{keyOf(key)})
	d.check(err)
	d.suppressed[key] = max(d.suppressed[key]+1, done.RecordedAt, d.model.erase(key))
	d.Done["erase"] += done.Keys
}

func (d *Driver) apply(options engine.ApplyOptions) *engine.Applied {
	applied, err := d.Engine.Apply(d.t.Context(), d.model.definition, options)
	d.check(err)
	if !options.DryRun {
		d.schema, d.columns, d.integerIDs = applied.Schema, nil, applied.Schema.HasIntegerIDs()
		for key := range d.readings {
			d.readings[key].history = "" // its versions may have other columns now
		}
		for _, c := range d.schema.Columns {
			d.columns = append(d.columns, c.Name)
		}
	}
	return applied
}

// edit changes the model's definition, and reports whether history is then derived again.
func (d *Driver) edit() (kind string, rederives bool) {
	def := &d.model.definition
	def.Columns = slices.Clone(def.Columns)
	d.serial++
	i, fresh := 1+d.IntN(len(def.Columns)-1), fmt.Sprint("c", d.serial)
	c, scd := &def.Columns[i], []int{0, 1, 2, 3, 6}[d.IntN(5)]
	switch n := d.IntN(10); {
	case n == 9 && !def.HasIntegerIDs():
		def.VersionIDs, d.sent = schema.IDsInteger, nil
		for _, e := range d.model.events {
			d.model.lastID = max(d.model.lastID, integerOf(e.versionID))
		}
		return "version_ids", true
	case n < 2 && len(def.Columns) < 6:
		if !slices.Contains(d.columns, "a") { // a name that is used again
			fresh = "a"
		}
		def.Columns = slices.Insert(def.Columns, i, intColumn(fresh, scd))
		return "add", false
	case n < 3:
		d.model.rename(c.Name, fresh)
		c.Name, c.RenamedFrom = fresh, c.Name
		return "rename", false
	case n == 3 && len(def.Columns) > 2:
		d.model.rename(c.Name, "")
		def.Columns = slices.Delete(def.Columns, i, i+1)
		return "drop", true
	case n == 4:
		rederives = c.Type.Kind == schema.Int
		c.Type = schema.Type{
			Kind: schema.Decimal, Precision: min(38, max(19, c.Type.Precision)+2), Scale: min(9, c.Type.Scale+d.IntN(2)),
		}
		return "widen", rederives
	case n == 5:
		def.HardDeletes = []schema.HardDeletes{"invalidate", "new_record", "ignore"}[d.IntN(3)]
		return "hard_deletes", true
	case n == 6:
		def.Type1 = []schema.Type1{"all_versions", "within_version"}[d.IntN(2)]
		def.Nulls = []schema.Nulls{"set", "ignore"}[d.IntN(2)]
		return "type1", true
	}
	c.SCD = scd
	return "scd", true
}

func (d *Driver) alter() {
	before := d.history(always, engine.Current, 0)
	kind, rederives := d.edit()
	planned := d.apply(engine.ApplyOptions{DryRun: true})
	if planned.NeedsAllowDrop {
		if _, err := d.Engine.Apply(d.t.Context(), d.model.definition,
			engine.ApplyOptions{}); refusal.ReasonOf(err) != refusal.NeedsAllowDrop {
			d.t.Fatal("a loss without allow_drop: ", err)
		}
	}
	d.same("history after a dry run", d.lines(d.history(always, engine.Current, 0)), d.lines(before))
	d.apply(engine.ApplyOptions{AllowDrop: planned.NeedsAllowDrop})
	batches, _, err := d.Engine.Batches(d.t.Context(), d.name, engine.BatchFilter{}, engine.Current, engine.Paging{})
	d.check(err)
	if i := slices.IndexFunc(batches, func(b *engine.BatchInfo) bool { return b.Kind == change.KindRederive }); i >= 0 {
		d.model.number(batches[i].RecordedAt, kind == "version_ids")
	}
	if again := d.apply(engine.ApplyOptions{}); len(again.Plan) > 0 {
		d.t.Fatal("a repeat has the plan ", again.Plan)
	}
	after := d.history(always, engine.Current, 0)
	if len(after) != len(before)+planned.VersionsAdded-planned.VersionsRemoved || (!rederives && planned.Keys > 0) {
		d.t.Fatalf("%s: %d versions became %d, and the plan says %+v", kind, len(before), len(after), planned.Impact)
	}
	d.loose = d.loose || (rederives && d.retention > 0)
	d.Done[kind]++
}

// expire shortens the retention, which runs a pass at once.
func (d *Driver) expire() {
	if d.retention == 0 {
		d.retention = 60
	}
	d.retention--
	d.model.definition.Retain, d.horizon = fmt.Sprint(int64(d.retention), "us"), d.horizonNow()
	d.Done["expired versions"] += d.apply(engine.ApplyOptions{AllowDrop: true}).VersionsRemoved
}
