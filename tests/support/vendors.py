"""IFA 2.0, sFlow 5 and Mirror-on-Drop, built from their layouts and sharing no code with hopscope."""

import ipaddress
import struct
import subprocess
from xml.etree import ElementTree

from harness import require_program
from packets import ALL_ONES, START, frame, ip_packet, pcap

SFLOW_PORT = 6343


def words(*numbers):
    return struct.pack(f"!{len(numbers)}I", *numbers)


def transport_header(flow):
    if flow.protocol == 6:
        return struct.pack("!HH8xB7x", flow.src_port, flow.dst_port, 0x50)
    return struct.pack("!HHHH", flow.src_port, flow.dst_port, 8, 0)


def ethernet(flow, protocol, segment, ttl=64):
    ether_type, packet = ip_packet(flow.src_ip, flow.dst_ip, protocol, segment)
    at = 8 if ether_type == 0x0800 else 7
    return bytes(12) + struct.pack("!H", ether_type) + packet[:at] + bytes([ttl]) + packet[at + 1 :]


def packet_of(flow, payload=bytes(972), ttl=64):
    """The first 128 bytes. With the default payload, UDP over IPv4 has an IP length of 1,000."""
    return ethernet(flow, flow.protocol, transport_header(flow) + payload, ttl)[:128]


def ifa_parts(flow, hops, flags=0, namespace=1, ttls=range(63, 0, -1)):
    """The IFA header, the metadata header and the stack. Each hop's clock is an hour behind the one before."""

    def one(at, hop):
        first = namespace << 28 | hop.node << 8 | ttls[at]
        second = 4 << 28 | hop.queue << 20 | 900_000 - 3600 * at
        opaque = (0, 0, 0) if hop.occupancy is None else (1, hop.occupancy, 0)
        return words(first, second, hop.port << 16 | 7, 123, 10**9 + hop.latency, *opaque)

    stack = b"".join(reversed([one(at, hop) for at, hop in enumerate(hops)]))
    return bytes([0x2F, flow.protocol, flags, 255]), bytes([255, 255, 32 - len(hops), len(stack) // 4]), stack


def ifa_packet(flow, hops, payload=b"", protocol=253, **options):
    """Its UDP length leaves the stack out."""
    header, metadata, stack = ifa_parts(flow, hops, **options)
    return ethernet(flow, protocol, header + transport_header(flow) + metadata + stack + payload)


def ifa_record(flow, hops, payload=b"", has_lengths=True, **options):
    (header, metadata, stack), clipped = ifa_parts(flow, hops, **options), packet_of(flow, payload)
    if has_lengths:
        stack, clipped = struct.pack("!BH", 255, len(stack)) + stack, bytes([len(clipped)]) + clipped
    return header + metadata + stack + clipped


def ipfix(*records, set_id=257, sequence=0, domain=0x12345678):
    body = b"".join(records)
    return (
        struct.pack("!HHIIIHH", 10, 20 + len(body), START // 10**9, sequence, domain, set_id, 4 + len(body))
        + body
    )


def mirrored_drop(dropped, switch=0, port=0, ingress=0, mmu=0, sequence=0):
    record = struct.pack("!QIHHBBHBBH", 0, switch, port, 7, ingress, mmu, 0, 0, 255, len(dropped))
    return ipfix(record + dropped, set_id=0x1234, sequence=sequence, domain=1)


def part(kind, body):
    """A sample or a record."""
    body += bytes(-len(body) % 4)
    return words(kind, len(body)) + body


def _records(header, queue=None, depth=None, delay=None, extra=()):
    amounts = [
        part(kind, words(it)) for kind, it in ((1036, queue), (1040, depth), (1039, delay)) if it is not None
    ]
    sampled = [part(1, words(1, 1018, 4, len(header)) + header)] if header else []
    return words(len(amounts + sampled) + len(extra)) + b"".join([*amounts, *extra, *sampled])


def flow_sample(header, port=2, rate=1000, lost=0, sequence=1, source=7, expanded=False, form=0, **records):
    """It comes in by port 7. `form` says what `port` is: 0 an ifIndex, 1 a reason, 2 a number of ports."""
    if expanded:
        return part(
            3, words(sequence, 0, source, rate, 0, lost, 0, 7, form, port) + _records(header, **records)
        )
    return part(1, words(sequence, source, rate, 0, lost, 7, form << 30 | port) + _records(header, **records))


def discard(header, reason, port=0, lost=0, sequence=1, **records):
    return part(5, words(sequence, 0, 7, lost, 7, port, reason) + _records(header, **records))


def counter_sample(port, out_octets, speed=10**9, pfc=None):
    records = [part(1, struct.pack("!IIQIIQ24xQ24x", port, 6, speed, 1, 3, 0, out_octets))]
    records += [part(11, words(*pfc, *[ALL_ONES] * 3))] if pfc else []
    return part(4, words(1, 0, port, len(records)) + b"".join(records))


def sflow(*samples, agent="192.0.2.10", sub_agent=0, sequence=0, uptime=0):
    address = ipaddress.ip_address(agent)
    header = words(5, 1 + (address.version == 6)) + address.packed
    return header + words(sub_agent, sequence, uptime, len(samples)) + b"".join(samples)


def node_of(agent):
    return int(ipaddress.IPv4Address(agent))


def sflow_capture(path, datagrams, step=1000):
    path.write_bytes(pcap((START + at * step, frame(it, port=SFLOW_PORT)) for at, it in enumerate(datagrams)))
    return path


def wireshark(capture):
    """For each sFlow sample, the values of each field in it, the sampled packet's and the datagram's included."""
    command = [require_program("tshark"), "-r", capture, "-T", "pdml"]
    tree = ElementTree.fromstring(subprocess.run(command, capture_output=True, check=True).stdout)

    def fields(elements):
        return {it.get("name"): it.get("show") for it in reversed(list(elements))}

    return [
        fields(datagram) | fields(sample.iter("field"))
        for datagram in tree.iterfind("packet/proto[@name='sflow']")
        for sample in datagram
        if sample.find("field[@name='sflow_245.sampletype']") is not None
    ]
