"""What calls return. Fields may be added, so none is positional."""

from dataclasses import dataclass
from datetime import datetime
from typing import Annotated, Any, Literal

# The notes tell the decoder to read these by the dimension's types.
Key = Annotated[tuple[Any, ...], "key"]
"""A value for each column of the key, even if there is only one."""
Values = Annotated[dict[str, Any], "values"]


@dataclass(frozen=True, kw_only=True, slots=True)
class Version:
    """A row as it stood from valid_from up to, but not including, valid_to. Times are in UTC."""

    values: dict[str, Any]
    """Every column, the previous_ and current_ ones included."""
    version_id: str
    valid_from: datetime
    valid_to: datetime | None
    """None while the version is open."""
    updated_at: datetime
    deleted: bool
    """Set on the version that a delete adds under hard_deletes: new_record."""
    current: bool = False
    """Set on the key's current row. If a change is scheduled, that is not the open version."""
    revision: str | None = None
    """For if_revision. Only get and lookup give it, and not with known_at."""


@dataclass(frozen=True, kw_only=True, slots=True)
class Reject:
    """A row that skip_invalid left out."""

    row: int
    """Its place in the whole input, from 0, whatever a DataFrame's index says."""
    column: str | None
    message: str


@dataclass(frozen=True, kw_only=True, slots=True)
class Preview:
    """A key's versions, from the first that a write would change to the last."""

    key: Key
    before: tuple[Version, ...]
    after: tuple[Version, ...]
    truncated: bool


@dataclass(frozen=True, kw_only=True, slots=True)
class WriteResult:
    """The sum of the batches of one upsert, correction or delete."""

    tag: str
    batches: tuple[str, ...]
    recorded_at: datetime | None
    """That of the last batch, and so a known_at that includes them all. None if there was no batch."""
    accepted: int
    """The rows that were not rejected, those counted below included."""
    rejected: tuple[Reject, ...]
    late: int
    duplicates: int
    conflicts: int
    suppressed: int
    scheduled: int = 0
    preview: tuple[Preview, ...] = ()
    """From a dry run: up to 20 of the keys that its first batch would change."""


@dataclass(frozen=True, kw_only=True, slots=True)
class SnapshotResult:
    """A snapshot's batch. The counts compare it with the rows as they stood just before its time."""

    tag: str
    batch: str
    recorded_at: datetime | None
    """None in a dry run."""
    accepted: int
    inserted: int
    updated: int
    unchanged: int
    deleted: int
    suppressed: int
    scheduled: int = 0


@dataclass(frozen=True, kw_only=True, slots=True)
class TruncateResult:
    tag: str
    batch: str
    recorded_at: datetime
    deleted: int
    scheduled: int


@dataclass(frozen=True, kw_only=True, slots=True)
class Count:
    """A dimension's size at one moment."""

    rows: int
    keys: int
    versions: int
    batches: int
    estimated: bool
    earliest: datetime | None
    latest: datetime | None
    horizon: datetime | None


@dataclass(frozen=True, kw_only=True, slots=True)
class FirstSet:
    """The change since which a column has had its value."""

    time: datetime | None
    batch: str
    tag: str
    recorded_at: datetime | None


@dataclass(frozen=True, kw_only=True, slots=True)
class Origin:
    """A value, and the last change that set it. op is None if no change has."""

    value: Any
    valid_from: datetime
    valid_to: datetime | None
    """The value's own period, which a change of another column does not end."""
    op: str | None
    time: datetime | None
    until: datetime | None
    """For a correction: the end of its span."""
    sequence: int
    batch: str
    tag: str
    recorded_at: datetime | None
    first_set: FirstSet | None


@dataclass(frozen=True, kw_only=True, slots=True)
class Change:
    """A change of one key, as it is kept."""

    op: str
    values: Values
    """The columns that it sets, without the key's."""
    time: datetime
    until: datetime | None
    sequence: int
    effective_at: datetime | None
    version_id: str
    batch: str
    batch_kind: str | None
    tag: str
    recorded_at: datetime | None
    reverted: bool


@dataclass(frozen=True, kw_only=True, slots=True)
class Batch:
    """An entry in a dimension's log."""

    batch: str
    kind: str
    recorded_at: datetime
    tag: str
    changes: int
    earliest: datetime | None
    reverted_by: str
    caller: str
    reverts: tuple[str, ...]
    """For a revert: the first 20 of the batches that it retracted."""
    reverts_count: int


@dataclass(frozen=True, kw_only=True, slots=True)
class Difference:
    """A key's row on two sides. A side that has no row is None."""

    key: Key
    before: Version | None
    after: Version | None
    changed_columns: tuple[str, ...]

    @property
    def kind(self) -> Literal["added", "changed", "removed"]:
        if self.before is None and self.after is not None:
            return "added"
        return "removed" if self.before is not None and self.after is None else "changed"


@dataclass(frozen=True, kw_only=True, slots=True)
class SpanDifference(Difference):
    """A key's row without some batches and with them, from start up to end."""

    start: datetime
    end: datetime | None
    """None while the span is open."""


@dataclass(frozen=True, kw_only=True, slots=True)
class Impact:
    """What a revert does to the current rows and the versions."""

    keys: int
    rows_added: int
    rows_changed: int
    rows_removed: int
    versions_added: int
    versions_changed: int
    versions_removed: int
    sample: tuple[Difference, ...]
    """The current rows of up to 20 of the keys."""


@dataclass(frozen=True, kw_only=True, slots=True)
class RevertResult:
    batch: str
    """The revert's own id. It is empty if nothing was written."""
    recorded_at: datetime | None
    batches: int
    changes: int
    impact: Impact | None


@dataclass(frozen=True, kw_only=True, slots=True)
class EraseResult:
    batch: str
    recorded_at: datetime | None
    erased: int
    not_found: int
    changes: int
    versions: int


@dataclass(frozen=True, kw_only=True, slots=True)
class Event:
    """What a watch yields. Pass over a kind that you do not know."""

    kind: str
    """changed, erased, altered or caught_up."""
    cursor: str
    """Resumes a watch after this event."""
    key: Key
    """Empty unless the kind is changed."""
    row: Version | None
    """The key's current row as the event was sent, which may be after later batches."""
    since: datetime | None
    """The earliest time affected."""
    version_ids: tuple[str, ...]
    former_version_ids: tuple[str, ...]
    definition: dict[str, Any] | None
    """Set if the kind is altered."""
    batch: str
    recorded_at: datetime | None
