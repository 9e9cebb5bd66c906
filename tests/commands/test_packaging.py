"""The Debian package and the wheel, used away from the checkout."""

import os
import re
import subprocess
import sys
from pathlib import Path

import harness
import pytest
from harness import BINARY, LOCAL, PATIENCE, ROOT, eventually, fetch, replay, require_program, run


def output_of(*command, **options):
    result = subprocess.run(
        command, capture_output=True, text=True, timeout=5 * PATIENCE, check=False, **options
    )
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


@pytest.fixture(scope="module")
def unpacked(tmp_path_factory):
    folder = tmp_path_factory.mktemp("package")
    require_program("dpkg-shlibdeps")
    package = output_of(ROOT / "packaging/deb.sh", BINARY, folder).strip()
    output_of("dpkg-deb", "--raw-extract", package, folder / "root")
    return folder / "root"


def test_the_packaged_binary_runs_the_demo_and_a_replay(unpacked, start, tmp_path, monkeypatch):
    monkeypatch.setattr(harness, "BINARY", unpacked / "usr/bin/hopscope")
    monkeypatch.chdir(tmp_path)
    demo = start("demo", *LOCAL[:2])
    eventually(lambda: demo.get("/api/v1/flows")["items"], "flows")
    assert fetch(f"{demo.url}/assets/app.js")[0] == 200
    run("fabric", "--write", "trace.pcap", "--duration", "200ms")
    events, _ = replay("trace.pcap")
    assert "flow_path" in {event["type"] for event in events}


def test_the_package_names_its_libraries_and_its_settings_file(unpacked):
    depends = re.search(r"^Depends: (.*)", (unpacked / "DEBIAN/control").read_text(), re.MULTILINE)[1]
    assert all(re.search(rf"\b{library}\S* \(>= ", depends) for library in ("libc6", "libssl", "zlib1g"))
    (conffile,) = (unpacked / "DEBIAN/conffiles").read_text().split()
    assert "librdkafka" in (unpacked / "usr/share/doc/hopscope/copyright").read_text()
    run("config", "show", unpacked / conffile[1:])


def test_the_packaged_manual_has_every_file_that_it_links_to(unpacked):
    pages = (unpacked / "usr/share/doc/hopscope").rglob("*.md")
    links = [
        page.parent / link for page in pages for link in re.findall(r"\]\(([\w./-]+)[#)]", page.read_text())
    ]
    assert len(links) > 100 and [link for link in links if not link.exists()] == []


def test_the_settings_files_suggestions_are_valid(tmp_path):
    text = re.sub(r"^# (\w+ = )", r"\1", (ROOT / "packaging/hopscope.toml").read_text(), flags=re.MULTILINE)
    for name in re.findall(r'_file = "/etc/hopscope/([\w.]+)', text):
        (tmp_path / name).write_text(f"https://example.org/{name}")
    (tmp_path / "all.toml").write_text(text.replace('"/etc/hopscope/', '"'))
    assert "scram-sha-512" in run("config", "show", "all.toml", cwd=tmp_path).stdout


@pytest.mark.parametrize(("unit", "command"), [("hopscope.service", "run"), ("hopscope@.service", "%i")])
def test_systemd_accepts_the_unit_and_finds_it_hardened(unpacked, tmp_path, unit, command):
    text, analyze = (unpacked / "lib/systemd/system" / unit).read_text(), require_program("systemd-analyze")
    assert f"ExecStart=/usr/bin/hopscope {command}\n" in text
    assert "StateDirectoryMode=0700\n" in text and "UMask=0077\n" in text
    (tmp_path / unit).write_text(text.replace("=/usr/bin/", f"={unpacked}/usr/bin/"))
    # It only warns of a line that it does not understand.
    assert unit not in output_of("sh", "-c", f"{analyze} verify {tmp_path / unit} 2>&1")
    output_of(analyze, "security", "--offline=true", "--threshold=20", tmp_path / unit)


def test_bash_completes_commands_and_flags(unpacked):
    def completions(*words):
        script = (
            'source "$0"; COMP_WORDS=("$@"); COMP_CWORD=$(($# - 1)); _hopscope "$1" "${@: -1}" "${@: -2:1}"'
        )
        file = unpacked / "usr/share/bash-completion/completions/hopscope"
        return output_of("bash", "-c", script + '; echo "${COMPREPLY[@]}"', file, "hopscope", *words).split()

    assert completions("repl") == ["replay"]
    assert completions("replay", "--sh") == ["--shift-to-now"]
    assert completions("config", "check", "--for", "t") == ["translator"]


def test_the_wheel_works_in_a_fresh_environment(start, tmp_path):
    env = harness.environment({"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"})
    wheel = output_of(
        ROOT / "packaging/wheel.sh", tmp_path, "--no-build-isolation", "--no-index", env=env
    ).strip()
    assert f"hopscope-{run('--version').stdout.split()[1]}-" in wheel
    output_of(sys.executable, "-m", "venv", "--without-pip", tmp_path / "venv")
    python = tmp_path / "venv/bin/python"
    output_of(sys.executable, "-m", "pip", "--python", python, "install", "--no-index", wheel)
    assert all(list((tmp_path / "venv").rglob(name)) for name in ("py.typed", "LICENSE"))
    code = "import sys, hopscope; print(hopscope.Client(sys.argv[1]).ledger()['balanced'])"
    assert output_of(python, "-I", "-c", code, start("run", *LOCAL).url, cwd=tmp_path) == "True\n"
