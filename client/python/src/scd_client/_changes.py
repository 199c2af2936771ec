"""The caller's rows as the JSON of changes and of a snapshot's rows."""

from collections.abc import Container, Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from datetime import tzinfo
from typing import Any

from . import _columns, _encode, _json, _propose, _times
from ._errors import Invalid
from ._results import Version
from ._schema import IS_DELETED, Field, Schema
from ._tables import SLICE, Table, cells_of, require, table_of

Row = Mapping[Any, Any]

# The members of a change that a column of the input can give, and how each is read.
_KINDS = {"time": "timestamp", "until": "timestamp", "sequence": "sequence", "if_revision": "revision"}


def keys_of(data: Any, schema: Schema) -> Iterator[Row | Invalid]:
    """Reads a table that has the key's columns, a lone column, or an iterable of keys."""
    if table := table_of(data):
        for columns in _slices(table, schema, schema.key):
            yield from (dict(zip(columns, cells, strict=True)) for cells in zip(*columns.values(), strict=True))
        return
    if isinstance(data, Mapping | Version | str | bytes) or not isinstance(data, Iterable):
        raise TypeError(f"keys must be a table or an iterable of keys, not one {type(data).__name__}")
    cells = cells_of(data)
    for key in data if cells is None else cells:
        try:
            yield _encode.key_values(schema, key)
        except Invalid as invalid:
            yield invalid


def key_arrays(data: Any, schema: Schema) -> list[str]:
    """Returns the JSON of each key that keys_of reads."""
    arrays = []
    for number, key in enumerate(keys_of(data, schema)):
        if isinstance(key, Invalid):
            raise ValueError(key.at(number))
        arrays.append(f"[{','.join(_encode.key_texts(schema, key))}]")
    return arrays


def _slices(table: Table, schema: Schema, wanted: Iterable[Any]) -> Iterator[dict[Any, list[Any]]]:
    """Yields the cells of some rows at a time, by column."""
    if not table.length and not table.columns:  # as made from an empty list
        return
    names = list(dict.fromkeys(wanted))
    for name in names:
        require(table, name)
    is_json = {name for name, field in schema.fields.items() if field.kind == "json"}
    for start in range(0, table.length, SLICE):
        yield {name: table.cells(name, start, start + SLICE, name in is_json) for name in names}


def _ahead(slices: Iterator[list[str | Invalid]]) -> Iterator[list[str | Invalid]]:
    """Has a thread work on the next slice while the caller waits for the server to take this one."""
    with ThreadPoolExecutor(1) as thread:
        coming = thread.submit(lambda: next(slices, None))
        while (rows := coming.result()) is not None:
            coming = thread.submit(lambda: next(slices, None))
            yield rows


def members(zone: tzinfo | None, **values: object) -> str:
    """Returns the JSON, each with its comma, of those members of a change that hold for all rows and are not None."""
    text = ""
    for name, value in values.items():
        if value is None:
            continue
        if _KINDS[name] == "timestamp":
            text += f'"{name}":"{_times.argument(name, value, zone)}",'
            continue
        try:
            text += f'"{name}":{_required(_encode.encoder(Field(name, _KINDS[name]), zone), value, name, name)},'
        except Invalid as invalid:
            raise ValueError(f"{name}: {invalid.cause}") from None
    return text


def _required(encode: _encode.Encoder, value: object, column: str, what: str) -> str:
    text = encode(value)
    if text is None:
        raise Invalid(f"the {what.removeprefix('if_')} is missing", column)
    return text


class Changes:
    """Yields, for each row of one call, its JSON or the reason why it has none.

    The input is a table, or an iterable of dicts, versions and tables. With op None a row is only its values, as in a
    snapshot. shared is from members(), and member_columns names the column that gives each other member.
    """

    def __init__(
        self,
        data: Any,
        schema: Schema,
        zone: tzinfo | None,
        op: str | None,
        *,
        shared: str = "",
        member_columns: Mapping[str, str | None] | None = None,
        delete_column: str | None = None,
        omit_missing: bool = False,
        add_columns: bool = False,
    ) -> None:
        self.schema = schema
        """It gains the columns that are added."""
        self.added: list[dict[str, str]] = []
        """The new columns of the rows so far, as a request's add_columns."""
        self._data, self._zone, self._op, self._shared = data, zone, op, shared
        self._omit_missing, self._adds = omit_missing, add_columns or schema.adds_columns
        self._columns = {name: self._column(schema.fields[name]) for name in schema.settable}
        self._members = {
            member: Field(name, _KINDS[member]) for member, name in (member_columns or {}).items() if name is not None
        }
        self._encoders = {member: _encode.encoder(field, zone) for member, field in self._members.items()}
        # The columns that say whether a row is deleted, the caller's first.
        self._delete_column = delete_column
        self._flags = {
            name: _encode.encoder(Field(name, "delete"), None)
            for name in (delete_column, IS_DELETED)
            if name is not None
        }
        self._roles = [name for name in (*(member_columns or {}).values(), delete_column) if name is not None]

    def _column(self, field: Field) -> tuple[str, _encode.Encoder]:
        return _json.quote(field.name) + ":", _encode.encoder(field, self._zone)

    def __iter__(self) -> Iterator[str | Invalid]:
        data = self._data
        if table_of(data):
            data = [data]
        elif self._op == "delete":
            data = keys_of(data, self.schema)
        elif isinstance(data, Mapping | Version | str | bytes):
            raise TypeError(f"rows must be a table or an iterable of dicts, not one {type(data).__name__}")
        for item in data:
            if isinstance(item, Mapping):
                yield self._row(item)
            elif isinstance(item, Version):
                yield self._row({**item.values, IS_DELETED: item.deleted})
            elif table := table_of(item):
                names = self._names_in(table)
                slices = map(self._rows, _slices(table, self.schema, names))
                for rows in _ahead(slices) if table.length > SLICE else slices:
                    yield from rows
            else:
                yield item if isinstance(item, Invalid) else Invalid("is not a dict").about(item)

    def _names_in(self, table: Table) -> list[Any]:
        """Returns the columns to read, and refuses a table that has an unknown one."""
        if self._op == "delete":
            return [*self.schema.key, *self._roles]
        for name in table.columns:
            if self._is_known(name, [*table.columns, *table.index_names]):
                continue
            if not self._may_add(name):
                raise ValueError(f"column {name!r}: {self.schema.unsettable(name)}")
            require(table, name)
            # A column of nulls waits for its first value. Its dtype is a guess, such as pandas' float.
            if _propose.has_value(table, name) and (spelt := _propose.column_type(table, name)):
                self._add(name, spelt)
        own = [name for name in (*table.columns, *table.index_names) if name in self._columns or name == IS_DELETED]
        return [*self.schema.key, *own, *self._roles]

    def _is_known(self, name: object, given: Container[object]) -> bool:
        return name in self._columns or name in self._roles or self.schema.comes_with_a_read(name, given)

    def _may_add(self, name: object) -> bool:
        return self._adds and isinstance(name, str) and not self.schema.resembling(name)

    def _add(self, name: str, spelt: str) -> None:
        field = Field.of(name, spelt)
        self.schema = replace(self.schema, fields={**self.schema.fields, name: field})
        self._columns[name] = self._column(field)
        self.added.append({"name": name, "type": spelt})

    def _row(self, row: Row) -> str | Invalid:
        try:
            op, members = self._op, self._shared
            for member, field in self._members.items():
                members += f'"{member}":{_required(self._encoders[member], row.get(field.name), field.name, member)},'
            for name, encode in self._flags.items():
                if op != "delete" and name in row and encode(row[name]) == "true":
                    if name != self._delete_column:
                        raise Invalid("the version is deleted, and writing it would bring its row back", name)
                    op = "delete"
            if op == "delete":  # its other cells are often placeholders, and mean nothing
                row = {name: row.get(name) for name in self.schema.key}
            return _change(op, members, self._values(row))
        except Invalid as invalid:
            return invalid

    def _values(self, row: Row) -> str:
        members = []
        for name, cell in row.items():
            if name not in self._columns and not self._is_known(name, row):
                if not self._may_add(name):
                    raise Invalid(self.schema.unsettable(name), str(name))
                if spelt := _propose.cells_type([cell], name):
                    self._add(name, spelt)
            if column := self._columns.get(name):
                if (text := column[1](cell)) is not None:
                    members.append(column[0] + text)
                elif name in self.schema.key:
                    raise Invalid("the column is part of the key, and is missing", name)
                elif not self._omit_missing:
                    members.append(column[0] + "null")
        return ",".join(members)

    def _rows(self, columns: dict[Any, list[Any]]) -> list[str | Invalid]:
        """Gives what _row would for each row, but works by column. It leaves to _row the deletes and the faults."""
        left: set[int] = set()
        members, values, parts = self._shared.replace("%", "%%"), "", []
        for member, field in self._members.items():
            members += f'"{member}":%s,'
            parts.append(self._texts(field, columns[field.name], left, required=True))
        for name in self._flags.keys() & columns.keys():
            flags = self._texts(Field(name, "delete"), columns[name], left)
            left.update(row for row, text in enumerate(flags) if text == "true")
        for name in self.schema.key if self._op == "delete" else filter(self._columns.__contains__, columns):
            texts = self._texts(self.schema.fields[name], columns[name], left, required=name in self.schema.key)
            label = ("," if values else "") + self._columns[name][0]  # the key comes first, and is never left out
            if self._omit_missing and None in texts:
                values += "%s"
                parts.append(["" if text is None else label + text for text in texts])
            else:
                values += label.replace("%", "%%") + "%s"
                parts.append(["null" if text is None else text for text in texts])
        form = _change(self._op, members, values)
        rows: list[str | Invalid] = [form % texts for texts in zip(*parts, strict=True)]
        for row in left:
            rows[row] = self._row({name: cells[row] for name, cells in columns.items()})
        return rows

    def _texts(self, field: Field, cells: list[Any], left: set[int], required: bool = False) -> list[str | None]:
        """Returns each cell's JSON, and adds to left the rows whose cell is at fault."""
        texts = _columns.texts(field, self._zone, cells)
        if texts is None:
            texts, encode = [], _encode.encoder(field, self._zone)
            for row, cell in enumerate(cells):
                try:
                    texts.append(encode(cell))
                except Invalid:
                    texts.append(None)
                    left.add(row)
        if required and None in texts:
            left.update(row for row, text in enumerate(texts) if text is None)
        return texts


def _change(op: str | None, members: str, values: str) -> str:
    if op is None:
        return f"{{{values}}}"
    if op != "upsert":
        members += f'"op":"{op}",'
    return f'{{{members}"values":{{{values}}}}}'
