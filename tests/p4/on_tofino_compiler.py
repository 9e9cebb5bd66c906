"""What the Tofino compiler on PATH made of the programs. Nothing here runs them."""

import json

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
