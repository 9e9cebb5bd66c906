"""`make soak`: the churn workload for half an hour, through `run` and through the three roles with both sinks."""

import json
import os
import socket
import statistics
import struct
import subprocess
import time
from pathlib import Path

from harness import BINARY, LOCAL, environment, eventually, settings

SECONDS = int(os.environ.get("SOAK_SECONDS", "1800"))
RATE = int(os.environ.get("SOAK_RATE", "2000"))
SAMPLES = 90
MIB = 1 << 20
# The workload opens with one report of each flow, and churns only after that.
OPENING = 1_000_000
PCAP_HEADER, RECORD_HEADER, FRAME_HEADERS = 24, 16, 42

# Small enough that every table, ring and folder turns over many times.
CAPS_MIB = {"journal.max_mib": 16, "watch.max_mib": 8, "recorder.max_mib": 8}
CAPS_MIB |= {"history.paths_max_mib": 8, "history.latencies_max_mib": 8}
TIGHT = settings(
    CAPS_MIB
    | {
        "detect.refresh": "2s",
        "collector.store_mib": 1,
        "delivery.buffer": 16384,
        "recorder.buffer_mib": 4,
        "recorder.interval": "10s",
        "watch.flows": "[{dst_port = 53}]",
    }
)
# What docs/reference/limits.md allows the journal and the index beyond their caps, and one file being written in each folder.
DISK_LIMIT_MIB = sum(CAPS_MIB.values()) + 1 + 17 + 4 + 8
GROWTH_LIMIT_MIB = 4


def churn(count):
    command = [BINARY, "bench", "generate", "--workload=churn", f"--reports={OPENING + count}", "/dev/stdout"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, env=environment()) as generator:
        generator.stdout.read(PCAP_HEADER)
        for number in range(OPENING + count):
            (length,) = struct.unpack_from("<I", generator.stdout.read(RECORD_HEADER), 8)
            frame = generator.stdout.read(length)
            if number >= OPENING:
                yield frame[FRAME_HEADERS:]


def disk_mib(folder):
    listing = subprocess.run(["du", "-sb", folder], capture_output=True, text=True, check=False).stdout
    return int(listing.split()[0]) / MIB


def measure(process, folder):
    own = Path(f"/proc/{process.popen.pid}")
    status = dict(line.split(":", 1) for line in (own / "status").read_text().splitlines())
    ledger = process.get("/api/v1/ledger")
    return {
        "rss_mib": int(status["VmRSS"].split()[0]) / 1024,
        "threads": int(status["Threads"]),
        "files": len(os.listdir(own / "fd")),
        "disk_mib": disk_mib(folder) if folder else 0,
        "events": ledger["events"],
        "balanced": ledger["balanced"],
    }


def summarise(samples):
    """The first third is the warm-up."""
    warm = samples[SAMPLES // 3 :]
    rss = [sample["rss_mib"] for sample in warm]
    halves = (warm[: len(warm) // 2], warm[len(warm) // 2 :])
    return {
        "rss_mib": round(statistics.median(rss), 1),
        "rss_growth_mib": round(statistics.linear_regression(range(len(rss)), rss).slope * len(rss), 2),
        **{name: [min(sample[name] for sample in half) for half in halves] for name in ("files", "threads")},
        "peak_disk_mib": round(max(sample["disk_mib"] for sample in samples), 1),
        "balanced": all(sample["balanced"] for sample in samples),
    }


def test_memory_is_flat_disk_is_bounded_and_the_ledger_balances(start, roles, influx, kafka, tmp_path):
    processes = {
        "run": start("run", *LOCAL, *TIGHT, "--data-dir", tmp_path / "run"),
        "collector": roles.collector(*TIGHT, *influx.flags, *kafka.flags),
        "translator": roles.translator(*TIGHT),
        "reporter": roles.reporter(*TIGHT),
    }
    folders = {"run": tmp_path / "run", "collector": roles.folder}
    ports = [processes[name].address_of("reports") for name in ("run", "reporter")]
    samples, count, began = {name: [] for name in processes}, SECONDS * RATE, None
    with socket.socket(type=socket.SOCK_DGRAM) as sender, (tmp_path / "samples.jsonl").open("w") as log:
        for sent, payload in enumerate(churn(count), start=1):
            began = began or time.monotonic()
            for port in ports:
                sender.sendto(payload, port)
            if sent % 50 == 0:
                time.sleep(max(0, began + sent / RATE - time.monotonic()))
            if sent % (count // SAMPLES) == 0:
                for name, process in processes.items():
                    samples[name].append(measure(process, folders.get(name)))
                    print(json.dumps({"process": name, **samples[name][-1]}), file=log, flush=True)

    summaries = {name: summarise(own) for name, own in samples.items()}
    print(f"\n{SECONDS} s at {RATE} reports a second; every sample is in {log.name}")
    for name, summary in summaries.items():
        print(name, json.dumps(summary))
    eventually(
        lambda: all(
            sink["events_pending"] == 0
            for sink in processes["collector"].get("/api/v1/ledger")["sinks"].values()
        ),
        "the sinks to catch up",
    )
    ledgers = {name: processes[name].stop() for name in ("run", "reporter", "translator", "collector")}
    for name in folders:
        print(name, json.dumps({key: ledgers[name].get(key) for key in ("journal", "archive", "sinks")}))

    for name, summary in summaries.items():
        assert summary["rss_growth_mib"] < GROWTH_LIMIT_MIB, name
        assert summary["peak_disk_mib"] < DISK_LIMIT_MIB, name
        # Connections and their threads come and go, so each half is judged by its least.
        assert all(later <= earlier + 2 for earlier, later in (summary["files"], summary["threads"])), name
        assert summary["balanced"] and ledgers[name]["balanced"], name
    for name in folders:
        ledger, events = ledgers[name], [sample["events"] for sample in samples[name]]
        journal, third = ledger["journal"], SAMPLES // 3
        assert ledger["reports_received"] == count, name
        assert events[-1] - events[-2] > (events[third] - events[0]) / third / 2, f"{name} has slowed"
        assert journal["events_written"] == ledger["events"], name
        assert journal["events_retired"] > journal["events_written"] / 2, name
        assert ledger["archive"]["files_retired"] > 0, name
    for name, sink in ledgers["collector"]["sinks"].items():
        assert sink["events_delivered"] == ledgers["collector"]["events"], name
