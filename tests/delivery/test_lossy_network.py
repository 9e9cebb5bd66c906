"""The roles in three network namespaces, with nftables losing, repeating and delaying their packets."""

import contextlib
import re

import pytest
from harness import eventually, require_program, settings
from namespace import Namespace
from traffic import TIMELESS, feed, histories, journal_of, replayed, reports, wait_until_settled

REPORTER, TRANSLATOR_DTA, TRANSLATOR_ROCE, COLLECTOR = "10.1.0.1", "10.1.0.2", "10.2.0.3", "10.2.0.4"
IS_KEY_WRITE = "udp dport 40040 @th,64,8 0x81"


def trouble(namespace, device, peer, per_mille):
    """Loses that share of the UDP that comes in, and repeats and delays as much of what goes out."""
    # Single packets, since nftables would take a train of them for one.
    namespace.ip(f"link set {device} gso_max_segs 1")
    namespace.run(
        require_program("tc"),
        "-batch",
        "-",
        input=f"""
        qdisc add dev {device} root handle 1: htb
        class add dev {device} parent 1: classid 1:2 htb rate 2mbit burst 1 cburst 1
    """,
    )
    sometimes = f"numgen random mod 1000 < {per_mille}"
    # Key-Writes are only lost, so that each one dropped here is one that the ledger must count.
    namespace.nft(f"""
        table ip {device} {{
            counter key_writes {{}}
            counter others {{}}
            counter arrivals {{}}
            chain in {{
                type filter hook input priority 0
                iifname != {device} accept
                meta l4proto udp counter name arrivals
                {IS_KEY_WRITE} {sometimes} counter name key_writes drop
                {IS_KEY_WRITE} accept
                meta l4proto udp {sometimes} counter name others drop
            }}
            chain out {{
                type filter hook output priority 0
                {IS_KEY_WRITE} accept
                oifname {device} meta l4proto udp {sometimes} meta priority set 1:2
                oifname {device} meta l4proto udp {sometimes} dup to {peer} device {device}
            }}
        }}
    """)


def counted(namespace, device, counter):
    return int(re.search(r"packets (\d+)", namespace.nft(f"list counter ip {device} {counter}"))[1])


def overflowed(namespace):
    names, values = (
        line.split()
        for line in namespace.run("cat", "/proc/net/snmp").splitlines()
        if line.startswith("Udp:")
    )
    return int(values[names.index("RcvbufErrors")])


@pytest.mark.parametrize("per_mille", [1, 10, 100])
def test_every_event_arrives_once_and_the_ledger_counts_what_nftables_dropped(start, tmp_path, per_mille):
    payloads = list(reports(per_mille, 4000 if per_mille == 1 else 1000))
    with contextlib.ExitStack() as stack:
        first, second, third = (stack.enter_context(Namespace()) for _ in range(3))
        dta_out, dta_in = first.join(REPORTER, second, TRANSLATOR_DTA)
        roce_out, roce_in = second.join(TRANSLATOR_ROCE, third, COLLECTOR)
        second.run("sh", "-c", "echo 1 >/proc/sys/net/ipv4/ip_forward")
        first.ip(f"route add default via {TRANSLATOR_DTA}")
        third.ip(f"route add default via {TRANSLATOR_ROCE}")
        trouble(first, dta_out, TRANSLATOR_DTA, per_mille)
        trouble(second, dta_in, REPORTER, per_mille)
        trouble(second, roce_out, COLLECTOR, per_mille)
        trouble(third, roce_in, TRANSLATOR_ROCE, per_mille)

        shared = settings(
            {
                "control.listen": f"{COLLECTOR}:7471",
                "control.collector": f"{COLLECTOR}:7471",
                "control.token": "lossy",
                "collector.roce_address": COLLECTOR,
                "translator.roce_address": TRANSLATOR_ROCE,
                "translator.listen": f"{TRANSLATOR_DTA}:40040",
                "translator.allowed_senders": REPORTER,
                "reporter.translator": f"{TRANSLATOR_DTA}:40040",
                "reporter.listen": "127.0.0.1:0",
                "http.listen": "127.0.0.1:0",
            }
        )

        def launch(namespace, role, ready):
            with namespace.entered():
                process = start(role, *shared, *TIMELESS)
            process.wait_for(ready)
            return namespace.reach(process)

        collector = launch(third, "collector", "serving")
        translator, reporter = (
            launch(second, "translator", "INFO connected"),
            launch(first, "reporter", "INFO connected"),
        )
        with first.entered():
            feed(reporter, payloads)
        (ledger,) = wait_until_settled(reporter, collector)
        assert histories(journal_of(collector)) == histories(replayed(tmp_path, payloads))

        sent, dropped = ledger["translator"], counted(second, dta_in, "key_writes")
        assert dropped <= sent["dta_lost"] <= dropped + overflowed(second)
        assert ledger["balanced"] and sent["appends_written"] == ledger["reporter"]["appends"]
        assert (sent["essential_abandoned"], sent["rdma_lost"], sent["rejected"]) == (0, 0, {})

        def has_every_write():
            """By one ledger, since statistics still follow."""
            latest = collector.get("/api/v1/ledger")
            return latest["responder"]["writes"] == latest["translator"]["rdma_sent"] >= sent["rdma_sent"]

        eventually(has_every_write, "the last write")

        def responder_counts_what_reached_it():
            reached = (
                counted(third, roce_in, "arrivals") - counted(third, roce_in, "others") - overflowed(third)
            )
            return collector.get("/api/v1/ledger")["responder"]["packets_received"] == reached

        eventually(responder_counts_what_reached_it, "the responder's count")
        # At the lower rates, a run may happen to miss some kind of trouble.
        recoveries = [
            sent["resynchronisations"],
            sent["rdma_probes"],
            sent["dta_duplicates"],
            ledger["delivery"]["essential_resent"],
        ]
        assert per_mille < 100 or all([dropped, *recoveries])
        assert "not connected" not in translator.output
