"""What several tests do to a server or a page."""

import json
import os
import subprocess


def define(server, name, key, columns, **settings):
    columns = [{"name": name, "type": kind} for name, kind in columns.items()]
    definition = json.dumps({"key": key, "columns": columns, **settings})
    server.send("PUT", f"/v1/dimensions/{name}?allow_drop=true", definition)


def upsert(server, name, *changes, tag=""):
    changes = [{"time": time, "values": values, "op": op[0] if op else "upsert"} for time, values, *op in changes]
    return json.loads(
        server.send("POST", f"/v1/dimensions/{name}:upsert", json.dumps({"changes": changes, "tag": tag}))
    )


def enter(page, name, text):
    page.locator(f"id={name}").fill(text)
    page.locator(f"id={name}").press("Enter")


def lane(page, name, kind=":not(.received)"):
    return page.locator(f".lane{kind}").filter(has=page.get_by_text(name, exact=True)).locator(".span")


def column(page, n):
    return page.locator(f"tbody td:nth-child({n})")


def fact(page, name):
    return page.locator(f'dt:text-is("{name}") + dd')


def token(access, name, *rights):
    command = [os.environ["SCD_BINARY"], "token", name, "--access", access, *rights]
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout.strip()
