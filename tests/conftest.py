import uuid
from pathlib import Path

import pytest
from harness import Influx, Kafka, Process, require_variable
from roles import Roles


@pytest.fixture
def start(tmp_path):
    """Starts commands that run until stopped, and ends those that the test leaves running."""
    processes = []

    def start(*arguments, **options):
        processes.append(Process(tmp_path / f"process-{len(processes)}", *arguments, **options))
        return processes[-1]

    yield start
    for process in processes:
        process.kill()


@pytest.fixture
def influx():
    return Influx(require_variable("HOPSCOPE_TEST_INFLUX"), f"test_{uuid.uuid4().hex}")


@pytest.fixture
def kafka():
    return Kafka(require_variable("HOPSCOPE_TEST_KAFKA"), f"test-{uuid.uuid4().hex}")


@pytest.fixture
def captures():
    """Packets from other people's software and hardware, which are not part of this repository."""
    return Path(require_variable("HOPSCOPE_CAPTURES"))


@pytest.fixture
def roles(start, tmp_path):
    return Roles(start, tmp_path / "data")
