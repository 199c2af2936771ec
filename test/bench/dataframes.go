//go:build cgo && linux

package main

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
)

// dataFrames holds the Python client against `scd load` and `scd export`, each with the format that suits it best.
func dataFrames() {
	count, interpreter := scaled(1_000_000), findPython()
	rate := func(seconds float64) float64 { return float64(count) / seconds }
	for range *rounds {
		dir, rows, source := here.TempDir(), newWorkload(count, false).rows(0, count), newService()
		writeCSV(filepath.Join(dir, "rows.csv"), "at,"+strings.Join(columnNames, ","), count, func(i int) []byte {
			return rows[i].csv()
		})
		load := rate(source.run(dir, "load", dimension, "rows.csv", "--time-column", "at"))
		source.settle()
		var want digest
		source.dump(new(digest), &want)
		// fill has write fill a new server, which must end with the source's history.
		fill := func(write func(*service)) {
			s, got := newService(), new(digest)
			write(s)
			s.dump(new(digest), got)
			s.end(syscall.SIGKILL)
			if got.String() != want.String() {
				here.Fatal("the copy has ", got, ", and the source ", &want)
			}
		}
		export := rate(min(source.run(dir, "export", dimension, "--output", "exported.csv"),
			source.run(dir, "export", dimension, "--output", "exported.parquet")))
		fill(func(s *service) {
			load = max(load, rate(s.run(dir, "load", dimension, "exported.parquet", "--time-column", "scd_valid_from")))
		})
		note(measured, "whole_rows_load_per_s", load)
		note(measured, "export_per_s", export)
		for _, library := range []string{"pandas", "polars", "arrow"} {
			var read, write float64
			fill(func(s *service) {
				must(fmt.Sscan(runPython(interpreter, "test/bench/dataframes.py", library, dimension,
					"http://"+source.http, "http://"+s.http), &read, &write))
			})
			note(measured, library+"_write_per_s", rate(write))
			note(measured, library+"_read_per_s", rate(read))
			note(targets, library+"_write_of_load", rate(write)/load)
			note(targets, library+"_read_of_export", rate(read)/export)
		}
		source.end(syscall.SIGKILL)
	}
}

func findPython() string {
	if *python != "" {
		return *python
	}
	dir := here.TempDir()
	runPython("python3", "-m", "venv", dir)
	interpreter := filepath.Join(dir, "bin", "python")
	runPython(interpreter, "-m", "pip", "install", "-q", "pandas", "polars", "pyarrow")
	return interpreter
}

// runPython returns what the program prints. The client is the one in this checkout.
func runPython(interpreter string, args ...string) string {
	cmd := exec.CommandContext(ctx, interpreter, args...)
	cmd.Env, cmd.Stderr = append(os.Environ(), "PYTHONPATH=client/python/src", "PYTHONDONTWRITEBYTECODE=1"), os.Stderr
	return string(must(cmd.Output()))
}
