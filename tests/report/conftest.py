import shutil
import warnings
from importlib import import_module
from urllib.parse import urlparse

import numba
import pytest
from playwright.sync_api import expect, sync_playwright

from recsys_plugins.store.experiment import Experiment
from tests.report.odd_shop import fill, fill_with_baskets

QUIET = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]
# Only a failing test waits this long.
PATIENCE_MS = 60_000


@pytest.fixture(scope="package")
def uncompiled_umap():
    """Import UMAP without numba's compiler. Plain Python maps 48 items in a second, and compiling takes far longer."""
    with pytest.MonkeyPatch.context() as patch, warnings.catch_warnings(action="ignore"):
        patch.setattr(numba.config, "DISABLE_JIT", True)
        import_module("umap")


@pytest.fixture(scope="package")
def shop(tmp_path_factory, uncompiled_umap):
    """The experiment, with its report as `report.html`. This is the one place where UMAP runs."""
    folder = tmp_path_factory.mktemp("shop")
    fill(folder)
    return Experiment.latest(folder / "out")


@pytest.fixture(scope="package")
def baskets(tmp_path_factory):
    folder = tmp_path_factory.mktemp("baskets")
    fill_with_baskets(folder)
    return Experiment.latest(folder / "out")


@pytest.fixture(scope="package")
def browser():
    chromium = shutil.which("chromium")  # None stands for Playwright's own
    expect.set_options(timeout=PATIENCE_MS)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=[*QUIET, "--disable-sync", "--no-first-run"])


@pytest.fixture
def page(browser):
    yield from guarded_page(browser, viewport={"width": 1280, "height": 720})


@pytest.fixture
def phone(browser):
    yield from guarded_page(browser, viewport={"width": 390, "height": 800}, is_mobile=True, has_touch=True)


def guarded_page(browser, **device):
    """Fails the test if a script fails, a dialog opens, or anything is asked of another machine."""
    troubles = []

    def leaves_this_machine(url):
        return urlparse(url).hostname not in (None, "127.0.0.1")

    with browser.new_context(**device) as context:
        context.set_default_timeout(PATIENCE_MS)
        context.route(leaves_this_machine, lambda route: (troubles.append(route.request.url), route.abort()))
        page = context.new_page()
        page.on("pageerror", lambda error: troubles.append(error.message))
        page.on("dialog", lambda dialog: (troubles.append(dialog.message), dialog.dismiss()))
        yield page
    assert not troubles
