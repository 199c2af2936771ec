//go:build cgo && unix

package test

import (
	"fmt"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"

	scdv1 "github.com/scd/scd/gen/scd/v1"
	"github.com/scd/scd/internal/testutil/pgtest"
	"github.com/scd/scd/internal/testutil/slow"
)

const restoredSources = `sources:
  - {name: shop, postgres: '%s', tables: [{table: public.t, dimension: logged}]}
  - {postgres: '%[1]s', query: 'SELECT id, v FROM t', dimension: whole, key: [id], every: 1d}
  - {postgres: '%[1]s', query: TABLE t, dimension: timed, key: [id], every: 1d, time_column: at, overlap: 0s}
kafka: {brokers: ['%s'], topics: [{topic: in, dimension: d, format: json}]}`

// The database and the broker have been told that the lost commits were stored, so they do not send them again unasked.
func TestSlowSourcesCarryOnAfterARestoreThatLacksTheLastCommits(t *testing.T) {
	slow.SkipUnlessAsked(t)
	url := pgtest.Start(t).NewDatabase(t, "CREATE TABLE t (id int PRIMARY KEY, v text, at timestamptz DEFAULT now())")
	cluster, err := kfake.NewCluster(kfake.NumBrokers(1), kfake.SeedTopics(2, "in"))
	must(t, err)
	defer cluster.Close()
	producer, err := kgo.NewClient(kgo.SeedBrokers(cluster.ListenAddrs()...),
		kgo.RecordPartitioner(kgo.ManualPartitioner()))
	must(t, err)
	defer producer.Close()
	// put sets a row in the table and in the topic. Odd and even keys have a partition each.
	put := func(id int32, v string) {
		must(t, pgtest.Exec(url, fmt.Sprintf(
			"INSERT INTO t VALUES (%d, '%s') ON CONFLICT (id) DO UPDATE SET v = excluded.v, at = now()", id, v)))
		must(t, producer.ProduceSync(t.Context(), &kgo.Record{
			Topic: "in", Partition: id % 2, Value: fmt.Appendf(nil, `{"id": "%d", "v": %q}`, id, v),
		}).FirstErr())
	}
	config := writeConfig(t, restoredSources, url, cluster.ListenAddrs()[0])
	target, data := t.TempDir(), t.TempDir()
	serve := func(args ...string) *process {
		return start(t, append([]string{"serve", "--data", data, "--backup-to", target, "--restore-if-empty"}, args...)...)
	}

	p := serve("--config", config)
	p.define("id", "v")
	put(1, "a")
	put(2, "b")
	p.catchUp("1,a 2,b")
	p.awaitBackupOf(time.Now())
	must(t, p.end(syscall.SIGTERM))

	// Only one of the partitions gets the messages that will be lost.
	p = serve("--config", config, "--backup-lag", "1h")
	put(1, "lost")
	put(3, "lost")
	p.catchUp("1,lost 2,b 3,lost")
	flushed := selectTexts(t, url, "SELECT pg_current_wal_flush_lsn()::text")[0][0]
	p.await("the slot has moved on", func() bool {
		return len(selectTexts(t, url, "SELECT 1 FROM pg_replication_slots WHERE confirmed_flush_lsn >= '"+flushed+"'")) > 0
	})
	_ = p.end(syscall.SIGKILL)

	// Other writes come first, so that the dimension has more batches than when the offsets were committed.
	data = t.TempDir()
	p = serve()
	p.awaitRowsOfSources("1,a 2,b")
	for _, v := range []string{"x", "y", "b"} {
		p.mustRun("set", "d", "2", "v="+v)
	}
	must(t, p.end(syscall.SIGTERM))

	put(4, "meanwhile")
	p = serve("--config", config)
	p.catchUp("1,lost 2,b 3,lost 4,meanwhile")
	p.expect("status logged", "after a restore of the store")
	put(3, "after")
	p.catchUp("1,lost 2,b 3,after 4,meanwhile")
	for _, dimension := range sourcedDimensions {
		versions := p.selectCSV("SELECT v FROM " + dimension + "_history WHERE id::INT <> 2 ORDER BY id, scd_valid_from")
		if versions != "a lost lost after meanwhile" {
			t.Errorf("%s has the versions %s", dimension, versions)
		}
	}
}

var sourcedDimensions = []string{"logged", "whole", "timed", "d"}

// catchUp runs the queries, and returns once every source has stored some rows, and Kafka's offsets are committed.
func (p *process) catchUp(rows string) {
	p.t.Helper()
	p.mustRun("source", "run", "whole")
	p.mustRun("source", "run", "timed")
	p.awaitRowsOfSources(rows)
	p.await("the offsets are committed", func() bool {
		return slices.ContainsFunc(p.sources(), func(s *scdv1.SourceStatus) bool {
			return s.GetKind() == "kafka" && s.Lag != nil && s.GetLag() == 0
		})
	})
}

func (p *process) awaitRowsOfSources(rows string) {
	p.t.Helper()
	for _, dimension := range sourcedDimensions {
		p.await(dimension+" has "+rows, func() bool {
			return p.selectCSV("SELECT id, v FROM "+dimension+" ORDER BY id") == rows
		})
	}
}

// selectCSV returns a query's rows with spaces between them.
func (p *process) selectCSV(sql string) string {
	out, _ := p.scd("sql", sql, "--format", "csv")
	_, rows, _ := strings.Cut(out, "\n")
	return strings.Join(strings.Fields(rows), " ")
}
