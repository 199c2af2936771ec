package engine

import (
	"fmt"
	"maps"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"github.com/cockroachdb/datadriven"

	"github.com/scd/scd/engine/internal/catalog"
	"github.com/scd/scd/engine/internal/changelog"
	"github.com/scd/scd/engine/refusal"
	"github.com/scd/scd/engine/schema"
	"github.com/scd/scd/engine/timeline"
)

// question runs the commands of TestScenarios that question or repair history.
func (s *scenario) question(
	t *testing.T, d *datadriven.TestData, arg func(string) string, lookup Lookup, knownAt schema.Time,
) (out string, err error) {
	ctx, name := t.Context(), s.schema.Name
	switch d.Cmd {
	case "revert":
		request := Revert{Batch: s.batchNumbered(t, arg("batch")), Tag: arg("tag"), DryRun: d.HasArg("dry")}
		r, err := s.Revert(ctx, name, request)
		if err != nil {
			return "", refusal.New(refusal.ReasonOf(err), "%s", batchID.ReplaceAllString(err.Error(), "$1"))
		}
		return fmt.Sprintf("batches=%d changes=%d\n%s", r.Batches, r.Changes, describeImpact(&r.Impact)), nil
	case "affected":
		query := AffectedQuery{Batch: s.batchNumbered(t, arg("batch")), Tag: arg("tag")}
		page, err := s.Affected(ctx, name, query, knownAt, Paging{})
		if err != nil {
			return "", refusal.New(refusal.ReasonOf(err), "%s", batchID.ReplaceAllString(err.Error(), "$1"))
		}
		for _, x := range page.Differences {
			out += fmt.Sprintf("from %d: %s -> %s\n", x.From/1e6, describeRow(x.Before), describeRow(x.After))
		}
		return out + fmt.Sprint("revertible=", page.Revertible), nil
	case "erase":
		erase := s.Erase
		if d.HasArg("dry") {
			erase = s.CountErased
		}
		e, err := erase(ctx, name, [][]schema.Literal{lookup.Key})
		return fmt.Sprintf("erased=%d not_found=%d changes=%d versions=%d", e.Keys, e.NotFound, e.Changes, e.Versions), err
	case "version":
		shape, row, err := s.GetVersion(ctx, name, arg("id"), knownAt)
		if err != nil {
			return "", err
		}
		return table(&Page{Schema: shape, Versions: []timeline.Version{*row.Version}}, d), nil
	case "waiting":
		all, err := s.Waiting(ctx)
		for _, w := range all {
			out += fmt.Sprintf("%s: %d, the next at %d\n", w.Dimension, w.Changes, w.NextDue/1e6)
		}
		return out, err
	case "columns":
		shape, err := s.Dimension(ctx, name)
		check(t, err)
		for _, c := range shape.Columns {
			out += fmt.Sprintln(c.Name, c.Type)
		}
		return out, nil
	case "explain":
		x, err := s.Explain(ctx, name, lookup, knownAt)
		for i := 0; err == nil && i < len(x.Last); i++ {
			out += fmt.Sprintf("%s=%s by %s", x.Schema.Fields[i].Name, x.Row.Values[i], describeChange(x.Last[i]))
			if x.First[i].Entry != x.Last[i].Entry {
				out += ", first by " + describeChange(x.First[i])
			}
			out += "\n"
		}
		return out, err
	case "changes":
		for paging, more := (Paging{Size: 2}), true; more; more = paging.Token != "" {
			page, err := s.Changes(ctx, name, lookup.Key, knownAt, paging)
			if err != nil {
				return "", err
			}
			for _, c := range page.Changes {
				for name, op := range opsByName {
					if op == c.Op {
						out += fmt.Sprintln(name, describeChange(c), maps.Collect(c.Row))
					}
				}
			}
			paging.Token = page.NextToken
		}
		return out, nil
	case "batches":
		for paging, more := (Paging{Size: 2}), true; more && err == nil; more = paging.Token != "" {
			var page []*BatchInfo
			page, paging.Token, err = s.Batches(ctx, name, BatchFilter{Tag: arg("tag")}, knownAt, paging)
			for _, b := range page {
				kind := strings.Fields("upsert snapshot truncate revert erase alter rederive expire due")[b.Kind]
				out += fmt.Sprintf("%s %s changes=%d tag=%s reverted_by=%s\n", b.ID, kind, b.Changes, b.Tag, b.RevertedBy)
			}
		}
		return batchID.ReplaceAllString(out, "$1"), err
	}
	return "", fmt.Errorf("unknown command %s", d.Cmd)
}

// batchNumbered returns the id of a batch, or "" if the text is no number.
func (s *scenario) batchNumbered(t *testing.T, text string) (id string) {
	if number, err := strconv.ParseUint(text, 10, 64); err == nil {
		check(t, s.catalog.With(t.Context(), s.schema.Name, func(d *catalog.Dimension) error {
			h, _ := changelog.ReadHeader(d, min(number, d.Batch))
			id = d.BatchID(number, h.RecordedAt)
			return nil
		}))
	}
	return id
}

func describeRow(v *timeline.Version) string {
	if v == nil {
		return "no row"
	}
	return fmt.Sprint(v.Values)
}

// BatchID matches one, and captures the batch's number.
var batchID = regexp.MustCompile(`[0-9a-f]{8}-(\d+)-\w+`)

func describeChange(c ChangeInfo) string {
	if c.Entry == nil {
		return "nothing kept"
	}
	text := strings.TrimSpace(fmt.Sprintf("@%d of batch %d %s", c.Time/1e6, c.Batch, c.Source.Tag))
	if c.Reverted != 0 {
		text += " (reverted)"
	}
	return text
}

func describeImpact(im *Impact) string {
	if im.Keys == 0 {
		return ""
	}
	return fmt.Sprintf("keys=%d rows +%d ~%d -%d versions +%d ~%d -%d",
		im.Keys, im.RowsAdded, im.RowsChanged, im.RowsRemoved, im.VersionsAdded, im.VersionsChanged, im.VersionsRemoved)
}
