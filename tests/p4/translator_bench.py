"""The P4 translator on simple_switch, with a reporter's host on port 1 and a model collector on each of 2 and 3."""

import itertools
import select
import socket
import threading
import time

from bmv2_lab import CPU_PORT, tap
from dta_reporter import Sender
from harness import eventually
from model_collector import ModelCollector

ADDRESSES = ["192.0.2.20", "192.0.2.21"]


def losing(*places):
    counter = itertools.count()
    return lambda *_: next(counter) in places


class LossyCable:
    """Joins two interfaces, and drops the frames that `loses` names."""

    def __init__(self, lab, one, other):
        self.loses, self.lost, self._is_cut = lambda frame: False, 0, False
        for name in (one, other):
            lab.cable(name, f"{name}-end")
        self._ends = [tap(f"{name}-end") for name in (one, other)]
        thread = threading.Thread(target=self._carry)
        thread.start()
        lab.cleanup.callback(thread.join)
        lab.cleanup.callback(setattr, self, "_is_cut", True)

    def _carry(self):
        while not self._is_cut:
            for end in select.select(self._ends, [], [], 0.1)[0]:
                if self.loses(frame := end.recv(2048)):
                    self.lost += 1
                else:
                    self._ends[end is self._ends[0]].send(frame)


class Bench:
    def __init__(self, lab, collectors=1, **translator):
        self.host = lab.host("t-1", "02:00:00:00:00:01", "192.0.2.1/24")
        self.socket = self.host.socket(socket.AF_INET, socket.SOCK_DGRAM)
        self.sender = Sender(self.socket, (ADDRESSES[0], 40040))
        self.collectors, sections = [], []
        for number, address in enumerate(ADDRESSES):
            mac, own = f"02:00:00:00:02:0{number}", f"192.0.2.1{number}"
            lab.attach(f"t-{number + 2}", mac, f"{own} peer {address}")
            if number < collectors:
                self.collectors.append(self.start_collector(own))
                control = self.collectors[-1].control
                sections.append(
                    {"control": control, "translator_address": address, "port": number + 2, "mac": mac}
                )
        self.collector = self.collectors[0]
        self.neighbour = lab.host("t-4", "02:00:00:00:00:04", "192.0.2.200/24")
        self.cpu_cable = LossyCable(lab, f"t-{CPU_PORT}", "cpu")
        program = "translator_batch" if translator.get("batch") else "translator"
        self.switch = lab.switch("t", program, [1, 2, 3, 4, CPU_PORT])
        translator |= {"mac": "02:00:00:00:01:00", "cpu_port": CPU_PORT, "cpu_interface": "cpu"}
        self.config = {
            "translator": translator | {"allowed_senders": ["192.0.2.0/28"]},
            "ports": [{"number": 1, "hosts": ["02:00:00:00:00:01"]}, *({"number": n} for n in (2, 3, 4))],
            "collectors": sections,
        }
        self.configure()
        # The host reorders what it sends while it waits for ARP. A probe of a plain stream counts as nothing.
        self.send(b"\x90\x01" + bytes(18))
        eventually(lambda: "02:00:00:00:01:00" in self.host.run("ip", "neighbour"), "the answer to ARP")

    start_collector = ModelCollector

    def configure(self):
        self.switch.configure(**self.config).wait_for("writing to the collector", times=len(self.collectors))

    def send(self, *reports, to=0, pause=0.0):
        """As a switch does: once, and with no probes."""
        for report in reports:
            self.socket.sendto(report, (ADDRESSES[to], 40040))
            time.sleep(pause)

    def settled_ledger(self, counted, of=0):
        """Once so many reports are counted as received or lost, and none is pending."""

        def settled():
            self.sender.serve(0)
            ledger = self.collectors[of].ledger
            is_counted = ledger and ledger["dta_received"] + ledger["dta_lost"] == counted
            return is_counted and ledger["appends_pending"] == ledger["essential_kept"] == 0 and ledger

        try:
            ledger = eventually(settled, f"a ledger of {counted} reports", pause=0.01)
        finally:
            print(self.collectors[of].ledger)
        assert ledger["appends"] == ledger["appends_written"] + ledger["appends_lost"]
        return ledger
