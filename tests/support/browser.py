"""A real browser that fails a test if the page logs an error or asks another origin for anything."""

import csv
import os
import re
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import parse_qsl, urlsplit

from harness import PATIENCE, require_program
from playwright.sync_api import expect, sync_playwright

expect.set_options(timeout=PATIENCE * 1000 / 2)


@contextmanager
def launch():
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=require_program("chromium"))
        yield browser
        browser.close()


class Tab:
    """A tab that shares nothing with any other."""

    def __init__(self, browser, origin, **options):
        options = {"viewport": {"width": 1366, "height": 768}} | options
        self.origin, self.page = origin, browser.new_page(**options)
        # For work on the page without a build.
        if folder := os.environ.get("HOPSCOPE_WEB"):
            self.page.route(
                "**/assets/**", lambda it: it.fulfill(path=Path(folder, it.request.url.split("/assets/")[1]))
            )
        self._errors, self._requests = [], []
        self.page.set_default_timeout(PATIENCE * 1000 / 2)
        self.page.on("console", lambda message: message.type == "error" and self._errors.append(message.text))
        self.page.on("pageerror", lambda error: self._errors.append(str(error)))
        self.page.on("request", lambda request: self._requests.append(request.url))

    def close(self, expected_error=None):
        self.page.context.close()
        assert self._requests
        assert [url for url in self._requests if not url.startswith(f"{self.origin}/")] == []
        assert [
            text for text in self._errors if not (expected_error and re.search(expected_error, text))
        ] == []


def parameters_of(page):
    return dict(parse_qsl(urlsplit(page.url).query))


def card(page, name):
    return page.get_by_role("region", name=name)


def title(page):
    return page.get_by_role("heading", level=1)


def row_ids(page, kind):
    """Of the events or incidents that are listed."""
    return page.locator(f"tr[data-{kind}]").evaluate_all(f"rows => rows.map(row => row.dataset.{kind})")


def download_csv(page, name):
    with page.expect_download() as download:
        page.locator(f"#{name}-csv").click()
    with open(download.value.path(), encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))
