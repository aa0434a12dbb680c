"""Sends each step's metrics to TensorBoard or Weights & Biases, through Accelerate's trackers."""

import importlib.util
import os
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from statistics import fmean, median
from typing import Any

from upslope.buffers import stats
from upslope.buffers.records import Attempt
from upslope.envs.errors import UserError
from upslope.envs.outcome import Status
from upslope.rl.config import as_settings
from upslope.rl.runs.budget import Progress
from upslope.rl.runs.run import Run

PRIVATE_SETTINGS = ("request", "vllm")  # A user can put anything into these, such as a key.
STEP_METRIC = "train/global_step"
Log = Callable[[dict[str, float], int], None]  # It takes a step's metrics and the step's number.


def check(trackers: Sequence[str]) -> None:
    for name in trackers:
        if not importlib.util.find_spec(name):
            raise UserError(f"--report-to {name} needs its package: pip install {name}")


@contextmanager
def tracked(run: Run) -> Iterator[Callable[[Progress | str], None]]:
    """Yields a function that reports a finished step to the run's trackers. It works with or without a trainer."""
    if run.config.report_to:
        from accelerate import PartialState

        PartialState(cpu=run.config.device == "cpu")  # The trackers need this to exist, and a search has no trainer.
    openers = {"tensorboard": _tensorboard, "wandb": _wandb}
    with ExitStack() as stack:
        logs = [stack.enter_context(openers[name](run)) for name in dict.fromkeys(run.config.report_to)]

        def track(progress: Progress | str) -> None:
            if logs and isinstance(progress, Progress):
                figures = {f"train/{name}": value for name, value in _metrics(run, progress).items()}
                for log in logs:
                    log(figures, progress.step)

        yield track


def _variety_and_gains(run: Run, task: str, replies: Sequence[Attempt]) -> dict[str, float]:
    """These fall if training collapses into one safe, timid edit, even while the improving share rises."""
    valid = [each for each in replies if each.fitness is not None]
    parents = {id: run.db.attempt(id or 0).fitness or 0.0 for id in {each.parent for each in valid}}
    gains = [gain for each in valid if (gain := (each.fitness or 0.0) - parents[each.parent]) > 0]
    figures = {f"variety/{task}": len({run.db.behaviour(each.id) for each in valid}) / len(replies)} if replies else {}
    return figures | ({f"median_gain/{task}": median(gains), f"best_gain/{task}": max(gains)} if gains else {})


def _metrics(run: Run, progress: Progress) -> dict[str, Any]:
    replies = [attempt for attempt in run.db.step(progress.step) if attempt.origin == "reply"]
    figures: dict[str, Any] = {f"best_score/{id}": score for id, score in progress.best.items()}
    figures |= {f"share/{status}": fmean(reply.status == status for reply in replies) for status in Status}
    figures |= {"share/improving": progress.improving, "tokens": progress.tokens}
    figures |= {
        "reward": fmean(reply.reward or 0.0 for reply in replies),
        "reply_tokens": fmean(reply.tokens for reply in replies),
    }
    for task in run.tasks:
        figures |= _variety_and_gains(run, task.id, [each for each in replies if each.task == task.id])
    figures |= stats.training(run.db, progress.step)
    return {name: value for name, value in figures.items() if value is not None}


@contextmanager
def _tensorboard(run: Run) -> Iterator[Log]:
    """A continued run writes into the same folder, and so goes on with the same curves."""
    from accelerate.tracking import TensorBoardTracker

    folder = Path(os.environ.get("TENSORBOARD_LOGGING_DIR") or run.folder / "tensorboard").expanduser()
    tracker = TensorBoardTracker(folder.name, logging_dir=folder.parent)
    tracker.start()
    try:
        yield tracker.log
    finally:
        tracker.finish()


@contextmanager
def _wandb(run: Run) -> Iterator[Log]:
    """The id of the W&B run is kept in the database, so that a continued run reports to the same one."""
    import wandb
    from accelerate.tracking import WandBTracker

    if not (id := run.db.noted("wandb", str)):
        run.db.note({"wandb": (id := uuid.uuid4().hex)})
    settings = {key: value for key, value in as_settings(run.config).items() if key not in PRIVATE_SETTINGS}
    project, folder = os.environ.get("WANDB_PROJECT", "upslope"), os.environ.get("WANDB_DIR", run.folder)
    tracker = WandBTracker(project, id=id, name=run.folder.name, resume="allow", config=settings, dir=folder)
    try:
        tracker.start()
    except wandb.Error as error:
        raise UserError(f"Weights & Biases cannot start: {error}") from None
    exit_code = 1
    try:
        # W&B drops a row whose own step does not rise, so our step is a metric that the charts use as their axis.
        tracker.tracker.define_metric("*", step_metric=STEP_METRIC)
        yield lambda figures, step: tracker.log(figures | {STEP_METRIC: step})
        exit_code = 0
    finally:
        tracker.tracker.finish(exit_code=exit_code)
