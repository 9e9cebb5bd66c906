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
    qp: int


class FlowFilters(TypedDict, total=False):
    src_ip: str
    src_port: int
    dst_ip: str
    dst_port: int
    protocol: int | str
    qp: int
    node: int | str
    type: str | list[str]
    reason: str | list[str]
    since: When
    tz: str


class EventFilters(TypedDict, total=False):
    src_ip: str
    src_port: int
    dst_ip: str
    dst_port: int
    protocol: int | str
    qp: int
    node: int | str
    egress_port: int | str
    queue_id: int
    type: str | list[str]
    reason: str | list[str]
    since: When
    until: When
    tz: str


class QueueFilters(TypedDict, total=False):
    src_ip: str
    src_port: int
    dst_ip: str
    dst_port: int
    protocol: int | str
    qp: int
    node: int | str
    egress_port: int | str
    queue_id: int
    since: When
    until: When
    tz: str


class PeriodFilters(TypedDict, total=False):
    src_ip: str
    src_port: int
    dst_ip: str
    dst_port: int
    protocol: int | str
    qp: int
    node: int | str
    egress_port: int | str
    queue_id: int
    kind: str | list[str]
    severity: str | list[str]
    since: When
    until: When
    tz: str


class PathFilters(TypedDict, total=False):
    src_ip: str
    src_port: int
    dst_ip: str
    dst_port: int
    protocol: int | str
    qp: int
    node: int | str
    since: When
    tz: str


class PacketFilters(TypedDict, total=False):
    src_ip: str
    src_port: int
    dst_ip: str
    dst_port: int
    protocol: int | str
    qp: int
    vlan: int
    vni: int
    since: When
    until: When
    tz: str


class StatsFilters(TypedDict, total=False):
    node: int | str
    egress_port: int | str
    queue_id: int
    since: When
    until: When
    tz: str


class Flow(TypedDict):
    src_ip: str
    dst_ip: str
    protocol: int
    src_port: int
    dst_port: int
    vlan: NotRequired[int]
    vni: NotRequired[int]
    qp: NotRequired[int]


class Switch(TypedDict):
    node_id: int
    egress_port: NotRequired[int]
    latency: NotRequired[int]


class Member(TypedDict):
    path: list[int]
    egress_ports: NotRequired[list[int | None]]
    hole_at: NotRequired[int]
    share: float
    reports: int
    latency: NotRequired[int]


class Suspect(TypedDict):
    node_id: int
    egress_port: NotRequired[int]
    next_node_id: NotRequired[int]


class Culprit(TypedDict):
    flow: Flow
    share: float


class CulpritGroup(TypedDict):
    by: str
    prefix: str
    share: float


class FlowCount(TypedDict):
    flow: Flow
    bytes: int


class GroupCount(TypedDict):
    by: str
    prefix: str
    bytes: int


class Evidence(TypedDict):
    basis: str
    since: str
    reports: int
    bytes: int
    largest_packet: int
    sampling: NotRequired[int]
    flows: NotRequired[list[FlowCount]]
    groups: NotRequired[list[GroupCount]]


class CongestionSoFar(TypedDict):
    peak: int
    duration: int
    flows: list[Flow]
    culprits: list[Culprit]
    culprit_groups: NotRequired[list[CulpritGroup]]
    evidence: NotRequired[Evidence]


class Marks(TypedDict):
    node_id: int
    egress_port: NotRequired[int]
    queue_id: NotRequired[int]
    ecn_marked: int


class CulpritLabel(TypedDict):
    end: str
    label: str
    value: str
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
    switches: NotRequired[list[Switch]]
    previous_switches: NotRequired[list[Switch]]
    previous_path: NotRequired[list[int]]
    previous_egress_ports: NotRequired[list[int | None]]
    previous_hole_at: NotRequired[int]
    path_set: NotRequired[str]
    previous_path_set: NotRequired[str]
    members: NotRequired[list[Member]]
    unlisted_reports: NotRequired[int]
    next_node_id: NotRequired[int]
    last_seen: NotRequired[str]
    suspects: NotRequired[list[Suspect]]
    flow_count: NotRequired[int]
    hop: NotRequired[int]
    peak: NotRequired[int]
    duration: NotRequired[int]
    flows: NotRequired[list[Flow]]
    culprits: NotRequired[list[Culprit]]
    culprit_groups: NotRequired[list[CulpritGroup]]
    evidence: NotRequired[Evidence]
    congestion: NotRequired[CongestionSoFar]
    drop_code: NotRequired[int]
    drop_reason: NotRequired[str]
    value: NotRequired[int]
    previous: NotRequired[int]
    packets: NotRequired[int]
    ecn_marked: NotRequired[int]
    retransmissions: NotRequired[int]
    naks: NotRequired[int]
    sequence_naks: NotRequired[int]
    cnps: NotRequired[int]
    unmatched_naks: NotRequired[int]
    unmatched_cnps: NotRequired[int]
    marks: NotRequired[list[Marks]]
    direction: NotRequired[str]
    mac: NotRequired[str]
    priority: NotRequired[int]
    pauses: NotRequired[int]
    pause_quanta: NotRequired[int]
    node_name: NotRequired[str]
    port_name: NotRequired[str]
    src_name: NotRequired[str]
    dst_name: NotRequired[str]
    path_names: NotRequired[list[str | None]]
    switch_names: NotRequired[list[str | None]]
    previous_path_names: NotRequired[list[str | None]]
    previous_switch_names: NotRequired[list[str | None]]
    next_node_name: NotRequired[str]
    culprit_labels: NotRequired[list[CulpritLabel]]


class LiveFlow(TypedDict):
    flow: Flow
    path: list[int]
    switches: NotRequired[list[Switch]]
    egress_ports: NotRequired[list[int | None]]
    hole_at: NotRequired[int]
    hop_latencies: NotRequired[list[int | None]]
    latency: NotRequired[int]
    first_seen: str
    updated: str
    path_set: NotRequired[str]
    members: NotRequired[list[Member]]
    unlisted_reports: NotRequired[int]
    src_name: NotRequired[str]
    dst_name: NotRequired[str]
    path_names: NotRequired[list[str | None]]
    switch_names: NotRequired[list[str | None]]


class Victim(TypedDict):
    flow: Flow
    delay: NotRequired[int]
    drops: int


class PairEvidence(TypedDict):
    flow: Flow
    since: str
    until: str
    packets: int
    ecn_marked: int
    retransmissions: int
    naks: int
    sequence_naks: int
    cnps: int
    unmatched_naks: int
    unmatched_cnps: int
    marks: list[Marks]


class RoceEvidence(TypedDict):
    pair: NotRequired[PairEvidence]
    unmatched_naks: int
    unmatched_cnps: int
    ecn_marked: int
    pauses_received: int
    pauses_sent: int


class Answer(TypedDict):
    cause: str
    node_id: int
    egress_port: NotRequired[int]
    queue_id: NotRequired[int]
    time: str
    duration: NotRequired[int]
    peak: NotRequired[int]
    event: NotRequired[str]
    incident: NotRequired[str]
    episodes: NotRequired[int]
    total_time: NotRequired[int]
    flow: NotRequired[Flow]
    delay: NotRequired[int]
    usual_delay: NotRequired[int]
    drops: int
    drop_reason: NotRequired[str]
    next_step: NotRequired[str]
    culprits: list[Culprit]
    culprit_groups: NotRequired[list[CulpritGroup]]
    evidence: NotRequired[Evidence]
    node_name: NotRequired[str]
    port_name: NotRequired[str]
    culprit_labels: NotRequired[list[CulpritLabel]]
    victims: list[Victim]
    roce: NotRequired[RoceEvidence]
    is_partial: NotRequired[bool]
    sentences: list[str]


class Place(TypedDict):
    node_id: int
    egress_port: NotRequired[int]
    queue_id: NotRequired[int]


class Incident(TypedDict):
    id: str
    kind: str
    severity: str
    time: str
    end: NotRequired[str]
    duration: NotRequired[int]
    node_id: int
    egress_port: NotRequired[int]
    queue_id: NotRequired[int]
    far_end: NotRequired[Place]
    host: NotRequired[str]
    is_ambiguous: bool
    summary: str
    path_changes: int
    returned: int
    drops: int
    drop_reason: NotRequired[str]
    next_step: NotRequired[str]
    delay: NotRequired[int]
    usual_delay: NotRequired[int]
    episodes: NotRequired[int]
    total_time: NotRequired[int]
    peak: NotRequired[int]
    backed_up: NotRequired[list[Place]]
    far_ends: NotRequired[list[Place]]
    event: NotRequired[str]
    culprits: list[Culprit]
    culprit_groups: NotRequired[list[CulpritGroup]]
    evidence: NotRequired[Evidence]
    node_name: NotRequired[str]
    port_name: NotRequired[str]
    culprit_labels: NotRequired[list[CulpritLabel]]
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
    qp: NotRequired[int]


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
    loss_unknown: NotRequired[str]
    reordered: NotRequired[bool]
    retransmitted: NotRequired[bool]


class Interval(TypedDict):
    since: str
    until: str


class Gap(TypedDict):
    start: str
    end: str
    stage: str
    cause: str
    count: NotRequired[int]


class StatsPeriod(TypedDict):
    since: str
    until: str
    resolution: int
    observed: int
    unobserved: list[Interval]
    damaged: int
    is_partial: bool
    gaps: list[Gap]
    notes: list[str]


class Percentiles(TypedDict):
    p50: int
    p99: int
    p999: int
    max: int


class Slo(TypedDict):
    latency: int
    packet_share: float
    minute_share: float
    minutes: int
    minutes_within: int


class Uplink(TypedDict):
    egress_port: NotRequired[int]
    next_node_id: int
    packets: int
    bytes: int
    share: float


class StatsFigures(TypedDict):
    packets: int
    bytes: NotRequired[int]
    drops: int
    hop_latency: NotRequired[Percentiles]
    depth: NotRequired[Percentiles]
    path_latency: NotRequired[Percentiles]
    slo: NotRequired[Slo]
    imbalance: NotRequired[float]
    uplinks: NotRequired[list[Uplink]]


class StatsRow(TypedDict):
    node_id: NotRequired[int]
    egress_port: NotRequired[int]
    queue_id: NotRequired[int]
    src_node_id: NotRequired[int]
    dst_node_id: NotRequired[int]
    name: NotRequired[str]
    packets: int
    bytes: NotRequired[int]
    drops: int
    hop_latency: NotRequired[Percentiles]
    depth: NotRequired[Percentiles]
    path_latency: NotRequired[Percentiles]
    slo: NotRequired[Slo]
    imbalance: NotRequired[float]
    uplinks: NotRequired[list[Uplink]]
    against: NotRequired[StatsFigures]


class Stats(TypedDict):
    period: StatsPeriod
    against: NotRequired[StatsPeriod]
    items: list[StatsRow]
    more: int
    is_partial: bool
