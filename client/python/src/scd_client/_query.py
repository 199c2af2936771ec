"""A statement in SQL."""

import json
from collections.abc import Iterable, Iterator, Mapping
from functools import partial
from typing import Any

from . import _decode, _encode
from ._errors import Invalid
from ._http import Transport
from ._rows import Rows
from ._schema import Field
from ._tables import table_of


def query(transport: Transport, sql: str, params: Iterable[object], times: dict[str, object]) -> Rows[dict[str, Any]]:
    if isinstance(params, Mapping | str | bytes | set) or table_of(params):
        raise TypeError(f"params must be a list with the values of $1, $2 and so on, not a {type(params).__name__}")
    texts = []
    for number, value in enumerate(params, 1):
        try:
            texts.append(_encode.parameter(value))
        except Invalid as invalid:
            raise ValueError(f"parameter ${number}: {invalid.about(value).cause}") from None
    request = f'{json.dumps({"sql": sql, **times})[:-1]},"params":[{",".join(texts)}]}}'.encode()
    return Rows(_dicts(transport, request), partial(transport.arrow, "POST", "/v1/query", request))


def _dicts(transport: Transport, request: bytes) -> Iterator[dict[str, Any]]:
    answer = transport.call("POST", "/v1/query", request)
    names = _number_repeats([column["name"] for column in answer["columns"]])
    columns = [
        _decode.typed(Field.of(column["name"], column["type"]), (row[i] for row in answer["rows"]))
        for i, column in enumerate(answer["columns"])
    ]
    for values in zip(*columns, strict=True):
        yield dict(zip(names, values, strict=True))


def _number_repeats(names: list[str]) -> list[str]:
    """Gives id, id_1 for id, id, as the server does in a table."""
    taken, seen, numbered = {name.lower() for name in names}, set(), []
    for given in names:
        name, number = given, 0
        while given.lower() in seen and name.lower() in taken:
            number += 1
            name = f"{given}_{number}"
        seen.add(given.lower())
        taken.add(name.lower())
        numbered.append(name)
    return numbered
