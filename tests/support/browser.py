"""Headless Chromium, and a dashboard for it to look at."""

import shutil
from contextlib import contextmanager

from playwright.sync_api import sync_playwright

from tests.support.servers import wait_for

QUIET = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]


@contextmanager
def chromium():
    path = shutil.which("chromium") or shutil.which("chromium-browser")
    assert path, "These tests need chromium on PATH."
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=path, args=QUIET)
        yield browser
        browser.close()


def dashboard(cli, *flags):
    """Starts one on a free port. The process has its `url`."""
    server = cli.start("dashboard", "--port", 0, "--json", *flags)
    wait_for(lambda: server.out.endswith("\n") or server.process.poll() is not None)
    assert server.out, server.err
    server.url = server.json[0]["url"]
    return server
