"""Sets up a switch from a configuration file, and serves it until stopped."""

from __future__ import annotations

import argparse
import json
import logging
import signal
import sys
import threading
from contextlib import closing
from pathlib import Path

from . import config as configuration
from .bf_runtime import BfRuntime
from .bmv2 import Bmv2
from .config import Config
from .dry_run import DryRun
from .errors import ConfigError, SwitchError
from .reporter.constants import CUSTOM_CRCS as REPORTER_CRCS
from .reporter.role import ReporterRole
from .schema import Schema
from .switch import Driver, Switch
from .translator.constants import CUSTOM_CRCS as TRANSLATOR_CRCS
from .translator.role import TranslatorRole
from .translator.settings import Translator

log = logging.getLogger(__name__)


def _driver(config: Config, schema: Schema, is_dry_run: bool) -> Driver:
    if is_dry_run:
        return DryRun(schema)
    if config.target == "bmv2":
        return Bmv2(
            schema, config.runtime, TRANSLATOR_CRCS if isinstance(config.role, Translator) else REPORTER_CRCS
        )
    return BfRuntime(schema, config.runtime, config.program.partition("_")[0])


def _serve(role: TranslatorRole | ReporterRole, config: Config) -> None:
    stop = threading.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: stop.set())
    role.start()
    log.info("the %s is set up", config.program)
    while not stop.is_set():
        role.step()
    role.stop()
    for collector, link in zip(config.collectors, role.links):
        link.stop()
        print(json.dumps({"type": "ledger", "collector": collector.name, **link.ledger}))


def _run(path: Path, is_dry_run: bool) -> None:
    config = configuration.load(path)
    schema = Schema.of(config.program)
    with closing(_driver(config, schema, is_dry_run)) as driver:
        switch, settings = Switch(schema, driver), config.role
        role = (
            TranslatorRole(switch, config, settings)
            if isinstance(settings, Translator)
            else ReporterRole(switch, config, settings)
        )
        role.set_up()
        if is_dry_run:
            role.preview()
        else:
            _serve(role, config)


def main() -> int:
    parser = argparse.ArgumentParser(prog="python3 -m hopscope_switch", description=__doc__)
    parser.add_argument("config", type=Path, help="the switch's TOML file; p4/examples has one of each kind")
    parser.add_argument("--dry-run", action="store_true", help="print every entry, and connect to nothing")
    arguments = parser.parse_args()
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(levelname)s %(message)s")
    if arguments.dry_run:
        signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    try:
        _run(arguments.config, arguments.dry_run)
    except (ConfigError, SwitchError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 2 if isinstance(error, ConfigError) else 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
