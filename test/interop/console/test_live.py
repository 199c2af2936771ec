"""The page stays current, or says that it is not."""

import os
import re
import shutil
import signal
from functools import partial

import pytest
from confluent_kafka import Producer
from playwright.sync_api import expect

from services import free_port

from .steps import column, define, enter, fact, token, upsert


def test_replication_shows_its_lag_and_its_error_and_syncs_now(serve, visit, tmp_path):
    tables = tmp_path / "tables"
    (tmp_path / "scd.yaml").write_text("parquet: {dir: tables, target_lag: 1h}")
    server = serve("serve", "--config", tmp_path / "scd.yaml")
    define(server, "d", ["id"], {"id": "int"})
    server.ok("sync")
    page = visit(server, "#/d/replication")
    upsert(server, "d", ("2025-01-01", {"id": 1}), ("2025-01-01", {"id": 2}))
    expect(page.locator(".stat", has_text="Pending keys").locator("dd")).to_have_text("2")
    expect(page.locator(".plot .target")).to_have_text("target 1 h")

    shutil.rmtree(tables / "d")
    (tables / "d").write_text("in the way")
    page.get_by_role("button", name="Sync now").click()
    expect(page.locator(".card > .problem")).to_contain_text("not a directory")
    expect(page.locator("h2 .badge")).to_have_text("failing")
    (tables / "d").unlink()
    page.get_by_role("button", name="Sync now").click()
    answer = page.locator("main").get_by_role("status")
    expect(answer).to_have_text(re.compile("Synced 2 keys|Nothing to sync"))  # a retry may be first
    expect(page.locator(".past-problem")).to_contain_text("not a directory")
    assert page.locator(".lag").evaluate("line => line.getBBox().height") > 0
    assert list((tables / "d" / "current").glob("*.parquet"))
    page.get_by_role("link", name="Last day").click()
    expect(page.locator(".bars").last).to_be_attached()
    upsert(server, "d", ("2025-01-01", {"id": 3}))
    expect(answer).to_be_empty()
    held = []
    page.route("**/d:sync", lambda route: held.append(route))
    page.get_by_role("button", name="Sync now").click()
    expect(answer).to_have_text("Syncing…")
    held[0].abort()
    expect(answer).to_be_empty()


def test_states_follow_a_failure_while_text_is_selected(serve, visit, tmp_path):
    server = serve("demo", "--iceberg", tmp_path / "lake", "--backup-to", tmp_path / "backup")
    home, overview, replication = (visit(server, address) for address in ["", "#/products", "#/products/replication"])
    row = home.get_by_role("row", name="products")
    expect(row.locator(".badge")).to_have_text(["parquet ok", "iceberg ok"])
    expect(overview.locator(".states .badge")).to_have_text(["parquet ok", "iceberg ok", "backup ok"])
    replication.get_by_text("Pending keys").first.select_text()

    for name in ["lake", "backup"]:
        (tmp_path / name).rename(tmp_path / f"{name}-gone")
        (tmp_path / name).write_text("in the way")
    upsert(server, "products", ("2025-06-01", {"sku": "CUP"}))
    assert server.scd("sync").returncode == 1
    expect(row.locator("td")).to_contain_text(["products", "iceberg failing", "sku", "2", "6"])
    expect(home.locator("h2")).to_have_text("Backupfailing")
    expect(overview.get_by_role("alert")).to_have_text([re.compile("^iceberg: .+"), re.compile("^backup: .+")])
    expect(replication.locator("h2")).to_have_text(["parquetok", "icebergfailing", "Backupfailing"])
    assert replication.evaluate("String(getSelection())") == "Pending keys"


def test_sources_and_snowflake_stand_beside_the_other_states(serve, visit, sql, emulator, tmp_path):
    sql("CREATE TABLE a (id int PRIMARY KEY); INSERT INTO a VALUES (1); CREATE TABLE b AS SELECT 1 AS id")
    database = f"postgres://t@127.0.0.1:{sql.port}/postgres"
    (tmp_path / "token").write_text("any-token")
    (tmp_path / "scd.yaml").write_text(f"""
snowflake: {{account: a, user: u, warehouse: w, database: web, schema: s, token_file: token, target_lag: manual,
  url: '{emulator}'}}
sources:
  - {{name: log, postgres: '{database}', tables: [{{table: public.a, dimension: a}}]}}
  - {{name: poll, postgres: '{database}', query: SELECT id FROM b, dimension: b, key: [id], every: 1h}}
""")
    server = serve("serve", "--config", tmp_path / "scd.yaml")
    home = visit(server)
    expect(column(home, 2)).to_have_text(["source log oksnowflake manual", "source poll oksnowflake manual"])
    rows = visit(server, "#/a/rows")
    sql("INSERT INTO a VALUES (2); DROP TABLE b")
    expect(column(rows, 1)).to_have_text(["1", "2"])
    assert server.scd("source", "run", "poll").returncode == 1
    home.get_by_role("link", name="source poll failing").click()
    expect(home.get_by_role("alert")).to_contain_text('relation "b" does not exist')
    expect(fact(home, "Next run")).to_be_visible()
    # The emulator cannot COPY from a stage.
    home.get_by_role("button", name="Sync now").click()
    expect(home.locator("h2")).to_have_text(["Source pollfailing", "snowflakefailing"])


@pytest.mark.skipif(not os.environ.get("SCD_TEST_JARS"), reason="needs test/interop/run --kafka")
def test_a_kafka_topic_shows_its_dead_letters(serve, visit, broker, tmp_path):
    producer = Producer({"bootstrap.servers": broker})
    for message in ['{"id": 1}', "no JSON"]:
        producer.produce("t", message)
    assert producer.flush(120) == 0
    (tmp_path / "scd.yaml").write_text(
        f"kafka: {{brokers: ['{broker}'], topics: [{{topic: t, dimension: d, format: json}}]}}"
    )
    server = serve("serve", "--config", tmp_path / "scd.yaml")
    define(server, "d", ["id"], {"id": "int"})
    page = visit(server, "#/d/replication")
    expect(fact(page, "Dead letters")).to_have_text("1", timeout=120_000)
    expect(fact(page, "Applied")).to_have_text("1")
    expect(fact(page, "Behind")).to_have_text("0 messages")


def test_a_hung_server_does_not_look_healthy(serve, visit):
    server = serve("demo")
    pages = [visit(server, address) for address in ["", "#/products/rows"]]
    server.process.send_signal(signal.SIGSTOP)
    for page in pages:
        expect(page.locator("#banner")).to_have_text(re.compile(r"has not answered since \d.*is from \d"))
    expect(pages[1].locator("td.numeric")).to_have_text(["4.50"])
    server.process.send_signal(signal.SIGCONT)
    for page in pages:
        expect(page.locator("#banner")).to_be_empty()


def test_a_view_that_is_slow_to_read_says_since_when(serve, visit):
    page, held = visit(serve("demo"), "#/products/rows"), []
    page.route("**/batches?*", lambda route: held.append(route), times=1)
    expect(page.locator("#banner")).to_contain_text("slow to read. What you see is from")
    held[0].continue_()
    expect(page.locator("#banner")).to_be_empty()


def test_rows_are_read_again_when_a_large_batch_has_reached_them_all(serve, visit):
    server = serve("demo")
    page = visit(server, "#/products/rows")

    def answer(body, route, _):
        route.fulfill(body=body)

    # These two answers are those of a batch that is in the log, and has yet to reach the key.
    for what in ["status?refreshes=0", "rows?page_size=100"]:
        page.route(f"**/{what}", partial(answer, server.send("GET", f"/v1/dimensions/products/{what}")))
    with page.expect_response("**/rows?*"):
        upsert(server, "products", ("2025-06-01", {"sku": "MUG", "price": 6}))
    page.unroute_all()
    expect(page.locator("td.numeric")).to_have_text(["6.00"])


def test_a_derived_result_that_is_behind_says_from_when_it_is(serve, visit):
    server = serve("demo")
    server.send("POST", "/v1/dimensions/regions:suspend", '{"refresh_only": true}')
    upsert(server, "customers", ("2025-08-01", {"customer_id": 9, "region": "US"}))
    for address in ["#/-/sql?sql=FROM+regions", "#/regions/rows"]:
        page = visit(server, address)
        expect(page.get_by_role("note")).to_have_text(re.compile(r"regions is from \d.*out of date. refresh suspended"))
    server.ok("resume", "regions")
    expect(column(page, 2)).to_have_text(["3"])
    expect(page.get_by_role("note")).to_have_count(0)


def test_a_click_while_the_server_is_down_comes_back_by_itself(serve, visit):
    address = f"127.0.0.1:{free_port()}"
    server = serve("serve", http=address)
    define(server, "d", ["id"], {"id": "int"})
    upsert(server, "d", ("2025-01-01", {"id": 7}))
    page = visit(server, "#/d")
    server.process.kill()
    server.process.wait()
    page.get_by_role("link", name="Rows", exact=True).click()
    expect(page.locator("#banner")).to_contain_text("has not answered")
    expect(page.locator("main")).to_contain_text("This view will appear when the server answers")
    expect(page.locator("nav li")).to_have_text(["d"])
    serve("serve", http=address)
    expect(column(page, 1)).to_have_text(["7"])
    expect(page.locator("#banner")).to_be_empty()


def test_it_needs_a_token_and_has_only_its_rights(serve, visit, tmp_path):
    reader = token(tmp_path / "access.yaml", "reader", "--read", "products")
    page = visit(serve("demo", "--access", tmp_path / "access.yaml"), "#/products/replication")
    enter(page, "token", "scd_wrong")
    expect(page.get_by_role("alert")).to_have_text("the token is not known")
    enter(page, "token", f"Authorization: Bearer {reader} ")
    expect(page.locator("nav li")).to_have_text(["products"])
    page.get_by_role("button", name="Sync now").click()
    expect(page.get_by_role("alert")).to_contain_text("needs the write right")
    assert reader not in page.url
    page.goto(page.url.replace("products", "customers"))
    expect(page.get_by_role("alert")).to_contain_text("needs the read right")


@pytest.mark.parametrize("how", ["sign out", "revoke"])
def test_every_tab_is_cleared(serve, visit, tmp_path, how):
    access = tmp_path / "access.yaml"
    token(access, "other", "--read", "products")
    without = access.read_text()
    reader = token(access, "reader", "--read", "products")
    server = serve("demo", "--access", access)
    first = visit(server, "#/products/rows")
    second = first.context.new_page()
    second.goto(f"http://{server.http}/#/-/sql?sql=FROM+products")
    for page in first, second:
        enter(page, "token", f"Bearer {reader}")
        expect(page.locator("tbody")).to_contain_text("Large mug")
    if how == "revoke":
        access.write_text(without)
    else:
        first.get_by_role("button", name="Sign out").click()
    for page in first, second:
        expect(page.locator("#token")).to_be_visible()
        expect(page.locator("body")).not_to_contain_text(re.compile("mug|products"))
        expect(page).to_have_title("scd")


def test_a_source_that_cannot_create_its_dimension_is_listed(serve, visit, tmp_path):
    source = f"{{postgres: 'postgres://t@127.0.0.1:{free_port()}/shop', tables: [{{table: public.a, dimension: a}}]}}"
    (tmp_path / "scd.yaml").write_text(f"sources: [{source}]")
    page = visit(serve("serve", "--config", tmp_path / "scd.yaml"))
    expect(page.locator("h2")).to_have_text("Source shopfailing")
    expect(page.get_by_role("alert")).to_contain_text("refused")
