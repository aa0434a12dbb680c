"""The statistics of speed-ups, each of which is the ratio of two times.

On a busy machine most runs are exact, and a few take twice as long. A mean would follow those few, so we use the
median, with a test and an interval that assume nothing about the noise.
"""

import math
from collections.abc import Sequence

# A smaller gain is not claimed. Where code lands in memory can move a time by this much, in run after run.
LEAST = 1.01


def gain(ours: float, theirs: float) -> float:
    return ours / theirs - LEAST


def chance(gains: Sequence[float]) -> float:
    """The sign test: how likely a program that is no faster would be to win this many pairs."""
    return _at_most(sum(each <= 0 for each in gains), len(gains))


def interval(runs: Sequence[float]) -> list[float] | None:
    """The 95% confidence interval of the median. It needs six runs."""
    ordered = sorted(runs)
    places = [place for place in range(len(runs) // 2) if _at_most(place, len(runs)) <= 0.025]
    return [ordered[places[-1]], ordered[-1 - places[-1]]] if places else None


def _at_most(heads: int, tosses: int) -> float:
    return sum(math.comb(tosses, n) for n in range(heads + 1)) / 2**tosses
