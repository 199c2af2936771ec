"""The DataFrames of pandas."""

import sys
from collections.abc import Iterable, Sequence
from typing import Any

from . import _arrow, _decode, _json
from ._cells import Narrow, Unreadable, instants
from ._schema import Field


def cells(series: Any, for_json: bool = False) -> list[Any]:
    """A cell is missing where isna says so, which in most columns includes NaN."""
    pd, kind = sys.modules["pandas"], series.dtype
    if isinstance(kind, pd.CategoricalDtype):
        # By the codes: any conversion of integer categories with a gap goes through floats.
        used = series.cat.remove_unused_categories().cat
        categories = cells(pd.Series(used.categories), for_json)
        return [None if code < 0 else categories[code] for code in used.codes.tolist()]
    if isinstance(kind, pd.ArrowDtype):
        values = _arrow.cells(series.array.__arrow_array__(), for_json and _arrow.is_json(kind.pyarrow_dtype))
    else:
        values = series.array.asi8.tolist() if kind.kind == "M" else series.tolist()
        if (gaps := series.isna()).any():
            values = [None if gap else value for value, gap in zip(values, gaps.tolist(), strict=True)]
        if kind.kind == "M":
            values = instants(values, series.dt.unit, series.dt.tz is not None)
        if kind.kind == "f" and (bits := getattr(kind, "subtype", kind).itemsize * 8) < 64:
            values = [None if value is None else Narrow.of(value, bits) for value in values]
    return [_unless_json_text(value) for value in values] if for_json else values


def _unless_json_text(value: Any) -> Any:
    """A frame that was read from a file has JSON as text, which must not be stored as one long JSON string."""
    if not _opens_like_json(value):
        return value
    try:
        _json.loads(value)
    except (ValueError, RecursionError):
        return value
    return Unreadable(
        repr(value[:80]), "is JSON text, which would be stored as a string: parse the column with json.loads"
    )


def read(stream: bytes) -> Any:
    """Returns the DataFrame in an Arrow IPC stream, with the types of Frame.part."""
    table = _arrow.read(stream)
    columns = {name: _series_of(column) for name, column in zip(table.column_names, table.columns, strict=True)}
    return sys.modules["pandas"].DataFrame(columns)


class _String(str):
    """A JSON string that was read, and so can be written back even if it looks like JSON text."""

    __slots__ = ()


def _opens_like_json(value: Any) -> bool:
    return type(value) is str and value.lstrip().startswith(("{", "["))


def _objects(values: Iterable[Any]) -> Any:
    """Only a json column has strings among its objects."""
    marked = (_String(value) if _opens_like_json(value) else value for value in values)
    return sys.modules["pandas"].Series(sys.modules["numpy"].fromiter(marked, object), dtype=object)


def _series_of(column: Any) -> Any:
    pa, pd = sys.modules["pyarrow"], sys.modules["pandas"]
    if _arrow.is_json(column.type):
        return _objects(text and _decode.json_value(_json.loads(text)) for text in column.to_pylist())
    if column.type == pa.float64():  # pandas' own conversion would make NaN missing
        return pd.Series(pd.arrays.FloatingArray(column.to_numpy(), column.is_null().to_numpy()))
    nullable = {pa.int64(): pd.Int64Dtype(), pa.bool_(): pd.BooleanDtype(), pa.string(): pd.StringDtype()}
    return column.to_pandas(types_mapper=nullable.get)


class Frame:
    json_as_text = False

    def __init__(self, frame: Any) -> None:
        if frame.columns.nlevels > 1:
            raise ValueError("the DataFrame's columns have several levels: flatten them")
        self._frame, self._pd, self._np = frame, sys.modules["pandas"], sys.modules["numpy"]
        self.columns: Sequence[Any] = list(frame.columns)
        self.index_names: Sequence[Any] = [name for name in frame.index.names if name is not None]
        self.length: int = len(frame)

    def cells(self, name: Any, start: int, stop: int, for_json: bool = False) -> list[Any]:
        return cells(self._series(name, start, stop), for_json)

    def _series(self, name: Any, start: int, stop: int) -> Any:
        if name in self.columns:
            return self._frame.iloc[start:stop, self.columns.index(name)]
        return self._pd.Series(self._frame.index[start:stop].get_level_values(name))

    def type_of(self, name: Any) -> str | None:
        pd, kind = self._pd, self._series(name, 0, 0).dtype
        if isinstance(kind, pd.CategoricalDtype):
            kind = kind.categories.dtype
        if isinstance(kind, pd.ArrowDtype):
            return _arrow.type_of(kind.pyarrow_dtype)
        if isinstance(kind, pd.StringDtype):
            return "string"
        return {"i": "int", "u": "int", "f": "float", "b": "bool", "M": "timestamp"}.get(kind.kind)

    def part(self, field: Field, values: list[Any]) -> Any:
        """Each array is made from its values and its gaps, so that pandas infers nothing and no int becomes a float."""
        pd, np = self._pd, self._np
        masked = {
            "int": (pd.arrays.IntegerArray, "int64"),
            "float": (pd.arrays.FloatingArray, "float64"),
            "bool": (pd.arrays.BooleanArray, "bool"),
        }
        if field.kind in masked:
            array, dtype = masked[field.kind]
            gaps = np.array([value is None for value in values], "bool")
            return pd.Series(array(np.array([0 if value is None else value for value in values], dtype), gaps))
        if field.kind == "string":
            return pd.Series(values, dtype="string")
        if field.kind == "timestamp":
            naive = np.array(
                [None if value is None else value.replace(tzinfo=None) for value in values], "datetime64[us]"
            )
            return pd.Series(naive).dt.tz_localize("UTC")
        return _objects(values)

    def matched(self, flags: list[bool]) -> Any:
        return self._pd.Series(flags, dtype="bool")

    def extended(self, added: dict[str, list[Any]]) -> Any:
        pd, frame = self._pd, self._frame
        # By position: an index may repeat its labels.
        columns = [pd.concat(parts, ignore_index=True).rename(name) for name, parts in added.items()]
        result = pd.concat([frame.reset_index(drop=True), *columns], axis=1)
        result.index, result.attrs = frame.index, dict(frame.attrs)
        return result.rename_axis(columns=frame.columns.name)
