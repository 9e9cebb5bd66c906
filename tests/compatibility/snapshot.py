"""What has been released, as lines of facts. A fact that is gone fails a test, and a new one does not."""

import json
import os
import time
from pathlib import Path

from harness import PATIENCE

RELEASED = Path(__file__).parent / "released"
FIXTURES = Path(__file__).parent / "fixtures"
IS_RECORDING = os.environ.get("HOPSCOPE_RECORD") == "true"
# How long a running appliance gets to show all that it has before that is recorded.
SETTLING = 10


def released(name):
    path = RELEASED / f"{name}.txt"
    return set() if IS_RECORDING and not path.exists() else set(path.read_text().splitlines())


def check(name, facts):
    facts = set(facts)
    assert facts, f"nothing was found to compare with {name}.txt"
    lost = sorted(released(name) - facts)
    assert not lost, f"{len(lost)} released facts of {name}.txt no longer hold:\n" + "\n".join(lost[:30])
    if IS_RECORDING:
        (RELEASED / f"{name}.txt").write_text("".join(f"{fact}\n" for fact in sorted(facts)))


def check_eventually(name, observe):
    """For facts that a running appliance shows one after another."""
    facts, began, least = set(), time.monotonic(), SETTLING if IS_RECORDING else 0
    while time.monotonic() - began < (least if released(name) <= facts else PATIENCE):
        facts.update(observe())
        time.sleep(0.2)
    check(name, facts)


def values(path, value):
    """A fact for each value in some JSON."""
    if isinstance(value, dict):
        for key, inner in value.items():
            yield from values(f"{path}.{key}" if path else key, inner)
    elif isinstance(value, list) and any(isinstance(item, dict) for item in value):
        for at, item in enumerate(value):
            yield from values(f"{path}[{at}]", item)
    elif value is not None:
        yield f"{path} = {json.dumps(float(f'{value:.6g}') if isinstance(value, float) else value)}"


def shape(path, value):
    """A fact for the type of each field in some JSON."""
    if isinstance(value, dict):
        for key, inner in value.items():
            yield from shape(f"{path}.{key}", inner)
    elif isinstance(value, list):
        yield f"{path}: list"
        for item in value:
            yield from shape(f"{path}[]", item)
    elif value is not None:
        yield f"{path}: {({str: 'text', bool: 'boolean'}).get(type(value), 'number')}"
