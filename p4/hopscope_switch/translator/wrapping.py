"""Arithmetic on numbers that wrap."""


def distance(start: int, end: int, bits: int = 32) -> int:
    """How far a number has gone forward. It is negative for a step back."""
    half = 1 << (bits - 1)
    return (end - start + half) % (2 * half) - half


def unwrap(near: int, number: int) -> int:
    """The position near another whose low 32 bits are `number`."""
    return near + distance(near, number)
