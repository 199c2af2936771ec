import json
import os
import subprocess
import sys
import threading
import urllib.request
from decimal import Decimal
from pathlib import Path

import pytest
from scd_client import Client

pytest_plugins = ["services"]


class Server:
    """The real binary, on free loopback ports."""

    def __init__(self, *args, http="127.0.0.1:0"):
        command = [
            os.environ["SCD_BINARY"],
            *map(str, args),
            "--grpc",
            "127.0.0.1:0",
            "--http",
            http,
            "--log-format",
            "json",
        ]
        self.process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True)
        serving = next(entry for entry in map(json.loads, self.process.stderr) if entry["msg"] == "serving")
        self.grpc, self.http = serving["grpc"], serving["http"]
        self.postgres = serving.get("postgres")
        self.log = threading.Thread(target=lambda: sys.stderr.writelines(self.process.stderr))
        self.log.start()

    def send(self, method, path, body=None):
        request = urllib.request.Request(f"http://{self.http}{path}", body and body.encode(), method=method)
        with urllib.request.urlopen(request) as response:
            return response.read().decode()

    def scd(self, *args, stdin=None):
        command = [os.environ["SCD_BINARY"], *args, "--server", self.grpc]
        return subprocess.run(command, input=stdin, capture_output=True, text=True, check=False)

    def ok(self, *args, stdin=None):
        result = self.scd(*args, stdin=stdin)
        assert result.returncode == 0, result.stderr
        return result.stdout

    def infer(self, name, *args):
        self.ok("apply", "-", stdin=self.ok("infer", "--name", name, *args))

    def export(self, *args, meta=False):
        rows = [json.loads(line, parse_float=Decimal) for line in self.ok("export", *args, "--json").split("\n")[:-1]]
        return [{name: value for name, value in row.items() if meta or not name.startswith("scd_")} for row in rows]


@pytest.fixture
def serve(tmp_path):
    servers = []

    def start(command, *args, **options):
        servers.append(Server(command, "--data", tmp_path / "data", *args, **options))
        return servers[-1]

    yield start
    for server in servers:
        server.process.kill()
        server.log.join()
        server.process.communicate()


@pytest.fixture(scope="session")
def public():
    """A folder of public data, which is not part of the project."""
    if not os.environ.get("SCD_TEST_DATA"):
        pytest.skip("needs SCD_TEST_DATA")
    return Path(os.environ["SCD_TEST_DATA"])


@pytest.fixture(scope="session")
def examples():
    return Path(__file__).parents[2] / "examples"


@pytest.fixture(scope="session")
def statements():
    """Every statement that the Go tests sent to their stand-in, once each."""
    return list(dict.fromkeys(map(json.loads, Path(os.environ["SCD_TEST_STATEMENTS"]).read_text().splitlines())))


@pytest.fixture
def server(serve):
    return serve("serve")


@pytest.fixture
def client(server):
    with Client(f"http://{server.http}") as client:
        yield client


@pytest.fixture
def define(client):
    """Defines the dimension d. A column is a type, or a type and its scd."""

    def define(columns, key=("id",), **settings):
        specs = {name: spec if isinstance(spec, tuple) else (spec, None) for name, spec in columns.items()}
        listed = [{"name": name, "type": kind, "scd": scd} for name, (kind, scd) in specs.items()]
        return client.define({"name": "d", "key": key, "columns": listed, **settings}, allow_drop=True)

    return define
