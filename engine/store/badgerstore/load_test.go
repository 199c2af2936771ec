package badgerstore

import (
	"errors"
	"fmt"
	"iter"
	"slices"
	"strings"
	"testing"

	"github.com/scd/scd/engine/store"
)

func recordsOf(writes ...store.Write) iter.Seq2[store.Write, error] {
	return func(yield func(store.Write, error) bool) {
		for i := 0; i < len(writes) && yield(writes[i], nil); i++ { //nolint:revive // the condition does the work
		}
	}
}

func TestALoadedStoreIsLikeAnyOther(t *testing.T) {
	var want []store.Write
	for i := range 3000 {
		w := store.Write{Space: heads, Name: fmt.Sprintf("%04d", i), Value: strings.Repeat("v", 1+i)}
		if i%1000 == 500 {
			w.Value = strings.Repeat("large", 300<<10)
		}
		want = append(want, w)
	}
	for _, secret := range [][]byte{nil, []byte(strings.Repeat("s", 32))} {
		dir, options := t.TempDir(), Options{Secret: secret, Identity: "loaded"}
		must(t, Load(dir, options, 40, recordsOf(want...)))
		s, err := Open(dir, Options{Secret: secret})
		must(t, err)
		var got []store.Write
		at, err := s.ReadFrom(t.Context(), store.Space{}, "", func(w store.Write) bool {
			got = append(got, w)
			return true
		})
		if err != nil || at != 40 || !slices.Equal(got, want) || s.Identity() != "loaded" {
			t.Fatal(err, at, len(got), s.Identity())
		}
		commit(t, s, store.Write{Space: heads, Name: want[500].Name, Was: want[500].Value})
		must(t, s.Purge(t.Context(), []store.Span{{Space: heads, Prefix: want[500].Name}}))
		_, err = s.Check(t.Context())
		must(t, errors.Join(err, s.Close()))
		if err := Load(dir, options, 50, recordsOf()); err == nil {
			t.Fatal("a store has been replaced")
		}
	}
	if err := Load(t.TempDir(), Options{}, 2, recordsOf(want[1], want[0])); !errors.Is(err, store.ErrDamaged) {
		t.Fatal("records out of order were taken:", err)
	}
}
