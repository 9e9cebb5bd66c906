"""The Python client, the examples of its page, and the OpenAPI description against the demo's real answers."""

import json
import re
import subprocess
import sys

import jsonschema
import pytest
from harness import LOCAL, PATIENCE, ROOT, Process, environment, eventually, fetch
from hopscope import Client, HopscopeError
from openapi_spec_validator import validate

*ON_THE_DEMO, ON_THE_BACK_END = re.findall(
    r"```python\n(.*?)```", (ROOT / "docs/guides/python.md").read_text(), re.DOTALL
)


def run_example(code, **variables):
    env = environment({"PYTHONPATH": str(ROOT / "python"), **variables})
    command = [sys.executable, "-W", "error", "-c", code]
    result = subprocess.run(
        command, env=env, capture_output=True, text=True, timeout=2 * PATIENCE, check=False
    )
    assert result.returncode == 0, result.stderr
    return result.stdout


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    process = Process(tmp_path_factory.mktemp("demo") / "process", "demo", *LOCAL[:2])
    yield process
    process.kill()


def test_the_examples_run_on_the_demo(demo):
    expected = [
        "these flows filled it",
        "10 paths of a second ago",
        "seconds have statistics",
        "Name: delay, dtype: Int64",
    ]
    for code, words in zip(ON_THE_DEMO, expected, strict=True):
        assert words in run_example(code, HOPSCOPE_URL=demo.url)


def test_the_example_sends_dta(roles, tmp_path):
    (tmp_path / "backend.toml").write_text(
        re.search(r"```toml\n(.*?)```", (ROOT / "docs/guides/own-data.md").read_text(), re.DOTALL)[1]
    )
    collector, _ = roles.collector("--config", tmp_path / "backend.toml"), roles.translator()
    printed = run_example(ON_THE_BACK_END, HOPSCOPE_URL=collector.url, TRANSLATOR=roles.translator_host)
    assert printed == f"{(42).to_bytes(4)} {[(9).to_bytes(4)]}\n"


def test_lists_follow_cursors_and_refusals_keep_their_words(demo):
    client = Client(demo.url)
    eventually(lambda: client.ledger()["events"] > 3000, "events")
    assert len({event["id"] for event in client.events(limit=1500)}) == 1500
    with pytest.raises(HopscopeError, match="src_ip: `nowhere` is not an IP address") as refusal:
        client.why(src_ip="nowhere")
    assert refusal.value.status == 400
    with pytest.raises(HopscopeError, match="since: `1M` is ambiguous"):
        next(client.events(since="1M"))


def test_openapi_describes_the_parameters_and_the_answers(demo):
    description, client = demo.get("/api/v1/openapi.json"), Client(demo.url)
    validate(description)
    client.watch(protocol="udp")
    eventually(lambda: client.incident_files() and list(client.packets(limit=1)), "a file and a packet")
    assert client.packets_arrow(until="1s").num_rows <= len(client.packets_frame())
    shared = description["components"]["parameters"]
    gets = {
        route: operations["get"] for route, operations in description["paths"].items() if "get" in operations
    }
    takes = {
        route: {it.get("name") or shared[it["$ref"].rpartition("/")[2]]["name"] for it in get["parameters"]}
        for route, get in gets.items()
    }
    for route, get in gets.items():
        content = get["responses"]["200"]["content"]
        needs_input = any(parameter.get("required") for parameter in get["parameters"])
        if needs_input or "application/json" not in content:
            continue
        status, body = fetch(demo.url + route)
        schema = content["application/json"]["schema"] | {"components": description["components"]}
        assert status == 200, body
        jsonschema.validate(json.loads(body), schema)
        for name in takes[route]:
            assert "no such parameter" not in fetch(f"{demo.url}{route}?{name}=1")[1], (route, name)
        for name in set().union(*takes.values()) - takes[route] if takes[route] else ():
            status, body = fetch(f"{demo.url}{route}?{name}=1")
            assert status == 400 and ("no such parameter" in body or name in ("node", "since", "cursor")), (
                body
            )
