"""A real browser that fails a test if the page logs an error or asks another origin for anything."""

import re
from contextlib import contextmanager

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

    def __init__(self, browser, origin):
        self.origin, self.page = origin, browser.new_page(viewport={"width": 1366, "height": 768})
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
