// Package parallel spreads independent work over the cores.
package parallel

import (
	"cmp"
	"fmt"
	"runtime"
	"runtime/debug"
	"sync"
)

// Split calls work on consecutive ranges that together cover [0, count), at most one range for
// each core and each of at least grain items. It returns the first range's error that is not nil.
func Split(count, grain int, work func(start, end int) error) error {
	shares := min(runtime.GOMAXPROCS(0), runtime.NumCPU(), count/grain)
	if shares <= 1 {
		return work(0, count)
	}
	failures := make([]error, shares)
	share := func(i int) {
		// In a goroutine of ours, a panic would end the process and not just the request.
		defer func() {
			if value := recover(); value != nil {
				failures[i] = fmt.Errorf("panic: %v\n%s", value, debug.Stack())
			}
		}()
		failures[i] = work(i*count/shares, (i+1)*count/shares)
	}
	var wg sync.WaitGroup
	for i := 1; i < shares; i++ {
		wg.Go(func() { share(i) })
	}
	share(0)
	wg.Wait()
	return cmp.Or(failures...)
}
