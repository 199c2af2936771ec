package continuous

import (
	"cmp"
	"context"
	"time"
)

// A State sums a Status up.
type State string

// The values of State. The first that applies is the one.
const (
	Failing State = "failing"
	// Starting: the backup has no base that the store's commits can follow.
	Starting State = "starting"
	Lagging  State = "lagging"
	OK       State = "ok"
)

// Status says how a backup stands.
type Status struct {
	Target string
	State  State
	// Lag is the age of the oldest commit that a restore would lack.
	Lag, TargetLag time.Duration
	// Base is the time of the current chain's, and zero while there is none.
	Base          time.Time
	IsWritingBase bool
	ShippedBytes  int64
	Error, Advice string
}

// Status does not wait for the target.
func (s *Shipper) Status() Status {
	s.mu.Lock()
	status := s.status
	s.mu.Unlock()
	status.Target, status.TargetLag = s.Target.Location, s.Lag
	status.Lag, status.ShippedBytes = s.queue.lag(), s.shippedBytes.Load()
	switch {
	case status.Error != "":
		status.State = Failing
	case status.Base.IsZero():
		status.State = Starting
	case status.Lag > s.Lag:
		status.State = Lagging
	default:
		status.State = OK
	}
	return status
}

// report takes the outcome of a step.
func (s *Shipper) report(ctx context.Context, err error) {
	status := Status{IsWritingBase: s.next != nil, Advice: s.upkeep.advice()}
	if s.current != nil {
		status.Base = s.current.last.Base.Time
	}
	if s.next != nil {
		err = cmp.Or(err, s.next.baseErr)
	}
	if err := cmp.Or(err, s.upkeep.err); err != nil {
		status.Error = err.Error()
	}
	s.mu.Lock()
	was := s.status
	s.status = status
	s.mu.Unlock()
	if status.Error != "" && was.Error == "" {
		s.Log.WarnContext(ctx, "the backup fails; will try again", "error", status.Error)
	} else if status.Error == "" && was.Error != "" {
		s.Log.InfoContext(ctx, "the backup works again")
	}
}
