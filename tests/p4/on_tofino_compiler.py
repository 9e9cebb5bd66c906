"""What the Tofino compiler on PATH made of the programs. Nothing here runs them."""

import json
import re
from collections import defaultdict

import pytest
import record
from hopscope_switch.schema import Schema


def without_ids(described):
    if isinstance(described, list):
        return [without_ids(each) for each in described]
    if isinstance(described, dict):
        return {key: without_ids(value) for key, value in described.items() if key != "id"}
    return described


@pytest.mark.parametrize("program", record.PROGRAMS)
def test_the_recorded_bfrt_json_is_the_compilers(build, program):
    fresh = json.loads(record.schema_of(build / "tofino2" / program))
    assert without_ids(fresh["tables"]) == without_ids(Schema.of(program).tables)


@pytest.mark.parametrize(("program", "chip"), record.BUILDS)
def test_it_was_assembled_and_takes_the_recorded_resources(build, program, chip):
    recorded = json.loads((record.P4 / "compiled/summary.json").read_text())[program][chip]
    assert record.resources_of(build / chip / program) == recorded, "run `make p4-record`"


@pytest.mark.parametrize("gress", ["ingress", "egress"])
@pytest.mark.parametrize("chip", record.CHIPS)
def test_the_reporters_hops_share_containers_only_with_a_reports_headers(build, chip, gress):
    """Its pragmas allow that, and the compiler can stretch them to metadata. An absent hop must also read as zeros."""
    assembly = (build / chip / "reporter/pipe/reporter.bfa").read_text()
    users = defaultdict(set)
    for line in re.search(rf"phv {gress}:\n(.*?)  context_json", assembly, re.DOTALL)[1].splitlines():
        field, _, places = line.strip().partition(":")
        for container in re.findall(r"\b[MDT]?[BHW]\d+", places) if "$valid" not in field else []:
            users[container].add(".".join(field.split(".")[:2]))
    source = (record.P4 / "src/reporter/tna_switch.p4").read_text()
    apart = "|".join(re.findall(rf"APART\({gress}, \S+, (\w+)\)", source))
    allowed = rf"hdr\.((hop|node|latency|port)\d|own_hop|{apart})"
    shared = [names for names in users.values() if any(re.match(r"hdr\.(own_)?hop", it) for it in names)]
    assert shared and not [name for names in shared for name in names if not re.fullmatch(allowed, name)]


@pytest.mark.parametrize("program", ["reporter", "translator"])
def test_no_packet_is_mirrored_by_accident(build, program):
    """A Tofino 1 mirrors each packet that has no copy to the session in this container, so nothing may write to it."""
    assembly = (build / f"tofino/{program}/pipe/{program}.bfa").read_text()
    container = re.search(r"  mirror:\n.*\n    0:\n +- (\w+)", assembly)[1]
    fields = re.search(r"phv ingress:\n(.*?)  context_json", assembly, re.DOTALL)[1]
    assert len(re.findall(rf"\b{container}\b", fields)) == 1
