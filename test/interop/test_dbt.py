import os
import shutil
import subprocess
from decimal import Decimal

import duckdb


def test_the_example_builds_on_the_parquet_folder(serve, examples, tmp_path):
    assert serve("demo", "--parquet", tmp_path / "tables").scd("sync").returncode == 0
    project = shutil.copytree(examples / "dbt", tmp_path / "project")
    subprocess.run(["dbt", "build"], cwd=project, env=os.environ | {"SCD_TABLES": str(tmp_path / "tables")}, check=True)

    with duckdb.connect(project / "shop.duckdb", read_only=True) as db:
        # Order 2 is at the very start of a price, order 4 after its product's delete, and order 5 after a move.
        assert db.sql("SELECT region, price, margin FROM order_margins ORDER BY order_id").fetchall() == [
            ("EU", Decimal("4.50"), 15),
            ("EU", 5, 20),
            ("APAC", 24, 9),
            ("US", None, None),
            ("US", Decimal("4.50"), Decimal("2.50")),
        ]
        assert db.sql("SELECT orders, margin FROM margin_by_region WHERE region = 'EU'").fetchall() == [(2, 35)]
