"""The collector on rdma-core and Soft-RoCE, which checks every ICRC, fed by our own translator."""

import contextlib
import re

import pytest
from harness import eventually, settings
from packets import Flow, Hop, report
from traffic import TIMELESS, feed, histories, journal_of, replayed, reports, wait_until_settled


def drops(collector):
    return [event["flow"]["dst_port"] for event in journal_of(collector, type="drop")]


def events_through(site, payloads):
    collector = site.collector(*TIMELESS)
    translator, reporter = site.peer("translator"), site.peer("reporter")
    feed(reporter, payloads)
    (ledger,) = wait_until_settled(reporter, collector)
    events = journal_of(collector)
    assert (
        ledger["balanced"] and ledger["collector"]["wakeups"] > 0 and ledger["translator"]["rdma_lost"] == 0
    )
    for process in (reporter, translator, collector):
        process.stop()
    return events, ledger


def test_soft_roce_gives_the_same_events_as_the_built_in_responder(site, tmp_path):
    payloads = list(reports(1, 2000))
    (built_in, _), (verbs, ledger) = (events_through(site(name), payloads) for name in ("builtin", "verbs"))
    assert len(verbs) > 3000 and "responder" not in ledger
    assert histories(verbs) == histories(built_in) == histories(replayed(tmp_path, payloads))


def test_slots_alone_are_found_by_scanning_the_devices_memory(site):
    site = site("verbs")
    collector = site.collector()
    site.peer("translator")
    feed(
        site.peer("reporter", "--set", "reporter.append_flow_changes=false"),
        [report(Flow(src_port=port), [Hop(1), Hop(port)]) for port in range(2, 22)],
    )

    def paths():
        return sorted(item["path"] for item in collector.get("/api/v1/flows")["items"])

    eventually(lambda: paths() == [[1, port] for port in range(2, 22)], "every path")


@contextlib.contextmanager
def losing(guest, percent):
    lose = f"udp dport 4791 numgen random mod 100 <= {percent - 1} drop;"
    chains = "".join(
        f"chain {hook} {{ type filter hook {hook} priority 0; {lose} }};" for hook in ("input", "output")
    )
    guest.namespace.nft(f"table ip loss {{ {chains} }}")
    try:
        yield
    finally:
        guest.namespace.nft("delete table ip loss")


def test_essential_reports_arrive_once_through_loss_and_a_killed_collector(site):
    site, payloads = site("verbs"), list(reports(2, 1500))
    with losing(site.guest, 3):
        collector = site.collector(*TIMELESS)
        translator, reporter = site.peer("translator"), site.peer("reporter")
        feed(reporter, payloads[:700])
        eventually(lambda: drops(collector), "the first drop")
        collector.kill()
        feed(reporter, payloads[700:])
        collector = site.collector(*TIMELESS)
        wait_until_settled(reporter, collector)
    assert drops(collector) == list(range(300))

    def packets_by_pair():
        return sum(row["packets"] for row in collector.get("/api/v1/stats", by="pair")["items"])

    eventually(lambda: packets_by_pair() == 1200, "the statistics of every report, once")
    assert translator.stop()["translator"]["resynchronisations"] > 0


def test_a_probe_recovers_the_very_first_writes_without_a_new_queue_pair(site):
    site = site("verbs")
    collector, translator, reporter = site.collector(), site.peer("translator"), site.peer("reporter")
    with losing(site.guest, 100):
        feed(reporter, reports(3, 10))
        eventually(lambda: translator.get("/api/v1/ledger")["translator"]["rdma_probes"], "a probe")
    (ledger,) = wait_until_settled(reporter, collector)
    assert (drops(collector), ledger["translator"]["rdma_lost"]) == ([0, 1], 0)


def test_reserved_huge_pages_are_used_where_there_are_any(site, guest):
    def free_pages():
        return int(re.search(r"HugePages_Free: *(\d+)", guest.run("cat /proc/meminfo"))[1])

    guest.run("echo 16 >/proc/sys/vm/nr_hugepages")
    before = free_pages()
    site("verbs").collector()
    # Three stores of 2 MiB, the lists of 2 and 4 MiB, and the list of written slots.
    assert before - free_pages() == 7
    guest.run("echo 0 >/proc/sys/vm/nr_hugepages")


@pytest.mark.parametrize(
    ("before", "values", "after", "advice"),
    [
        ("", {"collector.rdma.device": "mlx5_0"}, "", "Found: rxe0 port 1 GID 1 (10.77.0.2)"),
        ("", {"collector.rdma.gid_index": 0}, "", "no RoCEv2 IPv4 address matches"),
        ("", {"collector.rdma.port": 2}, "", "no RoCEv2 IPv4 address matches"),
        (
            "ip address add 10.78.0.2/24 dev eth0; sleep 1",
            {},
            "ip address del 10.78.0.2/24 dev eth0; sleep 1",
            "choose one with",
        ),
        ("ulimit -l 64", {}, "", "ulimit -l unlimited"),
        ("chmod 600 /dev/infiniband/*", {}, "chmod 666 /dev/infiniband/*", "/dev/infiniband"),
        ("rdma link delete rxe0", {}, "rdma link add rxe0 type rxe netdev eth0", "no RDMA device was found"),
        (
            "chmod 0 /lib/*/libibverbs.so.1 /usr/lib/*/libibverbs.so.1",
            {},
            "chmod 755 /lib/*/libibverbs.so.1 /usr/lib/*/libibverbs.so.1",
            "Install rdma-core",
        ),
    ],
)
def test_what_is_missing_is_named_with_what_to_do(guest, before, values, after, advice):
    flags = " ".join(settings(values | {"collector.responder": "verbs", "data_dir": "/tmp/refused"}))
    output = guest.run(
        f"{before or ':'}; su nobody -c 'timeout 50 hopscope collector {flags}'; echo exit $?; {after or ':'}"
    )
    assert advice in output and output.endswith("exit 2\n"), output
