"""The search's view of the closed steps: which programs can be parents, and how far each task has come."""

import math
from bisect import bisect_left
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from random import Random
from typing import Any

import msgspec

from upslope.buffers import pareto, state, stats
from upslope.buffers.database import Database
from upslope.buffers.records import Attempt, Key, random_for
from upslope.buffers.samplers import Entry, Sampler
from upslope.envs.errors import UserError
from upslope.envs.task import Task

PROGRESS = 0.01  # The least gain that ends a stall, as a share of the gain over the seed.


@dataclass
class Standings:
    """The fitnesses that one task has reached. Rewards use them to tell a large gain from a small one."""

    seed: float
    seen: list[float]  # Each once, in rising order. A refiner's trials are left out.
    front: pareto.Front = field(default_factory=list)  # Only for a task with several objectives.

    @property
    def gain(self) -> float:
        """How far the model's replies have come from the seed."""
        return max(self.seen[-1] - self.seed, 0.0)


class Stall(msgspec.Struct):
    """The fitness that the search must get past, and for how many steps it has not."""

    fitness: float
    steps: int = 0
    since: int = 0  # The step of the last restart.


class Population:
    def __init__(
        self,
        db: Database,
        tasks: Sequence[str],
        new_sampler: Callable[[str], Sampler],
        can_be_parent: Callable[[Attempt], bool],
        restart_after: int,
        with_objectives: Sequence[Task] = (),
    ) -> None:
        self.with_objectives = {task.id: task for task in with_objectives}
        self.db, self.tasks = db, tasks
        self.new_sampler, self.can_be_parent, self.restart_after = new_sampler, can_be_parent, restart_after
        self.seeds = {task: db.attempt(Key(0, group).id) for group, task in enumerate(tasks)}
        self.standings = {task: self._standings(task) for task in tasks}
        self.samplers = {task: new_sampler(task) for task in tasks}
        self._unused_sampler = state.snapshot(self.samplers[tasks[0]])
        self.stalls = {task: Stall(self.standings[task].seed) for task in tasks}
        for task, stored in db.fact("samplers", dict[str, msgspec.Raw], missing="{}").items():
            self.samplers[task] = state.restore(self.samplers[task], stored)
        if restart_after:
            self.stalls |= db.fact("stalls", dict[str, Stall], missing="{}")

    def get(self, id: int) -> Attempt:
        return self.db.attempt(id)

    def draw_parents(self, step: int, count: int, seed: int) -> dict[Key, Attempt]:
        """A parent for each group of a step. Several tasks take turns, also from one step to the next."""
        parents = {}
        for group in range(count):
            key, task = Key(step, group), self.tasks[((step - 1) * count + group) % len(self.tasks)]
            parents[key] = self.draw(task, random_for(seed, "parent", key.id), group // len(self.tasks))
        return parents

    def draw(self, task: str, random: Random, turn: int = 0) -> Attempt:
        """`turn` counts the task's groups within the step."""
        id = self.samplers[task].draw(random, turn)
        found = list(self.db.select("id = ? AND +task = ?", id, task)) if isinstance(id, int) else []
        if not found:
            raise UserError(
                f"A sampler's `draw` must return the id of a program that was added, but it returned {id!r:.80}."
            )
        return found[0]

    def top(self, task: str, count: int, before: Key | None = None) -> list[Attempt]:
        """The best programs, the best first: those of the closed steps, or all those before a key."""
        return self.db.above(task, -math.inf, count, before or Key(self.db.last_step() + 1))

    def state(self) -> dict[str, Any]:
        """The facts from which a continued run builds the same population."""
        return {
            "samplers": {task: state.dump(each, self._unused_sampler) for task, each in self.samplers.items()},
            "stalls": self.stalls,
        }

    def admit(
        self,
        newcomers: Sequence[Attempt],
        revised: Sequence[Attempt],
        retired: Sequence[Attempt] = (),
        ends_a_step: bool = True,
    ) -> None:
        """Take in a step's programs. `revised` got new scores when they were run again, and `retired` are replaced."""
        revised_tasks = {attempt.task for attempt in revised}
        for task in revised_tasks:
            self.seeds[task] = self.get(self.seeds[task].id)
            self.standings[task].seed = self.seeds[task].fitness or 0.0
        for attempt in _once_each(newcomers):
            if attempt.origin == "reply" and (visit := getattr(self.samplers[attempt.task], "visit", None)):
                visit(attempt.parent, attempt.fitness)
        for attempt in (*revised, *retired):
            self.samplers[attempt.task].remove(attempt.id)
        for attempt in _once_each([*newcomers, *revised]):
            # A noisy best is run again beside each challenger, which must not bring it back after a restart.
            if not 0 < attempt.step <= self.stalls[attempt.task].since or (
                attempt.origin == "user" and not ends_a_step
            ):
                self._add(attempt)
        for task in revised_tasks:
            self.standings[task] = self._standings(task, including_open_step=True)
            # Programs that have now failed may have crowded all the valid ones out of the sampler.
            if any(attempt.fitness is None for attempt in revised) and (best := self.db.confirmed_best(task)):
                self.samplers[task].remove(best.id)
                self._add(best)
            # A program that has lost its place on the front may have hidden others.
            for _, id in self.standings[task].front:
                if not 0 < Key.of(id).step <= self.stalls[task].since:
                    self.samplers[task].remove(id)
                    self._add(self.get(id))
        for task in dict.fromkeys(attempt.task for attempt in newcomers if ends_a_step):
            self._restart_if_stalled(task)

    def _standings(self, task: str, including_open_step: bool = False) -> Standings:
        seen = stats.distinct_fitnesses(self.db, task, including_open_step)
        described = self.with_objectives.get(task)
        front = stats.front(self.db, described, including_open_step) if described else []
        return Standings(self.seeds[task].fitness or 0.0, seen, front)

    def _add(self, attempt: Attempt) -> None:
        if (fitness := attempt.fitness) is None:
            return
        task, sampler, standings = attempt.task, self.samplers[attempt.task], self.standings[attempt.task]
        place = bisect_left(standings.seen, fitness)
        if attempt.origin != "tuned" and standings.seen[place : place + 1] != [fitness]:
            standings.seen.insert(place, fitness)
        described = self.with_objectives.get(task)
        point = pareto.point_of(described.spec.objectives, attempt.score, attempt.metrics) if described else None
        if point:
            standings.front = pareto.with_point(standings.front, point, attempt.id)
        if not self.can_be_parent(attempt):
            return
        # A task without a seed starts from an empty program, which is of no use once a real one scores better.
        if attempt.step and fitness > standings.seed and not self.seeds[task].source:
            sampler.remove(self.seeds[task].id)
        length, behaviour = len(attempt.program.code), self.db.behaviour(attempt.id)
        sampler.add(Entry(attempt.id, fitness, length, attempt.origin, attempt.parent, behaviour, point))
        stall = self.stalls[task]
        if fitness > stall.fitness + PROGRESS * (stall.fitness - standings.seed):
            self.stalls[task] = Stall(fitness, -1, stall.since)

    def _restart_if_stalled(self, task: str) -> None:
        """Only the parents start afresh. The best program stays on record, and the model keeps what it has learnt."""
        self.stalls[task].steps += 1
        if self.restart_after and self.stalls[task].steps >= self.restart_after:
            self.samplers[task] = self.new_sampler(task)
            self.stalls[task] = Stall(self.standings[task].seed, since=self.db.last_step() + 1)
            for initial in self.db.step(0):
                if initial.task == task:
                    self._add(initial)


def _once_each(attempts: Sequence[Attempt]) -> list[Attempt]:
    """Each at the place of its first mention, with the values of its last."""
    return list({attempt.id: attempt for attempt in attempts}.values())
