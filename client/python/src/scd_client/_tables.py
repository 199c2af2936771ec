"""One face for the tables of pandas, Polars and Arrow. No library is imported unless the caller has done so."""

import sys
from collections.abc import Sequence
from typing import Any, Protocol

from . import _arrow, _pandas, _polars
from ._schema import Field

SLICE = 5000
"""How many rows of a table are held as Python values at once."""


class Table(Protocol):
    columns: Sequence[Any]
    index_names: Sequence[Any]
    """The named levels of a pandas index, which can be read like columns."""
    length: int
    json_as_text: bool
    """Whether part takes a json column as text, or else as Python values."""

    def cells(self, name: Any, start: int, stop: int, for_json: bool = False) -> list[Any]:
        """Returns None for a missing cell."""

    def type_of(self, name: Any) -> str | None:
        """Returns the type, as in a definition, that holds a column's dtype. It is None if only the cells can tell."""

    def part(self, field: Field, values: list[Any]) -> Any:
        """Returns a piece of a new column, whose type depends only on the field."""

    def matched(self, flags: list[bool]) -> Any:
        """Returns a piece of a column of booleans that has no gaps."""

    def extended(self, added: dict[str, list[Any]]) -> Any:
        """Returns a new table that also has these columns, each given as one or more parts."""


def _is(value: object, library: str, *classes: str) -> bool:
    module = sys.modules.get(library)
    return module is not None and isinstance(value, tuple(getattr(module, name) for name in classes))


def table_of(value: object) -> Table | None:
    if _is(value, "pandas", "DataFrame"):
        return _pandas.Frame(value)
    if _is(value, "polars", "DataFrame"):
        return _polars.Frame(value)
    if _is(value, "pyarrow", "Table", "RecordBatch"):
        return _arrow.Frame(value)
    if _is(value, "polars", "LazyFrame"):
        raise TypeError("a LazyFrame has no rows yet: collect() it")
    return None


def cells_of(value: object) -> list[Any] | None:
    """Reads a lone column."""
    if _is(value, "pandas", "Series", "Index") and not _is(value, "pandas", "MultiIndex"):
        return _pandas.cells(sys.modules["pandas"].Series(value))
    if _is(value, "polars", "Series"):
        return _polars.cells(value)
    if _is(value, "pyarrow", "Array", "ChunkedArray"):
        return _arrow.cells(value)
    return None


def require(table: Table, name: Any) -> None:
    count = list(table.columns).count(name) or list(table.index_names).count(name)
    if count != 1:
        raise ValueError(f"the table has the column {name!r} twice" if count else f"the table has no column {name!r}")
