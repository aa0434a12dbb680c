"""The `tuner` refiner. A small model is useful for structure and poor at numbers, so trials do the numbers.

This module decides which programs get a step's trials. Their number is fixed, so that searches can be compared.
"""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from msgspec.structs import replace

from upslope.buffers.population import Population
from upslope.buffers.records import MAX_WIDTH, Attempt
from upslope.envs.errors import UserError
from upslope.envs.task import Task
from upslope.rl.small import move, tuning
from upslope.rl.small.focus import Focus
from upslope.rl.small.tuning import fitness_of
from upslope.rl.small.walk import Walk
from upslope.rl.types import Refinement, Trials

# What a shorter program, and one step of a walk, may lose, as shares of the gain over the seed.
PRUNING_LOSS, SLACK = 0.001, 0.004
STOCK_MOVES = ("spot * noise", "wave")  # For polishing, where the model writes no moves.


@dataclass
class Tuner:
    tasks: Sequence[Task]
    programs: Population
    solution: Callable[[Attempt], Any]
    edit: str
    reward: str
    sampler: str
    tune_rounds: int
    fit_trials: int
    prune_trials: int
    polish_trials: int
    polish_after: int

    def __post_init__(self) -> None:
        self.tunable = {task.id: task for task in self.tasks if task.is_python}
        self.movable = [id for id, task in self.tunable.items() if move.suits(task)]

    @staticmethod
    def check(*, parents: int, tune_rounds: int, fit_trials: int, prune_trials: int, polish_trials: int) -> None:
        if parents + tune_rounds + 3 * bool(fit_trials or prune_trials or polish_trials) > MAX_WIDTH:
            raise UserError(f"--parents and --tune-rounds together must be below {MAX_WIDTH - 2:,}.")

    @staticmethod
    def ignores(*, edit: str) -> dict[str, str]:
        names = ["tune_rounds", "fit_trials", "prune_trials", "polish_after"] if edit == "move" else []
        return dict.fromkeys(names, move.ONLY_FOR_FORMULAS)

    @staticmethod
    def most_trials(*, tune_rounds: int, fit_trials: int, prune_trials: int, polish_trials: int) -> int:
        return tune_rounds * tuning.POPULATION * tuning.GENERATIONS + fit_trials + prune_trials + polish_trials

    def __call__(self, children: Sequence[Attempt], trials: Trials) -> Refinement:
        """Each kind of trial is a group of its own. They run in the order of their ids, as duplicates require."""
        if not self.tunable:
            return Refinement()
        valid = [child for child in children if child.fitness is not None and child.task in self.tunable]
        first_round = int(bool(self.fit_trials))
        pruning, walking = (trials.group(first_round + self.tune_rounds + n) for n in range(2))
        if self.edit == "move":
            return self.walk(walking, [child for child in valid if move.is_move(child.source)])
        fitted = self.fit(trials, valid) if self.fit_trials else {}
        improved, best_forms = list(fitted.values()), [fitted.get(child.id, child) for child in valid]
        for turn in range(self.tune_rounds):
            improved += self.optimise(trials.group(first_round + turn), turn, best_forms)
        pruned = self.prune(pruning)
        # Begun at once, polishing would outrun the model's formulas before they had found a good place to start.
        if self.movable and trials.key.step > self.polish_after:
            self.polish(walking)
        if self.edit == "line" and self.reward == "gain":
            # The gain from a bare number is the tuner's. Rewarding it would teach the model to write only numbers.
            fitted = {child.id: fitted[child.id] for child in valid if fitted and names_a_variable(child.reply or "")}
        return Refinement([*improved, *pruned], fitted, [self.programs.get(short.parent or 0) for short in pruned])

    def fit(self, trials: Trials, valid: Sequence[Attempt]) -> dict[int, Attempt]:
        """Until polishing begins, its trials are spent here."""
        pairs = [(child, self.programs.get(child.parent or 0)) for child in valid]
        spare = self.polish_trials if self.movable and trials.key.step <= self.polish_after else 0
        return tuning.fit(trials, pairs, min(self.fit_trials + spare, MAX_WIDTH))

    def optimise(self, trials: Trials, turn: int, children: Sequence[Attempt]) -> list[Attempt]:
        """The rounds alternate between the step's best new programs and established ones."""
        pairs, established = divmod(trials.key.step * self.tune_rounds + turn, 2)
        task = list(self.tunable)[pairs % len(self.tunable)]
        new = sorted((child for child in children if child.task == task), key=lambda child: -(child.fitness or 0.0))
        start = new[turn // 2] if new[turn // 2 :] and not established else self.programs.draw(task, trials.random)
        return tuning.optimise(trials, start, self.programs.get, self._focus(task))

    def prune(self, trials: Trials) -> list[Attempt]:
        start = self.programs.draw(list(self.tunable)[trials.key.step % len(self.tunable)], trials.random)
        if not (self.prune_trials and start.step):  # A seed's idle terms are there to be edited.
            return []
        tolerance = PRUNING_LOSS * self.programs.standings[start.task].gain
        return tuning.prune(trials, start, self.prune_trials, tolerance, self._focus(start.task))

    def polish(self, trials: Trials) -> None:
        """Walk from the best solution. The result is stored, but is no parent: it would crowd out the formulas."""
        task = self.movable[trials.key.step % len(self.movable)]
        # An interrupted step may have stored some of the trials to come, so only earlier programs are considered.
        (best,) = self.programs.top(task, 1, before=trials.key)
        walk = self._walk_from(best, trials)
        walk.go(dict(enumerate(move.code_for(walk.resume, each) for each in STOCK_MOVES)), self.polish_trials)

    def walk(self, trials: Trials, children: Sequence[Attempt]) -> Refinement:
        """Walk from the parent of each task's best child. A child is credited with the most that its move gained."""
        tasks, ends, credit = list(dict.fromkeys(child.task for child in children)), [], dict[int, Attempt]()
        if self.polish_trials < len(tasks):
            return Refinement()
        for task in tasks:
            own = [child for child in children if child.task == task]
            start = self.programs.get(max(own, key=fitness_of).parent or 0)
            if self.sampler == "walk":  # Children that were generated ahead have an older parent.
                start = self.programs.draw(task, trials.random)
            walk, siblings = self._walk_from(start, trials), [child for child in own if child.parent == start.id]
            walk.advance([child.id for child in siblings], siblings)
            walk.go({child.id: child.program.code for child in own}, self.polish_trials // len(tasks) - 1)
            credit |= {child.id: self._credited(child, walk.gains.get(child.id)) for child in own}
            if walk.here.id >= trials.key.id:
                ends.append(walk.here)
        return Refinement(ends, credit)

    def _focus(self, task: str) -> Focus:
        """A capable model may have put its numbers anywhere."""
        return self.tunable[task].spec.formulas if self.edit in ("line", "constant") else ()

    def _credited(self, child: Attempt, gain: float | None) -> Attempt:
        parent = self.programs.get(child.parent or 0)
        if gain is None or (fitness := fitness_of(parent) + gain) <= fitness_of(child):
            return child
        return replace(child, fitness=fitness, score=self.tunable[child.task].fitness(fitness))

    def _walk_from(self, start: Attempt, trials: Trials) -> Walk:
        slack = SLACK * self.programs.standings[start.task].gain
        return Walk(trials, self.solution, start, move.resuming(self.tunable[start.task]), slack)


def names_a_variable(reply: str) -> bool:
    """Whether the line that finishes an edit is more than a number."""
    return bool(re.search(r"(?<![\w.])[a-zA-Z_]\w*\b(?![.(])", re.split(r"[\n#]", reply)[0]))
