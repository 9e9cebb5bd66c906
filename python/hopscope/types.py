"""What the API takes and gives. Times are RFC 3339 text, and durations nanoseconds."""

from datetime import datetime, timedelta
from typing import NotRequired, TypedDict

# A time, or a duration before now such as "5m".
When = str | datetime | timedelta


class Conditions(TypedDict, total=False):
    """A `Flow` without `vlan` and `vni` is one too. An address may be a prefix."""

    src_ip: str
    dst_ip: str
    src_port: int
    dst_port: int
    protocol: int | str


class FlowFilters(Conditions, total=False):
    node: int
    since: When


class PeriodFilters(FlowFilters, total=False):
    until: When


class QueueFilters(PeriodFilters, total=False):
    egress_port: int
    queue_id: int


class EventFilters(QueueFilters, total=False):
    type: str | list[str]
    reason: str | list[str]


class PacketFilters(Conditions, total=False):
    vlan: int
    vni: int
    since: When
    until: When


class Watch(Conditions):
    name: str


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


class Victim(TypedDict):
    flow: Flow
    delay: NotRequired[int]
    drops: int


class Place(TypedDict):
    node_id: int
    egress_port: NotRequired[int]
    queue_id: NotRequired[int]


class _Details(TypedDict, total=False):
    flow: Flow
    node_id: int
    egress_port: int
    queue_id: int
    hop: int
    value: int
    previous: int
    path: list[int]
    egress_ports: list[int | None]
    hole_at: int
    previous_path: list[int]
    previous_egress_ports: list[int | None]
    previous_hole_at: int
    peak: int
    duration: int
    flows: list[Flow]
    culprits: list[Culprit]
    drop_code: int
    drop_reason: str


class Event(_Details):
    schema: int
    id: str
    time: str
    type: str
    reason: str


class LiveFlow(TypedDict):
    flow: Flow
    path: list[int]
    egress_ports: NotRequired[list[int | None]]
    hole_at: NotRequired[int]
    hop_latencies: NotRequired[list[int | None]]
    latency: NotRequired[int]
    first_seen: str
    updated: str


class _Finding(Place):
    time: str
    peak: NotRequired[int]
    event: NotRequired[str]
    drops: int
    drop_reason: NotRequired[str]
    culprits: list[Culprit]


class Answer(_Finding):
    cause: str
    duration: NotRequired[int]
    flow: NotRequired[Flow]
    delay: NotRequired[int]
    usual_delay: NotRequired[int]
    victims: list[Victim]
    sentences: list[str]


class Incident(_Finding):
    kind: str
    end: NotRequired[str]
    far_end: NotRequired[Place]
    is_ambiguous: bool
    summary: str
    path_changes: int
    returned: int
    flow_count: int
    flows: list[Flow]


class IncidentFile(TypedDict):
    name: str
    bytes: int
    cause: str
    time: str
    first: str
    last: str
    reports: int
    event: Event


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
