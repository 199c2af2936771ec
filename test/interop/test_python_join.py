"""The Python client's point-in-time join."""

import math
import random
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal

import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from scd_client import Client, ScdError

TABLES = [pd.DataFrame, pl.DataFrame, pa.table, pa.record_batch]
META = ["scd_version_id", "scd_valid_from", "scd_valid_to", "scd_matched"]
LAST = datetime.max.replace(tzinfo=UTC)
# Each type, an extreme value, and its type in pandas, Polars and Arrow.
COLUMNS = [
    ("string", "é", "string", pl.String, pa.string()),
    ("int", 2**63 - 1, "Int64", pl.Int64, pa.int64()),
    ("float", -math.inf, "Float64", pl.Float64, pa.float64()),
    ("decimal(38,2)", Decimal("9" * 36 + ".01"), "object", pl.Decimal(38, 2), pa.decimal128(38, 2)),
    ("bool", False, "boolean", pl.Boolean, pa.bool_()),
    ("date", date.min, "object", pl.Date, pa.date32()),
    ("timestamp", LAST, "datetime64[us, UTC]", pl.Datetime("us", "UTC"), pa.timestamp("us", "UTC")),
    ("json", [0.1, Decimal("0.12345678901234567891"), "x"], "object", pl.String, pa.json_()),
    ("bytes", b"\x00\xff", "object", pl.Binary, pa.binary()),
]


def day(n):
    return datetime(2025, 1, 1, tzinfo=UTC) + timedelta(days=n - 1)


def column(table, name):
    if isinstance(table, pd.DataFrame):
        return [None if value is pd.NA or value is pd.NaT else value for value in table[name].tolist()]
    return table[name].to_list() if isinstance(table, pl.DataFrame) else table[name].to_pylist()


@pytest.fixture
def d(define):
    d = define({"id": "int", "tier": "string"})
    d.upsert([{"id": 1, "tier": "a", "at": day(2)}, {"id": 1, "tier": "b", "at": day(4)}], time_column="at")
    return d


@pytest.mark.parametrize("table", TABLES)
def test_each_fact_at_its_time(d, table):
    just_before = day(4) - timedelta(microseconds=1)
    facts = table({"id": [1, 1, 1, 2, None, 1, 1], "at": [day(4), just_before, day(1), day(4), day(4), None, day(4)]})
    joined = d.join(facts, time_column="at", batch_size=3)
    assert type(joined) is type(facts) and facts.shape == (7, 2)
    assert column(joined, "tier") == ["b", "a", None, None, None, None, "b"]
    assert column(joined, "scd_matched") == [True, True, False, False, False, False, True]
    assert column(joined, "scd_valid_to") == [None, day(4), None, None, None, None, None]
    assert column(d.join(facts, as_of=day(3)), "tier") == ["a", "a", "a", None, None, "a", "a"]
    assert column(d.join(facts, current=True), "tier") == ["b", "b", "b", None, None, "b", "b"]


@pytest.mark.parametrize("table", TABLES)
def test_types_come_from_the_definition(define, table):
    d = define({"id": "int", **{c[0]: c[0] for c in COLUMNS}})
    row = {"id": 1, **{c[0]: c[1] for c in COLUMNS}}
    d.upsert([row])
    for ids in ([], [2], [2, 1, 2]):
        joined = d.join(table({"id": ids}), current=True, batch_size=2)
        for name, value, in_pandas, in_polars, in_arrow in COLUMNS:
            if table is pd.DataFrame:
                assert str(joined[name].dtype) == in_pandas
            else:
                assert joined.schema[name] == in_polars if table is pl.DataFrame else joined[name].type == in_arrow
                value = '[0.1,0.12345678901234567891,"x"]' if name == "json" else value
            assert column(joined, name) == [value if n == 1 else None for n in ids]
    # What a join gives can be written again, and means the same.
    again = d.join(table({"id": [1]}), current=True)
    d.upsert(again[list(row)] if table is pd.DataFrame else again.select(list(row)), replace=True)
    assert [version.values for version in d.history()] == [row]


@pytest.mark.parametrize("table", TABLES)
def test_nan_is_not_null_and_the_first_year_fits(define, table):
    d = define({"id": "int", "x": "float"})
    first = datetime.min.replace(tzinfo=UTC)
    d.upsert([{"id": 1, "x": math.nan}, {"id": 2, "x": None}], time=first)
    joined = d.join(table({"id": [1, 2]}), as_of=first, batch_size=1)
    assert repr(column(joined, "x")) == "[nan, None]"
    assert column(joined, "scd_valid_from") == [first, first]


def test_pandas_keeps_its_index_and_columns(d):
    index = pd.MultiIndex.from_arrays([[2, 1, 1], [day(5), day(3), day(3)]], names=["id", "at"])
    facts = pd.DataFrame({0: pd.Categorical(["x", "y", "x"]), "n": [1, 2, 3]}, index=index).rename_axis(columns="what")
    facts.attrs["source"] = "till"
    before = facts.copy()
    joined = d.join(facts, time_column="at")
    pd.testing.assert_frame_equal(facts, before)
    pd.testing.assert_frame_equal(joined.iloc[:, :2], before)
    assert column(joined, "tier") == [None, "a", "a"] and joined.attrs == facts.attrs
    assert len(joined[~joined["scd_matched"]]) == 1


def test_names(d):
    facts = pl.DataFrame({"id": [9], "buyer": [1], "Tier": ["own"]})
    joined = d.join(facts, key="buyer", current=True)
    assert joined.columns == ["id", "buyer", "Tier", "d_tier", *META] and joined["d_tier"][0] == "b"
    assert d.join(facts, current=True, columns="id", prefix="p_").columns[3:] == [f"p_{name}" for name in ["id", *META]]
    for table, arguments, message in [
        (joined, {"current": True}, "give another prefix"),
        (facts, {}, "give one of"),
        (facts, {"current": True, "as_of": day(1)}, "give one of"),
        (facts, {"time_column": "at"}, "no column 'at'"),
        (facts, {"current": True, "key": ["id", "buyer"]}, "each part of the key"),
        (facts, {"current": True, "columns": ["price"]}, "no such column"),
        ([{"id": 1}], {"current": True}, "not a list"),
    ]:
        with pytest.raises((ValueError, TypeError), match=message):
            d.join(table, **arguments)


def test_known_at(d):
    before, after = d.upsert([{"id": 2}]).recorded_at, d.upsert([{"id": 1, "tier": "late"}], time=day(3)).recorded_at
    facts = pa.table({"id": [1, 1, 1], "seen": [before, after, None]})
    assert column(d.join(facts, as_of=day(3), known_at_column="seen"), "tier") == ["a", "late", None]
    assert column(d.join(facts, as_of=day(3), known_at=before), "tier") == ["a", "a", "a"]


def test_facts_that_cannot_be_read(d):
    facts = pl.DataFrame(
        {"id": ["1", "1", "x", "1"], "at": ["2025-01-03", "2025-01-04T00:30:00", "2025-01-03", "soon"]}
    )
    with pytest.raises(ScdError, match=r'row 1, column "at".*no time zone') as caught:
        d.join(facts, time_column="at", batch_size=1)
    assert caught.value.row == 1
    assert column(d.join(facts, time_column="at", timezone="Europe/Berlin", skip_invalid=True), "tier") == [
        "a",
        "a",
        None,
        None,
    ]


def test_the_servers_refusal_names_the_fact(define):
    d = define({"id": "int"}, retain="1d")
    now = d.upsert([{"id": 1}]).recorded_at
    with pytest.raises(ScdError, match=r"^behind_horizon: row 3:"):
        d.join(pa.table({"id": [None, 1, 1, 1], "at": [now, now, now, now - timedelta(days=2)]}), time_column="at")


def test_an_answer_that_is_too_large_is_asked_for_in_halves(serve):
    server = serve("serve", "--memory", "256MiB")
    with Client(f"http://{server.http}") as client:
        d = client.define(
            {"name": "d", "key": ["id"], "columns": [{"name": name, "type": "string"} for name in ("id", "wide")]}
        )
        d.upsert([{"id": "k", "wide": "x" * (1 << 20)}], time=day(1))
        joined = d.join(pa.table({"id": ["k"] * 70, "at": [day(n) for n in range(70)]}), time_column="at", columns=[])
    assert column(joined, "scd_matched") == [False] + [True] * 69


def test_agrees_with_enrich(server, define, tmp_path):
    d = define(
        {"id": "int", "region": "string", "tier": ("string", 6), "price": ("decimal(8,2)", 3)}, key=["region", "id"]
    )
    rng = random.Random(1)

    def some():
        return {"id": rng.randrange(40), "region": rng.choice(["eu", "us"]), "at": day(rng.randrange(60))}

    changes = [
        {**some(), "tier": rng.choice("abc"), "price": Decimal(rng.randrange(999)) / 100, "gone": rng.random() < 0.2}
        for _ in range(600)
    ]
    d.upsert(changes, time_column="at", delete_column="gone")
    facts = pa.Table.from_pylist(
        [{**some(), "tier": "own", **({"id": None} if n % 50 == 1 else {})} for n in range(6000)]
    )
    facts = facts.rename_columns(["buyer", "market", "at", "tier"])
    pq.write_table(facts, tmp_path / "facts.parquet")
    server.ok(
        "enrich",
        "d",
        tmp_path / "facts.parquet",
        "--time-column",
        "at",
        "--key",
        "market,buyer",
        "-o",
        tmp_path / "out.parquet",
    )
    expected, joined = pq.read_table(tmp_path / "out.parquet"), d.join(facts, time_column="at", key=["market", "buyer"])
    assert (joined.schema.names, joined.schema.types) == (expected.schema.names, expected.schema.types)
    assert joined.to_pylist() == expected.to_pylist()
    assert set(column(joined, "scd_matched")) == {True, False}


@pytest.mark.parametrize("ids", ["hash", "integer"])
def test_ids_and_the_unknown_member_are_those_of_enrich(server, define, tmp_path, ids):
    columns = {"id": "int", "a": ("string", 3), "b": ("decimal(38,2)", 6), "c": "date", "j": "json", "n": "int"}
    unknown = {"a": "?", "b": Decimal("9" * 30 + ".5"), "c": "0001-01-01", "j": [1.5]}
    d = define(columns, version_ids=ids, unknown=unknown)
    d.upsert([{"id": 1, "a": "x", "n": 7}], time=day(1))
    facts = pa.table({"id": [1, 2, None], "sale": [1, 2, 3]})
    pq.write_table(facts, tmp_path / "facts.parquet")
    server.ok("enrich", "d", str(tmp_path / "facts.parquet"), "--current", "-o", str(tmp_path / "enriched.parquet"))
    assert d.join(facts, current=True).to_pylist() == pq.read_table(tmp_path / "enriched.parquet").to_pylist()
    joined = d.join(facts.to_pandas(), current=True)
    assert joined.merge(d.history().to_pandas(), on="scd_version_id")["sale"].tolist() == [1]


def test_a_joined_json_string_can_be_written_back(define):
    d = define({"id": "int", "j": "json"})
    d.upsert([{"id": 1, "j": "[1]"}])
    written = d.upsert(d.join(pd.DataFrame({"id": [1]}), current=True)[["id", "j"]])
    assert list(d.affected(written.tag)) == []
