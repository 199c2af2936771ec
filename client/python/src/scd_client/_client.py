"""The connection to a server."""

import json
import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from ._atomic import Write
from ._decode import json_value
from ._dimension import Dimension, check_name
from ._encode import json_text
from ._errors import Invalid, ScdError
from ._handle import flags, times
from ._http import Path, Query, Transport
from ._operations import Operations
from ._query import query
from ._rows import Rows
from ._times import Time


class Client(Operations):
    """A server, by its HTTP port. Threads may share it, and it survives a fork.

    token is by default SCD_TOKEN. It goes beyond loopback only over https, unless allow_plaintext_token is true,
    which is by default SCD_ALLOW_PLAINTEXT_TOKEN.
    tls_ca names a private authority, which takes the place of the system's.
    timeout is the longest silence, in seconds, and retries is how often one request is sent again.
    """

    def __init__(
        self,
        url: str = "http://127.0.0.1:7080",
        *,
        token: str | None = None,
        allow_plaintext_token: bool | None = None,
        tls_ca: Path | None = None,
        client_cert: Path | None = None,
        client_key: Path | None = None,
        timeout: float | None = 300,
        retries: int = 7,
    ) -> None:
        token = os.environ.get("SCD_TOKEN") if token is None else token
        if allow_plaintext_token is None:  # the variable is spelt as the command line takes it
            allow_plaintext_token = os.environ.get("SCD_ALLOW_PLAINTEXT_TOKEN", "").lower() in ("1", "t", "true")
        self._transport = Transport(
            url, token, allow_plaintext_token, tls_ca, client_cert, client_key, timeout, retries
        )
        self._path, self._status_path = "/v1/dimensions", "/v1/status"

    def define(self, definition: Mapping[str, Any], *, allow_drop: bool = False) -> Dimension:
        """Creates a dimension, or alters it to be as defined. The definition is as in a file for `scd apply`.

        With a query it waits for the refresh. If that fails, it raises refresh_failed, and the definition stays.
        """
        dimension = self.dimension(definition.get("name", ""))
        answer = self._apply(definition, flags(allow_drop=allow_drop))
        if cause := answer.get("derived", {}).get("error"):
            raise ScdError("refresh_failed", f"the query of {dimension.name} failed: {cause}")
        return dimension

    def plan(self, definition: Mapping[str, Any]) -> dict[str, Any]:
        """Returns what define would do, as `scd apply --dry-run --json` does, and changes nothing."""
        return dict(json_value(self._apply(definition, flags(dry_run=True))))

    def _apply(self, definition: Mapping[str, Any], query: Query) -> Any:
        try:
            body = json_text(definition).encode()
        except Invalid as invalid:
            raise ValueError(f"the definition {invalid.cause}") from None
        return self._transport.call("PUT", self.dimension(definition.get("name", ""))._path, body, query)

    def dimension(self, name: str) -> Dimension:
        """Returns a dimension by its name, without asking the server."""
        return Dimension(self._transport, name)

    def dimensions(self) -> list[Dimension]:
        """Returns the dimensions that the caller may read, in order of name."""
        return [self.dimension(found["name"]) for found in self._transport.call("GET", self._path)["dimensions"]]

    def sql(
        self, statement: str, params: Iterable[object] = (), *, as_of: Time | None = None, known_at: Time | None = None
    ) -> Rows[dict[str, Any]]:
        """Gives the result of one read-only statement. It runs when its rows or a table are asked for.

        params are the values of $1, $2 and so on. With as_of, a dimension's bare name means its rows as of that time.
        """
        return query(self._transport, statement, params, times(as_of=as_of, known_at=known_at))

    @contextmanager
    def write(self, *, tag: str | None = None, request_id: str | None = None) -> Iterator[Write]:
        """Gathers changes of several dimensions in a `with` block, and commits all or none of them at its end.

        If the block raises an exception, nothing is sent.
        """
        write = Write(self._transport, tag, request_id)
        try:
            yield write
        finally:
            write._open = False
        write._commit()

    def run_source(self, name: str, *, force: bool = False) -> dict[str, Any]:
        """Runs a source now, as `scd source run` does, and returns the run once its rows are stored."""
        check_name("source", name)
        request = json.dumps({"force": bool(force)}).encode()
        return dict(json_value(self._transport.call("POST", f"/v1/sources/{name}:run", request)["run"]))

    def check(self) -> int:
        """Reads the whole store, and returns how many records it has. Damage raises store_damaged."""
        return int(self._transport.call("POST", "/v1/store:check", b"{}")["records"])

    def close(self) -> None:
        """Closes the idle connections. A later call opens a new one."""
        self._transport.close()

    def __enter__(self) -> "Client":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"Client({self._transport.url!r})"
