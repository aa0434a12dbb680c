"""From a group's outcomes to rewards, and from rewards to advantages. All of it is in double precision."""

import math
import re
import statistics
from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from typing import Annotated

import msgspec

from upslope.buffers.records import Attempt, Key
from upslope.envs.outcome import Status

GAIN_DECADES = 3
PENALTIES = {
    Status.NO_EDIT: -0.4,
    Status.MALFORMED: -0.4,
    Status.DUPLICATE: -0.3,
    Status.ERROR: -0.2,
    Status.TIMEOUT: -0.2,
    Status.MEMORY: -0.2,
    Status.INVALID: -0.1,
}


class Shaping(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """ThetaEvolve's map from the scores between `low` and `high` to rewards between 0 and `scale`."""

    low: float
    high: float
    power: Annotated[float, msgspec.Meta(gt=0)] = 1.0
    scale: float = 3.0

    def __post_init__(self) -> None:
        if not self.low < self.high:
            raise ValueError("`low` must be below `high`")


def is_lazy(duplicate: Attempt, level: int) -> bool:
    """Whether a repeat is penalised: 1, of its parent; 2, of any earlier step's program; 3, of any program."""
    assert duplicate.twin is not None
    earlier = Key.of(duplicate.twin).step < Key.of(duplicate.id).step
    return level == 3 or duplicate.twin == duplicate.parent or (level == 2 and earlier)


def by_rank(group: Sequence[Attempt], parent: float, known: Sequence[float]) -> list[float]:
    """Half for a child's standing among `known`, the database's sorted fitnesses, and half among its siblings.

    Ranks need no bounds and see any gain, however small. In a large database neighbouring ranks are very close,
    which is why the standing among siblings counts too.
    """
    siblings = sorted({child.fitness for child in group if child.fitness is not None})

    def reward(fitness: float) -> float:
        if math.isclose(fitness, parent, rel_tol=1e-12):  # `+ 0` would otherwise earn the parent's high rank.
            return 0.0
        return (_quantile(fitness, known) + _quantile(fitness, siblings)) / 2

    return [_penalty(child) if child.fitness is None else reward(child.fitness) for child in group]


def by_gain(group: Sequence[Attempt], parent: float, span: float) -> list[float]:
    """For the size of a child's gain over its parent, in decades below `span`.

    Only the best program counts in the end, so how far a child falls short does not matter.
    """

    def reward(fitness: float) -> float:
        change = fitness - parent
        if math.isclose(fitness, parent, rel_tol=1e-12):
            return -0.05
        size = min(max(1 + math.log10(abs(change) / max(span, abs(change))) / GAIN_DECADES, 0.0), 1.0)
        return 0.05 + 0.95 * size if change > 0 else 0.0

    return [_penalty(child) / 2 if child.fitness is None else reward(child.fitness) for child in group]


def by_progress(group: Sequence[Attempt], parent: float, span: float) -> list[float]:
    """For gains alone. Where failing costs nothing but its turn, a penalty would teach safe edits that do nothing."""
    gains = [0.0 if child.fitness is None else max(child.fitness - parent, 0.0) for child in group]
    return [math.sqrt(gain / max(span, *gains)) if gain else 0.0 for gain in gains]


def names_a_variable(reply: str) -> bool:
    """Whether the line that finishes an edit is more than a number."""
    return bool(re.search(r"(?<![\w.])[a-zA-Z_]\w*\b(?![.(])", re.split(r"[\n#]", reply)[0]))


def by_score(group: Sequence[Attempt], maximise: bool, shaping: Shaping | None) -> list[float]:
    """ThetaEvolve's reward: the score or its reciprocal, or the shaped score."""

    def reward(score: float) -> float:
        if shaping:
            gain = (score - shaping.low if maximise else shaping.high - score) / (shaping.high - shaping.low)
            return shaping.scale * min(max(gain, 0.0), 1.0) ** shaping.power
        return score if maximise else 1 / (max(score, 0.0) + 1e-8)

    return [_penalty(child) if child.score is None else min(max(reward(child.score), -10), 10) for child in group]


def advantages(rewards: Sequence[float]) -> list[float]:
    if min(rewards) == max(rewards):
        return [0.0] * len(rewards)
    mean, spread = statistics.fmean(rewards), statistics.stdev(rewards)
    return [(reward - mean) / (spread + 1e-6) for reward in rewards]


def centred(rewards: Sequence[float]) -> list[float]:
    """Without dividing by the spread, so that a group with a real gain teaches more than one of near misses."""
    mean = statistics.fmean(rewards) if min(rewards) < max(rewards) else rewards[0]
    return [reward - mean for reward in rewards]


def entropic(rewards: Sequence[float]) -> list[float]:
    """TTT-Discover's advantage, for the best of a group and not its mean. It tilts the group by ln 2 in KL."""
    count, top = len(rewards), max(rewards)
    if min(rewards) == top:
        return [0.0] * count

    def weights(beta: float) -> list[float]:
        return [math.exp(beta * (reward - top)) for reward in rewards]

    def divergence(beta: float) -> float:
        total = sum(tilted := weights(beta))
        return sum(weight / total * math.log(count * weight / total) for weight in tilted if weight)

    low, high = 0.0, 1.0
    while divergence(high) < math.log(2) and high < 1e6:
        high *= 2
    for _ in range(60):
        middle = (low + high) / 2
        low, high = (middle, high) if divergence(middle) < math.log(2) else (low, middle)
    tilted = weights(high)
    others = [math.fsum(tilted[:n] + tilted[n + 1 :]) / (count - 1) for n in range(count)]
    return [weight / (rest + 1e-12) - 1 for weight, rest in zip(tilted, others, strict=True)]


ADVANTAGES = {"standard": advantages, "centred": centred, "entropic": entropic}


def _quantile(value: float, ordered: Sequence[float]) -> float:
    """In (0, 1), and rising strictly from each known value to the next."""
    return (bisect_left(ordered, value) + bisect_right(ordered, value) + 1) / (2 * len(ordered) + 2)


def _penalty(child: Attempt) -> float:
    assert child.status
    return PENALTIES[child.status]
