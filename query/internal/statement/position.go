package statement

import "errors"

// A placedError is an error at a position in the caller's text, as sqltext.Text counts it.
type placedError struct {
	error
	position int
}

func (e placedError) Unwrap() error { return e.error }

// At gives an error a position, unless that is 0.
func At(position int, err error) error {
	if position == 0 {
		return err
	}
	return placedError{err, position}
}

// PositionOf returns the position that At gave an error, or 0.
func PositionOf(err error) int {
	placed, _ := errors.AsType[placedError](err)
	return placed.position
}

// AtName gives an error the position of one of Tables or TableFunctions.
func (s *Statement) AtName(name Name, err error) error { return At(s.Position(name.start), err) }
