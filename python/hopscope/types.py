"""What the API takes and gives. Times are RFC 3339 text, and durations nanoseconds.

`make reference` writes this file from the table of filters and the OpenAPI description.
"""

from datetime import datetime, timedelta
from typing import NotRequired, TypedDict

# A time, or a duration before now such as "5m".
When = str | datetime | timedelta


class Conditions(TypedDict, total=False):
    src_ip: str
    src_port: int
    dst_ip: str
    dst_port: int
    protocol: int | str


class FlowFilters(TypedDict, total=False):
    src_ip: str
    src_port: int
    dst_ip: str
    dst_port: int
    protocol: int | str
    node: int
    type: str | list[str]
    reason: str | list[str]
    since: When


class EventFilters(TypedDict, total=False):
    src_ip: str
    src_port: int
    dst_ip: str
    dst_port: int
    protocol: int | str
    node: int
    egress_port: int
    queue_id: int
    type: str | list[str]
    reason: str | list[str]
    since: When
    until: When


class QueueFilters(TypedDict, total=False):
    src_ip: str
    src_port: int
    dst_ip: str
    dst_port: int
    protocol: int | str
    node: int
    egress_port: int
    queue_id: int
    since: When
    until: When


class PeriodFilters(TypedDict, total=False):
    src_ip: str
    src_port: int
    dst_ip: str
    dst_port: int
    protocol: int | str
    node: int
    since: When
    until: When


class PathFilters(TypedDict, total=False):
    src_ip: str
    src_port: int
    dst_ip: str
    dst_port: int
    protocol: int | str
    node: int
    since: When


class PacketFilters(TypedDict, total=False):
    src_ip: str
    src_port: int
    dst_ip: str
    dst_port: int
    protocol: int | str
    vlan: int
    vni: int
    since: When
    until: When


class Flow(TypedDict):
    src_ip: str
    dst_ip: str
    protocol: int
    src_port: int
    dst_port: int
    vlan: NotRequired[int]
    vni: NotRequired[int]


class Culprit(TypedDict):
    flow: Flow
    share: float


class Event(TypedDict):
    schema: int
    id: str
    time: str
    type: str
    reason: str
    flow: NotRequired[Flow]
    node_id: NotRequired[int]
    egress_port: NotRequired[int]
    queue_id: NotRequired[int]
    path: NotRequired[list[int]]
    egress_ports: NotRequired[list[int | None]]
    hole_at: NotRequired[int]
    previous_path: NotRequired[list[int]]
    previous_egress_ports: NotRequired[list[int | None]]
    previous_hole_at: NotRequired[int]
    hop: NotRequired[int]
    peak: NotRequired[int]
    duration: NotRequired[int]
    flows: NotRequired[list[Flow]]
    culprits: NotRequired[list[Culprit]]
    drop_code: NotRequired[int]
    drop_reason: NotRequired[str]
    value: NotRequired[int]
    previous: NotRequired[int]


class LiveFlow(TypedDict):
    flow: Flow
    path: list[int]
    egress_ports: NotRequired[list[int | None]]
    hole_at: NotRequired[int]
    hop_latencies: NotRequired[list[int | None]]
    latency: NotRequired[int]
    first_seen: str
    updated: str


class Victim(TypedDict):
    flow: Flow
    delay: NotRequired[int]
    drops: int


class Answer(TypedDict):
    cause: str
    node_id: int
    egress_port: NotRequired[int]
    queue_id: NotRequired[int]
    time: str
    duration: NotRequired[int]
    peak: NotRequired[int]
    event: NotRequired[str]
    flow: NotRequired[Flow]
    delay: NotRequired[int]
    usual_delay: NotRequired[int]
    drops: int
    drop_reason: NotRequired[str]
    culprits: list[Culprit]
    victims: list[Victim]
    sentences: list[str]


class Place(TypedDict):
    node_id: int
    egress_port: NotRequired[int]
    queue_id: NotRequired[int]


class Incident(TypedDict):
    kind: str
    time: str
    end: NotRequired[str]
    node_id: int
    egress_port: NotRequired[int]
    queue_id: NotRequired[int]
    far_end: NotRequired[Place]
    is_ambiguous: bool
    summary: str
    path_changes: int
    returned: int
    drops: int
    drop_reason: NotRequired[str]
    peak: NotRequired[int]
    event: NotRequired[str]
    culprits: list[Culprit]
    flow_count: int
    flows: list[Flow]


class IncidentFile(TypedDict):
    name: str
    bytes: int
    hopscope_incident: int
    cause: str
    time: str
    first: str
    last: str
    reports: int
    event: Event


class Watch(TypedDict):
    name: str
    src_ip: NotRequired[str]
    dst_ip: NotRequired[str]
    src_port: NotRequired[int]
    dst_port: NotRequired[int]
    protocol: NotRequired[int | str]


class Packet(TypedDict):
    time: str
    received: str
    flow: Flow
    length: int
    delay_is_relative: bool
    delay: NotRequired[int]
    delay_variation: NotRequired[int]
    inter_arrival: NotRequired[int]
    residence: NotRequired[int]
    source_clock: NotRequired[int]
    sink_clock: NotRequired[int]
    sequence: NotRequired[int]
    lost: NotRequired[int]
    reordered: NotRequired[bool]
