package query

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/scd/scd/engine/follow"
	"github.com/scd/scd/engine/refusal"
	"github.com/scd/scd/engine/schema"
	"github.com/scd/scd/engine/store"
	"github.com/scd/scd/query/internal/duck"
	"github.com/scd/scd/query/internal/statement"
	"github.com/scd/scd/query/sqltext"
)

// maxAttempts bounds how often a query starts again after erasures.
const maxAttempts = 20

// A run is one call of Query or Describe.
type run struct {
	*Engine
	request Request
	// timeLeft is what remains of Options.Timeout.
	timeLeft time.Duration
	// sent is set once the caller has had a page. No further attempt can follow.
	sent bool
}

// An attempt is one try of a run, on one connection.
type attempt struct {
	*run
	ctx       context.Context //nolint:containedctx // an attempt is part of one call
	cancel    context.CancelCauseFunc
	db        *database
	conn      *duck.Conn
	statement *statement.Statement
	scope     *scope
	// begun is set once the copies are ready.
	begun bool
	// definitionBytes is the length of the text that define has run. enclosed is the latest text of enclose.
	definitionBytes int
	enclosed        sqltext.Text
}

// run tries again after an erasure, and once after a failure that may be another query's fault.
func (e *Engine) run(ctx context.Context, request Request, work func(*attempt) error) error {
	if err := Available(); err != nil {
		return err
	}
	r := &run{Engine: e, request: request, timeLeft: e.options.Timeout}
	for attempts, retried := 1, false; ; attempts++ {
		db, err := e.database()
		if err != nil {
			return err
		}
		mayPass, err := r.attempt(ctx, db, work)
		if errors.Is(err, follow.ErrPreempted) {
			err = errForgotten
		}
		switch {
		case err == nil || r.sent || ctx.Err() != nil || attempts == maxAttempts:
		case errors.Is(err, errForgotten) || errors.Is(err, store.ErrLimit): // a copy keeps its progress
			continue
		case mayPass && !retried:
			if duck.IsOutOfMemory(err) { // these run one at a time, so that the query at fault cannot fail the others twice
				if err := e.awaitToken(ctx, e.retrying); err != nil {
					return err
				}
				defer func() { <-e.retrying }()
			}
			retried = true
			continue
		}
		if r.sent && mayPass && errors.Is(err, duck.ErrMemory) { // another query may have taken the memory
			return queryFailed(err)
		}
		return e.explain(err)
	}
}

// awaitToken is acquire within the timeout.
func (e *Engine) awaitToken(ctx context.Context, tokens chan struct{}) error {
	ctx, cancel := context.WithTimeoutCause(ctx, e.options.Timeout, refusal.New(refusal.QueryTimeout,
		"other queries kept the server busy for its query_timeout of %s", e.options.Timeout))
	defer cancel()
	return acquire(ctx, tokens)
}

func acquire(ctx context.Context, tokens chan struct{}) error {
	select {
	case tokens <- struct{}{}:
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

// attempt also reports whether a second try may do better.
func (r *run) attempt(ctx context.Context, db *database, work func(*attempt) error) (mayPass bool, err error) {
	a := &attempt{run: r, db: db}
	a.ctx, a.cancel = context.WithCancelCause(ctx)
	defer a.cancel(nil)
	db.countAttempt(1)
	err = a.start(work)
	shared := db.countAttempt(-1) > 0
	switch class := duck.ClassOf(err); {
	case err == nil:
		return false, nil
	case a.ctx.Err() != nil:
		return false, context.Cause(a.ctx)
	case errors.Is(err, duck.ErrMemory):
		return db.diedShared() || !a.begun, err // a new child has no other copy in the way
	case duck.IsOutOfMemory(err):
		return !r.sent && (db.freeMemory(shared) || shared), err
	case class == "INTERNAL" || class == "FATAL": // DuckDB answers nothing after one
		db.Kill(errors.New("DuckDB had an internal error"))
		return class == "FATAL", err
	}
	return errors.Is(err, duck.ErrGone), err
}

// start checks the statement and the caller's rights, and then does the work.
func (a *attempt) start(work func(*attempt) error) (err error) {
	a.conn, err = a.db.ConnectUntil(a.ctx)
	if err != nil {
		return err
	}
	defer func() {
		if err != nil { // so that its memory is free for a second try. Otherwise the attempt's end closes it.
			a.conn.Close()
		}
	}()
	err = a.timed(func() (err error) {
		a.statement, err = a.db.parse(a.conn, a.request.SQL)
		return err
	})
	if err != nil {
		return err
	}
	a.scope, err = a.resolve()
	if err != nil {
		return err
	}
	return a.place(work(a))
}

// define runs some statements, and then gives the connection the scope's names.
func (a *attempt) define(first string) error {
	sql := first + a.scope.definitions(a.request.AsOf)
	a.definitionBytes = len(sql)
	return a.conn.Exec(sql)
}

// timed counts work against the query's time.
func (a *attempt) timed(work func() error) error {
	start := time.Now()
	defer func() { a.timeLeft -= time.Since(start) }()
	return a.within(a.timeLeft, "the query ran for longer than the server's query_timeout of %s", work)
}

func (a *attempt) within(limit time.Duration, format string, work func() error) error {
	defer time.AfterFunc(limit, func() { a.cancel(refusal.New(refusal.QueryTimeout, format, a.options.Timeout)) }).Stop()
	return work()
}

func (a *attempt) describe(declared []schema.Kind) (d Description, err error) {
	err = a.timed(func() error {
		if err := a.define(""); err != nil {
			return err
		}
		d.Params, err = a.conn.Prepare(a.enclose("", ""))
		if err != nil {
			return err
		}
		samples := make([]schema.Value, len(d.Params))
		for i := range samples {
			// Text can stand for any type, so what the statement needs says more.
			if i < len(declared) && (declared[i] != schema.String || d.Params[i] == schema.Null) {
				d.Params[i] = cmp.Or(declared[i], d.Params[i])
			}
			samples[i] = sampleValue(d.Params[i])
		}
		d.Columns, _, err = a.columns(samples)
		if duck.ClassOf(err) == "Conversion" { // date_trunc and the like read their unit before they run
			for i, kind := range d.Params {
				if kind == schema.String {
					samples[i] = schema.StringValue("day")
				}
			}
			d.Columns, _, err = a.columns(samples)
		}
		return err
	})
	return d, err
}

// columns returns those of the result, and the select list that gives them in their wire types.
func (a *attempt) columns(params []schema.Value) (columns []Column, selectList string, err error) {
	const width = 6 // of DESCRIBE, which starts with the name and the type
	texts, err := a.conn.Texts(width, a.enclose("DESCRIBE (", "\n)"), params...)
	var expressions []string
	for row := range slices.Chunk(texts, width) {
		t, expression := duck.ResultType(row[1], len(columns)+1)
		columns, expressions = append(columns, Column{row[0], t}), append(expressions, expression)
	}
	return columns, strings.Join(expressions, ", "), err
}

func (a *attempt) query(params []schema.Value, each func(*Page) error) error {
	if err := a.statement.CheckParams(params); err != nil {
		return err
	}
	if err := a.begin(); err != nil {
		return err
	}
	a.begun = true
	var columns []Column
	var rows duck.Rows
	err := a.timed(func() (err error) {
		params, err := a.exactParams(params)
		if err != nil {
			return err
		}
		var selectList, limit string
		columns, selectList, err = a.columns(params)
		if err != nil {
			return err
		}
		types := make([]schema.Type, len(columns))
		for i, c := range columns {
			types[i] = c.Type
		}
		if most := a.request.MaxRows; most > 0 { // one more row shows whether any are left out
			limit = fmt.Sprint(" LIMIT ", min(most, 1<<60)+1)
		}
		rows, err = a.conn.Query(a.enclose("SELECT "+selectList+" FROM (", "\n)"+limit), params, types)
		return err
	})
	for count := uint64(0); err == nil; {
		page := &Page{Columns: columns, Rows: slices.Collect(slices.Chunk([]schema.Value(rows.Values), len(columns)))}
		count += uint64(len(page.Rows))
		if most := a.request.MaxRows; most > 0 && count > most {
			page.Rows, page.Truncated = page.Rows[:len(page.Rows)-1], true
		}
		page.Last = !rows.More || page.Truncated
		if err := a.send(page, each); err != nil || page.Last {
			return err
		}
		err = a.timed(func() (err error) {
			rows, err = a.conn.Fetch()
			return err
		})
	}
	return err
}

// exactParams applies exactForm. It asks DuckDB which kinds the statement needs only if the answer can matter.
func (a *attempt) exactParams(params []schema.Value) ([]schema.Value, error) {
	mayDiffer := func(p schema.Value) bool {
		return exactForm(p, schema.Decimal) != p || exactForm(p, schema.Date) != p || exactForm(p, schema.Bytes) != p
	}
	if !slices.ContainsFunc(params, mayDiffer) {
		return params, nil
	}
	kinds, err := a.conn.Prepare(a.enclose("", ""))
	exact := slices.Clone(params)
	for i := range min(len(kinds), len(exact)) {
		exact[i] = exactForm(exact[i], kinds[i])
	}
	return exact, err
}

func (a *attempt) send(page *Page, each func(*Page) error) error {
	if err := a.ctx.Err(); err != nil {
		return err
	}
	for name := range a.scope.dimensions {
		if err := a.authorize(name); err != nil {
			return err
		}
	}
	a.sent = true
	return a.within(a.options.Timeout, "the client took no rows for the server's query_timeout of %s",
		func() error { return each(page) })
}

// begin brings the copies to one moment, and starts a transaction that goes on seeing that moment.
func (a *attempt) begin() error {
	names := a.scope.dimensionNames()
	var copies []*dimensionCopy
	unlock := sync.OnceFunc(func() {
		for _, c := range copies {
			<-c.lock
		}
	})
	defer unlock()
	for _, name := range names { // in order of name, so that two queries cannot wait for each other
		c, err := a.db.use(a, name)
		if err == nil {
			err = acquire(a.ctx, c.lock)
		}
		if err != nil {
			return err
		}
		copies = append(copies, c)
	}
	return a.db.follower.WithReadSnapshots(a.ctx, names, func(snapshots []*follow.ReadSnapshot) error {
		if len(snapshots) < len(names) {
			return errForgotten // one has just been dropped
		}
		pasts, err := a.checkTimes(snapshots)
		if err != nil {
			return err
		}
		begin := "BEGIN;"
		for i, c := range copies {
			if err := c.catchUp(a.ctx, snapshots[i]); err != nil {
				return err
			}
			// A transaction sees each database as it is when it first reads that one.
			begin += "SELECT 1 FROM " + c.prefix() + `open" LIMIT 0;`
			a.scope.dimensions[names[i]].read(snapshots[i], c)
		}
		if err := a.awaitSlot(); err != nil {
			return err
		}
		if len(pasts) == 0 {
			return a.define(begin)
		}
		if err := a.conn.Exec(begin); err != nil {
			return err
		}
		unlock()
		for _, past := range pasts {
			d := a.scope.dimensions[past.Schema.Name]
			err := d.overlay(a.ctx, a.conn, past)
			if err == nil && d.readsFuture(past, a.request.AsOf) {
				err = d.addFuture(a.conn, past)
			}
			if err != nil {
				return err
			}
		}
		return a.define("")
	})
}

// checkTimes refuses what reaches behind a horizon, before any copy is made. It returns the dimensions that
// need more than their copies: all under known_at, and else those whose future may be read.
func (a *attempt) checkTimes(snapshots []*follow.ReadSnapshot) (pasts []follow.Past, err error) {
	for _, s := range snapshots {
		d, asOf, past := a.scope.dimensions[s.Schema.Name], a.request.AsOf, follow.Past{ReadSnapshot: s}
		if err := d.checkAsOf(s, asOf); err != nil {
			return nil, err
		}
		if a.request.KnownAt != nil {
			past, err = s.KnownAt(*a.request.KnownAt)
			if err != nil {
				return nil, err
			}
		}
		if a.request.KnownAt != nil || d.readsFuture(past, asOf) {
			pasts = append(pasts, past)
		}
	}
	return pasts, nil
}

// awaitSlot waits until few enough queries run. The end of the attempt's context frees the slot, also if the caller is
// stuck in taking a page.
func (a *attempt) awaitSlot() error {
	if err := a.awaitToken(a.ctx, a.running); err != nil {
		return err
	}
	context.AfterFunc(a.ctx, func() { <-a.running })
	return nil
}
