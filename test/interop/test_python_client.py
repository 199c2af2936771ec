"""The Python client's writes and reads, and its page of the manual."""

import io
import json
import pickle
import re
import subprocess
import sys
import venv
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from scd_client import Client, ScdError

TABLES = [pd.DataFrame, pl.DataFrame, pa.table]
PLAIN = {"id": "int", "a": "string", "b": "string"}


def day(n):
    return datetime(2025, 1, n, tzinfo=UTC)


def values(versions):
    return [tuple(version.values.values()) for version in versions]


def test_the_wheel_runs_the_manual(serve, tmp_path):
    def run(*command):
        result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False, timeout=300)
        assert result.returncode == 0, result.stderr
        return result.stdout

    root, home = Path(__file__).resolve().parents[2], tmp_path / "venv"
    pip, python = [sys.executable, "-m", "pip", "--disable-pip-version-check"], home / "bin/python"
    run(*pip, "wheel", "--no-deps", root / "client/python")
    venv.create(home, symlinks=True)
    run(*pip, "--python", python, "install", "--no-index", "--ignore-installed", *tmp_path.glob("*.whl"))
    # The extras take long to install, so they are borrowed. What a .pth file names comes last in the path.
    (packages,) = home.glob("lib/*/site-packages")
    (packages / "extras.pth").write_text(str(Path(pd.__file__).parents[1]))
    assert (packages / "scd_client/py.typed").exists()
    assert run(python, "-I", "-c", "import scd_client; print(scd_client.__file__)").startswith(str(packages))

    server = serve("serve", "--parquet", tmp_path / "tables")
    page = (root / "docs/guides/python-client.md").read_text()
    code = "".join(re.findall(r"```python\n(.*?)```", page, re.DOTALL)).replace("127.0.0.1:7080", server.http)
    said = re.findall(r"^ *# (.*)", code, re.MULTILINE)
    assert said and run(python, "-I", "-c", code).splitlines() == said


def test_needs_only_the_standard_library(server, define):
    define(PLAIN)
    code = f"""
import sys
before = set(sys.modules)
from scd_client import Client
d = Client("http://{server.http}").dimension("d")
d.upsert([{{"id": 1, "a": "x"}}])
loaded = {{name.split(".")[0] for name in set(sys.modules) - before if not name.startswith("_")}}
print(d.get(1).values["a"], *loaded - sys.stdlib_module_names)"""
    assert subprocess.check_output([sys.executable, "-c", code], text=True, timeout=60) == "x scd_client\n"


def test_a_derived_dimension(client, define):
    d = define(PLAIN)
    by_a = client.define({"name": "by_a", "key": ["a"], "target_lag": "manual", "query": "SELECT a, id FROM d"})
    d.upsert([{"id": 1, "a": "x"}])
    by_a.refresh()
    assert values(by_a.rows()) == [("x", 1)]
    d.upsert([{"id": 2, "a": "x"}])
    with pytest.raises(ScdError, match=r"^refresh_failed"):
        by_a.refresh(full=True)
    with pytest.raises(ScdError, match=r"^refresh_failed"):
        client.define({**by_a.definition(), "name": "again"})
    by_a.drop(tables="drop")
    client.dimension("again").drop(tables="drop")


def test_define(client, define):
    d = define(PLAIN)
    definition = d.definition()
    assert client.define(definition).definition() == definition
    del definition["columns"][2]
    with pytest.raises(ScdError, match=r"^needs_allow_drop"):
        client.define(definition)
    assert client.define(definition, allow_drop=True).definition() == definition
    with pytest.raises(ScdError, match=r"^dimension_not_found"):
        client.dimension("other").get(1)


def test_drop(serve, tmp_path):
    with Client(f"http://{serve('serve', '--parquet', tmp_path / 'tables').http}") as client:
        d = client.define({"name": "d", "key": ["id"], "columns": [{"name": "id", "type": "int"}]})
        with pytest.raises(ScdError, match=r"^needs_tables_choice"):
            d.drop()
        assert d.drop(tables="drop") == []
        with pytest.raises(ScdError, match=r"^dimension_not_found"):
            d.definition()


@pytest.mark.parametrize("name", ["", "d/rows", "d:truncate", "../d", "d?x", "D", "d\n", "é", None])
def test_a_name_cannot_choose_another_route(client, name):
    with pytest.raises(ValueError, match="not a dimension's name"):
        client.dimension(name)


def test_absent_null_and_replace(define):
    d = define(PLAIN)
    d.upsert([{"id": 1, "a": "x", "b": "y"}], time=day(1))
    d.upsert([{"id": 1, "a": None}], time=day(2))
    d.upsert([{"id": 1, "a": "z", "b": None}], time=day(3), missing="unchanged")
    d.upsert([{"id": 1, "a": ""}], time=day(4), replace=True)
    assert values(d.history(1)) == [(1, "x", "y"), (1, None, "y"), (1, "z", "y"), (1, "", None)]


@pytest.mark.parametrize("table", TABLES)
@pytest.mark.parametrize(("missing", "kept"), [("null", None), ("unchanged", "x")])
def test_a_table_of_changes(define, table, missing, kept):
    d = define(PLAIN, order="sequence")
    changes = {
        "id": [1, 1, 2, 2],
        "a": [None, "x", "x", None],
        "at": [day(2), day(1), day(1), day(3)],
        "lsn": [2, 1, 3, 4],
        "op": ["u", "c", "r", "d"],
    }
    result = d.upsert(table(changes), time_column="at", sequence_column="lsn", delete_column="op", missing=missing)
    assert (result.accepted, result.rejected) == (4, ())
    assert values(d.rows()) == [(1, kept, None)]
    assert [(v.valid_from, v.valid_to) for v in d.history(2)] == [(day(1), day(3))]
    with pytest.raises(ValueError, match="ordered by sequence"):
        d.delete([1])
    d.delete([1], sequence=2**64 - 1)
    assert d.get(1) is None


def test_a_time_column_that_the_dimension_has_is_also_a_value(define):
    d = define({"id": "int", "at": "timestamp"})
    d.upsert(pd.DataFrame({"id": [1], "at": [day(2)]}).set_index(["id", "at"]), time_column="at")
    assert (d.get(1).valid_from, d.get(1).values["at"]) == (day(2), day(2))


def test_tables_in_pieces(define):
    d = define(PLAIN)
    d.upsert(pd.read_csv(io.StringIO("id,a\n1,x\n2,y\n3,z\n"), chunksize=2))
    reader = pa.table({"id": [1, 2, 3], "b": ["p", "q", None]}).to_reader(2)
    assert len(d.upsert(reader).batches) == 1
    assert values(d.rows()) == [(1, "x", "p"), (2, "y", "q"), (3, "z", None)]
    assert d.upsert([]).recorded_at is None and d.upsert(pd.DataFrame([])).batches == ()


@pytest.mark.parametrize("table", TABLES)
def test_batches_share_a_tag_that_reverts_them(define, table):
    d = define(PLAIN)
    d.upsert([{"id": 0, "a": "old"}], time=day(1))
    result = d.upsert(table({"id": list(range(12_001)), "a": [str(n) for n in range(12_001)]}), time=day(2))
    assert (len(result.batches), result.accepted) == (3, 12_001)
    d.revert(result.tag)
    assert values(d.rows()) == [(0, "old", None)]
    assert values(d.rows(known_at=result.recorded_at)) == [(n, str(n), None) for n in range(12_001)]


def test_batches_end_at_a_size(define):
    d = define(PLAIN)
    result = d.upsert({"id": n, "a": "é" * (750 << 10)} for n in range(5))
    assert (len(result.batches), result.accepted) == (3, 5)


def test_rejects_have_the_callers_rows(define):
    d = define(PLAIN)
    rows = [{"id": n, "at": day(1)} for n in range(9)]
    rows[1]["id"], rows[3]["at"], rows[5]["at"], rows[6]["A"], rows[8] = None, "9000-01-01", None, "x", 8
    result = d.upsert(rows, time_column="at", skip_invalid=True, batch_size=2)
    assert [(r.row, r.column) for r in result.rejected] == [(1, "id"), (3, None), (5, "at"), (6, "A"), (8, None)]
    assert all(r.message.startswith(f"row {r.row}") for r in result.rejected)
    assert "max_future" in result.rejected[1].message and 'did you mean "a"' in result.rejected[3].message
    assert [v.values["id"] for v in d.rows()] == [0, 2, 4, 7] and result.accepted == 4


@pytest.mark.parametrize("bad", ["9000-01-01", "soon"], ids=["by the server", "by the client"])
def test_a_failure_says_what_was_written_and_the_call_can_be_repeated(define, bad):
    d = define(PLAIN)
    rows = [{"id": n, "at": bad if n == 5 else day(1)} for n in range(7)]
    with pytest.raises(ScdError, match=r"row 5.* 4 were written\. The tag is job") as caught:
        d.upsert(rows, time_column="at", batch_size=2, request_id="job")
    error = pickle.loads(pickle.dumps(caught.value))
    assert (error.reason, error.row, error.written.accepted, error.in_doubt) == ("invalid_change", 5, 4, False)
    assert len(list(d.rows())) == 4
    rows[5]["at"] = day(1)
    again = d.upsert(rows, time_column="at", batch_size=2, request_id="job")
    assert (again.batches[:2], again.accepted, again.duplicates) == (error.written.batches, 7, 0)
    with pytest.raises(ScdError, match=r"^request_id_reused"):
        d.upsert(rows[1:], time_column="at", batch_size=2, request_id="job")


def test_an_error_of_the_input_keeps_its_type(define):
    with pytest.raises(ZeroDivisionError) as caught:
        define(PLAIN).upsert(({"id": 6 // n} for n in (3, 2, 1, 0)), batch_size=2, tag="t")
    assert caught.value.__notes__ == ["Of the first 2 rows, 2 were written. The tag is t."]


def test_wrong_arguments_write_nothing(define):
    d = define({"id": "int", "a": ("string", 3)})
    for rows, arguments, message in [
        (pd.DataFrame({"id": [1], "A": ["x"]}), {"skip_invalid": True}, 'did you mean "a"'),
        (pd.DataFrame({"id": [1], "previous_a": ["x"]}), {}, "worked out from another"),
        (pd.DataFrame([[1, "x", "y"]], columns=["id", "a", "a"]), {}, "'a' twice"),
        (pl.DataFrame({"a": ["x"]}), {}, "no column 'id'"),
        (pa.table({"id": [1]}), {"delete_column": "gone"}, "no column 'gone'"),
        (pl.LazyFrame({"id": [1]}), {}, "collect"),
        ({"id": 1}, {}, "not one dict"),
        ([{"id": 1}], {"time": pd.NaT}, "time: "),
        ([{"id": 1}], {"time": day(1), "time_column": "at"}, "only one of"),
        ([{"id": 1}], {"sequence": -1}, "is no sequence"),
        ([{"id": 1}], {"missing": "skip"}, "missing must be"),
        ([{"id": 1}], {"missing": "unchanged", "replace": True}, "no column unchanged"),
        ([{"id": 1}], {"timezone": "Mars/Base"}, "not a zone's name"),
        ([{"id": 1}], {"batch_size": 0}, "batch_size"),
    ]:
        with pytest.raises((ValueError, TypeError), match=message):
            d.upsert(rows, **arguments)
    assert list(d.history()) == []


def test_delete(define):
    d = define({"id": "int", "region": "string"}, key=["region", "id"])
    d.upsert(({"id": n, "region": "eu"} for n in range(5)), time=day(1))
    result = d.delete([("eu", 0), {"id": 1, "region": "eu"}, "eu"], time=day(2), skip_invalid=True)
    assert (result.accepted, [r.row for r in result.rejected]) == (2, [2])
    d.delete(pl.DataFrame({"id": [2], "other": [0], "region": ["eu"]}))
    assert values(d.rows()) == [(3, "eu"), (4, "eu")]
    assert len(list(d.rows(as_of=day(1)))) == 5


def test_delete_a_column_of_keys(define):
    d = define({"id": "string"})
    d.upsert({"id": key} for key in "abcd")
    with pytest.raises(TypeError):
        d.delete("abcd")
    for keys in (pd.Series(["a"]), pl.Series(["b"]), pa.chunked_array([["c"]])):
        d.delete(keys)
    assert values(d.rows()) == [("d",)]


@pytest.mark.parametrize("table", TABLES)
def test_snapshot(define, table):
    d = define(PLAIN)
    d.snapshot(table({"id": [1, 2, 3], "a": ["x", "x", "x"]}), time=day(1))
    result = d.snapshot(table({"id": [1, 2, 4], "a": ["x", None, "x"]}), time=day(2))
    assert (result.accepted, result.inserted, result.updated, result.unchanged, result.deleted) == (3, 1, 1, 1, 1)
    assert values(d.rows()) == [(1, "x", None), (2, None, None), (4, "x", None)]
    d.revert(result.tag)
    assert [v.values["id"] for v in d.rows()] == [1, 2, 3]


def test_a_refused_snapshot_changes_nothing(define):
    d = define(PLAIN)
    d.snapshot([{"id": 1}])
    for rows, message in [
        ([], "^snapshot_needs_force"),
        ([{"id": 2}, {"id": 2}], "^invalid_change"),
        ([{"id": 2}, {"id": "x"}], "^invalid_change: row 1"),
        (({"id": n, "a": "x" * (1 << 20)} for n in range(70)), "^limit_exceeded: .*64 MiB.*scd load --snapshot"),
    ]:
        with pytest.raises(ScdError, match=message):
            d.snapshot(rows)
    assert values(d.history()) == [(1, None, None)]
    assert d.snapshot([], force=True).deleted == 1


def test_reads(server, define):
    d = define({"id": "int", "a": ("string", 6)}, hard_deletes="new_record")
    first = d.upsert([{"id": 1, "a": "x"}, {"id": 2, "a": "x"}], time=day(1))
    assert d.upsert([{"id": 1, "a": "y"}], time=day(3)).late == 0
    d.delete([1], time=day(5))
    assert d.get(1) is None and d.get(1, known_at=first.recorded_at).values["a"] == "x"
    version = d.get(1, as_of=day(2))
    assert version.values == {"id": 1, "a": "x", "current_a": "y"}
    assert (
        version.version_id
        == json.loads(server.send("GET", "/v1/dimensions/d/row?key=1&as_of=2025-01-02"))["version_id"]
    )
    assert [(v.valid_from, v.valid_to, v.deleted) for v in d.history(1, page_size=1)] == [
        (day(1), day(3), False),
        (day(3), day(5), False),
        (day(5), None, True),
    ]
    assert [v.valid_from for v in d.history(1, start=day(3), end=day(5))] == [day(3)]
    assert len(list(d.history(page_size=3))) == 4
    for wrong in (lambda: d.history(None), lambda: d.get((1, 2)), lambda: d.get(True), lambda: d.get(1, as_of=pd.NaT)):
        with pytest.raises(ValueError):
            wrong()


def test_a_kept_handle_follows_the_definition(define):
    d = define({"id": "int", "a": "date"})
    d.upsert({"id": n, "a": "2025-01-02"} for n in range(2))
    rows = d.rows(page_size=1)
    assert next(rows).values["a"] == day(2).date()
    define({"id": "int", "a": "timestamp"})
    assert d.get(0).values["a"] == day(2)
    with pytest.raises(ScdError, match=r"^dimension_changed"):
        next(rows)


def test_a_definition_keeps_its_descriptions_and_its_unknown_member(client, define):
    unknown = {"a": "Unknown", "price": 0.1, "extra": {"weight": 1.5, "code": "1.5"}}
    settings = {"version_ids": "integer", "new_columns": "add", "description": "Two\nlines", "unknown": unknown}
    definition = define({"id": "int", "a": "string", "price": "decimal(6,2)", "extra": "json"}, **settings).definition()
    assert {name: definition[name] for name in settings} == settings
    definition["columns"][1]["description"] = "The name"
    assert client.define(json.loads(json.dumps(definition))).definition() == definition


def test_the_open_version_is_not_current_while_it_is_scheduled(define):
    d = define(PLAIN)
    d.upsert([{"id": 1, "a": "today"}, {"id": 2, "a": "today"}], time=day(1))
    d.upsert([{"id": 1, "a": "later"}], time=datetime.now(UTC) + timedelta(hours=1))
    assert [(v.values["a"], v.valid_to is None, v.current) for v in d.history()] == [
        ("today", False, True),
        ("later", True, False),
        ("today", True, True),
    ]
