"""The Python client's watch, through alterations, broken connections and restarts."""

import contextlib
import socket
import socketserver
import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import date
from decimal import Decimal
from itertools import islice

import pytest
from scd_client import Client, ScdError

from test_python_join import day


def changed(events, count):
    return [event.key[0] for event in islice((event for event in events if event.kind == "changed"), count)]


def test_events_have_the_types_of_their_time(define):
    d = define({"id": "int", "a": "date"})
    d.upsert([{"id": 0}])
    with d.watch() as events:
        d.upsert([{"id": 1, "a": "2025-01-02"}], time=day(1))
        assert next(events).kind == "caught_up"
        event = next(events)
        assert (event.key, event.row.values["a"], event.since) == ((1,), date(2025, 1, 2), day(1))
        define({"id": "int", "a": "timestamp"})
        assert next(events).definition == d.definition()
        d.erase([1])
        assert event.row.version_id in next(e for e in events if e.kind == "erased").version_ids
        d.drop()
        with pytest.raises(ScdError, match=r"^dimension_not_found"):
            list(events)
    with pytest.raises(ScdError, match=r"^cursor_expired"):
        define({"id": "int"}).watch(cursor=events.cursor)


def test_a_row_may_be_ahead_of_its_altered_event(define):
    d = define({"id": "int", "a": "int", "filler": "string"})
    d.upsert({"id": n, "a": n, "filler": "x" * 20_000} for n in range(1500))  # more than the sockets hold
    events = d.watch(from_beginning=True, follow=False)
    define({"id": "int", "a": "decimal(20,0)", "filler": "string"})
    kinds = [(e.kind, type(e.row and e.row.values["a"]), e.definition is None) for e in events]
    assert list(dict.fromkeys(kinds))[:3] == [
        ("changed", int, True),
        ("changed", Decimal, True),
        ("altered", type(None), False),
    ]


class Cut(socketserver.BaseRequestHandler):
    """Passes on only the first 3,000 bytes that the server sends on a connection."""

    def handle(self):
        with socket.create_connection(self.server.upstream) as upstream, contextlib.suppress(OSError):
            threading.Thread(target=self.forward, args=(upstream,), daemon=True).start()
            left = 3000
            while left and (data := upstream.recv(left)):
                self.request.sendall(data)
                left -= len(data)

    def forward(self, upstream):
        with contextlib.suppress(OSError):
            while data := self.request.recv(4096):
                upstream.sendall(data)


def test_no_gap_and_no_repeat_when_connections_break(server, define):
    d = define({"id": "int"})
    d.upsert({"id": n} for n in range(20))
    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Cut) as proxy:
        proxy.upstream, proxy.daemon_threads = server.http.split(":"), True
        threading.Thread(target=proxy.serve_forever, args=(0.01,), daemon=True).start()
        with Client(f"http://127.0.0.1:{proxy.server_address[1]}") as client:
            events = client.dimension("d").watch(from_beginning=True, follow=False)
            assert changed(events, 99) == list(range(20))
        proxy.shutdown()
    d.upsert([{"id": 20}])
    assert changed(d.watch(cursor=events.cursor, follow=False), 99) == [20]


@pytest.mark.parametrize("end", ["kill", "terminate"])
def test_a_watch_outlives_the_server(serve, server, define, end):
    d = define({"id": "int"})
    with Client(f"http://{server.http}", retries=0) as client, ThreadPoolExecutor(1) as thread:
        with client.dimension("d").watch() as events:
            seen = thread.submit(changed, events, 3)
            d.upsert([{"id": 1}])
            getattr(server.process, end)()
            server.process.wait()
            serve("serve", http=server.http)
            d.upsert([{"id": 2}, {"id": 3}])
            assert seen.result(60) == [1, 2, 3]
            rest = thread.submit(changed, events, 1)
        assert rest.result(60) == []
