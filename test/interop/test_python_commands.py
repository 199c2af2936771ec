"""The Python client's counterparts of the commands that question, repair and operate."""

from datetime import UTC, date, datetime, timedelta
from decimal import Decimal

import pandas as pd
import pyarrow.parquet as pq
import pytest
from scd_client import Client, ScdError

from test_python_join import day

PRICES = {"id": "date", "price": "decimal(6,2)", "note": ("string", 1)}
A, B, C = date(2000, 1, 1), date(2000, 1, 2), date(2000, 1, 3)


@pytest.fixture
def d(define):
    """Its key is a date, so that a key which is left as JSON shows."""
    d = define(PRICES)
    d.upsert([{"id": A, "price": 1}, {"id": B, "price": 2}], time=day(1), tag="first")
    d.upsert(
        [{"id": A, "price": 5, "gone": False}, {"id": B, "gone": True}, {"id": C, "gone": False}],
        time=day(5),
        delete_column="gone",
        tag="second",
    )
    return d


def prices(d, key):
    return [(version.valid_from, version.values["price"]) for version in d.history(key)]


def test_explain_changes_and_count(d):
    second, first = d.batches()
    origins = d.explain(A)
    price = origins["price"]
    assert (repr(price.value), price.op, price.time, price.tag) == ("Decimal('5.00')", "upsert", day(5), "second")
    assert (price.batch, price.recorded_at, price.first_set.time) == (second.batch, second.recorded_at, day(5))
    assert (origins["id"].value, origins["note"].op) == (A, None)
    assert d.explain(A, as_of=day(2))["price"].tag == d.explain(A, known_at=first.recorded_at)["price"].tag == "first"
    assert d.explain(B) is None
    assert [(c.op, c.time, c.values) for c in d.changes(B, page_size=1)] == [
        ("upsert", day(1), {"price": Decimal(2)}),
        ("delete", day(5), {}),
    ]
    count = d.count()
    assert (count.rows, count.keys, count.versions, count.earliest) == (2, 3, 4, day(1))


def test_diff(d):
    found = {x.key: x for x in d.diff(day(2), page_size=1)}
    assert {key: x.kind for key, x in found.items()} == {(A,): "changed", (B,): "removed", (C,): "added"}
    changed = found[(A,)]
    assert (changed.changed_columns, changed.before.values["price"], changed.after) == (("price",), 1, next(d.rows()))
    assert list(d.diff(day(2), day(3))) == []


def test_as_received(define):
    d = define({"id": "int", "a": ("string", 3), "b": "int"})
    d.upsert([{"id": 1, "a": "old", "b": 1}], time=day(1))
    d.upsert([{"id": 1, "b": 2}], time=day(2))
    d.upsert([{"id": 1, "a": "new"}], time=day(3))
    then = {"as_of": day(1), "as_received": True}
    assert d.get(1, as_of=day(1)).values["a"] == "new"
    assert d.get(1, **then).values == next(d.rows(**then)).values == {"id": 1, "a": "old", "b": 1}
    assert d.rows(**then).to_polars().row(0)[:3] == (1, "old", 1)
    history = d.history(as_received=True)
    assert history.to_pandas()["a"].tolist() == [version.values["a"] for version in history] == ["old", "old", "new"]
    assert [(o.valid_from, o.valid_to) for o in d.explain(1, **then).values()][1:] == [
        (day(1), day(3)),
        (day(1), day(2)),
    ]
    assert next(d.diff(day(2), as_received=True)).changed_columns == ("a",)


def test_the_rows_that_a_batch_changed(d):
    late = d.upsert([{"id": A, "price": 3, "note": "late"}], time=day(3))
    assert [(x.key, x.start, x.end, x.changed_columns) for x in d.affected(batch=late.batches[0], page_size=1)] == [
        ((A,), day(3), day(5), ("price", "note")),
        ((A,), day(5), None, ("note",)),
    ]
    changed, removed, added = d.affected("second")
    assert (changed.before.values["price"], changed.after.values["price"]) == (1, 5)
    assert (removed.kind, added.kind) == ("removed", "added")


def test_revert_and_batches(d):
    second, first = d.batches(page_size=1)
    assert (second.kind, second.changes, second.earliest) == ("upsert", 3, day(5))
    tried = d.revert("second", dry_run=True)
    assert (tried.batch, tried.changes, tried.impact.rows_added, d.get(B)) == ("", 3, 1, None)
    assert [(x.key, x.kind) for x in tried.impact.sample] == [((A,), "changed"), ((B,), "added"), ((C,), "removed")]
    done = d.revert(batch=second.batch)
    assert prices(d, A) == [(day(1), 1)]
    assert [(b.batch, b.reverts) for b in d.batches(kind="revert")] == [(done.batch, (second.batch,))]
    assert [(b.tag, b.reverted_by) for b in d.batches(reverted=True)] == [("second", done.batch)]
    assert list(d.batches(tag="first")) == list(d.batches(batch=first.batch)) == [first]
    assert list(d.batches(caller="nobody")) == []
    with pytest.raises(ValueError, match="would keep every batch"):
        d.batches(batch=first.reverted_by)
    with pytest.raises(ValueError, match="give one of"):
        d.revert()


def test_erase_and_truncate(d):
    assert d.erase([A, date.min], dry_run=True).not_found == 1 and d.get(A)
    with pytest.raises(ValueError, match="never null"):
        d.erase([A, None])
    for lone in (A, d.get(A)):
        with pytest.raises(TypeError, match="an iterable of keys"):
            d.erase(lone)
    result = d.erase(pd.DataFrame({"id": [A]}))
    assert (result.erased, result.versions, list(d.history(A))) == (1, 2, [])
    truncated = d.truncate(time=day(9))
    assert (truncated.deleted, list(d.rows())) == (1, [])
    d.revert(truncated.tag)
    assert d.get(C)


def test_corrections_and_dry_runs(d):
    tried = d.correct([{"id": A, "price": 3}], time=day(2), until=day(3), dry_run=True)
    assert (tried.accepted, tried.batches, len(tried.preview[0].before), len(tried.preview[0].after)) == (1, (), 1, 3)
    assert d.snapshot([{"id": A}], dry_run=True).deleted == d.delete([A], dry_run=True).accepted == 1
    assert len(list(d.batches())) == 2
    spans = pd.DataFrame({"id": [A], "price": [3], "start": [day(2)], "end": [day(3)]})
    d.correct(spans, time_column="start", until_column="end")
    assert prices(d, A) == [(day(1), 1), (day(2), 3), (day(3), 1), (day(5), 5)]
    assert d.explain(A, as_of=day(2))["price"].until == day(3)
    with pytest.raises(ValueError, match="give one of until"):
        d.correct([{"id": A, "price": 3}], time=day(2))
    assert d.upsert([{"id": A, "price": 9}], time=datetime.now(UTC) + timedelta(hours=1)).scheduled == 1


def test_conditional_writes(d):
    row = d.get(A)
    d.upsert([{**row.values, "price": row.values["price"] + 1}], if_revision=row.revision)
    for stale in (
        lambda: d.upsert([row], if_revision=row.revision),
        lambda: d.delete([row], if_revision=row.revision),
        lambda: d.correct([row], time=day(1), until=day(2), if_revision=row.revision),
        lambda: d.upsert([{"id": B}, {"id": A}], if_revision="none"),
    ):
        with pytest.raises(ScdError, match=r"^revision_mismatch"):
            stale()
    for lost in (next(d.rows()).revision, ""):
        with pytest.raises(ValueError, match="is no revision"):
            d.upsert([row], if_revision=lost)
    a, b, c = d.lookup([A, B, C])
    assert (a, b, a.values["price"]) == (d.get(A), None, 6)
    assert [found and found.values["price"] for found in d.lookup([B, C], as_of=day(2))] == [2, None]
    frame = pd.DataFrame({"id": [A, B, C], "price": 7, "seen": [a.revision, "none", c.revision]})
    with pytest.raises(ScdError, match=r"row 2.*is missing"):
        d.upsert(frame.assign(seen=[a.revision, "none", None]), revision_column="seen")
    assert d.upsert(frame, revision_column="seen").accepted == 3
    with pytest.raises(ScdError, match=r"^revision_mismatch"):
        d.delete(frame, revision_column="seen")


def test_a_write_to_several_dimensions(client, d):
    other = client.define({"name": "other", "key": ["n"], "columns": [{"name": "n", "type": "int"}]})
    with pytest.raises(ScdError, match=r"^revision_mismatch"), client.write() as write:
        write.upsert(other, [{"n": 1}])
        write.delete(d, [A], if_revision="none")
    with pytest.raises(ZeroDivisionError), client.write() as write:
        write.upsert(other, [{"n": 1}])
        write.upsert(other, [{"n": 1 // 0}])
    assert list(other.batches()) == []
    for _ in range(2):
        with client.write(request_id="both") as write:
            write.upsert("other", pd.DataFrame({"n": [1, 2]}), time=day(1))
            write.correct(d, [{"id": A, "price": 3}], time=day(1), until=day(5))
            write.delete(d, [C], time=day(6))
    assert {name: result.accepted for name, result in write.results.items()} == {"other": 2, "d": 2}
    assert [b.recorded_at for b in other.batches()] == [write.results["d"].recorded_at]
    assert (prices(d, A)[0], d.get(C), next(d.batches()).tag) == ((day(1), 3), None, "both")
    with pytest.raises(ValueError, match="has ended"):
        write.delete(d, [A])
    for rows in ([], [{"n": 3}]):
        with client.write() as write:
            write.delete(d, [])
            write.upsert(other, rows)
        assert {name: result.accepted for name, result in write.results.items()} == {"d": 0, "other": len(rows)}


def test_plan_and_version_ids(client, define):
    d = define({"id": "int", "a": "string"}, version_ids="integer")
    d.upsert([{"id": 7}])
    assert (d.version(1).values["id"], d.version(2)) == (7, None)
    definition = d.definition()
    assert client.plan({**definition, "columns": definition["columns"][:1]})["needs_allow_drop"]
    assert d.definition() == definition


def test_operations(serve, tmp_path):
    with Client(f"http://{serve('serve', '--parquet', tmp_path / 'tables').http}") as client:
        d = client.define({"name": "d", "key": ["id"], "columns": [{"name": "id", "type": "int"}]})
        twice = client.define(
            {"name": "twice", "key": ["n"], "target_lag": "manual", "query": "SELECT 2 * id n FROM d"}
        )
        assert [dimension.name for dimension in client.dimensions()] == ["d", "twice"]
        assert (
            d.suspend()["statuses"][0]["state"]
            == d.status(destination="parquet")["statuses"][0]["state"]
            == "suspended"
        )
        d.upsert([{"id": 1}])
        with pytest.raises(ScdError, match=r"^suspended"):
            d.sync()
        client.resume()
        assert [(result["dimension"], result["keys"]) for result in client.refresh()] == [("twice", 1)]
        assert twice.rows().to_polars()["n"].to_list() == [2]
        assert {result["dimension"] for result in client.sync(full=True)} == {"d", "twice"}
        assert pq.read_table(tmp_path / "tables/d/current")["id"].to_pylist() == [1]
        assert [verdict["clean"] for verdict in client.verify()["verdicts"]] == [True, True]
        assert len(d.status(refreshes=1)["statuses"][0]["refreshes"]) == 1
        assert len(client.status()["statuses"]) == 2 and client.check() > 0
        with pytest.raises(ScdError, match="nightly"):
            client.run_source("nightly")
