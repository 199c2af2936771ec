package admission

import (
	"bytes"
	"errors"
	"testing"
	"testing/synctest"
	"time"
)

// arrive reads a request without ending its arrival, and returns how much of it was taken from the client.
func arrive(b *Budget, dimension string, size int) (a Arrival, taken int, err error) {
	client := bytes.NewReader(make([]byte, size))
	a = b.Arrive()
	_, err = a.Read(client, int64(size), MaxMessageBytes, func([]byte) string { return dimension })
	return a, size - client.Len(), err
}

func TestARequestWithNoRoomToWaitIsRefusedUnread(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := newBudget(64<<20, 16<<20, time.Hour) // a dimension's bytes may be 4 MiB
		read := func(dimension string, size int) Arrival {
			t.Helper()
			a, _, err := arrive(b, dimension, size)
			if err != nil {
				t.Fatal(err)
			}
			return a
		}
		expectRefusal := func(why string) {
			t.Helper()
			if _, taken, err := arrive(b, "d", 3<<20); !errors.Is(err, ErrBusy) || taken > headBytes {
				t.Errorf("%s: %d bytes were read: %v", why, taken, err)
			}
		}
		fitting, overdrawn := read("d", 3<<20), read("d", 5<<20)
		expectRefusal("while two others are weighed")
		fitting.End()
		overdrawn.End()

		running := <-claimLater(t, b, "d", 20<<20)
		go func() {
			c, _ := b.Acquire(t.Context(), "d", 20<<20, 3<<20)
			c.Release()
		}()
		synctest.Wait()
		expectRefusal("behind one that is queued")
		small, other := read("d", 512<<10), read("other", 5<<20)
		small.End()
		other.End()
		running.Release()
		synctest.Wait()
		if !b.Idle() {
			t.Error("the budget has leaked")
		}
	})
}

func TestARequestLeavesAThirdOfItsSizeAsGarbage(t *testing.T) {
	for end := headBytes + 1; end <= MaxMessageBytes; end += end / 3 {
		outgrown := 0
		for size := nextSize(headBytes, end); size < end; size = nextSize(size, end) {
			outgrown += size
		}
		if outgrown > end/3+8 {
			t.Errorf("%d bytes for a request of %d", outgrown, end)
		}
	}
}
