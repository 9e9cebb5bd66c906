"""The console on last night's incident: in a past range, after a restart, and over two collectors."""

import json
import re
import time
from datetime import UTC, datetime
from urllib.parse import urlencode
from zoneinfo import ZoneInfo

import pytest
from browser import card, download_csv, parameters_of, row_ids, title
from harness import LOCAL, eventually, fetch, run, run_json, settings
from packets import Flow, Hop, drop_report, frame, pcap, report, send
from playwright.sync_api import expect
from roles import Roles
from test_why import HEAVY, VICTIM, crossing, episode
from traffic import journal_of

ZONE = "Asia/Kolkata"
SECOND = 10**9
# Recent enough for the statistics of 10 seconds.
START = int(time.time() - 8 * 3600) // 600 * 600
MOVED, LOST = Flow(src_port=70), Flow(src_port=71)


def instant(second):
    return datetime.fromtimestamp(START + second, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def local(second, form="%Y-%m-%d %H:%M"):
    return datetime.fromtimestamp(START + second, ZoneInfo(ZONE)).strftime(form)


LAST_NIGHT = {"since": instant(0), "until": instant(180)}


def night():
    """Four minutes: congestion at 1:00, drops at 1:30, a reroute at 2:00, and a switch that is first seen at 3:30."""
    for second in range(0, 240, 2):
        payloads = [crossing(VICTIM, 5), report(MOVED, [Hop(1, 2), Hop(4 if second < 120 else 5), Hop(3)])]
        payloads += episode() if second == 60 else [drop_report(LOST, 4, 9, 0, 71)] * 150 * (second == 90)
        payloads += [report(Flow(src_port=72), [Hop(1, 3), Hop(6), Hop(3)])] * (second >= 210)
        yield from (((START + second) * SECOND + at * 10_000, frame(it)) for at, it in enumerate(payloads))


@pytest.fixture
def morning(start, tmp_path):
    """A new process on that night's data directory, of which only the index and the statistics are left."""
    (tmp_path / "night.pcap").write_bytes(pcap(list(night())))
    run("replay", tmp_path / "night.pcap", "--data-dir", tmp_path / "data", "--quiet", "--time-unit", "ns")
    appliance = start("run", *LOCAL, "--data-dir", tmp_path / "data", *settings({"journal.max_age": "1s"}))
    eventually(lambda: not journal_of(appliance), "the night to leave the journal")
    return appliance


def nodes_of(page):
    return page.locator(".map .node text")


def test_a_typed_range_shows_that_time_on_every_page_and_stays_in_the_url(morning, visit):
    page = visit(morning, expected_error="400", timezone_id=ZONE)
    page.get_by_label("From", exact=True).fill(local(0))
    page.get_by_label("To", exact=True).fill("half past")
    page.keyboard.press("Enter")
    expect(page.get_by_label("To", exact=True)).to_have_accessible_description(re.compile("half past"))
    expect(page.get_by_label("From", exact=True)).to_have_value(local(0))
    page.get_by_label("To", exact=True).fill(local(180))
    page.keyboard.press("Enter")

    expect(nodes_of(page)).to_have_text(["1", "2", "3", "4", "5"])
    assert parameters_of(page) == LAST_NIGHT
    expect(card(page, "Time range")).to_contain_text(re.compile(f"{local(0, '%X')} to .*{local(180, '%X')}"))
    expect(page.locator(".map .node.congested text")).to_have_text(["2"])
    expect(page.locator(".figure", has_text="Packets dropped").locator(".value")).to_have_text("150")

    page.get_by_label("node 2", exact=True).click()
    expect(card(page, "Hop latency").locator("path.line").last).to_have_attribute("d", re.compile("V"))
    card(page, "Ports and queues").get_by_role("link", name="port 5 queue 3").click()
    expect(page.locator(".figure", has_text="Peak depth")).to_contain_text("2,640")
    expect(card(page, "Episode at").locator("tbody tr").first).to_contain_text("10.0.0.1:1 →")
    page.get_by_role("navigation", name="Main").get_by_role("link", name="Flows").click()
    expect(page.locator("table.flows tbody td:nth-child(2)")).to_have_text(["10.0.0.1:70", "10.0.0.1:3"])
    page.get_by_role("link", name="10.0.0.1:70").click()
    expect(card(page, "Path history").locator(".path")).to_have_text(
        [f"node 1 › node {it} › node 3" for it in (5, 4)]
    )
    assert parameters_of(page).items() >= LAST_NIGHT.items()

    # The first half of the chart ends before the reroute.
    box = page.get_by_role("img", name="Latency by hop").bounding_box()
    page.mouse.move(box["x"] + 60, box["y"] + 50)
    page.mouse.down()
    page.mouse.move(box["x"] + box["width"] / 2, box["y"] + 50, steps=3)
    page.mouse.up()
    for _ in range(2):
        expect(card(page, "Path history").locator(".path")).to_have_text(["node 1 › node 4 › node 3"])
        assert instant(60) < parameters_of(page)["until"] < instant(120)
        page.reload()
    page.go_back()
    expect(page.get_by_label("To", exact=True)).to_have_value(f"{local(180)}:00")
    page.get_by_role("link", name="Go live").click()
    expect(page.get_by_text("This flow has no path on record")).to_be_visible()

    page.goto(f"{morning.url}/?since={local(180)}&until={local(240)}")
    expect(nodes_of(page)).to_have_text(["1", "2", "3", "5", "6"])
    assert parameters_of(page) == {"since": instant(180), "until": instant(240)}


def test_the_commands_the_api_and_the_console_give_the_same_answers(morning, visit):
    flags = ["--url", morning.url, "--since", LAST_NIGHT["since"], "--until", LAST_NIGHT["until"]]
    page = visit(morning)
    for filters, count in [
        ({}, 3),
        ({"kind": "drops"}, 1),
        ({"severity": "warning,critical"}, 1),
        ({"node": 2}, 1),
    ]:
        own = [word for name, value in filters.items() for word in (f"--{name}", value)]
        told = [(it["id"], it["summary"]) for it in run_json("incidents", *flags, *own) if "id" in it]
        served = morning.get("/api/v1/incidents", **LAST_NIGHT, **filters)["items"]
        page.goto(f"{morning.url}/incidents?{urlencode(LAST_NIGHT | filters)}")
        shown = [(row["ID"], row["What happened"]) for row in download_csv(page, "incidents")]
        assert told == [(it["id"], it["summary"]) for it in served] == shown and len(told) == count
        assert row_ids(page, "incident") == [id_ for id_, _ in told]

    (answer,) = [it for it in run_json("why", *flags, "--src-port", VICTIM.src_port) if "sentences" in it]
    assert morning.get("/api/v1/why", **LAST_NIGHT, src_port=VICTIM.src_port)["items"] == [answer]
    page.goto(f"{morning.url}/why?{urlencode(LAST_NIGHT)}&src_port={VICTIM.src_port}")
    expect(page.locator(".prose").first).to_contain_text(answer["sentences"][0])
    page.get_by_role("link", name="The incident").first.click()
    expect(title(page)).to_have_text("Congestion at node 2 port 5 queue 3")
    shares = [float(row["Share of the bytes"]) for row in download_csv(page, "culprits")]
    assert shares[:2] == [culprit["share"] for culprit in answer["culprits"]]
    expect(card(page, "Culprits").locator("tbody tr").first).to_contain_text(f":{HEAVY.src_port} →")
    expect(card(page, "Victims")).to_contain_text(f":{VICTIM.src_port} →")
    expect(card(page, "Evidence")).to_contain_text(f"{answer['evidence']['reports']} reports")
    expect(card(page, "Queue depth before and after").locator("rect.band")).to_be_visible()
    expect(card(page, "Where").locator(".node.congested text")).to_have_text(["2"])


def test_the_map_and_the_flows_are_there_after_a_restart(start, visit, tmp_path):
    flags = (*LOCAL, "--data-dir", tmp_path / "data", "--time-unit", "ns", *settings({"detect.expiry": "1h"}))
    first = start("run", *flags)
    send(first.address_of("reports"), *(crossing(VICTIM, depth) for depth in (5, 3000, 5)))
    eventually(lambda: first.get("/api/v1/events", type="congestion", reason="end")["items"], "congestion")
    first.stop()
    page = visit(start("run", *flags))
    expect(nodes_of(page)).to_have_text(["1", "2", "3"])
    card(page, "Incidents").get_by_role("link", name="node 2 port 5 queue 3", exact=True).click()
    expect(card(page, "Congestion episodes")).to_contain_text("3,000")
    card(page, "Flows through this port").get_by_role("link", name="10.0.0.1:3").click()
    expect(card(page, "Path history").locator(".path").first).to_have_text("node 1 › node 2 › node 3")


def test_one_console_shows_two_collectors_and_names_the_one_that_does_not_answer(start, visit, tmp_path):
    roles = {name: Roles(start, tmp_path / name) for name in ("east", "west")}
    config = tmp_path / "both.toml"
    config.write_text(
        '[http]\ntoken = "operator"\nread_token = "reader"\n[detect]\nexpiry = "1h"\n'
        + "".join(
            f'[[collectors]]\nname = "{name}"\ntranslator = "{it.translator_host}:40040"\n'
            f'control = "{it.collector_host}:7471"\nurl = "{it.collector_host}:7470"\n'
            for name, it in roles.items()
        )
    )

    def collector(name):
        own = {"collector.name": name, "http.listen": f"{roles[name].collector_host}:7470"}
        return roles[name].collector("--config", config, *settings(own))

    def get(source, route, token="reader"):
        status, body = fetch(f"{source.url}/api/v1/{route}", token)
        return json.loads(body) if status == 200 else status

    east, west = collector("east"), collector("west")
    for role in roles.values():
        role.translator()
    reporter = roles["east"].reporter("--config", config, "--time-unit", "ns")
    eventually(lambda: reporter.output.count("INFO connected") == 2, "both connections")
    flows = [Flow(src_port=port) for port in range(70)]
    send(reporter.address_of("reports"), *(report(it, [Hop(1), Hop(100 + it.src_port % 2)]) for it in flows))
    send(reporter.address_of("reports"), *(drop_report(flow, 1, 1, 0, 71) for flow in flows))
    eventually(lambda: [it["drops"] for it in get(east, "incidents?scope=all")["items"]] == [70], "the drops")
    shares = [len(get(it, "flows")["items"]) for it in (east, west)]
    assert sum(shares) == 70 and min(shares) > 10
    assert get(east, "flows?collector=west") == get(west, "flows")
    assert (get(east, "flows?collector=north"), get(east, "packets?collector=west")) == (400, 403)

    page = visit(east, "/#token=reader", expected_error="502")
    expect(page.locator(".figure", has_text="Live flows").locator(".value")).to_have_text("70")
    (told,) = [it for it in run_json("incidents", "--config", config) if "id" in it]
    expect(page.locator("tr[data-incident] a.quiet")).to_have_attribute("title", told["summary"])
    page.goto(f"{east.url}/node?node=1")
    assert sum(int(row["Flows"]) for row in download_csv(page, "ports")) == 70
    page.goto(f"{east.url}/flows?sort=source")
    page.get_by_role("link", name="Next").click()
    expect(page.locator("table.flows tbody td:nth-child(2)")).to_have_text(
        [f"10.0.0.1:{it}" for it in range(50, 70)]
    )
    page.goto(f"{east.url}/events?type=drop")
    first = eventually(lambda: row_ids(page, "event"), "events")
    page.get_by_role("link", name="Next").click()
    expect(page.locator("tr[data-event]")).to_have_count(20)
    assert len(set(first + row_ids(page, "event"))) == 70

    page.goto(f"{east.url}/flows")
    west.stop()
    expect(page.get_by_role("alert")).to_contain_text("1 of 2 collectors did not answer: west")
    expect(page.get_by_text(f"{shares[0]} live flows in all")).to_be_visible()
    joined = get(east, "incidents?scope=all")
    assert (joined["is_partial"], joined["unanswered"]) == (True, ["west"])
    collector("west")
    expect(page.get_by_text("70 live flows in all")).to_be_visible()
    expect(page.get_by_role("alert")).to_have_count(0)
