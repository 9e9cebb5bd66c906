"""What alerts are sent to: Debian's Alertmanager and rsyslog, and a web server that stands in for the others."""

import json
import random
import socket
import subprocess
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from harness import ROOT, eventually, fetch, missing, require_program


def free_port():
    """Below those that Linux hands out, so that none takes it during an outage."""
    for port in random.sample(range(12_000, 20_000), 100):
        with socket.socket() as tcp, socket.socket(type=socket.SOCK_DGRAM) as udp:
            try:
                tcp.bind(("127.0.0.1", port))
                udp.bind(("127.0.0.1", port))
            except OSError:
                continue
            return port
    raise AssertionError("found no free port")


class Webhook:
    """Keeps what it answers with 200. `answer` gives the status, the headers and the body for a message."""

    def __init__(self, tls=None):
        self.messages, self.requests, self.answer = [], [], lambda _: (200, {}, "ok")
        own = self

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                message = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
                own.requests.append((time.monotonic(), self.path, self.headers))
                status, headers, body = own.answer(message)
                own.messages += [message] * (status == 200)
                self.send_response(status)
                for header in (headers | {"Content-Length": len(body)}).items():
                    self.send_header(*header)
                self.end_headers()
                self.wfile.write(body.encode())

            def log_message(self, *_):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        if tls:
            self._server.socket = tls.wrap_socket(self._server.socket, server_side=True)
        self.url = f"http{'s' * bool(tls)}://127.0.0.1:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()

    def wait_for(self, count):
        eventually(lambda: len(self.messages) >= count, f"{count} messages")
        return self.messages

    def stop(self):
        self._server.shutdown()
        self._server.server_close()


class _Server:
    """It keeps its port from one start to the next."""

    def __init__(self, folder):
        folder.mkdir()
        self.folder, self.port, self._process = folder, free_port(), None

    def _start(self, command, env=None):
        with (self.folder / "log").open("a") as log:
            self._process = subprocess.Popen(command, stdout=log, stderr=log, env=env)

        def is_listening():
            assert self._process.poll() is None, (self.folder / "log").read_text()
            with socket.socket() as probe:
                return probe.connect_ex(("127.0.0.1", self.port)) == 0

        eventually(is_listening, f"{command[0]} to listen")

    def stop(self):
        if self._process:
            self._process.kill()
            self._process.wait()


class Alertmanager(_Server):
    """It passes each alert on to a webhook, and resolves one that is not sent again for 4 s."""

    def start(self, webhook):
        route = {"receiver": "pager", "group_by": ["alert_id"], "group_wait": "1s", "group_interval": "1s"}
        pager = {"name": "pager", "webhook_configs": [{"url": webhook.url}]}
        config = {"global": {"resolve_timeout": "4s"}, "route": route, "receivers": [pager]}
        (self.folder / "config.yml").write_text(json.dumps(config))
        self._start(
            [
                require_program("prometheus-alertmanager"),
                f"--config.file={self.folder}/config.yml",
                f"--storage.path={self.folder}/data",
                f"--web.listen-address=127.0.0.1:{self.port}",
                "--cluster.listen-address=",
            ]
        )

    @property
    def url(self):
        return f"http://127.0.0.1:{self.port}"

    def firing(self):
        return json.loads(fetch(f"{self.url}/api/v2/alerts")[1])


class Rsyslog(_Server):
    """It parses each message as RFC 5424, and writes the parts as JSON."""

    PARTS = ("inputname", "protocol-version", "pri-text", "app-name", "msgid", "structured-data", "msg")

    def start(self):
        root = ROOT / ".tools/rsyslog"
        if not root.exists():
            missing("rsyslog is not unpacked; run scripts/prerequisites.sh test")
        (modules,) = root.glob("usr/lib/*/rsyslog")
        parts = "".join(f'property(outname="{it}" name="{it}" format="jsonf")\n' for it in self.PARTS)
        (self.folder / "rsyslog.conf").write_text(
            f"""
            global(workDirectory="{self.folder}" processInternalMessages="on")
            module(load="imudp")
            module(load="imtcp")
            template(name="parts" type="list" option.jsonf="on") {{ {parts} }}
            ruleset(name="alerts" parser="rsyslog.rfc5424") {{
                action(type="omfile" file="{self.folder}/messages" template="parts")
            }}
            input(type="imudp" address="127.0.0.1" port="{self.port}" ruleset="alerts")
            input(type="imtcp" address="127.0.0.1" port="{self.port}" ruleset="alerts")
            *.* action(type="omfile" file="{self.folder}/own")
            """
        )
        command = [root / "usr/sbin/rsyslogd", "-n", "-iNONE", "-f", self.folder / "rsyslog.conf"]
        self._start(command, {"RSYSLOG_MODDIR": f"{modules}/", "LD_LIBRARY_PATH": str(modules.parent)})

    def messages(self, transport):
        file = self.folder / "messages"
        lines = file.read_text().split("\n")[:-1] if file.exists() else []
        return [it for it in map(json.loads, lines) if it["inputname"] == f"im{transport}"]
