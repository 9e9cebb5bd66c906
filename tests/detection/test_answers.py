"""Answers that an operator can trust: slow switches, ranges, harm, gaps and typed times."""

import json
import time
import urllib.request
from datetime import UTC, datetime

import pytest
from harness import LOCAL, eventually, fetch, nanoseconds, run, run_json, settings
from packets import START, Flow, Hop, capture_of, drop_report, frame, pcap, report, send

SECOND = 10**9
FLOWS = [Flow(src_port=port) for port in range(1, 5)]
IN_UTC = {"TZ": "UTC"}
ACL = 80


def through(flow, latency=1000, depth=5):
    return report(flow, [Hop(1), Hop(2, port=flow.src_port % 2, latency=latency, occupancy=depth), Hop(3)])


def five_minutes(path, slow):
    """Four reports a second from 10:00. From 10:01 to 10:04, `slow` makes them."""
    payloads = [(slow if 240 <= at < 960 else through)(FLOWS[at % 4]) for at in range(1200)]
    return capture_of(path / "slow.pcap", payloads, step=SECOND // 4)


@pytest.fixture(scope="module")
def slow(tmp_path_factory):
    return five_minutes(tmp_path_factory.mktemp("slow"), lambda flow: through(flow, 800_000))


def test_a_slow_switch_is_one_incident_from_every_range(slow):
    (found,) = run_json("incidents", "--from", slow)
    assert (found["kind"], found["severity"], found["node_id"]) == ("slow_hop", "warning", 2)
    assert [nanoseconds(found[edge]) - START for edge in ("time", "end")] == [60 * SECOND, 240 * SECOND]
    assert (found["duration"], found["delay"], found["usual_delay"]) == (180 * SECOND, 800_000, 1000)
    assert found["flows"] == [flow.fields() for flow in FLOWS]
    for period in (
        ["--until", "10:01:30"],
        ["--since", "10:02", "--until", "10:03"],
        ["--since", "10:03:59"],
    ):
        assert run_json("incidents", "--from", slow, *period, env=IN_UTC) == [found]
    (detail,) = run_json("incidents", "--from", slow, "--id", found["id"])
    assert [victim["delay"] for victim in detail["victims"]] == [800_000] * 4


@pytest.mark.parametrize(
    "hops",
    [
        lambda flow: through(flow, 500_000, depth=800),
        lambda flow: through(flow, 1000 + 800_000 * (flow.src_port % 2)),
    ],
    ids=["its queues explain it", "only one port is slow"],
)
def test_other_delays_are_no_slow_switch(tmp_path, hops):
    assert run_json("incidents", "--from", five_minutes(tmp_path, hops), "--kind", "slow_hop") == []


@pytest.mark.parametrize("subject", [["--src-port", 1], ["--node", 2], []])
def test_a_hop_is_compared_with_what_was_usual_before_the_period(slow, subject):
    (answer,) = run_json("why", "--from", slow, *subject, "--since", "10:02", "--until", "10:03", env=IN_UTC)
    assert (answer["cause"], answer["node_id"], answer.get("is_partial")) == ("slow_hop", 2, None)
    assert (answer["delay"], answer["usual_delay"], answer["duration"]) == (800_000, 1000, 180 * SECOND)


def test_one_flows_slow_hop_is_known_without_an_incident_and_only_while_it_lasts(tmp_path):
    capture = five_minutes(tmp_path, lambda flow: through(flow, 800_000 if flow == FLOWS[0] else 1000))
    ask = ["why", "--from", capture, "--src-port", 1, "--tz", "UTC"]
    (during,), (after,) = (
        run_json(*ask, "--since", since, "--until", until)
        for since, until in [("10:02", "10:03"), ("10:04:30", "10:05")]
    )
    assert (during["cause"], during["usual_delay"], during.get("incident")) == ("slow_hop", 1000, None)
    assert after["cause"] == "steady"


@pytest.mark.parametrize("slow_flows", [FLOWS, FLOWS[:1]], ids=["a switch", "one flow"])
def test_a_hop_that_recovers_within_the_period_was_still_slow(tmp_path, slow_flows):
    capture = five_minutes(tmp_path, lambda flow: through(flow, 800_000 if flow in slow_flows else 1000))
    (answer,) = run_json("why", "--from", capture, "--src-port", 1, "--since", "10:02", env=IN_UTC)
    assert (answer["cause"], answer["delay"], answer["usual_delay"]) == ("slow_hop", 800_000, 1000)
    assert nanoseconds(answer["time"]) == START + 60 * SECOND


def each_second(path, seconds, latency):
    """`latency` is a function of the second and the flow."""
    payloads = [through(flow, latency(second, flow)) for second in range(seconds) for flow in FLOWS]
    return capture_of(path / "hop.pcap", payloads, step=SECOND // 4)


@pytest.mark.parametrize(
    ("slow_flows", "period"),
    [(FLOWS, ["--since", "10:04"]), (FLOWS, []), (FLOWS[:1], [])],
    ids=["a switch lately", "a switch", "one flow"],
)
def test_a_latency_that_creeps_up_without_a_change_is_known(tmp_path, slow_flows, period):
    capture = each_second(
        tmp_path, 300, lambda at, flow: 1000 + 3000 * max(0, at - 60) * (flow in slow_flows)
    )
    assert run_json("events", "--from", capture, "--type", "hop_latency", "--reason", "change") == []
    (answer,) = run_json("why", "--from", capture, "--src-port", 1, *period, env=IN_UTC)
    assert (answer["cause"], answer["node_id"]) == ("slow_hop", 2) and answer["delay"] > 650_000


def test_each_slow_period_of_a_switch_has_an_answer_and_the_worst_comes_first(tmp_path):
    delays = [800_000, 100_000, 200_000, 300_000, 400_000, 500_000]
    capture = each_second(tmp_path, 600, lambda at, _: delays[at // 100] if 10 <= at % 100 < 20 else 1000)
    answers = run_json("why", "--from", capture, "--src-port", 1, "--limit", 9)
    assert [it["delay"] for it in answers] == sorted(delays, reverse=True)
    assert [it["delay"] for it in run_json("why", "--from", capture)] == [800_000]


def test_a_slow_switch_is_the_answer_for_each_of_its_ports(slow):
    port = ["--from", slow, "--node", 2, "--egress-port", 1]
    assert [(it["cause"], it["node_id"]) for it in run_json("why", *port)] == [("slow_hop", 2)]
    assert "Nothing was wrong" not in run("incidents", *port).stderr


def test_one_slow_port_does_not_read_as_nothing_wrong(tmp_path):
    capture = five_minutes(tmp_path, lambda flow: through(flow, 800_000 if flow == FLOWS[0] else 1000))
    ask = ["why", "--from", capture, "--node", 2, "--tz", "UTC"]
    said = run(*ask, "--since", "10:02", "--until", "10:03").stderr
    assert "10.0.0.1:1 > 10.0.9.9:80 spent 800 us at node 2 port 1" in said and "Nothing was" not in said
    said = run(*ask, "--since", "10:04:30", "--until", "11:00").stderr
    assert "Nothing was wrong" in said and "The history ends at 2026-01-05T10:04:59" in said


def test_a_slow_port_without_peers_is_a_straggler(tmp_path):
    capture = five_minutes(tmp_path, lambda flow: through(flow, 800_000 if flow.src_port % 2 else 1000))
    (found,) = run_json("incidents", "--from", capture)
    assert (found["kind"], found["node_id"], found["egress_port"]) == ("straggler", 2, 1)
    edges = [(nanoseconds(found[edge]) - START) / SECOND for edge in ("time", "end")]
    assert edges == pytest.approx([60, 240], abs=1)


def test_a_port_without_peers_is_no_straggler_if_its_queue_can_explain_it(tmp_path):
    capture = five_minutes(
        tmp_path, lambda flow: through(flow, 800_000, 400) if flow.src_port % 2 else through(flow)
    )
    assert run_json("incidents", "--from", capture, "--kind", "straggler") == []


def timed(path, reports):
    """`reports` are pairs of a second and a report."""
    in_order = sorted(reports, key=lambda it: it[0])
    path.write_bytes(pcap((START + int(at * SECOND), frame(payload)) for at, payload in in_order))
    return path


def asked(capture, *words):
    said = run(*words, "--from", capture, env=IN_UTC)
    return said.stdout + said.stderr


def with_silence(path, end, latency=1000):
    """Nothing is reported from 10:01 to the second `end`. From 10:00:30, a hop takes `latency`."""
    times = [at for at in range(1600) if not 240 <= at < 4 * end]
    reports = [(at / 4, through(FLOWS[at % 4], latency if at >= 120 else 1000)) for at in times]
    return timed(path / "silent.pcap", reports)


@pytest.mark.parametrize("end", [300, 85], ids=["the flows expire", "they do not"])
@pytest.mark.parametrize(
    "question", [["incidents"], ["incidents", "--node", 2], ["why"], ["why", "--src-port", 1]], ids=str
)
def test_flows_that_have_yet_to_expire_are_no_sign_that_all_was_well(tmp_path, question, end):
    said = asked(with_silence(tmp_path, end), *question, "--since", "10:01:12", "--until", "10:01:18")
    assert "Nothing was seen" in said


def test_a_flows_last_latency_is_not_that_of_a_silence(tmp_path):
    period = ["--since", "10:01:10", "--until", "10:01:20"]
    assert "Nothing was seen" in asked(with_silence(tmp_path, 300, 800_000), "why", "--src-port", 1, *period)


@pytest.mark.parametrize(
    "period", [["--since", "10:00:50", "--until", "10:04:50"], ["--since", "10:00:50"], []], ids=str
)
def test_a_silence_within_the_period_is_told(tmp_path, period):
    said = asked(with_silence(tmp_path, 300), "incidents", *period)
    assert "While flows were reported, no incident matches." in said and "Nothing was" not in said
    assert "No flow that matches was reported from 2026-01-05T10:00:59.75" in said


def test_one_flow_can_be_silent_among_others(tmp_path):
    capture = five_minutes(tmp_path, lambda flow: through(FLOWS[1] if flow == FLOWS[0] else flow))
    period = ["--since", "10:01:10", "--until", "10:01:20"]
    assert "Nothing was seen" in asked(capture, "why", "--src-port", 1, *period)
    assert "Nothing was wrong" in asked(capture, "incidents", *period)
    said = asked(capture, "why", "--src-port", 1, "--since", "10:00:30")
    assert "No flow that matches was reported from 2026-01-05T10:00:59" in said


@pytest.mark.parametrize(("pause", "verdict"), [(25, "Nothing was wrong"), (90, "While flows were reported")])
def test_sparse_reports_make_no_answer_partial(start, tmp_path, pause, verdict):
    capture = capture_of(tmp_path / "sparse.pcap", [through(FLOWS[0])] * 20, step=pause * SECOND)
    served = start("open", capture, "--set", "http.listen=127.0.0.1:0")
    found = served.get("/api/v1/incidents", since="2026-01-05T10:01:00Z", until="2026-01-05T10:07:00Z")
    assert not found["is_partial"] and found["notes"][0].startswith(verdict)


@pytest.mark.parametrize("subject", [["--src-port", 1], []], ids=str)
def test_drops_are_ranked_by_those_of_the_period(tmp_path, subject):
    early, late = (drop_report(FLOWS[0], node, 1, 0, ACL) for node in (3, 4))
    # An even spread of the first incident's drops would put 500 of them in the last 30 s.
    reports = [(1, early)] * 2000 + [(at, early) for at in range(1, 120)] + [(100, late)] * 200
    ask = ["why", "--from", timed(tmp_path / "drops.pcap", reports), *subject, "--limit", 5]
    assert [it["node_id"] for it in run_json(*ask)] == [3, 4]
    worst, other = run_json(*ask, "--since", "10:01:30", env=IN_UTC)
    assert (worst["node_id"], other["node_id"]) == (4, 3)
    assert worst["sentences"][-1].endswith("dropped about 30 packets in this period.")


def test_a_burst_in_a_queue_does_not_hide_a_loss_elsewhere(tmp_path):
    burst = [through(FLOWS[0], depth=depth) for depth in (5, 3000, 5)]
    capture = capture_of(tmp_path / "both.pcap", burst + [drop_report(FLOWS[1], 3, 1, 0, ACL)] * 500)
    (answer,) = run_json("why", "--from", capture)
    assert answer["cause"] == "congestion"
    assert answer["sentences"][-1].endswith("node 3 port 1 queue 0 dropped 500 packets.")


def test_drops_outrank_a_short_wait_and_both_are_told(tmp_path):
    flow = FLOWS[0]
    payloads = [
        through(flow),
        through(flow, 60_000),
        through(flow),
        *[drop_report(flow, 3, 1, 0, ACL)] * 500,
    ]
    capture = capture_of(tmp_path / "harm.pcap", payloads)
    worst, other = run_json("why", "--from", capture, "--src-port", 1, "--limit", 5)
    assert (worst["cause"], worst["drops"], other["cause"]) == ("drops", 500, "slow_hop")
    assert "access lists" in worst["next_step"] and worst["next_step"] in worst["sentences"]
    assert "spent 60.0 us at node 2" in run("why", "--from", capture, "--src-port", 1).stdout
    assert worst["next_step"] in run("incidents", "--from", capture).stdout


def test_typed_times_are_local_and_shown_as_read(slow):
    for command in ("why", "incidents", "events", "stats", "packets --src-port 1"):
        period = ["--since", "19:02", "--until", "2026-01-05"]
        said = run(*command.split(), "--from", slow, *period, "--limit", 1, env={"TZ": "Asia/Tokyo"}).stderr
        assert "since 2026-01-05 19:02:00 +09:00 (2026-01-05T10:02:00Z), until 2026-01-05 23:59:59" in said
    assert len(run_json("path", "--from", slow, "--at", "2026-01-05 11:02", "--tz", "Europe/Paris")) == 4
    twice = run("flows", "--from", slow, "--at", "2026-10-25 02:30", env={"TZ": "Europe/Paris"}, status=2)
    assert "--at: 2026-10-25 02:30:00 came twice in Europe/Paris" in twice.stderr


def test_routes_read_typed_times_and_say_how(start):
    appliance = start("run", *LOCAL)
    typed = {"since": "2026-01-05 09:00", "until": "10:00", "tz": "America/New_York"}
    period = appliance.get("/api/v1/period", **typed)
    assert (period["since"][:19], period["until"][:19]) == ("2026-01-05T14:00:00", "2026-01-05T15:00:00")
    assert appliance.get("/api/v1/incidents", **typed)["period"] == period
    with urllib.request.urlopen(f"{appliance.url}/api/v1/events?{urllib.parse.urlencode(typed)}") as reply:
        assert reply.headers["hopscope-period"] == period["text"]
    status, body = fetch(f"{appliance.url}/api/v1/why?since=2026-03-08T02:30&tz=America/New_York")
    assert status == 400 and json.loads(body)["error"].startswith("since: 2026-03-08 02:30:00 does not exist")


def now():
    return datetime.now(UTC).isoformat()


def test_a_time_that_was_not_observed_never_reads_as_quiet(start, tmp_path):
    flags = [*LOCAL, *settings({"data_dir": tmp_path / "data"})]
    first = start("run", *flags)
    assert first.get("/api/v1/incidents")["notes"][0].startswith("Nothing was seen")
    send(first.address_of("reports"), through(FLOWS[0]))
    eventually(lambda: first.get("/api/v1/paths")["items"], "the flow")
    quiet = {"since": now(), "until": now()}
    time.sleep(0.1)
    first.stop()
    time.sleep(0.1)
    down = {"since": now(), "until": now()}
    second = start("run", *flags)
    (gap,) = eventually(lambda: second.get("/api/v1/gaps")["items"], "the gap")

    def ask(route, **parameters):
        found = second.get(f"/api/v1/{route}", **parameters)
        return found["is_partial"], " ".join(found["notes"])

    is_partial, words = ask("incidents", **quiet)
    assert not is_partial and words.startswith("Nothing was wrong")
    for route, filters in [("incidents", {}), ("why", {}), ("why", {"src_port": 1})]:
        is_partial, words = ask(route, **down, **filters)
        assert is_partial and words.startswith("Nothing was seen") and "hopscope was down" in words
    sentence = f"The time from {gap['start']} to {gap['end']} was not observed: hopscope was down."
    assert ask("incidents", since=quiet["since"]) == (
        True,
        f"In the part that was observed, no incident matches. {sentence}",
    )
    assert sentence in run("incidents", "--url", second.url, "--since", quiet["since"]).stderr
    (answer,) = run_json("why", "--url", second.url, "--src-port", 1, "--since", quiet["since"])
    assert answer["is_partial"] and sentence in answer["sentences"]
    assert ask("incidents", until="2026-01-05")[0] and ask("paths", at=down["since"])[0]


def test_drops_at_one_port_are_one_incident_that_closes_by_itself(start):
    appliance = start("run", *LOCAL)
    for _ in range(50):
        send(
            appliance.address_of("reports"),
            *(drop_report(Flow(src_port=it), 2, 5, 0, ACL) for it in range(40)),
        )
        (opened,) = eventually(lambda: appliance.get("/api/v1/incidents", flows=0)["items"], "it to open")
    closed = eventually(
        lambda: (it := appliance.get(f"/api/v1/incidents/{opened['id']}")).get("duration") and it, "its end"
    )
    assert (closed["drops"], closed["flow_count"], closed["severity"]) == (2000, 40, "warning")
    assert [victim["drops"] for victim in closed["victims"]] == [50] * 40 and opened["flows"] == []
    assert [fetch(f"{appliance.url}/api/v1/incidents/{it}")[0] for it in ("0" * 16, "x")] == [404, 400]


def test_the_commands_and_the_api_give_the_same_answers(start, tmp_path):
    capture = tmp_path / "fabric.pcap"
    run("fabric", "--write", capture, "--duration", "19s", "--sampling", 4)
    served = start("open", capture, "--set", "http.listen=127.0.0.1:0")
    incidents = served.get("/api/v1/incidents")["items"]
    assert {it["kind"] for it in incidents} == {"congestion", "reroute", "slow_hop"}
    middle = incidents[len(incidents) // 2]
    clock = {"since": middle["time"][11:19], "tz": "UTC"}
    flow = {name: middle["flows"][0][name] for name in ("src_ip", "src_port")}
    for command, route, question in [
        ("incidents", "incidents", {}),
        ("incidents", "incidents", {"kind": "slow_hop,reroute", "sort": "flows:asc"}),
        ("incidents", "incidents", {"severity": "warning", "sort": "drops"} | clock),
        ("incidents", "incidents", {"node": middle["node_id"], "egress_port": middle["egress_port"]}),
        ("why", "why", {"limit": 5}),
        ("why", "why", {"limit": 5} | flow | clock),
        ("path", "paths", {"at": "5s"} | flow),
    ]:
        flags = [word for name, value in question.items() for word in (f"--{name.replace('_', '-')}", value)]
        assert (
            run_json(command, "--url", served.url, *flags)
            == served.get(f"/api/v1/{route}", **question)["items"]
            != []
        )
    assert run_json("incidents", "--from", capture) == incidents
    for incident in incidents:
        detail = served.get(f"/api/v1/incidents/{incident['id']}")
        assert detail.pop("files") == [] and detail | incident == detail
        assert run_json("incidents", "--url", served.url, "--id", incident["id"]) == [detail]

    pages = [served.get("/api/v1/incidents", sort="duration", limit=2)]
    while pages[-1]["next"]:
        pages.append(served.get("/api/v1/incidents", sort="duration", limit=2, cursor=pages[-1]["next"]))
    assert len(pages) > 1
    assert [it for page in pages for it in page["items"]] == run_json(
        "incidents", "--url", served.url, "--sort", "duration"
    )
