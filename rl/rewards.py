"""From a group's outcomes to rewards, and from rewards to advantages. All of it is in double precision."""

import math
import re
import statistics
import sys
from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from typing import Annotated

import msgspec

from upslope.buffers.records import Attempt, Key
from upslope.envs.outcome import Status

GAIN_DECADES = 3
TOP_SCORE_REWARD = 10.0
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
    earned = {fitness: (_quantile(fitness, known) + _quantile(fitness, siblings)) / 2 for fitness in siblings}
    # An edit that changes nothing, such as `+ 0`, must not earn the parent's high rank. It ties with the next worse.
    unchanged = [fitness for fitness in siblings if _is_level(fitness, parent)]
    earned |= dict.fromkeys(
        unchanged, max((earned[f] for f in siblings if f < parent and f not in unchanged), default=0.0)
    )
    return [_penalty(child) if child.fitness is None else earned[child.fitness] for child in group]


def by_gain(group: Sequence[Attempt], parent: float, span: float) -> list[float]:
    """For the size of a child's gain over its parent, in decades below `span`.

    Only the best program counts in the end, so how far a child falls short does not matter.
    """

    def reward(fitness: float) -> float:
        if _is_level(fitness, parent) or not (gain := _gain(fitness, parent)):
            return 0.0
        share = max(gain / max(span, gain), 10.0**-GAIN_DECADES)
        return 0.05 + 0.95 * (1 + math.log10(share) / GAIN_DECADES)

    return [_penalty(child) / 2 if child.fitness is None else reward(child.fitness) for child in group]


def by_progress(group: Sequence[Attempt], parent: float, span: float) -> list[float]:
    """For gains alone. Where failing costs nothing but its turn, a penalty would teach safe edits that do nothing."""
    gains = [0.0 if child.fitness is None else _gain(child.fitness, parent) for child in group]
    return [math.sqrt(gain / max(span, *gains)) if gain else 0.0 for gain in gains]


def names_a_variable(reply: str) -> bool:
    """Whether the line that finishes an edit is more than a number."""
    return bool(re.search(r"(?<![\w.])[a-zA-Z_]\w*\b(?![.(])", re.split(r"[\n#]", reply)[0]))


def by_score(group: Sequence[Attempt], maximise: bool, shaping: Shaping | None) -> list[float]:
    """ThetaEvolve's reward: the score or its reciprocal, or the shaped score.

    ThetaEvolve clips these, which makes scores tie and can put a valid program below a failure. Here the reward keeps
    rising beyond both ends of its range, ever more slowly, and stays above the mildest penalty.
    """
    room = -max(PENALTIES.values())

    def reward(score: float) -> float:
        if shaping:
            gain = (score - shaping.low if maximise else shaping.high - score) / (shaping.high - shaping.low)
            inside = shaping.scale * min(max(gain, 0.0), 1.0) ** shaping.power
            return inside + _squashed(gain - 1) - room * _squashed(-gain)
        if maximise:
            return (
                min(max(score, 0.0), TOP_SCORE_REWARD) + _squashed(score - TOP_SCORE_REWARD) - room * _squashed(-score)
            )
        return 1 / max(score, 1 / TOP_SCORE_REWARD) + _squashed(1 / TOP_SCORE_REWARD - score)

    earned, below = dict[float, float](), -room
    for score in sorted({child.score for child in group if child.score is not None}, reverse=not maximise):
        earned[score] = below = max(reward(score), math.nextafter(below, math.inf))  # Rounding may have made a tie.
    return [_penalty(child) if child.score is None else earned[child.score] for child in group]


def advantages(rewards: Sequence[float]) -> list[float]:
    if min(rewards) == max(rewards):
        return [0.0] * len(rewards)
    scaled = _between_0_and_1(rewards)
    mean, spread = statistics.fmean(scaled), statistics.stdev(scaled)
    return [(reward - mean) / spread for reward in scaled]


def centred(rewards: Sequence[float]) -> list[float]:
    """Without dividing by the spread, so that a group with a real gain teaches more than one of near misses."""
    mean = statistics.fmean(rewards) if min(rewards) < max(rewards) else rewards[0]
    return [reward - mean for reward in rewards]


def entropic(rewards: Sequence[float]) -> list[float]:
    """TTT-Discover's advantage, for the best of a group and not its mean. It tilts the group by ln 2 in KL."""
    if min(rewards) == max(rewards):
        return [0.0] * len(rewards)
    count, scaled = len(rewards), _between_0_and_1(rewards)

    def weights(beta: float) -> list[float]:
        return [math.exp(beta * (reward - 1)) for reward in scaled]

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


def _is_level(fitness: float, parent: float) -> bool:
    return math.isclose(fitness, parent, rel_tol=1e-12)


def _gain(fitness: float, parent: float) -> float:
    return min(max(fitness - parent, 0.0), sys.float_info.max)


def _squashed(excess: float) -> float:
    """0 up to an excess of 0, and then rising towards 1 so slowly that floats of any size stay apart."""
    size = math.log1p(min(max(excess, 0.0), sys.float_info.max))
    return size / (1 + size)


def _between_0_and_1(rewards: Sequence[float]) -> list[float]:
    """So that an advantage does not depend on the rewards' scale, however small their differences are."""
    low, high = min(rewards), max(rewards)
    return [(reward - low) / (high - low) for reward in rewards]


def _quantile(value: float, ordered: Sequence[float]) -> float:
    """In (0, 1), and rising strictly from each known value to the next."""
    return (bisect_left(ordered, value) + bisect_right(ordered, value) + 1) / (2 * len(ordered) + 2)


def _penalty(child: Attempt) -> float:
    assert child.status
    return PENALTIES[child.status]
