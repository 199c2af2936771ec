"""An answer's JSON as Python values of the columns' types."""

import base64
from collections.abc import Callable, Iterable
from dataclasses import is_dataclass
from datetime import date, datetime
from decimal import Decimal
from functools import cache
from types import UnionType
from typing import Any, TypeVar, cast, get_args, get_origin, get_type_hints

from . import _json
from ._results import Key, Values, Version
from ._schema import Field, Schema
from ._times import read_time

_Record = TypeVar("_Record")


def json_value(raw: Any) -> Any:
    """A fraction is a float, as json.loads would have it, unless that would change its digits."""
    if isinstance(raw, _json.Text):
        exact, near = Decimal(raw), float(raw)
        return near if Decimal(repr(near)) == exact else exact
    if isinstance(raw, list):
        return [json_value(item) for item in raw]
    if isinstance(raw, dict):
        return {name: json_value(item) for name, item in raw.items()}
    return raw


# For each type, what the JSON parser makes of it and what turns that into the value.
_KINDS: dict[str, tuple[set[type], Callable[[Any], Any]]] = {
    "string": ({str}, str),
    "int": ({int}, int),
    "float": ({int, _json.Text, str}, float),
    "decimal": ({int, _json.Text}, Decimal),
    "bool": ({bool}, bool),
    "date": ({str}, date.fromisoformat),
    "timestamp": ({str}, read_time),
    "json": ({str, int, _json.Text, bool, list, dict}, json_value),
    "bytes": ({str}, base64.b64decode),
}


def typed(field: Field, raws: Iterable[Any]) -> list[Any]:
    read = _KINDS[field.kind][1]
    return [None if raw is None else read(raw) for raw in raws]


def column(schema: Schema, field: Field, raws: list[Any]) -> list[Any]:
    """A value that does not suit the field can only come from a newer definition."""
    if not set(map(type, raws)) <= _KINDS[field.kind][0] | {type(None)}:
        raise schema.altered()
    try:
        return typed(field, raws)
    except ValueError:
        raise schema.altered() from None


def value(schema: Schema, name: str, raw: Any) -> Any:
    if name not in schema.fields:
        raise schema.altered()
    return column(schema, schema.fields[name], [raw])[0]


def check_names(schema: Schema, raws: Iterable[Any]) -> None:
    """All versions of one answer have the same columns, so the first speaks for them."""
    first = next((raw for raw in raws if raw is not None), None)
    if first is not None and first["values"].keys() != schema.fields.keys():
        raise schema.altered()


def versions(schema: Schema, raws: list[Any]) -> list[Version]:
    check_names(schema, raws)
    columns = [column(schema, field, [raw["values"][name] for raw in raws]) for name, field in schema.fields.items()]
    return [
        Version(
            values=dict(zip(schema.fields, values, strict=True)),
            version_id=raw["version_id"],
            valid_from=read_time(raw["valid_from"]),
            valid_to=None if raw["valid_to"] is None else read_time(raw["valid_to"]),
            updated_at=read_time(raw["updated_at"]),
            deleted=raw["deleted"],
            current=raw.get("current", raw["valid_to"] is None and not raw["deleted"]),
            revision=raw.get("revision"),
        )
        for raw, *values in zip(raws, *columns, strict=True)
    ]


def record(cls: type[_Record], schema: Schema, raw: dict[str, Any], **given: Any) -> _Record:
    """Makes a result from the answer's members that have its fields' names, each as its annotation says."""
    hints = _hints(cast(type, cls))
    read = {name: _member(hint, schema, raw.get(name)) for name, hint in hints if name not in given}
    return cls(**read, **given)


@cache
def _hints(cls: type) -> list[tuple[str, Any]]:
    return list(get_type_hints(cls, include_extras=True).items())


def _member(hint: Any, schema: Schema, raw: Any) -> Any:
    if raw is None:
        return None
    if isinstance(hint, UnionType):  # with None
        hint = get_args(hint)[0]
    if hint is datetime:
        return read_time(raw)
    if hint is Version:
        return versions(schema, [raw])[0]
    if hint is Key:
        return tuple([value(schema, name, part) for name, part in zip(schema.key, raw, strict=False)])
    if hint is Values:
        return {name: value(schema, name, item) for name, item in raw.items()}
    if get_origin(hint) is tuple:
        return tuple([_member(get_args(hint)[0], schema, item) for item in raw])
    return record(hint, schema, raw) if isinstance(hint, type) and is_dataclass(hint) else json_value(raw)
