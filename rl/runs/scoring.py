"""Holds the attempts of the steps that are still open, has them scored, and stores each outcome as it comes in."""

from collections.abc import Callable, Collection, Mapping, Sequence
from functools import cache
from itertools import groupby
from typing import Any

from msgspec.structs import replace

from upslope.buffers.database import Database
from upslope.buffers.fingerprint import fingerprint_of
from upslope.buffers.records import Attempt, Key, Rollout, random_for
from upslope.envs import progress
from upslope.envs.errors import UserError
from upslope.envs.outcome import Outcome, Status
from upslope.envs.threads import Pool
from upslope.envs.verify.pool import VerifierPool
from upslope.rl.types import Group

RECENT_SOLUTIONS = 256
STEP_URGENCY = 1e7  # More than any program's seconds, so that all of an earlier step is scored before a later one.


class Scorer:
    def __init__(
        self, db: Database, verifiers: Mapping[str, VerifierPool], seed: int, learns: bool, keeps_solutions: bool
    ) -> None:
        self.db, self.verifiers, self.seed = db, verifiers, seed
        self.learns, self.keeps_solutions = learns, keeps_solutions
        # What an interruption left. Only the next step can be open, and with --ahead the one after it.
        steps = db.last_step() + 1, db.last_step() + 2
        self._open = {attempt.id: attempt for step in steps for attempt in db.step(step)}
        self._rollouts = db.rollouts(steps[0]) | db.rollouts(steps[1])
        self._running: set[int] = set()
        self._recent: dict[int, Any] = {}  # Solutions that a refiner may go on from. They are too many to store.
        self._pool: Pool[int, Attempt, Outcome] = Pool(self._evaluate, threads=1)
        if len(verifiers) == 1:  # The workers of several tasks would be pinned to the same cores.
            next(iter(verifiers.values())).spread_over_cores()

    def resume(self, step: int) -> Collection[int]:
        """Go on scoring what is already stored of a step, and return the ids of all that is."""
        self._start(stored := self._of(step))
        return {attempt.id for attempt in stored}

    def submit(self, attempts: Sequence[Attempt], rollouts: Mapping[int, Rollout] = {}) -> None:
        """Store new attempts and start scoring them, without waiting."""
        attempts = list(map(self._with_fingerprint, attempts))
        if self.learns and any(each.origin == "reply" and each.id not in rollouts for each in attempts):
            raise UserError("The generator gave a reply without a rollout, so the model cannot be trained on it.")
        rollouts = rollouts if self.learns else {}
        self.db.add(attempts, rollouts)
        self._open |= {attempt.id: attempt for attempt in attempts}
        self._rollouts |= rollouts
        self._start(attempts)

    def wait(self, step: int) -> list[Attempt]:
        """All attempts of a step, in order, once they have their outcomes."""
        self.resume(step)
        end = Key(step + 1).id
        total = len(self._of(step))
        with progress.bar("scoring", total, done=total - sum(id < end for id in self._running)) as show:

            def is_running() -> bool:
                show(total - (left := sum(id < end for id in self._running)))
                return left > 0

            self._collect(wait_while=is_running)
        return self._of(step)

    def groups(self, step: int) -> list[Group]:
        """A step's scored children, with their parents."""
        return groups_of(self.wait(step), self.db)

    def score(self, trials: Sequence[Attempt]) -> list[Attempt]:
        """Store and score a refiner's trials, and wait for them. Those that are already stored are not run again."""
        self.submit([trial for trial in trials if trial.id not in self._open])
        self._start([self._open[trial.id] for trial in trials])
        ids = {trial.id for trial in trials}
        self._collect(wait_while=lambda: not ids.isdisjoint(self._running))
        return [self._open[trial.id] for trial in trials]

    def rollouts(self, step: int) -> dict[int, Rollout]:
        return {id: rollout for id, rollout in self._rollouts.items() if Key.of(id).step == step}

    def forget(self, step: int) -> None:
        """Let go of a step that has been closed."""
        for attempt in self._of(step):
            del self._open[attempt.id]
            self._rollouts.pop(attempt.id, None)

    def solution(self, attempt: Attempt) -> Any:
        """A valid program's solution, or None if its task has none. One that was not kept is worked out again."""
        if attempt.id in self._recent:
            return self._recent[attempt.id]
        seed = Key(0, list(self.verifiers).index(attempt.task))
        kept = self.db.details(attempt.id).solution
        if kept is None and self.db.details(seed.id).solution is not None:
            return self._evaluate(self.db.attempt(attempt.id)).solution
        return kept

    def close(self) -> None:
        self._pool.close()

    def _of(self, step: int) -> list[Attempt]:
        return [self._open[id] for id in sorted(self._open) if self._open[id].step == step]

    def _with_fingerprint(self, attempt: Attempt) -> Attempt:
        if attempt.source is None:
            return attempt
        return replace(attempt, fingerprint=fingerprint_of(self.verifiers[attempt.task].task, attempt.source))

    def _start(self, attempts: Sequence[Attempt]) -> None:
        """Duplicates are not run. A slow parent's children go first, because they are likely to be slow too."""
        self._pool.room = max(verifier.capacity for verifier in self.verifiers.values())
        waiting = [attempt for attempt in attempts if attempt.status is None and attempt.id not in self._running]
        for id, original in self.db.mark_duplicates(waiting).items():
            if id in self._open:
                no_outcome: dict[str, Any] = {"score": None, "fitness": None, "feedback": "", "metrics": {}}
                self._open[id] = replace(self._open[id], status=Status.DUPLICATE, duplicate_of=original, **no_outcome)
        seconds_of = cache(lambda parent: 0.0 if parent is None else self.db.seconds(parent))
        for attempt in sorted(waiting, key=lambda attempt: -seconds_of(attempt.parent)):
            if self._open[attempt.id].status is None:
                self._running.add(attempt.id)
                self._pool.submit(attempt.id, attempt, seconds_of(attempt.parent) - STEP_URGENCY * attempt.step)
        self._collect(wait_while=lambda: False)

    def _collect(self, wait_while: Callable[[], bool]) -> None:
        for id, outcome in self._pool.results(wait_while):
            self._running.remove(id)
            if id not in self._open or (attempt := self._open[id]).status:
                continue  # It turned out to be a duplicate while it ran.
            if not self.keeps_solutions and attempt.program.start:
                self._recent[id] = outcome.solution
                if len(self._recent) > RECENT_SOLUTIONS:
                    del self._recent[next(iter(self._recent))]
            task = self.verifiers[attempt.task].task
            fitness = None if outcome.score is None else task.fitness(outcome.score)
            self._open[id] = self.db.finish(attempt, outcome, fitness, keep=self.keeps_solutions)

    def _evaluate(self, attempt: Attempt) -> Outcome:
        verifier, seeds = self.verifiers[attempt.task], None
        if verifier.task.noisy:  # Siblings share their random seeds, so that luck does not decide between them.
            group = Key.of(attempt.id)._replace(sample=0)
            seeds = random_for(self.seed, "noise", group.id).sample(range(1 << 31), verifier.task.spec.repeats)
        return verifier.score(attempt.source or "", seeds=seeds)


def groups_of(attempts: Sequence[Attempt], db: Database) -> list[Group]:
    """The replies among a step's attempts, by group. A parent is read afresh, as reruns may have changed its score."""
    children = [attempt for attempt in attempts if attempt.origin == "reply"]
    siblings = [list(group) for _, group in groupby(children, key=lambda child: Key.of(child.id).group)]
    return [Group(db.attempt(group[0].parent or 0), group) for group in siblings]
