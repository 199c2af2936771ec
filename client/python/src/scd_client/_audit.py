"""The calls that question a dimension's past, and those that repair it."""

from collections.abc import Iterator
from typing import Any

from . import _decode, _send
from ._changes import key_arrays
from ._encode import key_query
from ._handle import Handle, exactly_one, flags, times
from ._results import Batch, Change, Difference, EraseResult, Origin, RevertResult, SpanDifference
from ._schema import Schema
from ._times import Time, argument
from ._watch import Watch


class Audit(Handle):
    def explain(
        self, key: object, *, as_of: Time | None = None, known_at: Time | None = None, as_received: bool = False
    ) -> dict[str, Origin] | None:
        """Returns, by column, each value of the row that get returns and the change that set it. Or else None."""
        when, schema = times(as_of=as_of, known_at=known_at) | flags(as_received=as_received), self._schema(as_received)
        answer = self._of_row("explain", {"key": key_query(schema, key), **when})
        if answer is None:
            return None
        self._check_unaltered(schema)
        return {
            raw["column"]: _decode.record(Origin, schema, raw, value=_decode.value(schema, raw["column"], raw["value"]))
            for raw in answer["columns"]
        }

    def changes(self, key: object, *, known_at: Time | None = None, page_size: int | None = None) -> Iterator[Change]:
        """Yields a key's changes in the order in which they apply, the reverted ones included."""
        schema = self._schema()
        query = {"key": key_query(schema, key), **times(known_at=known_at), "page_size": page_size}
        return self._records(Change, schema, "changes", query)

    def batches(
        self,
        *,
        tag: str | None = None,
        kind: str | None = None,
        caller: str | None = None,
        reverted: bool = False,
        batch: str | None = None,
        known_at: Time | None = None,
        page_size: int | None = None,
    ) -> Iterator[Batch]:
        """Yields the batches that pass every filter given, newest first. With reverted, only those that have been."""
        filters = {"tag": tag, "kind": kind, "caller": caller, "batch": batch}
        for name, value in filters.items():
            if value == "":  # which a result has where there is no tag or batch
                raise ValueError(f"{name} is empty, and so would keep every batch")
        query = {**filters, **flags(reverted=reverted), **times(known_at=known_at), "page_size": page_size}
        return self._records(Batch, self._schema(), "batches", query)

    def affected(
        self,
        tag: str | None = None,
        *,
        batch: str | None = None,
        known_at: Time | None = None,
        page_size: int | None = None,
    ) -> Iterator[SpanDifference]:
        """Yields what a batch, or every batch that has the tag, did to the rows as received, by key and span."""
        exactly_one(tag=tag, batch=batch)
        schema = self._schema(as_received=True)
        query = {"tag": tag, "batch": batch, **times(known_at=known_at), "page_size": page_size}
        return (
            _decode.record(SpanDifference, schema, {**raw, "start": raw["from"], "end": raw["to"]})
            for page in self._pages(schema, "affected", query)
            for raw in page["differences"]
        )

    def diff(
        self,
        start: Time,
        end: Time | None = None,
        *,
        known_at: Time | None = None,
        as_received: bool = False,
        page_size: int | None = None,
    ) -> Iterator[Difference]:
        """Yields the keys whose rows differ between two times. Without end, the later side is the current rows."""
        span = {"from": argument("start", start), "to": argument("end", end)}
        query = {**span, **times(known_at=known_at), **flags(as_received=as_received), "page_size": page_size}
        return self._records(Difference, self._schema(as_received), "diff", query, "added", "changed", "removed")

    def watch(self, *, cursor: str | None = None, from_beginning: bool = False, follow: bool = True) -> Watch:
        """Returns the events after a cursor, from the first batch, or else from this call on.

        After a lost connection or a restart of the server it resumes by itself, with no gap and no repeat, for as long
        as that takes. With follow=False it ends at the first caught_up, and tries only as often as any other call.
        """
        return Watch(self._transport, self._path, cursor, from_beginning, follow)

    def revert(self, tag: str | None = None, *, batch: str | None = None, dry_run: bool = False) -> RevertResult:
        """Retracts a batch, or every batch that has the tag. The history becomes what the other batches give."""
        exactly_one(tag=tag, batch=batch)
        schema = self._schema()
        return _decode.record(RevertResult, schema, self._ask("revert", tag=tag, batch=batch, dry_run=bool(dry_run)))

    def erase(self, keys: object, *, dry_run: bool = False) -> EraseResult:
        """Removes up to 10,000 keys for good, with their whole history. keys is as in delete."""
        schema = self._schema()
        arrays = [array.encode() for array in key_arrays(keys, schema)]
        return _decode.record(
            EraseResult, schema, self._post("erase")(_send.body("keys", arrays, dry_run=bool(dry_run)))
        )

    def _records(self, cls: Any, schema: Schema, route: str, query: dict[str, object], *lists: str) -> Iterator[Any]:
        """Yields the items of each page's lists, which by default is the one that has the route's name."""
        for page in self._pages(schema, route, query):
            for name in lists or [route]:
                yield from (_decode.record(cls, schema, raw) for raw in page[name])
