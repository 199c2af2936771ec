package group

import (
	"errors"
	"slices"
	"testing"
	"testing/synctest"
)

func TestWaitersShareAGroupUpToTheLimit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var groups [][]int
		proceed, results := make(chan struct{}), make([]error, 6)
		q := Queue[int]{Limit: 5, Run: func(items []int) {
			<-proceed
			if groups = append(groups, items); items[0] == 1 {
				panic("leader 1 fails")
			}
		}}
		for i, weight := range []int{1, 2, 3, 9, 1, 1} {
			go func() {
				defer func() { _ = recover() }()
				results[i] = q.Do(i, weight)
			}()
			synctest.Wait()
		}
		close(proceed)
		synctest.Wait()
		if want := [][]int{{0}, {1, 2}, {3}, {4, 5}}; !slices.EqualFunc(groups, want, slices.Equal) {
			t.Errorf("groups %v, want %v", groups, want)
		}
		if !errors.Is(results[2], ErrAbandoned) || results[5] != nil {
			t.Errorf("results %v", results)
		}
	})
}
