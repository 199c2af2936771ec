"""What all the calls on a dimension share."""

import json
from collections.abc import Iterator
from functools import partial
from typing import Any

from . import _decode
from ._errors import ScdError
from ._http import Transport
from ._schema import Schema
from ._send import Post
from ._times import Time, argument


class Resource:
    """A dimension, or all of them: a path under which the API has routes."""

    _transport: Transport
    _path: str

    def _post(self, verb: str) -> Post:
        return partial(self._transport.call, "POST", f"{self._path}:{verb}")

    def _ask(self, verb: str, **request: object) -> Any:
        return self._post(verb)(json.dumps(request).encode())


class Handle(Resource):
    """One dimension."""

    def definition(self) -> dict[str, Any]:
        """Returns the definition with its defaults filled in, as Client.define takes it."""
        definition: dict[str, Any] = _decode.json_value(self._transport.call("GET", self._path))
        return definition

    def _schema(self, as_received: bool = False) -> Schema:
        return Schema.of(self._transport.call("GET", self._path), as_received)

    def _check_unaltered(self, schema: Schema) -> None:
        """An answer does not name its types. They are known if the definition is the same before and after it."""
        if self._schema(schema.as_received).fields != schema.fields:
            raise schema.altered()

    def _of_row(self, route: str, query: dict[str, object]) -> Any:
        """Returns None if there is no such row."""
        try:
            return self._transport.call("GET", f"{self._path}/{route}", query=query)
        except ScdError as error:
            if error.reason == "row_not_found":
                return None
            raise

    def _pages(self, schema: Schema, route: str, query: dict[str, object]) -> Iterator[dict[str, Any]]:
        while True:
            page = self._transport.call("GET", f"{self._path}/{route}", query=query)
            self._check_unaltered(schema)
            yield page
            if not page["next_page_token"]:
                return
            query = {**query, "page_token": page["next_page_token"]}


def at_most_one(**arguments: object) -> None:
    if sum(value is not None for value in arguments.values()) > 1:
        raise ValueError(f"give only one of {' and '.join(arguments)}")


def exactly_one(**arguments: object) -> None:
    if sum(value is not None for value in arguments.values()) != 1:
        raise ValueError(f"give one of {' and '.join(arguments)}")


def times(**arguments: Time | None) -> dict[str, object]:
    return {name: argument(name, value) for name, value in arguments.items()}


def flags(**arguments: bool) -> dict[str, object]:
    """Returns the query parameters for those that are set."""
    return {name: "true" for name, value in arguments.items() if value}
