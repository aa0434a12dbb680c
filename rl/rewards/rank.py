"""The `rank` reward, which needs no bounds on the score and notices a gain of any size."""

from bisect import bisect_left, bisect_right
from collections.abc import Sequence

from upslope.buffers.population import Standings
from upslope.buffers.records import Attempt
from upslope.rl.rewards.penalties import is_unchanged, penalty


def reward(parent: Attempt, children: Sequence[Attempt], *, standings: Standings) -> list[float]:
    """Half is for a child's quantile among all fitnesses so far, and half for its quantile among its siblings.

    In a large database neighbouring quantiles are very close, which is why the siblings count too.
    """
    level = parent.fitness or 0.0
    siblings = sorted({child.fitness for child in children if child.fitness is not None})
    earned = {fitness: (_quantile(fitness, standings.seen) + _quantile(fitness, siblings)) / 2 for fitness in siblings}
    # An edit that changes nothing, such as `+ 0`, must not earn the parent's high rank. It ties with the next worse.
    unchanged = [fitness for fitness in siblings if is_unchanged(fitness, level)]
    worse = [earned[fitness] for fitness in siblings if fitness < level and fitness not in unchanged]
    earned |= dict.fromkeys(unchanged, max(worse, default=0.0))
    return [penalty(child) if child.fitness is None else earned[child.fitness] for child in children]


def _quantile(value: float, ordered: Sequence[float]) -> float:
    """It lies between 0 and 1, and rises strictly from each known value to the next."""
    return (bisect_left(ordered, value) + bisect_right(ordered, value) + 1) / (2 * len(ordered) + 2)
