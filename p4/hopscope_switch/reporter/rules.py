"""A collector's rules, as entries of the tables that decide what is reported."""

from __future__ import annotations

from collections.abc import Iterator

from ..config import Config
from ..entries import ANY, Entry, Match, Ternary
from ..fields import duration
from ..link import Message
from .constants import MAX_STACK_HOPS

TABLES = ("periods", "pace", "congestion", "own_congestion")
# The collector's own defaults, used until one answers.
DEFAULTS: Message = {"refresh": "10s", "congestion_high": 1000, "hop_latency": "50us"}
OCCUPANCY_BITS = 24
TURN_BITS = 4
# In these, the last congested hop goes first.
LATER_TURNS = Ternary(8, 8)


def at_least(threshold: int, bits: int) -> list[Ternary]:
    """Prefixes that together match the values from `threshold` up."""
    prefixes = []
    while threshold < 2**bits:
        size = threshold & -threshold or 2**bits
        prefixes.append(Ternary(threshold, 2**bits - size))
        threshold += size
    return prefixes


def least_depth(rules: Message) -> int:
    """The program has one threshold. With the lowest of all, the collector hears enough to apply each queue's own."""
    return max(int(rules.get("least_congestion_high") or rules["congestion_high"]), 1)


def latency_mask(rules: Message) -> int:
    """Rounds latencies down to steps that are no wider than any threshold, since one hop can change a flow's sum."""
    places = [rules, *rules.get("placed_overrides", {}).get("entries", [])]
    thresholds = [place.get(key) for place in places for key in ("hop_latency", "flow_latency")]
    least = min(duration(threshold) for threshold in thresholds if threshold)
    return 2**32 - (1 << min(max(least.bit_length() - 1, 0), 32))


def congestion_entries(threshold: int) -> Iterator[Entry]:
    nothing: dict[str, Match] = {f"occupancy{hop}": ANY for hop in range(MAX_STACK_HOPS)}
    whatever: dict[str, Match] = {"turn": ANY, "is_earlier_hops_turn": ANY, "earlier_occupancy": ANY}
    in_turn, out_of_turn = {"is_its_turn": 1}, {"is_its_turn": 0}
    for prefix in at_least(threshold, OCCUPANCY_BITS):
        for hop in range(MAX_STACK_HOPS):
            for turn, data, priority in (
                (Ternary.exactly(hop, TURN_BITS), in_turn, 1),
                (LATER_TURNS, out_of_turn, 1 + MAX_STACK_HOPS - hop),
                (ANY, out_of_turn, 2 + MAX_STACK_HOPS + hop),
            ):
                key = {**nothing, f"occupancy{hop}": prefix, "turn": turn}
                yield Entry("congestion", key, f"congested_at_{hop}", data, priority)
        for case, data, priority in (
            ({"turn": Ternary.exactly(0, TURN_BITS)}, in_turn, 1),
            ({"turn": LATER_TURNS, "is_earlier_hops_turn": Ternary(0, 1)}, out_of_turn, 2),
            ({"earlier_occupancy": Ternary.exactly(0, OCCUPANCY_BITS)}, out_of_turn, 2),
        ):
            key = {**whatever, **case, "occupancy": prefix}
            yield Entry("own_congestion", key, "congested_here", data, priority)


def entries(rules: Message, config: Config, congestion_quota: int, number: int) -> list[Entry]:
    """A new `number` changes every flow's digest, so each is reported again with its next packet."""
    mask = latency_mask(rules)
    periods = {
        "refresh_ticks": config.ticks(duration(rules["refresh"])),
        "latency_mask": mask,
        "round": number,
    }
    pace = {"quota_ticks": config.ticks(duration("1s") // congestion_quota), "latency_mask": mask}
    return [
        Entry("periods", {"always": 1}, "set_periods", periods),
        Entry("pace", {"always": 1}, "set_pace", pace),
        *congestion_entries(least_depth(rules)),
    ]
