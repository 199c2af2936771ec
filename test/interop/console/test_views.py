"""What each view shows. With SCD_TEST_SCREENSHOTS, pictures of them go to that folder."""

import json
import os
import re
import tarfile
from datetime import UTC, datetime, timedelta
from pathlib import Path
from urllib.parse import urlencode

import pytest
from playwright.sync_api import expect

from .steps import column, define, enter, fact, lane, upsert


def test_dimensions_have_their_definitions_sizes_and_batches(serve, visit):
    page = visit(serve("demo"))
    expect(page.locator("tbody tr").first.locator("td")).to_have_text(
        ["customers", "parquet ok", "customer_id", "2", "5", re.compile("now|ago")]
    )
    page.locator("main").get_by_role("link", name="products").click()
    expect(page.locator(".stat dd")).to_have_text(["1", "2", "5", "1", "2025-01-01", "2025-04-01"])
    expect(page.get_by_role("row", name="price")).to_contain_text("decimal(12,2)type 2")
    expect(page.locator(".facts")).to_contain_text("hard_deletesnew_record")
    expect(page.get_by_role("row", name="upsert")).to_contain_text("demo")


def test_rows_follow_both_times_and_their_link_can_be_shared(serve, visit):
    server = serve("demo")
    upsert(server, "products", ("2025-02-10", {"sku": "MUG", "price": 7}))
    page = visit(server, "#/products/rows")
    prices = page.locator("td.numeric")
    expect(prices).to_have_text(["4.50"])
    enter(page, "as_of", "2025-02-15 10:30")
    expect(prices).to_have_text(["7.00", "24.00"])
    page.locator("#known_at-batch").select_option(label="#1 upsert demo")
    expect(prices).to_have_text(["5.00", "24.00"])
    expect(visit(server, "#" + page.url.split("#")[1]).locator("td.numeric")).to_have_text(["5.00", "24.00"])

    page.locator("#as_of-slider").press("Home")
    expect(prices).to_have_text(["4.50", "24.00"])
    expect(page.locator("#as_of")).to_have_value("2025-01-01")
    expect(page.locator("#as_of-slider")).to_be_focused()
    enter(page, "as_of", "soon")
    expect(page.get_by_role("alert")).to_contain_text('"soon"')
    page.go_back()
    expect(prices).to_have_text(["4.50", "24.00"])


def test_a_large_dimension_is_paged_and_estimated(serve, visit):
    server = serve("serve")
    define(server, "d", ["id"], {"id": "int", "n": "int"})
    upsert(server, "d", *[("2025-01-01", {"id": i, "n": 0}) for i in range(12_000)])
    upsert(server, "d", *[(f"2025-02-01T00:{i // 60:02}:{i % 60:02}Z", {"id": 0, "n": i + 1}) for i in range(600)])
    expect(visit(server, "#/d").locator(".stat dd").first).to_have_text("≈ 12,000")
    page = visit(server, "#/d/rows")
    page.get_by_role("button", name="Show more").click()
    expect(column(page, 1)).to_have_text([str(i) for i in range(200)])
    expect(page.locator("#total")).to_have_text("12,000 rows")
    page.locator("tbody a").first.click()
    expect(lane(page, "Versions")).to_have_count(500)
    expect(page.locator(".lanes .gap")).to_have_count(0)
    page.get_by_role("link", name="More from").click()
    expect(page.locator("a.span")).to_have_text([str(n) for n in range(500, 601)])


@pytest.mark.parametrize("hard_deletes", ["invalidate", "new_record"])
@pytest.mark.parametrize("scale", ["", "even"])
def test_a_timeline_shows_gaps_and_late_changes_and_explains_a_value(serve, visit, hard_deletes, scale):
    server = serve("serve")
    define(server, "d", ["id"], {"id": "int", "tier": "string", "price": "int"}, hard_deletes=hard_deletes)
    first = {"id": 1, "tier": "basic", "price": 1}
    upsert(server, "d", ("2025-01-01", first), ("2025-01-21", {"id": 1}, "delete"), ("2025-01-31", first))
    late = upsert(server, "d", ("2025-01-11", {"id": 1, "price": 2}), tag="correction")
    upsert(server, "d", ("2025-02-01", {"id": 1, "price": 99}), tag="bad")
    server.ok("revert", "d", "--tag", "bad")

    page = visit(server, f"#/d/history?scale={scale}")
    enter(page, "key-0", "1")
    expect(lane(page, "tier")).to_have_text(["basic", "basic"])
    expect(lane(page, "price")).to_have_text(["1", "2", "1"])
    expect(page.locator(".lanes .mark.reverted")).to_have_count(1)
    one, two, three = (span.bounding_box() for span in lane(page, "price").all())
    gap, mark = page.locator(".lanes .gap").bounding_box(), page.locator(".lanes .mark.late").bounding_box()
    edges = [two["x"], mark["x"] + mark["width"] / 2, gap["x"], gap["x"] + gap["width"], three["x"]]
    assert edges == pytest.approx([one["x"] + n * one["width"] for n in (1, 1, 2, 3, 3)], abs=1)

    lane(page, "price").nth(1).click()
    expect(page.locator(".explanation")).to_contain_text(
        re.compile(f"Value2.*Set at2025-01-11.*Batch{late['batch']}Tagcorrection")
    )
    expect(visit(server, "#" + page.url.split("#")[1]).locator(".explanation")).to_contain_text("correction")
    enter(page, "as_of", "2024-12-31")
    expect(page.locator(".cursor")).to_have_text("← as of is earlier")
    enter(page, "key-0", "2")
    expect(page.locator("main")).to_contain_text("This key has no versions")


def test_a_change_before_the_first_version_has_a_step_of_its_own(serve, visit):
    server = serve("serve")
    define(server, "d", ["id"], {"id": "int", "n": "int"}, hard_deletes="new_record")
    upsert(
        server,
        "d",
        ("2025-01-01", {"id": 1, "n": 1}),
        ("2025-02-01", {"id": 1}, "delete"),
        ("2025-03-01", {"id": 1, "n": 2}),
    )
    upsert(server, "d", ("2024-01-01", {"id": 1, "n": 0}), tag="bad")
    server.ok("revert", "d", "--tag", "bad")
    page = visit(server, "#/d/history?key=1&scale=even&column=n&as_of=2025-02-01T01:00:00%2B05:00")
    mark, first = page.locator(".lanes .mark.reverted").bounding_box(), page.locator("a.span").first.bounding_box()
    assert mark["x"] + mark["width"] / 2 == pytest.approx(first["x"] - first["width"], abs=1)
    expect(lane(page, "Versions")).to_have_text(["1", "3"])
    expect(page.locator("a.span[aria-current]")).to_have_text(["1"])


def test_values_from_behind_the_horizon_are_explained(serve, visit):
    server = serve("serve")
    columns = {"id": "int", "tier": "string", "price": "int"}
    define(server, "d", ["id"], columns)
    lately = (datetime.now(UTC) - timedelta(minutes=1)).isoformat(timespec="seconds")
    upsert(server, "d", ("2020-01-01", {"id": 1, "tier": "basic", "price": 1}), (lately, {"id": 1, "price": 2}))
    define(server, "d", ["id"], columns, retain="30m")
    page = visit(server, "#/d/history?key=1")
    expect(page.get_by_role("note")).to_contain_text("History is kept from")
    for name, value in [("tier", "basic"), ("price", "1")]:
        lane(page, name).first.click()
        expect(page.locator(".explanation")).to_contain_text(
            re.compile(f"Value{value}.*as far as.*No change that is kept")
        )
        expect(page.locator("a.span[aria-current]")).to_have_text([value])
    expect(visit(server, "#/d/diff").locator("ins")).to_have_text(["2"])


def test_changes_show_their_sequence_and_a_time_in_a_key_is_typed_as_shown(serve, visit):
    server = serve("serve")
    define(server, "d", ["at"], {"at": "timestamp"}, order="sequence")
    places = {"2025-03-01": 1, "2025-01-01": 2**64 - 1}
    changes = [{"time": time, "sequence": n, "values": {"at": "2025-01-02T10:00:00Z"}} for time, n in places.items()]
    server.send("POST", "/v1/dimensions/d:upsert", json.dumps({"changes": changes}))
    page = visit(server, "#/d/rows")
    enter(page, "key-0", page.locator("tbody a").first.inner_text())
    expect(page.locator("td.numeric")).to_have_text([str(2**64 - 1), "1"])
    expect(page.locator("tbody td").first).to_have_text("2025-01-01takes effect 2025-03-01")


def test_differences(serve, visit):
    page = visit(serve("demo"), "#/customers/diff")
    assert "from=2025" in page.url
    enter(page, "from", "2025-02-25")
    expect(page.locator("tbody .badge")).to_have_text(["changed", "removed"])
    expect(page.locator("del")).to_have_text(["452@example.com", "500.00", "retail", "EU"])
    expect(page.locator("ins")).to_have_text(["billing@example.com", "1000.00", "business", "US"])
    page.get_by_role("link", name="1 removed").click()
    expect(page.locator("tbody .badge")).to_have_text(["removed"])
    page.get_by_role("link", name="1 removed").click()
    enter(page, "from", "2025-01-15")
    enter(page, "to", "2025-02-15")
    expect(page.locator("tbody tr")).to_have_text([re.compile("added453.*453@example.org")])


def test_text_stays_text_and_numbers_keep_their_digits(serve, visit):
    server = serve("serve")
    markup, odd = '<img src=x onerror="alert(1)"><b>', "a&key=b #/?%2F+ é"
    columns = {
        "id": "int",
        "part": "string",
        markup: "string",
        "__proto__": "decimal(38,2)",
        "7": "json",
        "constructor": "float",
    }
    define(server, "d", ["id", "part"], columns)
    big, wide = 2**63 - 1, "123456789012345678901234567890123456.10"
    row = {"id": big, "part": odd, markup: markup, "__proto__": wide, "7": {"rawJSON": big}, "constructor": "NaN"}
    upsert(
        server,
        "d",
        ("2025-01-01", row),
        ("2025-01-01", {"id": big - 1, "part": "", markup: "", "7": "null"}),
        tag=markup,
    )

    page = visit(server, "#/d/rows")
    expect(page.locator("th").nth(2)).to_have_text(markup)
    shown = [markup, wide, f'{{"rawJSON":{big}}}', "NaN"]
    expect(page.locator("tbody tr").nth(1).locator("td")).to_have_text([str(big), odd, *shown, "2025-01-01", "open"])
    page.get_by_role("link", name=str(big - 1)).click()
    expect(page.locator("a.span")).to_have_text(["empty", "null", '"null"', "null"])
    expect(page.locator("h2 .named")).to_have_text(f"{big - 1}, empty")
    page.go_back()
    page.get_by_role("link", name=str(big), exact=True).click()
    expect(page.locator("a.span")).to_have_text(shown)
    page.locator("a.span").first.click()
    expect(page.locator(".explanation")).to_contain_text("Tag" + markup)
    for address in ["#/d", "#/d/diff?from=2024-01-01", "#/d/rows?" + urlencode({"as_of": markup})]:
        page = visit(server, address)
        expect(page.locator("main")).to_contain_text("<img src=x onerror=")
        expect(page.locator("main :is(img, b)")).to_have_count(0)


def test_a_link_from_another_site_opens_it(serve, browser):
    server = serve("demo")
    page = browser.new_page()
    page.goto(f'data:text/html,<a href="http://{server.http}/%23/products/rows">rows</a>')
    page.get_by_role("link").click()
    expect(page.locator("td.numeric")).to_have_text(["4.50"])
    page.close()


SECTORS = """SELECT year, Sector, count(*) AS companies
FROM range(DATE '2015-01-01', DATE '2022-01-01', INTERVAL 1 YEAR) AS years(year), sp500_as_of(year)
GROUP BY ALL ORDER BY ALL"""


def test_every_view_fits_the_sp500_lists(serve, visit, public, tmp_path):
    with tarfile.open(public / "sp500.tar.xz") as archive:
        archive.extractall(tmp_path / "lists", filter="data")
    server = serve("demo")
    server.infer("sp500", tmp_path / "lists", "--allow-surplus")
    flags = ["--snapshot", "--allow-surplus", "--allow-missing-columns", "--tag", "lists"]
    server.ok("load", "sp500", tmp_path / "lists", *flags)
    server.ok("sync")
    views = {
        "home": "",
        "overview": "#/sp500",
        "rows": "#/sp500/rows?as_of=2024-01-01",
        "history": "#/sp500/history?key=GOOG",
        "explain": "#/sp500/history?key=GOOG&column=Name&as_of=2017-01-01",
        "even": "#/sp500/history?key=AMD&scale=even",
        "diff": "#/sp500/diff",
        "batches": "#/sp500/batches",
        "batch": "#/sp500/batches?batch=" + json.loads(server.ok("batches", "sp500", "--json"))["batches"][0]["batch"],
        "replication": "#/sp500/replication",
        "sql": "#/-/sql?" + urlencode({"sql": SECTORS}),
    }
    expect(fact(visit(server, views["explain"]), "To")).to_contain_text("2020-05-25")
    for look, options in {
        "light": {},
        "dark": {"color_scheme": "dark"},
        "phone": {"viewport": {"width": 400, "height": 800}},
    }.items():
        page = visit(server, **options)
        for name, address in views.items():
            page.goto(f"http://{server.http}/?{name}{address}")
            expect(page.locator("tbody tr").last).to_be_visible()
            expect(page.get_by_text("…", exact=True)).to_have_count(0)
            expect(page.get_by_role("alert")).to_have_count(0)
            assert page.evaluate("document.documentElement.scrollWidth <= innerWidth"), (look, name)
            if folder := os.environ.get("SCD_TEST_SCREENSHOTS"):
                page.screenshot(path=Path(folder) / f"{name}-{look}.png")


def test_corrections_and_scheduled_changes_are_told_apart(serve, visit):
    server = serve("serve")
    define(server, "d", ["id"], {"id": "int", "n": "int"}, version_ids="integer", unknown={"n": 0}, description="<b>")
    later = (datetime.now(UTC) + timedelta(hours=5)).isoformat()
    upsert(server, "d", ("2025-01-01", {"id": 1, "n": 1}), (later, {"id": 1, "n": 3}))
    server.ok("correct", "d", "1", "n=2", "--from", "2025-02-03", "--until", "2025-02-10")
    expect(visit(server, "#/d").locator(".facts")).to_contain_text(re.compile('<b>.*integerunknown{"n":0}'))
    expect(visit(server, "#/d/replication").locator(".stat dd")).to_have_text(["1", "in 5 h"])

    page = visit(server, "#/d/history?key=1&column=n")
    expect(lane(page, "Versions")).to_have_text(["1", "2", "3 (current)", "4 (scheduled)"])
    expect(page.locator(".span[aria-current]")).to_have_text("1")
    expect(page.get_by_role("row", name="correct")).to_contain_text("2025-02-03until 2025-02-10correctn2")
    expect(page.get_by_role("row", name="scheduled")).to_contain_text("n3")
    bar, corrected = page.locator(".lanes .correction").bounding_box(), lane(page, "n").nth(1).bounding_box()
    assert [bar["x"], bar["width"]] == pytest.approx([corrected["x"], corrected["width"]], abs=1)
    assert page.locator(".cursor").bounding_box()["x"] <= page.locator(".lanes .mark.scheduled").bounding_box()["x"] + 6
    page.get_by_role("link", name="correct", exact=True).click()
    expect(page.locator("tbody tr")).to_have_count(1)
    lane(page, "n").nth(1).dispatch_event("click")
    expect(page.locator(".explanation")).to_contain_text("ChangecorrectUntil2025-02-10")


def test_a_derived_dimension_shows_its_query_and_every_view(serve, visit):
    server = serve("demo")
    page = visit(server)
    expect(page.get_by_role("row", name="regions")).to_contain_text("refresh ok")
    page = visit(server, "#/regions")
    expect(page.locator(".query")).to_contain_text("GROUP BY region")
    page.locator("main").get_by_role("link", name="customers").click()
    expect(page.locator("h1")).to_have_text("customers")

    queries = {
        "total": {"query": "SELECT 'US' AS region, '<b>' AS mark, count(*) AS n FROM customers"},
        "present": {"query": "FROM regions", "history": False},
    }
    for name, settings in queries.items():
        define(server, name, ["region"], {}, **settings)
    views = {
        "": ".query",
        "/rows": "tbody tr",
        "/history?key=US&column=region": ".lanes",
        "/diff": ".card",
        "/replication": ".stats",
    }
    for name in ["regions", *queries]:
        for view, shown in views.items():
            page.goto(f"http://{server.http}/#/{name}{view}")
            expect(page).to_have_title(re.compile(f"^{name} · {view[1:].split('?')[0] or 'scd'}"))
            expect(page.locator(shown).first).to_be_visible()
            expect(page.locator(".problem, #known_at, a[href*=known_at], .query b")).to_have_count(0)

    page.goto(f"http://{server.http}/#/total/diff")
    expect(page.locator("#from")).to_have_value(re.compile("^2025-"))
    page.locator("#tab-batches").click()
    page.locator("td code").first.click()
    expect(page.locator("main")).to_contain_text("has no rows to compare")

    define(server, "broken", ["team"], {}, query="SELECT team, customer_id FROM customers")
    page = visit(server, "#/broken")
    expect(page.locator(".card .problem")).to_contain_text("retail")
    expect(page.locator(".query")).to_be_visible()
    expect(visit(server).get_by_role("row", name="broken")).to_contain_text("refresh unavailable")


def test_an_overwritten_column_is_marked_and_leads_to_the_value_received(serve, visit):
    server = serve("demo")
    expect(visit(server, "#/customers/rows").locator(".overwritten, .notice")).to_have_count(0)
    page = visit(server, "#/customers/rows?as_of=2025-02-15")
    expect(page.get_by_role("columnheader", name="email")).to_contain_text("type 1: latest value")
    expect(page.locator("th .overwritten")).to_have_count(5)
    page.get_by_role("link", name="billing@example.com").click()
    expect(fact(page, "Value")).to_have_text("452@example.com")
    expect(fact(page, "To")).to_have_text("2025-04-12")
    expect(fact(page, "Reads show")).to_contain_text("billing@example.com")
    expect(lane(page, "email", ".received")).to_have_text(["452@example.com", "billing@example.com"])
    lane(page, "email").click()
    expect(fact(page, "Value")).to_have_text("billing@example.comtype 1: latest value")
    expect(fact(page, "Received for then")).to_have_text("452@example.com")

    page = visit(server, "#/customers/diff?from=2025-04-11&to=2025-04-13")
    expect(page.locator("ins")).to_have_text(["billing@example.com", "business"])
    for asked in [{"sql": "SELECT email FROM customers_history"}, {"sql": "FROM customers", "as_of": "2025-02-15"}]:
        page = visit(server, "#/-/sql?" + urlencode(asked))
        expect(page.get_by_role("columnheader", name="email")).to_contain_text("type 1")

    define(server, "whole", ["customer_id"], {}, query="SELECT customer_id, lower(email) AS address FROM customers")
    define(server, "mail", ["customer_id"], {}, query="FROM whole")
    for address in ["-/sql?sql=FROM+mail_history", "mail/diff", "mail/history?key=452", "mail/rows?as_of=2025-02-15"]:
        page.goto(f"http://{server.http}/#/regions/rows?as_of=2025-02-15")
        expect(page.get_by_role("note")).to_have_count(0)
        page.goto(f"http://{server.http}/#/{address}")
        expect(page.get_by_role("note")).to_contain_text("In customers, email (type 1) keeps no versions")
    page.get_by_role("link", name="The history of customers").click()
    expect(page).to_have_url(re.compile("customers/history.as_of=2025-02-15"))


def test_a_value_has_its_own_period(serve, visit):
    server = serve("serve")
    define(server, "d", ["id"], {"id": "int", "a": "string", "b": "int"})
    rows = [{"a": "x", "b": 1}, {"b": 2}, {"b": 3}, {"a": "y"}]
    upsert(server, "d", *[(f"2025-0{i + 1}-01", {"id": 1, **row}) for i, row in enumerate(rows)])
    page = visit(server, "#/d/history?key=1&as_of=2025-02-15")
    lane(page, "a").first.click()
    expect(page.locator(".explanation")).to_contain_text("ValuexFrom2025-01-01To2025-04-01")
    expect(page.locator("#as_of")).to_have_value("2025-02-15")


def test_a_difference_is_seen_wherever_it_is(serve, visit):
    server = serve("serve")
    define(server, "d", ["id"], {"id": "int", "doc": "json", "long": "string", "space": "string", "lines": "string"})
    filler = "lorem ipsum " * 400
    before = {"doc": {"a": filler, "to": {"city": "Bonn", "tags": [1]}}, "long": f"{filler}old {filler}7 {filler}"}
    after = {"doc": {"a": filler, "to": {"city": "Köln", "tags": [1, 2]}}, "long": f"{filler}new {filler}8 {filler}"}
    before |= {"space": "é c a b", "lines": "1\n2\n3\n4\n5"}
    after |= {"space": "e\u0301 c\ufe0f a\u00a0b ", "lines": "1\n2\n3\n4\r\n5"}
    upsert(server, "d", ("2025-01-01", {"id": 1, **before}), ("2025-02-01", {"id": 1, **after}))
    page = visit(server, "#/d/diff?from=2025-01-15")
    lines = page.locator(".contrast")
    expect(lines.locator("> bdi")).to_have_text(["doc.to.city", "doc.to.tags[1]", "long", "space", "lines"])
    expect(lines.nth(0).locator("mark")).to_have_text(["Bonn", "Köln"])
    expect(lines.nth(1)).to_contain_text("absent→2")
    expect(lines.nth(2).locator("mark")).to_have_text(["old", "7", "new", "8"])
    assert len(lines.nth(2).inner_text()) < 300

    def signs(within):
        return within.locator(".sign").evaluate_all("all => all.map(e => e.offsetWidth > 0 && e.dataset.sign)")

    assert signs(lines.nth(3).locator("ins mark")) == ["U+0301", "U+FE0F", "U+00A0", "·"]
    assert signs(lines.nth(4).locator("ins mark")) == ["␍"]
    page = visit(server, "#/d/rows")
    assert signs(column(page, 5)) == ["↵", "↵", "↵", "␍", "↵"]
    assert column(page, 5).locator(".value").evaluate("e => e.scrollHeight <= e.clientHeight + 1")


def test_derived_dimensions_are_a_graph(serve, visit):
    server = serve("demo")
    both = "SELECT region, count(*) AS n FROM regions JOIN customers USING (region) GROUP BY region"
    define(server, "both", ["region"], {}, query=both)
    define(server, "broken", ["team"], {}, query="SELECT team, customer_id FROM customers")
    page = visit(server)
    page.get_by_role("link", name="Graph").click()
    expect(page.locator(".node")).to_have_count(4)
    assert sorted(page.locator(".graph title").all_text_contents()) == [
        "both reads customers",
        "both reads regions",
        "broken reads customers",
        "regions reads customers",
    ]
    boxes = [page.locator(f".node[data-key={name}]").bounding_box() for name in ["customers", "regions", "both"]]
    assert boxes[0]["x"] < boxes[1]["x"] < boxes[2]["x"]
    expect(page.locator(".node[data-key=regions]")).to_contain_text("oklag 0 s")
    expect(page.locator(".card[data-key=both] .query")).to_have_text(both)
    expect(page.locator(".card[data-key=broken] .problem")).to_contain_text("retail")


def test_the_empty_page_gives_the_command_of_the_readme(serve, visit, examples):
    advice = visit(serve("serve")).locator(".command").inner_text()
    assert f"$ {advice}\n" in (examples.parent / "README.md").read_text()
