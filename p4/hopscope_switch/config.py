"""The configuration file of one switch. docs/guides/tofino.md describes the keys."""

from __future__ import annotations

import sys
from collections import Counter
from collections.abc import Hashable, Iterable
from dataclasses import dataclass
from ipaddress import IPv4Network
from pathlib import Path

from .constants import MAX_COLLECTORS, MAX_HOSTS
from .errors import ConfigError
from .fields import MAX_PORT, Fields, address, endpoint, mac
from .reporter.settings import Reporter, read_reporter
from .translator.settings import Translator, read_translator

if sys.version_info >= (3, 11):
    import tomllib
else:
    try:
        import tomli as tomllib
    except ImportError:
        sys.exit(f"error: before Python 3.11, reading TOML needs `{sys.executable} -m pip install tomli`")

RUNTIMES = {"tofino": "127.0.0.1:50052", "bmv2": "127.0.0.1:9090"}
FECS = ("none", "fc", "rs")
AUTO_NEGOTIATIONS = ("default", "on", "off")
# The numbers of lanes that each speed can have. BF Runtime has no name for 40G on two lanes.
LANES = {
    "1G": [1],
    "10G": [1],
    "25G": [1],
    "40G": [4],
    "50G": [1, 2],
    "100G": [2, 4],
    "200G": [4, 8],
    "400G": [8],
}


@dataclass(frozen=True)
class Port:
    number: int
    speed: str
    # `None` leaves it to the SDE.
    lanes: int | None
    fec: str
    auto_negotiation: str
    hosts: list[int]
    flood: bool
    edge: bool


@dataclass(frozen=True)
class Collector:
    """`port` and `mac` are the next hop toward it: from a reporter, that is toward its translator."""

    name: str
    control: tuple[str, int]
    token: str | None
    translator_address: int
    port: int
    mac: int


@dataclass(frozen=True)
class Config:
    target: str
    runtime: tuple[str, int]
    ports: list[Port]
    collectors: list[Collector]
    role: Translator | Reporter

    @property
    def program(self) -> str:
        return self.role.program

    def ticks(self, nanoseconds: int) -> int:
        """In the unit of the programs' clock, rounded up."""
        return min(-(-nanoseconds // (65_536 if self.target == "tofino" else 64_000)), 2**32 - 1)


def load(path: Path) -> Config:
    try:
        fields = Fields(tomllib.loads(path.read_text(encoding="utf-8-sig")))
        config = _config(fields)
        fields.refuse_unknown_keys()
        _check_together(config)
    except OSError as error:
        raise ConfigError(f"cannot read {path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise ConfigError(f"{path} is not UTF-8 text") from None
    except (tomllib.TOMLDecodeError, ConfigError) as error:
        raise ConfigError(f"{path}: {error}") from None
    return config


def _config(fields: Fields) -> Config:
    is_translator = fields.has("translator")
    if is_translator == fields.has("reporter"):
        raise ConfigError("there must be either a [translator] or a [reporter] section")
    target = fields.choice("target", RUNTIMES)
    return Config(
        target=target,
        runtime=fields.parsed("runtime", endpoint, RUNTIMES[target]),
        ports=[_port(port, is_translator) for port in fields.tables("ports", MAX_PORT + 1)],
        collectors=[_collector(collector) for collector in fields.tables("collectors", MAX_COLLECTORS)],
        role=read_translator(fields.table("translator")) if is_translator else read_reporter(fields),
    )


def _port(fields: Fields, is_translator: bool) -> Port:
    speed = fields.choice("speed", LANES, "100G")
    lanes = fields.number("lanes", 1, 8) if fields.has("lanes") else None
    if lanes and lanes not in LANES[speed]:
        raise fields.complaint(
            "lanes", f"must be {' or '.join(map(str, LANES[speed]))} at {speed}, not {lanes}"
        )
    return Port(
        number=fields.number("number", 0, MAX_PORT),
        speed=speed,
        lanes=lanes,
        fec=fields.choice("fec", FECS, "none"),
        auto_negotiation=fields.choice("auto_negotiation", AUTO_NEGOTIATIONS, "default"),
        hosts=fields.each("hosts", mac),
        flood=fields.flag("flood", True),
        edge=not is_translator and fields.flag("edge", False),
    )


def _collector(fields: Fields) -> Collector:
    return Collector(
        control=fields.parsed("control", endpoint),
        name=fields.text("name", fields.text("control")),
        token=fields.secret("token"),
        translator_address=fields.parsed("translator_address", address),
        port=fields.number("port", 0, MAX_PORT),
        mac=fields.parsed("mac", mac),
    )


def _refuse_repeats(what: str, values: Iterable[Hashable]) -> None:
    for value, count in Counter(values).items():
        if count > 1:
            raise ConfigError(f"{what} {value} is given {count} times")


def _refuse_a_mac_on_two_ports(config: Config) -> None:
    places = {host: (port.number, "a host") for port in config.ports for host in port.hosts}
    for place, collector in enumerate(config.collectors, 1):
        name = f"collectors[{place}]"
        port, owner = places.setdefault(collector.mac, (collector.port, name))
        if port != collector.port:
            raise ConfigError(
                f"the MAC address {collector.mac.to_bytes(6, 'big').hex(':')} is on port {port} for {owner}, "
                f"and on port {collector.port} for {name}"
            )


def _check_together(config: Config) -> None:
    numbers = [port.number for port in config.ports]
    hosts = [host for port in config.ports for host in port.hosts]
    if not numbers:
        raise ConfigError("there must be at least one [[ports]] section")
    if len(hosts) + len(config.collectors) > MAX_HOSTS:
        raise ConfigError(f"the switch has room for {MAX_HOSTS} hosts and collectors together")
    _refuse_repeats("port", numbers)
    _refuse_repeats("the host", (host.to_bytes(6, "big").hex(":") for host in hosts))
    _refuse_repeats("the collector", (collector.name for collector in config.collectors))
    _refuse_repeats("control", (f"{c.control[0]}:{c.control[1]}" for c in config.collectors))
    addresses = (IPv4Network(collector.translator_address).network_address for collector in config.collectors)
    _refuse_repeats("each collector needs its own translator_address, but", addresses)
    for place, collector in enumerate(config.collectors, 1):
        if collector.port not in numbers:
            raise ConfigError(f"collectors[{place}].port {collector.port} has no [[ports]] section")
    _refuse_a_mac_on_two_ports(config)
    role = config.role
    if isinstance(role, Reporter) and role.software:
        if config.collectors:
            raise ConfigError("[software_reporter] and [[collectors]] exclude each other")
        if role.software.port not in numbers:
            raise ConfigError(f"software_reporter.port {role.software.port} has no [[ports]] section")
    elif not config.collectors and (isinstance(role, Translator) or any(port.edge for port in config.ports)):
        raise ConfigError("a translator, or a reporter with an edge port, needs a [[collectors]] section")
    if isinstance(role, Translator):
        if len(role.loop_ports) not in (0, len(config.collectors)):
            raise ConfigError("translator.loop_ports must have one port for each collector")
        for port in (role.cpu_port, *role.loop_ports):
            if port in numbers:
                key = "cpu_port" if port == role.cpu_port else "loop_ports"
                raise ConfigError(f"translator.{key} {port} must not have a [[ports]] section")
