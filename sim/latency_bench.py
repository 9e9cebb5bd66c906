#!/usr/bin/env python3
"""Measures the time from a report to its event's row in the console, and to a Kafka consumer.

Runs `hopscope demo` and watches the event feed in Chromium. An event's `time` is when its report was
received. Refreshes and expiries are left out, as they are periodic and no report is waiting on them.
"""

import argparse
import json
import math
import shutil
import subprocess
import sys
import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from datetime import datetime
from pathlib import Path
from typing import IO

from playwright.sync_api import Page, sync_playwright

REASONS = ("new", "change", "start", "end", "dropped")
WARM_UP_SECONDS = 5
SETTLE_SECONDS = 2

# When each event was seen, by its ID, in seconds since the epoch.
Sightings = dict[str, float]

WATCH_ROWS = """() => {
  window.sightings = {};
  new MutationObserver((changes) => {
    const now = Date.now() / 1000;
    for (const { addedNodes } of changes)
      for (const node of addedNodes) if (node.dataset?.event) sightings[node.dataset.event] ??= now;
  }).observe(document.body, { childList: true, subtree: true });
}"""


def seconds(text: str) -> float:
    return datetime.fromisoformat(text).timestamp()


def program(name: str) -> str:
    return shutil.which(name) or sys.exit(f"{name} is not installed")


@contextmanager
def output_of(*command: str) -> Iterator[IO[str]]:
    process = subprocess.Popen(command, stdout=subprocess.PIPE, text=True)
    assert process.stdout
    try:
        yield process.stdout
    finally:
        process.terminate()
        # The last ledger of 1,000 switches is more than a pipe holds.
        process.stdout.read()
        process.wait()


def consume(stack: ExitStack, broker: str, prefix: str) -> Sightings:
    """The answer grows until the stack is closed."""
    kcat = (program("kcat"), "-b", broker)
    listing = subprocess.run([*kcat, "-L", "-J"], capture_output=True, text=True, check=False)
    names = [topic["topic"] for topic in json.loads(listing.stdout or "{}").get("topics", [])]
    topics = [name for name in names if name.startswith(prefix)]
    if not topics:
        sys.exit(f"hopscope made no topics at {broker}")
    sightings: Sightings = {}

    def read(lines: IO[str]) -> None:
        for line in lines:
            sightings.setdefault(json.loads(line)["id"], time.time())

    for topic in topics:
        lines = stack.enter_context(output_of(*kcat, "-C", "-q", "-u", "-o", "end", "-t", topic))
        threading.Thread(target=read, args=(lines,), daemon=True).start()
    return sightings


def journal(page: Page, url: str) -> list[tuple[str, float]]:
    """The ID and time of every event, the last written first."""
    events: list[tuple[str, float]] = []
    cursor = ""
    while cursor is not None:
        query = f"reason={','.join(REASONS)}&limit=1000&cursor={cursor}"
        answer = page.request.get(f"{url}/api/v1/events?{query}").json()
        events += [(event["id"], seconds(event["time"])) for event in answer["items"]]
        cursor = answer["next"]
    return events


def with_overtaken(rows: Sightings, events: list[tuple[str, float]]) -> Sightings:
    """An event that newer ones pushed off the page before it was drawn counts as seen when they were."""
    sightings, earliest = {}, math.inf
    for event_id, _ in events:
        earliest = sightings[event_id] = min(earliest, rows.get(event_id, math.inf))
    return sightings


def summary(name: str, sightings: Sightings, events: dict[str, float]) -> str:
    """An event that never arrived has an infinite delay."""
    delays = sorted(1000 * (sightings.get(event_id, math.inf) - at) for event_id, at in events.items())
    median, p99, most = (delays[math.ceil(share * len(delays)) - 1] for share in (0.5, 0.99, 1))
    return f"{name}: median {median:.0f} ms, 99th percentile {p99:.0f} ms, most {most:.0f} ms"


def measure(binary: Path, duration: float, broker: str | None) -> list[str]:
    prefix = f"latency-{uuid.uuid4().hex}"
    kafka = ["--kafka", broker, "--set", f"kafka.topic_prefix={prefix}"] if broker else []
    with ExitStack() as stack:
        demo = stack.enter_context(output_of(str(binary), "demo", "--http", "127.0.0.1:0", "--json", *kafka))
        url = json.loads(demo.readline() or sys.exit("the demo did not start"))["url"]
        browser = stack.enter_context(sync_playwright()).chromium.launch(executable_path=program("chromium"))
        page = browser.new_page()
        page.goto(f"{url}/events?type=all&reason={','.join(REASONS)}")
        page.wait_for_selector("table.events")
        page.evaluate(WATCH_ROWS)
        time.sleep(WARM_UP_SECONDS)
        consumed = consume(stack, broker, prefix) if broker else None
        begin = time.time() + SETTLE_SECONDS
        page.wait_for_timeout(1000 * (duration + 2 * SETTLE_SECONDS))
        rows: Sightings = page.evaluate("sightings")
        events = journal(page, url)
    measured = {event_id: at for event_id, at in events if begin <= at < begin + duration}
    if not measured:
        sys.exit("the demo raised no events")
    return [
        f"{len(measured)} events, of which {len(measured.keys() & rows)} were drawn as rows",
        summary("console", with_overtaken(rows, events), measured),
        *([] if consumed is None else [summary("kafka", consumed, measured)]),
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary", type=Path, help="the hopscope binary")
    parser.add_argument("--kafka", metavar="HOST:PORT", help="also measure through this broker, with kcat")
    parser.add_argument("--seconds", type=float, default=30, help="how long to measure (default: 30)")
    arguments = parser.parse_args()
    if not arguments.binary.is_file():
        parser.error(f"{arguments.binary} is not a file")
    if not 1 <= arguments.seconds <= 3600:
        parser.error("--seconds must be from 1 to 3600")
    print(*measure(arguments.binary.resolve(), arguments.seconds, arguments.kafka), sep="\n")


if __name__ == "__main__":
    main()
