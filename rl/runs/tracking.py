"""Each step's metrics, for TensorBoard or Weights & Biases, through the callbacks behind the trainer's `report_to`."""

import importlib.util
import os
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from statistics import fmean
from typing import Any

from upslope.buffers import stats
from upslope.envs.errors import UserError
from upslope.envs.outcome import Status
from upslope.rl.config import as_settings
from upslope.rl.runs.budget import Progress
from upslope.rl.runs.run import Run


def check(trackers: Sequence[str]) -> None:
    for name in trackers:
        if not importlib.util.find_spec(name):
            raise UserError(f"--report-to {name} needs its package: pip install {name}")


@contextmanager
def tracked(run: Run) -> Iterator[Callable[[Progress | str], None]]:
    """`train` and `search` report alike, so this does not wait for a trainer."""
    if not run.config.report_to:
        yield lambda _: None
        return
    from transformers import TrainerControl, TrainerState, TrainingArguments
    from transformers.integrations import get_reporting_integration_callbacks

    state = TrainerState()
    arguments = TrainingArguments(str(run.folder), report_to="none", use_cpu=True), state, TrainerControl()
    with ExitStack() as stack:
        if "wandb" in run.config.report_to:
            stack.enter_context(_wandb_run(run))
        callbacks = [kind() for kind in get_reporting_integration_callbacks(run.config.report_to)]
        for callback in callbacks:
            # One folder for all of a run's life, so that a continued run goes on with the same curves.
            callback.logging_dir = getattr(callback, "logging_dir", None) or str(run.folder / "tensorboard")
            callback._initialized = True  # Its own set-up would record placeholder arguments as the run's.
            stack.callback(callback.on_train_end, *arguments)

        def track(progress: Progress | str) -> None:
            if isinstance(progress, Progress):
                state.global_step = progress.step
                for callback in callbacks:
                    callback.on_log(*arguments, logs=metrics(run, progress))

        yield track


def metrics(run: Run, progress: Progress) -> dict[str, Any]:
    replies = [attempt for attempt in run.db.step(progress.step) if attempt.origin == "reply"]
    figures: dict[str, Any] = {f"best_score/{id}": score for id, score in progress.best.items()}
    figures |= {f"share/{status}": fmean(reply.status == status for reply in replies) for status in Status}
    figures |= {"share/improving": progress.improving, "tokens": progress.tokens}
    figures |= {
        "reward": fmean(reply.reward or 0.0 for reply in replies),
        "reply_tokens": fmean(reply.tokens for reply in replies),
    }
    return figures | stats.training(run.db, progress.step)


def _wandb_run(run: Run) -> Any:
    import wandb

    if not (id := run.db.noted("wandb", str)):
        run.db.note({"wandb": (id := uuid.uuid4().hex)})
    settings = {key: value for key, value in as_settings(run.config).items() if key not in ("request", "vllm")}
    place: Any = {"project": os.environ.get("WANDB_PROJECT", "upslope"), "dir": os.environ.get("WANDB_DIR", run.folder)}
    try:
        tracked_run = wandb.init(id=id, name=run.folder.name, resume="allow", config=settings, **place)
    except wandb.Error as error:
        raise UserError(f"Weights & Biases cannot start: {error}") from None
    tracked_run.define_metric("*", step_metric="train/global_step")
    return tracked_run
