package output

import (
	"fmt"
	"time"

	"github.com/dustin/go-humanize"

	scdv1 "github.com/scd/scd/gen/scd/v1"
	"github.com/scd/scd/internal/backup/continuous"
)

// Spans lists the moments that a continuous backup can be restored to.
func Spans(spans []continuous.Span) string {
	t := Table{{"chain", "from", "to", "size", "state"}}
	for _, s := range spans {
		from, to, state := s.From.Format(time.RFC3339Nano), s.To.Format(time.RFC3339Nano), "ok"
		if s.From.IsZero() {
			from, to = "-", "-"
		}
		if s.IsDamaged {
			state = "damaged"
		}
		t.Add(s.Chain, from, to, humanize.IBytes(uint64(s.Bytes)), state)
	}
	return t.String()
}

func backup(s *scdv1.BackupStatus) string {
	if s == nil {
		return ""
	}
	t := Table{{"backup", "state", "lag", "target", "base"}}
	t.Add(Text(s.GetTarget()), s.GetState(), duration(s.GetLagSeconds()), duration(s.GetTargetLagSeconds()),
		toSecond(s.GetBaseAt()))
	text := section(t)
	if s.GetError() != "" {
		text += fmt.Sprintf("\nthe backup failed: %s\n", Text(s.GetError()))
	} else if s.GetWritingBase() {
		text += "\nthe backup is getting a new base\n"
	}
	if s.GetAdvice() != "" {
		text += fmt.Sprintf("\nadvice for the backup: %s\n", Text(s.GetAdvice()))
	}
	return text
}
