"""The ports and the static forwarding that both programs have."""

from .config import Config
from .constants import FLOOD_GROUP
from .entries import Entry, Group
from .switch import Switch


def set_up(switch: Switch, config: Config) -> None:
    switch.driver.reset()
    for port in config.ports:
        switch.driver.set_port(port)
    switch.driver.set_group(Group(FLOOD_GROUP, [[port.number for port in config.ports if port.flood]]))
    ports = {host: port.number for port in config.ports for host in port.hosts}
    ports |= {collector.mac: collector.port for collector in config.collectors}
    switch.install("hosts", [Entry("hosts", {"mac": mac}, "forward", {"port": ports[mac]}) for mac in ports])
