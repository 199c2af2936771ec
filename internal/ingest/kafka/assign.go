package kafka

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/scd/scd/engine"
	"github.com/scd/scd/internal/ingest/debezium"
)

// A start is where a partition that has just been assigned is read from.
type start struct {
	offset   int64
	progress debezium.Progress
	// afterGap is set if the operator has accepted a gap, after which offsets may be given out again.
	afterGap bool
}

// saveMetadata is the group's first callback after an assignment, and chooseStarts the second.
func (s *session) saveMetadata(_ context.Context, client *kgo.Client, fetched *kmsg.OffsetFetchResponse) error {
	s.callbacks.admin, s.callbacks.metadata = kadm.NewClient(client), map[int32]string{}
	for _, t := range fetched.Topics {
		for _, p := range t.Partitions {
			s.callbacks.metadata[p.Partition] = *cmp.Or(p.Metadata, new(""))
		}
	}
	return nil
}

type topicOffsets = map[string]map[int32]kgo.Offset

// chooseStarts fails if a partition has lost messages that the dimension lacks.
func (s *session) chooseStarts(ctx context.Context, offsets topicOffsets) (topicOffsets, error) {
	topic := s.topic.Topic
	if len(offsets[topic]) == 0 {
		return offsets, nil
	}
	firsts, err := s.callbacks.admin.ListStartOffsets(ctx, topic)
	if err := cmp.Or(err, firsts.Error()); err != nil {
		return nil, err
	}
	ends, err := s.callbacks.admin.ListEndOffsets(ctx, topic)
	if err := cmp.Or(err, ends.Error()); err != nil {
		return nil, err
	}
	var losses, gaps []string
	for _, partition := range slices.Sorted(maps.Keys(offsets[topic])) {
		first, end := firsts[topic][partition].Offset, ends[topic][partition].Offset
		committed := offsets[topic][partition].EpochOffset().Offset
		from, needed, err := s.resume(ctx, partition, committed, first)
		if err != nil {
			return nil, err
		}
		switch gap := gapName(partition, needed); {
		case slices.Contains(s.topic.AcceptGaps, gap):
			s.Log.WarnContext(ctx, "a gap is accepted, so the partition is read from its start", "gap", gap, "start", first)
			from.offset, from.afterGap = first, true
		case needed < first:
			gaps = append(gaps, gap)
			losses = append(losses, fmt.Sprintf("retention has removed offsets %d to %d of partition %d before they were read",
				needed, first-1, partition))
		case needed > end:
			gaps = append(gaps, gap)
			losses = append(losses, fmt.Sprintf("partition %d was read up to offset %d, and ends at %d", partition, needed, end))
		}
		if from.offset != committed || from.afterGap {
			offsets[topic][partition] = kgo.NewOffset().At(from.offset)
		}
		s.starts.Store(partition, from)
	}
	if len(gaps) > 0 {
		return nil, gapError(strings.Join(losses, "; "), gaps...)
	}
	return offsets, nil
}

// resume returns where to read a partition from, and the offset of the first message that the dimension lacks.
// committed is negative if the group has no offset.
func (s *session) resume(ctx context.Context, partition int32, committed, first int64) (start, int64, error) {
	metadata := s.callbacks.metadata[partition]
	stale, err := s.isStale(ctx, metadata)
	if err != nil {
		return start{}, 0, err
	}
	if committed >= 0 && !stale {
		_, progress, _ := strings.Cut(metadata, " ")
		return start{offset: committed, progress: debezium.ParseProgress(cmp.Or(progress, "0"))}, committed, nil
	}
	if stale {
		s.Log.WarnContext(ctx, "the dimension lacks what was read before, so the partition is read from its start",
			"partition", partition)
	}
	stored, err := s.readCheckpoint(ctx, s.topic.Topic)
	if err != nil {
		return start{}, 0, err
	}
	if recorded, ok := stored.Offsets[partition]; ok || len(stored.Offsets) > 0 {
		return start{offset: first}, recorded, nil
	}
	// A dimension that was fed without a checkpoint may lack any message. A new dimension starts with the first message
	// that retention has left.
	tagged := engine.BatchFilter{Tag: s.Tag()}
	fed, _, err := s.Engine.Batches(ctx, s.topic.Dimension, tagged, engine.Current, engine.Paging{Size: 1})
	if len(fed) > 0 {
		return start{offset: first}, 0, err
	}
	if first > 0 {
		s.Log.WarnContext(ctx, "retention has removed the partition's first messages, so the new dimension starts after them",
			"partition", partition, "start", first)
	}
	return start{offset: first}, first, err
}

func gapName(partition int32, offset int64) string { return fmt.Sprint(partition, ":", offset) }

func gapError(loss string, gaps ...string) error {
	return fmt.Errorf("there is a gap in the topic: %s. To go on without those messages, add \"%s\" to accept_gaps, "+
		"and have the source send its rows again", loss, strings.Join(gaps, `", "`))
}

// takeStarts applies the starts that chooseStarts has recorded since the last poll. It reports whether there were any.
func (s *session) takeStarts(to *checkpoint) (taken bool) {
	for partition, chosen := range s.starts.Range {
		p, from := partition.(int32), chosen.(start)
		s.starts.CompareAndDelete(partition, chosen)
		s.Progress[p], taken = from.progress, true
		if _, recorded := to.Offsets[p]; !recorded || from.afterGap {
			to.Offsets[p] = from.offset
		}
	}
	return taken
}
