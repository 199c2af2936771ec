package spill

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
)

func TestGetAllFindsEachKeyInEveryRun(t *testing.T) {
	const count = 3000
	s := Sorter{Dir: t.TempDir(), Limit: 5 * markBytes}
	defer s.Close()
	pairOf := func(n int) Pair { return Pair{fmt.Sprintf("%05d", n), strings.Repeat("v", 1+n%150)} }
	for _, n := range rand.New(rand.NewPCG(1, 2)).Perm(count) {
		if err := s.Add(pairOf(2*n + 1)); err != nil {
			t.Fatal(err)
		}
	}
	next := 1
	for pair, err := range s.All() {
		if err != nil || pair != pairOf(next) {
			t.Fatal(next, pair, err)
		}
		next += 2
	}
	for _, step := range []int{1, 7, 901} {
		var keys, want []string
		for n := 0; n <= 2*count; n += step {
			keys, want = append(keys, pairOf(n).Key), append(want, strings.Repeat(pairOf(n).Value, n%2))
		}
		if got, err := s.GetAll(keys); !slices.Equal(got, want) || err != nil || next != 2*count+1 || len(s.runs) < 3 {
			t.Fatal(step, err, next, len(s.runs))
		}
	}
}
