package debezium

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"strconv"
	"strings"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/scd/scd/engine/schema"
	"github.com/scd/scd/internal/format/tabular"
	"github.com/scd/scd/internal/ingest/bind"
	"github.com/scd/scd/internal/quote"
)

// A source is where and when an event happened.
type source struct {
	Connector string `json:"connector"`
	Database  string `json:"db"`
	Schema    string `json:"schema"`
	Table     string `json:"table"`
	Millis    int64  `json:"ts_ms"`
	Micros    int64  `json:"ts_us"`
	Snapshot  Scalar `json:"snapshot"`

	// PostgreSQL. Sequence is JSON text: the last commit's LSN, and this change's.
	LSN      Scalar `json:"lsn"`
	Sequence string `json:"sequence"`
	// MySQL and MariaDB
	File   string `json:"file"`
	Offset uint64 `json:"pos"`
	Row    uint64 `json:"row"`
	// SQL Server and Db2
	ChangeLSN Scalar `json:"change_lsn"`
	CommitLSN Scalar `json:"commit_lsn"`
	Serial    Scalar `json:"event_serial_no"`
	// Oracle
	SCN       Scalar `json:"scn"`
	CommitSCN Scalar `json:"commit_scn"`
}

func (s *source) isPostgres() bool { return s.LSN != "" || s.Connector == "postgresql" }

func (s *source) isSnapshot() bool {
	return s.Snapshot != "" && s.Snapshot != "false" && s.Snapshot != "incremental"
}

// A Scalar is a field whose JSON type differs between connectors and their versions.
type Scalar string

// UnmarshalJSON keeps the text of any value.
func (l *Scalar) UnmarshalJSON(value []byte) error {
	*l = Scalar(tabular.CellOf(jsontext.Value(value)).Text)
	return nil
}

// A position is an event's place in its log. The way in which each connector's becomes a sequence can never
// change, because stored sequences are compared with new ones.
type position struct {
	kind kind
	// sequence is the event's, unless its key's other changes require a higher one, up to high.
	sequence, high uint64
	// lsn is PostgreSQL's own number for the change.
	lsn uint64
	// mayPrecedeSnapshot is set if the change's transaction may have been open when a snapshot was taken.
	mayPrecedeSnapshot bool
}

// A kind says how a log's positions relate to the order of one key's changes.
type kind uint8

const (
	// none is for an event without a position, such as a row of an incremental snapshot.
	none kind = iota
	// exact positions rise with a key's changes, and those that tie arrive in order.
	exact
	// offset is exact, for a message's offset in its partition.
	offset
	// binlog is a file, an offset and a row. The statements of a compressed transaction share the offset, and each
	// counts its rows from 0. high is the last row at that offset.
	binlog
	// lsnRange and scnRange go from the change, which row locks keep in order within a key, to its commit.
	// Within an lsnRange, all the transaction's changes have one time.
	lsnRange
	scnRange
)

// The layout of a binlog position: 20 bits for the file's number, 32 for the offset and 12 for the row.
const (
	lastRow   = 1<<12 - 1
	fileShift = 32 + 12
)

// low returns the lowest sequence that a change of the same transaction can have in place of this one.
func (p position) low() uint64 {
	if p.kind == binlog {
		return p.high - lastRow
	}
	return p.sequence
}

// commit returns the sequence that is in order among the changes of all keys.
func (p position) commit() uint64 {
	if p.kind == binlog {
		return p.sequence
	}
	return p.high
}

// raise puts the position of a log that has started again above those of the log before.
func (p *position) raise(base uint64) error {
	if p.high > math.MaxUint64-base {
		return errors.New("the log position does not fit a sequence once the number of its reset is added")
	}
	p.sequence += base
	p.high += base
	return nil
}

func baseAt(resets []bind.Reset, t schema.Time) (base uint64) {
	for _, r := range resets {
		if r.Time <= t {
			base = r.Base
		}
	}
	return base
}

// Progress is what a Decoder needs to go on after the events so far.
type Progress struct {
	latest uint64
	// snapshot is the position of the latest snapshot's rows.
	snapshot uint64
	// unknown is set if the dimension may hold later positions than latest.
	unknown bool
}

func (p Progress) String() string { return fmt.Sprint(p.latest, "-", p.snapshot) }

// ParseProgress reads the result of String, or a single sequence. Any other text means that there were earlier events,
// at unknown positions.
func ParseProgress(text string) (p Progress) {
	n, _ := fmt.Sscanf(text, "%d-%d", &p.latest, &p.snapshot)
	p.unknown = n == 0
	return p
}

// position returns an event's position. An event that has none gets the latest so far.
func (p *Progress) position(s *source, base uint64) (at position, err error) {
	switch scn := cmp.Or(s.CommitSCN, s.SCN); {
	case s.LSN != "":
		at, err = p.postgres(s, base)
	case s.File != "":
		at, err = binlogPosition(s)
	case s.CommitLSN != "":
		at, err = transaction(lsnRange, s.ChangeLSN, s.CommitLSN, func(lsn Scalar) (uint64, error) {
			return pack(16, strings.Split(string(lsn), ":"), 24, 28, 12)
		})
	case scn != "":
		at, err = transaction(scnRange, s.SCN, scn, decimalPosition)
	case p.latest == 0 && p.unknown && s.Snapshot == "incremental":
		return at, errors.New("the row is of an incremental snapshot and has no log position, nor has an event before it: " +
			"give the source's position at that time as --sequence, or load it in one file with the events before it")
	default:
		return position{sequence: p.latest, high: p.latest}, nil
	}
	if err := cmp.Or(err, at.raise(base)); err != nil {
		return at, err
	}
	if s.isSnapshot() {
		at = position{kind: exact, sequence: at.commit(), high: at.commit()}
	}
	p.latest = max(p.latest, at.commit())
	return at, nil
}

func decimalPosition(text Scalar) (uint64, error) { return pack(10, []string{string(text)}, 64) }

func binlogPosition(s *source) (position, error) {
	file := s.File[strings.LastIndexByte(s.File, '.')+1:]
	first, err := pack(10, []string{file, strconv.FormatUint(s.Offset, 10), "0"}, 20, 32, 12)
	// Rows past the 4,096th at one offset tie, and keep their order of arrival.
	return position{kind: binlog, sequence: first + min(s.Row, lastRow), high: first + lastRow}, err
}

func transaction(k kind, change, commit Scalar, parse func(Scalar) (uint64, error)) (position, error) {
	high, err := parse(commit)
	low, unreadable := parse(change)
	if unreadable != nil || low == 0 || low > high {
		return position{kind: exact, sequence: high, high: high}, err
	}
	return position{kind: k, sequence: low, high: high}, err
}

// postgres goes by the change's LSN, which row locks keep in order within a key. But a transaction that was
// open when a snapshot was taken has changes below the snapshot's LSN, which the snapshot lacks. So a
// change is raised to the commit before it, which is still below every later change of its key.
func (p *Progress) postgres(s *source, base uint64) (position, error) {
	lsn, err := decimalPosition(s.LSN)
	at := position{kind: exact, sequence: lsn, lsn: lsn}
	var pair []Scalar
	switch {
	case s.isSnapshot():
		p.snapshot = lsn + base
	case json.Unmarshal([]byte(s.Sequence), &pair) != nil || len(pair) != 2:
	case pair[0] != "":
		committed, _ := strconv.ParseUint(string(pair[0]), 10, 64)
		at.sequence = max(lsn, committed)
	case p.snapshot > base: // the first transaction after the snapshot
		at.sequence = max(lsn, p.snapshot-base+1)
	default:
		at.mayPrecedeSnapshot = true
	}
	at.high = at.sequence
	return at, err
}

func pack(base int, parts []string, widths ...int) (n uint64, err error) {
	for i := 0; i < len(parts) && i < len(widths) && err == nil; i++ {
		var part uint64
		part, err = strconv.ParseUint(parts[i], base, widths[i])
		n = n<<widths[i] | part
	}
	if err != nil || len(parts) != len(widths) {
		return 0, fmt.Errorf("the log position %s does not fit a sequence", quote.Text(strings.Join(parts, ":")))
	}
	return n, nil
}
