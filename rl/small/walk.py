"""A walk from solution to solution, by trying a step's moves again with new random arrays."""

from collections.abc import Callable, Mapping, Sequence
from itertools import cycle, islice
from random import Random
from typing import Any

import msgspec
import numpy as np

from upslope.buffers.records import Attempt
from upslope.buffers.samplers import Entry, Member
from upslope.envs.program import Program
from upslope.rl.small import move
from upslope.rl.small.tuning import fitness_of
from upslope.rl.types import Trials

ROUND = 8  # Trials from one solution. The last of them builds on the others.


class WalkSampler(msgspec.Struct, tag="walk"):
    """There is one parent: the best reply, or wherever the last walk ended, which may be a little worse."""

    edit: str = "move"
    here: Member | None = None

    def add(self, entry: Entry) -> None:
        ends_a_walk = entry.origin == "tuned" and self.edit == "move"
        if self.here is None or ends_a_walk or entry.fitness > self.here[0]:
            self.here = entry.fitness, entry.id

    def draw(self, random: Random, turn: int = 0) -> int:
        assert self.here
        return self.here[1]

    def remove(self, id: int) -> None:
        if self.here and self.here[1] == id:
            self.here = -1e308, id  # It stays the parent only until any other program comes.


class Walk:
    def __init__(
        self, trials: Trials, solution: Callable[[Attempt], Any], start: Attempt, resume: str, slack: float
    ) -> None:
        """`resume` is the code that hands a solution back, and `slack` the fitness that one step may lose."""
        self.trials, self.solution, self.here, self.resume, self.slack = trials, solution, start, resume, slack
        self.gains: dict[int, float] = {}  # The most that each move has gained.

    def go(self, moves: Mapping[int, str], budget: int) -> None:
        """Each move gets the same share of the trials, so that their gains can be compared."""
        turns = cycle(moves)
        for done in range(0, budget - 1, ROUND):
            if not (start := move.start_at(self.solution(self.here))):
                return
            ids = list(islice(turns, min(ROUND, budget - done) - 1))
            sources = [Program(move.redrawn(moves[id], self.trials.random), start).source for id in ids]
            self.advance(ids, self.trials.run([(self.here, source) for source in sources]))

    def advance(self, ids: Sequence[int], tried: Sequence[Attempt]) -> None:
        """Move to the best of some trials. A slightly worse one is accepted too, which leads out of shallow optima."""
        level = fitness_of(self.here)
        for id, each in zip(ids, tried, strict=True):
            self.gains[id] = max(fitness_of(each) - level, self.gains.get(id, -np.inf))
        ranked = sorted((each for each in tried if each.fitness not in (None, level)), key=fitness_of, reverse=True)
        if not ranked:
            return
        best = max([ranked[0], *self._build_on(ranked)], key=fitness_of)
        if fitness_of(best) > level - self.slack:
            self.here = best

    def _build_on(self, ranked: Sequence[Attempt]) -> list[Attempt]:
        """Try the sum of all moves that gained. If one did, double it, and if none did, reverse the smallest loss."""
        origin, gains = self._numbers(self.here), [each for each in ranked if fitness_of(each) > fitness_of(self.here)]
        ends = [self._numbers(each) for each in gains or ranked[:1]]
        change = sum(end - origin for end in ends if end.shape == origin.shape) * {0: -1, 1: 2}.get(len(gains), 1)
        start = move.start_at(origin + change)
        return self.trials.run([(self.here, Program(self.resume, start).source)]) if start else []

    def _numbers(self, attempt: Attempt) -> np.ndarray:
        return move.numbers(self.solution(attempt))
