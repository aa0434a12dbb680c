"""The search's view of the closed steps: who can be a parent, and which scores have been seen."""

from bisect import bisect_left
from collections.abc import Sequence
from random import Random

from upslope.buffers.records import Attempt, Key
from upslope.buffers.samplers import Islands, Rank, Sampler
from upslope.rl.config import Config
from upslope.rl.run import Run


class Population:
    def __init__(self, run: Run) -> None:
        self.run, self.db = run, run.db
        self.known = {task.id: self.db.distinct_fitnesses(task.id) for task in run.tasks}
        self.samplers = {task.id: _new_sampler(run.config) for task in run.tasks}
        if self.db.last_step() >= 0:
            self.samplers = self.db.fact("samplers", dict[str, Sampler])

    def draw(self, task: str, random: Random) -> Attempt:
        return self.db.attempt(self.samplers[task].draw(random))

    def admit(self, newcomers: Sequence[Attempt], revised: Sequence[Attempt]) -> None:
        """Take in a step's programs, and the new scores of those that were run again."""
        for attempt in revised:
            self.samplers[attempt.task].remove(attempt.id)
        for attempt in {attempt.id: attempt for attempt in (*newcomers, *revised)}.values():
            if attempt.fitness is not None:
                self._add(attempt, attempt.fitness)
        for task in {attempt.task for attempt in revised}:
            self.known[task] = self.db.distinct_fitnesses(task, including_open_step=True)
            if any(attempt.fitness is None for attempt in revised) and (best := self.db.best(task)):
                self.samplers[task].remove(best.id)  # Those that failed may have crowded out all the rest.
                self._add(best, best.fitness or 0.0)

    def _add(self, attempt: Attempt, fitness: float) -> None:
        self.samplers[attempt.task].add(attempt.id, fitness, len(attempt.source or ""), Key.of(attempt.id).step == 0)
        known = self.known[attempt.task]
        place = bisect_left(known, fitness)
        if attempt.origin != "tuned" and known[place : place + 1] != [fitness]:
            known.insert(place, fitness)


def _new_sampler(config: Config) -> Sampler:
    if config.sampler == "rank":
        return Rank(config.mean_rank)
    return Islands(config.population, config.archive, [[] for _ in range(config.islands)])
