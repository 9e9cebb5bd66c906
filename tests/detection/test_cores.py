"""A replay on several threads gives the very output of one thread."""

import gzip

import pytest
from harness import run, run_json


def assert_same_output(capture, *flags):
    def output(cores):
        *events, ledger = run_json("replay", capture, "--set", f"reporter.cores={cores}", *flags)
        # The sizes of files differ from run to run.
        del ledger["journal"]["bytes"]
        (ledger.get("archive") or {}).pop("packet_bytes", None)
        return events, ledger

    (events, ledger), staged = output(1), output(2)
    assert events and ledger["balanced"]
    assert staged == (events, ledger)
    return ledger


def test_every_format_across_several_mapped_parts(tmp_path):
    run("bench", "generate", tmp_path / "in.pcap", "--workload", "mixed", "--reports", 24_000)
    assert (tmp_path / "in.pcap").stat().st_size > 4 << 20
    assert_same_output(tmp_path / "in.pcap", "--set", "watch.flows=[{dst_port=53}]")


@pytest.mark.parametrize("flags", [(), ("--postcards",)])
def test_congestion_and_sets_from_a_compressed_file(tmp_path, flags):
    run("fabric", "--write", tmp_path / "in.pcap", "--scenario=ai", "--duration=3s", "--sampling=4", *flags)
    (tmp_path / "in.gz").write_bytes(gzip.compress((tmp_path / "in.pcap").read_bytes(), 1))
    assert_same_output(tmp_path / "in.gz")


def test_each_stage_has_a_thread_unless_there_is_one_core(tmp_path):
    run("bench", "generate", tmp_path / "in.pcap", "--reports", 100)
    (tmp_path / "in.gz").write_bytes(gzip.compress((tmp_path / "in.pcap").read_bytes()))
    for file, cores, expected in [
        ("in.gz", 1, {"reader"}),
        ("in.pcap", 2, {"reader", "collector"}),
        ("in.gz", 2, {"reader", "reporter", "collector"}),
    ]:
        log = run("replay", tmp_path / file, "-qv", "--set", f"reporter.cores={cores}").stderr
        assert {line.split()[-2] for line in log.splitlines() if "CPU seconds" in line} == expected
