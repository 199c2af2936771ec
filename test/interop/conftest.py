import json
import os
import subprocess
import urllib.request
from pathlib import Path

import pytest


class Server:
    """The real binary, on free loopback ports."""

    def __init__(self, *args):
        command = [os.environ["SCD_BINARY"], *map(str, args), "--grpc", "127.0.0.1:0", "--http", "127.0.0.1:0", "--log-format", "json"]
        self.process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True)
        serving = next(entry for entry in map(json.loads, self.process.stderr) if entry["msg"] == "serving")
        self.grpc, self.http = serving["grpc"], serving["http"]

    def send(self, method, path, body=None):
        request = urllib.request.Request(f"http://{self.http}{path}", body and body.encode(), method=method)
        with urllib.request.urlopen(request) as response:
            return response.read().decode()

    def scd(self, *args):
        return subprocess.run([os.environ["SCD_BINARY"], *args, "--server", self.grpc], capture_output=True, text=True, check=False)


@pytest.fixture
def serve(tmp_path):
    servers = []

    def start(command, *args):
        servers.append(Server(command, "--data", tmp_path / "data", *args))
        return servers[-1]

    yield start
    for server in servers:
        server.process.kill()
        server.process.communicate()


@pytest.fixture(scope="session")
def examples():
    return Path(__file__).parents[2] / "examples"


@pytest.fixture(scope="session")
def statements():
    """Every statement that the Go tests sent to their stand-in, once each."""
    return list(dict.fromkeys(map(json.loads, Path(os.environ["SCD_TEST_STATEMENTS"]).read_text().splitlines())))
