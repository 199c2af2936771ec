//go:build cgo

package replicate_test

import (
	"encoding/pem"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/youmark/pkcs8"

	"github.com/scd/scd/engine/schema"
	"github.com/scd/scd/internal/ducktest"
	"github.com/scd/scd/internal/snowflaketest"
	"github.com/scd/scd/replicate"
	"github.com/scd/scd/replicate/snowflake"
)

type account struct {
	*snowflaketest.Server
	t      *testing.T
	config snowflake.Config
}

func newAccount(t *testing.T) place {
	a := &account{Server: snowflaketest.Start(t), t: t}
	a.config = snowflake.Config{
		Account: snowflaketest.Account, User: snowflaketest.User, PrivateKey: snowflaketest.KeyPEM(), URL: a.URL, Scratch: t.TempDir(),
		Warehouse: snowflaketest.Warehouse, Database: snowflaketest.Database, Schema: snowflaketest.Schema,
	}
	t.Cleanup(func() {
		if files, _ := os.ReadDir(a.config.Scratch); len(files) > 0 || a.EndSessions() > 0 {
			t.Error("a session or a local file was left behind:", files)
		}
	})
	return a
}

func (a *account) open() replicate.Destination {
	d, err := snowflake.New(a.config)
	must(a.t, err)
	a.t.Cleanup(func() { must(a.t, d.Close()) })
	return d
}

// tables takes the columns in any order, because ALTER TABLE adds at the end.
func (a *account) tables(s *schema.Schema) (current, history []string) {
	read := func(table string, columns []string) []string {
		table = `"` + strings.ToUpper(table) + `"`
		if got := ducktest.Columns(a.t, a.DB, table); len(got) != len(columns) {
			a.t.Fatal(table, "has the columns", got)
		}
		for i, name := range columns {
			columns[i] = `"` + strings.ReplaceAll(schema.WarehouseName(name), `"`, `""`) + `"`
		}
		return ducktest.Rows(a.t, a.DB, "(SELECT "+strings.Join(columns, ", ")+" FROM "+table+")")
	}
	current, history = columnsOf(s)
	return read(s.Name, current), read(s.Name+"_history", history)
}

func (a *account) dropHistory(dimension string) { a.exec("DROP TABLE " + dimension + "_HISTORY") }

func (a *account) exec(statement string) {
	_, err := a.DB.ExecContext(a.t.Context(), statement)
	must(a.t, err)
}

func newSnowflakeRig(t *testing.T) (*rig, *account) {
	a := newAccount(t).(*account)
	r := newRig(t, a)
	r.define("d", 1, "id int", "a int")
	return r, a
}

func TestSnowflakeSendsOnlyWhatChanged(t *testing.T) {
	r, a := newSnowflakeRig(t)
	r.write("d", manyRows(500)...)
	r.syncAndCompare("d")
	a.Activity()

	r.syncAndCompare("d")
	r.write("d", manyRows(500)...) // a batch that changes no version
	r.syncAndCompare("d")
	if statements, _ := a.Activity(); len(statements) > 0 {
		t.Fatal("an idle sync sent", statements)
	}

	for i := range 10 {
		r.write("d", row{fmt.Sprint(i), "424242"})
	}
	r.syncAndCompare("d")
	statements, copied := a.Activity()
	if copied != 20 { // each key's closed version and its new one
		t.Errorf("%d rows were staged", copied)
	}
	if all := strings.Join(statements, "\n"); strings.Contains(all, "424242") || strings.Contains(all, "CREATE TABLE") {
		t.Errorf("a value or DDL on a table was sent:\n%s", all)
	}
}

// Each statement of a first sync, and of a later one, goes wrong in each way in turn.
func TestSnowflakeSurvivesAFaultAtEveryStatement(t *testing.T) {
	r, a := newSnowflakeRig(t)
	for _, fault := range []snowflaketest.Fault{snowflaketest.Refuse, snowflaketest.LoseReply} {
		for _, later := range []bool{false, true} {
			n := 0
			for failNth(r, a, fmt.Sprintf("d%d_%v_%d", fault, later, n), fault, later, n) {
				n++
			}
			if n < 10 {
				t.Fatalf("only %d faults fired", n)
			}
		}
	}
}

// failNth reports whether the sync had an nth statement to fail.
func failNth(r *rig, a *account, name string, fault snowflaketest.Fault, later bool, n int) bool {
	r.define(name, 1, "id int", "a int")
	r.write(name, row{"1", "1"}, row{"2", "1"})
	var before []string
	if later {
		r.syncAndCompare(name)
		_, before = r.tables(name)
		r.write(name, row{"1", "2"})
	}
	_, after := r.expected(name)
	a.SetFault(func(statement string) snowflaketest.Fault {
		if n--; n == -1 || statement == "ROLLBACK" {
			r.write(name, row{"3", "1"}) // a write lands during the sync
			return fault
		}
		return snowflaketest.NoFault
	})
	err := r.sync(name)
	a.SetFault(nil)
	if (err != nil) != (n < 0) {
		r.t.Fatalf("%s: the sync returned %v", name, err)
	}
	if later {
		if _, now := r.tables(name); !slices.Equal(now, before) && !slices.Equal(now, after) {
			r.t.Fatalf("%s: half of a sync was committed: %v", name, now)
		}
	}
	if len(name)%2 == 0 {
		r.restart()
	}
	r.syncAndCompare(name)
	return n < 0
}

func TestSnowflakeNoticesASkippedPutOrCopy(t *testing.T) {
	r, a := newSnowflakeRig(t)
	for _, verb := range []string{"PUT", "COPY"} {
		r.write("d", row{"1", fmt.Sprint(len(verb))})
		a.SetFault(func(statement string) snowflaketest.Fault {
			if strings.HasPrefix(statement, verb) {
				return snowflaketest.Skip
			}
			return snowflaketest.NoFault
		})
		if err := r.sync("d"); err == nil || !strings.Contains(err.Error(), verb) {
			t.Fatal(verb, err)
		}
		a.SetFault(nil)
		r.syncAndCompare("d")
	}
}

func TestSnowflakeFencesOutTheOlderReplicator(t *testing.T) {
	r, _ := newSnowflakeRig(t)
	r.syncAndCompare("d")
	older := r.replicator
	r.restart()
	r.write("d", row{"1", "1"})
	r.syncAndCompare("d")
	_, before := r.tables("d")

	r.write("d", row{"1", "2"})
	for _, want := range []string{"no longer as it was read", "taken over", "taken over"} {
		if _, err := older.Sync(t.Context(), "d"); err == nil || !strings.Contains(err.Error(), want) {
			t.Fatalf("want %q, got %v", want, err)
		}
	}
	if _, now := r.tables("d"); !slices.Equal(now, before) {
		t.Fatal("the older replicator wrote")
	}
	r.syncAndCompare("d")
}

func TestSnowflakeLeavesAStrangersTableAlone(t *testing.T) {
	r, a := newSnowflakeRig(t)
	a.exec("CREATE TABLE D AS SELECT 7::DECIMAL(19,0) AS ID")
	if err := r.sync("d"); err == nil || !strings.Contains(err.Error(), "table D exists") || len(ducktest.Rows(t, a.DB, "D")) != 1 {
		t.Fatal(err)
	}
}

func TestSnowflakeSignIn(t *testing.T) {
	r, a := newSnowflakeRig(t)
	der, err := pkcs8.MarshalPrivateKey(snowflaketest.Key(), []byte("open sesame"), nil)
	must(t, err)
	a.config.PrivateKey = pem.EncodeToMemory(&pem.Block{Type: "ENCRYPTED PRIVATE KEY", Bytes: der})
	for passphrase, want := range map[string]string{"": "there is no passphrase", "open barley": "does not open"} {
		a.config.Passphrase = passphrase
		if _, err := snowflake.New(a.config); err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "barley") {
			t.Errorf("want %q, got %v", want, err)
		}
	}
	a.config.Passphrase = "open sesame"
	r.restart()
	r.syncAndCompare("d")

	a.config.User = "SOMEONE_ELSE"
	r.restart()
	if err := r.sync("d"); err == nil || !strings.Contains(err.Error(), "sign in") {
		t.Fatal(err)
	}
}
