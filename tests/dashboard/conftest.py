"""One node and one Chromium for a whole file of tests."""

import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.fixtures.node import Node, write_puppet
from tests.fixtures.support import missing

PATIENCE_MS = 90_000


def wait_until_whole(page):
    """The containers of other tests can make Chromium drop a file, and the page then reloads itself."""
    is_whole = "() => document.readyState === 'complete' && !sessionStorage['shepherd-reloads']"
    page.wait_for_function(is_whole, timeout=PATIENCE_MS)


@pytest.fixture(scope="module")
def browser():
    """Not for the session: while Playwright is open, no other event loop can run in this thread."""
    if (chromium := shutil.which("chromium")) is None:
        missing("chromium")
    expect.set_options(timeout=PATIENCE_MS)
    quiet = ["--disable-background-networking", "--disable-component-update", "--disable-gpu"]
    only_loopback = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=[*quiet, only_loopback])
        yield browser
        browser.close()


@pytest.fixture(scope="module")
def node(tmp_path_factory):
    node = Node(tmp_path_factory.mktemp("node"))
    for version in "123":
        write_puppet(node.models / "puppet" / version, version)
    try:
        yield node.configure(node="barn", pools={"cpu": {"type": "bare"}}).start()
    finally:
        node.close()


@pytest.fixture(scope="module")
def tab(browser, node):
    """A new tab costs more than most tests, so they share one. So does drawing, so nothing is animated."""
    context = browser.new_context(
        base_url=node.url, reduced_motion="reduce", viewport={"width": 1100, "height": 700}
    )
    context.set_default_timeout(PATIENCE_MS)
    return context.new_page()


@pytest.fixture
def page(tab, node):
    """The dashboard. An uncaught error, or anything that its security policy has to stop, fails the test."""
    errors = []

    def on_console(message):
        if message.type == "error" and "Failed to load resource" not in message.text:
            errors.append(message.text)

    listeners = {"console": on_console, "pageerror": lambda error: errors.append(error)}
    for event, listener in listeners.items():
        tab.on(event, listener)
    if not tab.url.startswith(f"{node.url}/#"):
        tab.goto("/#/")
        wait_until_whole(tab)
    yield tab
    for event, listener in listeners.items():
        tab.remove_listener(event, listener)
    assert errors == []


@pytest.fixture
def reconfigure(node):
    """`reconfigure(**sections)` holds until the test ends."""
    before = dict(node.config)

    def apply(**sections):
        assert node.configure(**sections).post("/v1/reload").status_code == 200

    yield apply
    node.config = before
    apply()
    node.headers = {}
