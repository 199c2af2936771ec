"""Iceberg tables in PyIceberg, DuckDB and Spark, and through SeaweedFS. `run --iceberg` runs this file."""

import csv
import io
import json
import math
import os
import random
import re
import tarfile
import time
import uuid
from datetime import UTC, date, datetime
from decimal import Decimal
from pathlib import Path

import fastavro
import pyarrow.parquet as pq
import pytest

from iceberg_readers import OPERATORS, DuckDB, PyIceberg, Spark
from lake import S3_KEY, S3_SECRET, TABLES, Lake, assert_same
from seaweedfs import seaweedfs

everywhere = pytest.mark.parametrize("place", ["folder", "s3", "rest"])


@pytest.fixture(scope="session")
def spark(tmp_path_factory):
    spark = Spark(tmp_path_factory.mktemp("spark"))
    yield spark
    spark.session.stop()


@pytest.fixture(scope="session")
def object_store(tmp_path_factory):
    with seaweedfs(tmp_path_factory.mktemp("seaweedfs")) as urls:
        yield urls


@pytest.fixture(params=[2, 3], ids=["v2", "v3"])
def version(request):
    return request.param


@pytest.fixture
def place():
    return "folder"


@pytest.fixture
def readers(request, place):
    return [PyIceberg(), DuckDB(), *([request.getfixturevalue("spark")] if place == "folder" else [])]


@pytest.fixture
def new_lake(request, serve, tmp_path, version, place):
    settings = {"format_version": version}
    if place != "folder":
        s3, catalog = request.getfixturevalue("object_store")
        (tmp_path / "secret").write_text(S3_SECRET)
        keys = {"access_key_id": S3_KEY, "secret_access_key_file": "secret"}
        settings["s3"] = {"endpoint": s3, "region": "us-east-1", **keys}
        settings |= {"warehouse": "s3://lake/tables", "namespace": f"n{uuid.uuid4().hex}"}
    if place == "rest":
        settings |= {"warehouse": "s3://warehouse", "catalog": {"rest": catalog}}
    return lambda **more: Lake(serve, tmp_path, **(settings | more))


@pytest.fixture
def lake(new_lake):
    return new_lake()


def assert_read(readers, lake, expected=None, snapshot=None):
    for table, rows in (expected or lake.expected()).items():
        for reader in readers:
            assert_same(reader.read(lake, table, snapshot).to_pylist(), rows, f"{table} in {type(reader).__name__}")


def last_sync(lake):
    return int(lake.table("d").properties["scd.snapshot-id"])


def wait_for_a_sync(lake, after):
    deadline = time.monotonic() + 60
    while last_sync(lake) == after:
        assert time.monotonic() < deadline, "no sync has come by itself"
        time.sleep(0.02)


def data_files(lake):
    return {task.file.file_path for table in TABLES for task in lake.table(table).scan().plan_files()}


def fill(lake, syncs=3):
    """Leaves several data files, with rows deleted from them."""
    lake.define({"id": "int", "name": "string"})
    lake.d.upsert([{"id": n, "name": f"first {n}"} for n in range(500)])
    lake.sync()
    for n in range(syncs):
        change(lake, n)


def change(lake, n):
    """Updates, adds and deletes keys, and returns the action of the sync."""
    lake.d.upsert([{"id": key, "name": f"change {n}"} for key in [0, 100 + n, 1000 + n]])
    lake.d.delete([200 + n])
    return lake.sync()


@pytest.fixture(scope="session")
def lists(public):
    """The S&P 500 lists by their time, without the cells that have no header."""
    lists = {}
    with tarfile.open(public / "sp500.tar.xz") as archive:
        for member in filter(tarfile.TarInfo.isfile, archive):
            at = datetime.strptime(Path(member.name).name, "%Y-%m-%dT%H%M%SZ.csv").replace(tzinfo=UTC)
            rows = csv.DictReader(io.TextIOWrapper(archive.extractfile(member), "utf-8"))
            lists[at] = [{name: cell or None for name, cell in row.items() if name} for row in rows]
    return lists


@everywhere
def test_real_lists_through_kills(lists, new_lake, readers, version):
    lake, seeded = new_lake(target_lag="20ms"), random.Random(version)
    lake.define(dict.fromkeys(["Symbol", *(name for rows in lists.values() for name in rows[0])], "string"))
    lake.sync()
    kills, snapshot = {first + seeded.randrange(8, 15) for first in range(0, 180, 15)}, last_sync(lake)
    for n, at in enumerate(seeded.sample(sorted(lists), len(lists))):
        if n in kills:
            wait_for_a_sync(lake, after=snapshot)
        lake.d.snapshot(lists[at], time=at, force=True)
        if n in kills:
            time.sleep(seeded.uniform(0, 0.1))  # to any point of a sync
            lake.kill()
            snapshot = last_sync(lake)
            current, history = (PyIceberg().read(lake, table, snapshot) for table in TABLES)
            flagged = history.filter(history["scd_is_current"]).select(current.column_names)
            assert_same(current.to_pylist(), flagged.to_pylist(), "the two tables after a kill")
            lake.start()

    lake.sync()
    expected = lake.expected()
    assert (len(lists), len(expected["d"]), len(expected["d_history"])) == (189, len(lists[max(lists)]), 4337)
    assert_read(readers, lake, expected)
    lake.assert_clean()


def flatten(value):
    """Returns every text, number and byte string in a decoded value, as Iceberg's bounds encode them."""
    match value:
        case dict():
            return flatten(list(value.values()))
        case list():
            return b"\n".join(map(flatten, value))
        case bytes():
            return value
        case int():
            return value.to_bytes(8, "little", signed=True)
    return str(value).encode()


def holding(lake, *values):
    """Returns the files that hold one of the values, in their bytes or once they are decoded."""
    found = []
    for path, content in lake.files().items():
        if content.startswith(b"PAR1"):
            content += flatten(pq.ParquetFile(io.BytesIO(content)).read().to_pylist())
        elif content.startswith(b"Obj\x01"):
            content += flatten(list(fastavro.reader(io.BytesIO(content))))
        if any(flatten(value) in content for value in values):
            found.append(path)
    return found


@everywhere
def test_an_erased_key_is_in_no_file(lake, readers, place):
    # The texts are shorter than a truncated bound.
    erased = {"!least-key": -987654321987654321, "~greatest-key": 987654321987654321}
    erased |= {"key 250 between": 123456789123456789, "key 251 deleted": 234567891234567891}
    lake.define({"id": "string", "n": "int"})
    lake.d.upsert([{"id": f"key {n}", "n": n} for n in range(500)] + [{"id": k, "n": n} for k, n in erased.items()])
    lake.sync()
    lake.d.upsert([{"id": "~greatest-key", "n": 1}, {"id": "key 1", "n": 0}])
    lake.d.delete(["key 251 deleted"])  # The row stays in its data file, behind a delete file.
    lake.sync()
    lake.d.upsert([{"id": "key 2", "n": 0}])
    lake.sync()
    for bound in ["!least-key", "~greatest-key", erased["!least-key"], erased["~greatest-key"]]:
        assert {Path(path).suffix for path in holding(lake, bound)} >= {".parquet", ".avro"}

    for key, n in erased.items():
        traces = [key, n, *(version.version_id for version in lake.d.history(key))]
        assert all(holding(lake, trace) for trace in traces)
        lake.server.ok("erase", "d", key)
        if place != "folder":
            lake.sync()
        assert holding(lake, *traces) == []
    assert_read(readers, lake)
    lake.assert_clean()


def test_an_erasure_expires_a_tag_that_expiry_keeps(new_lake, readers, spark):
    lake = new_lake(keep_snapshots=2)
    fill(lake)
    tagged, expected = last_sync(lake), lake.expected()
    for table in TABLES:
        spark.sql(lake, f"ALTER TABLE scd.{table} CREATE TAG audit")
    for n in range(3, 8):
        change(lake, n)
    lake.server.ok("sync", "--full")
    assert len(lake.table("d").snapshots()) <= 3
    assert_read(readers, lake, expected, tagged)

    assert holding(lake, "first 499")
    lake.server.ok("erase", "d", "499")
    assert holding(lake, "first 499") == []
    assert [list(lake.table(table).refs()) for table in TABLES] == [["main"], ["main"]]
    assert_read(readers, lake)


NINES = Decimal("9" * 36 + ".99")
# A column's type, its type in Iceberg, and its values. Each least or greatest value is a bound in a manifest.
COLUMNS = {
    "int": ("int", "long", [-(2**63), 2**63 - 1]),
    "bool": ("bool", "boolean", [False, True]),
    "float": ("float", "double", [-math.inf, math.inf, 1.7976931348623157e308]),
    "tiny": ("float", "double", [-5e-324, 5e-324]),
    "some_nan": ("float", "double", [math.nan, -1.5, 0.0]),
    "only_nan": ("float", "double", [math.nan]),
    "only_null": ("string", "string", []),
    "decimal_3": ("decimal(3,2)", "decimal(3, 2)", [Decimal("-1.29"), Decimal("1.28")]),
    "decimal_18": ("decimal(18,0)", "decimal(18, 0)", [Decimal(1 - 10**18), Decimal(-128)]),
    "decimal_20": ("decimal(20,20)", "decimal(20, 20)", [Decimal("-0." + "9" * 20), Decimal("-1e-20")]),
    "decimal_38": ("decimal(38,2)", "decimal(38, 2)", [NINES.copy_negate(), NINES, Decimal(0)]),
    "date": ("date", "date", [date.min, date.max, date(1582, 10, 10)]),
    "timestamp": ("timestamp", "timestamptz", [t.replace(tzinfo=UTC) for t in [datetime.min, datetime.max]]),
    "string": ("string", "string", ["", "é\0😀"]),
    "long_text": ("string", "string", ["a" * 5000, "z" * 5000]),
    "wide_text": ("string", "string", ["x" + "é" * 99, "y" + "😀" * 99]),
    "utf8_order": ("string", "string", ["\uffff", "😀"]),
    # Rounding these up gives a longer character, a surrogate, and no character.
    "last_ascii": ("string", "string", ["\x7f" * 99]),
    "before_surrogates": ("string", "string", ["\ud7ff" * 99]),
    "last_character": ("string", "string", ["\U0010ffff" * 99]),
    "bytes": ("bytes", "binary", [b"", b"\x00\xff", b"\xff" * 99]),
    "json": ("json", "string", [{"a": [None], "b": 1.5}, "é"]),
}


def fill_with_extremes(lake):
    lake.define({"id": "int"} | {name: kind for name, (kind, _, _) in COLUMNS.items()})
    cells = {name: dict(enumerate(values)) for name, (_, _, values) in COLUMNS.items()}
    lake.d.upsert([{"id": n} | {name: cells[name].get(n) for name in COLUMNS} for n in range(5)])
    lake.sync()


def test_every_type_at_its_extremes(lake, readers):
    fill_with_extremes(lake)
    types = [str(field.field_type) for field in lake.table("d_history").schema().fields]
    added = ["string", "timestamptz", "timestamptz", "timestamptz", "boolean", "boolean"]
    assert types == ["long", *(kind for _, kind, _ in COLUMNS.values()), *added]
    assert_read(readers, lake)
    lake.assert_clean()


def test_bounds_prune_no_file_that_has_a_match(lake, readers):
    fill_with_extremes(lake)
    rows = lake.expected()["d"]
    for column in COLUMNS:
        # The engines differ on where NaN sorts, so no range reaches beyond the greatest number.
        ordered = sorted(row[column] for row in rows if row[column] is not None and row[column] == row[column])
        cases = {("=", None): [row for row in rows if row[column] is None]}
        if nans := [row for row in rows if row[column] != row[column]]:
            cases["=", math.nan] = nans
        for op, value in zip(["<=", "=" if nans else ">="], ordered[:1] + ordered[-1:], strict=False):
            cases[op, value] = [row for row in rows if row[column] is not None and OPERATORS[op](row[column], value)]
        for (op, value), want in cases.items():
            for reader in readers:
                got = reader.read(lake, "d", where=(column, op, value))["id"].to_pylist()
                assert sorted(got) == [row["id"] for row in want], (type(reader).__name__, column, op, value)

    beyond = [("tiny", ">=", 1e-323), ("decimal_18", ">=", Decimal(-127)), ("long_text", ">=", "{")]
    beyond += [("wide_text", "<=", "x"), ("only_null", "=", "a"), ("id", "=", None), ("float", "=", math.nan)]
    for where in beyond:
        assert not list(lake.table("d").scan(PyIceberg.predicate(*where)).plan_files()), where


def test_awkward_names_and_the_other_kinds_of_rows(new_lake, readers):
    lake = new_lake(valid_to_current="9999-12-31")
    names = [
        "GICS Sector",
        "a.b",
        "a_b",
        'say "x"',
        "it's",
        "`q`",
        "1st",
        "größe 😀",
        "select",
        "a,b;{c}=(d)",
        "x" * 240,
    ]
    columns = {"the key": "int", "was": {"type": "int", "scd": 3}} | dict.fromkeys(names, "string")
    lake.define(columns, version_ids="integer", hard_deletes="new_record")
    lake.d.upsert([{"the key": n, "was": n} | {name: f"{name} {n}" for name in names} for n in range(50)])
    lake.sync()
    lake.d.upsert([{"the key": 1, "was": 0, "a.b": "changed"}])
    lake.d.delete([2])
    lake.sync()
    expected = lake.expected()
    for row in expected["d"] + expected["d_history"]:
        row["scd_version_id"] = int(row["scd_version_id"])
        row["scd_valid_to"] = row["scd_valid_to"] or datetime(9999, 12, 31, tzinfo=UTC)
    assert_read(readers, lake, expected)
    lake.assert_clean()


@everywhere
def test_changed_columns_keep_the_table(lake, readers):
    columns = {"id": "int", "plan": "string", "price": "decimal(5,2)", "n": "int", "day": "date", "note": "string"}
    lake.define(columns)
    lake.sync()
    assert_read(readers, lake)
    row = {"plan": "basic", "price": "-9.90", "n": -5, "day": "2025-01-01", "note": "old"}
    lake.d.upsert([{"id": n, **row} for n in range(100)])
    lake.sync()
    identities = [lake.table(table).metadata.table_uuid for table in TABLES]

    def alter(values, rewrites):
        before = data_files(lake)
        lake.define(columns)
        lake.sync()
        assert data_files(lake).isdisjoint(before) if rewrites else data_files(lake) == before
        lake.d.upsert([{"id": 1, **values}])
        lake.sync()
        assert_read(readers, lake)
        lake.assert_clean()

    columns["colour"] = "string"
    alter({"colour": "red"}, rewrites=False)
    columns["tier"] = {"type": columns.pop("plan"), "renamed_from": "plan"}
    alter({"tier": "plus"}, rewrites=False)
    columns["price"] = "decimal(30,2)"
    alter({"price": "1" * 28}, rewrites=False)
    columns |= {"n": "decimal(25,3)", "day": "timestamp"}
    alter({"n": "0.125", "day": "2025-01-01T12:00:00Z"}, rewrites=True)
    del columns["note"]
    alter({"tier": "pro"}, rewrites=False)
    columns["note"] = "string"
    alter({"note": "new"}, rewrites=False)
    assert [lake.table(table).metadata.table_uuid for table in TABLES] == identities


@everywhere
def test_one_snapshot_id_gives_both_tables_as_a_sync_left_them(lake, readers):
    fill(lake, syncs=0)
    past = {}
    for n in range(3):
        change(lake, n)
        past[last_sync(lake)] = lake.expected()
    lake.server.ok("sync", "--full")
    assert len(past) == 3
    for snapshot, expected in past.items():
        assert_read(readers, lake, expected, snapshot)


@pytest.mark.parametrize("version", [2])
def test_an_upgraded_table_has_row_ids_that_outlast_a_merge(new_lake, readers, spark):
    lake = new_lake()
    fill(lake)
    lake.kill()
    lake = new_lake(format_version=3)
    lake.sync()
    assert_read(readers, lake)

    def row_ids():
        return dict(spark.sql(lake, "SELECT id, _row_id FROM scd.d").collect())

    change(lake, 3)
    files, before = data_files(lake), row_ids()
    for n in range(4, 16):
        change(lake, n)
    after = row_ids()
    assert len(data_files(lake) - files) < 2 * 12, "no file was merged"
    assert after[1003] == before[1003] and len(set(after.values()) - {None}) == len(after)
    assert_read(readers, lake)


@pytest.mark.parametrize("version", [2])
def test_the_examples_in_the_guide(lake, spark):
    fill(lake)
    expected = lake.expected()
    guide = (Path(__file__).parents[2] / "docs/guides/iceberg.md").read_text()
    guide = re.sub(r"(?<= |'|\")/lake", lake.warehouse, guide).replace("customers", "d")

    def examples(start):
        return "".join(re.findall(f"```{start}\n(.*?)```", guide, re.DOTALL))

    names = {}
    exec(examples("python"), names)
    for line in examples("properties").splitlines():
        spark.session.conf.set(*line.split())
    in_spark = spark.session.sql(examples("sql\n-- Spark"))
    in_duckdb = DuckDB().db.execute(examples("sql\n-- DuckDB"))
    for rows in [names["rows"], names["current"], in_spark.toArrow(), in_duckdb.to_arrow_table()]:
        assert_same(rows.to_pylist(), expected["d"], "the guide")
    assert_same(names["history"].to_pylist(), expected["d_history"], "the guide")


def maintain(spark, lake, procedure, arguments=""):
    """Runs a procedure on both tables, and returns the first cell of each answer."""
    calls = (f"CALL system.{procedure}(table => '{spark.catalog(lake)}.scd.{table}'{arguments})" for table in TABLES)
    return [row[0] for call in calls for row in spark.sql(lake, call).collect()]


def remove_orphans(spark, lake):
    # By default, Spark removes only files that are three days old.
    for path in lake.files():
        os.utime(path, (time.time() - 4 * 86400,) * 2)
    return maintain(spark, lake, "remove_orphan_files")


ALL = ", options => map('rewrite-all', 'true')"


def test_syncs_go_on_after_sparks_maintenance(lake, readers, spark, version):
    fill(lake)
    lake.server.ok("erase", "d", "499")  # so that there are suppressions to keep
    change(lake, 3)
    for table in TABLES:  # Spark would leave a single small manifest as it is.
        spark.sql(lake, f"ALTER TABLE scd.{table} SET TBLPROPERTIES ('commit.manifest.target-size-bytes' 3000)")
    steps = [
        ("rewrite_position_delete_files", ALL),
        ("rewrite_manifests", ""),
        ("rewrite_data_files", ALL),
        ("rewrite_data_files", ", strategy => 'sort', sort_order => 'name DESC'" + ALL),
        ("expire_snapshots", ", older_than => TIMESTAMP '9999-01-01'"),
    ]
    for n, step in enumerate(steps, 4):
        done = any(maintain(spark, lake, *step))
        assert done or (version, step) == (3, steps[0]), step  # Spark leaves deletion vectors as they are.
        assert change(lake, n) == "incremental", step
        assert_read(readers, lake)
        lake.assert_clean()

    # The snapshot of the last sync is gone too.
    maintain(spark, lake, *steps[2])
    maintain(spark, lake, *steps[4])
    assert change(lake, 9) == "incremental"
    assert_read(readers, lake)

    # So is a snapshot between that one and the current one, which may have changed rows.
    for step in [steps[2], steps[2], steps[4]]:
        maintain(spark, lake, *step)
    assert change(lake, 10) == "full"
    assert_read(readers, lake)

    stray = Path(lake.location("d"), "data/stray.parquet")
    stray.write_text("not scd's")
    change(lake, 11)
    assert f"file:{stray}" in remove_orphans(spark, lake)
    lake.kill()
    lake.start()
    assert change(lake, 12) == "incremental"
    assert_read(readers, lake)
    lake.assert_clean()


def test_an_erasure_says_when_sparks_files_remain(lake, readers, spark):
    fill(lake)
    maintain(spark, lake, "rewrite_data_files", ALL)
    lake.server.ok("erase", "d", "499")
    assert_read(readers, lake)
    assert holding(lake, "first 499")
    assert "erased keys may remain" in json.loads(lake.server.ok("status", "--json"))["statuses"][0]["advice"]
    remove_orphans(spark, lake)
    assert holding(lake, "first 499") == []
    lake.assert_clean()


@pytest.mark.parametrize("mode", ["copy-on-write", "merge-on-read"])
def test_verify_repairs_what_spark_changed(lake, readers, spark, mode):
    fill(lake)
    for table, statement in [
        ("d", "DELETE FROM scd.d WHERE id = 7"),
        ("d_history", "UPDATE scd.d_history SET name = 'wrong' WHERE id = 8"),
    ]:
        spark.sql(
            lake, f"ALTER TABLE scd.{table} SET TBLPROPERTIES (write.delete.mode '{mode}', write.update.mode '{mode}')"
        )
        spark.sql(lake, statement)
        assert lake.verify("--repair")["repaired"]
        assert_read(readers, lake)
        lake.assert_clean()
    assert change(lake, 3) == "incremental"
