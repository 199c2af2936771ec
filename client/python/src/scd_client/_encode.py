"""Python values as the JSON of a column's type. What could have been rounded, or has two readings, is refused."""

import base64
import math
import re
from collections.abc import Callable, Mapping
from datetime import date, datetime, tzinfo
from decimal import Decimal
from typing import Any
from uuid import UUID

from . import _json
from ._cells import Narrow, Unreadable, is_missing, plain
from ._errors import Invalid
from ._results import Version
from ._schema import Field, Schema
from ._times import date_text, time_text

Encoder = Callable[[Any], str | None]
"""Returns JSON text, or None for a missing value."""

_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d{1,8})?", re.ASCII)
_MAX_JSON_DEPTH = 200
_DELETES = {"true", "t", "yes", "y", "1", "d", "delete", "deleted"}
_KEEPS = {"false", "f", "no", "n", "0", "", "c", "create", "i", "insert", "u", "update", "upsert"}


def encoder(field: Field, zone: tzinfo | None, column: str | None = None) -> Encoder:
    """Its errors name the column, which is the input's own name for the field."""
    formats: dict[str, Callable[[Any], str]] = {
        "string": _string,
        "int": _int,
        "float": _float,
        "decimal": lambda value: _decimal(value, field),
        "bool": _bool,
        "date": lambda value: f'"{date_text(value)}"',
        "timestamp": lambda value: f'"{time_text(value, zone)}"',
        "json": json_text,
        "bytes": _bytes,
        # These are no types of a dimension, but roles of a column of the input.
        "sequence": _sequence,
        "revision": _revision,
        "delete": _deletes,
    }
    return _for_column(column or field.name, formats[field.kind], holds_nan=field.kind == "float")


def _for_column(column: str, format_value: Callable[[Any], str], holds_nan: bool = False) -> Encoder:
    def encode(cell: Any) -> str | None:
        value = plain(cell)
        if value is None or (not holds_nan and is_missing(value)):
            return None
        try:
            if isinstance(value, Unreadable):
                raise Invalid(value.cause)
            return format_value(value)
        except Invalid as invalid:
            raise invalid.about(value, column) from None

    return encode


def key_values(schema: Schema, key: object) -> dict[str, Any]:
    """A key is one value, a tuple or list in the key's order, a mapping with the key's columns, or a Version."""
    if isinstance(key, Version):
        key = key.values
    if isinstance(key, Mapping):
        return {name: key.get(name) for name in schema.key}
    parts = key if isinstance(key, tuple | list) else (key,)
    if len(parts) != len(schema.key):
        raise Invalid(f"does not have one value for each column of the key: {', '.join(schema.key)}").about(key)
    return dict(zip(schema.key, parts, strict=True))


def key_texts(schema: Schema, key: object) -> list[str]:
    """Returns the JSON of each part."""
    try:
        texts = []
        for name, value in key_values(schema, key).items():
            text = encoder(schema.fields[name], None)(value)
            if text is None:
                raise Invalid("a key is never null", name)
            texts.append(text)
        return texts
    except Invalid as invalid:
        raise ValueError(f"key{f', column {invalid.column!r}' if invalid.column else ''}: {invalid.cause}") from None


def key_query(schema: Schema, key: object) -> list[str]:
    """In a query, each part is the text that JSON would quote."""
    return [_json.loads(text) if text[0] == '"' else text for text in key_texts(schema, key)]


def _string(value: object) -> str:
    if isinstance(value, str | UUID):
        return _json.quote(value if isinstance(value, str) else str(value))
    raise Invalid("is not of type string")


def _digits(value: float) -> str:
    return value.digits() if isinstance(value, Narrow) else float.__repr__(value)


def _exact(value: object, scale: int, name: str) -> Decimal:
    """Returns a number that has no more than scale digits after the point."""
    if isinstance(value, float) and math.isfinite(value):
        # Two of the column's values may share this float, and nothing tells which it was.
        if (value.spacing() if isinstance(value, Narrow) else math.ulp(value)) > 10.0**-scale:
            raise Invalid(
                f"is a float too coarse for {name}, and may have been rounded: keep it as an int, a Decimal or text"
            )
        number = Decimal(_digits(value))
    elif (isinstance(value, int | Decimal) and not isinstance(value, bool)) or (
        isinstance(value, str) and _NUMBER.fullmatch(value)
    ):
        number = Decimal(value)
    else:
        raise Invalid(f"is not of type {name}")
    _, digits, exponent = number.as_tuple()
    if not isinstance(exponent, int):  # NaN or infinite
        raise Invalid(f"is not of type {name}")
    if exponent < -scale and any(digits[exponent + scale :]):
        raise Invalid(f"has more digits after the point than {name} holds")
    return number


def _int(value: object) -> str:
    number = value if type(value) is int else _exact(value, 0, "int")
    if not -(2**63) <= number < 2**63:
        raise Invalid("does not fit the 64 bits of type int")
    return str(int(number))


def _sequence(value: object) -> str:
    number = value if type(value) is int else _exact(value, 0, "int")
    if not 0 <= number < 2**64:
        raise Invalid(f"is no sequence, which is a whole number from 0 to {2**64 - 1}")
    return str(int(number))


def _revision(value: object) -> str:
    if isinstance(value, str) and value:  # the server takes an empty revision for no condition
        return _json.quote(value)
    raise Invalid('is no revision: take that of get or lookup, or "none" for a key with no row')


def _decimal(value: object, field: Field) -> str:
    name = f"decimal({field.precision},{field.scale})"
    number = _exact(value, field.scale, name)
    if number and number.adjusted() >= field.precision - field.scale:
        raise Invalid(f"has more digits before the point than {name} holds")
    return str(number)


def _float(value: object) -> str:
    if isinstance(value, float):
        return _digits(value) if math.isfinite(value) else f'"{Decimal(value)}"'
    # The server refuses what a float would round.
    if isinstance(value, int | Decimal) and not isinstance(value, bool):
        return f'"{Decimal(value)}"'
    if isinstance(value, str):
        return _json.quote(value)
    raise Invalid("is not of type float")


def _bool(value: object) -> str:
    if isinstance(value, bool):
        return "true" if value else "false"
    if isinstance(value, str) and value.lower() in ("true", "false"):
        return value.lower()
    raise Invalid("is not of type bool")


def _bytes(value: object) -> str:
    # The server would read a str as base64, and many words are valid base64.
    if isinstance(value, bytes | bytearray | memoryview):
        return f'"{base64.b64encode(bytes(value)).decode()}"'
    raise Invalid("is not of type bytes")


def _deletes(value: object) -> str:
    if isinstance(value, int | float) and value in (0, 1):
        return _bool(bool(value))
    if value == "r":  # Debezium's, for a row of a snapshot. A person's R may mean removed.
        return "false"
    if isinstance(value, str) and (word := value.strip().lower()) in _DELETES | _KEEPS:
        return _bool(word in _DELETES)
    raise Invalid("is not true or false, nor one of delete, insert, update")


def parameter(value: object) -> str:
    """Returns the JSON of a query's parameter. Where JSON lacks its type it is text, which the server converts."""
    value = plain(value)
    if isinstance(value, Unreadable):
        raise Invalid(value.cause)
    if isinstance(value, datetime):
        return f'"{time_text(value, None)}"'
    if isinstance(value, date):
        return f'"{date_text(value)}"'
    if isinstance(value, bytes | bytearray | memoryview):
        return _bytes(value)
    if isinstance(value, float):
        return _float(value)
    return _string(value) if isinstance(value, UUID) else json_text(value)


def json_text(value: object, depth: int = 0) -> str:
    """Unlike json.dumps, it keeps a Decimal's digits, and does not turn a member's name into a string."""
    value = plain(value)
    if depth > _MAX_JSON_DEPTH:
        raise Invalid(f"is nested deeper than the limit of {_MAX_JSON_DEPTH} levels")
    if value is None:
        return "null"
    if isinstance(value, _json.Text):
        try:
            value.encode()
            _json.loads(value)
        except (ValueError, RecursionError):
            raise Invalid(
                "is not JSON text, which is what a json column takes from a Polars or Arrow column of strings"
            ) from None
        return value
    if isinstance(value, str):
        return _json.quote(value)
    if isinstance(value, bool):
        return _bool(value)
    if isinstance(value, int | float | Decimal):
        if not Decimal(value).is_finite():
            raise Invalid("holds NaN or an infinity, which JSON lacks")
        return _digits(value) if isinstance(value, float) else str(Decimal(value))
    if isinstance(value, list | tuple):
        return "[" + ",".join([json_text(item, depth + 1) for item in value]) + "]"
    if isinstance(value, Mapping):
        if not all(isinstance(name, str) for name in value):
            raise Invalid("has a member whose name is not a string")
        return (
            "{" + ",".join([f"{_json.quote(name)}:{json_text(item, depth + 1)}" for name, item in value.items()]) + "}"
        )
    raise Invalid(f"holds a {type(value).__name__}, which JSON lacks")
