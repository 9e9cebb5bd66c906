"""What the roles say to each other, judged by Wireshark, Scapy and zlib."""

import struct
import subprocess
import zlib
from collections import Counter

import pytest
from harness import replay, require_program, run
from packets import Flow, Hop, capture_of, report
from scapy.contrib.roce import BTH
from scapy.layers.inet import UDP
from scapy.layers.l2 import Ether
from scapy.utils import RawPcapReader


@pytest.fixture
def capture(tmp_path):
    flows = [Flow(src_port=port) for port in range(40)] + [Flow("2001:db8::1", "2001:db8::2")]
    return capture_of(
        tmp_path / "in.pcap",
        [report(flow, [Hop(node) for node in range(1 + at % 16)]) for at, flow in enumerate(flows)],
    )


@pytest.mark.parametrize("copies", [1, 2, 3, 4])
def test_wireshark_dissects_the_dump_as_rocev2(capture, tmp_path, copies):
    dump = tmp_path / "wire.pcap"
    _, ledger = replay(capture, "--wire-dump", dump, "--set", f"reporter.copies={copies}")
    fields = [
        "udp.dstport",
        "infiniband.bth.opcode",
        "infiniband.bth.psn",
        "infiniband.reth.va",
        "ip.checksum.status",
        "_ws.malformed",
    ]
    command = [require_program("tshark"), "-r", dump, "-o", "ip.check_checksum:TRUE", "-T", "fields"]
    output = subprocess.run(
        [*command, *(f"-e{field}" for field in fields)], capture_output=True, text=True, check=True
    )
    rows = [line.split("\t") for line in output.stdout.splitlines()]

    assert {(checksum, malformed) for *_, checksum, malformed in rows} == {("1", "")}
    kinds = Counter((port, opcode) for port, opcode, *_ in rows)
    assert kinds.keys() == {("40040", ""), ("4791", "10"), ("4791", "17")}
    assert (kinds["40040", ""], kinds["4791", "10"]) == (
        ledger["translator"]["dta_received"],
        ledger["translator"]["rdma_sent"],
    )
    writes = [(int(psn), int(address, 0)) for _, opcode, psn, address, *_ in rows if opcode == "10"]
    assert [(psn - writes[0][0]) % 2**24 for psn, _ in writes] == list(range(len(writes)))
    # The stores are the first three regions.
    slot_writes = sum(address >> 40 <= 3 for _, address in writes)
    assert slot_writes == copies * ledger["translator"]["key_writes"]
    assert len(writes) - slot_writes < ledger["translator"]["appends"] / 3


def test_scapy_computes_the_same_icrcs_and_zlib_the_same_checks(capture, tmp_path):
    replay(capture, "--wire-dump", tmp_path / "wire.pcap")
    with RawPcapReader(str(tmp_path / "wire.pcap")) as reader:
        frames = [data for data, _ in reader if Ether(data)[UDP].dport == 4791]
    assert len({Ether(data).id for data in frames}) > 5
    cells = 0
    for data in frames:
        unsigned = Ether(data)
        unsigned[BTH].icrc = None
        assert bytes(unsigned) == data
        if unsigned[BTH].opcode == 0x0A:
            (address,), written = struct.unpack_from("!Q", data, 54), data[70:-4]
            size = 64 << ((address >> 40) - 1) % 3
            for at in range(0, len(written), size):
                assert written[at : at + 4] == zlib.crc32(written[at + 4 : at + size]).to_bytes(4)
                cells += 1
    assert cells > 100


def test_the_dump_never_overwrites_its_input(capture):
    before = capture.read_bytes()
    assert "overwrite" in run("replay", capture, "--wire-dump", capture, status=2).stderr
    assert capture.read_bytes() == before
