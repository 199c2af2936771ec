package suppression

import (
	"encoding/hex"
	"iter"
	"slices"
	"strconv"
	"strings"

	"github.com/scd/scd/engine/internal/catalog"
	"github.com/scd/scd/engine/refusal"
	"github.com/scd/scd/engine/schema"
	"github.com/scd/scd/engine/store"
	"github.com/scd/scd/internal/quote"
)

// Suppressions are copied to the destinations, so that a restored store learns of the erasures since its backup,
// and into an export of changes, so that a rebuilt dimension keeps them. Each is a line of text with no key in it:
// the keyed hash in hexadecimal, and then its times in microseconds since 1970.
//
//	6f1c0d2ab3e94f5a8d7c6b5a49382716 1767225600000000
//
// A hash may be in several lines, which then add up.

func format(name string, s Times) string {
	b := strconv.AppendInt(append(hex.AppendEncode(nil, []byte(name)), ' '), int64(s.Until), 10)
	for _, t := range s.ahead {
		b = strconv.AppendInt(append(b, ' '), int64(t), 10)
	}
	return string(b)
}

// Parse returns the suppressions in some lines, by name.
func Parse(lines []string) (map[string]Times, error) {
	parsed := map[string]Times{}
	for _, line := range lines {
		hash, rest, _ := strings.Cut(strings.TrimSpace(line), " ")
		name, err := hex.DecodeString(hash)
		var times []schema.Time
		for word := range strings.SplitSeq(rest, " ") {
			t, failure := strconv.ParseInt(word, 10, 64)
			if failure != nil || err != nil || len(name) != hashedKeyBytes || t < int64(schema.MinTime) ||
				t > int64(schema.MaxTime) {
				return nil, refusal.New(refusal.InvalidRequest, "the suppression %s is not a hash and its times", quote.Text(line))
			}
			times = append(times, schema.Time(t))
		}
		earlier, ok := parsed[string(name)]
		if !ok {
			earlier = unsuppressed
		}
		parsed[string(name)] = earlier.union(Times{Until: times[0], ahead: times[1:]})
	}
	return parsed, nil
}

// After returns the lines of the keys that were erased after a time, and any that Parse refuses.
func After(lines []string, t schema.Time) []string {
	return slices.DeleteFunc(slices.Clone(lines), func(line string) bool {
		parsed, _ := Parse([]string{line})
		for _, s := range parsed {
			return s.Until <= t
		}
		return false
	})
}

// Lines yields the suppressions that a batch after since has added or raised. For 0 that is all of them.
func Lines(d *catalog.Dimension, since uint64) iter.Seq2[string, error] {
	return func(yield func(string, error) bool) {
		if !d.HasErasures() || (since > 0 && d.SuppressedBy <= since) {
			return
		}
		for record, err := range d.Scan(store.Erased, "", "") {
			s := decode(record.Value)
			if err == nil && since > 0 && s.batch <= since {
				continue
			}
			if !yield(format(record.Name, s), err) || err != nil {
				return
			}
		}
	}
}
