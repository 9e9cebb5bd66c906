"""Runs the hopscope binary as a user does, and reads InfluxDB and Kafka with other people's clients."""

import json
import os
import re
import shutil
import signal
import subprocess
import time
import urllib.error
import urllib.parse
import urllib.request
from datetime import datetime
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
BINARY = Path(os.environ.get("HOPSCOPE_BIN", ROOT / "target/debug/hopscope")).resolve()
# Generous, since nothing here measures speed.
PATIENCE = 60
# For `run`: any free ports, on loopback.
LOCAL = ("--http", "127.0.0.1:0", "--listen", "127.0.0.1:0")

_http = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def missing(what):
    """Fails in CI and skips, loudly, anywhere else."""
    if os.environ.get("CI") == "true":
        pytest.fail(f"{what}, and CI must run every test")
    pytest.skip(f"NOT TESTED: {what}")


def require_variable(name):
    return os.environ.get(name) or missing(f"{name} is not set")


def require_program(name):
    return shutil.which(name) or missing(f"{name} is not installed")


def environment(extra=None):
    own = {name: value for name, value in os.environ.items() if not name.startswith("HOPSCOPE_")}
    return {**own, **(extra or {})}


def run(*arguments, status=0, env=None, **options):
    """Runs a command to its end and checks its exit status."""
    result = subprocess.run(
        [BINARY, *map(str, arguments)],
        capture_output=True,
        text=True,
        timeout=3 * PATIENCE,
        env=environment(env),
        check=False,
        **options,
    )
    assert result.returncode == status, f"exit {result.returncode}: {result.stderr}"
    return result


def run_json(*arguments, **options):
    return [json.loads(line) for line in run(*arguments, "--json", **options).stdout.splitlines()]


def settings(values):
    return [word for key, value in values.items() for word in ("--set", f"{key}={value}")]


def replay(*arguments):
    """The events and the ledger."""
    *events, ledger = run_json("replay", *arguments)
    assert ledger["type"] == "ledger" and ledger["balanced"], ledger
    return events, ledger


def nanoseconds(text):
    return int(datetime.fromisoformat(text[:19] + "Z").timestamp()) * 10**9 + int(text[20:29])


def eventually(probe, what, patience=PATIENCE, pause=0.05):
    """Returns the probe's first true answer."""
    deadline = time.monotonic() + patience
    while not (answer := probe()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(pause)
    return answer


def fetch(url, token=None, method="GET"):
    """The status and the body."""
    headers = {"Authorization": f"Bearer {token}"} if token else {}
    try:
        request = urllib.request.Request(url, headers=headers, method=method)
        with _http.open(request, timeout=PATIENCE) as response:
            return response.status, response.read().decode(errors="replace")
    except urllib.error.HTTPError as error:
        return error.code, error.read().decode()


class Process:
    """A command that runs until stopped. Give it port 0, and it says which port it got."""

    def __init__(self, folder, *arguments, env=None):
        folder.mkdir(parents=True)
        self._out, self._err = folder / "stdout", folder / "stderr"
        with self._out.open("w") as out, self._err.open("w") as err:
            command = [BINARY, *map(str, arguments), "--json"]
            self.popen = subprocess.Popen(command, stdout=out, stderr=err, cwd=folder, env=environment(env))

    @property
    def output(self):
        return self._out.read_text() + self._err.read_text()

    def wait_for(self, pattern):
        def found():
            has_ended = self.popen.poll() is not None
            match = re.search(pattern, self.output)
            assert match or not has_ended, f"it ended: {self.output}"
            return match

        return eventually(found, f"/{pattern}/ in the output")

    @property
    def url(self):
        return self.wait_for(r'(?:serving |"url":")(http://[\d.]+:\d+)["\s]')[1]

    def address_of(self, what):
        """`what` is "reports", "DTA" or "control"."""
        host, port = self.wait_for(rf"for {what} on \w+ ([\d.]+|\[::\]):(\d+)\s").groups()
        return host.replace("[::]", "127.0.0.1"), int(port)

    def get(self, route, **parameters):
        status, body = fetch(f"{self.url}{route}?{urllib.parse.urlencode(parameters)}")
        assert status == 200, body
        return json.loads(body)

    def stop(self):
        """Stops it in good order and returns its last ledger."""
        self.popen.send_signal(signal.SIGTERM)
        assert self.popen.wait(PATIENCE) == 0, self.output
        return json.loads(self._out.read_text().splitlines()[-1])

    def kill(self):
        self.popen.kill()
        self.popen.wait()


class Influx:
    """A database of one test's own."""

    def __init__(self, url, database):
        self.url, self.database = url, database
        self.flags = ["--influx", url, "--set", f"influx.database={database}"]

    def rows(self, query):
        parameters = urllib.parse.urlencode({"db": self.database, "q": query, "epoch": "ns"})
        status, body = fetch(f"{self.url}/query?{parameters}")
        assert status == 200, body
        (result,) = json.loads(body)["results"]
        assert "error" not in result or "database not found" in result["error"], result
        return [
            series.get("tags", {}) | dict(zip(series["columns"], values, strict=True))
            for series in result.get("series", [])
            for values in series.get("values", [])
        ]


class Kafka:
    """Topics of one test's own."""

    def __init__(self, broker, prefix):
        self.broker, self.prefix = broker, prefix
        self.flags = ["--kafka", broker, *settings({"kafka.topic_prefix": prefix, "kafka.partitions": 2})]

    def events(self, topic):
        command = [
            require_program("kcat"),
            "-b",
            self.broker,
            "-C",
            "-e",
            "-q",
            "-t",
            f"{self.prefix}.{topic}",
        ]
        output = subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE, check=True).stdout
        return [json.loads(line) for line in output.splitlines()]
