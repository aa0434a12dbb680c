"""Which programs get a step's tuning trials. The number of trials is fixed, so that searches can be compared."""

from collections.abc import Sequence
from typing import NamedTuple

from msgspec.structs import replace

from upslope.buffers.records import MAX_WIDTH, Attempt, Key
from upslope.rl import warm
from upslope.rl.config import Config
from upslope.rl.population import Population
from upslope.rl.runs.scoring import Scorer
from upslope.rl.small import move, tuning
from upslope.rl.small.tuning import Trials, fitness_of
from upslope.rl.small.walk import Walk

# What a shorter program, and a step of a walk, may lose, as shares of the gain over the seed.
PRUNING_LOSS, SLACK = 0.001, 0.004
STOCK_MOVES = ("spot * noise", "wave")  # For a run whose model writes none.


class Tuned(NamedTuple):
    credited: dict[int, Attempt]  # Each valid reply, by its id, at the best that its trials made of it.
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
        self.polished = [task for task in self.tasks if move.suits(task)]

    def step(self, step: int, replies: Sequence[Attempt]) -> Tuned:
        """Each part is one more group of the step. Their keys rise in the order of running, as twins need."""
        if not self.tasks:
            return Tuned({}, [], [])
        config, ids = self.config, [task.id for task in self.tasks]
        valid = [reply for reply in replies if reply.fitness is not None and reply.task in ids]
        first, rounds = config.parents + bool(config.fit_trials), range(config.tune_rounds)
        last = Key(step, first + len(rounds) + 1)
        if config.edit == "move":
            return self.walk(last, [reply for reply in valid if move.is_move(reply.source)])
        fitted = self.fit(Key(step, config.parents), valid) if config.fit_trials else {}
        children = [fitted.get(reply.id, reply) for reply in valid]
        improved = [best for turn in rounds for best in self.optimise(Key(step, first + turn), turn, children)]
        pruned = self.prune(Key(step, first + len(rounds)))
        # Begun at once, polishing would outrun the model's formulas before they had found a good place to start.
        if self.polished and step > config.polish_after:
            self.polish(last)
        return Tuned(fitted, [*fitted.values(), *improved], pruned)

    def fit(self, key: Key, valid: Sequence[Attempt]) -> dict[int, Attempt]:
        config, pairs = self.config, [(child, self.run.db.attempt(child.parent or 0)) for child in valid]
        spare = config.polish_trials if self.polished and key.step <= config.polish_after else 0
        return tuning.fit(Trials(self.scorer, key), pairs, min(config.fit_trials + spare, MAX_WIDTH))

    def optimise(self, key: Key, turn: int, children: Sequence[Attempt]) -> list[Attempt]:
        """In turn the step's best new program, and an established one."""
        trials = Trials(self.scorer, key)
        pairs, established = divmod(key.step * self.config.tune_rounds + turn, 2)
        task = self.tasks[pairs % len(self.tasks)].id
        new = sorted((child for child in children if child.task == task), key=lambda child: -(child.fitness or 0.0))
        start = new[turn // 2] if new[turn // 2 :] and not established else self.population.draw(task, trials.random)
        return tuning.optimise(trials, start)

    def prune(self, key: Key) -> list[Attempt]:
        trials = Trials(self.scorer, key)
        start = self.population.draw(self.tasks[key.step % len(self.tasks)].id, trials.random)
        if not (self.config.prune_trials and Key.of(start.id).step):  # A seed's idle terms are there to be edited.
            return []
        return tuning.prune(trials, start, self.config.prune_trials, PRUNING_LOSS * self.population.span(start.task))

    def polish(self, key: Key) -> None:
        """The result is on record, but is no parent: it would crowd out the formulas."""
        task = self.polished[key.step % len(self.polished)]
        # Not of the trials to come, which an interrupted step may have stored already.
        walk = self._walk_from(self.run.db.best(task.id, before=key) or self.run.seed(task), Trials(self.scorer, key))
        walk.go(dict(enumerate(move.program(walk.resume, each) for each in STOCK_MOVES)), self.config.polish_trials)

    def walk(self, key: Key, replies: Sequence[Attempt]) -> Tuned:
        """On each task, from the parent of its best reply. A reply is credited with the most that its move gained."""
        trials, tuned = Trials(self.scorer, key), Tuned({}, [], [])
        tasks = list(dict.fromkeys(reply.task for reply in replies))
        for task in tasks if self.config.polish_trials >= len(tasks) else []:
            own = [reply for reply in replies if reply.task == task]
            start = self.run.db.attempt(max(own, key=fitness_of).parent or 0)
            if self.config.sampler == "walk":  # Replies that were generated ahead have an older parent.
                start = self.population.draw(task, trials.random)
            walk, siblings = self._walk_from(start, trials), [reply for reply in own if reply.parent == start.id]
            walk.advance([reply.id for reply in siblings], siblings)
            moves = {reply.id: warm.detach(reply.source or "")[1] for reply in own}
            walk.go(moves, self.config.polish_trials // len(tasks) - 1)
            tuned.credited.update((reply.id, self._credited(reply, walk.gains.get(reply.id))) for reply in own)
            if walk.here.id >= key.id:
                tuned.improved.append(walk.here)
        return tuned

    def _credited(self, reply: Attempt, gain: float | None) -> Attempt:
        parent = self.run.db.attempt(reply.parent or 0)
        if gain is None or (fitness := fitness_of(parent) + gain) <= fitness_of(reply):
            return reply
        return replace(reply, fitness=fitness, score=self.run.task(reply.task).fitness(fitness))

    def _walk_from(self, start: Attempt, trials: Trials) -> Walk:
        resume = warm.resuming(self.run.task(start.task))
        return Walk(trials, start, resume, SLACK * self.population.span(start.task))
