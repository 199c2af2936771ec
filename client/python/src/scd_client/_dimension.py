"""One dimension, with all its calls."""

import re
from typing import Literal

from ._audit import Audit
from ._http import Transport
from ._operations import Operations
from ._reads import Reads
from ._writes import Writes

_NAME = re.compile(r"[a-z][a-z0-9_]{0,127}")


def check_name(what: str, name: object) -> None:
    """In a path, a slash or a colon would choose another route."""
    if not isinstance(name, str) or not _NAME.fullmatch(name):
        raise ValueError(f"{name!r} is not a {what}'s name, which is [a-z][a-z0-9_]* and has at most 128 characters")


class Dimension(Writes, Reads, Audit, Operations):
    """A dimension, from Client.define or Client.dimension.

    Each call reads the definition anew, so a handle that is kept does not misread a column that was altered.
    A time is a datetime with a zone, a date, or RFC 3339 text. Where a call takes timezone, such as "UTC" or
    "Europe/Berlin", that is the zone of the times that have none.
    """

    def __init__(self, transport: Transport, name: str) -> None:
        check_name("dimension", name)
        self._transport, self._name, self._path = transport, name, f"/v1/dimensions/{name}"
        self._status_path = f"{self._path}/status"

    @property
    def name(self) -> str:
        return self._name

    def __repr__(self) -> str:
        return f"<Dimension {self._name} at {self._transport.url}>"

    def drop(self, *, tables: Literal["drop", "keep"] | None = None) -> list[str]:
        """Removes the dimension and its history for good.

        If the server has a destination, tables must say what becomes of the dimension's tables there.
        Returns the destinations that have yet to drop them, because they are down or suspended.
        """
        pending: list[str] = self._transport.call("DELETE", self._path, query={"tables": tables})["pending"]
        return pending
