"""A read that gives its rows one by one, or all at once as a table."""

import importlib
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

from . import _arrow, _pandas, _polars

_Row = TypeVar("_Row")


class Rows(Iterator[_Row]):
    """An iterator over some rows, which can also give them as a table. No row is read before either is asked for.

    A table always has all the rows, as of one moment, wherever the iterator stands. Its types do not depend on them.
    """

    def __init__(self, rows: Iterator[_Row], read_arrow: Callable[[], bytes]) -> None:
        self._rows, self._read_arrow = rows, read_arrow

    def __next__(self) -> _Row:
        return next(self._rows)

    def to_pandas(self) -> Any:
        """Returns a pandas DataFrame."""
        _need("pandas", "pandas", "pyarrow")
        return _pandas.read(self._read_arrow())

    def to_polars(self) -> Any:
        """Returns a Polars DataFrame."""
        _need("polars", "polars")
        return _polars.read(self._read_arrow())

    def to_arrow(self) -> Any:
        """Returns a pyarrow Table."""
        _need("arrow", "pyarrow")
        return _arrow.read(self._read_arrow())


def _need(extra: str, *libraries: str) -> None:
    for library in libraries:
        try:
            importlib.import_module(library)
        except ModuleNotFoundError as error:
            raise ModuleNotFoundError(
                f"to_{extra} needs {library}, which the extra [{extra}] of scd-client installs", name=library
            ) from error
