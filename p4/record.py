"""Keeps what the Tofino compiler said of the programs in p4/compiled and docs/guides/tofino.md, for those who lack it."""

from __future__ import annotations

import hashlib
import json
import re
import sys
from collections import defaultdict
from pathlib import Path
from typing import Any

P4 = Path(__file__).resolve().parent
PROGRAMS = sorted(path.stem for path in P4.glob("src/*.p4"))
CHIPS = {"tofino": "Tofino 1", "tofino2": "Tofino 2"}
BUILDS = [
    (program, chip)
    for program in PROGRAMS
    for chip in CHIPS
    if (program, chip) != ("translator_batch", "tofino")
]
# The rest of bfrt.json serves debugging, and is ten times as long.
TABLE_TYPES = ("MatchAction_Direct", "Counter", "Register")
# Where resources.json lists what a stage uses of each, and how many a stage has.
RESOURCES = {
    "Logical tables": ("logical_tables", "ids", 16),
    "SRAM blocks": ("rams", "srams", 80),
    "TCAM blocks": ("tcams", "tcams", 24),
    "Stateful ALUs": ("meter_alus", "meters", 4),
    "Hash distribution units": ("hash_distribution_units", "units", 6),
}


def sha256(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def hash_sources(program: str) -> str:
    source = P4 / "src"
    role = program.partition("_")[0]
    files = sorted(
        {
            source / f"{program}.p4",
            source / f"{role}.p4",
            *source.glob(f"{role}/*.p4"),
            *source.glob("shared/*.p4"),
        }
    )
    return sha256("".join(f"{path.relative_to(source)}\n{path.read_text()}" for path in files).encode())


def schema_of(folder: Path) -> str:
    """One table to a line."""
    bfrt = json.loads((folder / "bfrt.json").read_text())
    tables = ",\n".join(json.dumps(table) for table in bfrt["tables"] if table["table_type"] in TABLE_TYPES)
    return f'{{"schema_version": "{bfrt["schema_version"]}", "tables": [\n{tables}\n]}}\n'


def resources_of(folder: Path) -> dict[str, list[int]]:
    """How much of each is used, and how much the chip has."""
    if not any(binary.stat().st_size for binary in folder.glob("pipe/tofino*.bin")):
        sys.exit(f"{folder} did not go through the assembler")
    pipeline = json.loads((folder / "pipe/logs/resources.json").read_text())["resources"]["mau"]
    stages, total = pipeline["mau_stages"], pipeline["nStages"]
    # The compiler says nothing when it makes two registers out of one.
    places = defaultdict(set)
    for stage in stages:
        for usage in (usage for alu in stage["meter_alus"]["meters"] for usage in alu["usages"]):
            places[usage["used_by"]].add(stage["stage_number"])
    if split := [name for name, numbers in places.items() if len(numbers) > 1]:
        sys.exit(f"{folder}: the register {split[0]} was placed in more than one stage")
    return {
        "Stages": [sum(bool(stage["logical_tables"]["ids"]) for stage in stages), total],
        **{
            name: [sum(len(stage[kind][units]) for stage in stages), total * each]
            for name, (kind, units, each) in RESOURCES.items()
        },
    }


def summarise(build: Path, program: str) -> dict[str, Any]:
    folder = build / "tofino2" / program
    return {
        "sources_sha256": hash_sources(program),
        "bfrt_sha256": sha256(schema_of(folder).encode()),
        "compiler": json.loads((folder / "manifest.json").read_text())["compiler_version"].split()[0],
        **{chip: resources_of(build / chip / program) for chip in CHIPS if (program, chip) in BUILDS},
    }


def as_table(summary: dict[str, Any]) -> str:
    names = ("Stages", *RESOURCES)
    rows = [["Build", *names]]
    for program, chip in BUILDS:
        rows.append(
            [
                f"`{program}`, {CHIPS[chip]}",
                *("{} of {}".format(*summary[program][chip][name]) for name in names),
            ]
        )
    head, *body = (f"| {' | '.join(row)} |\n" for row in rows)
    return head + "|---" * len(rows[0]) + "|\n" + "".join(body)


def main(build: Path) -> None:
    summary = {program: summarise(build, program) for program in PROGRAMS}
    for program in PROGRAMS:
        (P4 / f"compiled/{program}.bfrt.json").write_text(schema_of(build / "tofino2" / program))
    text = re.sub(r"\[\s+(\d+),\s+(\d+)\s+\]", r"[\1, \2]", json.dumps(summary, indent=2))
    (P4 / "compiled/summary.json").write_text(text + "\n")
    page = P4.parent / "docs/guides/tofino.md"
    page.write_text(re.sub(r"\| Build \| Stages \|.*\n(\|.*\n)*", as_table(summary), page.read_text()))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
