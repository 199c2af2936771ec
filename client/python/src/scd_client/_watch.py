"""A watch, which outlives its connections."""

import logging
import threading
from collections.abc import Iterator
from typing import Any

from . import _decode
from ._errors import ScdError
from ._handle import flags
from ._http import Lines, Transport, backoff
from ._results import Event
from ._schema import Schema

_log = logging.getLogger("scd_client")
# The reasons that pass with time. unexpected_answer is a proxy's page while the server restarts.
_PASSING = {
    "cancelled",
    "connection_failed",
    "deadline_exceeded",
    "overloaded",
    "stopping",
    "store_failed",
    "store_unavailable",
    "unexpected_answer",
}


class Watch(Iterator[Event]):
    """The events of a dimension, from Dimension.watch. One thread reads it, and any thread may close it."""

    cursor: str | None
    """Resumes after the last event that was yielded."""

    def __init__(self, transport: Transport, path: str, cursor: str | None, from_beginning: bool, follow: bool) -> None:
        self.cursor, self._transport, self._path, self._follow = cursor, transport, path, follow
        self._closed = threading.Event()
        self._reading = threading.Lock()
        self._connect(transport, {"cursor": cursor, **flags(from_beginning=from_beginning)})

    def _connect(self, transport: Transport, start: dict[str, object]) -> None:
        """Reads ahead to the first event, whose cursor fixes where a watch from now has started."""
        while True:
            self._schema = Schema.of(transport.call("GET", self._path))
            self._lines: Lines = transport.lines(f"{self._path}/watch", start)
            self._ahead: dict[str, Any] | None = self._lines.read()
            # The first event's types are known if the definition has not changed. A later event says if it has.
            if Schema.of(transport.call("GET", self._path)).fields == self._schema.fields:
                return
            self._lines.close()

    def __next__(self) -> Event:
        with self._reading:
            try:
                event = self._event(self._read())
            except BaseException:  # a line may be half read, and a second try would skip its event
                self._closed.set()
                self._lines.close()
                raise
        self.cursor = event.cursor
        if event.kind == "caught_up" and not self._follow:
            self.close()
        return event

    def _read(self) -> dict[str, Any]:
        failures = 0
        while not self._closed.is_set():
            try:
                if failures:
                    transport = self._transport.without_retries() if self._follow else self._transport
                    self._connect(transport, {"cursor": self.cursor})
                raw, self._ahead = self._ahead or self._lines.read(), None
                return raw
            except ScdError as error:
                self._lines.close()
                if self._closed.is_set():
                    break
                if error.reason not in _PASSING or (failures and not self._follow):
                    raise
                _log.warning("the watch of %s resumes after %s", self._schema.name, error)
            self._closed.wait(backoff(failures))
            failures += 1
        raise StopIteration

    def _event(self, raw: dict[str, Any]) -> Event:
        if "definition" in raw:
            self._schema = Schema.of(raw["definition"])
        return _decode.record(Event, self._schema, raw if raw["kind"] == "altered" else {**raw, "definition": None})

    def close(self) -> None:
        """Ends the iteration, even while it waits for an event."""
        self._closed.set()
        self._lines.interrupt()
        if self._reading.acquire(blocking=False):  # or else the reader closes the connection
            self._lines.close()
            self._reading.release()

    def __enter__(self) -> "Watch":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
