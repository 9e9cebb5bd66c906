"""Captures, incident files and settings at their limits and past them."""

import gzip
import struct

import pytest
from caps import cap, run_capped
from harness import run
from packets import START, Flow, Hop, big_endian_pcapng, frame, pcap, report

MIB = 1 << 20
REPORT = (START, frame(report(Flow(), [Hop(1)])))
# Nothing here starts a collector.
CAPS = {"mib": 96, "cpu_seconds": 30}


@pytest.fixture
def decode(tmp_path):
    def decode(content, status=0):
        (tmp_path / "file").write_bytes(content)
        result = run_capped("decode", tmp_path / "file", status=status, **CAPS)
        return len(result.stdout.splitlines()), result.stderr

    return decode


def test_the_cap_on_memory_ends_a_process_that_needs_more(tmp_path):
    (tmp_path / "file").write_bytes(pcap([REPORT]))
    result = run("replay", tmp_path / "file", status=1, preexec_fn=lambda: cap(0, **CAPS))
    assert "cannot map the memory" in result.stderr


def test_a_path_has_16_hops(decode):
    reports = [(START, frame(report(Flow(), [Hop(node) for node in range(count)]))) for count in (16, 17)]
    lines, warnings = decode(pcap(reports))
    assert lines == 1 and "rejected 1 from 192.0.2.10, first in frame 2, as too_many_hops" in warnings


@pytest.mark.parametrize("pack", [bytes, lambda data: gzip.compress(data, 1)], ids=["plain", "gzip"])
@pytest.mark.parametrize("form", [pcap, big_endian_pcapng])
def test_a_record_has_16_mib(decode, form, pack):
    def with_record(length):
        return decode(pack(form([REPORT, (START, bytes(length)), REPORT])))

    assert with_record(16 * MIB - 32)[0] == 2
    lines, warnings = with_record(40 * MIB)
    assert lines == 1 and "is damaged after packet 1" in warnings


@pytest.mark.parametrize(
    "content",
    [
        pcap([REPORT]) + struct.pack("<IIII", 0, 0, 0xFFFFFFFF, 0xFFFFFFFF),
        big_endian_pcapng([REPORT]) + struct.pack("!II", 6, 0xFFFFFFFC),
        big_endian_pcapng([REPORT]) + struct.pack("!IIIQIII", 6, 32, 0, 0, 0xFFFFFFFF, 0, 32),
    ],
    ids=["pcap", "block", "packet"],
)
def test_a_length_of_4_gib_reserves_nothing(decode, content):
    lines, warnings = decode(content + bytes(100))
    assert lines == 1 and "after packet 1" in warnings


def test_a_gzip_bomb_is_read_through_in_little_memory(decode):
    mebibyte = gzip.compress(pcap([(START, bytes(MIB))])[24:])
    assert decode(gzip.compress(pcap([REPORT])) + 512 * mebibyte + gzip.compress(pcap([REPORT])[24:]))[0] == 2
    assert "not a pcap" in decode(10_000 * gzip.compress(bytes(MIB)), status=2)[1]


def test_a_section_has_65536_interfaces(decode):
    start, interface = big_endian_pcapng([]), struct.pack("!IIHxxII", 1, 20, 1, 0, 20)
    packet = big_endian_pcapng([REPORT])[len(start) :]
    on_the_last_and_past_it = b"".join(packet[:8] + it.to_bytes(4) + packet[12:] for it in (65_535, 65_536))
    lines, warnings = decode(start + 1_000_000 * interface + on_the_last_and_past_it)
    assert lines == 1 and "is damaged after packet 1" in warnings


def test_an_incident_file_that_claims_a_description_of_4_gib_is_refused(decode):
    section = struct.pack("<IIIIq", 0x0A0D0D0A, 0xFFFFFFFC, 0x1A2B3C4D, 1, -1)
    assert "is damaged before its first" in decode(section + bytes(100 * MIB), status=2)[1]


def test_a_settings_file_has_less_than_16_mib(tmp_path):
    (tmp_path / "settings").write_text("#".ljust(16 * MIB - 1))
    assert "[detect]" in run_capped("config", "show", tmp_path / "settings").stdout
    (tmp_path / "settings").write_text("#".ljust(16 * MIB))
    for endless in (tmp_path / "settings", "/dev/zero"):
        assert "larger than 16" in run_capped("config", "show", endless, status=2, **CAPS).stderr


@pytest.mark.parametrize(
    ("table", "entry", "most"),
    [
        ("reporter.senders", 'address = "2001:db8::{0}"', 16_384),
        ("watch.flows", "dst_port = {1}", 64),
        ("collector.stores", 'name = "s{1}"\nid = {1}', 64),
        ("collector.lists", 'name = "l{1}"\nid = {1}', 64),
        ("collectors", 'name = "c{1}"\ntranslator = "localhost:{1}"\ncontrol = "localhost:{1}"', 64),
    ],
)
def test_lists_in_the_settings(tmp_path, table, entry, most):
    def show(count, status):
        entries = (f"[[{table}]]\n{entry.format(f'{at:x}', at)}\n" for at in range(1, count + 1))
        (tmp_path / "settings").write_text("".join(entries))
        return run_capped("config", "show", tmp_path / "settings", status=status)

    assert show(most, 0).stdout.count(f"[[{table}]]") == most
    refusal = show(most + 1, 2).stderr
    assert table in refusal and str(most) in refusal
