"""Where a run stands against its limits."""

from collections.abc import Sequence
from dataclasses import dataclass

from upslope.buffers.records import Attempt
from upslope.envs.outcome import Status
from upslope.rl.runs.run import Run


@dataclass(frozen=True)
class Progress:
    step: int
    best: dict[str, float | None]
    valid: float  # Shares of the step's replies.
    improving: float
    tokens: int
    seconds_left: float | None
    gap: float | None  # Between vLLM's log-probabilities and the trainer's.


class Budget:
    """Limits are totals over the run's life, and are checked between steps."""

    def __init__(self, run: Run) -> None:
        self.run, self.config, self.step = run, run.config, run.db.last_step()
        self.tokens, seconds = run.db.spent()
        self.seconds, self.attempts = seconds.total, run.db.closed_replies()

    def reached(self) -> str | None:
        """The name of a limit that the run has reached."""
        if (target := self.config.target) is not None:
            bests = [(task, self.run.best(task, through_step=self.step).score) for task in self.run.tasks]
            if all(score is not None and task.fitness(score) >= task.fitness(target) for task, score in bests):
                return "target"
        return next((name for name, (used, limit) in self._limits().items() if used >= limit), None)

    def goes_on(self) -> bool:
        """A step that has begun is finished, so that an interruption does not change where the run ends."""
        within_steps = self.config.steps is None or self.step < self.config.steps
        return not self.reached() or (within_steps and bool(self.run.db.step(self.step + 1)))

    def may_run_ahead(self) -> bool:
        return self.config.ahead and not self.reached() and self.step + 1 != self.config.steps

    def charge(self, attempts: Sequence[Attempt], gap: float | None = None) -> Progress:
        """Count the step that has just ended."""
        self.step, self.attempts = self.step + 1, self.attempts + len(attempts)
        tokens, seconds = self.run.db.spent(since_step=self.step)
        self.tokens, self.seconds = self.tokens + tokens, self.seconds + seconds.total
        valid = sum(attempt.status == Status.OK for attempt in attempts) / len(attempts)
        parents = {id: self.run.db.attempt(id).fitness for id in {attempt.parent or 0 for attempt in attempts}}
        improving = sum(_beats(each.fitness, parents[each.parent or 0]) for each in attempts) / len(attempts)
        left = [self.seconds * max(limit / used - 1, 0) for used, limit in self._limits().values() if used]
        best = {task.id: self.run.best(task).score for task in self.run.tasks}
        return Progress(self.step, best, valid, improving, self.tokens, min(left, default=None), gap)

    def _limits(self) -> dict[str, tuple[float, float]]:
        used = {"steps": self.step, "attempts": self.attempts, "minutes": self.seconds / 60, "tokens": self.tokens}
        return {name: (used[name], limit) for name in used if (limit := getattr(self.config, name)) is not None}


def _beats(child: float | None, parent: float | None) -> bool:
    return child is not None and parent is not None and child > parent
