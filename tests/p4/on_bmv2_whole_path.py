"""Hosts, three P4 reporters, the P4 translator, the collector on Soft-RoCE, and InfluxDB."""

import os
import random
import re
import socket
import time

from bmv2_lab import CPU_PORT, frames, tap
from chain import HOSTS, RIGHT, TRANSLATOR_MAC, Chain
from guest import TOKEN, Guest
from harness import Influx, eventually, require_program, run, settings

TRANSLATOR_ADDRESS = "10.77.0.20"
ACKNOWLEDGE = 0x11


def start_influx(lab, address):
    """The guest cannot reach one on the host's loopback."""
    folder = lab.folder / "influx"
    own = {"META_DIR": folder / "meta", "DATA_DIR": folder / "data", "DATA_WAL_DIR": folder / "wal"}
    own |= {
        "HTTP_BIND_ADDRESS": f"{address}:8086",
        "REPORTING_DISABLED": "true",
        "REPORTING_ENABLED": "false",
    }
    variables = os.environ | {f"INFLUXDB_{name}": str(value) for name, value in own.items()}
    lab.spawn("influx", args=[require_program("influxd"), "run", "-config", os.devnull], env=variables)

    def is_listening():
        with socket.socket() as probe:
            return probe.connect_ex((address, 8086)) == 0

    eventually(is_listening, "InfluxDB")
    return Influx(f"http://{address}:8086", "hopscope")


def start_translator(lab, guest, collector):
    lab.cable("s0-3", "t-1")
    lab.cable("s2-3", "t-2")
    lab.cable(f"t-{CPU_PORT}", "cpu")
    switch = lab.switch("t", "translator", [1, 2, CPU_PORT], {3: "tap0"})
    mac = guest.run("cat /sys/class/net/eth0/address").strip()
    own = {
        "mac": TRANSLATOR_MAC,
        "cpu_port": CPU_PORT,
        "cpu_interface": "cpu",
        "allowed_senders": ["192.0.2.0/24"],
    }
    ports = [{"number": number, "flood": False} for number in (1, 2, 3)]
    switch.configure(translator=own, ports=ports, collectors=[collector | {"port": 3, "mac": mac}])
    switch.wait_for("writing to the collector")
    return switch


def roce(tapped):
    return [frame for frame in frames(tapped) if frame[23] == 17 and frame[36:38] == (4791).to_bytes(2)]


def is_answered(tapped):
    return any(frame[42] == ACKNOWLEDGE for frame in roce(tapped))


def test_the_true_path_and_provoked_congestion_arrive_and_why_names_the_culprit(lab):
    with Guest(lab.folder, lab.namespace) as guest:
        influx = start_influx(lab, guest.host_address)
        flags = [*influx.flags, *settings({"detect.congestion_high": 50, "detect.refresh": "1h"})]
        collector = guest.collector(lab.folder / "collector", *flags)
        lab.processes.append(collector.popen)
        known = {"control": f"{guest.address}:7471", "token": TOKEN, "translator_address": TRANSLATOR_ADDRESS}
        chain, wire = Chain(lab, 3), tap("tap0")
        switch = start_translator(lab, guest, known)
        chain.start([known], [{"dst_ip": "10.0.0.0/24"}], essential=True, immediate=True, congestion_quota=10)

        data = random.Random(3).randbytes(100_000)
        assert chain.echo_over_tcp(4000, 80, data) == data
        sender, receiver = chain.udp_pair(4001, 5000)
        sender.send(data[:1000])
        assert receiver.recv(2000) == data[:1000]
        chain.congest(1, (sender, receiver), chain.udp_pair(4004, 5004))
        unharmed = chain.assert_unharmed()

        def paths():
            rows = influx.rows("SELECT * FROM flow_path WHERE reason = 'new'")
            return len(rows) >= 4 and {(row["src_ip"], row["src_port"], row["path"]) for row in rows}

        assert eventually(paths, "four paths") == {
            (HOSTS[0], 4000, "101,102,103"),
            (HOSTS[1], 80, "103,102,101"),
            (HOSTS[0], 4001, "101,102,103"),
            (HOSTS[0], 4004, "101,102,103"),
        }
        end, *_ = eventually(lambda: influx.rows("SELECT * FROM congestion WHERE reason = 'end'"), "its end")
        episodes = influx.rows("SELECT * FROM congestion")
        assert episodes[0]["reason"] == "start"
        assert {(row["node_id"], row["egress_port"], row["queue_id"]) for row in episodes} == {
            ("102", str(RIGHT), "0")
        }
        assert 50 <= end["peak"] < 210 and ":4001" in end["flows"]
        hops = influx.rows("SELECT * FROM hop_latency WHERE src_port = 4001")
        assert max(hops, key=lambda row: row["value"])["node_id"] == "102"

        question = ("why", "--url", collector.url, "--set", f"http.token={TOKEN}", "--src-port", 4004)
        eventually(lambda: "While it stood full" in run(*question).stdout, "`why` to name a culprit")
        answer = run(*question).stdout
        assert f"node 102 port {RIGHT} queue 0" in answer
        assert re.findall(r"% udp [\d.]+:(\d+) > ", answer) == ["4001"]
        print(answer)

        def settled():
            ledger = collector.get("/api/v1/ledger")
            reporter, translator = ledger["reporter"], ledger["translator"]
            is_complete = reporter["key_writes"] + reporter["appends"] == translator["dta_received"]
            return (
                is_complete and translator["appends_pending"] == translator["essential_kept"] == 0 and ledger
            )

        ledger = eventually(settled, "the ledger to settle")
        translator = ledger["translator"]
        assert ledger["balanced"] and (translator["rejected"], translator["rdma_lost"]) == ({}, 0)
        assert translator["appends_written"] == ledger["collector"]["entries_drained"] > 0

        # Soft-RoCE does check: it answers one of the switch's writes again, but not with a bit of its ICRC flipped.
        time.sleep(1)
        write = next(frame for frame in roce(wire) if len(frame) > 100)
        wire.send(write[:-1] + bytes([write[-1] ^ 1]))
        time.sleep(2)
        assert not is_answered(wire)
        wire.send(write)
        eventually(lambda: is_answered(wire), "an answer")
        print(f"{unharmed} frames unharmed; congestion {end}; {translator}")

        # A skipped sequence number is a lost write to Soft-RoCE, whose NAK the switch must follow.
        last = int(re.search(r"= (\d+)", switch.command("register_read last_psns 0"))[1])
        switch.command(f"register_write last_psns 0 {last + 1}")
        chain.udp_pair(4002, 5002)[0].send(b"its path is lost")
        eventually(lambda: collector.get("/api/v1/ledger")["translator"]["resynchronisations"], "a NAK")
        chain.udp_pair(4003, 5003)[0].send(b"its path arrives")
        eventually(lambda: influx.rows("SELECT path FROM flow_path WHERE src_port = 4003"), "the next path")

        collector.stop()
        lab.processes.append(guest.collector(lab.folder / "restarted", *flags).popen)
        switch.wait_for("writing to the collector", times=2)

        def is_relearnt():
            sender.send(b"still here")
            return (
                len(influx.rows("SELECT path FROM flow_path WHERE src_port = 4001 AND reason = 'new'")) == 2
            )

        eventually(is_relearnt, "the restarted collector to learn the path")
