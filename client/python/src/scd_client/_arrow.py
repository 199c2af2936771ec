"""Arrow's tables and record batches."""

import sys
from collections.abc import Sequence
from typing import Any

from . import _json
from ._cells import Narrow, day, instants
from ._schema import Field


def cells(array: Any, for_json: bool = False) -> list[Any]:
    pa, kind = sys.modules["pyarrow"], array.type
    if isinstance(array, pa.ChunkedArray):
        return [cell for chunk in array.chunks for cell in cells(chunk, for_json)]
    # Arrow cannot decode a dictionary of views, which is what Polars makes of a categorical. to_pylist reads it.
    if pa.types.is_dictionary(kind) and kind.value_type not in (pa.string_view(), pa.binary_view()):
        return cells(array.dictionary_decode(), for_json)
    # Times go by their integers: to_pylist needs pandas for nanoseconds, and fails as a whole on a year past 9999.
    if pa.types.is_timestamp(kind):
        return instants(array.view(pa.int64()).to_pylist(), kind.unit, kind.tz is not None)
    if pa.types.is_date32(kind):
        return [None if n is None else day(n) for n in array.view(pa.int32()).to_pylist()]
    if pa.types.is_date64(kind):
        return [None if n is None else day(n // 86_400_000) for n in array.view(pa.int64()).to_pylist()]
    values: list[Any] = array.to_pylist(maps_as_pydicts="strict") if pa.types.is_nested(kind) else array.to_pylist()
    if pa.types.is_floating(kind) and (bits := kind.bit_width) < 64:
        return [None if value is None else Narrow.of(value, bits) for value in values]
    return [_json.Text(value) if isinstance(value, str) else value for value in values] if for_json else values


def type_of(kind: Any) -> str | None:
    pa = sys.modules["pyarrow"]
    if pa.types.is_dictionary(kind):
        return type_of(kind.value_type)
    if pa.types.is_decimal(kind) and 0 <= kind.scale <= kind.precision <= 38:
        return f"decimal({kind.precision},{kind.scale})"
    found = {
        "json": pa.types.is_nested(kind) or is_json(kind),
        "string": kind in (pa.string(), pa.large_string(), pa.string_view()),
        "int": pa.types.is_integer(kind),
        "float": pa.types.is_floating(kind),
        "bool": pa.types.is_boolean(kind),
        "date": pa.types.is_date(kind),
        "timestamp": pa.types.is_timestamp(kind),
        "bytes": kind in (pa.binary(), pa.large_binary(), pa.binary_view()),
    }
    return next((name for name, matches in found.items() if matches), None)


def is_json(kind: Any) -> bool:
    return getattr(kind, "extension_name", "") == "arrow.json"


def read(stream: bytes) -> Any:
    """Returns the table in an IPC stream, without a copy."""
    pa = sys.modules["pyarrow"]
    table = pa.ipc.open_stream(stream).read_all()
    for i, field in enumerate(table.schema):
        if (field.metadata or {}).get(b"scd.type") == b"json":
            table = table.set_column(i, field.name, table.column(i).cast(pa.json_()))
    return table


class Frame:
    json_as_text = True
    index_names: Sequence[Any] = ()

    def __init__(self, table: Any) -> None:
        self._table, self._pa = table, sys.modules["pyarrow"]
        self.columns: Sequence[Any] = table.schema.names
        self.length: int = table.num_rows

    def cells(self, name: Any, start: int, stop: int, for_json: bool = False) -> list[Any]:
        return cells(self._table.column(name)[start:stop], for_json)

    def type_of(self, name: Any) -> str | None:
        return type_of(self._table.schema.field(name).type)

    def part(self, field: Field, values: list[Any]) -> Any:
        """The types are those of the Parquet destination."""
        pa = self._pa
        if field.kind == "decimal":
            return pa.array(values, pa.decimal128(field.precision, field.scale))
        if field.kind == "json":
            return pa.array(values, pa.string()).cast(pa.json_())
        types = {
            "string": pa.string(),
            "int": pa.int64(),
            "float": pa.float64(),
            "bool": pa.bool_(),
            "date": pa.date32(),
            "timestamp": pa.timestamp("us", "UTC"),
            "bytes": pa.binary(),
        }
        return pa.array(values, types[field.kind])

    def matched(self, flags: list[bool]) -> Any:
        return self._pa.array(flags, self._pa.bool_())

    def extended(self, added: dict[str, list[Any]]) -> Any:
        table = self._table
        whole = self._pa.chunked_array if isinstance(table, self._pa.Table) else self._pa.concat_arrays
        for name, parts in added.items():
            table = table.append_column(name, whole(parts))
        return table
