"""The committed dashboards and alert rules, against Grafana's schema and an InfluxDB that the demo filled."""

import json
import re
import shutil
import subprocess
import sys
import time
import uuid
from dataclasses import replace

import pytest
import yaml
from grafana import (
    BOARDS,
    FOLDER,
    QUEUE_TAGS,
    RULES,
    SECOND,
    View,
    check_panels,
    defaults,
    losses_of_absent_stages,
    options_of,
    panel_titled,
    total_of,
    usual_panels,
    values_under,
)
from harness import (
    LOCAL,
    PATIENCE,
    ROOT,
    Influx,
    Process,
    eventually,
    missing,
    replay,
    require_program,
    require_variable,
    settings,
)
from packets import Flow, Hop, capture_of, drop_report, frame, report, send
from scapy.layers.inet import IP
from scapy.layers.l2 import Ether
from spray import Fabric, capture, stacks
from test_collectors import Cluster
from test_packets import WATCH, rocev2
from test_roce_counts import troubled
from xdp_link import start_baseline, xdp_link

each_board = pytest.mark.parametrize("name", BOARDS)
# The demo has no XDP baseline and no RoCEv2, and watches no flow.
each_board_of_the_demo = pytest.mark.parametrize(
    "name", [name for name in BOARDS if name not in ("baseline", "packets", "roce")]
)


def event_annotations(name):
    """The last annotation of each board is that of gaps, and the demo has none."""
    return BOARDS[name]["annotations"]["list"][:-1]


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    """The demo's database, once each kind of incident and a round of refreshes are in it."""
    influx = Influx(require_variable("HOPSCOPE_TEST_INFLUX"), f"test_{uuid.uuid4().hex}")
    process = Process(
        tmp_path_factory.mktemp("demo") / "process", "demo", "--http", "127.0.0.1:0", *influx.flags
    )
    try:
        for query in (
            "SELECT id FROM flow_path WHERE reason = 'change' LIMIT 1",
            'SELECT id FROM "drop" WHERE drop_code = 71 LIMIT 1',
            "SELECT balanced FROM ledger LIMIT 1 OFFSET 22",
        ):
            eventually(lambda query=query: time.sleep(0.5) or influx.rows(query), query)
        process.stop()
    finally:
        process.kill()
    (last,) = influx.rows("SELECT last(balanced) FROM ledger")
    return View(influx, last["time"])


@pytest.fixture(scope="module")
def selection(demo):
    """The queue that overflowed, and a flow that it dropped."""
    (drop,) = demo.influx.rows('SELECT * FROM "drop" WHERE drop_code = 71 LIMIT 1')
    place = {variable: [drop[tag]] for variable, tag in QUEUE_TAGS.items()}
    return place | {"flow": drop["flow"], "reason": [drop["drop_reason"]], "collector": drop["collector"]}


@pytest.fixture(scope="module")
def rerouted(demo):
    """A flow that a failed cable dropped and then moved, for what the first selection need not have."""
    moved = {row["flow"] for row in demo.influx.rows("SELECT flow FROM flow_path WHERE reason = 'change'")}
    drops = demo.influx.rows('SELECT * FROM "drop" WHERE drop_code = 29')
    drop = next(drop for drop in drops if drop["flow"] in moved)
    return {"node": [drop["node_id"]], "flow": drop["flow"]}


def test_the_committed_files_are_what_the_generator_writes(tmp_path):
    subprocess.run([sys.executable, "-m", "dashboards.generator", tmp_path], cwd=ROOT, check=True)

    def files(folder):
        paths = [*folder.glob("json/*"), *folder.glob("provisioning/alerting/*")]
        return {str(path.relative_to(folder)): path.read_text() for path in paths}

    written, committed = files(tmp_path), files(FOLDER)
    stale = [name for name in written | committed if written.get(name) != committed.get(name)]
    assert written and not stale, "run `make dashboards`"


def test_everything_names_the_provisioned_data_source():
    (uid,) = re.findall(r"uid: (\S+)", (FOLDER / "provisioning/datasources/hopscope.yml").read_text())
    assert {source["uid"] for source in values_under(BOARDS, "datasource")} == {uid}
    assert set(values_under(RULES, "datasourceUid")) == {uid, "__expr__"}
    outside_queries = [{**rule, "data": None} for rule in RULES.values()]
    assert "$" not in json.dumps(outside_queries), "Grafana may take that for an environment variable"


def test_every_query_of_points_has_a_lower_bound_in_time():
    queries = [query for query in values_under([BOARDS, RULES], "query") if query.startswith("SELECT")]
    assert len(queries) > 75
    for query in queries:
        assert len(re.findall(r"WHERE (?:\$timeFilter|time >= )", query)) == query.count("SELECT "), query


@each_board
def test_the_series_of_a_chart_take_the_palettes_colours_in_turn(name):
    """The other palette goes by a hash of the name, and gives `highest` and `lowest` one colour."""
    charts = [panel for panel in BOARDS[name]["panels"] if panel["type"] == "timeseries"]
    assert {chart["fieldConfig"]["defaults"]["color"]["mode"] for chart in charts} == {"palette-classic"}


def test_the_data_source_logs_in_to_an_influxdb_that_insists():
    def status(**login):
        """Grafana expands the variables, and sends a user with its password as HTTP Basic."""
        variables = {"URL": require_variable("HOPSCOPE_TEST_INFLUX_TLS"), "DATABASE": "hopscope"} | login
        (source,) = yaml.safe_load((FOLDER / "provisioning/datasources/hopscope.yml").read_text())[
            "datasources"
        ]

        def expand(text):
            return re.sub(r"\$HOPSCOPE_INFLUX_(\w+)", lambda name: variables.get(name[1], ""), text)

        command = [require_program("curl"), "--silent", "--noproxy", "*", "--output", "/dev/null"]
        command += ["--write-out", "%{http_code}", "--cacert", require_variable("HOPSCOPE_TEST_CA")]
        if user := expand(source.get("user", "")):
            command += ["--user", f"{user}:{expand(source['secureJsonData']['password'])}"]
        command += ["--data", "q=SHOW+DATABASES", f"{expand(source['url'])}/query"]
        return subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE, check=True).stdout

    assert status(USERNAME="tester", PASSWORD=require_variable("HOPSCOPE_TEST_PASSWORD")) == "200"
    assert status(USERNAME="tester", PASSWORD="wrong") == status() == "401"


@each_board
def test_links_keep_the_period_and_set_variables_that_exist(name):
    def variables(board):
        return {variable["name"] for variable in board["templating"].get("list", [])}

    (menu,) = BOARDS[name]["links"]
    assert menu["keepTime"] and all(menu["tags"] == board["tags"] for board in BOARDS.values())
    for url in values_under(BOARDS[name], "url"):
        uid, parameters = re.fullmatch(r"/d/([\w-]+)\?\$\{__url_time_range\}(.*)", url).groups()
        (target,) = (board for board in BOARDS.values() if board["uid"] == uid)
        kept = set(re.findall(r"\$\{(\w+):queryparam\}", parameters))
        assert kept <= variables(BOARDS[name])
        assert kept | set(re.findall(r"&var-(\w+)=", parameters)) <= variables(target), url


@each_board_of_the_demo
def test_panels_have_data_and_the_columns_that_they_rely_on(demo, name):
    check_panels(demo, name)


def test_a_standing_queue_is_shown_with_its_flows_hosts_and_reports(influx, tmp_path):
    flows = [Flow(src_port=at % 2 * at) for at in range(300)]
    payloads = [*(report(flow, [Hop(1, occupancy=2000)]) for flow in flows), report(Flow(), [Hop(1)])]
    replay(capture_of(tmp_path / "full.pcap", payloads, step=SECOND // 20), "--shift-to-now", *influx.flags)
    panels = [it for it in BOARDS["queues"]["panels"] if it["title"] in ("Congestion", "Standing queues")]
    assert len(panels) == 2
    check_panels(View(influx, time.time_ns() + SECOND), "queues", panels=panels)


def test_a_set_is_shown_with_its_shares_and_its_dead_link(influx, tmp_path):
    packets = Fabric(leaves=3, spines=4, flows=12, reports=4000, seconds=8, outages=[(1, 0, 4, 99)]).packets()
    replay(capture(tmp_path / "spray.pcap", stacks(packets)), "--shift-to-now", *influx.flags)
    view, titles = View(influx, time.time_ns() + SECOND), ("Latest paths", "Path sets", "Dead links")
    check_panels(view, "paths", panels=[panel_titled("paths", title) for title in titles])
    (flow,) = influx.rows("SELECT last(path_set) FROM flow_path")
    rows = view.panel(panel_titled("paths", "Path sets"), {"node": None, "set": flow["last"]}).rows
    first = [row["share"] for row in rows if row["time"] == rows[-1]["time"]]
    assert {row["path_set"] for row in rows} == {flow["last"]} and sum(first) == pytest.approx(1, abs=0.001)


def test_the_panels_of_watched_flows_have_data_with_either_kind_of_clock(influx, tmp_path):
    capture = capture_of(tmp_path / "flow.pcap", [rocev2(at, 1000 * at, 1000 * at + 5000) for at in range(9)])
    for is_shared in ("true", "false"):
        asked = settings({"watch.influx": "true", "reporter.shared_clock": is_shared})
        replay(capture, "--shift-to-now", *WATCH, *asked, *influx.flags)
    check_panels(View(influx, time.time_ns() + SECOND), "packets")


def test_the_panels_of_rocev2_have_data(influx, tmp_path):
    replay(troubled(tmp_path), "--shift-to-now", *influx.flags)
    check_panels(View(influx, time.time_ns() + SECOND), "roce")
    (row,) = influx.rows("SELECT sum(ecn_marked) AS marked, sum(cnps) AS cnps FROM roce WHERE qp = 45")
    assert (row["marked"], row["cnps"]) == (120, 40)


@each_board_of_the_demo
def test_annotations_have_their_title_text_and_tags(demo, name):
    for annotation in event_annotations(name):
        target = annotation["target"]
        result = demo.ask(target["query"], defaults(demo, BOARDS[name]))
        (measurement,) = re.findall(r'FROM "(\w+)"', target["query"])
        wanted = {target[role] for role in ("titleColumn", "textColumn", "tagsColumn")}
        assert wanted == {f"{measurement}.{field}" for field in result.fields}, annotation["name"]
        assert all(isinstance(row[field], str) for row in result.rows for field in result.fields)


def test_every_board_marks_the_gaps_that_overlap_its_period(start, influx):
    appliance = start("run", *LOCAL, *influx.flags)
    appliance.wait_for("serving")
    send(appliance.address_of("reports"), *(report(Flow(), [Hop(1)], sequence=at) for at in (1, 2, 10)))
    (point,) = eventually(lambda: influx.rows("SELECT * FROM gap"), "the gap")
    end = point["end_ms"] * 10**6
    for name, board in BOARDS.items():
        target = board["annotations"]["list"][-1]["target"]

        def shown(now_ns, seconds, query=target["query"]):
            return View(influx, now_ns).ask(query, seconds=seconds).rows

        assert shown(end + 2 * SECOND, 1) == shown(point["time"] - SECOND, 300) == []
        # As if it had gone on for a week, and for so long that InfluxDB should not search back to its start.
        for days, count in ((7, 1), (40, 0)):
            lasting = target["query"].replace("end_ms >=", f"end_ms + {days * 86_400_000} >=")
            assert len(shown(end + (days * 86_400 + 1) * SECOND, 1, lasting)) == count * (name != "baseline")
        # A period that begins after the gap does.
        marks = shown(end + SECOND, 1)
        roles = [
            target[f"{role}Column"].removeprefix("gap.") for role in ("title", "text", "tags", "timeEnd")
        ]
        expected = ["reporter", "reporter: reports lost upstream (7)", "hopscope", point["end_ms"]]
        assert [[mark[role] for role in roles] for mark in marks] == [expected] * (name != "baseline")


@each_board_of_the_demo
def test_a_selection_has_data_and_only_its_own(demo, selection, rerouted, name):
    for variable in BOARDS[name]["templating"].get("list", []):
        if variable["type"] == "query":
            options = options_of(demo, variable, selection)
            chosen = selection[variable["name"]]
            assert (chosen[0] if variable["multi"] else chosen) in options
    for query in values_under([usual_panels(name), event_annotations(name)], "query"):
        values = selection | rerouted if "reason = 'change'" in query else selection
        rows = demo.ask(query, values, interval="10s").rows
        assert rows, query
        for variable, column in (QUEUE_TAGS | {"flow": "flow", "reason": "drop_reason"}).items():
            if f"${{{variable}:" in query and column in rows[0]:
                chosen = values[variable]
                assert {row[column] for row in rows} == ({chosen} if variable == "flow" else set(chosen)), (
                    query
                )


def test_several_switches_can_be_chosen(demo):
    values = defaults(demo, BOARDS["queues"]) | {"node": ["101", "304"]}
    rows = demo.panel(panel_titled("queues", "Deepest queues"), values).rows
    assert {row["node_id"] for row in rows} == {"101", "304"}


def test_the_flow_box_finds_whole_words_and_its_text_stays_text(demo, selection):
    def found(text):
        rows = demo.panel(panel_titled("paths", "Latest paths"), {"node": None, "flow": text}).rows
        return {row["flow"] for row in rows}

    flow = selection["flow"]
    address = re.search(r"[\d.]+", flow)[0]
    assert flow in found(address) and all(f" {address}:" in other for other in found(address))
    assert found(flow) == {flow} and not found(flow[:-1])
    for text in (".*", "10.1.0.0/16", "[2001:db8::1]:80", "it's", '"', "(", "10\\", "\\/", "tcp|udp"):
        assert not found(text), text


def test_the_counters_of_loss_exist(demo):
    """A misspelt one would count as zero."""
    counters = set(re.findall(r"difference\((\w+)::", RULES["lost-telemetry"]["data"][0]["model"]["query"]))
    assert counters and counters - losses_of_absent_stages().keys() <= {
        row["fieldKey"] for row in demo.influx.rows("SHOW FIELD KEYS FROM ledger")
    }


def test_congestion_alerts_name_the_queues_and_then_resolve(demo):
    def queue(event):
        return {tag: event[tag] for tag in QUEUE_TAGS.values()}

    events = demo.influx.rows(f"SELECT * FROM congestion WHERE time <= {demo.now_ns}")
    firing = demo.firing(RULES["congestion"])
    assert len(firing) >= 2 and {str(queue(labels)) for labels in firing} == {str(queue(e)) for e in events}
    assert not replace(demo, now_ns=demo.now_ns + 600 * SECOND).firing(RULES["congestion"])


def test_every_switch_is_silent_only_after_the_demo_has_stopped(demo):
    rule = RULES["silent-switch"]
    # Whichever part of its last interval has passed.
    for seconds in range(0, 21, 5):
        assert not replace(demo, now_ns=demo.now_ns + seconds * SECOND).firing(rule)
    assert len(replace(demo, now_ns=demo.now_ns + 90 * SECOND).firing(rule)) == 20


def test_lost_telemetry_fires_for_a_rejected_report_and_not_for_the_demo(demo, start, influx):
    rule = RULES["lost-telemetry"]
    assert demo.ask(rule["data"][0]["model"]["query"]).rows and not demo.firing(rule)

    appliance = start("run", "--listen", "127.0.0.1:0", "--http", "127.0.0.1:0", *influx.flags)
    eventually(lambda: influx.rows("SELECT rejected FROM ledger"), "the first ledger")
    send(appliance.address_of("reports"), b"no report")
    firing = eventually(lambda: View(influx, time.time_ns()).firing(rule), "the alert")
    assert firing == [{"collector": "hopscope", "stage": "reporter"}]


# 40 flows that each begin and are dropped, and one report that is rejected.
FLOWS = [Flow(src_port=port) for port in range(40)]
PAYLOADS = [
    *(report(flow, [Hop(1), Hop(2)]) for flow in FLOWS),
    *(drop_report(flow, 2, 1, 0, 80) for flow in FLOWS),
    b"no report",
]


def view_after(influx, collectors, deliver):
    """Once every collector has written its ledger before the payloads, and after them."""

    def have_received(count):
        rows = influx.rows("SELECT last(reports_received) FROM ledger GROUP BY collector")
        return [row["last"] for row in rows] == [count] * collectors

    def events_are_counted():
        rows = influx.rows("SELECT last(value) FROM ledger_tally WHERE label = 'drop' GROUP BY collector")
        points = influx.rows('SELECT count(id) FROM "drop" GROUP BY collector')
        return len(rows) == collectors and [row["last"] for row in rows] == [row["count"] for row in points]

    eventually(lambda: have_received(0), "the first ledgers")
    deliver(PAYLOADS)
    eventually(lambda: have_received(len(PAYLOADS)), "the reports")
    eventually(lambda: total_of(View(influx, time.time_ns()), "overview", "Drops") == len(FLOWS), "the drops")
    eventually(events_are_counted, "the events")
    return View(influx, time.time_ns())


def test_the_baseline_is_shown_beside_the_pipeline_and_counted_nowhere_else(start, influx):
    def as_a_host_accepts(payload):
        packet = Ether(frame(payload))
        packet.dst, packet[IP].chksum = "ff:ff:ff:ff:ff:ff", None
        return bytes(packet)

    with xdp_link(influx.url) as link:
        start("run", "--http", "127.0.0.1:0", *influx.flags).wait_for("serving")
        start_baseline(start, *influx.flags, "--set", "baseline.pass_reports=true")
        view = view_after(influx, 2, lambda payloads: link.send(*map(as_a_host_accepts, payloads)))

    check_panels(view, "baseline")
    for side in ("DTA", "XDP"):
        totals = [
            total_of(view, "baseline", f"{side}: {what}") for what in ("path events", "drops", "losses")
        ]
        assert totals == [40, 40, 1], side
    overview = [total_of(view, "overview", title) for title in ("Drops", "Live flows", "Telemetry lost")]
    assert overview == [40, 40, 1]
    assert defaults(view, BOARDS["pipeline"]) == {"collector": "hopscope"}
    counters = re.findall(
        r"difference\((\w+)\)", panel_titled("baseline", "XDP: losses")["targets"][0]["query"]
    )
    assert set(counters) <= {row["fieldKey"] for row in influx.rows("SHOW FIELD KEYS FROM ledger")}


def test_collectors_that_share_a_reporter_each_show_its_counts_and_their_own_share(start, influx, tmp_path):
    names = ["east", "west"]
    address = Cluster(start, tmp_path, names, *influx.flags).reporter(names).address_of("reports")
    view = view_after(influx, 2, lambda payloads: send(address, *payloads))

    def by_collector(title):
        result = view.panel(panel_titled("overview", title), {})
        return {row["collector"]: row[field] for row in result.rows for field in result.fields}

    flows = by_collector("Live flows")
    assert sum(flows.values()) == 40 and min(flows.values()) > 0
    assert by_collector("Telemetry lost") == {"east": 1, "west": 1}
    assert by_collector("Reports a second").keys() == set(names)
    assert [total_of(view, "pipeline", "Losses", collector=name) for name in names] == [1, 1]
    assert total_of(view, "baseline", "DTA: path events") == 40


def test_the_dashboards_pass_grafanas_schema_and_faulty_ones_do_not(tmp_path):
    tools = ROOT / ".tools/grafana-schema/node_modules"
    if not tools.exists():
        missing("Grafana's schema is not installed (dashboards/schema/install.sh)")
    version = json.loads((tools / "@grafana/schema/package.json").read_text())["version"]
    assert f"grafana/grafana:{version}}}" in (ROOT / "docker-compose.yml").read_text()

    texts = {name: json.dumps(board, indent=2) for name, board in BOARDS.items()}
    faults = {
        "misspelt_key": ('"graphTooltip"', '"graphTooltips"'),
        "misspelt_option": ('"spanNulls"', '"spanNull"'),
        "misspelt_override": ('"custom.width"', '"custom.widht"'),
        "wrong_type": ('"h": 9', '"h": "9"'),
        "wrong_choice": ('"stepAfter"', '"stairs"'),
        "invented_panel": ('"timeseries"', '"timeserious"'),
    }
    texts |= {fault: texts["queues"].replace(*change, 1) for fault, change in faults.items()}
    for name, text in texts.items():
        source = f'import type {{ Dashboard }} from "./strict";\nexport const board: Dashboard = {text};\n'
        (tmp_path / f"{name}.ts").write_text(source)
    shutil.copy(FOLDER / "schema/strict.ts", tmp_path)
    (tmp_path / "node_modules").symlink_to(tools)
    command = [require_program("node"), tools / "typescript/bin/tsc", "--strict", "--noEmit"]
    command += ["--module", "preserve", "--lib", "es2022", *(f"{name}.ts" for name in texts)]
    output = subprocess.run(
        command, cwd=tmp_path, capture_output=True, text=True, timeout=3 * PATIENCE, check=False
    ).stdout
    assert set(re.findall(r"^(\S+)\.ts\(", output, re.MULTILINE)) == set(faults), output[:4000]
