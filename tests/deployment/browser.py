"""Headless Chromium, kept to loopback."""

from contextlib import contextmanager

from playwright.sync_api import sync_playwright

from tests.deployment.programs import find_program

FLAGS = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-gpu",
    "--disable-quic",
    "--disable-sync",
    "--no-first-run",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]


@contextmanager
def chromium():
    program = find_program("Chromium", "chromium", "chromium-browser", "google-chrome")
    with (
        sync_playwright() as driver,
        driver.chromium.launch(executable_path=program, args=FLAGS) as browser,
    ):
        yield browser
