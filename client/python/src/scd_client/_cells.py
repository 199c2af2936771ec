"""The scalars of pandas and NumPy as plain Python values, with nothing lost that a column needs to judge them."""

import math
import struct
import sys
from dataclasses import dataclass
from datetime import date, datetime, timedelta, timezone
from decimal import Decimal
from enum import Enum
from typing import Any

_PLAIN = {type(None), str, int, float, bool, bytes, Decimal, date, datetime, dict, list}
_NANOSECONDS = {"s": 10**9, "ms": 10**6, "us": 10**3, "ns": 1}
_EPOCH = datetime(1970, 1, 1)
_EPOCH_UTC = _EPOCH.replace(tzinfo=timezone.utc)
OUT_OF_RANGE = "is outside the years 1 to 9999"


@dataclass(frozen=True, repr=False)
class Unreadable:
    """Stands for a cell that is at fault, so that it spoils only its own row."""

    shown: str
    cause: str

    def __repr__(self) -> str:
        return self.shown


class Narrow(float):
    """A float of 32 or 16 bits, which starts to round much sooner than Python's."""

    bits: int

    @classmethod
    def of(cls, value: float, bits: int) -> "Narrow":
        narrow = cls(value)
        narrow.bits = bits
        return narrow

    def spacing(self) -> float:
        return math.ulp(self) * (2**29 if self.bits == 32 else 2**42)

    def digits(self) -> str:
        """The shortest that read back as the same: 0.1, where widening would give 0.10000000149011612."""
        form = "<f" if self.bits == 32 else "<e"
        for precision in range(1, 10):
            text = f"{self:.{precision}g}"
            try:
                if struct.unpack(form, struct.pack(form, float(text)))[0] == self:
                    return text
            except OverflowError:  # rounded up, past the largest
                continue
        return float.__repr__(self)


def instant(count: int, unit: str, zoned: bool) -> datetime | Unreadable:
    """Cuts towards the past, as the server does, also before 1970."""
    try:
        return (_EPOCH_UTC if zoned else _EPOCH) + timedelta(microseconds=count * _NANOSECONDS[unit] // 1000)
    except OverflowError:
        return Unreadable(f"{count} {unit} since 1970", OUT_OF_RANGE)


def instants(counts: list[int | None], unit: str, zoned: bool) -> list[Any]:
    """Is instant for a column, and about twice as quick."""
    epoch, nanoseconds = _EPOCH_UTC if zoned else _EPOCH, _NANOSECONDS[unit]
    try:
        return [None if n is None else epoch + timedelta(0, 0, n * nanoseconds // 1000) for n in counts]
    except OverflowError:
        return [None if n is None else instant(n, unit, zoned) for n in counts]


def day(count: int) -> date | Unreadable:
    try:
        return _EPOCH.date() + timedelta(days=count)
    except OverflowError:
        return Unreadable(f"{count} days since 1970", OUT_OF_RANGE)


def plain(value: Any) -> Any:
    """NA and NaT become None. NaN stays, because what it means depends on the column."""
    if type(value) in _PLAIN:
        return value
    if isinstance(value, Enum):
        return plain(value.value)
    # A library that is not loaded cannot have made the value.
    if pd := sys.modules.get("pandas"):
        if value is pd.NA or value is pd.NaT:
            return None
        if isinstance(value, pd.Timestamp):
            moment = _numpy_time(sys.modules["numpy"], value.to_datetime64())
            return moment.replace(tzinfo=timezone.utc) if value.tzinfo and isinstance(moment, datetime) else moment
    if np := sys.modules.get("numpy"):
        if isinstance(value, np.datetime64):
            return _numpy_time(np, value)
        if isinstance(value, np.float32 | np.float16):
            return Narrow.of(float(value), value.itemsize * 8)
        if isinstance(value, np.generic) and not isinstance(value, np.timedelta64):  # which would pass for an int
            return value.item()
        if isinstance(value, np.ndarray) and value.ndim:
            return list(value)
    return value


def _numpy_time(np: Any, value: Any) -> date | Unreadable | None:
    if np.isnat(value):
        return None
    unit, step = np.datetime_data(value.dtype)
    if unit in _NANOSECONDS:
        return instant(int(value.astype("int64")) * step, unit, zoned=False)
    moment = value.item()
    return (
        moment
        if isinstance(moment, date)
        else Unreadable(repr(value), OUT_OF_RANGE + ", or in a unit below nanoseconds")
    )


def is_missing(value: Any) -> bool:
    """For a plain value outside a float column, where NaN can only be pandas' mark for a gap."""
    return value is None or (isinstance(value, float) and math.isnan(value))
