"""`why`, `incidents` and `path` on traffic whose causes are known by construction."""

import pytest
from harness import LOCAL, eventually, fetch, replay, run, run_json, settings
from packets import Flow, Hop, capture_of, drop_report, report, send

HEAVY, LIGHT, VICTIM, EARLY, LATE, OTHER_QUEUE = (Flow(src_port=port) for port in range(1, 7))


def crossing(flow, depth, queue=3):
    middle = Hop(2, port=5, queue=queue, occupancy=depth, latency=1000 + 640 * depth)
    return report(flow, [Hop(1), middle, Hop(3)])


def episode():
    """Two flows fill a queue three to one. Far larger ones pass before, after, and in the port's other queue."""
    payloads = [crossing(flow, 5) for flow in [VICTIM, *[EARLY] * 300]]
    for step in range(120):
        payloads += [crossing(LIGHT if step % 4 == 0 else HEAVY, 260 + 20 * step)]
        payloads += [crossing(OTHER_QUEUE, 5, queue=0)] * 2
        payloads += [crossing(VICTIM, 260 + 20 * step)] * (step == 100)
    return payloads + [crossing(LATE, depth) for depth in range(2630, 0, -10)]


def assert_explains_the_episode(answer):
    assert (answer["node_id"], answer["egress_port"], answer["queue_id"]) == (2, 5, 3)
    assert [culprit["flow"] for culprit in answer["culprits"]] == [HEAVY.fields(), LIGHT.fields()]
    shares = [culprit["share"] for culprit in answer["culprits"]]
    assert shares == pytest.approx([90 / 121, 30 / 121], abs=1e-4)
    victims = {victim["flow"]["src_port"]: victim["delay"] for victim in answer["victims"]}
    assert victims == {VICTIM.src_port: 1000 + 640 * 2260, LATE.src_port: 1000 + 640 * 2630}


def test_only_the_flows_that_filled_the_queue_are_blamed(tmp_path):
    capture = capture_of(tmp_path / "episode.pcap", episode())
    (answer,) = run_json("why", "--from", capture, "--src-port", VICTIM.src_port)
    assert_explains_the_episode(answer)
    assert (answer["delay"], answer["usual_delay"]) == (1000 + 640 * 2260, 1000 + 640 * 5)
    text = run("why", "--from", capture, "--src-port", VICTIM.src_port, "--set", "names.nodes.2=spine").stdout
    assert "spent 1.45 ms at spine (node 2) port 5 queue 3" in text and "74.4% udp 10.0.0.1:1 >" in text

    start, end = (event for event in replay(capture)[0] if event["type"] == "congestion")
    assert start["culprits"][0]["flow"] == HEAVY.fields() and end["culprits"] == answer["culprits"]
    for event in (start, end):
        assert_explains_the_episode(*run_json("why", "--from", capture, "--event", event["id"]))
    assert "no congestion event" in run("why", "--from", capture, "--event", "0" * 32, status=2).stderr

    (unharmed,) = run_json("why", "--from", capture, "--src-port", OTHER_QUEUE.src_port)
    assert (unharmed["cause"], unharmed["culprits"]) == ("steady", [])


def test_a_culprit_stands_out_among_more_flows_than_are_counted(tmp_path):
    rising = [crossing(HEAVY if at % 5 == 0 else Flow(src_port=1000 + at), 260 + at) for at in range(2000)]
    falling = [crossing(Flow(src_port=10_000 + at), 2250 - at // 10) for at in range(20_000)]
    (answer,) = run_json("why", "--from", capture_of(tmp_path / "crowd.pcap", rising + falling))
    assert answer["culprits"] == [{"flow": HEAVY.fields(), "share": 0.2}]


def ramp(flow, *depths):
    return [crossing(flow, depth) for depth in range(*depths)]


def ask(tmp_path, payloads, *command, **timing):
    return run_json(*command, "--from", capture_of(tmp_path / "case.pcap", payloads, **timing))


def blamed(answer):
    return [culprit["flow"]["src_port"] for culprit in answer["culprits"]]


@pytest.mark.parametrize("pause", [70, 3000])
def test_a_pause_does_not_shift_the_blame_to_the_next_packet(tmp_path, pause):
    payloads = ramp(HEAVY, 260, 990) + [crossing(HEAVY, 989)] * pause + [crossing(VICTIM, 1001)]
    (answer,) = ask(tmp_path, payloads + ramp(LATE, 990, 0, -100), "why", step=1_000_000)
    assert blamed(answer) == [HEAVY.src_port]


def test_a_rise_that_drained_before_the_congestion_is_not_blamed(tmp_path):
    payloads = ramp(EARLY, 260, 900) + [crossing(EARLY, 899)] * 70 + ramp(EARLY, 890, 300, -100)
    (answer,) = ask(tmp_path, payloads + ramp(HEAVY, 300, 1500, 5) + ramp(LATE, 1400, 0, -100), "why")
    assert blamed(answer) == [HEAVY.src_port]


@pytest.mark.parametrize("last_depth", [1990, 1991])
def test_a_flow_that_crossed_a_flat_queue_is_not_blamed(tmp_path, last_depth):
    payloads = ramp(HEAVY, 260, 2000, 10) + [crossing(LIGHT, 1990)] * 3000 + [crossing(LIGHT, last_depth)]
    (answer,) = ask(tmp_path, payloads + ramp(LATE, 1980, 0, -100), "why")
    assert blamed(answer) == [HEAVY.src_port]


def test_a_second_lower_surge_is_counted(tmp_path):
    payloads = ramp(EARLY, 260, 3000, 10) + ramp(LATE, 2990, 700, -100) + [crossing(LATE, 700)] * 3000
    payloads += ramp(HEAVY, 700, 2900, 5) + [crossing(VICTIM, 2900)] + ramp(LATE, 2890, 0, -100)
    (answer,) = ask(tmp_path, payloads, "why", "--src-port", VICTIM.src_port, step=1_000_000)
    assert blamed(answer) == [HEAVY.src_port, EARLY.src_port]


def test_a_crowded_episode_has_all_who_waited_and_nobody_from_another_queue(tmp_path):
    payloads = ramp(HEAVY, 260, 2000, 10) + [crossing(Flow(src_port=100 + at), 1900) for at in range(40)]
    payloads += [crossing(OTHER_QUEUE, 5, queue=0), crossing(HEAVY, 5)]
    (unharmed,) = ask(tmp_path, payloads, "why", "--src-port", OTHER_QUEUE.src_port)
    assert (unharmed["cause"], unharmed["culprits"]) == ("steady", [])
    (answer,) = ask(tmp_path, payloads, "why", "--src-port", 139)
    assert {victim["flow"]["src_port"] for victim in answer["victims"]} == set(range(100, 140))
    assert "At least 40 flows suffered, and these the most:" in answer["sentences"]


@pytest.mark.parametrize("queue, code", [(0, 80), (3, 80), (0, 71)])
def test_congestion_is_charged_only_with_its_own_drops(tmp_path, queue, code):
    drops = [drop_report(OTHER_QUEUE, 2, 5, queue, code)] * 20 + [drop_report(VICTIM, 2, 5, 3, 71)] * 2
    payloads = ramp(HEAVY, 260, 2000, 10) + drops + ramp(LATE, 1800, 0, -100)
    found = {item["kind"]: item["drops"] for item in ask(tmp_path, payloads, "incidents")}
    assert found == {"congestion": 2, "drops": 20}
    assert [answer["drops"] for answer in ask(tmp_path, payloads, "why")] == [2]


def standing_congestion():
    """The flow that started it is not the one that has filled the queue since."""
    return ramp(EARLY, 260, 1010, 50) + ramp(HEAVY, 1010, 4000, 5) + [crossing(VICTIM, 3990)] * 70


def assert_explains_it_so_far(answer):
    assert (blamed(answer), answer["peak"], answer.get("duration")) == ([HEAVY.src_port], 3995, None)
    assert VICTIM.fields() in [victim["flow"] for victim in answer["victims"]]


def test_congestion_that_goes_on_is_explained_as_far_as_it_has_got(tmp_path):
    assert_explains_it_so_far(*ask(tmp_path, standing_congestion(), "why"))
    (incident,) = ask(tmp_path, standing_congestion(), "incidents")
    assert "goes on, to a depth of at least 3995" in incident["summary"]


def test_the_file_of_congestion_that_outlasts_it_gives_the_appliances_answer(start, tmp_path):
    lasting = settings({"detect.congestion_silence": "1h", "data_dir": tmp_path / "data"})
    appliance = start("run", *LOCAL, *lasting, *settings({"recorder.before": "1h", "recorder.after": "5s"}))
    send(appliance.address_of("reports"), *standing_congestion())
    eventually(lambda: appliance.get("/api/v1/incident-files")["items"], "the file")
    (live,) = run_json("why", "--url", appliance.url)
    assert_explains_it_so_far(live)
    assert appliance.get("/api/v1/why")["items"] == [live]
    assert [it["culprits"] for it in appliance.get("/api/v1/congestion")["items"]] == [live["culprits"]]
    (file,) = (tmp_path / "data/incidents").iterdir()
    (offline,) = run_json("why", "--from", file)
    assert offline | {"event": None} == live | {"event": None}


def test_an_orderly_stop_keeps_what_was_known_of_it(start, tmp_path):
    lasting = settings({"detect.congestion_silence": "1h", "data_dir": tmp_path / "data"})
    first = start("run", *LOCAL, *lasting)
    send(first.address_of("reports"), *standing_congestion())
    eventually(lambda: first.get("/api/v1/ledger")["reports_received"] == len(standing_congestion()), "all")
    first.stop()
    (answer,) = run_json("why", "--url", start("run", *LOCAL, *lasting).url)
    assert answer.pop("duration") > 0
    assert_explains_it_so_far(answer)


def test_congestion_that_goes_on_is_found_behind_a_flood_of_episodes(tmp_path):
    flapping = [crossing(LATE, 1000, queue=0), crossing(LATE, 5, queue=0)] * 10_050
    assert_explains_it_so_far(*ask(tmp_path, standing_congestion() + flapping, "why"))


def test_until_reaches_an_episode_behind_a_flood_of_others(tmp_path):
    first = ramp(HEAVY, 260, 2000, 10) + [crossing(HEAVY, 5)]
    later = [crossing(LATE, 1000), crossing(LATE, 5)] * 10_050
    # The period closes in the middle of the episode.
    (answer,) = ask(tmp_path, first + later, "why", "--until", "2026-01-05T10:00:00.100Z", step=1_000_000)
    assert (blamed(answer), answer["peak"]) == ([HEAVY.src_port], 1990)


def test_episodes_in_a_row_are_one_incident_with_the_blame_of_all(tmp_path):
    surges = [ramp(flow, 260, 2000, 10) + [crossing(flow, 5)] for flow in (HEAVY, HEAVY, HEAVY, LIGHT)]
    capture = capture_of(tmp_path / "surges.pcap", [it for surge in surges for it in surge], step=1_000_000)
    (incident,) = run_json("incidents", "--from", capture)
    assert (incident["episodes"], incident["total_time"]) == (4, 400_000_000)
    assert [it["share"] for it in incident["culprits"]] == pytest.approx([0.75, 0.25], abs=0.01)
    text = run("incidents", "--from", capture).stdout
    assert "in 4 episodes of 400 ms in all" in text and f"incident {incident['id']}, lasted 625 ms" in text
    (answer,) = run_json("why", "--from", capture, "--src-port", LIGHT.src_port)
    assert (answer["incident"], blamed(answer)) == (incident["id"], [LIGHT.src_port])


def test_only_their_owner_can_read_incident_files(tmp_path):
    capture = capture_of(tmp_path / "episode.pcap", episode())
    run("replay", capture, "--data-dir", tmp_path / "data", "--set", "recorder.enabled=true")
    assert {file.stat().st_mode & 0o777 for file in (tmp_path / "data/incidents").iterdir()} == {0o600}


def test_culprits_cross_separate_roles_and_reach_the_api(roles):
    collector, _, reporter = roles.collector(), roles.translator(), roles.reporter()
    send(reporter.address_of("reports"), *episode())
    eventually(lambda: collector.get("/api/v1/events", type="congestion", reason="end")["items"], "the end")
    (answer,) = run_json("why", "--url", collector.url, "--src-port", VICTIM.src_port)
    assert_explains_the_episode(answer)
    assert collector.get("/api/v1/why", src_port=VICTIM.src_port)["items"] == [answer]
    assert fetch(f"{collector.url}/api/v1/why?event=7")[0] == 400


def test_culprits_reach_influxdb_and_kafka(tmp_path, influx, kafka):
    replay(capture_of(tmp_path / "episode.pcap", episode()), "--shift-to-now", *influx.flags, *kafka.flags)
    (point,) = influx.rows("SELECT * FROM congestion WHERE reason = 'end'")
    assert (point["top_culprit"], point["top_culprit_permille"]) == ("udp 10.0.0.1:1 > 10.0.9.9:80", 743)
    assert kafka.events("congestion")[-1]["culprits"][0] == {"flow": HEAVY.fields(), "share": 0.7438}


def routed(number, is_up):
    """Flows from several leaves share one link, 10 to 20, and have no other link in common."""
    leaf, far = 100 + number % 7, 200 + number % 5
    middle = [Hop(10, port=4), Hop(20)] if is_up else [Hop(11 + number % 2), Hop(21 + number % 3)]
    return report(Flow(src_port=number), [Hop(leaf, port=1 if is_up else 2), *middle, Hop(far)])


def test_a_failed_link_is_one_incident_with_its_thousands_of_flows(tmp_path):
    payloads = [routed(number, is_up) for is_up in (True, False, True) for number in range(3000)]
    capture = capture_of(tmp_path / "failure.pcap", payloads, step=500_000)
    (incident,) = run_json("incidents", "--from", capture, "--src-port", 7)
    assert (incident["kind"], incident["node_id"], incident["egress_port"]) == ("reroute", 10, 4)
    assert incident["far_end"]["node_id"] == 20 and not incident["is_ambiguous"]
    assert (incident["flow_count"], incident["returned"], len(incident["flows"])) == (3000, 3000, 3000)

    def path_at(seconds):
        when = f"2026-01-05T10:00:{seconds:06.3f}Z"
        return [event["path"] for event in run_json("path", "--from", capture, "--src-port", 7, "--at", when)]

    up, down = [[100, 10, 20, 202]], [[100, 12, 22, 202]]
    assert [path_at(seconds) for seconds in (0.001, 1.503, 1.504, 3.5)] == [[], up, down, up]


def test_a_flapping_path_is_one_incident(start):
    appliance = start("run", *LOCAL)
    # With fewer reports between the changes, the flow would be spread over two paths.
    send(appliance.address_of("reports"), *(routed(0, at // 20 % 2 == 0) for at in range(140)))

    def whole():
        return [it for it in run_json("incidents", "--url", appliance.url) if it["path_changes"] == 6]

    (incident,) = eventually(whole, "every change")
    assert (incident["kind"], incident["is_ambiguous"]) == ("flapping", True)
    assert appliance.get("/api/v1/incidents")["items"] == [incident]
    assert appliance.get("/api/v1/paths")["items"] == run_json("path", "--url", appliance.url) != []
