"""HTTP requests that are too large or too many."""

import contextlib
import http.client
import json
import socket
from select import select
from urllib.parse import urlsplit

import pytest
from caps import capped
from harness import LOCAL, PATIENCE, eventually, fetch


@pytest.fixture
def appliance(start):
    process = capped(start("run", *LOCAL))
    process.address = ("127.0.0.1", urlsplit(process.url).port)
    yield process
    assert process.stop()["balanced"]


def status_on(connection):
    response = http.client.HTTPResponse(connection)
    response.begin()
    response.read()
    return response.status


def status_of(address, request):
    with socket.create_connection(address, PATIENCE) as connection:
        # The refusal may come before all is sent.
        with contextlib.suppress(ConnectionError):
            connection.sendall(request)
        return status_on(connection)


def get(target, *headers):
    return "\r\n".join([f"GET {target} HTTP/1.1", "Host: localhost", *headers, "", ""]).encode()


def post_watch(port, length=0, stated=None):
    body = json.dumps({"dst_port": port}).encode().ljust(length)
    head = get("/api/v1/watches", "Content-Type: application/json", f"Content-Length: {stated or len(body)}")
    return b"POST" + head.removeprefix(b"GET") + body


def test_sizes_of_requests(appliance):
    for request, status in [
        (get("/healthz?".ljust(65_534, "x")), 200),
        (get("/healthz?".ljust(65_535, "x")), 414),
        (get("/healthz", "Long: " + "x" * 400_000), 200),
        (get("/healthz", "Long: " + "x" * 100_000_000), 431),
        (get("/healthz", *["Many: x"] * 99), 200),
        (get("/healthz", *["Many: x"] * 100), 431),
        (post_watch(1, 2 << 20), 200),
        (post_watch(1, (2 << 20) + 1), 400),
        (post_watch(1, 3 << 20, stated=1 << 60), 400),
        (get("/api/v1/events?limit=1000"), 200),
        (get("/api/v1/events?limit=1001"), 400),
    ]:
        assert status_of(appliance.address, request) == status, (request[:60], len(request))


def test_64_watches(appliance):
    assert [status_of(appliance.address, post_watch(port)) for port in range(65)] == [200] * 64 + [400]


def test_64_requests_wait_for_events(appliance):
    with contextlib.ExitStack() as stack:
        waiting = [
            stack.enter_context(socket.create_connection(appliance.address, PATIENCE)) for _ in range(65)
        ]
        for connection in waiting:
            connection.sendall(get("/api/v1/events/live?cursor=0&wait=30s"))
        (refused,) = select(waiting, [], [], PATIENCE)[0]
        assert status_on(refused) == 429 and fetch(f"{appliance.url}/healthz")[0] == 200


def test_more_queries_than_workers_wait_their_turn(appliance):
    with contextlib.ExitStack() as stack:
        asking = [
            stack.enter_context(socket.create_connection(appliance.address, PATIENCE)) for _ in range(200)
        ]
        for connection in asking:
            connection.sendall(get("/api/v1/events?limit=1000"))
        assert [status_on(connection) for connection in asking] == [200] * 200


def test_256_connections(appliance):
    with contextlib.ExitStack() as stack:
        held = [
            stack.enter_context(socket.create_connection(appliance.address, PATIENCE)) for _ in range(256)
        ]
        assert status_of(appliance.address, b"") == 503
        held[-1].sendall(get("/metrics", "Connection: close"))
        assert b"\nhopscope_http_connections_refused_total 1\n" in held[-1].makefile("rb").read()

    def is_served():
        with contextlib.suppress(OSError):
            return fetch(f"{appliance.url}/healthz")[0] == 200

    eventually(is_served, "room for a connection")
