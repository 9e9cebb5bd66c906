"""Catches, with no P4 tool at hand, the programs drifting from what was compiled and from the rest of hopscope."""

import json
import re
import struct
from enum import IntEnum

import pytest
import record
import tested
from harness import ROOT
from hopscope_switch import constants, link
from hopscope_switch.reporter import constants as reporter_constants
from hopscope_switch.reporter import destinations
from hopscope_switch.translator import constants as translator_constants
from hopscope_switch.translator import packets

SOURCES = {path: path.read_text() for path in sorted((ROOT / "p4/src").rglob("*.p4"))}
P4 = {
    name: int(value, 0)
    for text in SOURCES.values()
    for name, value in re.findall(r"^const \S+ (\w+) = (\w+);", text, re.MULTILINE)
}
# The P4 name, the file under common/wire/src, and a pattern whose group is the number there.
RUST = [
    ("DTA_PORT", "dta/mod.rs", r"const DTA_PORT: u16 = (\w+);"),
    ("DTA_VERSION", "dta/mod.rs", r"const VERSION: u8 = (\w+);"),
    ("DTA_KEY_WRITE", "dta/mod.rs", r"const KEY_WRITE: u8 = (\w+);"),
    ("DTA_APPEND", "dta/mod.rs", r"const APPEND: u8 = (\w+);"),
    ("DTA_ESSENTIAL", "dta/mod.rs", r"const ESSENTIAL: Self = Self\((\w+)\);"),
    ("DTA_IMMEDIATE", "dta/mod.rs", r"const IMMEDIATE: Self = Self\((\w+)\);"),
    ("DTA_AGGREGATION", "dta/aggregation.rs", r"const AGGREGATION: u8 = (\w+);"),
    ("KIND_KEY_INCREMENT", "dta/aggregation.rs", r"const KEY_INCREMENT: u8 = (\w+);"),
    ("DTA_PROBE", "dta/recovery.rs", r"const PROBE: u8 = (\w+);"),
    ("ROCE_MIGRATED", "roce/mod.rs", r"const MIGRATED: u8 = (\w+);"),
    ("SPREAD_BUCKETS", "dta/spread.rs", r"const BUCKETS: usize = (\w+);"),
    ("SPREAD_POLYNOMIAL", "dta/spread.rs", r"const POLYNOMIAL: u32 = (\w+);"),
    ("ROCE_PORT", "../../model/src/flow.rs", r"const ROCE_PORT: u16 = (\w+);"),
    *(
        (f"SLOT_POLYNOMIAL_{n}", "slot_hash.rs", rf"POLYNOMIALS: .* = \[(?:\w+, ){{{n}}}(\w+)")
        for n in range(4)
    ),
    *(
        (f"KEY_{n}", "record/key.rs", rf"const KEY_{n}: u8 = (\w+);")
        for n in ("IPV4", "IPV6", "PORT", "HAS_QP")
    ),
    *(
        (f"KIND_{name}", "record.rs", rf"const {name}: u8 = (\w+);")
        for name in ("PATH", "DROP", "QUEUE", "CULPRIT_BYTES", "SET_LATENCY")
    ),
    *(
        (f"RECORD_{name}", "record.rs", rf"const {name}: u8 = (\w+);")
        for name in ("REFRESH", "HAS_LATENCIES", "HAS_PORTS", "HAS_HOLES", "HAS_FLOW")
    ),
    *((f"EVIDENCE_{n}", "detail.rs", rf"const {n}: u8 = (\w+);") for n in ("IS_STANDING", "HAS_SAMPLING")),
    ("DROP_CODES_TOFINO", "../../model/src/drop_reasons/mod.rs", r"Tofino = (\w+),"),
]


def rust_number(file, pattern):
    match = re.search(pattern, (ROOT / "common/wire/src" / file).read_text())
    assert match, f"common/wire/src/{file} no longer has /{pattern}/"
    return int(match[1], 0)


def header_bytes(program, name):
    fields = re.search(
        rf"header {name} {{(.*?)}}", SOURCES[ROOT / f"p4/src/{program}/headers.p4"], re.DOTALL
    )[1]
    return [int(bits) // 8 for bits in re.findall(r"bit<(\d+)>", fields)]


@pytest.mark.parametrize("program", record.PROGRAMS)
def test_what_is_recorded_was_compiled_from_these_sources(program):
    recorded = json.loads((ROOT / "p4/compiled/summary.json").read_text())[program]
    assert recorded["sources_sha256"] == record.hash_sources(program), "run `make p4-record`"
    assert recorded["bfrt_sha256"] == record.sha256((ROOT / f"p4/compiled/{program}.bfrt.json").read_bytes())


def test_the_p4_tests_have_passed_on_these_sources():
    recorded = json.loads(tested.RECORD.read_text())
    changed = [part for part, digest in tested.digests().items() if digest != recorded[part]]
    assert not changed, "these have changed since `make test-p4` last passed; run it, and commit p4/compiled"


@pytest.mark.parametrize("program", ["translator", "reporter"])
def test_a_default_build_leaves_two_stages_for_the_users_forwarding(program):
    summary = json.loads((ROOT / "p4/compiled/summary.json").read_text())[program]
    assert all(summary[chip]["Stages"][0] + 2 <= summary[chip]["Stages"][1] for chip in record.CHIPS)


def test_the_docs_give_the_recorded_resources():
    summary = json.loads((ROOT / "p4/compiled/summary.json").read_text())
    assert record.as_table(summary) in (ROOT / "docs/guides/tofino.md").read_text(), "run `make p4-record`"


@pytest.mark.parametrize("module", [constants, reporter_constants, translator_constants])
def test_the_control_plane_has_the_programs_constants(module):
    ours = {name: value for name, value in vars(module).items() if isinstance(value, int)}
    for kind in (kind for kind in vars(module).values() if kind in IntEnum.__subclasses__()):
        prefix = f"{kind.__name__.upper()}_"
        ours |= {prefix + member.name: member for member in kind}
        assert {name for name in P4 if name.startswith(prefix)} <= ours.keys()
    assert ours == {name: P4.get(name) for name in ours}


def test_the_control_plane_knows_the_layout_of_the_notes():
    sizes = [struct.calcsize(f"!{code}") for code in packets.WORK.format[1:]]
    assert sizes == header_bytes("translator", "work_h")
    lengths = [sum(header_bytes("reporter", name)) for name in ("tag_h", "bridged_h", "note_h")]
    assert (lengths[0], sum(lengths)) == (destinations.TAG_LEN, destinations.COPY_HEADERS_LEN)


@pytest.mark.parametrize(("name", "file", "pattern"), RUST, ids=[name for name, *_ in RUST])
def test_the_programs_have_the_rust_sides_constants(name, file, pattern):
    assert P4[name] == rust_number(file, pattern)


def test_the_control_plane_speaks_the_collectors_version():
    assert rust_number("control.rs", r"const CONTROL_VERSION: u32 = (\w+);") == link.CONTROL_VERSION
