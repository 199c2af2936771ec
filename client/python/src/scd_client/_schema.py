"""What the client needs of a definition: JSON alone does not tell a date from a string, or a float from a decimal."""

import re
from collections.abc import Container
from dataclasses import dataclass
from typing import Any

from ._errors import ScdError

_TYPE = re.compile(r"(string|int|float|bool|date|timestamp|json|bytes)|(decimal)\((\d+), ?(\d+)\)")
_DERIVED = {3: "previous_", 6: "current_"}
IS_DELETED = "scd_is_deleted"
META = ("scd_version_id", "scd_valid_from", "scd_valid_to", "scd_updated_at", "scd_is_current", IS_DELETED)
"""The columns that follow a dimension's own in a table that was read. No dimension has a column of such a name."""


@dataclass(frozen=True)
class Field:
    name: str
    kind: str
    precision: int = 0
    scale: int = 0

    @classmethod
    def of(cls, name: str, spelt: str) -> "Field":
        match = _TYPE.fullmatch(spelt)
        if not match:
            raise ScdError("unexpected_answer", f"the type {spelt} is newer than this client")
        return cls(name, match[1] or match[2], int(match[3] or 0), int(match[4] or 0))


@dataclass(frozen=True)
class Schema:
    name: str
    key: tuple[str, ...]
    fields: dict[str, Field]
    """Every column of a version, in order."""
    settable: frozenset[str]
    """All but the previous_ and current_ ones."""
    by_sequence: bool
    adds_columns: bool
    integer_ids: bool
    unknown: dict[str, Any] | None
    """The unknown member's value for each field, as the JSON parser gave it."""
    as_received: bool
    """Set for a read that takes every column to be of type 2."""

    @classmethod
    def of(cls, definition: dict[str, Any], as_received: bool = False) -> "Schema":
        fields, derived = {}, {} if as_received else _DERIVED
        given, unknown = definition.get("unknown"), {}
        for column in definition["columns"]:
            for prefix in ("", derived.get(column.get("scd"), "")):
                name = prefix + column["name"]
                fields[name] = Field.of(name, column["type"])
                unknown[name] = None if prefix == "previous_" else (given or {}).get(column["name"])
        return cls(
            name=definition["name"],
            key=tuple(definition["key"]),
            fields=fields,
            settable=frozenset(column["name"] for column in definition["columns"]),
            by_sequence=definition.get("order") == "sequence",
            adds_columns=definition.get("new_columns") == "add",
            integer_ids=definition.get("version_ids") == "integer",
            unknown=None if given is None else unknown,
            as_received=bool(as_received),
        )

    def altered(self) -> ScdError:
        return ScdError("dimension_changed", f"the columns of {self.name} have changed meanwhile: run it again")

    def comes_with_a_read(self, name: object, given: Container[object]) -> bool:
        """Whether a write leaves out a column that is not settable, because every row that was read has it.

        current_x without x among the given columns is more likely meant to set x, and so is not left out.
        """
        return name in META or (name in self.fields and str(name).partition("_")[2] in given)

    def resembling(self, name: object) -> str | None:
        """Returns the column whose name differs only by case, spaces or punctuation."""
        folded = _fold(name)
        return next((known for known in self.fields if _fold(known) == folded), None)

    def unsettable(self, name: object) -> str:
        """Says why a name is not among the settable."""
        if name in self.fields:
            return "the column is worked out from another, and cannot be set"
        near = self.resembling(name)
        return "the dimension has no such column" + (f'; did you mean "{near}"?' if near else "")


def _fold(name: object) -> str:
    return re.sub(r"[\s_.-]", "", str(name)).lower()
