"""The calls that run for one dimension or for all. Each returns the API's JSON, as its command does with --json."""

from typing import Any

from . import _decode
from ._handle import Resource


class Operations(Resource):
    """A destination is "parquet", "iceberg" or "snowflake". Without one, a call covers all that the server has."""

    _status_path: str

    def refresh(self, *, full: bool = False) -> list[dict[str, Any]]:
        """Returns once the derived dimensions reflect all that was acknowledged before the call."""
        return list(self._run("refresh", full=bool(full))["results"])

    def sync(
        self, *, destination: str | None = None, full: bool = False, check: bool = False, take_over: bool = False
    ) -> list[dict[str, Any]]:
        """Returns once the destinations hold all that was acknowledged before the call."""
        settings = {"full": bool(full), "check": bool(check), "take_over": bool(take_over)}
        return list(self._run("sync", destination=destination, **settings)["results"])

    def status(self, *, destination: str | None = None, refreshes: int | None = None) -> dict[str, Any]:
        """Returns how the destinations, sources, derived dimensions, scheduled changes and backup stand.

        refreshes is how many of the latest to list, up to 50.
        """
        query = {"destination": destination, "refreshes": refreshes}
        return dict(_decode.json_value(self._transport.call("GET", self._status_path, query=query)))

    def suspend(self, *, destination: str | None = None, refresh_only: bool = False) -> dict[str, Any]:
        """Stops syncs and refreshes, and returns the status."""
        return self._run("suspend", destination=destination, refresh_only=bool(refresh_only))

    def resume(self, *, destination: str | None = None, refresh_only: bool = False) -> dict[str, Any]:
        """Undoes suspend, and returns the status."""
        return self._run("resume", destination=destination, refresh_only=bool(refresh_only))

    def verify(self, *, destination: str | None = None, repair: bool = False) -> dict[str, Any]:
        """Compares the destinations with the store, and derived dimensions with their queries.

        A difference is no error: test each verdict's clean.
        """
        return self._run("verify", destination=destination, repair=bool(repair))

    def _run(self, verb: str, **request: object) -> dict[str, Any]:
        return dict(_decode.json_value(self._ask(verb, **request)))
