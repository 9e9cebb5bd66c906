"""The ports and the static forwarding that both programs have."""

from .config import Config
from .constants import FLOOD_GROUP
from .entries import Entry, Group
from .switch import Switch


def prepare(switch: Switch, config: Config) -> None:
    """What an earlier run set up goes on forwarding."""
    switch.take_over()
    switch.driver.set_ports(config.ports)


def forward(switch: Switch, config: Config) -> None:
    """Comes last: without its port roles, a reporter would pass INT to and from hosts."""
    ports = {host: port.number for port in config.ports for host in port.hosts}
    ports.update({collector.mac: collector.port for collector in config.collectors})
    switch.install("hosts", [Entry("hosts", {"mac": mac}, "forward", {"port": ports[mac]}) for mac in ports])
    # After the hosts, or their traffic would flood meanwhile.
    switch.driver.set_group(Group(FLOOD_GROUP, [[port.number for port in config.ports if port.flood]]))
    switch.remove_unclaimed()
