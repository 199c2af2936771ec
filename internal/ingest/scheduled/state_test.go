package scheduled

import (
	"encoding/json"
	"testing"
)

// Released servers have stored their notes in this form.
func TestAStateKeepsItsStoredForm(t *testing.T) {
	const text = `{"query":"q","runs":2,"begun":"2026-01-02T00:00:00Z","last":{"tag":"t",` +
		`"started":"2026-01-02T00:00:00Z","ended":"2026-01-02T00:00:01Z","full":true,"rows":1,"accepted":2,"inserted":3,` +
		`"updated":4,"deleted":5,"ahead":6,"failed":true},` +
		`"progress":{"dimension":"i","clock":7,"seen":8,"full":"2026-01-01T00:00:00Z"}}`
	var s state
	err := json.Unmarshal([]byte(text), &s)
	if got, _ := json.Marshal(s); string(got) != text {
		t.Errorf("got  %s (%v)\nwant %s", got, err, text)
	}
}
