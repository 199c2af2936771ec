"""A definition, or the type of a new column, from a table's dtypes and cells."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import date, datetime
from decimal import Decimal
from typing import Any
from uuid import UUID

from ._cells import is_missing, plain
from ._errors import Invalid
from ._schema import META
from ._tables import SLICE, Table, require, table_of

# In the order in which they are tried: a bool is an int too, and a datetime is a date.
_KINDS: list[tuple[str, Any]] = [
    ("bool", bool),
    ("int", int),
    ("float", float),
    ("decimal", Decimal),
    ("string", str | UUID),
    ("timestamp", datetime),
    ("date", date),
    ("bytes", bytes | bytearray | memoryview),
    ("json", Mapping | list | tuple),
]
_JSON_KINDS = {"bool", "int", "float", "decimal", "string", "json"}
_PRECISION, _ROOMY_SCALE = 38, 9
_KEY_NAME = re.compile(r"(?i:(^|[\s_.-])(id|key|code|sku|no|nr|number|uuid|symbol))$|[a-z](Id|ID|Key)$")


def propose(
    table: object, name: str, *, key: str | Sequence[str] | None = None, ignore: str | Sequence[str] = ()
) -> dict[str, Any]:
    """Returns a definition for a pandas, Polars or Arrow table, to edit and pass to Client.define.

    A column's type is that of its dtype, or else one that holds its cells. Text stays text. ignore names the columns to
    leave out, such as a time_column. Without key, the key is a named pandas index, or the first column that has a
    key's name, such as id or sku, if that column has no gap and no repeat.
    """
    source = table_of(table)
    if source is None:
        raise TypeError(f"propose takes a pandas, Polars or Arrow table, not a {type(table).__name__}")
    left_out = listed(ignore)
    for column in left_out:
        require(source, column)
    types = {}
    for column in dict.fromkeys([*source.index_names, *source.columns]):
        if column not in left_out and column not in META:
            require(source, column)
            if not isinstance(column, str):
                raise ValueError(f"column {column!r}: its name is not a string")
            types[column] = column_type(source, column) or "string"
    parts = _guess_key(source, types) if key is None else listed(key)
    for part in parts:
        if part not in types:
            raise ValueError(f"key: the table has no column {part!r}")
        if types[part] in ("float", "json"):
            raise ValueError(f"key: column {part!r} is of type {types[part]}, which no key is: convert it first")
    return {"name": name, "key": parts, "columns": [{"name": column, "type": kind} for column, kind in types.items()]}


def listed(names: str | Sequence[str]) -> list[str]:
    return [names] if isinstance(names, str) else list(names)


def _guess_key(table: Table, types: dict[str, str]) -> list[str]:
    """A wrong key would merge rows without a word, so the guess must be beyond doubt."""
    if index := [name for name in table.index_names if name in types]:
        return index
    name = next(filter(_KEY_NAME.search, types), None)
    if name is None:
        raise ValueError("no column has the name of a key, such as id: name the key with key=")
    if types[name] != "json" and len(set(_cells(table, name)) - {None}) < table.length:
        raise ValueError(f"column {name!r} has a gap or a repeat, and so may not be the key: name the key with key=")
    return [name]


def _cells(table: Table, name: str) -> Iterator[Any]:
    for start in range(0, table.length, SLICE):
        yield from table.cells(name, start, start + SLICE)


def has_value(table: Table, name: str) -> bool:
    return any(cell is not None for cell in _cells(table, name))


def column_type(table: Table, name: str) -> str | None:
    """Returns None for a column that has neither a type nor a value."""
    spelt = table.type_of(name)
    if spelt == "int" and not all(_is_int64(cell) for cell in _cells(table, name) if cell is not None):
        spelt = None  # the dtype is unsigned, or has 128 bits
    try:
        return spelt or cells_type(_cells(table, name), name)
    except Invalid as invalid:
        raise ValueError(f"column {name!r}: {invalid.cause}") from None


def _is_int64(number: int) -> bool:
    return -(2**63) <= number < 2**63


def cells_type(cells: Iterable[Any], name: str) -> str | None:
    """A decimal gets room for later values that are longer, as it does from the server."""
    kinds, whole, scale = set(), 0, 0
    for value in map(plain, cells):
        if is_missing(value):
            continue
        kind = next((kind for kind, types in _KINDS if isinstance(value, types)), None)
        if kind is None:
            raise Invalid("is of no type that a dimension has").about(value, name)
        kinds.add(kind)
        if kind in ("int", "decimal") and (number := Decimal(value)).is_finite():
            whole, scale = max(whole, number.adjusted() + 1), max(scale, -int(number.as_tuple().exponent))
            if kind == "int" and not _is_int64(value):
                kinds.add("decimal")
    if "decimal" in kinds and kinds <= {"int", "decimal"}:
        if whole + scale > _PRECISION:
            raise Invalid(f"its numbers have more than the {_PRECISION} digits of a decimal", name)
        return f"decimal({_PRECISION},{max(scale, min(_ROOMY_SCALE, _PRECISION - whole))})"
    if len(kinds) < 2:
        return next(iter(kinds), None)
    if kinds == {"int", "float"}:
        return "float"
    if kinds == {"date", "timestamp"}:
        return "timestamp"
    if "json" in kinds and kinds <= _JSON_KINDS:
        return "json"
    raise Invalid(f"it mixes {' and '.join(sorted(kinds))}: convert it to one type", name)
