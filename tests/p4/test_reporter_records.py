"""What the collector makes of the records that only a P4 reporter sends."""

import socket
import struct

from harness import eventually

KEY = struct.pack("!BBH4s4sHH", 4, 17, 0, bytes([10, 0, 0, 1]), bytes([10, 0, 0, 2]), 4000, 5000)


def append(sequence, kind, flags, hops, payload):
    record = KEY + struct.pack("!BBBxHHIQ", kind, flags, hops, 7, 1, sequence + 1, 0) + payload
    return struct.pack("!4BHHI", 0x82, 1, 0, 1, 7, 1, sequence) + record.ljust(120, b"\0")


def test_a_sinks_own_latency_is_judged_by_the_thresholds_and_changes_the_flows_latency(roles):
    collector, translator = roles.collector(), roles.translator()
    reports = [append(0, 1, 0x0C, 2, struct.pack("!4I2H", 101, 102, 1000, 30_000, 2, 3))]
    for sequence, value in enumerate((35_000, 400_000, 420_000, 2000), 1):
        reports.append(append(sequence, 11, 0, 0, struct.pack("!BxHIQQ", 1, 3, 102, value, 2**64 - 1)))
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as sender:
        for report in reports:
            sender.sendto(report, translator.address_of("DTA"))

    def changes(event_type, last):
        events = collector.get("/api/v1/events", type=event_type)["items"]
        found = {(it.get("previous"), it["value"]) for it in events if it["reason"] == "change"}
        return any(value == last for _, value in found) and found

    assert eventually(lambda: changes("hop_latency", 2000), "the hop") == {(30_000, 400_000), (400_000, 2000)}
    assert eventually(lambda: changes("flow_latency", 3000), "the sum") == {
        (31_000, 401_000),
        (401_000, 3000),
    }
