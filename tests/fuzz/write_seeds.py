"""Run it to write the fuzzer's seeds again: each carrier, dialect and kind of report, and each kind of file."""

import gzip
import tempfile
from pathlib import Path

from harness import ROOT, run
from packets import START, Flow, Hop, big_endian_pcapng, capture_of, frame, pcap, report
from telemetry import (
    INT_MX,
    hop,
    ioam_trace,
    part_2_0,
    report_1_0,
    report_2_0,
    sent,
    shim_2,
    tlv,
    udp_frame,
    write,
)
from test_formats import CARRIERS, DIALECTS, INT, node, traced, with_local
from test_senders import in_vxlan_gpe

packets = [packet for packet, _ in CARRIERS.values()] + [udp_frame(shim_2(INT_MX, kind=3))]
packets.append(in_vxlan_gpe(range(1, 11)))
nodes = [node(1, 64), node(2, 63, depth=5000), node(3, 60)]
packets += [traced(ioam_trace(nodes, 0xFA0000, 6, room=6, incremental=kind)) for kind in (0, 1)]
reports = [report_1_0(packet) for packet in packets] + [payload for payload, *_ in DIALECTS.values()]
reports += with_local(udp_frame(INT), hop(4), "F") + with_local(udp_frame(), hop(4), "F")
reports += with_local(udp_frame(), hop(4, drop_reason=71), "D")
reports += with_local(udp_frame(), hop(4, queue_occupancy=5000), "Q")
reports.append(report_2_0(part_2_0(tlv(1, udp_frame(INT)), inner_type=1), part_2_0(b"", hop(2), "Q", 0)))
write(ROOT / "tests/fuzz/formats.pcap", packets + [sent(payload) for payload in reports])

congested = [report(Flow(), [Hop(1), Hop(2, occupancy=depth)]) for depth in (5, 5000, 5)]
frames = [(START + at * 10**9, frame(payload)) for at, payload in enumerate(congested)]
files = {
    "big-endian.pcap": pcap(frames, order=">"),
    "cooked.pcap": pcap(((time, bytes(2) + data) for time, data in frames), link_type=113),
    "stored.pcap.gz": gzip.compress(pcap(frames), compresslevel=0, mtime=0),
    "big-endian.pcapng": big_endian_pcapng(frames),
}
with tempfile.TemporaryDirectory() as folder:
    capture = capture_of(Path(folder) / "congested.pcap", congested)
    run("replay", capture, "--data-dir", folder, "--set", "recorder.enabled=true")
    files["incident.pcapng"] = next(Path(folder).glob("incidents/*")).read_bytes()
for name, content in files.items():
    (ROOT / "tests/fuzz/captures" / name).write_bytes(content)
