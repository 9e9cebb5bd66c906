"""Drives simple_switch through simple_switch_CLI, which comes with it and knows its Thrift interface."""

from __future__ import annotations

import json
import os
import re
import select
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from .config import Port
from .entries import Entry, Group, Mirror
from .errors import SwitchError
from .schema import Schema, last_part

PROMPT = b"RuntimeCmd: "
TIMEOUT = 30
DROP_PORT = 511


def _unqualified(described: dict[str, Any]) -> str:
    return re.sub(r"^pipe\.", "", described["name"])


class Bmv2:
    def __init__(self, schema: Schema, runtime: tuple[str, int], crcs: dict[str, tuple[int, bool]]) -> None:
        """v1model cannot name a polynomial. `crcs` has each action's, and whether it is reflected."""
        self._schema, self._crcs = schema, crcs
        self._handles: dict[tuple[object, ...], str] = {}
        self._where = f"simple_switch at {runtime[0]}:{runtime[1]}"
        command = ["simple_switch_CLI", "--thrift-ip", runtime[0], "--thrift-port", str(runtime[1])]
        try:
            # In a session of its own, so that it outlives a Ctrl-C for as long as it is needed.
            self._cli = subprocess.Popen(
                command,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                bufsize=0,
                start_new_session=True,
            )
        except FileNotFoundError:
            raise SwitchError("simple_switch_CLI, which comes with bmv2, is not on PATH") from None
        self._answer()

    def _answer(self) -> str:
        assert self._cli.stdout
        answer = b""
        while not answer.endswith(PROMPT):
            if not select.select([self._cli.stdout], [], [], TIMEOUT)[0]:
                raise SwitchError(f"{self._where} has not answered for {TIMEOUT} s")
            if not (more := os.read(self._cli.stdout.fileno(), 65_536)):
                last_words = answer.decode(errors="replace").strip().rpartition("\n")[2]
                raise SwitchError(f"cannot reach {self._where}: {last_words}")
            answer += more
        return answer[: -len(PROMPT)].decode(errors="replace")

    def _run(self, *words: object) -> str:
        assert self._cli.stdin
        command = " ".join(map(str, words))
        try:
            self._cli.stdin.write(f"{command}\n".encode())
        except BrokenPipeError:
            raise SwitchError(f"cannot reach {self._where}: simple_switch_CLI has ended") from None
        answer = self._answer()
        if refusal := re.search(r"^(Error|Invalid|\*\*\* ).*", answer, re.MULTILINE):
            raise SwitchError(f"{self._where} refused `{command}`: {refusal[0]}")
        return answer

    def _number(self, pattern: str, *words: object) -> int:
        answer = self._run(*words)
        if not (match := re.search(pattern, answer)):
            raise SwitchError(f"{self._where} answered `{words[0]}` with {answer!r}")
        return int(match[1])

    def take_over(self) -> list[Entry]:
        """Empties the switch, and stops its flooding and forwarding first."""
        with tempfile.TemporaryDirectory() as folder:
            self._run("write_config_to_file", path := Path(folder) / "program.json")
            program = json.loads(path.read_text())
        loaded = {table["name"] for pipeline in program["pipelines"] for table in pipeline["tables"]}
        if absent := {_unqualified(table) for table in self._schema.writable()} - loaded:
            raise SwitchError(f"{self._where} runs another program: it has no table {min(absent)}")
        groups = self._run("mc_dump")
        for node in re.findall(r"L1h=(\d+)", groups):
            self._run("mc_node_destroy", node)
        for group in re.findall(r"mgrp\((\d+)\)", groups):
            self._run("mc_mgrp_destroy", group)
        self._set_polynomials(program)
        for table in sorted(self._schema.writable(), key=lambda table: last_part(table["name"]) != "hosts"):
            self._run("table_clear", _unqualified(table))
        return []

    def clear(self, table_type: str) -> None:
        for array in self._schema.of_type(table_type):
            self._run(f"{table_type.lower()}_reset", _unqualified(array))

    def _set_polynomials(self, program: dict[str, Any]) -> None:
        custom = {each["name"] for each in program["calculations"] if each["algo"] == "crc32_custom"}
        for action in program["actions"]:
            for parameter in (each for step in action["primitives"] for each in step["parameters"]):
                if parameter["type"] == "calculation" and parameter["value"] in custom:
                    polynomial, reflected = self._crcs[last_part(action["name"])]
                    self._run(
                        "set_crc32_parameters", parameter["value"], polynomial, 0, 0, reflected, reflected
                    )

    def set_ports(self, ports: list[Port]) -> None:
        """simple_switch takes its ports on its command line, and they have no speed."""

    def set_group(self, group: Group) -> None:
        self._run("mc_mgrp_create", group.id)
        for rid, ports in enumerate(group.replicas):
            node = self._number(r"with handle (\d+)", "mc_node_create", rid, *ports)
            self._run("mc_node_associate", group.id, node)

    def set_mirror(self, mirror: Mirror) -> bool:
        self._run("mirroring_add", mirror.session, mirror.port)
        return False

    def set_recirculation(self, ports: list[int]) -> int:
        """simple_switch deflects nothing. Its drop port has a queue, from which the program recirculates."""
        return DROP_PORT

    def _action(self, entry: Entry) -> tuple[str, str, list[int]]:
        action = self._schema.action(entry)
        data = [entry.data[field["name"]] for field in action["data"]]
        return _unqualified(self._schema.table(entry.table)), action["name"], data

    def add(self, entry: Entry) -> None:
        table, action, data = self._action(entry)
        fields = [field["name"] for field in self._schema.table(entry.table)["key"]]
        key = [entry.key[name] for name in fields if name in entry.key]
        priority = [entry.priority] if len(key) < len(fields) else []
        handle = self._number(r"with handle (\d+)", "table_add", table, action, *key, "=>", *data, *priority)
        self._handles[entry.identity] = str(handle)

    def modify(self, entry: Entry) -> None:
        table, action, data = self._action(entry)
        self._run("table_modify", table, action, self._handles[entry.identity], *data)

    def delete(self, entry: Entry) -> None:
        self._run("table_delete", self._action(entry)[0], self._handles.pop(entry.identity))

    def write_register(self, name: str, index: int, value: int) -> None:
        self._run("register_write", _unqualified(self._schema.register(name, index)), index, value)

    def read_registers(self, name: str, indices: Sequence[int]) -> list[list[int]]:
        register = _unqualified(self._schema.register(name, 0))
        return [[self._number(r"\]= *(\d+)", "register_read", register, index)] for index in indices]

    def read_counters(self, name: str, indices: range) -> list[int]:
        counter = _unqualified(self._schema.counter(name, indices.start))

        return [self._number(r"(\d+) packets", "counter_read", counter, index) for index in indices]

    def close(self) -> None:
        self._cli.kill()
        self._cli.wait()
