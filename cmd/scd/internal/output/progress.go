package output

import (
	"fmt"
	"io"
	"os"
	"time"

	"github.com/dustin/go-humanize"
	"golang.org/x/term"

	"github.com/scd/scd/internal/ingest"
)

// A Monitor shows warnings and progress on standard error: on a terminal in one line, elsewhere now and then.
type Monitor struct {
	w        io.Writer
	terminal bool
	next     time.Time
	drawn    bool
}

// NewMonitor writes to w. It has r, unless that is nil, report its warnings and progress.
func NewMonitor(w io.Writer, r *ingest.ReadOptions) *Monitor {
	m := &Monitor{w: w, terminal: IsTerminal(w), next: time.Now().Add(time.Second)}
	if r != nil {
		r.Progress = func(doing string, rows, of int) { m.Progress(doing, "rows", rows, of) }
		r.Warn = func(text string) { fmt.Fprintln(m, "warning: "+text) }
	}
	return m
}

// IsTerminal reports whether a person may be reading w.
func IsTerminal(w io.Writer) bool {
	f, ok := w.(*os.File)
	return ok && term.IsTerminal(int(f.Fd()))
}

// Progress shows that so many things are done, of a total that is 0 if it is not known.
func (m *Monitor) Progress(doing, things string, done, of int) {
	if time.Now().Before(m.next) {
		return
	}
	text := fmt.Sprintf("%s: %s %s", doing, humanize.Comma(int64(done)), things)
	if of > 0 {
		text += fmt.Sprintf(" of %s (%d%%)", humanize.Comma(int64(of)), 100*done/of)
	}
	if m.terminal {
		m.Clear()
		fmt.Fprint(m.w, text)
		m.next, m.drawn = time.Now().Add(200*time.Millisecond), true
	} else {
		fmt.Fprintln(m, text)
		m.next = time.Now().Add(5 * time.Second)
	}
}

// Clear erases the line of progress.
func (m *Monitor) Clear() {
	if m.drawn {
		fmt.Fprint(m.w, "\r\x1b[K")
		m.drawn = false
	}
}

// Write replaces the line of progress with b.
func (m *Monitor) Write(b []byte) (int, error) {
	m.Clear()
	return m.w.Write(b)
}
