"""The ways to keep watch: Prometheus, `events --follow` and the Kafka example."""

import json
import subprocess
import sys

from harness import LOCAL, ROOT, eventually, fetch, replay, require_program
from packets import Flow, Hop, capture_of, drop_report, report, send

BURST = [
    report(Flow(), [Hop(7, occupancy=depth, latency=100 * depth, utilization=depth // 40)])
    for depth in (5, 2000, 3000, 10)
]


def test_metrics_keep_a_bursts_peaks_have_no_series_by_flow_and_pass_promtool(start):
    appliance = start("run", *LOCAL, "--set", 'names.nodes.7=leaf "a" \\')
    address = appliance.address_of("reports")

    def scrape_after_drop(count):
        send(address, drop_report(Flow(), 7, 1, 0, 71))

        def scrape():
            text = fetch(f"{appliance.url}/metrics")[1]
            return f'hopscope_node_drops_total{{node_id="7"}} {count}\n' in text and text

        text = eventually(scrape, "the drop")
        return text, dict(line.rsplit(" ", 1) for line in text.splitlines() if not line.startswith("#"))

    send(address, *BURST)
    eventually(
        lambda: "hopscope_path_latency_seconds" in fetch(f"{appliance.url}/metrics")[1], "the statistics"
    )
    _, first = scrape_after_drop(1)
    send(
        address, *(report(Flow(src_port=port), [Hop(7, occupancy=10, utilization=0)]) for port in range(100))
    )
    text, second = scrape_after_drop(2)

    port, queue = 'node_id="7",egress_port="1"', 'node_id="7",egress_port="1",queue_id="0"'
    expected = {
        f"hopscope_queue_occupancy{{{queue}}}": "10",
        f"hopscope_queue_occupancy_peak{{{queue}}}": "3000",
        f"hopscope_queue_congested{{{queue}}}": "0",
        f"hopscope_queue_congestion_episodes_total{{{queue}}}": "1",
        f"hopscope_port_utilization{{{port}}}": "0",
        f"hopscope_port_utilization_peak{{{port}}}": "75",
        'hopscope_node_hop_latency_peak_seconds{node_id="7"}': "0.0003",
        f'hopscope_hop_latency_seconds_bucket{{{port},le="0.0000005"}}': "1",
        f'hopscope_hop_queue_depth_bucket{{{port},le="0"}}': "0",
        'hopscope_node_info{node_id="7",name="leaf \\"a\\" \\\\"}': "1",
    }
    assert expected.items() <= first.items() and expected.items() <= second.items()
    assert (first.keys(), second[f"hopscope_port_flows{{{port}}}"]) == (second.keys(), "101")

    check = [require_program("promtool"), "check", "metrics"]
    verdict = subprocess.run(check, input=text, capture_output=True, text=True, check=False)
    assert (verdict.returncode, verdict.stdout + verdict.stderr) == (0, "")
    assert subprocess.run(check, input="a{ 1\n", capture_output=True, text=True, check=False).returncode != 0


def test_follow_prints_each_event_once_in_order_across_a_restart(start, roles):
    flags = (*roles.flags, "--http", f"{roles.collector_host}:7470", "--data-dir", roles.folder)
    appliance = start("run", *flags)

    def new_flows(*ports):
        send(appliance.address_of("reports"), *(report(Flow(src_port=port), [Hop(1)]) for port in ports))

    def ports(follower):
        return [
            json.loads(line)["flow"]["src_port"]
            for line in follower.output.splitlines()
            if line.endswith("}")
        ]

    new_flows(1, 2)
    eventually(lambda: len(appliance.get("/api/v1/events", type="flow_path")["items"]) == 2, "the journal")
    follow = ("events", "--follow", "--type", "flow_path", "--url", appliance.url)
    from_now, with_past = start(*follow), start(*follow, "--since", "1h")
    from_now.wait_for("following")
    new_flows(3, 4)
    eventually(lambda: ports(from_now) == [3, 4] and ports(with_past) == [1, 2, 3, 4], "the new flows")
    appliance.stop()
    appliance = start("run", *flags)
    new_flows(5)
    eventually(lambda: ports(from_now) == [3, 4, 5], "the flow after the restart")


def test_congestion_left_open_by_a_killed_run_is_ended_by_the_next(start, tmp_path):
    flags = (*LOCAL, "--data-dir", tmp_path / "data", "--set", "detect.congestion_silence=1h")
    appliance = start("run", *flags)
    send(appliance.address_of("reports"), *BURST[:3])
    eventually(
        lambda: len(appliance.get("/api/v1/events", type="queue_occupancy")["items"]) == 3, "the depths"
    )
    for _ in range(2):
        appliance.kill()
        appliance = start("run", *flags)

        def episodes(appliance=appliance):
            return [
                (event["reason"], event["peak"])
                for event in appliance.get("/api/v1/events", type="congestion")["items"]
            ]

        eventually(lambda: episodes() == [("end", 3000), ("start", 2000)], "one end")


def test_the_kafka_example_prints_an_episode(tmp_path, kafka):
    replay(capture_of(tmp_path / "burst.pcap", BURST, step=10**6), *kafka.flags)
    command = [
        sys.executable,
        ROOT / "examples/kafka_subscriber.py",
        kafka.broker,
        f"{kafka.prefix}.congestion",
    ]
    output = tmp_path / "output"
    with output.open("w") as file, subprocess.Popen(command, stdout=file) as subscriber:
        try:
            line = eventually(output.read_text, "the episode")
        finally:
            subscriber.kill()
    assert line.strip() == "2026-01-05T10:00:00.003000000Z node 7 port 1 queue 0: peak 3000 for 2 ms"
