"""Rewards for improving on the parent. Only the best program counts in the end, so all misses earn the same."""

import math
import sys
from collections.abc import Sequence

from upslope.buffers.population import Standings
from upslope.buffers.records import Attempt
from upslope.rl.rewards.penalties import is_unchanged, penalty

DECADES = 3


def gain(parent: Attempt, children: Sequence[Attempt], *, standings: Standings) -> list[float]:
    """Rises from 0.05 to 1 as a child's gain rises from a thousandth of the run's gain so far to all of it."""

    def reward(child: Attempt) -> float:
        if child.fitness is None:
            return penalty(child) / 2
        if is_unchanged(child.fitness, parent.fitness or 0.0) or not (gained := _gain(child, parent)):
            return 0.0
        share = max(gained / max(standings.gain, gained), 10.0**-DECADES)
        return 0.05 + 0.95 * (1 + math.log10(share) / DECADES)

    return list(map(reward, children))


def progress(parent: Attempt, children: Sequence[Attempt], *, standings: Standings) -> list[float]:
    """The square root of a child's gain, as a share of the run's gain so far.

    Failures are not penalised. Where failing costs only its turn, a penalty would teach safe edits that do nothing.
    """
    gains = [_gain(child, parent) for child in children]
    return [math.sqrt(gained / max(standings.gain, *gains)) if gained else 0.0 for gained in gains]


def _gain(child: Attempt, parent: Attempt) -> float:
    if child.fitness is None:
        return 0.0
    return min(max(child.fitness - (parent.fitness or 0.0), 0.0), sys.float_info.max)
