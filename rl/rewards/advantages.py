"""The built-in ways of turning a group's rewards into advantages."""

import math
import statistics
from collections.abc import Sequence


def standard(rewards: Sequence[float]) -> list[float]:
    """GRPO's advantage: the reward less the group's mean, over the group's standard deviation."""
    if min(rewards) == max(rewards):
        return [0.0] * len(rewards)
    scaled = _between_0_and_1(rewards)
    mean, spread = statistics.fmean(scaled), statistics.stdev(scaled)
    return [(reward - mean) / spread for reward in scaled]


def centred(rewards: Sequence[float]) -> list[float]:
    """The reward less the group's mean. A group with a real gain then teaches more than one of near misses."""
    mean = statistics.fmean(rewards) if min(rewards) < max(rewards) else rewards[0]
    return [reward - mean for reward in rewards]


def entropic(rewards: Sequence[float]) -> list[float]:
    """TTT-Discover's advantage, which aims at the best of a group and not at its mean.

    Each child is weighted by exp(beta * reward). Beta is found by bisection, so that the weights differ from uniform
    ones by a KL divergence of ln 2.
    """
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


def _between_0_and_1(rewards: Sequence[float]) -> list[float]:
    """Rescaled, so that an advantage does not depend on the rewards' scale, however small their differences are."""
    low, high = min(rewards), max(rewards)
    return [(reward - low) / (high - low) for reward in rewards]
