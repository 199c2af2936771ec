package kafka

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/scd/scd/internal/ingest/source"
)

// sendDelay is how much later than a message an earlier message may reach another partition. Tests change it.
var sendDelay = 10 * time.Second

// A wait is the state of the earliest message that needs an event from another partition.
type wait struct {
	partition int32
	offset    int64
	since     time.Time
	// ends has each partition's end offset, read at a time when the needed event must have been sent.
	ends map[int32]kadm.ListedOffset
}

// waitIsOver reports whether the other partitions have been read so far that they cannot have the needed event.
func (s *session) waitIsOver(ctx context.Context, batch *source.Batch) (bool, error) {
	m := recordOf(batch.Waiting[0][0])
	w, admin, topic := &s.wait, kadm.NewClient(s.client), s.topic.Topic
	if w.since.IsZero() || w.partition != m.Partition || w.offset != m.Offset {
		*w = wait{partition: m.Partition, offset: m.Offset, since: time.Now()}
	}
	if w.ends == nil {
		ends, err := admin.ListCommittedOffsets(ctx, topic)
		if err := cmp.Or(err, ends.Error()); err != nil {
			return false, err
		}
		if len(ends[topic]) > 1 && max(time.Since(w.since), time.Since(m.Timestamp)) < sendDelay {
			return false, nil
		}
		w.ends = ends[topic]
	}
	reached, err := s.reached(ctx)
	if err != nil {
		return false, err
	}
	for _, other := range batch.Done {
		reached[other.Partition] = other.Offset + 1
	}
	for partition, end := range w.ends {
		waits := slices.ContainsFunc(batch.Waiting, func(q []*source.Message) bool { return q[0].Partition == partition })
		if !waits && reached[partition] < end.Offset {
			return false, nil
		}
	}
	return true, nil
}

// postpone adds messages that follow the batch's own to those that wait.
func postpone(batch *source.Batch, messages []*source.Message) {
	for _, m := range messages {
		i := slices.IndexFunc(batch.Waiting, func(q []*source.Message) bool { return q[0].Partition == m.Partition })
		if i < 0 {
			i, batch.Waiting = len(batch.Waiting), append(batch.Waiting, nil)
		}
		batch.Waiting[i] = append(batch.Waiting[i], m)
	}
}

// rewind makes the client fetch the waiting messages again, after one poll that leaves their partitions out.
func (s *session) rewind(waiting [][]*source.Message) {
	again := map[int32]kgo.EpochOffset{}
	for _, queue := range waiting {
		first := recordOf(queue[0])
		again[first.Partition] = kgo.EpochOffset{Epoch: first.LeaderEpoch, Offset: first.Offset}
		s.paused = append(s.paused, first.Partition)
	}
	if len(again) > 0 {
		s.client.PauseFetchPartitions(map[string][]int32{s.topic.Topic: s.paused})
		s.client.SetOffsets(map[string]map[int32]kgo.EpochOffset{s.topic.Topic: again})
	}
}
