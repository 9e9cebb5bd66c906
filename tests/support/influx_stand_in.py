"""Servers that answer as the source of InfluxDB 2.9.1 and 3.10.1 says they do."""

import gzip
import json
import re
import threading
import urllib.parse
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from harness import PATIENCE


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_GET(self):
        url = urllib.parse.urlsplit(self.path)
        body = self.rfile.read(int(self.headers.get("content-length", 0)))
        body = gzip.decompress(body) if self.headers.get("content-encoding") else body
        query = dict(urllib.parse.parse_qsl(url.query))
        status, reply = self.server.answer(url.path, query, body.decode())
        reply = b"" if reply is None else json.dumps(reply).encode()
        self.send_response(status)
        self.send_header("X-Influxdb-Version", self.server.version)
        self.send_header("content-length", str(len(reply)))
        self.end_headers()
        self.wfile.write(reply)

    do_POST = do_GET

    def log_message(self, *_):
        pass


class _StandIn(ThreadingHTTPServer):
    request_queue_size = 128

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.flags = ["--influx", f"http://127.0.0.1:{self.server_port}"]
        # Each one's retention in seconds, or None.
        self.databases = {}
        self.lines = set()
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def ids(self):
        return {found[1] for line in self.lines.copy() if (found := re.search(r'id="(\w{32})"', line))}


class Influx2(_StandIn):
    version = "v2.9.1"
    may_create = False
    is_deleting_shard = False

    def answer(self, path, query, body):
        if path == "/ping":
            return 204, None
        if path == "/query":
            error = {"error": "not implemented: CREATE DATABASE"} if "CREATE" in query["q"] else {}
            return 200, {"results": [{"statement_id": 0} | error]}
        if path == "/api/v2/orgs":
            return 200, {"orgs": [{"id": "0123456789abcdef", "name": "lab"}]}
        if path == "/api/v2/buckets":
            return self._create(json.loads(body)) if body else self._list(query["name"])
        if query["db"] not in self.databases:
            return 404, {"code": "not found", "message": "no dbrp mapping found"}
        if self.is_deleting_shard:
            cause = f"partial write: shard 7 is pending deletion dropped={len(body.splitlines())}"
            return 422, {
                "code": "unprocessable entity",
                "message": f"failure writing points to database: {cause}",
            }
        self.lines.update(body.splitlines())
        return 204, None

    def _create(self, bucket):
        if not self.may_create:
            return 401, {
                "code": "unauthorized",
                "message": "write:orgs/0123456789abcdef/buckets is unauthorized",
            }
        assert bucket["orgID"] == "0123456789abcdef"
        self.databases[bucket["name"]] = (
            sum(rule["everySeconds"] for rule in bucket["retentionRules"]) or None
        )
        return 201, bucket

    def _list(self, name):
        rules = [{"type": "expire", "everySeconds": self.databases.get(name) or 0}]
        return 200, {"buckets": [{"name": name, "retentionRules": rules}] * (name in self.databases)}


class Influx3(_StandIn):
    version = "3.10.1"
    # A write is answered at the next flush. With this set, that comes once so many lines wait.
    flush_at = 0

    def __init__(self):
        super().__init__()
        self.fault_of = lambda line: None
        self.flushed = threading.Event()

    def answer(self, path, query, body):
        if path == "/ping":
            return 200, {"version": self.version}
        if path == "/query":
            return (400, {"error": "not implemented"}) if "CREATE" in query["q"] else (200, {"results": [{}]})
        if path == "/api/v3/query_sql":
            return 200, [
                {"database_name": name} | ({"retention_period_ns": seconds * 10**9} if seconds else {})
                for name, seconds in self.databases.items()
            ]
        if path == "/api/v3/configure/database":
            wanted = json.loads(body)
            if wanted["db"] in self.databases:
                return 409, {"error": "attempted to create a resource that already exists"}
            self.databases[wanted["db"]] = int(wanted["retention_period"].removesuffix("s"))
            return 200, None
        assert query.get("no_sync") != "true", "a crash would lose what was confirmed"
        self.databases.setdefault(query["db"], None)
        return self._write(body.splitlines(), accept_partial=path == "/api/v3/write_lp")

    def _write(self, lines, accept_partial):
        faults = [
            {"error_message": fault, "line_number": number, "original_line": line[:20]}
            for number, line in enumerate(lines, 1)
            if (fault := self.fault_of(line))
        ]
        if faults and not accept_partial:
            return 400, {"error": "line protocol parsing error", "data": faults[0]}
        self.lines.update(line for line in lines if not self.fault_of(line))
        if len(self.lines) >= self.flush_at:
            self.flushed.set()
        if not self.flushed.wait(PATIENCE):
            return 503, None
        if faults:
            is_limit = any("would exceed" in fault["error_message"] for fault in faults)
            return 422 if is_limit else 400, {
                "error": "partial write of line protocol occurred",
                "data": faults,
            }
        return 204, None
