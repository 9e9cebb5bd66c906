"""A reader may look at everything, but change nothing and take no packets."""

import json

import pytest
from harness import LOCAL, eventually, fetch, run, run_json, settings
from packets import Flow, Hop, report, send

TOKENS = {"http.token": "operator", "http.read_token": "reader"}
# Every other route that is no GET, or that gives a file, must need an operator.
HARMLESS = {"POST /api/v1/history", "GET /metrics"}


@pytest.fixture
def appliance(start):
    return start("run", *LOCAL, *settings(TOKENS))


def test_every_route_says_who_may_use_it_and_keeps_to_that(appliance):
    by_role = {"anyone": set(), "reader": set(), "operator": set()}
    for path, methods in appliance.get("/api/v1/openapi.json")["paths"].items():
        for method, operation in methods.items():
            method, role = method.upper(), operation["x-role"]
            by_role[role].add(f"{method} {path}")
            gives_file = operation["responses"]["200"]["content"].keys() - {"application/json"}
            if (method != "GET" or gives_file) and f"{method} {path}" not in HARMLESS:
                assert role == "operator", (method, path)
            url = appliance.url + path + "?wait=0s" * path.endswith("/live")
            statuses = [fetch(url, token, method)[0] for token in (None, "other", "reader", "operator")]
            refusals = [status if status in (401, 403) else None for status in statuses]
            expected = {"anyone": [None] * 3, "reader": [401, 401, None], "operator": [401, 401, 403]}
            assert refusals == [*expected[role], None], (method, path)
    assert by_role["anyone"] == {"GET /healthz", "GET /api/v1/openapi.json"}
    assert len(by_role["reader"]) > 20 and len(by_role["operator"]) >= 4


def test_a_reader_sees_a_plot_without_its_packets(appliance):
    reader, operator = (("--url", appliance.url, "--set", f"{key}={TOKENS[key]}") for key in sorted(TOKENS))
    assert "need http.token" in run("watch", "add", "--dst-port", 80, *reader, status=1).stderr
    run("watch", "add", "--dst-port", 80, *operator)
    assert len(run_json("watch", "list", *reader)) == 1

    def get(route, token):
        return json.loads(fetch(f"{appliance.url}/api/v1/{route}", token)[1])

    def has_packets():
        send(appliance.address_of("reports"), report(Flow(), [Hop(1)]))
        return get("packets/plot", "operator").get("packets")

    eventually(has_packets, "a stored packet")
    plot = get("packets/plot", "reader")
    assert plot["count"] > 0 and not plot.get("packets")
    assert [get("status", token)["is_read_only"] for token in ("reader", "operator")] == [True, False]


@pytest.mark.parametrize(
    ("tokens", "complaint"),
    [
        ({"http.read_token": "a"}, "needs http.token"),
        ({"http.read_token": "a", "http.token": "a"}, "must differ"),
        ({"http.read_token": '""', "http.token": "a"}, "not empty"),
    ],
)
def test_a_read_token_that_would_guard_nothing_is_refused(tokens, complaint, tmp_path):
    assert complaint in run("run", *LOCAL, *settings(tokens), status=2, cwd=tmp_path).stderr
