"""A server with an Iceberg destination, and what its tables should hold."""

import json
from collections import Counter

import pyarrow.fs
from pyiceberg.catalog.rest import RestCatalog
from pyiceberg.table import StaticTable
from scd_client import Client

from seaweedfs import S3_KEY, S3_SECRET

TABLES = ("d", "d_history")
VERSION_FIELDS = ("version_id", "valid_from", "valid_to", "updated_at")


class Lake:
    """Replicates the dimension d to a folder, unless the settings name another warehouse."""

    def __init__(self, serve, folder, **settings):
        self.serve, self.config = serve, folder / "scd.yaml"
        self.settings = {"warehouse": str(folder / "warehouse"), "target_lag": "manual", **settings}
        self.warehouse, self.namespace = self.settings["warehouse"], self.settings.get("namespace", "scd")
        self.config.write_text(json.dumps({"iceberg": self.settings}))
        self.start()

    def start(self):
        self.server = self.serve("serve", "--config", self.config)
        self.client = Client(f"http://{self.server.http}")
        self.d = self.client.dimension("d")

    def kill(self):
        self.server.process.kill()
        self.server.process.wait()

    def define(self, columns, **settings):
        """The first column is the key. A column is a type, or the rest of its definition."""
        listed = [{"name": name, **(c if isinstance(c, dict) else {"type": c})} for name, c in columns.items()]
        self.client.define({"name": "d", "key": [listed[0]["name"]], "columns": listed, **settings}, allow_drop=True)

    def sync(self):
        """Returns the action that the sync took."""
        return json.loads(self.server.ok("sync", "--json"))["results"][0]["action"]

    def verify(self, *flags):
        result = self.server.scd("verify", "--json", *flags)
        assert result.stdout, result.stderr
        return json.loads(result.stdout)["verdicts"][0]

    def assert_clean(self):
        verdict = self.verify()
        assert verdict["clean"] and not verdict.get("repaired"), verdict

    def location(self, name):
        return f"{self.warehouse}/{self.namespace}/{name}"

    def table(self, name):
        """Loads a table with PyIceberg."""
        properties = {}
        if s3 := self.settings.get("s3"):
            # Without a region, PyIceberg would ask Amazon for it.
            properties = {"s3.endpoint": s3["endpoint"], "s3.region": s3["region"]}
            properties |= {"s3.access-key-id": S3_KEY, "s3.secret-access-key": S3_SECRET}
        if catalog := self.settings.get("catalog"):
            return RestCatalog("lake", uri=catalog["rest"], **properties).load_table((self.namespace, name))
        return StaticTable.from_metadata(self.location(name), properties)

    def files(self):
        """Returns the bytes of every file or object in the namespace's folder, by path."""
        system = pyarrow.fs.LocalFileSystem()
        if s3 := self.settings.get("s3"):
            system = pyarrow.fs.S3FileSystem(
                access_key=S3_KEY, secret_key=S3_SECRET, endpoint_override=s3["endpoint"], region=s3["region"]
            )
        folder = f"{self.warehouse.removeprefix('s3://')}/{self.namespace}"
        found = system.get_file_info(pyarrow.fs.FileSelector(folder, recursive=True))
        return {file.path: system.open_input_file(file.path).read() for file in found if file.is_file}

    def expected(self):
        """Returns the rows of each table, from the API's versions."""
        texts = [column["name"] for column in self.d.definition()["columns"] if column["type"] == "json"]
        current, history = [], []
        for version in self.d.history():
            row = version.values | {name: json_text(version.values[name]) for name in texts}
            row |= {f"scd_{name}": getattr(version, name) for name in VERSION_FIELDS}
            history.append(row | {"scd_is_current": version.current, "scd_is_deleted": version.deleted})
            if version.current:
                current.append(row)
        return dict(zip(TABLES, (current, history), strict=True))


def json_text(value):
    return None if value is None else json.dumps(value, separators=(",", ":"), ensure_ascii=False)


def assert_same(got, want, where):
    """Compares rows cell by cell, in any order. NaN equals NaN."""

    def count(rows):
        return Counter(tuple(sorted((k, v if v == v else "NaN") for k, v in row.items())) for row in rows)

    got, want = count(got), count(want)
    surplus, missing = list((got - want).elements()), list((want - got).elements())
    assert not surplus + missing, f"{where}: {len(surplus)} surplus {surplus[:2]}, {len(missing)} missing {missing[:2]}"
