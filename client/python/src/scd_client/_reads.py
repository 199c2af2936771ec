"""The calls that read a dimension's rows and versions."""

import json
from collections.abc import Iterator, Sequence
from functools import partial
from typing import TypeVar

from . import _decode, _send
from ._changes import key_arrays
from ._encode import key_query
from ._handle import Handle, at_most_one, flags, times
from ._join import Join, ask
from ._propose import listed
from ._results import Count, Version
from ._rows import Rows
from ._schema import Schema
from ._tables import SLICE, table_of
from ._times import Time, argument, zone_named

_Table = TypeVar("_Table")


class Reads(Handle):
    def get(
        self, key: object, *, as_of: Time | None = None, known_at: Time | None = None, as_received: bool = False
    ) -> Version | None:
        """Returns the current row or the one at as_of, or None. A key of several columns is a tuple or a dict.

        With as_received, here and in other reads, a column of type 0, 1 or 3 shows the value received for that time.
        """
        when, schema = times(as_of=as_of, known_at=known_at) | flags(as_received=as_received), self._schema(as_received)
        raw = self._of_row("row", {"key": key_query(schema, key), **when})
        return None if raw is None else _decode.versions(schema, [raw])[0]

    def version(self, version_id: int | str, *, known_at: Time | None = None) -> Version | None:
        """Returns the version that has an id, or None. It needs version_ids: integer."""
        when, schema = times(known_at=known_at), self._schema()
        raw = self._of_row("row", {"version_id": version_id, **when})
        return None if raw is None else _decode.versions(schema, [raw])[0]

    def lookup(self, keys: object, *, as_of: Time | None = None, known_at: Time | None = None) -> list[Version | None]:
        """Returns what get would for each key, in few requests. keys is as in delete."""
        when, schema = json.dumps(times(as_of=as_of, known_at=known_at))[1:], self._schema()
        lookups = [f'{{"key":{array},{when}' for array in key_arrays(keys, schema)]
        rows: list[Version | None] = []
        for start in range(0, len(lookups), SLICE):
            some = lookups[start : start + SLICE]
            raws = ask(self._post("lookup"), schema, some, range(start, start + len(some)))
            found = iter(_decode.versions(schema, [raw for raw in raws if raw is not None]))
            rows += [None if raw is None else next(found) for raw in raws]
        self._check_unaltered(schema)
        return rows

    def history(
        self,
        key: object = ...,
        *,
        start: Time | None = None,
        end: Time | None = None,
        known_at: Time | None = None,
        as_received: bool = False,
        page_size: int | None = None,
    ) -> Rows[Version]:
        """Gives the versions that overlap [start, end), oldest first. Without a key, it gives those of all keys."""
        query = {"from": argument("start", start), "to": argument("end", end), **times(known_at=known_at)}
        query, schema = query | flags(as_received=as_received), self._schema(as_received)
        if key is not ...:  # None is a key that went missing, and must not mean all
            query["key"] = key_query(schema, key)
        return Rows(
            self._versions(schema, "history", "versions", {**query, "page_size": page_size}),
            partial(self._export, query | flags(history=True)),
        )

    def rows(
        self,
        *,
        as_of: Time | None = None,
        known_at: Time | None = None,
        as_received: bool = False,
        page_size: int | None = None,
    ) -> Rows[Version]:
        """Gives the current rows, or those at as_of, in order of key.

        Without known_at, the iterator reads each page at its own moment.
        """
        query = times(as_of=as_of, known_at=known_at) | flags(as_received=as_received)
        versions = self._versions(self._schema(as_received), "rows", "rows", {**query, "page_size": page_size})
        return Rows(versions, partial(self._export, query))

    def count(self, *, sample: int | None = None) -> Count:
        """Returns how large the dimension is. With sample, it reads at most so many keys, and estimates the rest."""
        answer = self._transport.call("GET", f"{self._path}/count", query={"sample": sample})
        return _decode.record(Count, self._schema(), answer)

    def join(
        self,
        table: _Table,
        *,
        time_column: str | None = None,
        as_of: Time | None = None,
        current: bool = False,
        key: str | Sequence[str] | None = None,
        columns: str | Sequence[str] | None = None,
        prefix: str = "",
        known_at: Time | None = None,
        known_at_column: str | None = None,
        timezone: str | None = None,
        skip_invalid: bool = False,
        batch_size: int = 5000,
    ) -> _Table:
        """Returns a pandas, Polars or Arrow table with the row that each fact's key had at the fact's time.

        One of time_column, as_of and current says when. key names the table's columns that hold the key, if they
        have other names. The result has the same rows in the same order, and adds the dimension's columns,
        scd_version_id, scd_valid_from, scd_valid_to and scd_matched. Each gets the prefix, and then the dimension's
        name if the table has that column too. A fact is unmatched if its key had no live row, if its key or time is
        missing, or with skip_invalid cannot be read. It then gets the unknown member, or else nulls.
        """
        if (time_column is not None) + (as_of is not None) + bool(current) != 1:
            raise ValueError("give one of time_column, which joins each fact at its own time, as_of and current")
        at_most_one(known_at=known_at, known_at_column=known_at_column)
        _send.check_batch_size(batch_size)
        facts = table_of(table)
        if facts is None:
            raise TypeError(
                "join takes a pandas or Polars DataFrame or an Arrow Table or RecordBatch, "
                f"not a {type(table).__name__}"
            )
        zone, schema = zone_named(timezone), self._schema()
        when = {"as_of": argument("as_of", as_of, zone), "known_at": argument("known_at", known_at, zone)}
        join = Join(
            post=self._post("lookup"),
            schema=schema,
            table=facts,
            key=schema.key if key is None else listed(key),
            time_columns=_given({"as_of": time_column, "known_at": known_at_column}),
            times=_given(when),
            zone=zone,
            skip_invalid=skip_invalid,
        )
        result: _Table = join.run(None if columns is None else listed(columns), prefix, batch_size)
        self._check_unaltered(schema)
        return result

    def _versions(self, schema: Schema, route: str, member: str, query: dict[str, object]) -> Iterator[Version]:
        for page in self._pages(schema, route, query):
            yield from _decode.versions(schema, page[member])

    def _export(self, query: dict[str, object]) -> bytes:
        return self._transport.arrow("GET", f"{self._path}/export", query=query)


def _given(arguments: dict[str, str | None]) -> dict[str, str]:
    return {name: value for name, value in arguments.items() if value is not None}
