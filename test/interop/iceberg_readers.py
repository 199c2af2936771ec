"""Three engines behind one call: read(lake, table, snapshot, where) returns an Arrow table.

A `where` is a column, one of "=", "<=" and ">=", and a value. Equality with None or NaN asks for those values.
"""

import operator
import os
from datetime import date
from importlib.resources import files
from pathlib import Path

import duckdb
from pyiceberg import expressions
from pyspark.sql import SparkSession, functions

from lake import S3_KEY, S3_SECRET

OPERATORS = {"=": operator.eq, "<=": operator.le, ">=": operator.ge}


class PyIceberg:
    def read(self, lake, table, snapshot=None, where=None):
        row_filter = self.predicate(*where) if where else expressions.AlwaysTrue()
        return lake.table(table).scan(row_filter, snapshot_id=snapshot).to_arrow()

    @staticmethod
    def predicate(column, op, value):
        if value is None:
            return expressions.IsNull(column)
        if value != value:
            return expressions.IsNaN(column)
        kinds = {"=": expressions.EqualTo, "<=": expressions.LessThanOrEqual, ">=": expressions.GreaterThanOrEqual}
        return kinds[op](column, value)


class DuckDB:
    def __init__(self):
        self.db = duckdb.connect(config={"autoinstall_known_extensions": False, "autoload_known_extensions": False})
        for name in ["httpfs", "avro", "iceberg"]:
            path = files(f"duckdb_extension_{name}") / f"extensions/v{duckdb.__version__}/{name}.duckdb_extension"
            self.db.load_extension(str(path))
        self.db.execute("SET TimeZone = 'UTC'")

    def source(self, lake, table, snapshot):
        if s3 := lake.settings.get("s3"):
            self.db.execute(
                f"""CREATE OR REPLACE SECRET (TYPE s3, KEY_ID '{S3_KEY}', SECRET '{S3_SECRET}', REGION '{s3["region"]}',
                ENDPOINT '{s3["endpoint"].removeprefix("http://")}', URL_STYLE 'path', USE_SSL false)"""
            )
        if catalog := lake.settings.get("catalog"):
            self.db.execute(
                f"""ATTACH IF NOT EXISTS 'warehouse' AS lake (TYPE iceberg, ENDPOINT '{catalog["rest"]}',
                AUTHORIZATION_TYPE 'none', ACCESS_DELEGATION_MODE 'none')"""
            )
            return f"lake.{lake.namespace}.{table}" + (f" AT (VERSION => {snapshot})" if snapshot else "")
        at = f", snapshot_from_id = {snapshot}" if snapshot else ""
        return f"iceberg_scan('{lake.location(table)}'{at})"

    def read(self, lake, table, snapshot=None, where=None):
        sql, values = f"FROM {self.source(lake, table, snapshot)}", []
        if where:
            column, op, value = where
            if value is None:
                sql += f' WHERE "{column}" IS NULL'
            elif value != value:  # For = 'NaN' it would skip files by their bounds, in Spark's tables too.
                sql += f' WHERE isnan("{column}")'
            else:
                sql, values = f'{sql} WHERE "{column}" {op} ?', [value]
        return self.db.execute(sql, values).to_arrow_table()


class Spark:
    def __init__(self, scratch):
        os.environ["SPARK_LOCAL_IP"] = "127.0.0.1"
        settings = {
            "spark.master": "local[2]",
            "spark.driver.host": "127.0.0.1",
            "spark.driver.bindAddress": "127.0.0.1",
            "spark.driver.extraClassPath": str(next(Path(os.environ["SCD_TEST_JARS"]).glob("*.jar"))),
            "spark.ui.enabled": "false",
            "spark.ui.showConsoleProgress": "false",
            "spark.local.dir": str(scratch),
            "spark.sql.warehouse.dir": str(scratch / "warehouse"),
            "spark.sql.extensions": "org.apache.iceberg.spark.extensions.IcebergSparkSessionExtensions",
            "spark.sql.session.timeZone": "UTC",
            "spark.sql.shuffle.partitions": "2",
        }
        self.session = SparkSession.builder.config(map=settings).getOrCreate()
        self.catalogs = {}

    def catalog(self, lake):
        """Returns the name of a catalog on the lake's folder."""
        if lake.warehouse not in self.catalogs:
            name = self.catalogs[lake.warehouse] = f"lake{len(self.catalogs)}"
            self.session.conf.set(f"spark.sql.catalog.{name}", "org.apache.iceberg.spark.SparkCatalog")
            for key, value in {"type": "hadoop", "warehouse": lake.warehouse, "cache-enabled": "false"}.items():
                self.session.conf.set(f"spark.sql.catalog.{name}.{key}", value)
        return self.catalogs[lake.warehouse]

    def sql(self, lake, statement):
        self.session.catalog.setCurrentCatalog(self.catalog(lake))
        return self.session.sql(statement)

    def read(self, lake, table, snapshot=None, where=None):
        rows = self.sql(lake, f"SELECT * FROM scd.{table}" + (f" VERSION AS OF {snapshot}" if snapshot else ""))
        if where:
            name, op, value = where
            column = rows[f"`{name}`"]
            # PySpark cannot pass the first years as dates.
            literal = functions.lit(str(value) if isinstance(value, date) else value).cast(rows.schema[name].dataType)
            rows = rows.where(column.isNull() if value is None else OPERATORS[op](column, literal))
        return rows.toArrow()
