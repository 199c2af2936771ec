package kafka

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/scd/scd/internal/ingest/source"
)

// A session is one membership of a topic's consumer group.
type session struct {
	*source.Writer
	topic  Topic
	group  string
	client *kgo.Client
	// avro is nil for a topic of JSON. It outlives the session.
	avro *avroReader
	// assigned is set once the group has assigned partitions to the session, even if none.
	assigned atomic.Bool
	// cursor is the dimension's position in its log after the last poll.
	cursor string
	// callbacks passes values from saveMetadata to chooseStarts.
	callbacks struct {
		admin *kadm.Client
		// metadata is that of each partition's committed offset.
		metadata map[int32]string
	}
	// starts has a start for each partition that has been assigned since the last poll.
	starts sync.Map
	wait   wait
	// paused has the partitions that the next poll leaves out.
	paused []int32
	// retentionChecked is when limitRetention last ran.
	retentionChecked time.Time
	// created is set once the session has tried to create the dead-letter topic.
	created bool
}

const (
	pollRecords = 5000
	pollTimeout = time.Second
	// writeTimeout bounds the work on the records of one poll.
	writeTimeout = 45 * time.Second
)

func (s *session) join(ctx context.Context, connection []kgo.Opt) (err error) {
	s.cursor, _, err = s.Engine.Follower().Reached(ctx, s.topic.Dimension, "")
	if err != nil {
		return err
	}
	s.client, err = kgo.NewClient(append(slices.Clone(connection),
		kgo.ConsumerGroup(s.group), kgo.ConsumeTopics(s.topic.Topic), kgo.DisableAutoCommit(), kgo.BlockRebalanceOnPoll(),
		// An offset that is gone ends the session. The next session's chooseStarts then reports the gap.
		kgo.ConsumeResetOffset(kgo.NoResetOffset()),
		kgo.OnOffsetsFetched(s.saveMetadata), kgo.AdjustFetchOffsetsFn(s.chooseStarts),
		// The marker that ends a transaction has an offset, which would otherwise count as lag for ever.
		kgo.FetchIsolationLevel(kgo.ReadCommitted()), kgo.KeepControlRecords(),
		kgo.FetchMaxBytes(8<<20), kgo.MaxConcurrentFetches(2), kgo.FetchMaxWait(pollTimeout),
		kgo.MetadataMaxAge(30*time.Second),
		// After a kill, the group waits this long for the member that is gone.
		kgo.SessionTimeout(10*time.Second), kgo.HeartbeatInterval(2*time.Second),
		kgo.OnPartitionsAssigned(func(context.Context, *kgo.Client, map[string][]int32) { s.assigned.Store(true) }),
		kgo.RecordDeliveryTimeout(writeTimeout/2),
	)...)
	return err
}

func (s *session) Ready() bool { return s.assigned.Load() }

func (s *session) Close(ctx context.Context) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 2*time.Second)
	defer cancel()
	s.client.AllowRebalance()
	_ = s.client.LeaveGroupContext(ctx) // or else the group's timeout does it
	s.client.Close()
}

func (s *session) Poll(ctx context.Context) (*source.Batch, error) {
	s.checkRetention(ctx)
	records, err := s.fetch(ctx)
	defer s.client.AllowRebalance()
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, writeTimeout)
	defer cancel()
	batch, err := s.write(ctx, records)
	if err != nil {
		return nil, err
	}
	if err := s.sendDeadLetters(ctx, batch.Done); err != nil {
		return nil, err
	}
	if err := s.commit(ctx, batch.Done); err != nil {
		return nil, err
	}
	s.rewind(batch.Waiting)
	return batch, nil
}

func (s *session) fetch(ctx context.Context) ([]*kgo.Record, error) {
	waiting, cancel := context.WithTimeout(ctx, pollTimeout)
	defer cancel()
	fetches := s.client.PollRecords(waiting, pollRecords)
	if ctx.Err() != nil {
		return nil, ctx.Err()
	}
	for _, f := range fetches.Errors() {
		if lost, ok := errors.AsType[*kgo.ErrDataLoss](f.Err); ok {
			loss := fmt.Sprintf("the brokers have lost messages of partition %d from offset %d on", lost.Partition, lost.ResetTo)
			return nil, gapError(loss, gapName(lost.Partition, lost.ConsumedTo))
		} else if group, ok := errors.AsType[*kgo.ErrGroupSession](f.Err); ok {
			return nil, group.Err
		} else if !errors.Is(f.Err, context.DeadlineExceeded) {
			return nil, f.Err
		}
	}
	s.client.ResumeFetchPartitions(map[string][]int32{s.topic.Topic: s.paused})
	s.paused = nil
	return fetches.Records(), nil
}

// write passes the records to the engine, and then moves the checkpoint past those that are done.
func (s *session) write(ctx context.Context, records []*kgo.Record) (*source.Batch, error) {
	stored, err := s.readCheckpoint(ctx, s.topic.Topic)
	if err != nil {
		return nil, err
	}
	batch := &source.Batch{State: &stored.State, WaitIsOver: s.waitIsOver}
	if !s.takeStarts(stored) && len(records) == 0 {
		return batch, nil
	}
	if err := s.inheritEvidence(ctx, stored, records); err != nil {
		return nil, err
	}
	for _, r := range records {
		batch.Messages = append(batch.Messages, messageOf(r))
	}
	var postponed []*source.Message
	if s.avro == nil {
		refuseAvro(batch.Messages, &s.topic)
	} else {
		n, err := s.avro.toJSON(ctx, batch.Messages)
		if err != nil {
			return nil, err
		}
		batch.Messages, postponed = batch.Messages[:n], batch.Messages[n:]
	}
	if err := s.Write(ctx, batch); err != nil {
		return nil, err
	}
	postpone(batch, postponed)
	for _, m := range batch.Done {
		stored.Offsets[m.Partition] = max(stored.Offsets[m.Partition], m.Offset+1)
	}
	return batch, s.writeCheckpoint(ctx, stored)
}

// The headers of Debezium's two events for a change of the primary key.
const (
	headerOldKey = "__debezium.oldkey"
	headerNewKey = "__debezium.newkey"
)

func messageOf(r *kgo.Record) *source.Message {
	at, offset := origin(r)
	m := &source.Message{
		Partition: r.Partition, Offset: r.Offset, Time: at, Sequence: uint64(offset), IsMarker: r.Attrs.IsControl(),
		Native: r,
	}
	m.Key, m.Value = r.Key, r.Value
	m.OldKey, m.NewKey = []byte(header(r, headerOldKey)), []byte(header(r, headerNewKey))
	return m
}

func recordOf(m *source.Message) *kgo.Record { return m.Native.(*kgo.Record) }
