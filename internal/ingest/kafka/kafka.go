// Package kafka is the source.Source for Kafka's topics. It commits a message's offset only after the engine has
// committed the change, or the dead-letter topic has the message.
package kafka

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"slices"

	scdv1 "github.com/scd/scd/gen/scd/v1"
	"github.com/scd/scd/internal/ingest/source"
)

// New checks a Config, which may be nil, and returns a feed for each topic. It does not connect.
func New(c *Config, log *slog.Logger) (feeds source.Feeds, _ error) {
	if c == nil {
		return nil, nil
	}
	connection, err := c.connection()
	if err != nil {
		return nil, err
	}
	registry, err := c.SchemaRegistry.client()
	if err != nil {
		return nil, fmt.Errorf("schema_registry: %w", err)
	}
	groups := map[string]bool{}
	var checked []Topic
	for i, t := range c.Topics {
		settings, err := t.check()
		if err != nil {
			return nil, fmt.Errorf("topics, item %d: %w", i+1, err)
		}
		// Each topic has its own consumer group, so that one topic's trouble holds up no other.
		group := cmp.Or(c.Group, "scd") + "." + t.Dimension + "." + t.Topic
		if groups[group] {
			return nil, fmt.Errorf("topics: %s goes to %s twice", t.Topic, t.Dimension)
		}
		groups[group], checked = true, append(checked, t)
		log := log.With("topic", t.Topic, "dimension", t.Dimension)
		var reader *avroReader
		if t.isAvro() && registry == nil {
			return nil, fmt.Errorf("topics, item %d: the format %s needs kafka.schema_registry", i+1, t.Format)
		} else if t.isAvro() {
			reader = newAvroReader(registry, &t, log)
		}
		feeds = append(feeds, &source.Feed{
			Kind: "kafka", Noun: "topic", Name: t.Topic, Dimensions: []string{t.Dimension},
			Settings: settings, NewDecoder: decoders[t.Format], Log: log,
			Describe: func(_ string, out *scdv1.SourceStatus) { out.Topic, out.DeadLetterTopic = t.Topic, t.DeadLetter },
			Open: func(ctx context.Context, w *source.Writer) (source.Source, error) {
				s := &session{Writer: w, topic: t, group: group, avro: reader}
				return s, s.join(ctx, connection)
			},
		})
	}
	return feeds, checkLoops(checked)
}

// checkLoops refuses dead letters that would come back to their own topic, and so go round for ever.
func checkLoops(topics []Topic) error {
	for _, start := range topics {
		for reached, i := []string{start.DeadLetter}, 0; i < len(reached); i++ {
			if reached[i] == start.Topic {
				return fmt.Errorf("topics: the dead letters of %s come back to it", reached[i])
			}
			for _, next := range topics {
				if next.Topic == reached[i] && !slices.Contains(reached, next.DeadLetter) {
					reached = append(reached, next.DeadLetter)
				}
			}
		}
	}
	return nil
}
