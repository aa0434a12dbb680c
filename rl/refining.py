"""Runs a step's refiner, which improves on the children by trials that need no model."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from upslope.buffers.records import MAX_WIDTH, Attempt, Key, random_for
from upslope.envs.errors import UserError
from upslope.envs.program import Program
from upslope.rl.registry import Bound
from upslope.rl.runs.scoring import Scorer
from upslope.rl.types import Child, Group, Refinement, Trials


class Refining(NamedTuple):
    refiner: Bound
    scorer: Scorer
    parents: int
    seed: int

    def __call__(self, step: int, groups: Sequence[Group]) -> Refinement:
        """Trials are stored as further groups of the step, after those of the replies."""
        children = [child for group in groups for child in group.children]
        result = self.refiner(children, StoredTrials(self.scorer, Key(step, self.parents), self.seed))
        match result:
            case Refinement([*programs], Mapping() as credit, [*replaced]):
                if all(isinstance(each, Attempt) for each in [*programs, *credit.values(), *replaced]):
                    return result
        raise self.refiner.wrong_result(result, "an `api.Refinement` of programs that `trials.run` gave")


def none(children: Sequence[Child], trials: Trials) -> Refinement:
    """The default refiner, which leaves the children as the model wrote them."""
    return Refinement()


class StoredTrials:
    """One group of trials. After an interruption a refiner asks for the same ones again, and gets those stored."""

    def __init__(self, scorer: Scorer, key: Key, seed: int) -> None:
        self._scorer, self._seed, self._count = scorer, seed, 0
        self.key, self.random = key, random_for(seed, "tuning", key.id)

    def group(self, offset: int) -> "StoredTrials":
        return StoredTrials(self._scorer, Key(self.key.step, self.key.group + offset), self._seed)

    def run(self, variants: Sequence[tuple[Attempt, str]]) -> list[Attempt]:
        """A variant starts from the same solution as its original, unless its code has a solution of its own."""
        trials = []
        for original, source in variants:
            if self._count == MAX_WIDTH or self.key.group >= MAX_WIDTH:
                raise UserError(f"A refiner may use {MAX_WIDTH:,} groups in a step, with as many trials in each.")
            code, start = Program.parse(source)
            source = source if start else Program(code, original.program.start).source
            trials.append(Attempt(self.key.id + self._count, original.task, "tuned", original.id, source=source))
            self._count += 1
        return self._scorer.score(trials)
