"""Which programs get a step's tuning trials. The number of trials is fixed, so that searches can be compared."""

from collections.abc import Sequence
from typing import NamedTuple

from upslope.buffers.records import MAX_WIDTH, Attempt, Key
from upslope.rl import tuning, warm
from upslope.rl.config import Config
from upslope.rl.population import Population
from upslope.rl.scoring import Scorer

PRUNING_LOSS = 0.001  # What a shorter program may lose, as a share of the gain over the seed.


class Tuned(NamedTuple):
    fitted: dict[int, Attempt]  # Each valid reply, by its id, with the best numbers found for its edit.
    improved: list[Attempt]
    pruned: list[Attempt]  # Each takes the place of its parent.


def trials_per_step(config: Config) -> int:
    """At most."""
    rounds = config.tune_rounds * tuning.POPULATION * tuning.GENERATIONS
    return config.fit_trials + rounds + config.prune_trials + config.polish_trials if config.tune else 0


class Tuner:
    def __init__(self, population: Population, scorer: Scorer) -> None:
        self.population, self.scorer, self.run, self.config = population, scorer, scorer.run, scorer.run.config
        self.tasks = [task for task in self.run.tasks if task.is_python and self.config.tune]
        self.polished = [task for task in self.tasks if task.spec.resume and not task.noisy]

    def step(self, step: int, replies: Sequence[Attempt]) -> Tuned:
        """Each part is one more group of the step. Their keys rise in the order of running, as twins need."""
        if not self.tasks:
            return Tuned({}, [], [])
        config, ids = self.config, [task.id for task in self.tasks]
        valid = [reply for reply in replies if reply.fitness is not None and reply.task in ids]
        first, rounds = config.parents + bool(config.fit_trials), range(config.tune_rounds)
        fitted = self.fit(Key(step, config.parents), valid) if config.fit_trials else {}
        children = [fitted.get(reply.id, reply) for reply in valid]
        improved = [best for turn in rounds for best in self.optimise(Key(step, first + turn), turn, children)]
        pruned = self.prune(Key(step, first + len(rounds)))
        # Begun at once, polishing would outrun the model's formulas before they had found a good place to start.
        if self.polished and step > config.polish_after:
            self.polish(Key(step, first + len(rounds) + 1))
        return Tuned(fitted, improved, pruned)

    def fit(self, key: Key, valid: Sequence[Attempt]) -> dict[int, Attempt]:
        config, pairs = self.config, [(child, self.run.db.attempt(child.parent or 0)) for child in valid]
        spare = config.polish_trials if self.polished and key.step <= config.polish_after else 0
        return tuning.fit(tuning.Trials(self.scorer, key), pairs, min(config.fit_trials + spare, MAX_WIDTH))

    def optimise(self, key: Key, turn: int, children: Sequence[Attempt]) -> list[Attempt]:
        """In turn the step's best new program, and an established one."""
        trials = tuning.Trials(self.scorer, key)
        pairs, established = divmod(key.step * self.config.tune_rounds + turn, 2)
        task = self.tasks[pairs % len(self.tasks)].id
        new = sorted((child for child in children if child.task == task), key=lambda child: -(child.fitness or 0.0))
        start = new[turn // 2] if new[turn // 2 :] and not established else self.population.draw(task, trials.random)
        return tuning.optimise(trials, start)

    def prune(self, key: Key) -> list[Attempt]:
        trials = tuning.Trials(self.scorer, key)
        start = self.population.draw(self.tasks[key.step % len(self.tasks)].id, trials.random)
        if not (self.config.prune_trials and Key.of(start.id).step):  # A seed's idle terms are there to be edited.
            return []
        return tuning.prune(trials, start, self.config.prune_trials, PRUNING_LOSS * self.population.span(start.task))

    def polish(self, key: Key) -> None:
        """The result is on record, but is no parent: it would crowd out the formulas."""
        task = self.polished[key.step % len(self.polished)]
        # Not of the trials to come, which an interrupted step may have stored already.
        best = self.run.db.best(task.id, before=key) or self.run.seed(task)
        tuning.polish(tuning.Trials(self.scorer, key), best, self.config.polish_trials, warm.resuming(task) or "")
