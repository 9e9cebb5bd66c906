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
    fresh = json.loads(record.schema_of(build / "tofino" / program))
    assert without_ids(fresh["tables"]) == without_ids(Schema.of(program).tables)


@pytest.mark.parametrize("chip", record.CHIPS)
@pytest.mark.parametrize("program", record.PROGRAMS)
def test_it_fits_and_was_assembled(build, program, chip):
    assert all(0 < used <= there for used, there in record.resources_of(build / chip / program).values())
