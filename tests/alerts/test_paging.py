"""Alerts, from reports on the wire to their receivers."""

import base64
import json
import re
import signal
import ssl
import subprocess
import threading
import time

import pytest
from harness import (
    BINARY,
    LOCAL,
    ROOT,
    environment,
    eventually,
    fetch,
    nanoseconds,
    require_program,
    run,
    run_json,
    settings,
)
from namespace import Namespace
from packets import Flow, Hop, capture_of, drop_report, report, send
from receivers import Alertmanager, Rsyslog, Webhook, free_port

NAME = '<!channel> *a* & "b" \\]é'
INVENTORY = """name,node_id,port,role,severity,9 lives
"<!channel> *a* & ""b"" \\]é",1,,spine,none,x
uplink,1,3,,,
leaf-2,2,,leaf,,
"""
SECRET = "sesame_word"


@pytest.fixture
def made(tmp_path):
    """Makes receivers, and stops them at the end."""
    receivers = []

    def make(kind, **options):
        folder = [] if kind is Webhook else [tmp_path / kind.__name__]
        receivers.append(kind(*folder, **options))
        return receivers[-1]

    yield make
    for receiver in receivers:
        receiver.stop()


@pytest.fixture
def hook(made):
    return made(Webhook)


@pytest.fixture
def appliance(start, tmp_path):
    """Starts `run` with these keys of [alerts], always on the same data directory."""
    (tmp_path / "inventory.csv").write_text(INVENTORY)

    def appliance(*flags, **alerts):
        keys = {f"alerts.{key}": value for key, value in ({"resolve_after": "1s"} | alerts).items()}
        keys |= {"data_dir": tmp_path / "data", "inventory.file": tmp_path / "inventory.csv"}
        process = start("run", *LOCAL, "--time-unit", "ns", *settings(keys), *flags)
        process.wait_for("serving")
        return process

    return appliance


def drops(node=1, port=3, count=120):
    return [drop_report(Flow(src_port=4000 + at % 40), node, port, 0, 71) for at in range(count)]


def drop(process, *places, count=120):
    """Returns once they have all arrived. They go in portions that a small socket buffer holds."""
    reports = [it for place in places or [(1, 3)] for it in drops(*place, count)]
    before = process.get("/api/v1/ledger")["reports_received"]
    for at in range(0, len(reports), 200):
        send(process.address_of("reports"), *reports[at : at + 200])
        sent = before + min(at + 200, len(reports))
        eventually(
            lambda sent=sent: process.get("/api/v1/ledger")["reports_received"] >= sent,
            "reports",
            pause=0.005,
        )


def settled(process):
    """Waits until no alert is open, and no message waits."""

    def is_settled():
        alerts = process.get("/api/v1/alerts")
        return not alerts["items"] and not any(it["pending"] for it in alerts["receivers"])

    eventually(is_settled, "the alerts to settle")


def told(messages, *fields):
    return [(it["status"], *(it["incident"].get(field) for field in fields)) for it in messages]


def test_2000_drops_of_40_flows_fire_once_and_are_resolved_once(appliance, hook):
    process = appliance(webhook=hook.url)
    drop(process, count=2000)
    hook.wait_for(2)
    settled(process)
    firing, resolved = hook.messages
    (incident,) = process.get("/api/v1/incidents")["items"]
    assert told(hook.messages, "id", "kind") == [
        (it, incident["id"], "drops") for it in ("firing", "resolved")
    ]
    assert firing["id"] == resolved["id"] and resolved["incidents"] == 1
    about = resolved["incident"]
    assert (about["drops"], about["flow_count"], about["summary"]) == (2000, 40, incident["summary"])
    assert (about["node_name"], about["port_name"], about["labels"]["role"]) == (NAME, "uplink", "spine")
    assert about["link"] == f"{process.url}/incident?id={incident['id']}"
    # By hopscope's own clock, and with a second to spare for the POST.
    assert nanoseconds(firing["time"]) - nanoseconds(incident["time"]) < 4e9
    counts = process.stop()["alerts"]
    assert (counts["fired"], counts["messages_delivered"], counts["open"]) == (1, 2, 0)


def test_congestion_without_drops_fires_as_the_console_shows_it_with_no_refresh(appliance, hook):
    process = appliance(*settings({"detect.refresh": "1h", "detect.expiry": "3h"}), webhook=hook.url)

    def stays_congested_until_paged():
        send(process.address_of("reports"), report(Flow(), [Hop(1, 3, occupancy=5000)]))
        return hook.messages

    firing = eventually(stays_congested_until_paged, "the alert", pause=0.02)[0]
    (incident,) = process.get("/api/v1/incidents", severity="warning")["items"]
    assert told([firing], "id", "kind", "severity", "end", "peak") == [
        ("firing", incident["id"], "congestion", "warning", None, 5000)
    ]
    settled(process)
    assert told(hook.messages, "severity") == [("firing", "warning"), ("resolved", "warning")]


def test_alertmanager_and_rsyslog_lose_nothing_to_an_outage_and_a_kill(appliance, made, hook):
    manager, syslog, pager = made(Alertmanager), made(Rsyslog), made(Webhook)
    receivers = {
        "webhook": hook.url,
        "alertmanager": manager.url,
        "alertmanager_resend": "1s",
        "syslog": f"tcp://127.0.0.1:{syslog.port} udp://127.0.0.1:{syslog.port}",
    }
    manager.start(pager)
    syslog.start()
    process = appliance(**receivers)
    drop(process, (1, 3))
    pager.wait_for(2)
    settled(process)
    eventually(lambda: len(syslog.messages("tcp") + syslog.messages("udp")) == 4, "rsyslog's file")

    manager.stop()
    syslog.stop()
    drop(process, (2, 1))
    hook.wait_for(4)
    standing = {it["name"]: it for it in process.get("/api/v1/alerts")["receivers"]}
    assert all(standing[it]["pending"] == 2 for it in ("alertmanager", "syslog", "syslog-2"))
    assert "alerts do not reach alertmanager" in fetch(f"{process.url}/healthz")[1]
    # This one is killed while it is firing.
    drop(process, (2, 2))
    hook.wait_for(5)
    process.kill()

    process = appliance(**receivers)
    manager.start(pager)
    syslog.start()
    settled(process)
    expected = [(status, port) for port in (3, 1, 2) for status in ("firing", "resolved")]
    # What was under way at the kill may come twice.
    assert list(dict.fromkeys(told(hook.messages, "egress_port"))) == expected
    alerts = [alert for message in pager.wait_for(6) for alert in message["alerts"]]
    assert sorted((it["status"], int(it["labels"]["egress_port"])) for it in alerts) == sorted(expected)
    first = hook.messages[0]
    assert alerts[0]["labels"] == {
        "alertname": "hopscope_drops",
        "alert_id": first["id"],
        "collector": first["collector"],
        "severity": "warning",
        "node_id": "1",
        "egress_port": "3",
        "queue_id": "0",
        "node_name": NAME,
        "port_name": "uplink",
        "role": "spine",
        "label_9_lives": "x",
    }
    assert (
        NAME in alerts[0]["annotations"]["summary"] and alerts[0]["generatorURL"] == first["incident"]["link"]
    )
    for transport in ("tcp", "udp"):
        eventually(lambda it=transport: len(syslog.messages(it)) >= 6, "rsyslog's file")
        lines = syslog.messages(transport)
        assert [(it["msgid"], int(re.search(r"port (\d)", it["msg"])[1])) for it in lines] == expected
        assert [it["pri-text"] for it in lines[:2]] == ["daemon.warning", "daemon.notice"]
        assert (lines[0]["protocol-version"], lines[0]["app-name"]) == ("1", "hopscope")
        assert lines[0]["msg"].startswith("\ufeffFIRING warning drops: ") and NAME in lines[0]["msg"]


def test_alertmanager_keeps_a_lasting_alert_through_its_restart_and_a_rename(appliance, made, tmp_path):
    manager, pager = made(Alertmanager), made(Webhook)
    manager.start(pager)
    receivers = {"alertmanager": manager.url, "alertmanager_resend": "1s", "resolve_after": "1h"}
    process = appliance(**receivers)
    drop(process)
    (first,) = eventually(manager.firing, "the alert")
    process.stop()
    manager.stop()
    (tmp_path / "inventory.csv").write_text("name,node_id\nrenamed,1\n")
    manager.start(pager)
    process = appliance(**receivers)
    (again,) = eventually(manager.firing, "the alert to be sent again")
    assert (again["fingerprint"], again["startsAt"]) == (first["fingerprint"], first["startsAt"])
    eventually(lambda: manager.firing()[0]["updatedAt"] > again["endsAt"], "it to outlast resolve_timeout")
    assert {it["status"] for it in pager.messages} == {"firing"}


def test_slack_gets_names_as_text_and_its_limit_is_kept(appliance, hook):
    hook.answer = lambda _: (
        (429, {"Retry-After": "2"}, "rate_limited") if len(hook.requests) == 1 else (200, {}, "ok")
    )
    process = appliance(slack=hook.url, console_url="https://hopscope.example.org/noc/")
    drop(process)
    firing, resolved = hook.wait_for(2)
    times = [request[0] for request in hook.requests]
    assert times[1] - times[0] >= 2 and times[2] - times[1] >= 1
    header, section, context = firing["blocks"]
    assert (header["text"]["text"], resolved["text"][:8]) == ("FIRING warning drops", "RESOLVED")
    assert section["text"]["type"] == "plain_text" and firing["mrkdwn"] is False
    assert all('&lt;!channel&gt; *a* &amp; "b"' in it for it in (section["text"]["text"], firing["text"]))
    (link,) = re.findall("<[^>]*>", json.dumps(firing))
    assert link == context["elements"][0]["text"]
    assert re.fullmatch(r"<https://hopscope.example.org/noc/incident\?id=\w{16}\|Open in hopscope>", link)


def test_a_receiver_that_hangs_holds_back_no_other(appliance, made, hook):
    hanging, released = made(Webhook), threading.Event()
    hanging.answer = lambda _: released.wait(60) and (200, {}, "")
    process = appliance(webhook=f"{hanging.url} {hook.url}")
    drop(process)
    hook.wait_for(2)
    assert len(hanging.requests) == 1 and not hanging.messages
    released.set()
    assert hanging.wait_for(2) == hook.messages


def test_the_past_and_files_page_nobody(appliance, start, hook, tmp_path):
    flags = settings({"alerts.webhook": hook.url, "alerts.resolve_after": "1s"})
    capture = capture_of(tmp_path / "drops.pcap", drops(port=5))
    run("replay", capture, "--shift-to-now", "--data-dir", tmp_path / "data", *flags)
    assert run_json("incidents", "--from", capture, *flags)
    opened = start("open", capture, *LOCAL[:2], *flags)
    assert opened.get("/api/v1/incidents")["items"] and not opened.get("/api/v1/alerts")["receivers"]
    # Alerts that were on once, and off since, begin anew too.
    appliance(webhook=hook.url).stop()
    process = appliance()
    drop(process, (1, 6))
    process.stop()
    for file in (tmp_path / "data").glob("index.sqlite*"):
        file.unlink()

    process = appliance(webhook=hook.url)
    drop(process, (1, 7))
    hook.wait_for(2)
    settled(process)
    assert len(process.get("/api/v1/incidents")["items"]) == 3
    assert told(hook.messages, "egress_port") == [("firing", 7), ("resolved", 7)]


def test_rules_choose_and_the_limit_sums_up_the_rest(appliance, made, hook):
    slack = made(Webhook)
    rules = '[{label = "role=spine", to = "webhook"}, {kind = "drops", node = "leaf-2", severity = "info", to = "slack"}]'
    process = appliance(webhook=hook.url, slack=slack.url, rules=rules, rate_limit=2, rate_period="3s")
    drop(process, (2, 1), (1, 9), count=5)
    drop(process, *((1, port) for port in range(5)), (7, 1))
    hook.wait_for(6)
    settled(process)
    assert [it["text"][:17] for it in slack.messages] == ["FIRING info drops", "RESOLVED info dro"]
    kinds = [kind for status, kind in told(hook.messages, "kind") if status == "firing"]
    assert kinds == ["drops", "drops", "held_back"] and len(hook.messages) == 6
    summary = hook.messages[-1]["incident"]
    assert summary["held_back"] == {"drops": 3} and "held back 3 more alerts" in summary["summary"]


def test_a_silence_outlasts_a_kill_and_ends(appliance, hook):
    process = appliance(webhook=hook.url)
    for flags, complaint in [
        (("--for", "1h", "--node", "leaf-22"), "leaf-22"),
        (("--for", "1h", "--kind", "drop"), "is not one of"),
        (("--for", "0s"), "must end after now"),
    ]:
        assert complaint in run("alerts", "silence", *flags, "--url", process.url, status=2).stderr
    run("alerts", "silence", "--for", "1h", "--node", "leaf-2", "--name", "work", "--url", process.url)
    process.kill()

    process = appliance(webhook=hook.url)
    drop(process, (2, 1))
    eventually(lambda: "silenced" in run("alerts", "--url", process.url).stdout, "a silenced alert")
    settled(process)
    assert "work until" in run("alerts", "unsilence", "work", "--url", process.url).stdout
    run("alerts", "silence", "--for", "1s", "--url", process.url)
    eventually(lambda: not process.get("/api/v1/silences")["items"], "the silence to end")
    drop(process, (2, 2))
    assert told(hook.wait_for(1), "egress_port")[0] == ("firing", 2)


def test_hopscope_tells_of_a_silent_switch_heavy_loss_and_a_failing_sink(appliance, hook):
    process = appliance("--influx", f"http://127.0.0.1:{free_port()}", webhook=hook.url, patience="2s")
    sequences, address = {1: 0, 2: 0}, process.address_of("reports")

    def report_until(is_done, nodes=(1, 2), step=1):
        def probe():
            for node in nodes:
                sequences[node] += step
                send(
                    address,
                    report(Flow(src_port=node), [Hop(node)], sequence=sequences[node]),
                    source=f"127.0.0.{node}",
                )
            return is_done()

        eventually(probe, "an alert")

    def has(*message):
        return lambda: message in told(hook.messages, "kind")

    began = time.monotonic()
    report_until(lambda: has("firing", "failing_sink")() and time.monotonic() > began + 4.5)
    report_until(has("firing", "silent_switch"), nodes=[1])
    report_until(has("firing", "telemetry_loss"), step=50)
    report_until(lambda: has("resolved", "telemetry_loss")() and has("resolved", "silent_switch")())
    sink, switch, loss = (it["incident"] for it in hook.messages if it["status"] == "firing")
    assert "influx" in sink["summary"] and "reports_lost_upstream" in loss["summary"]
    assert (switch["node_name"], switch["labels"]["role"]) == ("leaf-2", "leaf")


def test_a_missed_objective_fires_for_its_port_and_ends_with_its_rule(appliance, hook):
    rules = '[{hop_latency = "50us", over = "10s", label = "role=spine", severity = "critical"}, {kind = "drops"}]'
    process = appliance(webhook=hook.url, rules=rules)
    # Too slow; fast enough; too slow, but no spine.
    hops = [Hop(1, port=3, latency=80_000), Hop(1, port=4, latency=40_000), Hop(2, latency=80_000)]
    reports = [report(Flow(src_port=at), [hop]) for at, hop in enumerate(hops)] * 10
    eventually(lambda: send(process.address_of("reports"), *reports) or hook.messages, "an alert")
    (alert,) = process.get("/api/v1/alerts")["items"]
    assert told(hook.messages, "kind", "severity", "port_name") == [
        ("firing", "objective", "critical", "uplink")
    ]
    assert "the p99 of hop latency over the last 10s was 80.0 us" in alert["incident"]["summary"]

    process.stop()
    settled(appliance(webhook=hook.url))
    assert told(hook.messages, "kind")[-1] == ("resolved", "objective")


def test_a_url_shows_nowhere_and_a_refused_message_blocks_no_other(appliance, made, hook, tmp_path):
    slack = made(Webhook)
    slack.answer = lambda _: (404, {}, SECRET)
    hook.answer = lambda it: (400, {}, f"bad /{SECRET}") if it["status"] == "firing" else (200, {}, "")
    (tmp_path / "url").write_text(f"{hook.url.replace('//', f'//me:%2F{SECRET}@')}/{SECRET}\n")
    receivers = {
        "webhook_file": tmp_path / "url",
        "slack": f"{slack.url}/{SECRET}",
        "alertmanager": f"http://me:{SECRET}@127.0.0.1:{free_port()}/{SECRET}",
    }
    process = appliance("--verbose", **receivers)
    drop(process)
    assert told(hook.wait_for(1)) == [("resolved",)]
    _, path, headers = hook.requests[0]
    assert (path, base64.b64decode(headers["Authorization"][6:])) == (f"/{SECRET}", f"me:/{SECRET}".encode())
    routes = process.get("/api/v1/openapi.json")["paths"].keys() - {"/api/v1/events/live"}
    said = [fetch(process.url + route)[1] for route in routes]
    flags = settings({f"alerts.{key}": value for key, value in receivers.items()})
    for status, *command in [
        (0, "config", "show"),
        (1, "alerts", "test"),
        (0, "alerts", "--url", process.url),
    ]:
        result = run(*command, *flags, status=status)
        said += [result.stdout, result.stderr]
    with_commas = [f"{hook.url}{between}{hook.url}/{SECRET}" for between in ("/a,", "/a, ")]
    for wrong in (f"ftp://{SECRET}", f"http://a:{SECRET}/", SECRET, *with_commas):
        said.append(run("config", "check", "--set", f"alerts.slack={wrong}", status=2).stderr)
    said.append(
        run("config", "check", "--set", f'alerts.rules=[{{to = "{hook.url}/{SECRET}"}}]', status=2).stderr
    )
    assert process.stop()["alerts"]["messages_refused"] == 1
    stored = [path.read_text("latin-1") for path in (tmp_path / "data").rglob("*") if path.is_file()]
    everything = "".join([*said, *stored, process.output])
    assert "slack: it answered 404 Not Found" in everything and SECRET not in everything


def test_the_test_reaches_each_receiver_and_checks_certificates(made, tmp_path):
    request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 1"
    for options in (
        "-subj /CN=authority -keyout ca.key -out ca.pem",
        (
            "-subj /CN=hook -keyout key.pem -out cert.pem -CA ca.pem -CAkey ca.key -addext subjectAltName=IP:127.0.0.1"
            " -addext basicConstraints=CA:FALSE"
        ),
    ):
        command = [require_program("openssl"), *f"{request} {options}".split()]
        subprocess.run(command, cwd=tmp_path, check=True, capture_output=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(tmp_path / "cert.pem", tmp_path / "key.pem")
    hook, pager, manager = made(Webhook, tls=tls), made(Webhook), made(Alertmanager)
    manager.start(pager)
    flags = settings({"alerts.webhook": hook.url, "alerts.alertmanager": manager.url})
    untrusted = run("alerts", "test", *flags, status=1).stdout
    assert (
        untrusted
        == "webhook: no trusted authority signed its certificate; see alerts.ca_file\nalertmanager: sent\n"
    )
    assert pager.wait_for(1)[0]["status"] == "firing"
    run("alerts", "test", *flags, "--set", f"alerts.ca_file={tmp_path}/ca.pem", "--severity", "critical")
    assert told(hook.messages, "kind", "severity") == [
        (it, "test", "critical") for it in ("firing", "resolved")
    ]
    assert "no receiver is set" in run("alerts", "test", status=2).stderr


@pytest.mark.parametrize(
    ("rule", "complaint"),
    [
        ('kind = "drop"', "`drop` is not one of"),
        ('to = "slack"', "`slack` is not a receiver that is set"),
        ('node = "spine-7"', "spine-7"),
        ('labl = "a=b"', "did you mean label"),
        ("depth = 5, drops = 5", "one limit"),
        ("depth = 5, percentile = 0", "percentile"),
    ],
)
def test_a_rule_that_could_never_page_is_refused(rule, complaint):
    flags = settings({"alerts.syslog": "udp://127.0.0.1", "alerts.rules": f"[{{{rule}}}]"})
    error = run("config", "check", *flags, status=2).stderr
    assert "alerts.rules[0]" in error and complaint in error


def test_an_inventory_that_leaves_a_rule_without_its_switch_is_refused(appliance, hook, tmp_path):
    process = appliance(webhook=hook.url, rules='[{node = "leaf-2"}]')
    (tmp_path / "inventory.csv").write_text(INVENTORY.replace("leaf-2", "leaf-two"))
    (problem,) = eventually(lambda: process.get("/healthz")["problems"], "the refusal")
    assert "alerts.rules[0]" in problem and "leaf-2" in problem
    drop(process, (2, 3))
    assert told(hook.wait_for(1), "node_name")[0] == ("firing", "leaf-2")


@pytest.mark.parametrize("has_another", [False, True])
def test_a_start_without_the_receiver_keeps_its_messages_and_the_silences(appliance, made, hook, has_another):
    others = {"slack": made(Webhook).url} if has_another else {}
    process = appliance(webhook=f"http://127.0.0.1:{free_port()}", **others)
    run("alerts", "silence", "--for", "1h", "--node", "leaf-2", "--name", "work", "--url", process.url)
    drop(process)
    eventually(lambda: process.get("/api/v1/alerts")["receivers"][0]["pending"] == 2, "two messages")
    process.stop()
    process = appliance(**others)
    drop(process, (1, 6))
    if has_another:
        eventually(lambda: process.get("/api/v1/alerts")["items"], "the second alert")
        settled(process)
    process.stop()

    process = appliance(webhook=hook.url, **others)
    assert [it["name"] for it in process.get("/api/v1/silences")["items"]] == ["work"]
    drop(process, (1, 7))
    hook.wait_for(4)
    settled(process)
    assert told(hook.messages, "egress_port") == [
        (it, port) for port in (3, 7) for it in ("firing", "resolved")
    ]


def test_messages_stay_with_their_address_when_the_list_is_edited(appliance, made, hook):
    late = made(Webhook)
    late.answer = lambda _: (503, {}, "")
    process = appliance(webhook=f"http://127.0.0.1:{free_port()} {hook.url} {late.url}")
    drop(process)
    hook.wait_for(2)
    eventually(lambda: not process.get("/api/v1/alerts")["receivers"][1]["pending"], "the delivery")
    process.stop()
    late.answer = hook.answer

    process = appliance(webhook=f"{hook.url} {late.url}")
    settled(process)
    assert told(hook.messages) == told(late.messages) == [("firing",), ("resolved",)]


def test_a_switch_and_its_rule_are_renamed_at_one_reload(appliance, hook, tmp_path):
    file = tmp_path / "rules.toml"
    file.write_text('[[alerts.rules]]\nnode = "leaf-2"\n')
    process = appliance("--config", file, webhook=hook.url)
    (tmp_path / "inventory.csv").write_text(INVENTORY.replace("leaf-2", "leaf-two"))
    file.write_text('[[alerts.rules]]\nnode = "leaf-two"\n')
    process.popen.send_signal(signal.SIGHUP)
    process.wait_for("reloaded the settings: changed alerts.rules")
    drop(process, (1, 3), (2, 3))
    hook.wait_for(2)
    settled(process)
    assert told(hook.messages, "node_name") == [("firing", "leaf-two"), ("resolved", "leaf-two")]

    file.write_text('alerts.syslog = "udp://127.0.0.1"\n[[alerts.rules]]\nto = "syslog"\n')
    process.popen.send_signal(signal.SIGHUP)
    process.wait_for("need a restart: alerts.rules, alerts.syslog")


def test_a_damaged_file_of_alerts_is_begun_anew(appliance, hook, tmp_path):
    appliance(webhook=hook.url).stop()
    (tmp_path / "data/alerts.sqlite").write_bytes(b"nonsense" * 1000)
    process = appliance(webhook=hook.url)
    drop(process)
    assert told(hook.wait_for(1))[0] == ("firing",) and "alerts.sqlite is damaged" in process.output


def test_the_guide_leads_to_a_first_page(tmp_path):
    guide = (ROOT / "docs/guides/alerts.md").read_text()
    script = "\n".join(re.findall(r"```sh\n(.*?)```", guide, re.DOTALL))
    env = environment()
    env["PATH"] = f"{BINARY.parent}:{env['PATH']}"
    with Namespace() as namespace:
        script = f"trap 'kill $(jobs -p) 2>/dev/null || true; wait' EXIT\n{script}"
        output = namespace.run("bash", "-ec", script, cwd=tmp_path, env=env, timeout=180)
    pages = [json.loads(line) for line in (tmp_path / "pages.jsonl").read_text().splitlines()]
    assert told(pages, "kind")[:2] == [("firing", "test"), ("resolved", "test")]
    assert told(pages, "node_id", "egress_port")[2] == ("firing", 101, 1)
    assert "webhook: sent" in output and "http://127.0.0.1:7470/incident?id=" in output

    (tmp_path / "inventory.csv").write_text(INVENTORY)
    (tmp_path / "url").write_text("https://example.org/hook")
    text = re.sub(r"/etc/hopscope/[\w.]+", "url", "".join(re.findall(r"```toml\n(.*?)```", guide, re.DOTALL)))
    (tmp_path / "all.toml").write_text(f'inventory.file = "inventory.csv"\n{text}')
    run("config", "check", "all.toml", cwd=tmp_path)
