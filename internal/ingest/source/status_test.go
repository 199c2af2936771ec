package source

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/scd/scd/engine/refusal"
	scdv1 "github.com/scd/scd/gen/scd/v1"
)

func TestOnlyItsOwnDimensionShowsAPrivateError(t *testing.T) {
	failure := fmt.Errorf("copy: %w", Private("a", refusal.New(refusal.InvalidChange, "the key Ada\xff is bad")))
	f := &Feed{Dimensions: []string{"a", "b"}, status: status{failure: failure}}
	all := (&Runner{feeds: Feeds{f}}).Status(context.Background(), "")
	if len(all) != 2 || all[0].GetError() != "copy: the key Ada is bad" || all[1].GetError() != failure.Error() ||
		all[1].GetState() != scdv1.State_STATE_FAILING {
		t.Error(all)
	}
	if text := failure.Error(); strings.Contains(text, "Ada") || !strings.Contains(text, "scd status a") {
		t.Error(text)
	}
	if refusal.ReasonOf(failure) != refusal.InvalidChange {
		t.Error("the reason is lost")
	}
	both := errors.Join(failure, Private("b", errors.New("Bob")))
	if text := Reveal(both, "b"); strings.Contains(text, "Ada") || !strings.Contains(text, "Bob") {
		t.Error(text)
	}
}
