"""Where a run stands against its limits."""

from collections.abc import Mapping
from dataclasses import dataclass
from statistics import fmean

from upslope.buffers import stats
from upslope.envs.outcome import Status
from upslope.rl.runs import failures, interventions
from upslope.rl.runs.run import Run
from upslope.rl.runs.spending import Meter
from upslope.rl.types import Batch


@dataclass(frozen=True)
class Progress:
    step: int
    best: dict[str, float | None]
    valid: float  # The share of the step's replies that got a score.
    improving: float  # The share that beat their parent.
    tokens: int
    seconds_left: float | None
    gap: float | None  # The mean mismatch between vLLM's log-probabilities and the trainer's.
    failure: str | None = None  # The commonest cause, in a step that had no valid reply.
    dollars: float | None = None


class Budget:
    """Limits are totals over the run's life, and are checked between steps. The meter holds the caps within one."""

    def __init__(self, run: Run, meter: Meter) -> None:
        self.meter = meter
        self.run, self.config, self.step = run, run.config, run.db.last_step()
        self.tokens, seconds = stats.spent(run.db)
        self.seconds, self.attempts = seconds.total, stats.closed_replies(run.db)

    def reached(self) -> str | None:
        """The name of a limit that the run has reached."""
        if self.meter.reached:
            return self.meter.reached
        if self.config.patience and self.step - self._last_news() >= self.config.patience:
            return "patience"
        if (target := self.config.target) is not None:
            bests = [(task, self.run.best(task, through_step=self.step).score) for task in self.run.tasks]
            if all(score is not None and task.fitness(score) >= task.fitness(target) for task, score in bests):
                return "target"
        return next((name for name, (used, limit) in self._limits().items() if used >= limit), None)

    @property
    def share(self) -> float:
        """How much of the run is done, by its nearest limit."""
        return min(max((used / limit if limit else 1 for used, limit in self._limits().values()), default=0.0), 1.0)

    def goes_on(self) -> bool:
        """Whether to run another step.

        One that has begun is always finished, so an interruption does not shorten a run.
        """
        within_steps = self.config.steps is None or self.step < self.config.steps
        return not self.reached() or (within_steps and bool(self.run.db.step(self.step + 1)))

    def may_run_ahead(self) -> bool:
        return self.config.ahead and not self.reached() and self.step + 1 != self.config.steps

    def charge(self, batch: Batch, training: Mapping[str, float]) -> Progress:
        """Count the step that has just ended. `training` holds the figures of its update, if there was one."""
        children = batch.children
        self.step, self.attempts = batch.step, self.attempts + len(children)
        tokens, seconds = stats.spent(self.run.db, since_step=self.step)
        self.tokens, self.seconds = self.tokens + tokens, self.seconds + seconds.total
        valid = fmean(child.status == Status.OK for child in children)
        improving = fmean(_beats(child.fitness, parent.fitness) for parent, group in batch.groups for child in group)
        left = [self.seconds * max(limit / used - 1, 0) for used, limit in self._limits().values() if used]
        best = {task.id: self.run.best(task).score for task in self.run.tasks}
        gap = training.get("gap") if self.config.generator == "vllm" else None
        failure = None if valid else failures.commonest(children)
        return Progress(
            self.step,
            best,
            valid,
            improving,
            self.tokens,
            min(left, default=None),
            gap,
            failure,
            self.meter.usage.dollars,
        )

    def _last_news(self) -> int:
        """The last step that found a better program, or after which the user changed something."""
        bests = [self.run.best(task, through_step=self.step).step for task in self.run.tasks]
        is_waiting = bool(interventions.waiting(self.run.folder))
        return max(*bests, self.step * is_waiting, *(each.step - 1 for each in interventions.recorded(self.run.db)))

    def _limits(self) -> dict[str, tuple[float, float]]:
        used = {
            "steps": self.step,
            "attempts": self.attempts,
            "minutes": self.seconds / 60,
            "tokens": self.meter.usage.reply_tokens,
        }
        used["cost"] = self.meter.usage.dollars or 0.0
        return {name: (used[name], limit) for name in used if (limit := getattr(self.config, name)) is not None}


def _beats(child: float | None, parent: float | None) -> bool:
    return child is not None and parent is not None and child > parent
