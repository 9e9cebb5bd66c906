"""Leaf-spine traffic whose flows are spread over the spines, as INT stacks or as postcards."""

import random
import struct
from dataclasses import dataclass, field

from packets import START, Flow, Hop, frame, ip_packet, pcap, report

SECOND = 10**9
FIRST_SPINE, FIRST_UPLINK = 100, 10


@dataclass
class Fabric:
    """Leaf `n` reaches spine `FIRST_SPINE + s` by port `FIRST_UPLINK + s`, and a spine reaches it by port `n`."""

    seed: int = 1
    leaves: int = 4
    spines: int = 8
    flows: int = 40
    reports: int = 20_000
    seconds: float = 20
    # The mean number of reports that a flow keeps its path for, and that it lives for.
    flowlet: float = 1
    lifetime: float | None = None
    # How much each spine is used, and how much latency it adds.
    weights: list | None = None
    latency_step: int = 0
    # Of each cable that fails: its leaf, its spine's number, and the seconds at which it does and is repaired.
    outages: list = field(default_factory=list)

    def packets(self):
        """Each with its time, its flow and its hops."""
        chance, count = random.Random(self.seed), iter(range(10**9))

        def new_flow():
            number, (first, last) = next(count), chance.sample(range(1, self.leaves + 1), 2)
            flow = Flow(f"10.0.{first}.{number % 250}", f"10.0.{last}.1", 17, 1024 + number // 250, 80)
            return [flow, first, last, None]

        flows = [new_flow() for _ in range(self.flows)]
        for second in sorted(chance.uniform(0, self.seconds) for _ in range(self.reports)):
            at = chance.randrange(self.flows)
            if self.lifetime and chance.random() < 1 / self.lifetime:
                flows[at] = new_flow()
            flow, first, last, spine = flows[at]
            dead = {s for leaf, s, down, up in self.outages if leaf in (first, last) and down <= second < up}
            if chance.random() < 1 / self.flowlet:
                spine = None
            assert len(dead) < self.spines
            while spine is None or spine in dead:
                (spine,) = chance.choices(range(self.spines), self.weights)
            flows[at][3] = spine
            slowness = spine * self.latency_step
            steps = [(first, FIRST_UPLINK + spine, 0), (FIRST_SPINE + spine, last, slowness), (last, 1, 0)]
            hops = [Hop(node, port, 900 + more + chance.randrange(200)) for node, port, more in steps]
            yield START + int(second * SECOND), flow, hops


def stacks(packets, version="1.0"):
    return ((time, report(flow, hops, version)) for time, flow, hops in packets)


def postcards(packets, kept=1.0, are_numbered=True):
    """Report 0.5, in any order. Each switch keeps a share of its postcards, for itself."""
    chance = random.Random(0)
    for number, (time, flow, hops) in enumerate(packets):
        udp = struct.pack("!HHHH", flow.src_port, flow.dst_port, 8, 0)
        packet = ip_packet(flow.src_ip, flow.dst_ip, 17, udp)[1]
        for at, hop in chance.sample(list(enumerate(hops)), len(hops)):
            if chance.random() < kept:
                marks = struct.pack("!HHB", number % 2**16 * are_numbered, 0, 63 - at)
                times = [time % 2**32, (time + hop.latency) % 2**32]
                header = struct.pack("!IIIIHHII", 0x02200000, 0, times[0], hop.node, 7, hop.port, 5, times[1])
                yield time, header + bytes(12) + b"\x08\x00" + packet[:4] + marks + packet[9:]


def capture(path, reports):
    path.write_bytes(pcap((time, frame(payload)) for time, payload in reports))
    return path
