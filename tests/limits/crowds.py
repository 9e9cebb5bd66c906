"""Captures with very many senders, nodes or flows, and their replay under the caps."""

import json
import struct
import subprocess

from caps import cap
from harness import BINARY, environment
from packets import START, Flow, Hop, frame, pcap, report

MARK = 0x7A7B7C7D
MARK_BYTES, MARKED_ADDRESS = MARK.to_bytes(4), "122.123.124.125"

SENDERS = frame(report(Flow(), [Hop(1)]), MARKED_ADDRESS)
NODES = frame(report(Flow(), [Hop(MARK)]))
FLOWS = frame(report(Flow(src_ip=MARKED_ADDRESS), [Hop(1, latency=None)]))


def crowd(template, count):
    """`count` frames a microsecond apart, each with a number of its own in place of the mark."""
    parts = template.split(MARK_BYTES)
    yield pcap([])
    for at in range(count):
        header = struct.pack("<IIII", *divmod(START + 1000 * at, 10**9), len(template), len(template))
        yield header + (0x0B000000 + at).to_bytes(4).join(parts)


def ledger_of(path, pieces, *flags, status=0, **caps):
    with path.open("wb") as file:
        file.writelines(pieces)
    command = [BINARY, "replay", path, "--quiet", "--json", *flags]
    result = subprocess.run(
        command, capture_output=True, env=environment(), preexec_fn=lambda: cap(0, **caps), check=False
    )
    path.unlink()
    assert result.returncode == status, result.stderr
    ledger = json.loads(result.stdout)
    assert ledger["balanced"]
    return ledger


def senders_past_the_limit(ledger):
    """How many have a line of their own, and the reports of all the others."""
    others = sum(it["reports_received"] for it in ledger["senders"] if it["address"] is None)
    return sum(it["address"] is not None for it in ledger["senders"]), others
