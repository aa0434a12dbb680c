"""Gives each child of a group its reward and its advantage, with the run's plug-ins."""

import math
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any

from msgspec.structs import replace

from upslope.buffers.population import Population
from upslope.buffers.records import Attempt, Key
from upslope.envs.task import Task
from upslope.rl.registry import Bound
from upslope.rl.types import Child, Group


class Rewarder:
    def __init__(self, reward: Bound, advantage: Bound, lazy: int, tasks: Sequence[Task], programs: Population) -> None:
        self.reward, self.advantage, self.lazy = reward, advantage, lazy
        self.tasks, self.programs = {task.id: task for task in tasks}, programs

    def __call__(self, group: Group, credit: Mapping[int, Attempt]) -> Group:
        """`credit` holds the trials whose scores some children are rewarded for, in place of their own."""
        parent, children = group
        standings = self.programs.standings[parent.task]
        if parent.fitness is None:  # With --ahead, a parent may have failed its reruns since it was drawn.
            parent = _with_outcome_of(self.programs.seeds[parent.task], parent)
        counted = [_with_outcome_of(credit.get(child.id) or self._original(child), child) for child in children]
        earned = self.reward(parent, counted, task=self.tasks[parent.task], standings=standings)
        rewards = _numbers(earned, len(children), self.reward)
        advantages = _numbers(self.advantage(list(rewards)), len(children), self.advantage)
        rewarded = zip(children, rewards, advantages, strict=True)
        return Group(group.parent, [replace(child, reward=r, advantage=a) for child, r, a in rewarded])

    def _original(self, child: Child) -> Attempt:
        """A copy of a stored program counts as that program, unless `--lazy` says that it is to be penalised."""
        if child.duplicate_of is None or is_lazy(child, self.lazy):
            return child
        return self.programs.get(child.duplicate_of)


def is_lazy(duplicate: Child, level: int) -> bool:
    """Level 1 penalises a copy of the parent, 2 a copy of any earlier step's program, and 3 any copy."""
    assert duplicate.duplicate_of is not None
    is_of_earlier_step = Key.of(duplicate.duplicate_of).step < duplicate.step
    return level == 3 or duplicate.duplicate_of == duplicate.parent or (level == 2 and is_of_earlier_step)


def _with_outcome_of(other: Attempt, attempt: Attempt) -> Attempt:
    return replace(attempt, status=other.status, score=other.score, fitness=other.fitness, metrics=other.metrics)


def _numbers(result: Any, count: int, plugin: Bound) -> list[float]:
    if isinstance(result, Iterable) and not isinstance(result, str | Mapping | set):
        with suppress(TypeError, OverflowError):
            result = list(result)
            if len(result) == count and all(map(math.isfinite, result)):
                return list(map(float, result))
    raise plugin.wrong_result(result, f"a list of {count} finite numbers, one for each child")
