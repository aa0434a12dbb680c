"""Runs steps until a limit is reached. A run that learns makes one update after each."""

import os
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack
from typing import TYPE_CHECKING, Any

from upslope.buffers.database import Database
from upslope.envs import progress
from upslope.rl import registry
from upslope.rl.assembly import Assembly
from upslope.rl.config import as_config
from upslope.rl.exports.best import BestFolder
from upslope.rl.generators import open_generator
from upslope.rl.options import PLUGINS, Command
from upslope.rl.registry import Plugin
from upslope.rl.runs import launch, provenance, resume, tracking
from upslope.rl.runs.budget import Budget, Progress
from upslope.rl.runs.run import Run
from upslope.rl.runs.scoring import groups_of
from upslope.rl.step import Search, step
from upslope.rl.types import Batch, Problem

if TYPE_CHECKING:
    from upslope.rl.training.worker_group import WorkerGroup

MOST_REMARKS = 5  # Remarks are printed for this many tasks. `check` shows those of the rest.
Report = Callable[[Progress | str], None]


def execute(command: Command, report: Report) -> dict[str, Any] | None:
    """Run a command to its limit, and return the run's summary. Of several ranks, only the first returns one."""
    if int(os.environ.get("WORLD_SIZE", "1")) == 1:
        return run_to_limit(command, report)
    from upslope.rl.training import model, worker_group

    on_cpu = command.settings.get("device") == "cpu" or not model.has_gpu()
    with worker_group.joined(on_cpu, as_config(command.settings).collective_seconds, open_generator) as workers:
        return run_to_limit(command, report, workers) if workers else None


def run_to_limit(command: Command, report: Report, workers: "WorkerGroup | None" = None) -> dict[str, Any]:
    with ExitStack() as stack:
        run, problems, plugins = stack.enter_context(launch.opened(command, report))
        with registry.blaming(plugins.values()):
            assembly = Assembly(run, problems, plugins, stack)
            if run.db.last_step() < 0:
                assembly.recorder.store_initial_programs()
        report(_opening(run, workers.processes if workers else 1))
        budget, unsaved = Budget(run, assembly.meter), resume.updates_missing(run)
        run.db.forget_rollouts(unsaved.start - 1)
        with BestFolder(run, problems) as best, tracking.tracked(run) as track:
            if unsaved or budget.goes_on():
                with registry.blaming(plugins.values()):
                    workers = _load_model(workers, run, problems, stack) if plugins["generator"].has_actor else None
                    search = assembly.search(workers or open_generator(run.config, stack))
                trainer = Learner(workers, run.db, run.config.checkpoint_every) if workers and run.learns else None
                for number in unsaved:
                    assert trainer
                    report(f"Redoing the update of step {number}.")
                    trainer.update(_stored_batch(run.db, number), is_fresh=False)
                for news in loop(search, trainer, budget, plugins.values()):
                    report(news)
                    track(news)
                    best.refresh()
        return run.summary() | {"limit": budget.reached()}


def loop(search: Search, trainer: "Learner | None", budget: Budget, plugins: Iterable[Plugin]) -> Iterator[Progress]:
    with progress.bar("run", done=budget.share) as show:
        while budget.goes_on():
            with registry.blaming(plugins):
                batch = step(search, budget.step + 1, budget.may_run_ahead())
            if batch is None:
                break
            figures = trainer.update(batch) if trainer else {}
            yield budget.charge(batch, figures)
            show(budget.share)
    if trainer:
        trainer.save(budget.step)


class Learner:
    """Makes a run's updates and checkpoints. A step's rollouts stay in the database until a checkpoint covers them."""

    def __init__(self, workers: "WorkerGroup", db: Database, checkpoint_every: int) -> None:
        self.workers, self.db, self.checkpoint_every = workers, db, checkpoint_every
        self.is_saved = True

    def update(self, batch: Batch, is_fresh: bool = True) -> dict[str, float]:
        """A batch is fresh if this very sampler generated it, so that its log-probabilities can be checked."""
        began = time.monotonic()
        figures = self.workers.update(batch.experience, is_fresh)
        self.is_saved = False
        if batch.step % self.checkpoint_every == 0:
            self.save(batch.step)
        self.db.note_update(batch.step, time.monotonic() - began, figures)
        return figures

    def save(self, step: int) -> None:
        if not self.is_saved:
            self.workers.save(step)
            self.db.forget_rollouts(step)
            self.is_saved = True


def _load_model(
    workers: "WorkerGroup | None", run: Run, problems: Sequence[Problem], stack: ExitStack
) -> "WorkerGroup":
    from upslope.rl.training.worker_group import WorkerGroup

    workers = workers or WorkerGroup(open_generator)
    workers.start(run.config, run.folder, run.learns, [problem.verifier for problem in problems], stack)
    provenance.record(run)
    return workers


def _stored_batch(db: Database, number: int) -> Batch:
    return Batch(number, groups_of(db.step(number), db), db.rollouts(number))


def _opening(run: Run, processes: int) -> str:
    config, last = run.config, run.db.last_step()
    seeds = ", ".join(f"{task.id} (seed {run.seed(task).score:.10g})" if task.seed else task.id for task in run.tasks)
    doing = {"train": "Training", "search": "Searching with", "ideate": "Ideating with"}[run.command]
    where = config.endpoint or f"{config.device} with {config.vllm_server or config.generator}"
    where += f", in {processes} processes" if processes > 1 else ""
    work = f"{config.parents} parents x {config.samples} {config.edit} edits"
    if config.strategy:
        work = f"{config.parents} solutions by {config.strategy}"
    lines = [f"{doing} {config.model} on {seeds}."]
    if config.preset:
        lines.append(f"The preset is {config.preset}.")
    lines.append(f"Each step has {work}, on {where}.")
    lines += [f"The {kind} is {name}." for kind in PLUGINS if registry.is_custom(name := getattr(config, kind))]
    if not last:
        lines += [remark for task in run.tasks[:MOST_REMARKS] for remark in task.remarks]
    if config.checkpoint:
        lines.append(f"The adapter comes from {config.checkpoint}.")
    elif config.from_run:
        lines.append(f"Only programs come from {config.from_run}: it has no adapter for this model.")
    lines.append(f"Continuing after step {last} in {run.folder}." if last else f"Writing to {run.folder}.")
    return "\n".join(lines)
