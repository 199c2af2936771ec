"""Drives the console in headless Chromium, or with SCD_TEST_BROWSER=firefox in Firefox."""

import os
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

expect.set_options(timeout=20_000)


# No name resolves, so a browser reaches nothing but loopback.
CHROMIUM_FLAGS = ["--disable-quic", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
FIREFOX_SETTINGS = {
    "network.dns.disabled": True,
    "network.trr.mode": 5,
    "network.captive-portal-service.enabled": False,
    "network.connectivity-service.enabled": False,
    "datareporting.policy.dataSubmissionEnabled": False,
    "datareporting.healthreport.uploadEnabled": False,
    "toolkit.telemetry.enabled": False,
}


def program(*names):
    found = next(filter(None, map(shutil.which, names)), None)
    assert found, f"{names[0]} is not on the PATH"
    return found


@pytest.fixture(scope="package")
def downloads(tmp_path_factory):
    return tmp_path_factory.mktemp("downloads")


@pytest.fixture(scope="package")
def browser(downloads):
    with sync_playwright() as playwright:
        if os.environ.get("SCD_TEST_BROWSER") == "firefox":
            path = program("firefox", "firefox-esr")
            yield playwright.firefox.launch(
                channel="moz-firefox",
                executable_path=path,
                firefox_user_prefs=FIREFOX_SETTINGS,
                downloads_path=downloads,
            )
        else:
            path = program("chromium", "chromium-browser", "google-chrome")
            yield playwright.chromium.launch(executable_path=path, args=CHROMIUM_FLAGS, downloads_path=downloads)


@pytest.fixture
def visit(browser):
    """Opens an address in a new profile.

    A script's error, a breach of the page's policy or a request elsewhere fails the test.
    """
    contexts, faults = [], []

    def start(server, address="", **options):
        contexts.append(
            browser.new_context(**{"viewport": {"width": 1360, "height": 940}, "timezone_id": "Asia/Tokyo", **options})
        )
        page, origin = contexts[-1].new_page(), f"http://{server.http}/"
        page.on("pageerror", lambda error: faults.append(error.stack))
        page.on(
            "console", lambda m: m.type == "error" and "Failed to load resource" not in m.text and faults.append(m.text)
        )
        page.on("request", lambda request: request.url.startswith(origin) or faults.append(request.url))
        page.goto(origin + address)
        expect(page.locator("main")).to_have_attribute("aria-busy", "false")
        return page

    yield start
    for context in contexts:
        context.close()
    assert faults == []
