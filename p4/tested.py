"""Records what `make test-p4` has passed on. No package registry has the P4 tools, so CI checks this in its place."""

from __future__ import annotations

import hashlib
import json
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
RECORD = ROOT / "p4/compiled/tested.json"
# The programs, their control plane and their tests, and the formats that they share with the software.
PARTS = {
    "programs": ["p4/src/**/*.p4"],
    "control plane": ["p4/hopscope_switch/**/*.py"],
    "tests": ["tests/p4/on_*.py"],
    "wire formats": [
        *(f"common/wire/src/{folder}/*.rs" for folder in ("dta", "memory", "record")),
        *(
            f"common/wire/src/{file}.rs"
            for file in ("control", "record", "roce/mod", "roce/icrc", "slot_hash")
        ),
    ],
}


def digests() -> dict[str, str]:
    found = {}
    for part, patterns in PARTS.items():
        digest = hashlib.sha256()
        for pattern in patterns:
            if not (paths := sorted(ROOT.glob(pattern))):
                raise FileNotFoundError(f"p4/tested.py names {pattern}, which matches nothing")
            for path in paths:
                digest.update(f"{path.relative_to(ROOT)}\n".encode() + path.read_bytes())
        found[part] = digest.hexdigest()
    return found


if __name__ == "__main__":
    RECORD.write_text(json.dumps(digests(), indent=2) + "\n")
