package output

import (
	"cmp"
	"fmt"
	"math"
	"strings"
	"time"

	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/types/known/timestamppb"

	scdv1 "github.com/scd/scd/gen/scd/v1"
	"github.com/scd/scd/internal/apijson"
)

const noDestination = "nothing is replicated: the server has no dimension, or no destination (see --parquet, " +
	"--iceberg and --config of `scd serve`)\n"

// Status describes each dimension's replication, and then its last batch, the derived dimensions, the sources and the
// scheduled changes.
func Status(answer *scdv1.StatusResponse, withRefreshes bool) string {
	statuses := answer.GetStatuses()
	rest := freshness(answer.GetFreshness()) + derived(answer.GetDerived(), withRefreshes) +
		sources(answer.GetSources()) + scheduled(answer.GetScheduled()) + backup(answer.GetBackup())
	if len(statuses) == 0 && len(answer.GetSources()) > 0 { // a server may have sources, and need no destination
		return strings.TrimPrefix(rest, "\n")
	} else if len(statuses) == 0 {
		return noDestination + rest
	}
	t := Table{
		{"destination", "dimension", "state", "lag", "target", "mean", "max", "within", "pending", "running", "synced"},
	}
	var servers, notes string
	for i, s := range statuses {
		destination, dimension := s.GetDestination(), s.GetDimension()
		if s.GetServer() != "" && (i == 0 || statuses[i-1].GetDestination() != destination) {
			servers += fmt.Sprintf("\n%s is written by the server %s\n", destination, Text(s.GetServer()))
		}
		target, within, running := "-", "-", "-"
		if s.TargetLagSeconds != nil {
			target = duration(s.GetTargetLagSeconds())
			within = fmt.Sprintf("%.1f%%", math.Floor(1000*s.GetWithinTarget()+1e-6)/10)
		}
		if s.GetRunningSeconds() > 0 {
			running = duration(s.GetRunningSeconds())
		}
		t.Add(destination, dimension, s.GetState(), duration(s.GetLagSeconds()), target,
			duration(s.GetMeanLagSeconds()), duration(s.GetMaxLagSeconds()), within, s.GetPendingKeys(), running,
			toSecond(s.GetSyncedAt()))
		if s.GetDropping() {
			notes += fmt.Sprintf("\n%s was dropped, and %s has yet to drop its tables\n", dimension, destination)
		}
		if s.GetError() != "" {
			notes += fmt.Sprintf("\n%s to %s failed: %s\n", dimension, destination, Text(s.GetError()))
			if s.GetRetryAt() != nil {
				notes += "  next try at " + toSecond(s.GetRetryAt()) + "\n"
			}
		}
		if s.GetAdvice() != "" {
			notes += fmt.Sprintf("\nadvice for %s in %s: %s\n", dimension, destination, Text(s.GetAdvice()))
		}
	}
	text := t.String() + servers + notes
	if withRefreshes {
		text += refreshes(statuses)
	}
	return text + rest
}

func scheduled(all []*scdv1.ScheduledChanges) string {
	t := Table{{"dimension", "scheduled changes", "next due"}}
	for _, s := range all {
		t.Add(s.GetDimension(), s.GetWaiting(), s.GetNextDue())
	}
	return section(t)
}

func refreshes(statuses []*scdv1.ReplicationStatus) string {
	t := Table{{"destination", "dimension", "started", "took", "keys", "rows", "written", "query_id", "action"}}
	for _, s := range statuses {
		for _, r := range s.GetRefreshes() {
			outcome := action(r.GetAction(), r.GetReason())
			if r.GetError() != "" {
				outcome = "failed: " + Text(r.GetError())
			}
			t.Add(s.GetDestination(), s.GetDimension(), toSecond(r.GetStartedAt()), duration(r.GetDurationSeconds()),
				r.GetKeys(), r.GetRows(), r.GetWritten(), Text(r.GetQueryId()), outcome)
		}
	}
	return section(t)
}

// section formats a table that follows another. It leaves out a table that has only its header.
func section(t Table) string {
	if len(t) == 1 {
		return ""
	}
	return "\n" + t.String()
}

func duration(seconds float64) string {
	d := time.Duration(seconds * 1e9)
	if d < 10*time.Second {
		return d.Round(time.Millisecond).String()
	}
	return d.Round(time.Second).String()
}

func toSecond(t *timestamppb.Timestamp) string {
	if t == nil {
		return "-"
	}
	return t.AsTime().Format(time.RFC3339)
}

func action(a protoreflect.Enum, reason string) string {
	if reason == "" {
		return apijson.EnumName(a)
	}
	return apijson.EnumName(a) + " (" + reason + ")"
}

// Synced lists what a sync did for each destination and dimension.
func Synced(answer *scdv1.SyncResponse) string {
	if len(answer.GetResults()) == 0 {
		return noDestination
	}
	t := Table{{"destination", "dimension", "keys", "action"}}
	for _, r := range answer.GetResults() {
		t.Add(r.GetDestination(), r.GetDimension(), r.GetKeys(), action(r.GetAction(), r.GetReason()))
	}
	return t.String()
}

// Verified lists each verdict, the keys that differ, and the version ids that are shared.
func Verified(answer *scdv1.VerifyResponse) string {
	text := noDestination
	if len(answer.GetVerdicts()) > 0 {
		results, keys := verdicts(answer.GetVerdicts())
		text = results.String() + section(keys)
	}
	results, keys := verdicts(answer.GetDerived())
	return text + section(asDerived(results)) + section(asDerived(keys)) + sharedIDs(answer.GetSharedIds())
}

// asDerived takes the column of destinations out of a table of verdicts.
func asDerived(t Table) Table {
	for i := range t {
		t[i] = t[i][1:]
	}
	t[0][0] = derivedHeading
	return t
}

func verdicts(all []*scdv1.Verdict) (t, keys Table) {
	t = Table{{"destination", "dimension", "versions", "result"}}
	keys = Table{{"destination", "dimension", "differing key"}}
	for _, v := range all {
		var found []string
		if v.GetDiffering() > 0 {
			found = append(found, "rows differ for "+Count(v.GetDiffering(), "key"))
		}
		if v.GetProblem() != "" {
			found = append(found, Text(v.GetProblem()))
		}
		if v.GetError() != "" {
			found = append(found, "failed: "+Text(v.GetError()))
		}
		if v.GetRepaired() {
			found = append(found, "repaired")
		}
		t.Add(v.GetDestination(), v.GetDimension(), v.GetVersions(), cmp.Or(strings.Join(found, "; "), "clean"))
		for _, key := range v.GetKeys() {
			keys.Add(v.GetDestination(), v.GetDimension(), Key(key.GetParts()))
		}
		if more := v.GetDiffering() - uint64(len(v.GetKeys())); more > 0 {
			keys.Add(v.GetDestination(), v.GetDimension(), fmt.Sprint("and ", more, " more"))
		}
	}
	return t, keys
}

func sharedIDs(all []*scdv1.SharedIds) string {
	t := Table{{"dimension", "shared version id", "key", "other key"}}
	for _, shared := range all {
		for _, id := range shared.GetIds() {
			row := []any{shared.GetDimension(), Text(id.GetVersionId())}
			for _, key := range id.GetKeys() {
				row = append(row, Key(key.GetParts()))
			}
			t.Add(row...)
		}
		if more := shared.GetCount() - uint64(len(shared.GetIds())); more > 0 {
			t.Add(shared.GetDimension(), fmt.Sprint("and ", more, " more"))
		}
	}
	return section(t)
}
