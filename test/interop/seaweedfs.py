"""SeaweedFS on loopback: an S3 server and an Iceberg REST catalog.

As a program, it runs a command whose AWS_ variables name that S3 server.
"""

import contextlib
import os
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

S3_KEY, S3_SECRET = "dummy", "dummydummy"
PORTS = [f"{server}.port{kind}" for server in ["master", "volume", "filer", "s3"] for kind in ["", ".grpc"]]
PORTS.append("s3.port.iceberg")


def free_ports(names):
    with contextlib.ExitStack() as stack:
        return {name: stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for name in names}


def wait_for(port, process):
    for _ in range(600):
        assert process.poll() is None, "SeaweedFS has ended"
        with contextlib.suppress(ConnectionRefusedError), socket.create_connection(("127.0.0.1", port)):
            return
        time.sleep(0.1)
    raise TimeoutError(f"SeaweedFS does not listen on port {port}")


@contextlib.contextmanager
def seaweedfs(folder):
    """Yields the URLs of S3 and of the catalog. There is a plain bucket, lake, and a table bucket, warehouse."""
    ports = free_ports(PORTS)
    command = ["weed", "server", "-dir=.", "-filer", "-s3", "-master.volumeSizeLimitMB=64", "-volume.max=50"]
    # By default it listens on the machine's own address, and puts its sockets in /tmp.
    command += ["-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-filer.localSocket=filer.sock", "-s3.localSocket=s3.sock"]
    command += ["-master.telemetry=false", *(f"-{name}={port}" for name, port in ports.items())]
    keys = {"AWS_ACCESS_KEY_ID": S3_KEY, "AWS_SECRET_ACCESS_KEY": S3_SECRET}
    with (folder / "log").open("w") as log:
        process = subprocess.Popen(command, cwd=folder, env=os.environ | keys, stdout=log, stderr=log)
    try:
        wait_for(ports["s3.port"], process)
        wait_for(ports["s3.port.iceberg"], process)
        addresses = [f"-{s}=127.0.0.1:{ports[f'{s}.port']}.{ports[f'{s}.port.grpc']}" for s in ["master", "filer"]]
        script = "s3.bucket.create -name lake\ns3tables.bucket -create -name warehouse -account admin\n"
        subprocess.run(["weed", "shell", *addresses], cwd=folder, input=script, text=True, timeout=60, check=True)
        yield f"http://127.0.0.1:{ports['s3.port']}", f"http://127.0.0.1:{ports['s3.port.iceberg']}"
    finally:
        process.kill()
        process.wait()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch, seaweedfs(Path(scratch)) as (url, _):
        variables = {"AWS_ENDPOINT_URL": url, "AWS_ACCESS_KEY_ID": S3_KEY, "AWS_SECRET_ACCESS_KEY": S3_SECRET}
        sys.exit(subprocess.run(sys.argv[1:], env=os.environ | variables, check=False).returncode)
