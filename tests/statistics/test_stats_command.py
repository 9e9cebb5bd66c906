"""`hopscope stats`, its routes, the Python client and the console's page, against percentiles worked out here."""

import csv
import io
import json
import math
import random
import re
import sqlite3
from collections import defaultdict
from datetime import timedelta

import pytest
from browser import Tab, launch
from harness import LOCAL, Process, eventually, fetch, nanoseconds, run, run_json, settings
from hopscope import Client, HopscopeError
from packets import START, Flow, Hop, capture_of, drop_report, report, send
from playwright.sync_api import expect

STEP, COUNT = 4 * 10**9, 1800
FORMULA, MARKUP = '=HYPERLINK("x"),;+1', "<img src=x onerror=alert(1)>"
NANOSECONDS = ("--time-unit", "ns")
NAMES = settings({"names.nodes.1": json.dumps(FORMULA), "names.nodes.11": json.dumps(MARKUP)})
PLACES = {
    "port": ("node_id", "egress_port"),
    "queue": ("node_id", "egress_port", "queue_id"),
    "node": ("node_id",),
}


def paths():
    """Two hours between leaves 1 and 2. Spine 11 gets three packets in four, and is slow for ten minutes."""
    chance = random.Random(1)

    def hop(node, port, scale=1):
        latency = int(scale * chance.lognormvariate(8, 0.5))
        return Hop(node, port, latency, chance.randrange(2), latency // 100)

    for at in range(COUNT):
        first, spine = chance.choice([1, 2]), 11 + (at % 4 == 0)
        is_slow = spine == 11 and 1200 <= at < 1350
        yield [hop(first, spine), hop(spine, 3 - first, 100 if is_slow else 1), hop(3 - first, 1)]


PATHS = list(paths())


def capture(path, share=slice(None)):
    chosen = set(range(COUNT)[share])
    # A report from elsewhere keeps the others at their times.
    reports = [
        report(Flow(src_port=at % 50), hops) if at in chosen else drop_report(Flow(), 99, 1, 0, 71)
        for at, hops in enumerate(PATHS)
    ]
    return capture_of(path, reports, STEP)


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    folder = tmp_path_factory.mktemp("stats")
    run("replay", capture(folder / "all.pcap"), "--data-dir", folder / "data", "--quiet", *NANOSECONDS)
    return folder


@pytest.fixture(scope="module")
def appliance(stored):
    run("replay", stored / "all.pcap", "--data-dir", stored / "served", "--quiet", *NANOSECONDS)
    # Its own reporter would add the present to the periods.
    flags = ("--data-dir", stored / "served", "--set", "statistics.enabled=false", *NAMES)
    process = Process(stored / "process", "run", *LOCAL, *flags)
    yield process
    process.kill()


def assert_near(found, values):
    values = sorted(values)
    assert found["max"] == values[-1]
    for name, thousandths in {"p50": 500, "p99": 990, "p999": 999}.items():
        assert found[name] == pytest.approx(values[math.ceil(len(values) * thousandths / 1000) - 1], rel=0.04)


def hops_by(by, indexes=range(COUNT)):
    hops = defaultdict(list)
    for hop in (hop for at in indexes for hop in PATHS[at]):
        hops[(hop.node, hop.port, hop.queue)[: len(PLACES[by])]].append(hop)
    return hops


def assert_rows(rows, by, indexes=range(COUNT)):
    found, exact = {tuple(row[field] for field in PLACES[by]): row for row in rows}, hops_by(by, indexes)
    assert found.keys() == exact.keys()
    for place, hops in exact.items():
        assert found[place]["packets"] == len(hops)
        assert_near(found[place]["hop_latency"], [hop.latency for hop in hops])
        assert_near(found[place]["depth"], [hop.occupancy for hop in hops])


@pytest.mark.parametrize("by", PLACES)
def test_rows_agree_with_exact_percentiles(stored, by):
    rows = run_json("stats", "--by", by, "--from", stored / "all.pcap", *NANOSECONDS)
    assert_rows(rows, by)
    assert [row["hop_latency"]["p99"] for row in rows] == sorted(
        (row["hop_latency"]["p99"] for row in rows), reverse=True
    )


def test_a_data_directory_and_its_backup_answer_for_any_period(stored):
    run("backup", stored / "backup", "--data-dir", stored / "data")
    period = ("--since", "2026-01-05T10:03:20Z", "--until", "2026-01-05T11:30:00Z")
    for folder in ("data", "backup"):
        rows = run_json("stats", "--from", stored / folder, *period)
        assert_rows(rows, "port", range(50, 1350))
        assert nanoseconds(rows[0]["period"]["since"]) == START + 200 * 10**9


def test_pairs_and_uplinks(appliance):
    pairs = run_json("stats", "--by", "pair", "--url", appliance.url)
    assert {(row["src_node_id"], row["dst_node_id"]) for row in pairs} == {(1, 2), (2, 1)}
    for row in pairs:
        own = [sum(hop.latency for hop in hops) for hops in PATHS if hops[0].node == row["src_node_id"]]
        assert row["packets"] == len(own)
        assert_near(row["path_latency"], own)
    (leaf,) = run_json("stats", "--by", "uplinks", "--node", 2, "--url", appliance.url)
    counts = [len(hops_by("port")[2, spine]) for spine in (11, 12)]
    assert [(it["egress_port"], it["next_node_id"], it["packets"]) for it in leaf["uplinks"]] == [
        (11, 11, counts[0]),
        (12, 12, counts[1]),
    ]
    assert leaf["imbalance"] == pytest.approx(2 * counts[0] / sum(counts))


def test_an_objective_and_a_comparison(appliance):
    question = ("--by", "node", "--node", 11, "--until", "2026-01-05T12:00:00Z", "--url", appliance.url)
    (row,) = run_json("stats", *question, "--slo", "50us", "--against", "1h")
    recent = hops_by("node", range(900, COUNT))[11,]
    assert row["slo"]["packet_share"] == pytest.approx(
        sum(hop.latency <= 50_000 for hop in recent) / len(recent), abs=0.002
    )
    assert (row["slo"]["minutes"], row["slo"]["minutes_within"]) == (60, 50)
    assert (row["against"]["packets"], row["against"]["slo"]["minute_share"]) == (675, 1)
    table = run("stats", *question, "--slo", "50us", "--against", "1h")
    assert re.search(r"node 11 \(<img.*83\.33% of 60\n  1h earlier +675 .*100\.00% of 60", table.stdout)
    assert "covers 2026-01-05T11:00:00Z to 2026-01-05T12:00:00Z" in table.stderr


def test_it_says_what_was_not_observed(appliance):
    period = ("--since", "2026-01-05T09:00:00Z", "--until", "2026-01-05T11:00:00Z")
    assert (
        "not observed: 2026-01-05T09:00:00Z to 2026-01-05T10:00:00Z"
        in run("stats", *period, "--url", appliance.url).stderr
    )


def test_a_gap_makes_the_answer_partial_wherever_it_is_asked(start, tmp_path):
    data = tmp_path / "data"
    first = start("run", *LOCAL, "--data-dir", data)
    send(first.address_of("reports"), report(Flow(), PATHS[0]))
    before = eventually(lambda: (it := first.get("/api/v1/stats", since="1h"))["items"] and it, "the counts")
    assert not before["is_partial"]
    first.kill()
    second, other = (start("run", *LOCAL, "--data-dir", it) for it in (data, tmp_path / "other"))
    gaps = eventually(lambda: second.get("/api/v1/gaps")["items"], "the gap")
    (gap,) = (it for it in gaps if it["cause"] == "down")
    sentence = f"The time from {gap['start']} to {gap['end']} was not observed: hopscope was down."

    answer = Client(second.url).stats(since="1h")
    assert answer["is_partial"] and gap in answer["period"]["gaps"] and sentence in answer["period"]["notes"]
    assert second.get("/api/v1/stats/heatmap", since="1h")["period"]["is_partial"]
    assert not second.get("/api/v1/stats", since="2h", until="1h")["is_partial"]
    with launch() as browser:
        tab = Tab(browser, second.url)
        tab.page.goto(f"{second.url}/statistics?since=1h")
        expect(tab.page.get_by_role("main")).to_contain_text("was not observed: hopscope was down")
        tab.close()

    def assert_partial(*source):
        said = run("stats", "--since", "1h", "--json", *source)
        assert sentence in said.stderr
        assert {json.loads(line)["is_partial"] for line in said.stdout.splitlines()} == {True}

    config = tmp_path / "collectors.toml"
    config.write_text(
        "".join(
            f'[[collectors]]\nname = "c{number}"\ntranslator = "127.0.0.1:{number + 1}"\n'
            f'control = "127.0.0.1:{number + 3}"\nurl = "{it.url}"\n'
            for number, it in enumerate([other, second])
        )
    )
    assert_partial("--url", second.url)
    assert_partial("--config", config)
    second.stop()
    assert_partial("--from", data)


def test_csv_holds_no_formula(appliance):
    text = run("stats", "--by", "node", "--csv", "--url", appliance.url).stdout
    rows = {row["node_id"]: row for row in csv.DictReader(io.StringIO(text))}
    assert rows["1"]["name"] == "'=HYPERLINK(\"x\"),;'+1"
    assert int(rows["1"]["hop_latency_max"]) == max(hop.latency for hop in hops_by("node")[1,])
    assert len(run("stats", "--by", "uplinks", "--csv", "--url", appliance.url).stdout.splitlines()) == 5


@pytest.mark.parametrize(
    "given",
    [
        {"src_ip": "10.0.0.1"},
        {"by": "pair", "egress_port": 1},
        {"by": "uplinks", "queue_id": 0},
        {"by": "flow"},
        {"slo": "50"},
        {"against": "1s"},
        {"since": "1h", "until": "2h"},
    ],
)
def test_what_cannot_be_honoured_is_refused_by_name(appliance, given):
    flags = [word for name, value in given.items() for word in (f"--{name.replace('_', '-')}", value)]
    assert flags[-2] in run("stats", *flags, "--url", appliance.url, status=2).stderr
    with pytest.raises(HopscopeError, match=f"^{list(given)[-1]}: "):
        Client(appliance.url).stats(**given)


def test_the_command_the_route_and_python_agree(appliance):
    answer = appliance.get(
        "/api/v1/stats", by="queue", node=11, slo="50us", against="1h", until="2026-01-05T12:00:00Z"
    )
    asked = {"node": 11, "slo": timedelta(microseconds=50), "against": "1h", "until": "2026-01-05T12:00:00Z"}
    assert Client(appliance.url).stats("queue", **asked) == answer
    flags = ("--by", "queue", "--node", 11, "--slo", "50us", "--against", "1h", "--until", asked["until"])
    lines = run_json("stats", *flags, "--url", appliance.url)
    assert len(lines) == 4
    assert [
        {name: line[name] for name in item} for line, item in zip(lines, answer["items"], strict=True)
    ] == answer["items"]


def test_several_collectors_merge_histograms(start, tmp_path):
    config = tmp_path / "collectors.toml"
    for number, share in enumerate([slice(0, 1250), slice(1250, None)]):
        data = tmp_path / f"data-{number}"
        run("replay", capture(tmp_path / "part.pcap", share), "--data-dir", data, "--quiet", *NANOSECONDS)
        last = start("run", *LOCAL, "--data-dir", data)
        with config.open("a") as file:
            file.write(f'[[collectors]]\nname = "c{number}"\ntranslator = "127.0.0.1:{number + 1}"\n')
            file.write(f'control = "127.0.0.1:{number + 3}"\nurl = "{last.url}"\n')
    question = (
        "stats",
        "--by",
        "node",
        "--slo",
        "50us",
        "--until",
        "2026-01-05T12:00:00Z",
        "--config",
        config,
    )
    rows = {row["node_id"]: row for row in run_json(*question)}
    assert rows.pop(99)["drops"] == COUNT
    assert_rows(rows.values(), "node")
    assert (rows[11]["slo"]["minutes"], rows[11]["slo"]["minutes_within"]) == (120, 110)
    last.stop()
    assert "1 of 2 collectors gave none" in run(*question, status=1).stderr


def test_a_damaged_file_is_repaired_and_reported(stored, start, tmp_path):
    run("replay", stored / "all.pcap", "--data-dir", tmp_path / "data", "--quiet", *NANOSECONDS)
    path = tmp_path / "data/stats.sqlite"
    assert path.stat().st_mode & 0o077 == 0
    with path.open("r+b") as file:
        file.write(bytes(100))
    appliance = start("run", *LOCAL, "--data-dir", tmp_path / "data")
    assert_rows(appliance.get("/api/v1/stats", until="2026-01-05T12:00:00Z")["items"], "port")
    assert "stats.sqlite was damaged" in fetch(f"{appliance.url}/healthz")[1]
    assert appliance.stop()["stats_store"]["repairs"] == 1
    assert sqlite3.connect(path).execute("PRAGMA integrity_check").fetchall() == [("ok",)]


def test_the_console_draws_heat_maps(appliance, start):
    idle = start("run", *LOCAL)
    with launch() as browser:
        tab = Tab(browser, appliance.url)
        page = tab.page
        page.goto(f"{appliance.url}/node?node=11")
        page.get_by_role("main").get_by_role("link", name="Statistics").click()
        places = page.get_by_role("group", name="Places")
        expect(places.get_by_role("link")).to_have_count(2)
        expect(page.get_by_role("region", name="Percentiles").get_by_role("row")).to_have_count(3)
        # The slow ten minutes begin two thirds of the way along.
        frame = places.locator("rect.frame").bounding_box()
        for along, unit in [(0.2, r"\d\d?(\.\d+)? µs"), (0.705, r"\d{3} µs|[\d.]+ ms")]:
            page.mouse.move(frame["x"] + along * frame["width"], frame["y"] + 5)
            expect(page.get_by_role("tooltip")).to_contain_text(
                re.compile(f"{re.escape(MARKUP)}.*percentile({unit})")
            )
        page.mouse.click(frame["x"] + 0.705 * frame["width"], frame["y"] + 5)
        expect(page).to_have_url(re.compile("since=2026-01-05T11%3A19"))
        places.get_by_role("link").first.click()
        expect(places.get_by_role("link")).to_have_count(1)
        expect(page.get_by_role("group", name="Distribution").locator("path[d^=M]").first).to_be_attached()
        page.goto(f"{appliance.url}/statistics?by=uplinks")
        expect(page.get_by_role("region", name="Uplinks").get_by_role("row")).to_have_count(5)
        tab.close()

        tab = Tab(browser, idle.url)
        tab.page.goto(f"{idle.url}/statistics")
        expect(tab.page.get_by_role("main")).to_contain_text("See whether reports are arriving")
        tab.close()
