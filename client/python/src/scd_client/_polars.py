"""Polars' DataFrames, without a need for Arrow."""

import sys
from collections.abc import Sequence
from typing import Any

from . import _json
from ._cells import Narrow, day, instants
from ._schema import Field


def cells(series: Any, for_json: bool = False) -> list[Any]:
    pl, kind = sys.modules["polars"], series.dtype
    # Times go by their integers: to_list fails as a whole on a year past 9999.
    if kind == pl.Datetime:
        return instants(series.to_physical().to_list(), kind.time_unit, kind.time_zone is not None)
    if kind == pl.Date:
        return [None if n is None else day(n) for n in series.to_physical().to_list()]
    values: list[Any] = series.to_list()
    if kind.is_float() and kind != pl.Float64:
        bits = 32 if kind == pl.Float32 else 16
        return [None if value is None else Narrow.of(value, bits) for value in values]
    return [_json.Text(value) if isinstance(value, str) else value for value in values] if for_json else values


def read(stream: bytes) -> Any:
    """Returns the DataFrame in an Arrow IPC stream."""
    return sys.modules["polars"].read_ipc_stream(stream)


class Frame:
    json_as_text = True
    index_names: Sequence[Any] = ()

    def __init__(self, frame: Any) -> None:
        self._frame, self._pl = frame, sys.modules["polars"]
        self.columns: Sequence[Any] = frame.columns
        self.length: int = frame.height

    def cells(self, name: Any, start: int, stop: int, for_json: bool = False) -> list[Any]:
        # Not by pl.col, which takes * and ^...$ for patterns.
        return cells(self._frame.get_column(name).slice(start, stop - start), for_json)

    def type_of(self, name: Any) -> str | None:
        pl, kind = self._pl, self._frame.schema[name]
        if kind == pl.Decimal:
            return f"decimal({kind.precision or 38},{kind.scale})"
        found = {
            "json": kind.is_nested(),
            "string": kind in (pl.String, pl.Categorical, pl.Enum),
            "int": kind.is_integer(),
            "float": kind.is_float(),
            "bool": kind == pl.Boolean,
            "date": kind == pl.Date,
            "timestamp": kind == pl.Datetime,
            "bytes": kind == pl.Binary,
        }
        return next((name for name, matches in found.items() if matches), None)

    def part(self, field: Field, values: list[Any]) -> Any:
        pl = self._pl
        if field.kind == "decimal":
            return pl.Series(values=values, dtype=pl.Decimal(field.precision, field.scale))
        types = {
            "string": pl.String,
            "int": pl.Int64,
            "float": pl.Float64,
            "bool": pl.Boolean,
            "date": pl.Date,
            "timestamp": pl.Datetime("us", "UTC"),
            "json": pl.String,
            "bytes": pl.Binary,
        }
        return pl.Series(values=values, dtype=types[field.kind])

    def matched(self, flags: list[bool]) -> Any:
        return self._pl.Series(values=flags, dtype=self._pl.Boolean)

    def extended(self, added: dict[str, list[Any]]) -> Any:
        return self._frame.hstack([self._pl.concat(parts).alias(name) for name, parts in added.items()])
