"""The web console in a real browser, and the routes that it reads."""

import json
import re
import socket
import struct
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlencode

import pytest
from browser import card, download_csv, parameters_of, row_ids, title
from harness import LOCAL, Process, eventually, fetch, run, settings
from packets import Flow, Hop, capture_of, drop_report, report, send
from playwright.sync_api import expect
from receivers import Webhook
from spray import Fabric, capture, stacks
from telemetry import hop, int_1_0, report_1_0, shim_1_0, udp_frame
from vendors import flow_sample, node_of, packet_of, sflow

MARKUP = '<img src=x onerror="document.title=1"><b>&amp;'
ANY_PORT = "127.0.0.1:0"


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    names = settings({"names.nodes.301": MARKUP, "names.ports.301:1": MARKUP})
    process = Process(tmp_path_factory.mktemp("console") / "demo", "demo", "--http", ANY_PORT, *names)
    try:
        eventually(
            lambda: process.get("/api/v1/events", type="congestion", reason="end")["items"], "congestion"
        )
        yield process
    finally:
        process.kill()


@pytest.fixture
def idle(start):
    return start("run", "--http", ANY_PORT, "--listen", ANY_PORT)


def event_ids(page):
    return row_ids(page, "event")


def send_fabric(appliance, duration):
    host, port = appliance.address_of("reports")
    run("fabric", "--send", f"{host}:{port}", "--duration", duration)


def test_from_congestion_to_its_queue_to_a_flow(demo, visit):
    page = visit(demo, "/events?type=congestion&reason=end")
    page.locator("table.events tbody tr").last.get_by_role("link").first.click()

    expect(page).to_have_url(re.compile(r"/queue\?"))
    queue = parameters_of(page)
    episode_id = queue.pop("episode")
    events = demo.get("/api/v1/events", type="congestion", **queue)["items"]
    (event,) = [event for event in events if event["id"] == episode_id]
    expect(title(page)).to_contain_text(f"port {event['egress_port']} (to ")
    expect(card(page, "Queue depth over time").locator("path.line").last).to_have_attribute(
        "d", re.compile("V")
    )
    episode = card(page, "Episode at")
    expect(episode).to_contain_text(f"peak {event['peak']:,}")
    expect(episode.locator("tbody tr")).to_have_count(
        min(10, len(event.get("culprits", []) + event.get("culprit_groups", [])))
    )
    expect(episode).to_contain_text(f"{event['evidence']['reports']:,} report")
    expect(episode.get_by_role("list").get_by_role("link")).to_have_count(len(event["flows"]))
    episode.get_by_role("list").get_by_role("link").first.click()

    flow = event["flows"][0]
    expect(title(page)).to_contain_text(f"{flow['src_ip']}:{flow['src_port']} → {flow['dst_ip']}")
    hops = card(page, "Latency by hop now").get_by_role("row")
    expect(hops.nth(1)).to_contain_text(re.compile(r"edge-\d.*\d [nµm]s"))
    expect(card(page, "Latency by hop over time").locator("path.line").first).to_be_attached()
    expect(card(page, "Path history")).to_contain_text("First seen")
    expect(card(page, "Incidents")).to_contain_text("Congestion")
    expect(card(page, "On the map").locator(".node.on-path").first).to_be_visible()

    page.go_back()
    expect(episode).to_contain_text(f"peak {event['peak']:,}")
    page.go_back()
    expect(title(page)).to_have_text("Events")
    page.go_forward()
    expect(episode).to_be_visible()


def test_the_map_has_the_fabrics_tiers_and_leads_to_queues(demo, visit):
    page = visit(demo)
    expect(page.locator(".map .node")).to_have_count(20)
    heights = page.locator(".map .node").evaluate_all(
        "nodes => nodes.map(node => [node.getAttribute('href').split('=')[1][0], node.getBBox().y])"
    )
    tiers = sorted({tuple(pair) for pair in heights}, key=lambda pair: pair[1])
    assert [tier for tier, _ in tiers] == ["3", "2", "1"]

    box = page.get_by_label("edge-1 port 1 (to host-1)").evaluate(
        "link => link.getBoundingClientRect().toJSON()"
    )
    middle = (box["x"] + box["width"] / 2, box["y"] + box["height"] / 2)
    page.mouse.move(*middle)
    expect(page.get_by_role("tooltip")).to_contain_text(re.compile("to host-1.*Depth now"))
    page.mouse.click(*middle)
    expect(title(page)).to_have_text("edge-1 port 1 (to host-1)")


def test_a_search_has_a_url_that_shows_the_same_elsewhere(demo, visit):
    page = visit(demo, "/flows")
    page.get_by_label("Source", exact=True).fill("10.2.0.0/16")
    page.get_by_label("Node").fill("agg-3")
    page.keyboard.press("Enter")
    expect(page).to_have_url(re.compile("node="))
    assert parameters_of(page) == {"src_ip": "10.2.0.0/16", "node": "203"}

    other = visit(demo, page.url)
    expect(other.get_by_label("Source", exact=True)).to_have_value("10.2.0.0/16")
    rows = other.locator("table.flows tbody tr")
    expect(rows.first).to_be_visible()
    assert all(re.match(r"\w{3}10\.2\..*agg-3", text) for text in rows.all_text_contents())

    page.go_back()
    expect(page.get_by_label("Source", exact=True)).to_have_value("")


def test_the_feed_moves_until_paused_and_a_pause_can_be_shared_and_paged(demo, visit):
    page = visit(demo, "/events?type=all")
    first = eventually(lambda: event_ids(page), "events")
    eventually(lambda: not set(event_ids(page)) & set(first), "newer events to replace the first")
    assert len(event_ids(page)) == 50
    page.get_by_role("link", name="Next").click()
    page.get_by_role("button", name="Resume").click()
    expect(page.get_by_role("button", name="Pause")).to_be_visible()

    page.get_by_role("button", name="Pause").press("Enter")
    expect(page.get_by_role("button", name="Resume")).to_be_focused()
    paused = event_ids(page)
    other = visit(demo, page.url)
    assert eventually(lambda: event_ids(other), "the shared page") == paused == event_ids(page)

    cursor, reasons = parameters_of(page)["cursor"], "new,change,expired,start,end,dropped"
    journal = demo.get("/api/v1/events", cursor=cursor, reason=reasons, limit=100)["items"]
    page.get_by_role("link", name="Next").click()
    eventually(lambda: event_ids(page) not in ([], paused), "the older page")
    assert paused + event_ids(page) == [event["id"] for event in journal]


def test_a_bad_filter_is_explained_beside_its_field(demo, visit):
    page = visit(demo, "/events?src_ip=<b>nonsense", expected_error="400")
    field = page.get_by_label("Source", exact=True)
    expect(field).to_have_value("<b>nonsense")
    expect(field).to_have_accessible_description(re.compile("`<b>nonsense`"))
    page.goto(f"{demo.url}/packets")
    page.get_by_label("Source port").fill("70000")
    page.keyboard.press("Enter")
    expect(page.get_by_label("Source port")).to_have_accessible_description(re.compile("70000"))
    expect(page.get_by_label("Source port")).to_have_value("70000")


def test_markup_in_a_name_stays_text(demo, visit):
    page = visit(demo)
    page.get_by_label(MARKUP, exact=True).hover()
    expect(page.get_by_role("tooltip")).to_contain_text(MARKUP)
    page.get_by_label(MARKUP, exact=True).click()
    expect(title(page)).to_have_text(MARKUP)
    card(page, "Ports and queues").get_by_role("link", name=f"port 1 ({MARKUP})").click()
    expect(title(page)).to_have_text(f"{MARKUP} port 1 ({MARKUP})")
    expect(page.locator("main img, main b, #tooltip img")).to_have_count(0)


@pytest.mark.parametrize("key", ["names.nodes.spine", "names.ports.101", "names.ports.101:x"])
def test_a_bad_key_among_the_names_is_refused(key):
    assert key in run("demo", "--http", ANY_PORT, "--set", f"{key}=name", status=2).stderr


def test_empty_pages_lead_to_why_nothing_arrives(idle, visit):
    page = visit(idle)
    for view in ["/events", "/flows", "/queue?node=1&egress_port=1", "/node?node=1", "/"]:
        page.goto(idle.url + view)
        page.get_by_role("link", name="See whether reports are arriving").first.click()
        expect(card(page, "Diagnosis")).to_contain_text("No reports have arrived")
    expect(card(page, "Diagnosis")).to_contain_text("UDP {}:{}".format(*idle.address_of("reports")))


def test_the_pipeline_page_follows_garbage_then_reports_then_silence_then_the_end(idle, visit):
    page = visit(idle, "/pipeline", expected_error="ERR_CONNECTION|ERR_EMPTY_RESPONSE|503")
    diagnosis = card(page, "Diagnosis")
    send(idle.address_of("reports"), *[b"\xff" * 80] * 5)
    expect(diagnosis).to_contain_text("Every report is being rejected")
    expect(diagnosis).to_contain_text("5 as unknown_version (the report's version is not")

    send_fabric(idle, "200ms")
    expect(diagnosis).to_contain_text(re.compile(r"Reports stopped \d+ s ago"))
    expect(diagnosis).not_to_contain_text("Every report")

    idle.stop()
    expect(page.get_by_role("alert")).to_contain_text("The connection to the appliance is lost")


def test_a_collector_alone_says_whom_it_lacks(start, visit):
    own = settings({"control.listen": ANY_PORT, "collector.roce_address": "127.0.77.1"})
    diagnosis = card(visit(start("collector", "--http", ANY_PORT, *own), "/pipeline"), "Diagnosis")
    expect(diagnosis).to_contain_text("No translator is connected")
    expect(diagnosis).to_contain_text("No reporter is connected")


def test_a_failing_sink_is_named(start, visit):
    # Bound but not listening, so that connections are refused.
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        appliance = start(
            "demo", "--http", ANY_PORT, "--influx", "http://{}:{}".format(*closed.getsockname())
        )
        expect(card(visit(appliance, "/pipeline"), "Diagnosis")).to_contain_text("The influx sink is failing")


class RefusingInflux(BaseHTTPRequestHandler):
    def do_POST(self):
        self.rfile.read(int(self.headers.get("content-length", 0)))
        refusal = 400, b'{"error":"partial write: points beyond retention policy dropped=1"}'
        status, body = refusal if "write" in self.path else (200, b'{"results":[{"statement_id":0}]}')
        self.send_response(status)
        self.send_header("content-length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)


def test_a_sink_that_refuses_events_is_not_called_healthy(start, visit):
    with ThreadingHTTPServer(("127.0.0.1", 0), RefusingInflux) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            appliance = start(
                "demo", "--http", ANY_PORT, "--influx", f"http://127.0.0.1:{server.server_port}"
            )
            diagnosis = card(visit(appliance, "/pipeline"), "Diagnosis")
            expect(diagnosis).to_contain_text("The influx sink is losing events")
            expect(diagnosis).to_contain_text(re.compile(r"refused for good: [\d,]+ so far"))
            expect(diagnosis).not_to_contain_text("healthy")
        finally:
            server.shutdown()


def test_alerts_that_do_not_arrive_show_in_their_stage_and_are_not_called_healthy(start, visit):
    hook = Webhook()
    try:
        hook.answer = lambda _: (503, {}, "busy")
        appliance = start("run", *LOCAL, *settings({"alerts.webhook": hook.url}))
        appliance.wait_for("serving")
        send(appliance.address_of("reports"), report(Flow(), [Hop(1)]))
        send(appliance.address_of("reports"), *[drop_report(Flow(), 1, 1, 0, 80)] * 150)
        page = visit(appliance, "/pipeline")
        stage = page.locator(".stage", has=page.get_by_role("heading", name="Alerts"))
        expect(stage).to_contain_text("failing")
        expect(card(page, "Diagnosis")).to_contain_text("Alerts do not reach webhook")
        hook.answer = lambda _: (200, {}, "ok")
        expect(stage).to_contain_text(re.compile("Messages delivered[1-9]"))
        expect(card(page, "Diagnosis")).not_to_contain_text("Alerts")
    finally:
        hook.stop()


def test_switches_that_only_sample_are_healthy_and_on_the_map(start, visit):
    appliance, agents = start("run", *LOCAL, *settings({"detect.expiry": "1h"})), ("192.0.2.1", "192.0.2.2")
    send(appliance.address_of("reports"), *(sflow(flow_sample(packet_of(Flow())), agent=it) for it in agents))
    page = visit(appliance, "/pipeline")
    expect(page.locator(".stage").first).to_contain_text("In all2")
    expect(card(page, "Diagnosis")).not_to_contain_text("No report describes a path")
    page.get_by_role("link", name="Overview").click()
    expect(page.locator(".map .node")).to_have_count(2)
    expected = [{"node_id": node_of(it), "edge": False, "flows": 1} for it in agents]
    assert appliance.get("/api/v1/topology")["nodes"] == expected


def flow_view(flow, **spellings):
    return f"/flow?{urlencode(flow.fields() | spellings)}"


def test_a_drop_without_a_code_or_a_queue_says_so(idle, visit):
    # The report's header is 16 bytes, and its ports, queue and code are 8.
    packet = drop_report(Flow(), 60, 1, 0, 71)[24:]
    send(idle.address_of("reports"), struct.pack("!IIIIHH", 0x15100100, 60, 0, 0, 7, 1) + packet)
    page = visit(idle)
    page.goto(f"{idle.url}/events")
    expect(page.locator("main")).to_contain_text("reason not reported")
    for view in ["/", "/queue?node=60&egress_port=1", flow_view(Flow())]:
        page.goto(idle.url + view)
        expect(page.locator("table.incidents")).to_contain_text("Drops")
        expect(page.locator("main")).not_to_contain_text("undefined")


def test_a_flow_is_not_shown_the_congestion_of_another_tenant(idle, visit):
    congested, calm = (Flow("2001:db8::1", "2001:db8::2", vlan=vlan) for vlan in (10, 20))
    neighbour = Flow(vlan=20)
    reports = [report(flow, [Hop(60, occupancy=5000), Hop(61)]) for flow in (congested, neighbour)]
    send(idle.address_of("reports"), *reports, report(calm, [Hop(70), Hop(71)]))
    eventually(lambda: len(idle.get("/api/v1/flows")["items"]) == 3, "the flows")
    send(idle.address_of("reports"), report(congested, [Hop(60, occupancy=0), Hop(61)]))
    eventually(lambda: idle.get("/api/v1/events", type="congestion", reason="end")["items"], "the end")

    page = visit(idle, flow_view(congested, protocol="udp", src_ip="2001:DB8:0::1"))
    expect(card(page, "Incidents")).to_contain_text("node 60 port 1")
    page.goto(idle.url + flow_view(calm))
    expect(card(page, "Incidents").locator(".empty")).to_contain_text(re.compile("^No"))


def test_a_full_list_of_flows_is_not_taken_for_all_of_them(idle, visit):
    reports = [report(Flow(src_port=port), [Hop(60, occupancy=5000 + port * 500)]) for port in range(1, 41)]
    send(idle.address_of("reports"), *reports)
    eventually(lambda: len(idle.get("/api/v1/flows")["items"]) == 40, "the flows")
    send(idle.address_of("reports"), report(Flow(), [Hop(60, occupancy=0)]))
    page = visit(idle)
    for view in ["/events", "/queue?node=60&egress_port=1"]:
        page.goto(idle.url + view)
        expect(page.locator("main")).to_contain_text("32 or more")


def test_each_visit_of_a_loop_has_its_own_latency(start, visit):
    brief = settings({"detect.refresh": "500ms", "detect.expiry": "2s"})
    appliance = start("run", "--http", ANY_PORT, "--listen", ANY_PORT, *brief)
    hops = [Hop(1, 1, 1000), Hop(2, 2, 2000), Hop(1, 1, 900_000), Hop(2, 3, 4000)]
    send(appliance.address_of("reports"), report(Flow(), hops))
    page = visit(appliance, flow_view(Flow()))
    expect(card(page, "Last known path").locator(".gauge")).to_have_text(["1 µs", "2 µs", "900 µs", "4 µs"])
    expect(card(page, "Latency by hop over time").locator(".legend li")).to_have_text(
        ["node 1, hop 1", "node 2, hop 2", "node 1, hop 3", "node 2, hop 4"]
    )


def test_a_hole_is_shown_where_it_is_in_the_path(start, visit):
    appliance = start("run", "--http", ANY_PORT, "--listen", ANY_PORT)
    overflowed = udp_frame(shim_1_0(int_1_0([hop(1)], mtu=1)))
    send(appliance.address_of("reports"), report_1_0(overflowed, hop(9)))
    page = visit(appliance, flow_view(Flow()))
    expect(card(page, "Path history").locator(".path")).to_have_text("node 1 › (hops missing) › node 9")
    expect(card(page, "Latency by hop now")).to_contain_text("missing after hop 1")


def test_the_token_is_asked_for_or_taken_from_the_fragment(start, visit):
    token = "s3cret+/="
    appliance = start("demo", "--http", ANY_PORT, "--set", f"http.token={token}")
    for route in ["events/live", "topology", "status", "names", "thresholds", "glossary"]:
        url = f"{appliance.url}/api/v1/{route}"
        assert (fetch(url)[0], fetch(url, token)[0]) == (401, 200)

    page = visit(appliance, "/events?type=all", expected_error="401")
    page.get_by_label("Token").fill("wrong")
    page.keyboard.press("Enter")
    expect(page.get_by_role("alert")).to_have_text("That token was refused.")
    page.get_by_label("Token").fill(token)
    page.keyboard.press("Enter")
    first = eventually(lambda: event_ids(page), "events")
    eventually(lambda: event_ids(page) != first, "live events")

    page = visit(appliance, f"/flows?protocol=tcp#token={token}")
    expect(page.locator("table.flows")).to_be_visible()
    assert page.url == f"{appliance.url}/flows?protocol=tcp"
    page.reload()
    expect(page.locator("table.flows")).to_be_visible()


def test_the_topology_counts_the_live_flows(idle):
    send_fabric(idle, "300ms")

    def agrees():
        flows = idle.get("/api/v1/flows", limit=1000)["items"]
        links = idle.get("/api/v1/topology")["links"]
        steps = [step for flow in flows for step in zip(flow["path"], flow["egress_ports"], strict=True)]
        counted = {(link["node_id"], link["egress_port"]): link["flows"] for link in links}
        return len(flows) > 20 and counted == {step: steps.count(step) for step in steps}

    eventually(agrees, "the links to add up to the flows")


def test_flows_take_type_and_reason(demo):
    assert demo.get("/api/v1/flows", type="flow_path", reason="new")["items"]
    assert demo.get("/api/v1/flows", type="congestion") == {"items": [], "next": None, "is_partial": False}
    assert demo.get("/api/v1/flows", reason="expired") == {"items": [], "next": None, "is_partial": False}


@pytest.mark.parametrize(
    "request_",
    ["flows?type=x", "events/live?cursor=x", "events/live?cursor=999999999", "events/live?wait=1h"],
)
def test_a_bad_parameter_is_refused_by_name(demo, request_):
    status, body = fetch(f"{demo.url}/api/v1/{request_}")
    assert (status, json.loads(body)["error"].split(":")[0]) == (400, re.split("[?=]", request_)[1])


def test_incomplete_telemetry_is_marked_on_charts_and_listed(idle, visit):
    page = visit(idle, "/pipeline")
    expect(page.get_by_text("No period is known in which anything was lost.")).to_be_visible()
    send(idle.address_of("reports"), *(report(Flow(), [Hop(1)], sequence=at) for at in (1, 2, 10)))
    row = page.locator(".card", has_text="Incomplete telemetry").locator("tbody tr")
    expect(row).to_have_text(re.compile(r"Reporter\s*reports lost upstream\s*7\s*Reports missing"))
    page = visit(idle, "/queue?node=1&egress_port=1&queue_id=0")
    expect(page.locator(".chart .gaps rect").first).to_be_visible()
    expect(page.locator(".legend").first).to_contain_text("incomplete telemetry")


def test_a_spread_flow_shows_its_paths_with_their_shares_and_the_overview_its_dead_link(
    start, visit, tmp_path
):
    fabric = Fabric(leaves=3, spines=4, flows=12, reports=6000, seconds=12, outages=[(1, 0, 9, 99)])
    appliance = start("open", capture(tmp_path / "spray.pcap", stacks(fabric.packets())), "--http", ANY_PORT)
    page = visit(appliance)
    expect(card(page, "Incidents").locator("tbody tr")).to_have_count(1)
    expect(page.locator(".map .broken")).to_have_count(1)
    page.goto(f"{appliance.url}/flows")
    page.get_by_role("row").filter(has_text="4 paths").first.get_by_role("link").first.click()
    expect(card(page, "Spread over 4 paths").locator("tbody tr")).to_have_text([re.compile(r"2\d\.\d%")] * 4)
    # Up from the first leaf to each spine, and down to the last.
    expect(card(page, "On the map").locator("path.step")).to_have_count(8)


def test_the_search_box_takes_a_flow_an_address_a_prefix_or_a_name(demo, visit):
    page = visit(demo, "/incidents?since=6h", expected_error="400")

    def search(text):
        page.get_by_role("main").focus()
        page.keyboard.press("/")
        page.keyboard.press("Control+A")
        page.keyboard.type(text)
        page.keyboard.press("Enter")

    expect(title(page)).to_have_text("Incidents")
    printed = re.search(r"(tcp|udp) (\S+):\d+ > \S+", run("flows", "--url", demo.url).stdout)
    search(printed[0])
    expect(title(page)).to_have_text(printed[0].replace(">", "→"))
    search("AGG-3")
    expect(title(page)).to_have_text("agg-3")
    assert parameters_of(page) == {"node": "203", "since": "6h"}
    page.go_back()
    expect(title(page)).to_contain_text("→")
    search("10.2.0.0/16")
    sources = card(page, "Flows from 10.2.0.0/16").locator("tbody td:nth-child(2)")
    expect(sources).to_have_text([re.compile(r"^10\.2\.")] * 10)
    search("edge-")
    expect(card(page, "Names")).to_contain_text("edge-8")
    search("10.2.0.999")
    expect(page.get_by_role("main")).to_contain_text("Type an address such as")


def test_lists_sort_page_and_download_over_all_items_and_keep_text_as_text(start, visit):
    formula = '=HYPERLINK("x","a,b")'
    appliance = start(
        "run",
        "--http",
        ANY_PORT,
        "--listen",
        ANY_PORT,
        "--set",
        f"names.nodes.1='{formula}'",
        *settings({"detect.expiry": "1h"}),
    )
    latencies = {port: 1000 + port * 7919 % 120 * 1000 for port in range(120)}
    for port, latency in latencies.items():
        send(appliance.address_of("reports"), report(Flow(src_port=port), [Hop(1, port, latency)]))
    page = visit(appliance, "/flows")
    expect(page.get_by_text("1–50 of 120")).to_be_visible()
    page.get_by_role("link", name="Latency").press("Enter")
    expect(page.get_by_role("columnheader", name="Latency")).to_have_attribute("aria-sort", "descending")
    expect(page.get_by_role("link", name="Latency")).to_be_focused()
    expected = [f"10.0.0.1:{port}" for port in sorted(latencies, key=latencies.get, reverse=True)]
    sources = page.locator("table.flows tbody td:nth-child(2)")
    for first in (0, 50):
        expect(sources).to_have_text(expected[first : first + 50])
        page.get_by_role("link", name="Next").click()
    expect(sources).to_have_text(expected[100:])
    page.reload()
    expect(page.get_by_text("101–120 of 120")).to_be_visible()
    for first in (50, 0):
        page.get_by_role("link", name="Previous").click()
        expect(sources).to_have_text(expected[first : first + 50])
    expect(page.get_by_role("link", name="Previous")).to_have_count(0)
    rows = download_csv(page, "flows")
    assert [row["Source"] for row in rows] == expected
    assert {row["Path"] for row in rows} == {f"'{formula}"} and rows[0]["Latency (ns)"] == "120000"

    page.goto(f"{appliance.url}/node?node=1")
    for _ in range(2):
        card(page, "Ports and queues").get_by_role("link", name="Next").click()
    ports = card(page, "Ports and queues").locator("tbody td:first-child")
    expect(ports.first).to_have_text("port 32")
    card(page, "Ports and queues").get_by_role("link", name="Port", exact=True).click()
    expect(ports.first).to_have_text("port 119")
    page.go_back()
    expect(ports.first).to_have_text("port 32")

    page.goto(f"{appliance.url}/search?q=10.0.9.9")
    card(page, "Flows to").get_by_role("link", name="Next").press("Enter")
    expect(card(page, "Flows to")).to_contain_text("11–20 of 120")
    expect(card(page, "Flows to").get_by_role("link", name="Next")).to_be_focused()

    page.goto(f"{appliance.url}/events?type=flow_path&sort=flow")
    expect(page.locator("table.events tbody tr").first).to_contain_text("10.0.0.1:0 ")
    assert len(download_csv(page, "events")) == 120


def test_events_are_sorted_over_the_whole_journal_and_amounts_as_numbers(start, visit, tmp_path):
    latencies = [2_000_000, 900, *range(1000, 22_000)]
    payloads = [report(Flow(src_port=port), [Hop(1, latency=it)]) for port, it in enumerate(latencies)]
    capture = capture_of(tmp_path / "many.pcap", payloads, step=100_000)
    served = start("open", capture, "--time-unit", "ns", "--set", f"http.listen={ANY_PORT}")
    page = visit(served, "/events?type=hop_latency&reason=new&sort=-detail")
    details = page.locator("table.events tbody td:nth-child(4)")
    expect(page.get_by_text("1–50 of 21,002")).to_be_visible()
    expect(details.first).to_have_text("2 ms")
    page.get_by_role("link", name="Next").click()
    expect(page.get_by_text("51–100 of 21,002")).to_be_visible()
    page.get_by_role("link", name="Detail").click()
    assert [int(row["value"]) for row in download_csv(page, "events")] == sorted(latencies)
    expect(details.first).to_have_text("900 ns")


def test_no_page_is_wider_than_a_phone(demo, visit):
    incident = demo.get("/api/v1/incidents", kind="congestion")["items"][-1]
    page = visit(demo, viewport={"width": 375, "height": 700})
    views = [
        "",
        "incidents",
        "events",
        "flows",
        "packets",
        "statistics",
        "traffic",
        "pipeline",
        "why",
        "node?node=101",
    ]
    views += [
        f"incident?id={incident['id']}",
        f"flow?{urlencode(incident['flows'][0])}",
        "search?q=10.1.0.0/16",
    ]
    for view in [*views, "queue?node={node_id}&egress_port={egress_port}".format(**incident)]:
        page.goto(f"{demo.url}/{view}")
        expect(page.locator("main .card").first).to_be_visible()
        expect(page.get_by_text("Loading…")).to_have_count(0)
        expect(card(page, "Time range")).to_be_visible()
        assert page.evaluate("document.documentElement.scrollWidth") <= 375, view


def test_a_reader_is_offered_nothing_that_it_may_not_do(start, visit):
    tokens = settings({"http.token": "operator", "http.read_token": "reader"})
    appliance = start("run", "--http", ANY_PORT, "--listen", ANY_PORT, *tokens)
    for token, offers in [("operator", 1), ("reader", 0)]:
        page = visit(appliance, f"/packets#token={token}")
        expect(card(page, "Watches")).to_be_visible()
        expect(page.get_by_role("button", name="Watch")).to_have_count(offers)
