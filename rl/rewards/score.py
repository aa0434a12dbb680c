"""ThetaEvolve's reward: the score, its reciprocal when minimising, or the score mapped by `--shaping`.

ThetaEvolve clips these, which makes scores tie and can put a valid program below a failure. Here the reward keeps
rising beyond both ends of its range, ever more slowly, and stays above the mildest penalty.
"""

import math
import sys
from collections.abc import Mapping, Sequence

from upslope.buffers.records import Attempt
from upslope.envs.errors import UserError, suggest
from upslope.envs.loading import built_in_ids
from upslope.envs.task import Task
from upslope.rl.config import Shaping
from upslope.rl.rewards.penalties import PENALTIES, penalty

TOP = 10.0  # Unshaped rewards are compressed above this.
BELOW_ZERO = -max(PENALTIES.values())  # The room for scores below the range.


class ScoreReward:
    def __init__(self, shaping: Mapping[str, Shaping]) -> None:
        self.shaping = shaping

    @staticmethod
    def check(*, shaping: Mapping[str, Shaping], tasks: Sequence[Task]) -> None:
        known = {*built_in_ids(), *(task.id for task in tasks)}  # A preset shapes tasks that a run may not have.
        for id, each in shaping.items():
            if id not in known:
                raise UserError(f"--shaping names '{id}', which is no task of this run. {suggest(id, known)}")
            if not (0 < each.scale < 1e9 and math.isfinite(each.high - each.low)):
                raise UserError(f"The shaping of {id} needs finite numbers, and a `scale` above 0.")

    def __call__(self, parent: Attempt, children: Sequence[Attempt], *, task: Task) -> list[float]:
        maximise, shaping = task.direction == "max", self.shaping.get(task.id)
        earned, previous = dict[float, float](), -BELOW_ZERO
        for score in sorted({child.score for child in children if child.score is not None}, reverse=not maximise):
            reward = _shaped(score, maximise, shaping) if shaping else _plain(score, maximise)
            earned[score] = previous = max(reward, math.nextafter(previous, math.inf))  # Rounding must not make a tie.
        return [penalty(child) if child.score is None else earned[child.score] for child in children]


def _plain(score: float, maximise: bool) -> float:
    if maximise:
        return min(max(score, 0.0), TOP) + _squashed(score - TOP) - BELOW_ZERO * _squashed(-score)
    return 1 / max(score, 1 / TOP) + _squashed(1 / TOP - score)


def _shaped(score: float, maximise: bool, shaping: Shaping) -> float:
    position = (score - shaping.low if maximise else shaping.high - score) / (shaping.high - shaping.low)
    inside = shaping.scale * min(max(position, 0.0), 1.0) ** shaping.power
    return inside + _squashed(position - 1) - BELOW_ZERO * _squashed(-position)


def _squashed(excess: float) -> float:
    """0 up to an excess of 0, and then rising towards 1 so slowly that floats of any size stay apart."""
    size = math.log1p(min(max(excess, 0.0), sys.float_info.max))
    return size / (1 + size)
