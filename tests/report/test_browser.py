"""The report of the WMT22 systems, in headless Chromium."""

import shutil

import pytest

from tests.helpers import data_file, need

# Keeps the browser's own services off the network.
FLAGS = ["--disable-gpu", "--disable-quic", "--disable-sync", "--host-resolver-rules=MAP * ~NOTFOUND"]


def test_the_table_sorts_with_no_error_and_no_request(command, folder):
    if (chromium := shutil.which("chromium")) is None:
        pytest.skip("chromium is not on PATH")
    playwright, systems = need("playwright.sync_api"), data_file("mt") / "wmt22.*.jsonl"
    assert command(systems, "--metrics=bleu,chrf", "--percent", "--resamples=200", "--report=r.html").status == 0
    address, requests, errors = (folder / "r.html").as_uri(), [], []
    with (
        playwright.sync_playwright() as driver,
        driver.chromium.launch(executable_path=chromium, args=FLAGS) as browser,
    ):
        page = browser.new_page(viewport={"width": 1280, "height": 800}, offline=True)
        page.on("request", lambda request: requests.append(request.url))
        page.on("pageerror", lambda error: errors.append(error))
        page.on("console", lambda message: errors.append(message.text))  # A request that the page forbids shows here.
        page.goto(address)
        table = page.locator(".leaderboard").first

        def order():
            return [name.split(".")[2] for name in table.locator("tbody .name").all_inner_texts()]

        assert page.locator(".leaderboard tbody tr").count() == 8
        assert order() == ["Online-A", "JDExploreAcademy", "LT22"]
        assert table.locator("td.score").first.inner_text().startswith("50.15 [")  # As WMT22 published it.
        table.get_by_role("button", name="System").click()
        assert order() == ["JDExploreAcademy", "LT22", "Online-A"]
        table.get_by_role("button", name="chrf").click()
        assert order() == ["Online-A", "JDExploreAcademy", "LT22"]
        page.keyboard.press("Enter")
        assert order() == ["LT22", "JDExploreAcademy", "Online-A"]
        assert page.locator(".rows mark").first.is_visible()
        assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
    assert (requests, errors) == ([address], [])
