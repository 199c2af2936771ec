"""The quick check of Iceberg tables. test_iceberg.py has the other readers and the long cases."""

import pytest

from lake import Lake, assert_same


@pytest.mark.parametrize("version", [2, 3])
def test_pyiceberg_reads_the_rows_that_deletes_leave(serve, tmp_path, version):
    lake = Lake(serve, tmp_path, format_version=version)
    lake.define({"id": "int", "name": "string", "price": "decimal(12,2)"})
    lake.d.upsert([{"id": n, "name": f"né {n}", "price": n - 50} for n in range(100)], time="2025-01-01")
    lake.sync()
    lake.d.upsert([{"id": 7, "price": "0.07"}], time="2025-02-01")
    lake.d.delete([8], time="2025-02-01")
    lake.sync()

    for name, rows in lake.expected().items():
        table = lake.table(name)
        assert table.format_version == version
        assert any(task.delete_files for task in table.scan().plan_files())
        assert_same(table.scan().to_arrow().to_pylist(), rows, name)
