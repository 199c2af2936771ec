"""The page answers: by filters, from a batch, and in SQL."""

import csv
import shlex
from urllib.parse import urlencode

from playwright.sync_api import expect

from services import eventually

from .steps import column, define, enter, fact, upsert


def downloaded(page, folder):
    """Watches the folder, because Playwright hears of no download in Firefox."""
    before = set(folder.iterdir())

    def saved():
        new = set(folder.iterdir()) - before
        return [path for path in new if path.suffix in ("", ".csv") and path.stat().st_size]

    page.get_by_role("button", name="Download CSV").click()
    eventually(lambda: len(saved()), 1, seconds=20)
    with open(saved()[0], encoding="utf-8-sig", newline="") as file:
        return list(csv.reader(file))


def test_rows_are_searched_filtered_sorted_counted_and_saved(serve, visit, downloads):
    server, odd = serve("serve"), 'it\'s "x"'
    define(server, "order", ["id"], {"id": "int", odd: "string", "price": "decimal(9,2)", "at": "timestamp"})
    upsert(server, "order", *[("2025-01-01", {"id": i, odd: f"Item {i}", "price": i % 7}) for i in range(250)])
    texts = ["=1+1", "100%_'; --", "Köln,\nSüd", None]
    upsert(
        server,
        "order",
        *[("2025-02-01", {"id": i, odd: text, "at": "2025-01-09T13:00:00Z"}) for i, text in enumerate(texts)],
    )
    page = visit(server, "#/order/rows")
    total = page.locator("#total")
    expect(total).to_have_text("250 rows")
    for name, typed, keys in [
        ("search", "KÖLN süd", [2]),
        ("search", "%_'", [1]),
        (f"where.{odd}", "=Item 24", [24]),
        (f"where.{odd}", "item 24", [24, *range(240, 250)]),
        (f"where.{odd}", "null", [3]),
        ("where.id", ">= 248", [248, 249]),
        ("where.at", "2025-1-9", [0, 1, 2, 3]),
        ("where.at", "> 2025-01-09 14:00", []),
    ]:
        page.goto(f"http://{server.http}/#/order/rows")
        expect(total).to_have_text("250 rows")
        enter(page, name, typed)
        expect(column(page, 1)).to_have_text([str(key) for key in keys])
    enter(page, "where.at", "soon")
    expect(page.get_by_role("alert")).to_contain_text("soon")
    enter(page, "where.at", "not null")
    expect(total).to_have_text("4 matching rows")
    assert [row[:2] for row in downloaded(page, downloads)] == [
        ["id", odd],
        ["0", "'=1+1"],
        ["1", texts[1]],
        ["2", texts[2]],
        ["3", ""],
    ]

    page = visit(server, "#/order/rows?as_of=2025-01-15&where.price=!%3D0")
    expect(page.locator("#total")).to_have_text("214 matching rows")
    for first in ["1", "6"]:
        page.get_by_role("link", name="price").click()
        expect(column(page, 1).first).to_have_text(first)
        expect(page.locator("[aria-sort]")).to_have_count(1)
    saved = downloaded(page, downloads)
    assert (len(saved), saved[1][:3], saved[-1][:3]) == (215, ["6", "Item 6", "6.00"], ["246", "Item 246", "1.00"])


def test_a_batch_and_a_tag_lead_to_their_rows_and_their_revert(serve, visit):
    server, tag = serve("serve"), "it's $HOME"
    define(server, "d", ["id"], {"id": "int", "n": "int"})
    upsert(server, "d", ("2025-01-01", {"id": 1, "n": 1}), ("2025-03-01", {"id": 1, "n": 3}), tag="first")
    late = upsert(server, "d", ("2025-02-01", {"id": 1, "n": 2}), tag=tag)["batch"]
    upsert(server, "d", ("2025-02-01", {"id": 2, "n": 9}), tag=tag)
    page = visit(server, "#/d/history?key=1")
    page.get_by_role("link", name=late).click()
    rows = page.locator(".card", has_text="Rows that this").locator("tbody tr")
    expect(rows).to_have_text(["changed12025-02-012025-03-01n1→2"])
    expect(fact(page, "To revert it")).to_have_text(f"scd revert d --batch {late}")
    page.get_by_role("link", name=tag).click()
    expect(rows).to_have_text(["changed12025-02-012025-03-01n1→2", "added22025-02-01openn9"])

    server.ok(*shlex.split(fact(page, "To revert the whole tag").inner_text())[1:])
    expect(page.get_by_role("link", name="reverted")).to_have_count(2)
    expect(fact(page, "To revert the whole tag")).to_have_count(0)
    page.locator("#tab-batches").click()
    expect(column(page, 3)).to_have_text(["revert", "upsertreverted", "upsertreverted", "upsert"])
    page.get_by_role("link", name="upsert").first.click()
    expect(column(page, 6)).to_have_text([tag, tag, "first"])
    page.get_by_role("link", name="reverted").first.click()
    expect(column(page, 6)).to_have_text([tag, tag])
    page.get_by_role("link", name=late).click()
    fact(page, "Reverted by").get_by_role("link").click()
    expect(rows).to_have_text(["changed12025-02-012025-03-01n2→1", "removed22025-02-01openn9"])


def test_sql_has_tables_a_grid_errors_at_their_place_and_a_link(serve, visit, downloads):
    server = serve("demo")
    page = visit(server, "#/-/sql")
    page.locator("#sql").fill("SELECT 'é😀' AS a,\n  nope FROM ")
    page.locator("summary", has_text="products").click()
    expect(page.locator("details[open] li").nth(2)).to_have_text("pricedecimal(12,2)")
    page.get_by_role("button", name="products_history").click()
    page.keyboard.press("Control+Enter")
    expect(page.locator(".problem mark")).to_have_text("nope")
    page.get_by_role("button", name="Line 2, column 3").click()
    page.keyboard.type("price, 9223372036854775807 AS big")
    page.keyboard.press("Control+End")
    page.keyboard.type(" ORDER BY price")
    page.get_by_role("button", name="Run").click()
    expect(page.locator("tbody tr").first.locator("td")).to_have_text(["é😀", "4.50", str(2**63 - 1)])
    expect(page.locator(".plot")).to_have_count(0)
    expect(page.locator("details[open]")).to_have_count(1)
    assert downloaded(page, downloads)[:2] == [["a", "price", "big"], ["é😀", "4.50", str(2**63 - 1)]]
    shared = visit(server, "#" + page.locator("#share").get_attribute("href").split("#")[1])
    expect(shared.locator("#total")).to_have_text("5 rows")
    shared.locator("#sql").fill("FROM regions")
    enter(shared, "as_of", "2025-02-15")
    expect(shared.get_by_role("note").first).to_contain_text("before your edit")
    shared.get_by_role("button", name="Run").click()
    expect(shared.get_by_role("note")).to_have_count(0)

    page.goto(f"http://{server.http}/#/-/sql?sql=FROM+range(20000)")
    expect(page.locator("#total")).to_have_text("The first 10,000 rows")
    failing = "SELECT if(range < 9000, repeat('x', 500), error('at ' || range)) FROM range(20000)"
    page.goto(f"http://{server.http}/#/-/sql?" + urlencode({"sql": failing}))
    expect(page.get_by_role("alert")).to_contain_text("at 9000")


def test_a_time_and_a_number_are_drawn_as_lines(serve, visit):
    sql = """SELECT DATE '2025-01-01' + i::INT AS day, name, i * rate AS n, -i AS other
        FROM (VALUES (4), (0), (1)) days(i), (VALUES ('a', 1), ('b', 2)) names(name, rate) ORDER BY name"""
    page = visit(serve("serve"), "#/-/sql?" + urlencode({"sql": sql}))
    page.locator(".choice").get_by_role("link", name="n", exact=True).click()
    expect(page.get_by_role("img", name="n over day")).to_be_visible()
    expect(page.locator(".legend bdi")).to_have_text(["a", "b"])
    lines = page.locator(".plot path").evaluate_all(
        "all => all.map(path => path.getAttribute('d').replaceAll('h0', ' '))"
    )
    assert lines == ["M0,100 L25,87.5 L100,50 ", "M0,100 L25,75 L100,0 "]

    spans = """FROM (VALUES (0, 1, 4, false), (1, 2, 4, true), (2, 3, 2, false), (4, NULL, 0, false)) t(a, b, n, gone)
        SELECT DATE '2025-01-01' + a AS scd_valid_from, DATE '2025-01-01' + b AS scd_valid_to,
        n, gone AS scd_is_deleted"""
    page.goto(page.url.split("?")[0] + "?" + urlencode({"sql": spans}))
    expect(page.locator(".plot path").first).to_have_attribute("d", "M0,0h0H25M50,50h0H75M100,100h0")
