"""A client for hopscope. Only `packets_arrow` and `packets_frame` need more than the standard library."""

from .client import Client, EventsSkipped
from .dta import DtaSender
from .http import HopscopeError
from .types import (
    Answer,
    Culprit,
    Event,
    Flow,
    Incident,
    IncidentFile,
    LiveFlow,
    Member,
    Packet,
    Stats,
    StatsRow,
    Victim,
    Watch,
)

__all__ = [
    "Answer",
    "Client",
    "Culprit",
    "DtaSender",
    "Event",
    "EventsSkipped",
    "Flow",
    "HopscopeError",
    "Incident",
    "IncidentFile",
    "LiveFlow",
    "Member",
    "Packet",
    "Stats",
    "StatsRow",
    "Victim",
    "Watch",
]
