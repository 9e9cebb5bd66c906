"""Asks about the past, and builds an index afresh to compare one with."""

import hashlib
import shutil

from harness import run_json

QUESTIONS = ("incidents", "why", "path", "flows")


def answers(*source, at, questions=QUESTIONS):
    """What each command says. `source` is `--url URL` or `--from DIR`."""
    time = {"path": ("--at", at), "flows": ("--at", at)}
    return {name: run_json(name, *source, "--limit", 100_000, *time.get(name, ())) for name in questions}


def routes(items):
    """Of what `path` or `flows` lists. Which of a flow's refreshes the index keeps is its own affair."""
    return {str(item["flow"]): (item["path"], item.get("egress_ports")) for item in items}


def journal_alone(folder, copy):
    """A data directory as a release without an index would have left it."""
    shutil.copytree(folder, copy, ignore=shutil.ignore_patterns("index.*"))
    return copy


def fingerprint(folder):
    return {
        path: (path.stat().st_mtime_ns, path.is_file() and hashlib.sha256(path.read_bytes()).digest())
        for path in (folder, *folder.rglob("*"))
    }
