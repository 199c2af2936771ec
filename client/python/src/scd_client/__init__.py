"""A client for scd, which keeps slowly changing dimensions as a service. Only the names here are public."""

from ._atomic import Write
from ._client import Client
from ._dimension import Dimension
from ._errors import ScdError
from ._propose import propose
from ._results import (
    Batch,
    Change,
    Count,
    Difference,
    EraseResult,
    Event,
    FirstSet,
    Impact,
    Origin,
    Preview,
    Reject,
    RevertResult,
    SnapshotResult,
    SpanDifference,
    TruncateResult,
    Version,
    WriteResult,
)
from ._rows import Rows
from ._watch import Watch

__all__ = [
    "Batch",
    "Change",
    "Client",
    "Count",
    "Difference",
    "Dimension",
    "EraseResult",
    "Event",
    "FirstSet",
    "Impact",
    "Origin",
    "Preview",
    "Reject",
    "RevertResult",
    "Rows",
    "ScdError",
    "SnapshotResult",
    "SpanDifference",
    "TruncateResult",
    "Version",
    "Watch",
    "Write",
    "WriteResult",
    "propose",
]
