"""Reads a dimension into a table of one library, writes that to another server, and prints the seconds of each."""

import importlib
import sys
import time

from scd_client import Client

library, name, source, target = sys.argv[1:]
importlib.import_module("pyarrow" if library == "arrow" else library)
start = time.perf_counter()
table = getattr(Client(source).dimension(name).rows(), f"to_{library}")()
read = time.perf_counter()
Client(target).dimension(name).upsert(table, time_column="scd_valid_from")
print(read - start, time.perf_counter() - read)
