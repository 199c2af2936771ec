"""The point-in-time join. Its columns are named as by `scd enrich`."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import tzinfo
from typing import Any

from . import _decode, _encode
from ._errors import Invalid, ScdError
from ._schema import Field, Schema
from ._send import BATCH_BYTES, Post, renumber
from ._tables import Table, require

_UNKNOWN_ID = "-1"
_INTEGER = re.compile(r"-?[0-9]{1,19}")
_SPAN = {
    "valid_from": Field("scd_valid_from", "timestamp"),
    "valid_to": Field("scd_valid_to", "timestamp"),
}
_MATCHED = Field("scd_matched", "bool")


@dataclass(kw_only=True)
class Join:
    post: Post
    schema: Schema
    table: Table
    key: Sequence[str]
    """The table's columns that hold the key."""
    time_columns: dict[str, str]
    """For as_of and known_at, the column that has it, if one does."""
    times: dict[str, str]
    """Or else the time that holds for all rows, if one does."""
    zone: tzinfo | None
    skip_invalid: bool

    def run(self, columns: Sequence[str] | None, prefix: str, batch_size: int) -> Any:
        schema, table = self.schema, self.table
        if len(self.key) != len(schema.key):
            raise ValueError(
                f"key must name one of the table's columns for each part of the key: {', '.join(schema.key)}"
            )
        for name in (*self.key, *self.time_columns.values()):
            require(table, name)
        fields = self._choose(columns)
        names = self._name([*fields, self._id_field(), *_SPAN.values(), _MATCHED], prefix)
        added: dict[str, list[Any]] = {name: [] for name in names}
        # An empty table gets one empty part, which carries the type.
        for start in range(0, max(table.length, 1), batch_size):
            found = self._find(start, start + batch_size)
            for name, part in zip(names, self._parts(fields, found), strict=True):
                added[name].append(part)
        return table.extended(added)

    def _id_field(self) -> Field:
        return Field("scd_version_id", "int" if self.schema.integer_ids else "string")

    def _choose(self, columns: Sequence[str] | None) -> list[Field]:
        if columns is None:
            return [field for name, field in self.schema.fields.items() if name not in self.schema.key]
        for name in columns:
            if name not in self.schema.fields:
                raise ValueError(f"columns: {name!r}: {self.schema.unsettable(name)}")
        return [self.schema.fields[name] for name in columns]

    def _name(self, fields: list[Field], prefix: str) -> list[str]:
        """Case is ignored, as it is in the warehouse that the result may go to."""
        taken, names = {str(name).lower() for name in (*self.table.columns, *self.table.index_names)}, []
        for field in fields:
            name = prefix + field.name
            if name.lower() in taken:
                name = f"{self.schema.name}_{name}"
            if name.lower() in taken:
                raise ValueError(f"the result would have the column {name!r} twice: give another prefix")
            taken.add(name.lower())
            names.append(name)
        return names

    def _lookups(self, start: int, stop: int) -> list[str | None]:
        """Returns the JSON of each row's lookup, or None where nothing can match."""
        sources = [*self.key, *self.time_columns.values()]
        encoders = [
            _encode.encoder(self.schema.fields[part], self.zone, name)
            for part, name in zip(self.schema.key, self.key, strict=True)
        ]
        encoders += [_encode.encoder(Field(name, "timestamp"), self.zone) for name in self.time_columns.values()]
        members = [f'"{member}":"{time}"' for member, time in self.times.items()] + [
            f'"{member}":%s' for member in self.time_columns
        ]
        form = "{" + ",".join([f'"key":[{",".join(["%s"] * len(self.key))}]', *members]) + "}"
        lookups: list[str | None] = []
        for row, cells in enumerate(
            zip(*(self.table.cells(name, start, stop) for name in sources), strict=True), start
        ):
            try:
                texts = tuple([encode(cell) for encode, cell in zip(encoders, cells, strict=True)])
            except Invalid as invalid:
                if not self.skip_invalid:
                    raise invalid.error("invalid_request", row) from None
                texts = (None,)
            lookups.append(None if None in texts else form % texts)
        return lookups

    def _find(self, start: int, stop: int) -> list[Any]:
        """Returns each row's version as JSON gave it, or None. Rows that ask the same share a lookup."""
        lookups = self._lookups(start, stop)
        first: dict[str, int] = {}
        for row, lookup in enumerate(lookups, start):
            if lookup is not None:
                first.setdefault(lookup, row)
        found = dict(zip(first, ask(self.post, self.schema, list(first), list(first.values())), strict=True))
        return [None if lookup is None else found[lookup] for lookup in lookups]

    def _parts(self, fields: list[Field], found: list[Any]) -> list[Any]:
        parts, matched = [], [version is not None for version in found]
        if self.schema.unknown is not None:
            member = {"values": self.schema.unknown, "version_id": _UNKNOWN_ID, **dict.fromkeys(_SPAN)}
            found = [version or member for version in found]
        for field in fields:
            raws = [version and version["values"][field.name] for version in found]
            if field.kind == "json" and self.table.json_as_text:
                values = [None if raw is None else str(_encode.json_text(raw)) for raw in raws]
            else:
                values = _decode.column(self.schema, field, raws)
            parts.append(self.table.part(field, values))
        ids = [version and version["version_id"] for version in found]
        if self.schema.integer_ids:  # a version has a hash if known_at is before the move to integers
            ids = [int(text) if text and _INTEGER.fullmatch(text) else None for text in ids]
        parts.append(self.table.part(self._id_field(), ids))
        for name, field in _SPAN.items():
            times = [version and version[name] for version in found]
            parts.append(self.table.part(field, _decode.column(self.schema, field, times)))
        return [*parts, self.table.matched(matched)]


def ask(post: Post, schema: Schema, lookups: list[str], rows: Sequence[int]) -> list[Any]:
    """Halves a request that is too large, or whose answer is: only the server knows how wide the rows are."""
    if not lookups:
        return []
    if len(lookups) == 1 or sum(map(len, lookups)) <= BATCH_BYTES:
        try:
            results = post(f'{{"lookups":[{",".join(lookups)}]}}'.encode())["results"]
        except ScdError as error:
            if error.reason != "limit_exceeded" or len(lookups) == 1:
                renumber(error, rows)
                raise
        else:
            versions = [result["row"] if result["found"] else None for result in results]
            _decode.check_names(schema, versions)
            return versions
    half = len(lookups) // 2
    return ask(post, schema, lookups[:half], rows[:half]) + ask(post, schema, lookups[half:], rows[half:])
