"""The page does not get in the way."""

from itertools import pairwise

import pytest
from playwright.sync_api import expect

from .steps import column, define, enter, upsert


def test_what_is_typed_outlasts_a_slow_view(serve, visit):
    page, held = visit(serve("demo"), "#/customers/diff"), []
    page.route("**/diff?*", lambda route: held.append(route), times=1)
    with page.expect_request("**/diff?*"):
        enter(page, "from", "2025-01-15")
    page.locator("#to").press_sequentially("2025-0")
    held[0].continue_()
    expect(page.locator("main")).to_have_attribute("aria-busy", "false")
    page.keyboard.type("2-15\n")
    expect(page.locator("#to")).to_have_value("2025-02-15")
    expect(page.locator("tbody .badge")).to_have_text(["added"])


def test_the_click_that_leaves_a_time_box_counts_and_the_time_is_kept(serve, visit):
    page = visit(serve("demo"), "#/products/rows")
    for delay, day in [(0, "2025-02-15"), (400, "2025-02-16")]:
        page.locator("#as_of").fill(day)
        page.get_by_role("link", name="MUG", exact=True).click(delay=delay)
        expect(page.locator(".cursor")).to_have_text("as of")
        expect(page.locator("#as_of")).to_have_value(day)
        page.locator("#tab-diff").click()
        expect(page.locator("#to")).to_have_value(day)
        page.locator("#tab-").click()
        expect(page.locator(".stats")).to_be_visible()
        page.locator("#tab-rows").click()
        expect(page.locator("td.numeric")).to_have_text(["5.00", "24.00"])
    for step in ["nav a:text('Graph')", ".node >> nth=0", "td a >> nth=0", "nav a >> nth=0", "td a:text('products')"]:
        page.locator(step).click()
        expect(page.locator("main")).to_have_attribute("aria-busy", "false")
    page.locator("nav").get_by_role("link", name="SQL").click()
    expect(page.locator("#sql")).to_be_visible()
    expect(page.locator("#as_of")).to_have_value("2025-02-16")


def test_a_time_is_taken_as_people_type_it(serve, visit):
    page = visit(serve("demo"), "#/products/rows")
    for typed, meant in {
        "2023-03-06 9:00": "2023-03-06 09:00:00",
        " 2023/3/7 ": "2023-03-07",
        "2023-03-06 9:05 pm UTC": "2023-03-06 21:05:00",
        "2023-03-06 9am GMT": "2023-03-06 09:00:00",
        "2023-03-06 9:00 UTC+2": "2023-03-06T09:00:00+02:00",
        "2023-03-06 12:30AM": "2023-03-06 00:30:00",
        "2023-03-06 9:00:01.5 +0530": "2023-03-06T09:00:01.5+05:30",
    }.items():
        enter(page, "as_of", typed)
        expect(page.locator("#as_of")).to_have_value(meant)
        expect(page.locator(".empty")).to_have_text("There were no rows then")
    for unclear in ["03/06/2023", "2023-02-30"]:
        enter(page, "as_of", unclear)
        expect(page.get_by_role("alert")).to_contain_text(unclear)
    enter(page, "as_of", "Now")
    expect(page.locator("#total")).to_have_text("1 row")


def test_a_table_keeps_its_place_through_an_update_and_back(serve, visit):
    server = serve("serve")
    define(server, "d", ["id"], {"id": "int", "n": "int"})
    upsert(server, "d", *[("2025-01-01", {"id": i, "n": 0}) for i in range(300)])
    page = visit(server, "#/d/rows")
    page.get_by_role("button", name="Show more").click()
    key = page.get_by_role("link", name="150", exact=True)
    key.scroll_into_view_if_needed()
    place = key.bounding_box()
    upsert(server, "d", ("2025-02-01", {"id": 150, "n": 9}))
    expect(column(page, 2).nth(150)).to_have_text("9")
    assert key.bounding_box()["y"] == place["y"]
    key.click()
    expect(page.locator(".lanes")).to_be_visible()
    page.go_back()
    expect(key).to_be_in_viewport()
    assert key.bounding_box()["y"] == place["y"]
    page.get_by_role("link", name="n", exact=True).click()
    expect(column(page, 1).first).to_be_in_viewport()


@pytest.mark.parametrize("width", [400, 1100])
def test_states_are_in_view_beside_a_long_name_and_before_the_sizes(serve, visit, width):
    server = serve("demo")
    define(server, "w" * 50, ["k" * 50], {"k" * 50: "int"})
    page, held = visit(server, "#/-/graph", viewport={"width": width, "height": 900}), []
    page.route("**/count?*", lambda route: held.append(route))
    page.get_by_role("link", name="Dimensions").click()
    states = page.get_by_text("parquet ok")
    expect(states).to_have_count(4)
    for state in states.all():
        expect(state).to_be_in_viewport(ratio=1)
    assert page.locator(".scroll").evaluate("e => e.scrollWidth <= e.clientWidth")
    assert len(held) == 4
    for route in held:
        route.continue_()
    expect(column(page, 4)).to_have_text(["2", "1", "1", "0"])


def test_a_phone_shows_the_names_of_tracks_and_what_differs(serve, visit):
    server = serve("demo")
    page = visit(server, "#/products/history?key=MUG", viewport={"width": 390, "height": 1200})
    assert page.locator(".label bdi").evaluate_all("all => all.every(e => e.scrollWidth <= e.clientWidth)")
    ticks = [tick.bounding_box() for tick in page.locator(".tick").all()]
    assert all(a["x"] + a["width"] <= b["x"] for a, b in pairwise(ticks))
    upsert(server, "products", ("2025-06-01", {"sku": "MUG", "price": 6}), tag="dearer")
    page.goto(f"http://{server.http}/#/products/batches?tag=dearer")
    expect(page.locator("ins")).to_be_in_viewport(ratio=1)
    enter(page, "tag", "demo")
    expect(page.locator(".differences header")).to_contain_text("4 added0 removedin 2 keys")
