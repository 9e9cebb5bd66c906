"""Dependencies point one way: between the top-level folders, and between the modules of app/."""

import graphlib
import json
import re
import subprocess
from collections import defaultdict
from pathlib import Path

import pytest
from harness import ROOT, require_program

ROLES = {"reporter", "translator", "collector", "baseline"}
MAY_USE = {
    "common": set(),
    **{role: {"common"} for role in ROLES},
    "history": {"common"},
    "exporters": {"common", "history"},
    "sim": {"common"},
    "app": {"common", *ROLES, "history", "exporters", "sim"},
    "tests": {"common", *ROLES, "history", "exporters", "sim", "app"},
}
WITHOUT_CRATES = {"p4", "dashboards", "python", "examples", "packaging", "scripts", "docs"}


def output_of(*command):
    return subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=True).stdout


def folder_of(path):
    return Path(path).relative_to(ROOT).parts[0]


def circle_in(graph):
    try:
        graphlib.TopologicalSorter(graph).prepare()
    except graphlib.CycleError as error:
        return error.args[1]


def module_graph(source):
    """What each of a crate's top modules uses of the others, by their own names or those that lib.rs exports."""
    root = next(path for path in (source / "lib.rs", source / "main.rs") if path.exists()).read_text()
    owners = {name: name for name in re.findall(r"^(?:pub )?mod (\w+);", root, re.MULTILINE)}
    for module, names in re.findall(r"^pub use (?:self::)?(\w+)::([^;]+);", root, re.MULTILINE):
        owners = dict.fromkeys(re.findall(r"\w+", names), module) | owners
    graph = defaultdict(set)
    for path in source.rglob("*.rs"):
        parts = path.relative_to(source).parts
        code = re.sub(r"//.*", "", path.read_text().split("#[cfg(test)]\nmod tests {")[0])
        from_root = "|".join(["crate", "::".join(["super"] * (len(parts) - (path.name == "mod.rs")))])
        used = re.findall(rf"(?<![\w:])(?:{from_root})::(\w+|\{{[^;]*\}})", code)
        names = {name for text in used for name in re.findall(r"(?<![\w:])\w+", text)}
        module = parts[0].removesuffix(".rs")
        if path.name != "tests.rs":
            graph[module] |= {owners[name] for name in names & owners.keys()} - {module}
    return graph


def test_the_top_level_is_that_of_the_architecture():
    folders = {line.split("/")[0] for line in output_of("git", "ls-files").splitlines() if "/" in line}
    assert folders - {".ci"} == MAY_USE.keys() | WITHOUT_CRATES


def test_each_folder_uses_only_those_below_it():
    assert circle_in(MAY_USE) is None
    metadata = output_of(require_program("cargo"), "metadata", "--no-deps", "--format-version", "1")
    crates = {crate["name"]: crate for crate in json.loads(metadata)["packages"]}
    uses = {name: [it for it in crate["dependencies"] if "path" in it] for name, crate in crates.items()}
    assert circle_in({name: {it["name"] for it in used} for name, used in uses.items()}) is None
    for name, used in uses.items():
        own = folder_of(crates[name]["manifest_path"])
        assert {folder_of(it["path"]) for it in used} - {own} <= MAY_USE[own], name


@pytest.mark.parametrize("source", sorted(ROOT.glob("app/*/src")), ids=lambda path: path.parent.name)
def test_the_modules_of_app_have_no_circle(source):
    assert circle_in(module_graph(source)) is None


def test_a_circle_is_found_through_an_exported_name_too(tmp_path):
    (tmp_path / "lib.rs").write_text("mod one;\nmod two;\npub use two::Thing;\n")
    (tmp_path / "one.rs").write_text("use crate::{Thing};\n")
    (tmp_path / "two").mkdir()
    (tmp_path / "two/mod.rs").write_text("use super::one::Other;\n")
    assert set(circle_in(module_graph(tmp_path))) == {"one", "two"}
