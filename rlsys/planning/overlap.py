"""How much two plans have in common: their longest common subsequence of steps."""

from collections.abc import Sequence


def common_length(first: Sequence[str], second: Sequence[str]) -> int:
    """Return the length of the longest common subsequence, by the bit-vector recurrence."""
    positions: dict[str, int] = {}
    for index, step in enumerate(first):
        positions[step] = positions.get(step, 0) | 1 << index
    unmatched = everything = (1 << len(first)) - 1
    for step in second:
        matches = unmatched & positions.get(step, 0)
        unmatched = ((unmatched + matches) | (unmatched - matches)) & everything
    return len(first) - unmatched.bit_count()


def overlap(first: Sequence[str], second: Sequence[str]) -> float:
    """Return the paper's LCS measure: the common length over the longer length."""
    return common_length(first, second) / max(len(first), len(second), 1)


def remainder(plan: Sequence[str], done: Sequence[str]) -> tuple[str, ...]:
    """Return what is left of a plan after the shortest beginning that accounts for `done`."""
    shared = common_length(plan, done)
    cut = next(end for end in range(len(plan) + 1) if common_length(plan[:end], done) == shared)
    return tuple(plan[cut:])
