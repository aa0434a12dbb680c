"""The search's view of the closed steps: who can be a parent, which scores were seen, and whether it has stalled."""

from bisect import bisect_left
from collections.abc import Sequence
from random import Random

import msgspec

from upslope.buffers.records import Attempt, Key
from upslope.buffers.samplers import Diverse, Entry, Islands, Puct, Rank, Sampler, Seeds, Walker
from upslope.rl import warm
from upslope.rl.config import Config
from upslope.rl.runs.run import Run

PROGRESS = 0.01  # The least gain that ends a stall, as a share of the gain over the seed.


class Stall(msgspec.Struct):
    """The fitness that the search must get past, and for how many steps it has not."""

    fitness: float
    steps: int = 0
    since: int = 0  # The step of the last restart.


class Population:
    def __init__(self, run: Run) -> None:
        self.run, self.db = run, run.db
        self.known = {task.id: self.db.distinct_fitnesses(task.id) for task in run.tasks}
        self.floors = {task.id: run.seed(task).fitness or 0.0 for task in run.tasks}
        self.samplers = {task.id: _new_sampler(run.config) for task in run.tasks}
        self.stalls = {id: Stall(floor) for id, floor in self.floors.items()}
        if self.db.last_step() >= 0:
            self.samplers = self.db.fact("samplers", dict[str, Sampler])
        if self.db.last_step() >= 0 and run.config.restart_after:
            self.stalls = self.db.fact("stalls", dict[str, Stall])

    def draw(self, task: str, random: Random, turn: int = 0) -> Attempt:
        """`turn` counts the task's groups within the step."""
        return self.db.attempt(self.samplers[task].draw(random, turn))

    def span(self, task: str) -> float:
        """How far the model's replies have come from the seed: the scale on which a gain is large or small."""
        return max(self.known[task][-1] - self.floors[task], 0.0)

    def admit(self, newcomers: Sequence[Attempt], revised: Sequence[Attempt], retired: Sequence[Attempt] = ()) -> None:
        """Take in a step's programs, and the new scores of those that were run again."""
        for task in {attempt.task for attempt in revised}:
            self.floors[task] = self.run.seed(self.run.task(task)).fitness or 0.0
        for attempt in {attempt.id: attempt for attempt in newcomers}.values():
            if isinstance(sampler := self.samplers[attempt.task], Puct) and attempt.origin == "reply":
                sampler.visit(attempt.parent or 0, attempt.fitness)
        for attempt in (*revised, *retired):
            self.samplers[attempt.task].remove(attempt.id)
        for attempt in {attempt.id: attempt for attempt in (*newcomers, *revised)}.values():
            # A noisy best is run again beside each challenger, which must not bring it back after a restart.
            if attempt.fitness is not None and not 0 < Key.of(attempt.id).step <= self.stalls[attempt.task].since:
                self._add(attempt, attempt.fitness)
        for task in {attempt.task for attempt in revised}:
            self.known[task] = self.db.distinct_fitnesses(task, including_open_step=True)
            if any(attempt.fitness is None for attempt in revised) and (best := self.db.confirmed_best(task)):
                self.samplers[task].remove(best.id)  # Those that failed may have crowded out all the rest.
                self._add(best, best.fitness or 0.0)
        for task in dict.fromkeys(attempt.task for attempt in newcomers):
            self._restart_if_stalled(task)

    def _add(self, attempt: Attempt, fitness: float) -> None:
        known = self.known[attempt.task]
        place = bisect_left(known, fitness)
        if attempt.origin != "tuned" and known[place : place + 1] != [fitness]:
            known.insert(place, fitness)
        (start, body), config = warm.detach(attempt.source or ""), self.run.config
        if start and config.edit in ("line", "constant") and not config.warm_start:
            return  # A polished solution has no formula to edit.
        sampler, seed = self.samplers[attempt.task], Key.of(attempt.id).step == 0
        if not seed and fitness > self.floors[attempt.task] and not self.run.task(attempt.task).seed:
            sampler.remove(self.run.seed(self.run.task(attempt.task)).id)  # The statement alone has done its part.
        behaviour = self.db.behaviour(attempt.id) if isinstance(sampler, Diverse | Puct) else ""
        imported, walked = attempt.origin == "imported", attempt.origin == "tuned" and config.edit == "move"
        sampler.add(Entry(attempt.id, fitness, len(body), seed, attempt.parent, behaviour, imported, walked))
        stall = self.stalls[attempt.task]
        if fitness > stall.fitness + PROGRESS * (stall.fitness - self.floors[attempt.task]):
            self.stalls[attempt.task] = Stall(fitness, -1, stall.since)

    def _restart_if_stalled(self, task: str) -> None:
        """Only the parents start afresh. The best program stays on record, and the model keeps what it has learnt."""
        self.stalls[task].steps += 1
        if self.run.config.restart_after and self.stalls[task].steps >= self.run.config.restart_after:
            self.samplers[task] = _new_sampler(self.run.config)
            self.stalls[task] = Stall(self.floors[task], since=self.db.last_step() + 1)
            for first in self.db.step(0):
                if first.task == task and first.fitness is not None:
                    self._add(first, first.fitness)


def _new_sampler(config: Config) -> Sampler:
    samplers: dict[str, Sampler] = {
        "rank": Rank(config.mean_rank),
        "diverse": Diverse(config.mean_rank),
        "islands": Islands(config.population, config.archive, [[] for _ in range(config.islands)]),
        "puct": Puct(config.archive),
        "seeds": Seeds(),
        "walk": Walker(),
    }
    return samplers[config.sampler]
