"""fakesnow is an emulator of Snowflake. A sync gets as far as its COPY, because it cannot take FILES.
So the first test runs the real sync up to there, and the second runs the statements that would follow."""

import json
import urllib.request

import fakesnow
import snowflake.connector


def sign_in(url):
    """Returns what runs a statement, and gives the number of rows."""

    def post(path, body, **headers):
        with urllib.request.urlopen(urllib.request.Request(url + path, json.dumps(body).encode(), headers)) as response:
            answer = json.load(response)
        assert answer["success"], answer
        return answer["data"]

    token = post("/session/v1/login-request?databaseName=db&schemaName=s", {"data": {"SESSION_PARAMETERS": {}}})[
        "token"
    ]
    return lambda sql: post("/queries/v1/query-request", {"sqlText": sql}, Authorization=f'Snowflake Token="{token}"')[
        "total"
    ]


def test_a_sync_gets_as_far_as_the_copy(serve, emulator, tmp_path):
    (tmp_path / "token").write_text("any-token")
    (tmp_path / "scd.yaml").write_text(
        "snowflake: {account: a, user: u, warehouse: w, database: db, schema: s, token_file: token, "
        "target_lag: manual, "
        f"url: '{emulator}'}}"
    )
    server = serve("serve", "--config", tmp_path / "scd.yaml")
    server.send(
        "PUT",
        "/v1/dimensions/d",
        '{"key": ["id"], "columns": [{"name": "id", "type": "int"}, {"name": "a", "type": "json"}]}',
    )
    server.send("POST", "/v1/dimensions/d:upsert", '{"changes": [{"values": {"id": 1, "a": [1]}}]}')
    assert server.scd("sync").returncode == 1

    first = json.loads(server.scd("status", "--json").stdout)["statuses"][0]["refreshes"][-1]
    assert "COPY INTO" in first["error"] and "invalid URL prefix" in first["error"]
    rows = sign_in(emulator)
    assert rows("SELECT * FROM _SCD_CHECKPOINTS WHERE DIMENSION = 'd' AND CURSOR = ''") == 1
    assert rows("SELECT * FROM INFORMATION_SCHEMA.COLUMNS WHERE TABLE_NAME = 'D_HISTORY'") == 8
    # One file for each of the two tries, through the driver's upload to cloud storage, which the Go stand-in lacks.
    assert rows("LIST @_SCD_STAGE") == 2


def test_the_statements_after_the_copy(statements):
    """They are those of the Go tests' dimension d, with a key id and a column a."""

    def pick(start, *holding):
        ours = (sql for sql in statements if sql.startswith(start) and all(text in sql for text in holding))
        return next(ours)

    columns = '("ID", "A", "SCD_VERSION_ID"'
    with fakesnow.patch(), snowflake.connector.connect(database="db", schema="s") as connection:
        run = connection.cursor().execute
        for table in ["D", "D_HISTORY"]:
            start = f'CREATE TABLE IF NOT EXISTS "{table}" ( "ID" NUMBER(19,0), "A" NUMBER(19,0), "SCD_VERSION_ID" TEXT'
            run(pick(start))
        run(
            pick(
                'CREATE TEMPORARY TABLE "_SCD_INCOMING_D" ("C0" NUMBER(19,0), "C1" NUMBER(19,0), "C2" TEXT, '
                '"C3" TIMESTAMP_NTZ'
            )
        )

        def sync(rows, *writes):
            run("DELETE FROM _SCD_INCOMING_D")
            run(f"INSERT INTO _SCD_INCOMING_D VALUES {rows}")
            for sql in writes:
                run(sql)
            return [
                run(f"SELECT ID, A, SCD_VERSION_ID FROM {table} ORDER BY 3").fetchall() for table in ["D", "D_HISTORY"]
            ]

        assert (
            sync(
                "(1, 1, 'v1', '2025-01-01', NULL, '2025-01-01', TRUE, FALSE, '2025-01-01'),"
                "(2, 1, 'w1', '2025-01-01', NULL, '2025-01-01', TRUE, FALSE, '2025-01-01')",
                pick('INSERT INTO "D" ' + columns),
                pick('INSERT INTO "D_HISTORY" ' + columns, '"S"."C5" IS NOT NULL'),
            )
            == [[(1, 1, "v1"), (2, 1, "w1")]] * 2
        )
        # Key 1 gets a version, and key 2 loses its only one.
        assert sync(
            "(1, 1, 'v1', '2025-01-01', '2025-02-01', '2025-01-01', FALSE, FALSE, NULL),"
            "(1, 2, 'v2', '2025-02-01', NULL, '2025-02-01', TRUE, FALSE, '2025-02-01'),"
            "(2, NULL, NULL, NULL, NULL, NULL, FALSE, NULL, '2025-01-01')",
            pick('MERGE INTO "D" ', columns),
            pick('DELETE FROM "D_HISTORY" AS "T" USING (SELECT "H"."ID", "H"."SCD_VALID_FROM"', '"SK"', '"S"."C3" AND'),
            pick('MERGE INTO "D_HISTORY" ', columns),
        ) == [[(1, 2, "v2")], [(1, 1, "v1"), (1, 2, "v2")]]
