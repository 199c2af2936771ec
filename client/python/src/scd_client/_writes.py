"""The calls that write to one dimension."""

import json

from . import _decode, _send
from ._arguments import Arguments, Missing, Revision, check_sequence
from ._changes import Changes, members
from ._handle import Handle
from ._results import SnapshotResult, TruncateResult, WriteResult
from ._times import Time, zone_named


class Writes(Handle):
    def upsert(
        self,
        rows: object,
        *,
        time: Time | None = None,
        time_column: str | None = None,
        sequence: int | None = None,
        sequence_column: str | None = None,
        delete_column: str | None = None,
        if_revision: Revision = ...,
        revision_column: str | None = None,
        missing: Missing = "null",
        replace: bool = False,
        timezone: str | None = None,
        add_columns: bool = False,
        skip_invalid: bool = False,
        dry_run: bool = False,
        tag: str | None = None,
        request_id: str | None = None,
        batch_size: int = 5000,
    ) -> WriteResult:
        """Sends a change per row of a pandas, Polars or Arrow table, or an iterable of dicts, versions or tables.

        A column that a row lacks is unchanged, or null with replace. A missing cell (None, NA, NaT) is what missing
        says. With neither time nor time_column, the server stamps the changes. With if_revision or revision_column, a
        batch is refused as revision_mismatch if one of its keys has changed since it was read.

        Each batch is atomic, and the call as a whole is not: an ScdError has in `written` what came before it. All
        batches share a tag, for revert. A repeat of the call with the same request_id writes only the batches that
        had not arrived.
        """
        changes = Arguments(
            op="replace" if replace else "upsert",
            time=time,
            time_column=time_column,
            sequence=sequence,
            sequence_column=sequence_column,
            delete_column=delete_column,
            if_revision=if_revision,
            revision_column=revision_column,
            missing=missing,
            timezone=timezone,
            add_columns=add_columns,
        ).changes(rows, self._schema())
        return _send.Batches(self._post("upsert"), changes, tag, request_id, skip_invalid, dry_run, batch_size).write()

    def correct(
        self,
        rows: object,
        *,
        time: Time | None = None,
        time_column: str | None = None,
        until: Time | None = None,
        until_column: str | None = None,
        if_revision: Revision = ...,
        revision_column: str | None = None,
        missing: Missing = "null",
        timezone: str | None = None,
        skip_invalid: bool = False,
        dry_run: bool = False,
        tag: str | None = None,
        request_id: str | None = None,
        batch_size: int = 5000,
    ) -> WriteResult:
        """Makes each row's columns hold its values from time up to until, whatever other changes say of that span.

        Both ends are required, as arguments or as columns. The rest is as in upsert.
        """
        changes = Arguments(
            op="correct",
            time=time,
            time_column=time_column,
            until=until,
            until_column=until_column,
            if_revision=if_revision,
            revision_column=revision_column,
            missing=missing,
            timezone=timezone,
        ).changes(rows, self._schema())
        return _send.Batches(self._post("upsert"), changes, tag, request_id, skip_invalid, dry_run, batch_size).write()

    def delete(
        self,
        keys: object,
        *,
        time: Time | None = None,
        sequence: int | None = None,
        if_revision: Revision = ...,
        revision_column: str | None = None,
        timezone: str | None = None,
        skip_invalid: bool = False,
        dry_run: bool = False,
        tag: str | None = None,
        request_id: str | None = None,
        batch_size: int = 5000,
    ) -> WriteResult:
        """Ends the life of each key in an iterable of keys, a lone column, or a table with the key's columns.

        The rest is as in upsert.
        """
        changes = Arguments(
            op="delete",
            time=time,
            sequence=sequence,
            if_revision=if_revision,
            revision_column=revision_column,
            timezone=timezone,
        ).changes(keys, self._schema())
        return _send.Batches(self._post("upsert"), changes, tag, request_id, skip_invalid, dry_run, batch_size).write()

    def snapshot(
        self,
        rows: object,
        *,
        time: Time | None = None,
        sequence: int | None = None,
        force: bool = False,
        timezone: str | None = None,
        add_columns: bool = False,
        dry_run: bool = False,
        tag: str | None = None,
        request_id: str | None = None,
    ) -> SnapshotResult:
        """States every live row at one time: each row is a replace, and every other key is deleted.

        It is one atomic request, of at most 64 MiB of JSON and 1,000,000 rows. `scd load --snapshot` takes any size.
        """
        zone, schema = zone_named(timezone), self._schema()
        check_sequence(schema, sequence)
        position = members(zone, time=time, sequence=sequence)
        values = Changes(rows, schema, zone, None, omit_missing=True, add_columns=add_columns)
        return _send.snapshot(self._post("snapshot"), values, position, force, dry_run, tag, request_id)

    def truncate(
        self,
        *,
        time: Time | None = None,
        sequence: int | None = None,
        timezone: str | None = None,
        tag: str | None = None,
        request_id: str | None = None,
    ) -> TruncateResult:
        """Deletes every key at one time. The history stays."""
        tag, request_id = _send.labels(tag, request_id)
        zone, schema = zone_named(timezone), self._schema()
        check_sequence(schema, sequence)
        request = (
            "{" + members(zone, time=time, sequence=sequence) + json.dumps({"tag": tag, "request_id": request_id})[1:]
        )
        answer = _send.post_whole(self._post("truncate"), request.encode(), tag)
        return _decode.record(TruncateResult, schema, answer, tag=tag)
