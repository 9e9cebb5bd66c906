"""The report socket and an interface drive one clock, so neither may overtake what waits in the other."""

import itertools
import signal
import socket
import time

import pytest
from harness import LOCAL, eventually, missing
from namespace import Namespace
from packets import Flow, Hop, report, send
from traffic import journal_of
from vendors import ifa_packet


@pytest.mark.parametrize("backlog", ["socket", "interface"])
def test_a_backlog_is_not_overtaken_by_the_other_source(start, backlog):
    with Namespace() as switch, Namespace() as host:
        near, far = switch.join("10.9.0.1", host, "10.9.0.2")
        with switch.entered():
            wire = socket.socket(socket.AF_PACKET, socket.SOCK_RAW)
        with wire, host.entered():
            wire.bind((near, 0))
            sets = ("--set=reporter.cores=1", "--set=detect.expiry=2s", "--set=detect.refresh=1s")
            appliance, sent = start("run", *LOCAL, "--interface", far, *sets), []
            address = appliance.address_of("reports")
            appliance.wait_for("serving")

            def to(source, flow):
                if source == "socket":
                    send(address, report(flow, [Hop(1)]))
                else:
                    wire.send(ifa_packet(flow, [Hop(1)]))

            def ledger():
                return appliance.get("/api/v1/ledger")["reporter"]

            def reasons(port):
                events = journal_of(appliance, type="flow_path")
                return [it["reason"] for it in events if it["flow"]["src_port"] == port]

            sent.append(time.monotonic())
            to(backlog, Flow(src_port=2))
            eventually(lambda: reasons(2), "the flow")
            appliance.popen.send_signal(signal.SIGSTOP)
            for step in range(40):
                # More than one read takes, and then enough time for the flow to expire.
                for _ in range(100 if step < 6 else 1):
                    to(backlog, Flow(src_port=2))
                sent.append(time.monotonic())
                time.sleep(0.1)
            to("interface" if backlog == "socket" else "socket", Flow(src_port=1))
            appliance.popen.send_signal(signal.SIGCONT)
            eventually(lambda: ledger()["reports_received"] + ledger()["datagrams_dropped"] >= 636, "all")
            if ledger()["datagrams_dropped"]:
                missing("the backlog needs CAP_NET_ADMIN, or a large net.core.rmem_max")
            # By the time that the later flow has expired, the journal has all of the earlier one.
            eventually(lambda: "expired" in reasons(1), "the end")
            true_ends = sum(later - earlier > 1.9 for earlier, later in itertools.pairwise(sent))
            assert 1 <= reasons(2).count("new") <= 1 + true_ends
