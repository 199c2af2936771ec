"""Sending changes in batches, or whole in one request."""

import json
import re
import uuid
from collections import Counter
from collections.abc import Callable, Sequence
from datetime import datetime
from typing import Any

from . import _decode
from ._changes import Changes
from ._errors import Invalid, ScdError
from ._http import MAX_BODY
from ._results import Preview, Reject, SnapshotResult, WriteResult
from ._times import read_time

Post = Callable[[bytes], Any]

BATCH_BYTES = 4 << 20  # the smallest --memory takes this, however many values it holds
_MAX_CONTENT = MAX_BODY - 4096  # leaves room for the labels
_MAX_ROWS = 1_000_000
_COUNTS = ("accepted", "late", "duplicates", "conflicts", "suppressed", "scheduled")
_PLACE = re.compile(r"(?:change|row|lookup) (\d+)(?=[:,])")


def check_batch_size(size: int) -> None:
    if not 1 <= size <= 1_000_000:
        raise ValueError("batch_size must be from 1 to 1,000,000")


def renumber(error: ScdError, rows: Sequence[int]) -> None:
    """The server counts within its request, and the caller within the whole input."""
    if (match := _PLACE.match(error.message)) and int(match[1]) < len(rows):
        error.row = rows[int(match[1])]
        _reword(error, f"row {error.row}{error.message[match.end() :]}")


def _reword(error: ScdError, message: str) -> None:
    error.message, error.args = message, (error.reason, message)


def labels(tag: str | None, request_id: str | None) -> tuple[str, str]:
    """The tag is part of what a repeated request must repeat, so its default follows from the id."""
    if request_id is not None and not 0 < len(request_id.encode()) <= 240:
        raise ValueError("request_id must have 1 to 240 bytes")
    request_id = request_id or f"python-{uuid.uuid4().hex}"
    return tag or request_id, request_id


def body(name: str, items: list[bytes], members: str = "", **settings: object) -> bytes:
    return f'{json.dumps(settings)[:-1]},{members}"{name}":['.encode() + b",".join(items) + b"]}"


class Batches:
    """Sends one call's changes in order, a batch at a time, because arrival decides a tie."""

    def __init__(
        self,
        post: Post,
        changes: Changes,
        tag: str | None,
        request_id: str | None,
        skip_invalid: bool,
        dry_run: bool,
        size: int,
    ) -> None:
        check_batch_size(size)
        self._post, self._source, self._size = post, changes, size
        self._skip_invalid, self._dry_run = bool(skip_invalid), bool(dry_run)
        self._tag, self._request_id = labels(tag, request_id)
        # What has been acknowledged:
        self._ids: list[str] = []
        self._recorded_at: datetime | None = None
        self._counts: Counter[str] = Counter()
        self._rejected: list[Reject] = []
        self._preview: tuple[Preview, ...] | None = None
        # The batch at hand:
        self._changes: list[bytes] = []
        self._rows: list[int] = []
        self._rejects: list[Reject] = []
        self._bytes = 0

    def write(self) -> WriteResult:
        try:
            for number, text in enumerate(self._source):
                self._add(number, text)
            self._send()
        except ScdError as error:
            error.written = self._result()
            _reword(error, f"{error.message}. {self._progress(error.in_doubt)}")
            raise
        except BaseException as other:  # the iterable's own, or an interrupt, which keeps its type
            if self._ids or self._changes:
                vars(other).setdefault("__notes__", []).append(
                    self._progress(in_doubt=not isinstance(other, Exception))
                )
            raise
        return self._result()

    def _add(self, number: int, text: str | Invalid) -> None:
        try:
            if isinstance(text, Invalid):
                raise text
            change = text.encode()
            if len(change) > _MAX_CONTENT:
                raise Invalid(f"it is over the limit of {MAX_BODY >> 20} MiB for a request")
        except Invalid as invalid:
            if not self._skip_invalid:
                raise invalid.error("invalid_change", number) from None
            self._rejects.append(Reject(row=number, column=invalid.column, message=invalid.at(number)))
            return
        if self._bytes + len(change) > BATCH_BYTES:
            self._send()
        self._changes.append(change)
        self._rows.append(number)
        self._bytes += len(change) + 1
        if len(self._changes) >= self._size:
            self._send()

    def _send(self) -> None:
        if self._changes:
            settings: dict[str, Any] = {"tag": self._tag, "skip_invalid": self._skip_invalid}
            if not self._dry_run:
                settings["request_id"] = f"{self._request_id}/{len(self._ids)}"
            else:
                settings |= {"dry_run": True, "preview": self._preview is None}
            try:
                answer = self._post(body("changes", self._changes, add_columns=self._source.added, **settings))
            except ScdError as error:
                renumber(error, self._rows)
                raise
            if not self._dry_run:
                self._ids.append(answer["batch"])
                self._recorded_at = read_time(answer["recorded_at"])
            elif self._preview is None:
                self._preview = _previews(self._source, answer)
            self._counts.update({name: answer[name] for name in _COUNTS})
            for reject in answer["rejected"]:
                row = self._rows[reject["index"]]
                message = _PLACE.sub(f"row {row}", reject["message"], count=1)
                self._rejects.append(Reject(row=row, column=reject["column"] or None, message=message))
        self._rejected += sorted(self._rejects, key=lambda reject: reject.row)
        self._changes, self._rows, self._rejects, self._bytes = [], [], [], 0

    def _result(self) -> WriteResult:
        counts = {name: self._counts[name] for name in _COUNTS}
        return WriteResult(
            tag=self._tag,
            batches=tuple(self._ids),
            recorded_at=self._recorded_at,
            rejected=tuple(self._rejected),
            preview=self._preview or (),
            **counts,
        )

    def _progress(self, in_doubt: bool) -> str:
        if self._dry_run or not (self._ids or in_doubt):
            return "Nothing was written."
        done = self._counts["accepted"] + len(self._rejected)
        doubt = ", and the next batch may have been" if in_doubt else ""
        return f"Of the first {done} rows, {self._counts['accepted']} were written{doubt}. The tag is {self._tag}."


def nothing_written(tag: str) -> WriteResult:
    counts: dict[str, Any] = dict.fromkeys(_COUNTS, 0)
    return WriteResult(tag=tag, batches=(), recorded_at=None, rejected=(), **counts)


def _previews(changes: Changes, answer: dict[str, Any]) -> tuple[Preview, ...]:
    keys = answer.get("preview", {}).get("keys", [])
    return tuple(_decode.record(Preview, changes.schema, key) for key in keys)


def whole(changes: Changes, advice: str) -> list[bytes]:
    """Returns all the changes, for a write that must be one request."""
    items, size = [], 0
    for number, text in enumerate(changes):
        if isinstance(text, Invalid):
            raise text.error("invalid_change", number) from None
        items.append(text.encode())
        size += len(items[-1]) + 1
        if size > _MAX_CONTENT or len(items) > _MAX_ROWS:
            raise ScdError(
                "limit_exceeded",
                f"one request holds at most {MAX_BODY >> 20} MiB of JSON and {_MAX_ROWS:,} rows, "
                f"and row {number} is past that. Nothing was written. {advice}",
            )
    return items


def post_whole(post: Post, request: bytes, tag: str, rows: int = 0) -> Any:
    try:
        return post(request)
    except ScdError as error:
        renumber(error, range(rows))
        if error.in_doubt:
            _reword(error, f"{error.message}. It may have been written. The tag is {tag}.")
        raise


def snapshot(
    post: Post, rows: Changes, position: str, force: bool, dry_run: bool, tag: str | None, request_id: str | None
) -> SnapshotResult:
    """One request: each part of a split snapshot would delete the rows of the others."""
    tag, request_id = labels(tag, request_id)
    items = whole(rows, "Save it as Parquet and run `scd load --snapshot`, which streams any size")
    settings = {"request_id": request_id, "tag": tag, "force": bool(force), "dry_run": bool(dry_run)}
    answer = post_whole(post, body("rows", items, position, add_columns=rows.added, **settings), tag, len(items))
    return _decode.record(SnapshotResult, rows.schema, answer, tag=tag)
