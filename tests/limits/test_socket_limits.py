"""More reports than the socket's buffer holds."""

import signal

import pytest
from caps import capped
from harness import LOCAL, eventually
from packets import Flow, Hop, report, send
from traffic import feed


@pytest.mark.parametrize("cores", [1, 3])
def test_what_overflows_while_it_is_held_up_is_counted_and_it_recovers(start, cores):
    appliance = capped(start("run", *LOCAL, "--set", f"reporter.cores={cores}"))
    appliance.wait_for("serving")
    # Padded, so that few are needed to fill the largest socket buffer that it asks for.
    flood = [report(Flow(), [Hop(1)], sequence=number) + bytes(30_000) for number in range(3000)]
    appliance.popen.send_signal(signal.SIGSTOP)
    send(appliance.address_of("reports"), *flood)
    appliance.popen.send_signal(signal.SIGCONT)

    def counts():
        return appliance.get("/api/v1/ledger")["reporter"]

    eventually(
        lambda: (now := counts())["reports_received"] + now["datagrams_dropped"] == len(flood), "the counts"
    )
    feed(appliance, [report(Flow(src_port=1), [Hop(1)], sequence=len(flood))])
    eventually(lambda: appliance.get("/api/v1/flows", src_port=1)["items"], "the next flow")
    last = appliance.stop()["reporter"]
    assert 0 < last["datagrams_dropped"] == last["reports_lost_upstream"]
