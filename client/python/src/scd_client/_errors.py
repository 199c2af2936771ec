"""The one public error, and the private one that says what is wrong with a row."""

import reprlib

from ._results import WriteResult


class ScdError(Exception):
    """A request that was refused, or got no answer."""

    reason: str
    """Stable, for programs: one of the API's, or connection_failed or unexpected_answer."""
    message: str
    """For people."""
    row: int | None = None
    """The place in the input, from 0, of the row at fault, if one was."""
    position: int | None = None
    """The place in a query's statement, from 1, of the error, if it has one."""
    written: WriteResult | None = None
    """From an upsert, a correction or a delete that had begun: the batches acknowledged before the failure."""
    in_doubt: bool = False
    """The request that failed may have taken effect all the same."""

    def __init__(self, reason: str, message: str) -> None:
        super().__init__(reason, message)
        self.reason, self.message = reason, message

    def __str__(self) -> str:
        return f"{self.reason}: {self.message}"


class Invalid(Exception):
    """A value or a row that cannot be sent.

    Until it has a column, its cause continues a sentence that starts with the value.
    """

    def __init__(self, cause: str, column: str | None = None) -> None:
        super().__init__(cause)
        self.cause, self.column = cause, column

    def about(self, value: object, column: str | None = None) -> "Invalid":
        return Invalid(f"{_brief.repr(value)} {self.cause}", column)

    def at(self, row: int) -> str:
        """Words it as the server does."""
        return f"row {row}: {self.cause}" if self.column is None else f'row {row}, column "{self.column}": {self.cause}'

    def error(self, reason: str, row: int) -> ScdError:
        error = ScdError(reason, self.at(row))
        error.row = row
        return error


class _Brief(reprlib.Repr):
    def repr_int(self, x: int, level: int) -> str:
        # Python refuses to print an int of thousands of digits.
        return repr(x) if x.bit_length() < 256 else "a very long integer"


_brief = _Brief()
_brief.maxstring = _brief.maxother = 100
