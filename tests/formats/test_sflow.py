"""sFlow 5: a sample is one hop of one packet in many."""

import random
import socket

import pytest
from harness import LOCAL, eventually, replay, run, run_json, settings
from namespace import Namespace
from packets import ALL_ONES, START, Flow, Hop, frame, pcap, report, send
from vendors import (
    counter_sample,
    discard,
    flow_sample,
    node_of,
    packet_of,
    part,
    sflow,
    sflow_capture,
    words,
)

FLOW, OTHER = Flow(), Flow("2001:db8::1", "2001:db8::2", 6)
LEAF, SPINE = "192.0.2.20", "192.0.2.10"
SECOND = 10**9


@pytest.fixture
def replayed(tmp_path):
    def replayed(datagrams, kind=None, step=1000):
        events, ledger = replay(sflow_capture(tmp_path / "in.pcap", datagrams, step))
        return [event for event in events if kind in (None, event["type"])], ledger["reporter"]

    return replayed


@pytest.mark.parametrize("expanded", [False, True])
@pytest.mark.parametrize("flow", [FLOW, OTHER], ids=["ipv4", "ipv6"])
def test_a_sample_is_one_hop(replayed, flow, expanded):
    records = {"queue": 7, "depth": 11354112, "delay": 839660224, "extra": [part(4413 << 12 | 1, b"other")]}
    events, _ = replayed(
        [sflow(part(9, b"unknown"), flow_sample(packet_of(flow), 3, expanded=expanded, **records))]
    )
    by_type = {event["type"]: event for event in reversed(events)}
    assert set(by_type) == {"flow_path", "hop_latency", "queue_occupancy", "congestion"}
    latency, queue = by_type["hop_latency"], by_type["queue_occupancy"]
    assert (latency["flow"], latency["value"], "hop" in latency) == (flow.fields(), 839660224, False)
    assert (
        (latency["node_id"], latency["egress_port"])
        == (queue["node_id"], queue["egress_port"])
        == (node_of(SPINE), 3)
    )
    assert (queue["queue_id"], queue["value"]) == (7, 11354112)


def test_all_ones_is_a_long_delay_and_depths_are_bytes(replayed):
    events, _ = replayed([sflow(flow_sample(packet_of(FLOW), queue=0, depth=79_999, delay=ALL_ONES))])
    assert {it["type"]: it.get("value") for it in events} == {
        "flow_path": None,
        "hop_latency": ALL_ONES - 1,
        "queue_occupancy": 79_999,
    }


def test_a_flow_may_come_as_fields(replayed):
    fields = part(3, words(1000, 17, node_of(FLOW.src_ip), node_of(FLOW.dst_ip), 4000, 80, 0, 0))
    (event,), _ = replayed([sflow(flow_sample(None, extra=[fields]))])
    assert event["flow"] == FLOW.fields()


def test_an_agent_keeps_its_node_whatever_its_sub_agent_and_sender(replayed):
    agents = [("2001:db8::7", 0), ("2001:db8::7", 1), ("2001:db8::8", 0), ("0.0.0.0", 0), ("127.0.0.1", 0)]
    samples = [flow_sample(packet_of(Flow(src_port=port))) for port in range(5)]
    events, _ = replayed(
        [sflow(it, agent=agent, sub_agent=sub) for it, (agent, sub) in zip(samples, agents, strict=True)]
    )
    first, same, other, *senders = (event["path"][0] for event in events)
    assert first == same != other and senders == [node_of("192.0.2.10")] * 2


def test_the_ledger_names_the_agents_node_whatever_its_sub_agent(tmp_path):
    datagram = sflow(flow_sample(packet_of(FLOW)), agent=LEAF, sub_agent=100_000)
    _, ledger = replay(sflow_capture(tmp_path / "in.pcap", [datagram]))
    assert [sender["node_id"] for sender in ledger["senders"]] == [node_of(LEAF)]


def test_a_flows_switches_are_learned_and_given_no_order(tmp_path):
    def at(agent, port):
        return sflow(flow_sample(packet_of(FLOW), port, delay=900), agent=agent)

    # The leaf comes first and sprays. The spine falls out of the flow's way.
    datagrams = [at(LEAF, 1), at(SPINE, 9), *(at(LEAF, 1 + turn % 2) for turn in range(50))]
    capture = sflow_capture(tmp_path / "in.pcap", datagrams, SECOND)
    events, _ = replay(capture)
    leaf, spine = {"node_id": node_of(LEAF)}, {"node_id": node_of(SPINE), "egress_port": 9}
    news = [it for it in events if it["type"] == "flow_path" and it["reason"] in ("new", "change")]
    assert [(it["path"], it["switches"]) for it in news] == [
        ([node_of(LEAF)], [leaf | {"egress_port": 1}]),
        ([], [spine, leaf | {"egress_port": 1}]),
        ([], [spine, leaf | {"egress_port": 2}]),
        ([], [spine, leaf]),
        ([node_of(LEAF)], [leaf]),
    ]
    assert "flow_latency" not in {event["type"] for event in events}
    assert run_json("incidents", "--from", capture) == []
    stored = run_json("events", "--from", capture, "--type", "flow_path", "--reason", "change")
    assert sorted(stored, key=lambda event: event["time"]) == news[1:]
    assert f"sampled at {node_of(SPINE)}:9, {node_of(LEAF)} (order unknown)" in run("replay", capture).stdout


@pytest.mark.parametrize(("paths", "files"), [([], 0), ([[1, 2]], 0), ([[1, 2], [1, 3]], 1)])
def test_learning_a_flows_switches_writes_no_incident_file(tmp_path, paths, files):
    datagrams = [sflow(flow_sample(packet_of(FLOW)), agent=agent) for agent in (LEAF, SPINE)]
    datagrams += [report(FLOW, [Hop(node) for node in path]) for path in paths]
    capture = sflow_capture(tmp_path / "in.pcap", datagrams, SECOND // 10)
    replay(capture, "--data-dir", tmp_path / "data", "--set", "recorder.enabled=true")
    assert len(list((tmp_path / "data").glob("incidents/*path_change*"))) == files


def test_a_path_from_int_wins_over_samples(replayed):
    sample, stack = sflow(flow_sample(packet_of(FLOW))), report(FLOW, [Hop(1), Hop(2)])
    events, _ = replayed([sample, stack, sample, stack, sample], "flow_path", SECOND)
    assert [event["path"] for event in events] == [[node_of(SPINE)], [1, 2]]


def test_traffic_is_scaled_once_and_discards_never(tmp_path):
    chance, datagrams = random.Random(1), []
    for _ in range(200):
        # The leaf samples at ingress and at egress, and the spine is one router further.
        both = [
            flow_sample(packet_of(FLOW, ttl=63), source=2, rate=1000),
            flow_sample(packet_of(FLOW), rate=1000),
        ]
        mouse = packet_of(Flow(src_port=chance.randrange(5000, 60000)), ttl=63)
        further = [flow_sample(it, 9, rate=500) for it in [packet_of(FLOW, ttl=63)] * 2 + [mouse]]
        datagrams += [sflow(*both, agent=LEAF), sflow(*further, agent=SPINE)]
    lost = [discard(packet_of(FLOW), 259, port=2), flow_sample(packet_of(FLOW), 258, form=1)]
    capture = sflow_capture(tmp_path / "in.pcap", [*datagrams, sflow(*lost, agent=LEAF)])
    rows = run_json("stats", "--from", capture, "--by", "node")
    assert {row["node_id"]: (row["packets"], row["bytes"], row["drops"]) for row in rows} == {
        node_of(LEAF): (200_000, 200_000_000, 2),
        node_of(SPINE): (300_000, 300_000_000, 0),
    }
    (top,) = (row for row in run_json("top", "--from", capture) if row["type"] == "heavy_hitter")
    assert (top["flow"], top["packets"], top["bytes"]) == (FLOW.fields(), 200_000, 200_000_000)
    # 200 samples leave a standard error of 7%.
    assert 28_000 < top["packets_error"] < 60_000


@pytest.mark.parametrize("numbers", ["both", "of datagrams", "of each collector's datagrams"])
def test_samples_that_are_sent_to_two_collectors_count_once(tmp_path, numbers):
    def datagram(at, port):
        sequences = [1 if numbers == "of datagrams" else 3 * at + it for it in range(3)]
        offset = port if numbers == "of each collector's datagrams" else 0
        return sflow(*(flow_sample(packet_of(FLOW), sequence=it) for it in sequences), sequence=at + offset)

    capture, sent = tmp_path / "in.pcap", [(at, port) for at in range(1, 31) for port in (6343, 54321)]
    capture.write_bytes(
        pcap((START + at * 10**6 + port, frame(datagram(at, port), port=port)) for at, port in sent)
    )
    ledger = replay(capture)[1]["reporter"]
    assert [ledger[it] for it in ("reports_lost_upstream", "reports_decoded", "copies_skipped")] == [
        0,
        90,
        90,
    ]
    (node,) = run_json("stats", "--from", capture, "--by", "node")
    (top,) = (row for row in run_json("top", "--from", capture) if row["type"] == "heavy_hitter")
    assert node["packets"] == top["packets"] == 90_000


def test_the_basis_of_traffic_tells_samples_from_reports(tmp_path):
    def basis(*datagrams):
        return run_json("top", "--from", sflow_capture(tmp_path / "in.pcap", datagrams))[0]["basis"]

    sample, stack = sflow(flow_sample(packet_of(FLOW))), report(OTHER, [Hop(1), Hop(2)])
    assert (basis(sample), basis(stack), basis(sample, stack)) == ("samples", "reports", "mixed")


def test_drops_keep_their_reasons(replayed):
    notices = [
        discard(packet_of(FLOW), 259, port=2, queue=5),
        *(discard(packet_of(FLOW), it) for it in (0, 71, 400)),
    ]
    events, _ = replayed([sflow(*notices, flow_sample(packet_of(OTHER), 258, form=1, expanded=True))])
    assert [
        (it["drop_code"], it["drop_reason"], it.get("egress_port"), it.get("queue_id")) for it in events
    ] == [
        (259, "no_buffer_space", 2, 5),
        (0, "net_unreachable", None, None),
        (71, "code_71", None, None),
        (400, "code_400", None, None),
        (258, "acl", None, None),
    ]


def test_a_number_that_is_no_port_and_no_reason_gives_neither(replayed):
    ports = [(0x4CA40F91, False), (0x7FFFFFFF, False), (ALL_ONES, True)]
    events, _ = replayed([sflow(*(flow_sample(packet_of(FLOW), it, expanded=wide) for it, wide in ports))])
    assert [(it["type"], it["switches"]) for it in events] == [("flow_path", [{"node_id": node_of(SPINE)}])]


def test_what_the_agent_lost_is_told_from_what_the_network_lost(replayed):
    def sample(number, lost):
        return flow_sample(packet_of(FLOW), lost=lost, sequence=number)

    # Datagrams 3 and 4 are lost. Another sub-agent counts for itself. At last the agent restarts.
    datagrams = [sflow(sample(1, 500), sequence=1), sflow(sample(2, 507), sequence=2)]
    datagrams += [
        sflow(discard(None, 259, lost=it), sub_agent=64, sequence=900 + at) for at, it in enumerate((9, 49))
    ]
    datagrams += [
        sflow(sample(5, 510), sequence=5),
        sflow(sample(1, 0), sequence=6),
        sflow(sample(2, 1), sequence=7),
    ]
    _, ledger = replayed(datagrams)
    assert (
        ledger["samples_lost_by_agents"],
        ledger["discards_unreported"],
        ledger["reports_lost_upstream"],
    ) == (11, 40, 2)


def test_counters_give_utilisation_and_pauses(replayed):
    # 25% and 80% of a gigabit for 20 s, as the uptime wraps. Then the agent restarts.
    polls = [
        (-30_000, 10**12, 7),
        (-10_000, 10**12 + 625 * 10**6, 7),
        (10_000, 10**12 + 2625 * 10**6, 19),
        (500, 0, 0),
    ]
    events, _ = replayed(
        [
            sflow(counter_sample(1000001, octets, pfc=(3, pauses)), uptime=uptime % 2**32)
            for uptime, octets, pauses in polls
        ]
    )
    first, pause, second = events
    assert [(it["type"], it["value"]) for it in (first, second)] == [
        ("link_utilization", 25),
        ("link_utilization", 80),
    ]
    assert (pause["direction"], pause["pauses"], pause["duration"]) == ("received", 12, 20 * SECOND)
    assert "priority" not in pause and "pause_quanta" not in pause
    assert 32768 <= pause["egress_port"] == first["egress_port"]
    host_sflow = [
        sflow(counter_sample(1, 0, pfc=(it, 0)), sub_agent=100_000, uptime=1000 * it) for it in (1, 6)
    ]
    assert [(it["direction"], it["pauses"]) for it in replayed(host_sflow, "pfc_pause")[0]] == [
        ("received", 5)
    ]


def test_a_counter_that_outruns_its_port_gives_no_utilisation(replayed):
    # A tenth of a gigabit, and one poll that reads zero.
    octets = [10**14 + 250 * 10**6 * at if at != 2 else 0 for at in range(5)]
    events, _ = replayed(
        [sflow(counter_sample(1, it), uptime=20_000 * at) for at, it in enumerate(octets, 1)]
    )
    assert {event["value"] for event in events} == {10}


@pytest.mark.parametrize(
    ("polls", "pauses"),
    [
        ([(10**6, 900), (0, 0), (2 * 10**6, 900)], []),
        ([(10**6, 900), (0, 0), (0, 0), (2 * 10**6, 905)], [(5, 60)]),
        ([(10**6, 3 * 10**9), (0, 0), (2 * 10**6, 3 * 10**9)], []),
        ([(10**6, 900), (2 * 10**6, 0), (3 * 10**6, 900)], []),
        ([(0, 0), (10**14, 900), (10**14, 902)], [(2, 20)]),
        # These zeros are true: of a new port, of one that never paused, and of counters that were cleared.
        ([(0, 0), (10**6, 4)], [(4, 20)]),
        ([(10**14, 0), (0, 0), (10**14, 4)], [(4, 20)]),
        ([(10**14, 900), (0, 0), (10**6, 4)], [(4, 20)]),
        ([(10**14, 3), (0, 0), (10**6, 4)], [(4, 20)]),
    ],
)
def test_a_poll_that_reads_zero_invents_no_pause_and_hides_none(replayed, polls, pauses):
    datagrams = [
        sflow(counter_sample(1, octets, pfc=(0, count)), uptime=20_000 * at)
        for at, (octets, count) in enumerate(polls, 1)
    ]
    assert [(it["pauses"], it["duration"] / SECOND) for it in replayed(datagrams, "pfc_pause")[0]] == pauses


def test_pauses_may_come_in_a_sample_of_their_own(replayed):
    def poll(at):
        pauses = part(4, words(1, 0, 1, 1) + part(11, words(0, 5 * at, 0, 0, 0)))
        return sflow(counter_sample(1, 625 * 10**6 * at), pauses, uptime=20_000 * at)

    events, _ = replayed([poll(1), poll(2)])
    assert {it["type"] for it in events} == {"link_utilization", "pfc_pause"}


def test_an_incident_file_holds_nothing_of_a_sample_that_is_not_read(tmp_path):
    secret = b"a user's own words"
    samples = [
        flow_sample(packet_of(FLOW, secret), extra=[part(1005, secret)]),
        part(2, words(1, 7, 1) + part(2202, secret)),
        part(4, words(1, 0, 7, 1) + part(2000, secret)),
        part(1, secret),
        counter_sample(1, 5, pfc=(3, 4)),
    ]
    queue = [report(FLOW, [Hop(1), Hop(2, occupancy=depth)]) for depth in (5, 5000, 5)]
    capture = sflow_capture(tmp_path / "in.pcap", [*queue[:2], sflow(*samples), queue[2]], SECOND // 10)
    replay(capture, "--data-dir", tmp_path / "data", "--set", "recorder.enabled=true")
    (file,) = (tmp_path / "data/incidents").glob("*congestion*")
    kept, sent = ([it for it in run_json("decode", path) if "agent" in it] for path in (file, capture))
    assert [it | {"frame": 0} for it in kept] == [it | {"frame": 0} for it in sent] != []
    assert secret not in file.read_bytes()


def test_a_broken_sample_is_refused_and_the_others_stand(replayed):
    good = flow_sample(packet_of(FLOW))
    _, ledger = replayed([sflow(flow_sample(None, extra=[part(1039, b"")]), good, good)[:-10]])
    assert (ledger["reports_decoded"], ledger["rejected"]) == (1, {"bad_sflow": 1, "truncated": 1})


def test_culprits_are_weighted_by_their_ports_rates(tmp_path):
    rates = [(FLOW, 10_000), *[(Flow(src_port=1), 1000)] * 3]
    samples = [flow_sample(packet_of(flow), rate=rate, queue=0, depth=10**6) for flow, rate in rates]
    capture = sflow_capture(tmp_path / "in.pcap", [sflow(*samples)] * 100, SECOND // 100)
    (answer,) = run_json("why", "--from", capture)
    assert (answer["culprits"][0]["flow"], answer["culprits"][0]["share"]) == (FLOW.fields(), 0.7692)
    assert (answer["evidence"]["reports"], answer["evidence"]["sampling"]) == (400, 10_000)


def test_each_port_is_guarded_and_a_taken_one_stops_nothing(start):
    with Namespace() as host, host.entered():
        host.ip(f"address add {LEAF}/32 dev lo", f"address add {SPINE}/32 dev lo")
        first = start("run", *LOCAL, *settings({"reporter.allowed_senders": f'["{LEAF}"]'}))
        assert first.address_of("sFlow") == ("127.0.0.1", 6343)
        for sender in (LEAF, SPINE):
            send(first.address_of("sFlow"), sflow(flow_sample(packet_of(FLOW)), agent=LEAF), source=sender)

        second = start("run", *LOCAL, "--data-dir", "other")
        second.wait_for("not listening for sFlow on UDP 127.0.0.1:6343")
        send(second.address_of("reports"), sflow(flow_sample(packet_of(FLOW))))
        (flow,) = eventually(lambda: second.get("/api/v1/flows")["items"], "a flow by the report port")
        assert flow["switches"] == [{"node_id": node_of(SPINE), "egress_port": 2}]
        third = run("run", *LOCAL, "--set", "reporter.sflow_listen=127.0.0.1:6343", status=2)
        assert "reporter.sflow_listen" in third.stderr

        ledger = first.stop()["reporter"]
        assert (ledger["formats"], ledger["datagrams_refused"]) == ({"sflow": 1}, 1)
        # Set to the report port's address, it leaves 6343 to others.
        address = "127.0.0.1:5000"
        fourth = start(
            "run", "--http", "127.0.0.1:0", "--listen", address, "--set", f"reporter.sflow_listen={address}"
        )
        with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as other_collector:
            assert fourth.url
            other_collector.bind(("127.0.0.1", 6343))


def test_a_name_finds_a_switch_under_both_of_its_ids(tmp_path, start):
    agent, inventory = node_of(LEAF), tmp_path / "inventory.csv"
    inventory.write_text(f"name,node_id,port,management_address\nleaf,1,,{LEAF}\nup,1,2,\neth,{agent},3,\n")
    named = settings({"inventory.file": inventory})
    datagrams = [report(FLOW, [Hop(1, 2, occupancy=5000), Hop(2)])]
    for number, (sender, port) in enumerate([(LEAF, 2), (LEAF, 3), (SPINE, 2)]):
        sample = flow_sample(packet_of(Flow(src_port=number)), port, queue=0, depth=10**6, sequence=number)
        datagrams.append(sflow(sample, agent=sender, sequence=number))
    source = ("--from", sflow_capture(tmp_path / "in.pcap", datagrams), *named)
    both = {(1, 2), (agent, 2), (agent, 3)}

    def places(rows):
        return {(row["node_id"], row["egress_port"]) for row in rows}

    for question in (["events", "--type", "congestion"], ["incidents"], ["why", "--limit", 9], ["stats"]):
        assert places(run_json(*question, *source, "--node", "leaf")) == both, question
    for filters, expected in [
        ([LEAF], both),
        ([1], {(1, 2)}),
        (["leaf", "--egress-port", "up"], {(1, 2)}),
        (["leaf", "--egress-port", "eth"], {(agent, 3)}),
    ]:
        assert places(run_json("stats", *source, "--node", *filters)) == expected, filters
    assert len(run_json("flows", *source, "--node", "leaf")) == 3

    appliance = start("run", *LOCAL, *named)
    for datagram in datagrams:
        send(appliance.address_of("reports"), datagram)
    eventually(lambda: len(appliance.get("/api/v1/flows", node="leaf")["items"]) == 3, "the flows of both")
    assert len(run_json("flows", "--url", appliance.url, "--node", "leaf")) == 3


def test_a_sampling_rate_that_is_out_of_range_is_counted(tmp_path):
    rates = [0, 1, 2**24, 2**24 + 1]
    samples = [flow_sample(packet_of(FLOW), rate=rate, sequence=at) for at, rate in enumerate(rates)]
    capture = sflow_capture(tmp_path / "in.pcap", [sflow(*samples)])
    assert replay(capture)[1]["reporter"]["rates_out_of_range"] == 2
    assert "2 samples state a sampling rate" in run("top", "--from", capture).stderr


def test_interfaces_that_share_a_stand_in_are_counted(replayed):
    ports = [100_000, 100_001, 132_749, 100_000, 32_768 + 100_001 % 32_749]
    samples = [flow_sample(packet_of(FLOW), port, sequence=at) for at, port in enumerate(ports)]
    assert replayed([sflow(*samples)])[1]["stand_ins_shared"] == 2


@pytest.mark.parametrize(("flows", "packets"), [(10_000, 200), (1000, 3000), (100, 30_000)])
@pytest.mark.parametrize("in_a_row", [True, False], ids=["in a row", "side by side"])
def test_flows_count_once_across_switches_that_bridge(tmp_path, flows, packets, in_a_row):
    chance, agents, samples = random.Random(1), [f"192.0.2.{it}" for it in (1, 2, 3)], []
    for number in range(flows):
        for agent in agents if in_a_row else [agents[number % 3]]:
            at = chance.expovariate(1 / 1000)
            while at < packets:
                samples.append((number + 50 * chance.random(), agent, packet_of(Flow(src_port=number))))
                at += chance.expovariate(1 / 1000)
    datagrams = [
        sflow(flow_sample(packet, sequence=at), agent=agent, sequence=at)
        for at, (_, agent, packet) in enumerate(sorted(samples))
    ]
    (summary,) = run_json("top", "summary", "--from", sflow_capture(tmp_path / "in.pcap", datagrams))
    assert summary["packets"] == pytest.approx(flows * packets, rel=0.1)
