"""Commands, flags, settings and the Python API."""

import inspect
import re
import subprocess
import typing

import hopscope
from harness import BINARY, ROOT, run, run_json
from snapshot import FIXTURES, check, released, values


def commands(*path):
    name, text = " ".join(("hopscope", *path)), run(*path, "--help").stdout
    yield name
    usage = re.search(r"^Usage: (.*)", text, re.MULTILINE)[1]
    yield f"{name} needs {len(re.findall(r'<(?!COMMAND)', usage))} arguments"
    for entry in re.split(r"\n(?= {2,6}[-<\[](?! ))", text)[1:]:
        flag = re.match(r" +(?:(-\w), )?(--[\w-]+)( \[?<)?", entry)
        if not flag:
            continue
        yield f"{name} {flag[2]}{' VALUE' if flag[3] else ''}"
        if flag[1]:
            yield f"{name} {flag[1]} is {flag[2]}"
        for kind, value in re.findall(r"\[(default|env): ([^\s=\]]+)=?\]", entry):
            yield f"{name} {flag[2]} has the {kind} {value}"
    # Whatever their headings, the commands are the indented words that have a description beside them.
    for command in re.findall(r"^  ([a-z][\w-]*)  +\S", text, re.MULTILINE):
        if command != "help":
            yield from commands(*path, command)


def test_commands_and_flags():
    check("commands", commands())


def keys(path, table):
    for name, value in table.items():
        yield from keys(f"{path}{name}.", value) if value and isinstance(value, dict) else [f"{path}{name}"]


def is_setting(key):
    command = [BINARY, "config", "show", "--set", f"{key}=?"]
    return b"no such setting" not in subprocess.run(command, capture_output=True, check=False).stderr


def test_settings_and_their_defaults():
    (defaults,) = run_json("config", "show")
    # Those with no default are not shown, and have to be tried.
    manual = "".join(page.read_text() for page in (ROOT / "docs").rglob("*.md"))
    named = {
        *re.findall(r"`([a-z]+\.[a-z_.]+)`", manual),
        *(fact.split()[0] for fact in released("settings")),
    }
    assert not is_setting("http.nonsense")
    shown = set(keys("", defaults))
    check("settings", [*shown, *values("", defaults), *filter(is_setting, named - shown)])


def test_a_settings_file_with_every_kind_of_table_means_what_it_did():
    shown, defaults = (
        set(values("", run_json("config", "show", *flags)[0]))
        for flags in (["--config", FIXTURES / "settings.toml"], [])
    )
    check("settings-file", shown - defaults)


def test_variables_and_the_spellings_of_choices():
    variables = {
        "HOPSCOPE_INFLUX": "http://localhost:1",
        "HOPSCOPE_KAFKA": "localhost:2",
        "HOPSCOPE_HTTP": "127.0.0.1:3",
        "HOPSCOPE_LISTEN": "127.0.0.1:4",
        "HOPSCOPE_DATA_DIR": "/data",
        "HOPSCOPE_DETECT_HOP_LATENCY": "5ns",
        "HOPSCOPE_DETECT__FLOW_LATENCY": "6US",
    }
    choices = {
        "REPORTER_DIALECT": "spec onos intcollector geant géant sdfabric sd-fabric noviflow amlight bmv2",
        "REPORTER_TIME_UNIT": "ns us µs ms",
        "DETECT_MODE": "interval",
        "COLLECTOR_RESPONDER": "verbs built-in",
    }
    chosen = [(f"HOPSCOPE_{name}", word) for name, words in choices.items() for word in words.split()]
    defaults, facts = set(values("", run_json("config", "show")[0])), []
    for name, text in [*variables.items(), *chosen]:
        changes = set(values("", run_json("config", "show", env={name: text})[0])) - defaults
        facts += [f"{name}={text} gives {change}" for change in changes]
    check("variables", facts)


def signature(name, function):
    parameters = inspect.signature(function).parameters.values()
    variadic = (inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD)
    yield f"{name} needs {[it.name for it in parameters if it.default is it.empty and it.kind not in variadic]}"
    for at, it in enumerate(parameters):
        place = f"at {at}" if it.kind == it.POSITIONAL_OR_KEYWORD else it.kind.description
        yield f"{name} takes {it.name}, {place}" + ("" if it.default is it.empty else f" = {it.default!r}")


def python_api():
    for name in hopscope.__all__:
        item = getattr(hopscope, name)
        yield name
        if typing.is_typeddict(item):
            yield from (f"{name}[{key!r}]" for key in item.__annotations__)
        elif inspect.isclass(item):
            yield from (f"{name} is a {base.__name__}" for base in item.__mro__[1:-1])
            for method, function in inspect.getmembers(item, inspect.isfunction):
                if method.startswith("__") or not method.startswith("_"):
                    yield from signature(f"{name}.{method}", function)


def test_the_python_api():
    check("python", python_api())
