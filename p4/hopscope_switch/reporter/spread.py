"""Which collector owns each bucket of keys, as in common/wire/src/dta/spread.rs."""

from __future__ import annotations

import zlib

from ..constants import SPREAD_BUCKETS


def _mix(bits: int) -> int:
    """The finaliser of SplitMix64."""
    bits = (bits ^ bits >> 30) * 0xBF58476D1CE4E5B9 % 2**64
    bits = (bits ^ bits >> 27) * 0x94D049BB133111EB % 2**64
    return bits ^ bits >> 31


def owners(names: list[str]) -> list[int]:
    """For each bucket, its collector's place in `names`."""
    seeds = {name: zlib.crc32(name.encode()) << 32 for name in names}
    return [
        names.index(max((_mix(seed | bucket), name) for name, seed in seeds.items())[1])
        for bucket in range(SPREAD_BUCKETS)
    ]
