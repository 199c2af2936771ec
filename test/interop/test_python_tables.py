"""The Python client's reads as tables, its SQL, and what it does with a table that is written back or proposed."""

import math
import random
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from uuid import UUID

import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from scd_client import Client, ScdError, propose

from test_python_join import COLUMNS, column, day

pytestmark = pytest.mark.filterwarnings("error")

LIBRARIES = ["pandas", "polars", "arrow"]
META = ["scd_version_id", "scd_valid_from", "scd_valid_to", "scd_updated_at", "scd_is_current", "scd_is_deleted"]
TYPES = {"id": "int", **{kind: kind for kind, *_ in COLUMNS}}
OTHERS = {
    "string": "",
    "int": -(2**63),
    "float": math.nan,
    "decimal(38,2)": Decimal("-0.01"),
    "bool": True,
    "date": date.max,
    "timestamp": datetime.min.replace(tzinfo=UTC),
    "json": "[1]",
    "bytes": b"",
}
ROWS = [
    {"id": 1, **{kind: value for kind, value, *_ in COLUMNS}},
    {"id": 2, **OTHERS},
    {"id": 3, **dict.fromkeys(OTHERS)},
]


def table(rows, library):
    return getattr(rows, f"to_{library}")()


def names(table):
    return table.column_names if isinstance(table, pa.Table) else list(table.columns)


def dtype(table, name):
    return table[name].type if isinstance(table, pa.Table) else table[name].dtype


def test_tables_have_exact_types_and_can_be_written_back(client, define):
    d = define(TYPES)
    d.upsert(ROWS, time=day(2))
    assert repr([{name: row[name] for name in TYPES} for row in client.sql("FROM d ORDER BY id")]) == repr(ROWS)
    for i, library in enumerate(LIBRARIES):
        full = [d.rows(), d.history(), client.sql("FROM d ORDER BY id")]
        empty = [d.rows(as_of=day(1)), d.history(9), client.sql("FROM d WHERE false")]
        for rows in full + empty:
            found = table(rows, library)
            for kind, _, *dtypes in COLUMNS:
                assert dtype(found, kind) == dtypes[i], (library, kind)
                expected = [row[kind] for row in ROWS]
                if kind == "json" and library != "pandas":
                    expected = ['[0.1,0.12345678901234567891,"x"]', '"[1]"', None]
                values = column(found, kind)
                if kind == "timestamp" and library == "pandas":
                    values = [value and value.to_pydatetime() for value in values]
                if kind == "timestamp":  # each library has its own UTC
                    assert values == (expected if rows in full else [])
                else:
                    assert repr(values) == repr(expected if rows in full else []), (library, kind)
        copy = client.define({**d.definition(), "name": library})
        copy.upsert(table(d.rows(), library), time_column="scd_valid_from")
        assert repr(list(copy.history())) == repr(list(d.history()))


def test_a_table_is_what_scd_export_writes(server, define, tmp_path):
    d = define({"id": "int", "a": ("string", 3), "n": "decimal(5,1)"}, hard_deletes="new_record", version_ids="integer")
    first = d.upsert(({"id": n, "a": "x", "n": n} for n in range(2500)), time=day(1))
    d.upsert(({"id": n, "a": "y", "n": -n} for n in range(0, 2500, 2)), time=day(3))
    d.delete(range(0, 2500, 5), time=day(5))
    for rows, flags in [
        (d.rows(), []),
        (d.rows(as_of=day(2)), ["--as-of", "2025-01-02"]),
        (d.rows(known_at=first.recorded_at), ["--known-at", first.recorded_at.isoformat()]),
        (d.history(), ["--history"]),
    ]:
        server.ok("export", "d", "--output", str(tmp_path / "d.parquet"), *flags)
        assert rows.to_arrow().equals(pq.read_table(tmp_path / "d.parquet"))
        assert rows.to_polars()["scd_version_id"].to_list() == [int(version.version_id) for version in rows]
    span = d.history(10, start=day(3), end=day(5)).to_pandas()
    assert (names(span), span["n"].tolist()) == (["id", "a", "previous_a", "n", *META], [-10])
    with pytest.raises(ScdError, match=r"^invalid_request"):
        d.history(start=day(2), end=day(1)).to_arrow()


def test_a_dataframe_that_was_read_can_be_edited(define):
    d = define(TYPES)
    d.upsert(ROWS)
    frame = d.rows().to_pandas()
    for name in frame:
        frame.at[2, name] = frame.at[0, name]
    assert column(frame, "float")[2] == -math.inf


def test_sql(client, define):
    d = define({"id": "int", "a": "string", "b": "bytes", "t": "timestamp", "born": "date", "f": "float"})
    row = {"id": 2**53 + 1, "a": "'; --", "b": b"\x00\xff", "t": day(9), "born": date(2000, 1, 2), "f": 0.1 + 0.2}
    first = d.upsert([row], time=day(2))
    d.upsert([{"id": 1, "a": str(UUID(int=1))}], time=day(4))
    statement = "SELECT id FROM d WHERE " + " AND ".join(f"{name} = ?" for name in row)
    assert list(client.sql(statement, row.values())) == [{"id": row["id"]}]
    assert list(client.sql("SELECT id FROM d WHERE a = $1", [UUID(int=1)])) == [{"id": 1}]
    assert next(client.sql("SELECT unnest($1::JSON::BIGINT[]) AS n", [[7]])) == {"n": 7}
    for when in ({"as_of": day(3)}, {"known_at": first.recorded_at}):
        assert client.sql("SELECT count(*) AS n FROM d", **when).to_polars().item() == 1
    repeats = "SELECT 1 AS id, 2 AS ID, 3 AS id_1, 4 AS id"
    for found in (list(next(client.sql(repeats))), *(names(table(client.sql(repeats), lib)) for lib in LIBRARIES)):
        assert found == ["id", "ID_2", "id_1", "id_3"]
    for params, message in [
        ("ab", "must be a list"),
        ({"a": 1}, "must be a list"),
        (pd.DataFrame({"a": [1]}), "must be a list"),
        ([datetime.min], r"\$1.*no time zone"),
    ]:
        with pytest.raises((TypeError, ValueError), match=message):
            client.sql("SELECT $1", params)
    with pytest.raises(ScdError) as caught:
        client.sql("SELECT nope").to_arrow()
    assert caught.value.position == 8
    with pytest.raises(ScdError, match="needs a cast") as caught:
        list(client.sql("FROM d WHERE a IN $1", [["x"]]))
    assert caught.value.position == 19
    late = "SELECT if(range < 1e6, 1, error('late')) FROM range(2000000)"
    for statement, message in [("SELECT nope", "nope"), (late, "late")]:
        for read in (list, lambda rows: rows.to_polars()):
            with pytest.raises(ScdError, match=f"^invalid_query.*{message}") as caught:
                read(client.sql(statement))
            assert not caught.value.in_doubt


def test_a_query_that_times_out_is_not_run_again(serve, monkeypatch):
    monkeypatch.setattr("scd_client._http._jitter", None)  # which only a retry uses
    url = f"http://{serve('serve', '--query-timeout', '1s').http}"
    with Client(url, retries=1) as client, pytest.raises(ScdError, match=r"^query_timeout"):
        client.sql("SELECT sum(range) FROM range(1000000000000)").to_arrow()


def test_what_was_read_can_be_written_back(define):
    columns = {"id": "int", "a": ("string", 3), "b": ("string", 6), "previous_b": "string", "scd_note": "string"}
    d = define(columns, hard_deletes="new_record")
    d.upsert([{"id": 1, "a": "x", "b": "x", "previous_b": "real", "scd_note": "real"}], time=day(1))
    reads = [lambda: [d.get(1).values], d.rows, lambda: d.rows().to_polars().to_dicts()]
    for read in reads + [lambda library=library: table(d.rows(), library) for library in LIBRARIES]:
        rows = read()
        rows = list(rows) if read == d.rows else rows
        d.upsert([{"id": 1, "previous_b": None, "scd_note": None}])
        assert d.upsert(rows).accepted == d.snapshot(rows).unchanged == 1
        assert (d.get(1).values["previous_b"], d.get(1).values["scd_note"]) == ("real", "real")
    for name in ("current_a", "previous_id", "scd_other"):
        with pytest.raises(ScdError, match="no such column"):
            d.upsert([{**d.get(1).values, name: "x"}])
        with pytest.raises(ValueError, match="no such column"):
            d.upsert(d.rows().to_pandas().assign(**{name: "x"}))
    with pytest.raises(ScdError, match="worked out from another"):
        d.upsert([{"id": 1, "current_b": "meant for b"}])

    since = d.delete([1]).recorded_at
    for deleted in (d.history(1, start=since), d.history(1, start=since).to_arrow()):
        with pytest.raises(ScdError, match="would bring its row back"):
            d.upsert(deleted)
    d.upsert(d.history().to_pandas(), time_column="scd_valid_from", delete_column="scd_is_deleted")
    assert d.get(1) is None


def test_a_table_gives_what_its_rows_give_one_by_one(client):
    """A column of plain cells takes a quicker way than a dict does. Each is written beside cells at the edge of it."""
    edges = {
        "int": [[7, 2**63 - 1, 2**63, -(2**63) - 1], [7.0, 2.0**53 - 1, 2.0**53, 1.5, math.inf, 1e15]],
        "float": [[0.1, 1e300, -0.0, math.inf]],
        "string": [["%s", '\n"', "\ud800"]],
        "decimal(4,2)": [
            ["1", "99.99", "100", "-0.001", "01.5", "1.", "1\n", "\u0661", "1e1", ""],
            [Decimal(text) for text in ("1.5", "-99.99", "100", "1.500", "1E+1", "Infinity")],
            [1.5, 0.1 + 0.2, 100.0, 1e-7, math.inf],
        ],
        "decimal(2,2)": [["0.5", "1.5", "-0.99"]],
        "decimal(20,2)": [[1.5, 9e13 + 0.01, 9e14]],
        "decimal(3,0)": [[7.0, 7.5], ["7", "7.0", "1000"]],
        "date": [[date.min, date.max], [datetime(2025, 1, 1), datetime(2025, 1, 1, 1), day(1)]],
        "timestamp": [[day(1), day(1) + timedelta(microseconds=1), datetime.min], [datetime(2025, 1, 1), day(1)]],
    }
    definition = {"key": ["id"], "columns": [{"name": k, "type": k.replace("id", "int")} for k in ("id", *edges)]}
    by_row, by_column = (client.define({**definition, "name": name}) for name in ("by_row", "by_column"))
    pairs = [(kind, [cells[0], None, cell]) for kind, lists in edges.items() for cells in lists for cell in cells]
    for timezone in (None, "UTC", "Asia/Tokyo"):
        tables = [
            pd.DataFrame({"id": range(3 * n, 3 * n + 3), kind: pd.Series(cells, dtype=object)})
            for n, (kind, cells) in enumerate(pairs)
        ]
        rows = [{"id": 3 * n + i, kind: cell} for n, (kind, cells) in enumerate(pairs) for i, cell in enumerate(cells)]
        settings = {"time": day(1), "skip_invalid": True, "timezone": timezone}
        assert by_column.upsert(tables, **settings).rejected == by_row.upsert(rows, **settings).rejected != ()
        assert list(by_column.rows()) == list(by_row.rows())


def test_a_long_table_keeps_its_order_and_its_row_numbers(define):
    d, seeded = define({"id": "int", "100%": "int"}), random.Random(1)
    rows = [{"id": seeded.randrange(50), "100%": seeded.choice([n, None]), "gone": n % 97 == 0} for n in range(11_000)]
    rows[10_500]["id"] = None
    result = d.upsert(pl.DataFrame(rows), delete_column="gone", missing="unchanged", skip_invalid=True)
    assert [reject.row for reject in result.rejected] == [10_500]
    expected = {}
    for row in rows[:10_500] + rows[10_501:]:
        before = expected.pop(row["id"], None)
        if not row["gone"]:
            expected[row["id"]] = before if row["100%"] is None else row["100%"]
    assert dict(version.values.values() for version in d.rows()) == expected


def test_a_proposal_holds_its_table(client, define):
    d = define(TYPES)
    d.upsert(ROWS[::2])
    for library in LIBRARIES:
        source = table(d.rows(), library)
        definition = propose(source, library)
        expected = {**TYPES, "json": "string"} if library == "polars" else TYPES  # Polars has JSON as text
        assert (definition["key"], {c["name"]: c["type"] for c in definition["columns"]}) == (["id"], expected)
        assert client.define(definition).upsert(source).accepted == 2


def test_a_proposal_from_cells():
    frame = pd.DataFrame(
        {
            "zip": ["07879", "1"],
            "price": [Decimal("1.50"), 3],
            "huge": [2**64, 1],
            "tier": pd.Categorical(["a", None]),
            "mixed": [{"a": 1}, "x"],
            "empty": [None, None],
            "at": pd.to_datetime(["2025-01-01", None]),
        },
        index=pd.Index([1, 2], name="n"),
    )
    definition = propose(frame, "d", ignore="at")
    assert definition["key"] == ["n"]
    types = ["int", "string", "decimal(38,9)", "decimal(38,9)", "string", "json", "string"]
    assert [c["type"] for c in definition["columns"]] == types
    unsigned = pa.table({"id": pa.array([1, 2], pa.uint64()), "hash": pa.array([2**63, None], pa.uint64())})
    assert [c["type"] for c in propose(unsigned, "d")["columns"]] == ["int", "decimal(38,9)"]
    assert propose(pl.DataFrame({"paid": [1], "customerId": [1]}), "d")["key"] == ["customerId"]
    for columns, settings, message in [
        ({"id": [1, 1], "sku": ["a", "b"]}, {}, "gap or a repeat"),
        ({"name": ["a"]}, {}, "name the key"),
        ({"id": [1.5]}, {}, "of type float"),
        ({"id": [1]}, {"key": ["id", "other"]}, "no column 'other'"),
        ({"id": [1]}, {"ignore": "other"}, "no column 'other'"),
        ({"id": [1, "a"]}, {}, "mixes int and string"),
        ({"id": [1], "wait": [timedelta(1)]}, {}, "'wait'.*no type"),
    ]:
        with pytest.raises(ValueError, match=message):
            propose(pd.DataFrame(columns), "d", **settings)


def test_new_columns(define):
    d = define({"id": "int", "a": "string"})
    frame = pl.DataFrame(
        {"id": [1], "zip": ["2025-01-01"], "blob": [b"x"], "nothing": pl.Series([None], dtype=pl.Float64)}
    )
    with pytest.raises(ValueError, match="no such column"):
        d.upsert(frame)
    assert d.upsert(frame, add_columns=True, dry_run=True).preview[0].after[0].values["blob"] == b"x"
    assert len(d.definition()["columns"]) == 2
    first = d.upsert(frame, add_columns=True, request_id="job")
    assert d.upsert(frame, add_columns=True, request_id="job").batches == first.batches
    assert d.get(1).values == {"id": 1, "a": None, "zip": "2025-01-01", "blob": b"x"}
    d = define({"id": "int", "a": "string"}, new_columns="add")
    d.snapshot([{"id": 1, "price": None}, {"id": 2, "price": Decimal("1.5")}])
    assert d.definition()["columns"][2]["type"] == "decimal(38,9)" and d.get(2).values["price"] == Decimal("1.5")
    with pytest.raises(ScdError, match='did you mean "a"'):
        d.upsert([{"id": 1, "A": "x"}])
