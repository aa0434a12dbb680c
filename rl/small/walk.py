"""Trials that walk from solution to solution, by a step's moves."""

from collections.abc import Mapping, Sequence
from itertools import cycle, islice

import numpy as np

from upslope.buffers.records import Attempt
from upslope.rl import warm
from upslope.rl.small import move
from upslope.rl.small.tuning import Trials, fitness_of

ROUND = 8  # Trials from one solution. The last of them builds on the others.


class Walk:
    def __init__(self, trials: Trials, start: Attempt, resume: str, slack: float) -> None:
        self.trials, self.here, self.resume, self.slack = trials, start, resume, slack
        self.gains: dict[int, float] = {}  # The most that each move has gained.

    def go(self, moves: Mapping[int, str], budget: int) -> None:
        """Each move gets the same share of the trials, so that their gains can be compared."""
        turns = cycle(moves)
        for done in range(0, budget - 1, ROUND):
            if not (start := move.start_at(self.trials.scorer.solution(self.here))):
                return
            ids = list(islice(turns, min(ROUND, budget - done) - 1))
            sources = [warm.attach(start, move.redrawn(moves[id], self.trials.random)) for id in ids]
            self.advance(ids, self.trials.run([(self.here, source) for source in sources]))

    def advance(self, ids: Sequence[int], tried: Sequence[Attempt]) -> None:
        """Go to the best of some tries from here. A slightly worse one will do, which leads out of shallow optima."""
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
        """All gains together, a single one twice over, or else the smallest loss backwards."""
        origin, gains = self._numbers(self.here), [each for each in ranked if fitness_of(each) > fitness_of(self.here)]
        ends = [self._numbers(each) for each in gains or ranked[:1]]
        change = sum(end - origin for end in ends if end.shape == origin.shape) * {0: -1, 1: 2}.get(len(gains), 1)
        start = move.start_at(origin + change)
        return self.trials.run([(self.here, warm.attach(start, self.resume))]) if start else []

    def _numbers(self, attempt: Attempt) -> np.ndarray:
        return warm.numbers(self.trials.scorer.solution(attempt))
