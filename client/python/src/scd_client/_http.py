"""Connections and retries. Every request is safe to repeat: a write carries its request id."""

import contextlib
import copy
import ipaddress
import os
import random
import socket
import ssl
import time
import weakref
from collections import deque
from collections.abc import Mapping
from http.client import HTTPConnection, HTTPException, HTTPResponse, HTTPSConnection
from typing import Any
from urllib.parse import quote, urlencode, urlsplit

from . import _json
from ._errors import ScdError

Path = str | os.PathLike[str]
Query = Mapping[str, object] | None

MAX_BODY = 64 << 20
_MAX_IDLE = 32
_MAX_WAIT = 30.0
_PASSING = {429, 502, 503, 504}  # a proxy sends 502 and 504 while the server restarts
_FINAL = {"query_timeout", "sync_failed"}  # they have such a status, but are answers that took long to get
_ARROW = "application/vnd.apache.arrow.stream"
_ARROW_END = b"\xff\xff\xff\xff\0\0\0\0"
_LINES = "application/x-ndjson"
_JSON = "application/json"
_jitter = random.SystemRandom()  # not the shared generator, which the caller may have seeded


def _close(idle: deque[tuple[int, HTTPConnection]]) -> None:
    with contextlib.suppress(IndexError):
        while True:
            idle.pop()[1].close()


def _is_local(host: str) -> bool:
    """Whether a name or an address stands for this machine. A connection to 0.0.0.0 or :: stays on it too."""
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        name = host.removesuffix(".")
        return name == "localhost" or name.endswith(".localhost")
    address = getattr(address, "ipv4_mapped", None) or address
    return address.is_loopback or address.is_unspecified


def _require_local(host: str) -> None:
    if not _is_local(host):
        raise ValueError(
            f"the token would travel beyond loopback without TLS, to {host}: use a url with https, or, "
            "if the network is trusted, allow_plaintext_token=True or SCD_ALLOW_PLAINTEXT_TOKEN=true"
        )


class _LocalConnection(HTTPConnection):
    """Sends nothing to another machine, whatever a resolver says of "localhost"."""

    def connect(self) -> None:
        super().connect()
        _require_local(self.sock.getpeername()[0])


class Transport:
    def __init__(
        self,
        url: str,
        token: str | None,
        allow_plaintext_token: bool,
        ca: Path | None,
        cert: Path | None,
        key: Path | None,
        timeout: float | None,
        retries: int,
    ) -> None:
        parts = urlsplit(url)
        if (
            parts.scheme not in ("http", "https")
            or not parts.hostname
            or "@" in parts.netloc
            or parts.query
            or parts.fragment
        ):
            raise ValueError(
                "url must be like http://127.0.0.1:7080 or https://scd.example.com, with the server's HTTP port"
            )
        if parts.scheme == "http" and (ca or cert or key):
            raise ValueError("tls_ca, client_cert and client_key need a url with https")
        if key and not cert:
            raise ValueError("client_key needs client_cert")
        if retries < 0 or (timeout is not None and timeout <= 0):
            raise ValueError("retries cannot be negative, and timeout must be above zero")
        self.url, self._prefix, self._timeout, self._retries = url, parts.path.rstrip("/"), timeout, retries
        self._host, self._port = parts.hostname, parts.port or (443 if parts.scheme == "https" else 80)
        self._headers = {"Content-Type": _JSON}
        if token := (token or "").strip():
            if not (token.isascii() and token.isprintable()):  # http.client's own error would quote it
                raise ValueError("the token holds a character that no token has")
            self._headers["Authorization"] = f"Bearer {token}"
        self._local_only = bool(token) and parts.scheme == "http" and not allow_plaintext_token
        if self._local_only:
            _require_local(self._host)
        self._tls = None
        if parts.scheme == "https":
            self._tls = ssl.create_default_context(cafile=ca and os.fspath(ca))
            if cert:
                self._tls.load_cert_chain(cert, key)
        # A connection is in here or with one thread, never both, because a deque's pop is atomic.
        # Each has the id of its process.
        self._idle: deque[tuple[int, HTTPConnection]] = deque()
        weakref.finalize(self, _close, self._idle)

    def close(self) -> None:
        _close(self._idle)

    def without_retries(self) -> "Transport":
        """Returns a transport that shares the connections, for a caller that waits in its own way."""
        other = copy.copy(self)
        other._retries = 0
        return other

    def call(self, method: str, path: str, body: bytes | None = None, query: Query = None) -> Any:
        """Returns the answer's JSON."""
        return self._request(_JSON, method, path, body, query)

    def arrow(self, method: str, path: str, body: bytes | None = None, query: Query = None) -> bytes:
        """Returns a whole Arrow IPC stream."""
        stream: bytes = self._request(_ARROW, method, path, body, query)
        return stream

    def lines(self, path: str, query: Query) -> "Lines":
        """Returns as soon as the answer has begun."""
        lines: Lines = self._request(_LINES, "GET", path, None, query)
        return lines

    def _request(self, accept: str, method: str, path: str, body: bytes | None, query: Query) -> Any:
        given = {name: value for name, value in (query or {}).items() if value is not None}
        target = self._prefix + path + ("?" + urlencode(given, doseq=True, quote_via=quote) if given else "")
        writes = method != "GET" and not path.endswith((":lookup", "/v1/query"))
        attempt, in_doubt, kept = 0, False, self._take()
        while True:
            # Only the first attempt uses a kept connection: what broke one has often broken them all.
            connection, reused, kept = kept or self._new(), kept is not None, None
            wait, cause = backoff(attempt), None
            try:
                if not reused:
                    connection.connect()
                was_in_doubt, in_doubt, sock = in_doubt, True, connection.sock
                response = self._exchange(connection, method, target, body, accept)
                accepted = response.status == 200 and response.headers.get_content_type() == accept
                if accepted and accept == _LINES:
                    return Lines(self.url, sock, response)
                data = response.read()
            except BaseException as failure:
                connection.close()
                if not isinstance(failure, OSError | HTTPException):
                    raise
                if reused and not isinstance(
                    failure, TimeoutError
                ):  # the server closes idle connections, so this costs no retry
                    continue
                error, cause = _no_answer(self.url, failure), failure
                passing = not isinstance(failure, ssl.SSLError) or isinstance(
                    failure, ssl.SSLEOFError | ssl.SSLZeroReturnError
                )
            else:
                self._keep(connection)
                if accepted and accept == _ARROW and data.endswith(_ARROW_END):
                    return data
                if response.status == 200 and accept == _JSON and (answer := _object(data)) is not None:
                    return answer
                error = _refusal(self.url, response.status, data)
                passing = response.status in _PASSING and error.reason not in _FINAL
                if 400 <= response.status < 499:
                    in_doubt = was_in_doubt
                with contextlib.suppress(ValueError):
                    wait = min(max(0, int(response.headers.get("Retry-After", ""))), _MAX_WAIT)
            if not passing or attempt >= self._retries:
                error.in_doubt = writes and in_doubt
                raise error from cause
            attempt += 1
            time.sleep(wait * _jitter.uniform(1, 1.5))

    def _exchange(
        self, connection: HTTPConnection, method: str, target: str, body: bytes | None, accept: str
    ) -> HTTPResponse:
        try:
            connection.request(method, target, body, {**self._headers, "Accept": accept})
        except (ConnectionError, ssl.SSLEOFError):
            # The server may have refused the request and hung up without reading its body. Its answer then says why.
            response = connection.getresponse()
            if connection.sock is not None:
                connection.sock.close()  # which takes effect once the answer has been read
                connection.sock = None
            return response
        return connection.getresponse()

    def _take(self) -> HTTPConnection | None:
        with contextlib.suppress(IndexError):
            while True:
                process, connection = self._idle.pop()
                if process == os.getpid():
                    return connection
                connection.close()  # after a fork, parent and child would read each other's answers
        return None

    def _new(self) -> HTTPConnection:
        if self._tls:
            return HTTPSConnection(self._host, self._port, timeout=self._timeout, context=self._tls)
        if self._local_only:
            return _LocalConnection(self._host, self._port, timeout=self._timeout)
        return HTTPConnection(self._host, self._port, timeout=self._timeout)

    def _keep(self, connection: HTTPConnection) -> None:
        if connection.sock is not None and len(self._idle) < _MAX_IDLE:
            self._idle.append((os.getpid(), connection))
        else:
            connection.close()


class Lines:
    """An answer that has a JSON object on each line, and no end."""

    def __init__(self, url: str, sock: socket.socket, response: HTTPResponse) -> None:
        self._url, self._socket, self._response = url, sock, response
        self.close = weakref.finalize(self, _close_answer, sock, response)

    def read(self) -> dict[str, Any]:
        try:
            line = self._response.readline()
            if not line.endswith(b"\n"):
                raise ConnectionError("the answer broke off")
        except (OSError, HTTPException) as failure:
            raise _no_answer(self._url, failure) from failure
        message = _object(line)
        if message is None or "error" in message:
            raise _refusal(self._url, 200, line)
        return message

    def interrupt(self) -> None:
        """Makes a read fail, even one that another thread waits in."""
        with contextlib.suppress(OSError):
            socket.socket.shutdown(self._socket, socket.SHUT_RDWR)  # below TLS, whose state is the reader's


def _close_answer(sock: socket.socket, response: HTTPResponse) -> None:
    response.close()
    sock.close()


def backoff(attempt: int) -> float:
    """Returns the seconds to wait after a failed attempt, which count from 0."""
    return min(0.25 * 2.0 ** min(attempt, 10), 8.0)


def _no_answer(url: str, failure: BaseException) -> ScdError:
    return ScdError("connection_failed", f"no answer from {url}: {failure!r}")


def _refusal(url: str, status: int, data: bytes) -> ScdError:
    """An answer that fails after it has begun has the status 200, and its error in a last line."""
    error = (_object(data[data.rfind(b'{"error":') :]) or {}).get("error") if status == 200 else _object(data)
    if isinstance(error, dict) and isinstance(error.get("reason"), str) and isinstance(error.get("message"), str):
        refusal = ScdError(error["reason"], error["message"])
        refusal.position = error.get("position")
        return refusal
    return ScdError("unexpected_answer", f"{url} answered {status} with {data[:200]!r}, which is not from scd's API")


def _object(data: bytes) -> dict[str, Any] | None:
    try:
        answer = _json.loads(data)
    except ValueError:
        return None
    return answer if isinstance(answer, dict) else None
