"""Steps until a limit is reached, with an update after each if the run learns."""

import os
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from functools import partial
from typing import TYPE_CHECKING, Any

from upslope.buffers.records import Attempt
from upslope.rl.config import Config, Settings, as_config
from upslope.rl.exports.best import Results
from upslope.rl.generators import Generator
from upslope.rl.runs import resume, tracking
from upslope.rl.runs.budget import Budget, Progress
from upslope.rl.runs.launch import open_search
from upslope.rl.runs.run import Run
from upslope.rl.search import Search
from upslope.rl.small.random_generator import RandomGenerator
from upslope.rl.training import checkpoints

if TYPE_CHECKING:
    from upslope.rl.training.trainer import Batch
    from upslope.rl.training.worker_group import WorkerGroup

MOST_REMARKS = 5  # Tasks. `check` shows those of the rest.
Report = Callable[[Progress | str], None]


def execute(given: Settings, learns: bool, report: Report) -> dict[str, Any] | None:
    """Run `train` or `search` to its limit. Returns the run's summary; of several processes, only the first does."""
    if int(os.environ.get("WORLD_SIZE", "1")) == 1:
        return lead(given, learns, report)
    from upslope.rl.training import model, worker_group

    on_cpu = given.get("device") == "cpu" or not model.has_gpu()
    with worker_group.joined(on_cpu, as_config(given).collective_seconds) as ours:
        return lead(given, learns, report, ours) if ours else None


def lead(given: Settings, learns: bool, report: Report, team: "WorkerGroup | None" = None) -> dict[str, Any]:
    with open_search(given, learns, report) as search, ExitStack() as stack:
        run = search.run
        report(_opening(run, team.processes if team else 1))
        with Results(run, search.scorer.judges) as results, tracking.tracked(run) as track:

            def each_step(progress: Progress | str) -> None:
                report(progress)
                track(progress)
                results.refresh()

            run.db.forget_rollouts((behind := resume.updates_missing(run)).start - 1)
            if behind or Budget(run).goes_on():
                if learns:
                    train(search, _generator(search, team, stack), behind, each_step)
                else:
                    explore(run, _frozen_step(search, team, stack), each_step)
        return run.summary() | {"limit": Budget(run).reached()}


def explore(run: Run, step: Callable[[bool], Sequence[Attempt]], report: Report) -> None:
    budget = Budget(run)
    while budget.goes_on():
        report(budget.charge(step(budget.may_run_ahead())))


def train(search: Search, team: "WorkerGroup", behind: range, report: Report) -> None:
    run, db, config, trainer = search.run, search.db, search.config, team.actor.trainer
    assert trainer

    def update(step: int, fresh: bool) -> Iterator["Batch"]:
        began, batch = time.monotonic(), db.rollouts(step)
        team.before_update(batch, fresh)
        yield batch  # The trainer comes back for more once it has made the update.
        if step % config.checkpoint_every == 0:
            save(step)
        db.note_update(step, time.monotonic() - began, trainer.figures)

    def save(step: int) -> None:
        team.check_adapters_agree()
        checkpoints.save(run.folder, step, team.actor.adapter_files(), trainer.optimizer, config.keep_checkpoints)
        db.forget_rollouts(step)

    def batches() -> Iterator["Batch"]:
        for step in behind:
            report(f"Redoing the update of step {step}.")
            yield from update(step, fresh=False)
        budget = Budget(run)
        while budget.goes_on():
            replies = search.step(team, budget.may_run_ahead())
            yield from update(db.last_step(), fresh=True)
            report(budget.charge(replies, trainer.figures["gap"] if config.generator == "vllm" else None))
        if db.rollouts(db.last_step()):
            save(db.last_step())
        team.dismiss()

    trainer.learn(batches())


def _frozen_step(search: Search, team: "WorkerGroup | None", stack: ExitStack) -> Callable[[bool], Sequence[Attempt]]:
    if not search.config.strategy:
        return partial(search.step, _generator(search, team, stack))
    from upslope.rl.ideation.step import Ideation

    ideation = Ideation(search, lambda config: _frozen(config, search.run, stack))
    return lambda _: ideation.step()


def _generator(search: Search, team: "WorkerGroup | None", stack: ExitStack) -> Any:
    if search.config.endpoint or search.config.generator == "random":
        return _frozen(search.config, search.run, stack)
    from upslope.rl.training.worker_group import WorkerGroup

    team = team or WorkerGroup()
    team.assemble(search.run, search.scorer.judges, stack)
    return team


def _frozen(config: Config, run: Run, stack: ExitStack) -> Generator:
    if config.generator == "random":
        return RandomGenerator()
    if config.endpoint:
        from upslope.rl.generators.endpoint import Endpoint

        return Endpoint(config)
    from upslope.rl.training.actor import Actor

    return Actor(config, run.folder, False, stack).generator


def _opening(run: Run, processes: int) -> str:
    config, step = run.config, run.db.last_step()
    seeds = ", ".join(f"{task.id} (seed {run.seed(task).score:.10g})" if task.seed else task.id for task in run.tasks)
    where = config.endpoint or f"{config.device} with {config.vllm_server or config.generator}"
    doing = {"train": "Training", "search": "Searching with", "ideate": "Ideating with"}[run.command]
    work = (
        f"{config.parents} solutions by {config.strategy}"
        if config.strategy
        else f"{config.parents} parents x {config.samples} {config.edit} edits"
    )
    lines = [
        f"{doing} {config.model} on {seeds}.",
        f"Each step has {work}, on {where}" + (f", in {processes} processes." if processes > 1 else "."),
    ]
    lines += [remark for task in run.tasks[:MOST_REMARKS] for remark in task.remarks if not step]
    if config.checkpoint:
        lines.append(f"The adapter comes from {config.checkpoint}.")
    elif config.from_run:
        lines.append(f"Only programs come from {config.from_run}: it has no adapter for this model.")
    return "\n".join([*lines, f"{f'Continuing after step {step} in' if step else 'Writing to'} {run.folder}."])
