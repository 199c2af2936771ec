"""A write to several dimensions, which commits all or nothing."""

from functools import partial

from . import _decode, _send
from ._arguments import Arguments, Missing, Revision
from ._dimension import Dimension
from ._http import Transport
from ._results import WriteResult
from ._schema import Schema
from ._times import Time


class Write:
    """The changes that a `with client.write()` has gathered. Its methods are those of a Dimension, but send nothing."""

    results: dict[str, WriteResult]
    """By dimension, once the block has ended."""

    def __init__(self, transport: Transport, tag: str | None, request_id: str | None) -> None:
        self.results, self._transport, self._open = {}, transport, True
        self._tag, self._request_id = _send.labels(tag, request_id)
        self._parts: dict[str, tuple[Schema, list[bytes]]] = {}

    def upsert(
        self,
        dimension: Dimension | str,
        rows: object,
        *,
        time: Time | None = None,
        time_column: str | None = None,
        sequence: int | None = None,
        sequence_column: str | None = None,
        delete_column: str | None = None,
        if_revision: Revision = ...,
        revision_column: str | None = None,
        missing: Missing = "null",
        replace: bool = False,
        timezone: str | None = None,
    ) -> None:
        arguments = Arguments(
            op="replace" if replace else "upsert",
            time=time,
            time_column=time_column,
            sequence=sequence,
            sequence_column=sequence_column,
            delete_column=delete_column,
            if_revision=if_revision,
            revision_column=revision_column,
            missing=missing,
            timezone=timezone,
        )
        self._add(dimension, rows, arguments)

    def correct(
        self,
        dimension: Dimension | str,
        rows: object,
        *,
        time: Time | None = None,
        time_column: str | None = None,
        until: Time | None = None,
        until_column: str | None = None,
        if_revision: Revision = ...,
        revision_column: str | None = None,
        missing: Missing = "null",
        timezone: str | None = None,
    ) -> None:
        arguments = Arguments(
            op="correct",
            time=time,
            time_column=time_column,
            until=until,
            until_column=until_column,
            if_revision=if_revision,
            revision_column=revision_column,
            missing=missing,
            timezone=timezone,
        )
        self._add(dimension, rows, arguments)

    def delete(
        self,
        dimension: Dimension | str,
        keys: object,
        *,
        time: Time | None = None,
        sequence: int | None = None,
        if_revision: Revision = ...,
        revision_column: str | None = None,
        timezone: str | None = None,
    ) -> None:
        arguments = Arguments(
            op="delete",
            time=time,
            sequence=sequence,
            if_revision=if_revision,
            revision_column=revision_column,
            timezone=timezone,
        )
        self._add(dimension, keys, arguments)

    def _add(self, dimension: Dimension | str, rows: object, arguments: Arguments) -> None:
        if not self._open:
            raise ValueError("the write's block has ended")
        if isinstance(dimension, Dimension) and dimension._transport.url != self._transport.url:
            raise ValueError(f"{dimension!r} is on another server than the write")
        name = dimension if isinstance(dimension, str) else dimension.name
        schema = Dimension(self._transport, name)._schema()
        changes = arguments.changes(rows, schema)
        items = _send.whole(changes, "Write each dimension by itself, in batches")
        if changes.added:  # the request has no place for its type
            raise ValueError(f"column {changes.added[0]['name']!r} is new to {name}: add it with an upsert of its own")
        self._parts.setdefault(name, (schema, []))[1].extend(items)

    def _commit(self) -> None:
        writes = {
            name: _send.body("changes", items, dimension=name) for name, (_, items) in self._parts.items() if items
        }
        results = dict.fromkeys(self._parts, _send.nothing_written(self._tag))
        if writes:
            request = _send.body("writes", list(writes.values()), tag=self._tag, request_id=self._request_id)
            answer = _send.post_whole(partial(self._transport.call, "POST", "/v1/write"), request, self._tag)
            for name, raw in zip(writes, answer["results"], strict=True):
                results[name] = _decode.record(
                    WriteResult, self._parts[name][0], raw, tag=self._tag, batches=(raw["batch"],), preview=()
                )
        self.results = results
