package postgres

import (
	"encoding/json"
	"testing"
)

// Released servers have stored their notes in this form.
func TestAStateKeepsItsStoredForm(t *testing.T) {
	const text = `{"origin":"7/1","publication":16384,"position":23456,"latest":1750000000000000,"tables":{"d":` +
		`{"source":"s","dimension_id":"i","shape":{"columns":"c","settings":"t","versions":"v","file":5,` +
		`"partitions":[6]},"start":1,"copied":2,"copied_at":3,"offset":4}},` +
		`"gap":"cause","gap_at":"2026-01-02T00:00:00Z"}`
	var s state
	err := json.Unmarshal([]byte(text), &s)
	if got, _ := json.Marshal(s); string(got) != text {
		t.Errorf("got  %s (%v)\nwant %s", got, err, text)
	}
}
