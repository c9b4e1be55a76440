"""The dashboard in a real browser."""

import signal
from pathlib import Path

import pytest
from playwright.sync_api import expect

import importer
from tests.support.browser import chromium, dashboard
from tests.support.fleet import ROWS
from tests.support.servers import PASSWORD, wait_for

expect.set_options(timeout=60_000)


@pytest.fixture(scope="module")
def browser():
    with chromium() as launched:
        yield launched


@pytest.fixture
def page(browser):
    """Any complaint in the console, such as a breach of the content policy, fails the test."""
    login = {"username": "anyone", "password": PASSWORD}
    with browser.new_context(http_credentials=login) as context:
        page, complaints = context.new_page(), []
        page.on("console", lambda message: complaints.append(message.text))
        page.on("pageerror", complaints.append)
        yield page
        assert not complaints


def press(page, button):
    page.get_by_role("link", name=button, exact=True).click()
    page.get_by_role("button", name=f"Yes, {button.lower()}").click()


def becomes(page, status):
    expect(page.locator("h1 .badge")).to_have_text(status)


def test_follow_a_queued_run_and_retry_its_failed_job(fleet, page):
    fleet.configure(timeouts={})
    faults = "chunk.starting:=2:pause chunk.starting:=4:broken-once"
    server = dashboard(fleet.cli, "--token", PASSWORD)
    run = importer.run("items", detach=True).run
    page.goto(server.url)
    expect(page.locator(".verdict")).to_contain_text("No worker is alive")
    fleet.worker(faults=faults)
    expect(page.locator(".runs progress")).to_have_attribute("value", "0.4")
    page.locator(".runs a").click()
    expect(page.locator(".legend li")).to_have_text(["2 done", "1 working", "2 waiting"])
    Path("go").touch()
    becomes(page, "partial")
    page.get_by_role("link", name="Failed jobs").click()
    expect(page.locator(".error")).to_have_text("a scripted broken fault")
    press(page, "Retry")
    becomes(page, "succeeded")
    assert run in page.url
    assert fleet.db.rows("items") == ROWS
    page.goto("about:blank")
    server.signal(signal.SIGTERM)
    server.ends(0)


def test_cancel_and_resume_with_no_broker(sqlite, cli, file, page):
    server = dashboard(cli)
    source = file("sku", *(key for key, _ in ROWS))
    loading = cli.start("run", source, "--chunk-rows", 1, "--rate-limit", "30/m", "--json")
    wait_for(lambda: "items" in sqlite.tables())
    page.goto(server.url + "runs/last")
    press(page, "Cancel")
    becomes(page, "cancelled")
    assert loading.ends(130).summary["rows"]["unloaded"]
    press(page, "Resume")
    becomes(page, "running")  # The request has come back, and the run cannot have ended.


def test_approve_a_held_run_and_undo_it(sqlite, cli, file, page):
    importer.run(file("sku,qty", "a,1", "b,2"))
    importer.run(file("sku,qty", "a,5"), mode="sync")
    page.set_viewport_size({"width": 390, "height": 800})
    page.goto(dashboard(cli).url)
    expect(page.locator(".verdict code").first).to_contain_text("importer approve")
    page.get_by_role("link", name="Open the run").click()
    page.get_by_role("link", name="Approve").click()
    page.get_by_role("link", name="Go back").click()
    becomes(page, "held")
    press(page, "Approve")
    becomes(page, "succeeded")
    expect(page.locator("ins")).to_have_text("5")
    assert page.evaluate("document.documentElement.scrollWidth") == 390
    assert sqlite.rows("items") == [("a", 5)]
    press(page, "Undo")
    expect(page.locator(".facts")).to_contain_text("undo of run")
    becomes(page, "succeeded")
    assert sqlite.rows("items") == [("a", 1), ("b", 2)]
