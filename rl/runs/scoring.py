"""Getting a run's programs judged, and their outcomes stored."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from upslope.buffers.records import Attempt, Key
from upslope.envs.outcome import Outcome
from upslope.envs.task import Task
from upslope.envs.threads import Pool
from upslope.envs.verify.pool import VerifierPool
from upslope.rl import warm
from upslope.rl.runs.run import Run

RECENT = 256


class Scorer:
    def __init__(self, run: Run, judges: Mapping[str, VerifierPool]) -> None:
        self.run, self.db, self.judges = run, run.db, judges
        self.pool: Pool[int, Attempt, Outcome] = Pool(self._judge, threads=1)
        self.running: dict[int, Attempt] = {}
        self.recent: dict[int, Any] = {}  # Solutions that a walk may go on from, which are too many to store.
        if len(judges) == 1:  # The workers of several tasks would collide.
            judges[run.tasks[0].id].spread_over_cores()

    def begin(self, attempts: Sequence[Attempt], urgency: Callable[[Attempt], float] = lambda _: 0.0) -> None:
        """Start judging stored attempts, without waiting, and store any outcomes that have come in meanwhile."""
        self.pool.room = max(judge.capacity for judge in self.judges.values())
        waiting = [attempt for attempt in attempts if attempt.status is None and attempt.id not in self.running]
        duplicates = self.db.mark_duplicates(waiting)
        for attempt in sorted(waiting, key=urgency, reverse=True):
            if attempt.id not in duplicates:
                self.running[attempt.id] = attempt
                self.pool.submit(attempt.id, attempt, urgency(attempt))
        self._collect(wait_while=lambda: False)

    def finish(self, step: int) -> None:
        """VerifierPool whatever of a step is still waiting. It goes before any work of a later step."""
        self.begin(self.db.waiting(step), urgency=lambda _: 1e12)
        end = Key(step + 1).id
        self._collect(wait_while=lambda: any(id < end for id in self.running))

    def close(self) -> None:
        self.pool.close()

    def solution(self, attempt: Attempt) -> Any:
        """A valid program's solution. One that was not kept is worked out again."""
        if attempt.id in self.recent:
            return self.recent[attempt.id]
        kept, task = self.db.details(attempt.id).solution, self.run.task(attempt.task)
        if kept is None and self.db.details(self.run.seed(task).id).solution is not None:
            return self._judge(attempt).solution
        return kept

    def _collect(self, wait_while: Callable[[], bool]) -> None:
        for id, outcome in self.pool.results(wait_while):
            attempt = self.running.pop(id)
            if self.run.config.tune and self.run.config.polish_trials and warm.detach(attempt.source or "")[0]:
                self.recent[id] = outcome.solution
                if len(self.recent) > RECENT:
                    del self.recent[next(iter(self.recent))]
            self.db.finish(
                attempt, outcome, _fitness(self.run.task(attempt.task), outcome), keep=self.run.config.warm_start
            )

    def _judge(self, attempt: Attempt) -> Outcome:
        task, group = self.run.task(attempt.task), Key.of(attempt.id)._replace(sample=0)
        # Siblings share their random seeds, so that luck does not decide between them.
        seeds = self.run.seeds("noise", group, task.spec.repeats) if task.noisy else None
        return self.judges[task.id].score(attempt.source or "", seeds=seeds)


def _fitness(task: Task, outcome: Outcome) -> float | None:
    return None if outcome.score is None else task.fitness(outcome.score)
