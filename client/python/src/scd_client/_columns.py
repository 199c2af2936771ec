"""A whole column's cells as JSON at once, which is several times as quick as cell by cell.

It covers the columns whose cells have one plain type and are all beyond doubt. It judges nothing: every other column
goes to _encode, which gives the same values and words each refusal.
"""

import math
import re
from collections.abc import Callable
from datetime import date, datetime, timezone, tzinfo
from decimal import Decimal
from json.encoder import encode_basestring
from typing import Any

from ._schema import Field


def texts(field: Field, zone: tzinfo | None, cells: list[Any]) -> list[Any] | None:
    """Returns the JSON of each cell, with None for each None. Returns None for a column that is not covered."""
    types = set(map(type, cells))
    has_gaps = type(None) in types
    types.discard(type(None))
    if not types:
        return cells
    encode = _ENCODERS.get((field.kind, types.pop()))
    if types or encode is None:
        return None
    found = encode([cell for cell in cells if cell is not None] if has_gaps else cells, field, zone)
    if found is None or not has_gaps:
        return found
    following = iter(found)
    return [None if cell is None else next(following) for cell in cells]


def _strings(cells: list[str], *_: object) -> list[str] | None:
    try:
        "".join(cells).encode()
    except UnicodeEncodeError:
        return None
    return list(map(encode_basestring, cells))


def _ints(cells: list[int], *_: object) -> list[str] | None:
    return list(map(str, cells)) if min(cells) >= -(2**63) and max(cells) < 2**63 else None


def _sequences(cells: list[int], *_: object) -> list[str] | None:
    return _ints(cells) if min(cells) >= 0 else None


def _whole_floats(cells: list[float], *_: object) -> list[str] | None:
    """pandas makes these of integers that have a gap."""
    exact = all(map(float.is_integer, cells)) and max(map(abs, cells)) < 2**53
    return list(map(str, map(int, cells))) if exact else None


def _floats(cells: list[float], *_: object) -> list[str] | None:
    return list(map(repr, cells)) if all(map(math.isfinite, cells)) else None


def _decimals(cells: list[Any], field: Field, _: object) -> list[str] | None:
    whole = field.precision - field.scale
    digits = rf"0|[1-9]\d{{0,{whole - 1}}}" if whole else "0"
    fraction = rf"(\.\d{{1,{field.scale}}})?" if field.scale else ""
    found = list(map(str, cells))
    return found if all(map(re.compile(f"-?({digits}){fraction}", re.ASCII).fullmatch, found)) else None


def _decimals_of_floats(cells: list[float], field: Field, _: object) -> list[str] | None:
    return _decimals(cells, field, None) if math.ulp(max(map(abs, cells))) <= 10.0**-field.scale else None


def _bools(cells: list[bool], *_: object) -> list[str]:
    return ["true" if cell else "false" for cell in cells]


def _dates(cells: list[date], *_: object) -> list[str]:
    return [f'"{text}"' for text in map(date.isoformat, cells)]


def _midnights(cells: list[datetime], *_: object) -> list[str] | None:
    """pandas holds dates as these."""
    return _dates(list(map(datetime.date, cells))) if set(map(datetime.timetz, cells)) == {_MIDNIGHT} else None


def _times(cells: list[datetime], _: object, zone: tzinfo | None) -> list[str] | None:
    zones = [cell.tzinfo for cell in cells]
    if zones.count(timezone.utc) == len(cells):
        return [f'"{text}"' for text in map(datetime.isoformat, cells)]
    if zones.count(None) == len(cells) and zone is timezone.utc:
        return [f'"{text}Z"' for text in map(datetime.isoformat, cells)]
    return None


_MIDNIGHT = datetime.min.time()
_ENCODERS: dict[tuple[str, type], Callable[[list[Any], Field, tzinfo | None], list[str] | None]] = {
    ("string", str): _strings,
    ("int", int): _ints,
    ("int", float): _whole_floats,
    ("sequence", int): _sequences,
    ("float", float): _floats,
    ("decimal", Decimal): _decimals,
    ("decimal", str): _decimals,
    ("decimal", float): _decimals_of_floats,
    ("bool", bool): _bools,
    ("delete", bool): _bools,
    ("date", date): _dates,
    ("date", datetime): _midnights,
    ("timestamp", datetime): _times,
}
