"""Steps until a limit is reached, with an update after each if the run learns."""

import time
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

from upslope.envs.errors import UserError
from upslope.rl import checkpoints
from upslope.rl.config import Settings
from upslope.rl.generators import Generator
from upslope.rl.launch import open_search
from upslope.rl.progress import Budget, Progress
from upslope.rl.results import Results
from upslope.rl.run import Run
from upslope.rl.search import Search

if TYPE_CHECKING:
    from upslope.rl.trainer import Batch

Report = Callable[[Progress | str], None]


def execute(given: Settings, learns: bool, report: Report) -> dict[str, Any]:
    """Run `train` or `search` to its limit, and return the run's summary."""
    with open_search(given, learns) as search:
        run = search.run
        report(_opening(run))
        with Results(run, search.scorer.judges) as results:

            def each_step(progress: Progress | str) -> None:
                report(progress)
                results.refresh()

            (train if learns else explore)(search, each_step)
        return run.summary() | {"limit": Budget(run).reached()}


def explore(search: Search, report: Report) -> None:
    budget = Budget(search.run)
    if not budget.reached():
        generator = _frozen_generator(search.run)
        while not budget.reached():
            report(budget.charge(search.step(generator)))


def train(search: Search, report: Report) -> None:
    run, db, config = search.run, search.db, search.config
    start = checkpoints.newest(run.folder)
    saved = checkpoints.step_of(start) if start else 0
    _check_replayable(run, saved)
    db.forget_rollouts(saved)
    if saved == db.last_step() and Budget(run).reached():
        return

    from upslope.rl.generators.local import Local
    from upslope.rl.model import Model
    from upslope.rl.trainer import Trainer

    model = Model(config, start, trainable=True)
    generator, trainer = Local(model, config), Trainer(model, config, run.folder)
    if start and saved:
        checkpoints.restore_optimizer(start, trainer.optimizer)

    def update(step: int) -> Iterator["Batch"]:
        began = time.monotonic()
        yield db.rollouts(step)  # The trainer comes back for more once it has made the update.
        if step % config.checkpoint_every == 0:
            save(step)
        db.note_update(step, time.monotonic() - began, trainer.figures)

    def save(step: int) -> None:
        checkpoints.save(run.folder, step, model.network, trainer.optimizer, config.keep_checkpoints)
        db.forget_rollouts(step)

    def batches() -> Iterator["Batch"]:
        for step in range(saved + 1, db.last_step() + 1):
            report(f"Redoing the update of step {step}.")
            yield from update(step)
        budget = Budget(run)
        while not budget.reached():
            attempts = search.step(generator)
            yield from update(db.last_step())
            report(budget.charge(attempts))
        if db.rollouts(db.last_step()):
            save(db.last_step())

    trainer.learn(batches())


def _frozen_generator(run: Run) -> Generator:
    if run.config.endpoint:
        from upslope.rl.generators.endpoint import Endpoint

        return Endpoint(run.config)
    from upslope.rl.generators.local import Local
    from upslope.rl.model import Model

    _check_replayable(run, run.db.last_step())
    return Local(Model(run.config, checkpoints.newest(run.folder)), run.config)


def _check_replayable(run: Run, saved: int) -> None:
    last = run.db.last_step()
    lost = saved < last and not run.db.rollouts(saved + 1)
    if lost or saved > last or (run.config.checkpoint and not checkpoints.newest(run.folder)):
        raise UserError(
            f"The run {run.folder} is damaged: it has no checkpoint that fits step {last}. "
            f"`--from {run.folder} --out NEW` starts a new run from what it still has."
        )


def _opening(run: Run) -> str:
    config, step = run.config, run.db.last_step()
    seeds = ", ".join(f"{task.id} (seed {run.seed(task).score:.10g})" for task in run.tasks)
    what = f"{'Training' if run.learns else 'Searching with'} {config.model} on {seeds}"
    how = (
        f"{config.parents} parents x {config.samples} {config.edit} edits a step, on {config.endpoint or config.device}"
    )
    adapter = f"\nThe adapter comes from {config.checkpoint}." if config.checkpoint else ""
    if config.from_run and not config.checkpoint:
        adapter = f"\nOnly programs come from {config.from_run}: it has no adapter for this model."
    return f"{what}: {how}.{adapter}\n{f'Continuing after step {step} in' if step else 'Writing to'} {run.folder}."
