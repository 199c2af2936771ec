"""What the arguments of an upsert, a correction and a delete mean, alone or in a write to several dimensions."""

from dataclasses import dataclass
from types import EllipsisType
from typing import Literal

from ._changes import Changes, members
from ._handle import at_most_one, exactly_one
from ._schema import Schema
from ._tables import table_of
from ._times import Time, zone_named

Missing = Literal["null", "unchanged"]
Revision = str | EllipsisType
"""The default is ..., because None is a revision that went missing, and must not mean that there is no condition."""


@dataclass(kw_only=True)
class Arguments:
    op: Literal["upsert", "replace", "correct", "delete"]
    time: Time | None = None
    time_column: str | None = None
    until: Time | None = None
    until_column: str | None = None
    sequence: int | None = None
    sequence_column: str | None = None
    delete_column: str | None = None
    if_revision: Revision = ...
    revision_column: str | None = None
    missing: Missing = "null"
    timezone: str | None = None
    add_columns: bool = False

    def changes(self, rows: object, schema: Schema) -> Changes:
        revision = None
        if self.if_revision is not ...:
            revision = "" if self.if_revision is None else self.if_revision  # and an empty one is refused
        at_most_one(if_revision=revision, revision_column=self.revision_column)
        at_most_one(time=self.time, time_column=self.time_column)
        at_most_one(sequence=self.sequence, sequence_column=self.sequence_column)
        if self.missing not in ("null", "unchanged"):
            raise ValueError('missing must be "null" or "unchanged"')
        if self.op == "replace" and self.missing == "unchanged":
            raise ValueError('a replace leaves no column unchanged, so it cannot have missing="unchanged"')
        if self.op == "correct":
            exactly_one(time=self.time, time_column=self.time_column)
            exactly_one(until=self.until, until_column=self.until_column)
        elif self.sequence_column is None:
            check_sequence(schema, self.sequence)
        if self.op == "delete" and self.revision_column is not None and table_of(rows) is None:
            raise TypeError("revision_column needs the keys in a table")
        zone = zone_named(self.timezone)
        return Changes(
            rows,
            schema,
            zone,
            self.op,
            shared=members(zone, time=self.time, until=self.until, sequence=self.sequence, if_revision=revision),
            member_columns={
                "time": self.time_column,
                "until": self.until_column,
                "sequence": self.sequence_column,
                "if_revision": self.revision_column,
            },
            delete_column=self.delete_column,
            omit_missing=self.missing == "unchanged",
            add_columns=self.add_columns,
        )


def check_sequence(schema: Schema, sequence: int | None) -> None:
    if schema.by_sequence and sequence is None:
        raise ValueError(f"{schema.name} is ordered by sequence, and a write without one would come before all others")
