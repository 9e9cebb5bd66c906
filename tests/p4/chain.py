"""Two hosts with a line of switches between them, all running the reporter."""

import socket
import time

from bmv2_lab import frames
from harness import eventually

LEFT, RIGHT, REPORTS = 1, 2, 3
MACS = ["02:00:00:0a:00:01", "02:00:00:0a:00:02"]
HOSTS = ["10.0.0.1", "10.0.0.2"]
TRANSLATOR_MAC = "02:00:00:00:01:00"


class Chain:
    """The switches are s0, s1 and so on, with node IDs from 101. The caller cables the ends' ports REPORTS."""

    def __init__(self, lab, length, has_source=True):
        """Without a source, the left host stands for the switches before the first."""
        self.lab, self.length, self._has_source = lab, length, has_source
        self.nodes = [101 + place for place in range(length)]
        self.ends = sorted({0, length - 1})
        self.left = lab.host(f"s0-{LEFT}", MACS[0], f"{HOSTS[0]}/24")
        self.right = lab.host(f"s{length - 1}-{RIGHT}", MACS[1], f"{HOSTS[1]}/24")
        for place in range(1, length):
            lab.cable(f"s{place - 1}-{RIGHT}", f"s{place}-{LEFT}")
        self.taps = [host.tap() for host in (self.left, self.right)]

    def start(self, collectors, watch, software=None, **reporter):
        """`collectors` and `software` lack only the next hop."""
        next_hop = {"port": REPORTS, "mac": TRANSLATOR_MAC}
        self._software = {"software_reporter": software | next_hop} if software else {}
        self._collectors = [collector | next_hop for collector in collectors]
        self._watch, self._reporter, self.switches = watch, reporter, []
        for place in range(self.length):
            ports = [LEFT, RIGHT, REPORTS] if place in self.ends else [LEFT, RIGHT]
            self.switches.append(self.lab.switch(f"s{place}", "reporter", ports))
            self.configure(place)
        return self

    def configure(self, place):
        own = {
            "node_id": self.nodes[place],
            "mac": f"02:00:00:00:03:0{place}",
            "address": f"192.0.2.10{place}",
        }
        ports = [
            {"number": LEFT, "hosts": MACS[:1], "edge": place == 0 and self._has_source},
            {"number": RIGHT, "hosts": MACS[1:], "edge": place == self.length - 1},
        ]
        collectors, software = (self._collectors, self._software) if place in self.ends else ([], {})
        ports += [{"number": REPORTS, "flood": False}] if place in self.ends else []
        switch, reporter = self.switches[place], own | self._reporter
        switch.configure(reporter=reporter, ports=ports, collectors=collectors, watch=self._watch, **software)
        switch.wait_for("following the collector's rules", times=len(collectors))

    def udp_pair(self, src_port, dst_port):
        sender, receiver = (
            host.socket(socket.AF_INET, socket.SOCK_DGRAM) for host in (self.left, self.right)
        )
        receiver.setsockopt(socket.SOL_SOCKET, 33, 8 << 20)  # SO_RCVBUFFORCE
        receiver.bind((HOSTS[1], dst_port))
        sender.bind((HOSTS[0], src_port))
        sender.connect((HOSTS[1], dst_port))
        return sender, receiver

    def echo_over_tcp(self, src_port, dst_port, data):
        with self.right.socket() as listener, self.left.socket() as client:
            listener.bind((HOSTS[1], dst_port))
            listener.listen()
            client.bind((HOSTS[0], src_port))
            client.connect((HOSTS[1], dst_port))
            with (
                listener.accept()[0] as server,
                server.makefile("rb") as asked,
                client.makefile("rb") as answered,
            ):
                echoed = b""
                for part in (data[at : at + 10_000] for at in range(0, len(data), 10_000)):
                    client.sendall(part)
                    server.sendall(asked.read(len(part)))
                    echoed += answered.read(len(part))
                return echoed

    def congest(self, place, culprit, innocent=None, packets=200):
        """Slows one switch's queue to the right, and fills it from a pair of sockets. Another pair sends one packet
        for each 25 of those. Returns how long the queue took to empty."""
        self.switches[place].command(f"set_queue_rate 100 {RIGHT}")
        began, sent = time.monotonic(), []
        for number in range(packets):
            sent.append(innocent if innocent and number % 25 == 12 else culprit)
            sent[-1][0].send(bytes(500))
            time.sleep(0.001)
        for _, receiver in sent:
            receiver.recv(1000)
        seconds = time.monotonic() - began
        self.switches[place].command(f"set_queue_rate 100000 {RIGHT}")
        return seconds

    def assert_unharmed(self):
        """Each IPv4 frame that one host has sent has reached the other, byte for byte. Returns how many."""
        seen = [[], []]

        def are_alike():
            for found, tapped in zip(seen, self.taps, strict=True):
                found += [frame for frame in frames(tapped) if frame[12:14] == b"\x08\x00"]
            return sorted(seen[0]) == sorted(seen[1])

        eventually(are_alike, "both hosts to have seen the same frames")
        return len(seen[0])
