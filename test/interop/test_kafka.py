"""PostgreSQL, Debezium in Kafka Connect, a Kafka broker and a schema registry, all real, feed the server."""

import datetime as dt
import io
import json
import math
import os
import random
import threading
import urllib.request
import uuid
from decimal import Decimal

import fastavro
import pytest
from confluent_kafka import Producer

from services import eventually, free_port, java, properties

# Each topic is of the same table: in JSON with schemas and base64 decimals, in JSON with neither, and in Avro.
CONNECTORS = {
    "typed": {"value.converter.schemas.enable": "true"},
    "bare": {"value.converter.schemas.enable": "false", "decimal.handling.mode": "string"},
    "avro": {},
}
TYPES = {
    "id": "int",
    "note": "string",
    "large": "string",
    "price": "decimal(12,2)",
    "born": "date",
    "seen": "timestamp",
    "tags": "json",
}


class Registry:
    """Apicurio's, which keeps its schemas in a file, and has Confluent's API beside its own."""

    def __init__(self, spawn, folder):
        self.spawn, self.folder, self.port = spawn, folder, free_port()
        self.own_url = f"http://127.0.0.1:{self.port}/apis/registry/v2"
        self.url = f"http://127.0.0.1:{self.port}/apis/ccompat/v6"
        self.start()

    def start(self):
        settings = {
            "quarkus.http.host": "127.0.0.1",
            "quarkus.http.port": self.port,
            "quarkus.datasource.jdbc.url": f"jdbc:h2:file:{self.folder}/registry",
            "quarkus.log.level": "WARN",
            "registry.enable.sentry": "false",
        }
        flags = [f"-D{key}={value}" for key, value in settings.items()]
        jar = os.environ["SCD_TEST_REGISTRY"]
        self.process = self.spawn("java", "-Xmx512m", "-XX:TieredStopAtLevel=1", *flags, "-jar", jar, cwd=self.folder)
        eventually(self.answers, True)

    def answers(self):
        try:
            return self.send("/subjects") is not None
        except OSError:
            return False

    def stop(self):
        self.process.terminate()
        self.process.wait()

    def send(self, path, body=None):
        headers = {"Content-Type": "application/vnd.schemaregistry.v1+json"}
        request = urllib.request.Request(self.url + path, body and json.dumps(body).encode(), headers)
        with urllib.request.urlopen(request, timeout=60) as response:
            return json.load(response)

    def encoder(self, subject, schema):
        number = self.send(f"/subjects/{subject}/versions", {"schema": json.dumps(schema)})["id"]

        def encode(value):
            out = io.BytesIO()
            fastavro.schemaless_writer(out, schema, value)
            return b"\0" + number.to_bytes(4) + out.getvalue()

        return encode


@pytest.fixture
def registry(spawn, tmp_path):
    return Registry(spawn, tmp_path)


def avro_converters(registry):
    settings = {
        "": "io.apicurio.registry.utils.converter.AvroConverter",
        ".apicurio.registry.url": registry.own_url,
        ".apicurio.registry.auto-register": "true",
        ".apicurio.registry.as-confluent": "true",
        ".apicurio.registry.use-id": "contentId",
        ".apicurio.registry.headers.enabled": "false",
    }
    return {f"{part}.converter{key}": value for part in ("key", "value") for key, value in settings.items()}


def start_debezium(spawn, folder, broker, port, registry):
    worker = {
        "bootstrap.servers": broker,
        "listeners": f"http://127.0.0.1:{free_port()}",
        "key.converter": "org.apache.kafka.connect.json.JsonConverter",
        "value.converter": "org.apache.kafka.connect.json.JsonConverter",
        "offset.storage.file.filename": folder / "offsets",
        "plugin.discovery": "service_load",
    }
    files = [properties(folder / "worker.properties", worker)]
    for name, own in CONNECTORS.items():
        connector = {
            "name": name,
            "connector.class": "io.debezium.connector.postgresql.PostgresConnector",
            "database.hostname": "127.0.0.1",
            "database.port": port,
            "database.user": "t",
            "database.dbname": "postgres",
            "plugin.name": "pgoutput",
            "slot.name": name,
            "publication.name": name,
            "topic.prefix": name,
            "skipped.operations": "none",
            "value.converter": worker["value.converter"],
        }
        if name == "avro":
            connector |= avro_converters(registry)
        files.append(properties(folder / f"{name}.properties", connector | own))
    spawn(*java("org.apache.kafka.connect.cli.ConnectStandalone", *files))


def insert(first, last):
    # The large value does not compress, so it is stored out of line and left out of updates.
    return f"""INSERT INTO t SELECT i, 'Zoë ' || i,
        (SELECT string_agg(md5(i || '-' || j), '') FROM generate_series(1, 300) j),
        i * -1.01, date '1969-12-01' + i, timestamp '2025-01-01' + i * interval '1.000001 s', jsonb_build_array(i, 'x')
        FROM generate_series({first}, {last}) i ON CONFLICT DO NOTHING;"""


def test_our_current_rows_equal_the_source_table(sql, broker, registry, spawn, serve, tmp_path):
    sql(
        "CREATE TABLE t (id int PRIMARY KEY, note text, large text, price numeric(12, 2), born date, "
        "seen timestamp, tags jsonb);"
    )
    sql(insert(1, 200))
    start_debezium(spawn, tmp_path, broker, sql.port, registry)
    topics = [
        {"topic": f"{name}.public.t", "dimension": name, "format": "debezium", "timezone": "UTC"} for name in CONNECTORS
    ]
    topics[-1]["format"] = "debezium-avro"
    topics.append({"topic": "typed.public.t", "dimension": "narrow", "format": "debezium", "ignore_unknown": True})
    kafka = {"brokers": [broker], "schema_registry": {"url": registry.url}, "topics": topics}
    (tmp_path / "scd.yaml").write_text(json.dumps({"kafka": kafka}))
    server = serve("serve", "--config", tmp_path / "scd.yaml")
    for name, types in [*((name, TYPES) for name in CONNECTORS), ("narrow", {"id": "int", "price": "decimal(4,2)"})]:
        columns = [{"name": column, "type": kind} for column, kind in types.items()]
        definition = {"name": name, "key": ["id"], "order": "sequence", "new_columns": "add", "columns": columns}
        server.ok("apply", "-", stdin=json.dumps(definition))

    def sources(field):
        return [source.get(field) for source in json.loads(server.ok("status", "--json"))["sources"]]

    def assert_in_step():
        lines = sql(
            "SELECT to_jsonb(t) || jsonb_build_object('seen', (to_jsonb(seen) #>> '{}') || 'Z') FROM t ORDER BY id"
        ).splitlines()
        table = [json.loads(line, parse_float=Decimal) for line in lines]
        assert table
        for name in CONNECTORS:
            eventually(lambda name=name: server.export(name), table)
        eventually(lambda: sources("lag"), [0, 0, 0, 0])

    assert_in_step()
    # Prices from -100 down do not fit the last dimension, and do not hold up the others.
    eventually(lambda: sources("dead_letters"), [0, 0, 0, 101])
    assert len(server.export("narrow")) == 99
    copied = dt.datetime.now(dt.UTC)

    rng, stop = random.Random(1), threading.Event()

    def write():
        for round_number in range(10_000):
            key = rng.randrange(1, 300)
            sql(f"""UPDATE t SET note = '{round_number}', price = price + 0.01 WHERE id % 7 = {key % 7};
                DELETE FROM t WHERE id = {key + 1}; {insert(key + 3, key + 5)}
                UPDATE t SET born = NULL WHERE id = {key + 4};""")
            if stop.wait(0.1):
                return

    writer = threading.Thread(target=write)
    writer.start()
    try:
        for _ in range(2):
            eventually(lambda: min(sources("applied")[:3]) > 400, True)
            server.process.kill()
            server.process.wait()
            server = serve("serve", "--config", tmp_path / "scd.yaml")
    finally:
        stop.set()
        writer.join()
    assert_in_step()

    sql(f"TRUNCATE t; {insert(1, 20)} UPDATE t SET id = id + 1000 WHERE id < 9; UPDATE t SET note = NULL;")
    assert_in_step()
    assert sources("dead_letters")[:3] == [0, 0, 0]

    # New columns get the types of their schemas, and Avro gives the history that JSON gives.
    sql("""ALTER TABLE t ADD big bigint, ADD exact numeric(38, 9), ADD loose numeric, ADD ratio real, ADD code uuid,
            ADD opens time, ADD sent timestamptz, ADD photo bytea, ADD words text[], ADD ends date;
        UPDATE t SET big = 9007199254740993, exact = -12345678901234567890123456789.123456789, loose = 1.005,
            ratio = 0.1, code = gen_random_uuid(), opens = '09:30:00.000001', sent = '2025-03-01 12:00:00.000001+02',
            photo = '\\x00ff', words = '{a,b}', ends = 'infinity';""")
    for name in ("typed", "avro"):
        eventually(lambda name=name: {row.get("big") for row in server.export(name)}, {9007199254740993})
    row = server.export("avro")[0]
    assert (row["exact"], row["ratio"]) == (Decimal("-12345678901234567890123456789.123456789"), Decimal("0.1"))
    assert server.export("avro") == server.export("typed")

    def later_versions(name):
        """Each connector takes its own snapshot, and so dates the first versions differently."""
        versions = server.export(name, "--history", meta=True)
        return [version for version in versions if dt.datetime.fromisoformat(version["scd_valid_from"]) > copied]

    assert later_versions("avro") == later_versions("typed") != []


def logical(kind, name, /, **more):
    return {"type": kind, "logicalType": name, **more}


# Each column's Avro type, the value that fastavro is given, and what an export then has.
EXACT = Decimal("-12345678901234567890123456789.123456789")
UUID = "12345678-9abc-def0-1234-56789abcdef0"
MOMENT = dt.datetime(1969, 12, 31, 23, 59, 59, 999999, dt.UTC)
VALUES = {
    "big": ("long", 2**63 - 1, 2**63 - 1),
    "ratio": ("float", 0.1, Decimal("0.1")),
    "bound": ("double", -math.inf, "-Infinity"),
    "exact": (logical("bytes", "decimal", precision=38, scale=9), EXACT, EXACT),
    "fee": (logical("fixed", "decimal", name="Fee", size=8, precision=9, scale=2), Decimal("-0.05"), Decimal("-0.05")),
    "born": (logical("int", "date"), dt.date(1, 1, 1), "0001-01-01"),
    "opens": (logical("long", "time-micros"), dt.time(9, 30, 0, 1), "09:30:00.000001"),
    "seen": (logical("long", "timestamp-micros"), MOMENT, "1969-12-31T23:59:59.999999Z"),
    "local": (logical("long", "local-timestamp-millis"), 12 * 3600 * 1000, "1970-01-01T11:00:00Z"),
    "code": (logical("string", "uuid"), uuid.UUID(UUID), UUID),
    "tier": ({"type": "enum", "name": "Tier", "symbols": ["GOLD", "LEAD"]}, "LEAD", "LEAD"),
    "photo": ("bytes", b"\0\xff", "AP8="),
    "either": (["null", "long", "string"], "7", "7"),
    "fees": ({"type": "map", "values": {"type": "array", "items": "Fee"}}, {"é": [Decimal("1.25")]}, {"é": [1.25]}),
}


def test_plain_avro_waits_for_a_registry_that_is_down(broker, registry, serve, tmp_path):
    def record(*fields):
        return {"type": "record", "name": "Item", "namespace": "shop", "fields": fields}

    key = registry.encoder("items-key", "long")
    first = registry.encoder("items-value", record({"name": "town", "type": "string"}))
    typed = [{"name": name, "type": kind} for name, (kind, _, _) in VALUES.items()]
    second = registry.encoder("items-value", record({"name": "city", "type": "string", "aliases": ["town"]}, *typed))
    producer = Producer({"bootstrap.servers": broker, "enable.metrics.push": False})

    def produce(number, value):
        producer.produce("items", value, key(number))
        assert producer.flush(60) == 0

    def status():
        return json.loads(server.ok("status", "--json"))["sources"][0]

    produce(1, first({"town": "Oslo"}))
    produce(2, first({"town": "Bern"}))
    topic = {"topic": "items", "dimension": "items", "format": "avro", "timezone": "Europe/Berlin"}
    kafka = {"brokers": [broker], "schema_registry": {"url": registry.url}, "topics": [topic]}
    (tmp_path / "scd.yaml").write_text(json.dumps({"kafka": kafka}))
    server = serve("serve", "--config", tmp_path / "scd.yaml")
    columns = [{"name": "id", "type": "int"}, {"name": "town", "type": "string"}]
    server.ok(
        "apply", "-", stdin=json.dumps({"name": "items", "key": ["id"], "new_columns": "add", "columns": columns})
    )
    before = [{"id": 1, "town": "Oslo"}, {"id": 2, "town": "Bern"}]
    eventually(lambda: server.export("items"), before)

    registry.stop()
    value = second({"city": "Rome"} | {name: given for name, (_, given, _) in VALUES.items()})
    produce(1, value)
    eventually(lambda: "the schema registry cannot be read" in status().get("error", ""), True)
    assert (status()["dead_letters"], server.export("items")) == (0, before)

    registry.start()
    produce(2, None)
    produce(1, value[:-3])
    after = {"id": 1, "town": "Rome"} | {name: exported for name, (_, _, exported) in VALUES.items()}
    eventually(lambda: server.export("items"), [after])
    eventually(lambda: "cut off" in status().get("last_dead_letter", ""), True)

    produce(1, b"\0\0\0\x03\xe7\0")
    eventually(lambda: "does not have schema 999" in status().get("error", ""), True)
    assert status()["dead_letters"] == 1
