"""PostgreSQL, a Kafka broker and an emulator of Snowflake, on free loopback ports."""

import glob
import os
import shutil
import socket
import subprocess
import tempfile
import time
from pathlib import Path

import pytest


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def eventually(get, want, seconds=180):
    deadline = time.monotonic() + seconds
    while (got := get()) != want and time.monotonic() < deadline:
        time.sleep(0.2)
    assert got == want


@pytest.fixture
def spawn():
    processes = []

    def start(*command, **options):
        processes.append(subprocess.Popen(command, **options))
        return processes[-1]

    yield start
    for process in reversed(processes):
        process.send_signal(3 if process.args[0].endswith("postgres") else 9)
        process.wait()


@pytest.fixture
def postgres_folder():
    """Not under tmp_path, which only its owner may enter."""
    with tempfile.TemporaryDirectory() as folder:
        yield folder


@pytest.fixture
def sql(postgres_folder, spawn):
    programs = Path(
        os.path.realpath(max(glob.glob("/usr/lib/postgresql/*/bin/initdb"), default=shutil.which("initdb")))
    ).parent
    options, port = {"cwd": postgres_folder}, str(free_port())
    if os.geteuid() == 0:  # PostgreSQL refuses to run as root
        os.chown(postgres_folder, 65534, 65534)
        options |= {"user": 65534, "group": 65534}
    subprocess.run(
        [programs / "initdb", "-D", postgres_folder, "-A", "trust", "-U", "t", "-E", "UTF8", "--no-sync"],
        check=True,
        **options,
    )
    settings = ["-h", "127.0.0.1", "-p", port, "-k", "", "-c", "wal_level=logical"]
    spawn(str(programs / "postgres"), "-D", postgres_folder, *settings, **options)
    psql = [
        programs / "psql",
        f"postgres://t@127.0.0.1:{port}/postgres?options=-ctimezone%3DUTC",
        "-XAtq",
        "-v",
        "ON_ERROR_STOP=1",
    ]
    eventually(lambda: subprocess.run(psql, input=b"", capture_output=True, check=False).returncode, 0)

    def run(statements):
        return subprocess.run(psql, input=statements, stdout=subprocess.PIPE, text=True, check=True).stdout

    run.port = port
    return run


def java(*args):
    return [
        "java",
        "-Xmx512m",
        "-XX:TieredStopAtLevel=1",
        "-Dorg.slf4j.simpleLogger.defaultLogLevel=error",
        "-cp",
        os.environ["SCD_TEST_JARS"] + "/*",
        *args,
    ]


def properties(path, settings):
    path.write_text("".join(f"{key}={value}\n" for key, value in settings.items()))
    return path


@pytest.fixture
def broker(spawn, tmp_path):
    address, controller = f"127.0.0.1:{free_port()}", f"127.0.0.1:{free_port()}"
    settings = {
        "process.roles": "broker,controller",
        "node.id": 1,
        "controller.quorum.voters": f"1@{controller}",
        "controller.listener.names": "CONTROLLER",
        "listeners": f"PLAINTEXT://{address},CONTROLLER://{controller}",
        "advertised.listeners": f"PLAINTEXT://{address},CONTROLLER://{controller}",
        "log.dirs": tmp_path / "kafka",
        "num.partitions": 3,
        "offsets.topic.replication.factor": 1,
        "offsets.topic.num.partitions": 1,
        "group.initial.rebalance.delay.ms": 0,
    }
    config = properties(tmp_path / "broker.properties", settings)
    subprocess.run(java("kafka.tools.StorageTool", "format", "-t", "scdscdscdscdscdscdscdA", "-c", config), check=True)
    spawn(*java("kafka.Kafka", config))
    return address


@pytest.fixture(scope="session")
def start_emulator():
    """Keeps the function, because its first call imports a module that takes its name."""
    import fakesnow  # the tests of Iceberg run without it

    return fakesnow.server


@pytest.fixture
def emulator(start_emulator):
    """A stand-in for Snowflake. Its databases outlast it, so each test needs one of its own."""
    with start_emulator() as address:
        yield f"http://127.0.0.1:{address['port']}"
