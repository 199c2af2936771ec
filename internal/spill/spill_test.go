package spill

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"
)

func TestGetFindsEachKeyInEveryRun(t *testing.T) {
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
	for n := range 2*count + 1 {
		want := pairOf(n)
		if n%2 == 0 {
			want.Value = ""
		}
		if got, err := s.Get(want.Key); got != want.Value || err != nil || next != 2*count+1 || len(s.runs) < 3 {
			t.Fatal(n, got, err, next, len(s.runs))
		}
	}
}
