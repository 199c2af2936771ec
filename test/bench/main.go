//go:build cgo && linux

// Command bench measures scd against PostgreSQL and DuckDB. Start it with the script run.
// docs/internals/performance.md describes the method.
package main

import (
	"cmp"
	"context"
	"encoding/json"
	"flag"
	"fmt"
	"log"
	"maps"
	"os"
	"runtime"
	"runtime/debug"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"text/tabwriter"
	"time"
)

var (
	binary      = flag.String("scd", "", "the scd binary")
	postgresBin = flag.String("postgres", "", "the folder with PostgreSQL's programs")
	python      = flag.String("python", "", "a Python that has pandas, Polars and pyarrow; by default one is installed")
	work        = flag.String("work", "", "an empty folder for the data")
	asJSON      = flag.Bool("json", false, "print one JSON object instead of a table")
	rounds      = flag.Int("rounds", 3, "how many times each side runs the workloads against PostgreSQL")
	scale       = flag.Float64("scale", 1, "multiplies every size, for a quick look")
	only        = new(string)

	ctx = context.Background()
)

const clients = 32

type part struct {
	name string
	run  func()
}

func parts() []part {
	return []part{
		{"peers", uniform}, {"skewed", skewed}, {"latency", latency}, {"bulk", bulk}, {"calls", calls}, {"deep", deep},
		{"files", files}, {"overload", overload}, {"busy", busy}, {"snapshot", snapshots}, {"erasure", erasures},
		{"large", large}, {"mongodb", mongodb}, {"sql", sqlQueries}, {"sql_large", sqlLarge}, {"derived", derived},
		{"iceberg", icebergTables}, {"sources", sources}, {"backup", backups}, {"python", dataFrames},
	}
}

func partNames() (names []string) {
	for _, p := range parts() {
		names = append(names, p.name)
	}
	return names
}

func main() {
	debug.SetGCPercent(400) // the client shares the cores with the side that it measures
	if encoded := os.Getenv(scheduleVariable); encoded != "" {
		runSchedule(encoded)
		return
	}
	flag.StringVar(only, "only", "", "run only these parts, separated by commas: "+strings.Join(partNames(), ", "))
	flag.Parse()
	log.SetFlags(log.Ltime)
	check(os.Unsetenv("SCD_STORE")) // each part chooses its store
	check(os.Setenv("SCD_TEST_POSTGRES_BIN", *postgresBin))
	check(os.Setenv("TMPDIR", cmp.Or(*work, os.TempDir()))) // for pgtest
	wanted := partNames()
	if *only != "" {
		wanted = strings.Split(*only, ",")
	}
	for _, name := range wanted {
		i := slices.Index(partNames(), name)
		if i < 0 {
			log.Fatalf("there is no part %q", name)
		}
		log.Print("part ", name)
		parts()[i].run()
		here.clean()
	}
	report()
}

func scaled(n int) int { return max(1, int(float64(n)**scale/batchSize)) * batchSize }

// A series is one figure's value in each round.
type series struct {
	name   string
	values []float64
}

// The groups of figures, in the order in which they are printed.
const (
	ratios   = "ratios"   // against the peers; above 1 is ahead
	targets  = "targets"  // against ourselves
	measured = "measured" // the rates and sizes behind both
)

var figures = map[string][]*series{}

func note(group, name string, value float64) {
	log.Printf("  %s = %.5g", name, value)
	i := slices.IndexFunc(figures[group], func(s *series) bool { return s.name == name })
	if i < 0 {
		i, figures[group] = len(figures[group]), append(figures[group], &series{name: name})
	}
	figures[group][i].values = append(figures[group][i].values, value)
}

func median(values []float64) float64 {
	sorted := slices.Sorted(slices.Values(values))
	return (sorted[(len(sorted)-1)/2] + sorted[len(sorted)/2]) / 2
}

func report() {
	var text strings.Builder
	object, table := map[string]map[string]float64{}, tabwriter.NewWriter(&text, 0, 0, 2, ' ', 0)
	for _, group := range slices.SortedFunc(maps.Keys(figures), func(a, b string) int {
		order := []string{ratios, targets, measured}
		return slices.Index(order, a) - slices.Index(order, b)
	}) {
		object[group] = map[string]float64{}
		fmt.Fprintf(table, "\n%s\tmedian\trounds\n", strings.ToUpper(group))
		for _, s := range figures[group] {
			object[group][s.name] = median(s.values)
			fmt.Fprintf(table, "%s\t%.2f\t%.2f\n", s.name, median(s.values), s.values)
		}
	}
	if *asJSON {
		check(json.NewEncoder(os.Stdout).Encode(object))
	} else {
		check(table.Flush())
		fmt.Print(text.String())
	}
}

// A timing is of calls that some clients shared.
type timing struct {
	perSecond float64
	p50, p99  float64 // in milliseconds
}

// measure makes count calls.
func measure(clients, count int, call func(client, i int)) timing {
	runtime.GC()
	var next atomic.Int64
	var wg sync.WaitGroup
	took, start := make([]time.Duration, count), time.Now()
	for client := range clients {
		wg.Go(func() {
			for i := int(next.Add(1) - 1); i < count; i = int(next.Add(1) - 1) {
				began := time.Now()
				call(client, i)
				took[i] = time.Since(began)
			}
		})
	}
	wg.Wait()
	return timingOf(took, time.Since(start))
}

func timingOf(took []time.Duration, elapsed time.Duration) timing {
	slices.Sort(took)
	n := len(took)
	return timing{float64(n) / elapsed.Seconds(), took[n/2].Seconds() * 1000, took[n*99/100].Seconds() * 1000}
}

// inBatches returns the items per second at which some clients get through items.
func inBatches[T any](clients int, items []T, call func(client int, some []T)) float64 {
	return batchSize * measure(clients, len(items)/batchSize, func(client, i int) {
		call(client, items[i*batchSize:][:batchSize])
	}).perSecond
}

func check(err error) {
	if err != nil {
		here.Fatal(err)
	}
}

func must[T any](value T, err error) T {
	check(err)
	return value
}

// here takes the place of a testing.T, so that the benchmark can use the helpers of tests.
var here bench

type bench struct{ cleanups []func() }

func (*bench) Helper()                           {}
func (*bench) Context() context.Context          { return ctx }
func (*bench) Fatal(args ...any)                 { log.Panic(args...) }
func (*bench) Errorf(format string, args ...any) { log.Fatalf(format, args...) }
func (b *bench) Cleanup(f func())                { b.cleanups = append(b.cleanups, f) }

func (b *bench) TempDir() string {
	dir := must(os.MkdirTemp(*work, ""))
	b.Cleanup(func() { check(os.RemoveAll(dir)) })
	return dir
}

func (b *bench) clean() {
	for _, f := range slices.Backward(b.cleanups) {
		f()
	}
	b.cleanups = nil
}
