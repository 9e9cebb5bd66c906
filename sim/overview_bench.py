#!/usr/bin/env python3
"""Measures how soon the console's overview of 1,000 switches is usable, and fails if that takes over 2 s."""

import argparse
import json
import statistics
import sys
import time
from datetime import UTC, datetime, timedelta

from latency_bench import output_of, program
from playwright.sync_api import Browser, sync_playwright

LIMIT_SECONDS = 2.0
IS_DRAWN = (
    "document.querySelectorAll('.map .node').length === 1000 && document.querySelector('[data-incident]')"
)
PAINTED = "new Promise((done) => requestAnimationFrame(() => requestAnimationFrame(done)))"


def load(browser: Browser, url: str) -> float:
    """In a tab with an empty cache."""
    page = browser.new_page(viewport={"width": 1440, "height": 900})
    began = time.monotonic()
    page.goto(url, wait_until="commit")
    page.wait_for_selector("#map-find")
    while not page.evaluate(f"() => Boolean({IS_DRAWN})"):
        if time.monotonic() - began > 60:
            sys.exit("the overview did not show 1,000 switches and an incident")
        time.sleep(0.01)
    page.fill("#map-find", "core-40")
    page.wait_for_selector(".map .node.found")
    page.evaluate(f"() => {PAINTED}")
    seconds = time.monotonic() - began
    page.context.close()
    return seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary", help="a release build of hopscope")
    parser.add_argument("--loads", type=int, default=9, help="of each view")
    parser.add_argument("--warm-up", type=int, default=60, help="seconds of traffic before the first")
    options = parser.parse_args()
    command = (options.binary, "demo", "--scenario", "large", "--http", "127.0.0.1:0", "--json")
    with output_of(*command) as lines, sync_playwright() as playwright:
        url = json.loads(lines.readline())["url"]
        time.sleep(options.warm_up)
        browser = playwright.chromium.launch(executable_path=program("chromium"))
        medians = []
        for name, view in [("live", "/"), ("past range", "/?until={:%Y-%m-%dT%H:%M:%SZ}")]:
            # Only now, so that the range has the incidents that the live overview showed.
            address = url + view.format(datetime.now(UTC) - timedelta(seconds=1))
            times = [load(browser, address) for _ in range(options.loads)]
            medians.append(statistics.median(times))
            print(f"{name}: median {medians[-1]:.2f} s, slowest {max(times):.2f} s")
    if max(medians) > LIMIT_SECONDS:
        sys.exit(f"that is over {LIMIT_SECONDS:g} s")


if __name__ == "__main__":
    main()
