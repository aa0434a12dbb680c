"""The commands, for Python. Settings are keyword arguments with the names in docs/configuration.md.

Each function returns what its command prints with `--json`. Wrong input raises `UserError`, and a run that had to stop
raises `MachineError`.
"""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from upslope.envs import plugins
from upslope.envs.errors import MachineError, UserError
from upslope.envs.formats.user import build_task
from upslope.envs.loading import load_tasks
from upslope.envs.outcome import Outcome, Split
from upslope.envs.suites import members
from upslope.envs.verify.pool import VerifierPool
from upslope.rl import options
from upslope.rl.config import Settings, as_config
from upslope.rl.types import Edit, NoEdit, Refinement, Reply

if TYPE_CHECKING:
    from upslope.rl.runs.budget import Progress
    from upslope.rl.runs.queries import Queries

__all__ = [
    "Edit",
    "MachineError",
    "NoEdit",
    "Refinement",
    "Reply",
    "UserError",
    "add",
    "build_task",
    "distill",
    "evaluate",
    "export",
    "hint",
    "ideate",
    "judge",
    "open_run",
    "report",
    "score",
    "search",
    "show",
    "study",
    "train",
]
Name = str | os.PathLike[str]
Watcher = Callable[["Progress | str"], None]


def _silent(_: object) -> None:
    pass


def train(task: Name | Sequence[Name] | None = None, progress: Watcher = _silent, **settings: Any) -> dict[str, Any]:
    """Search and learn. `progress` is called after each step."""
    from upslope.rl import loop

    with _flags(task, settings) as flags:
        return loop.execute(options.command(flags, learns=True), progress) or {}


def search(task: Name | Sequence[Name] | None = None, progress: Watcher = _silent, **settings: Any) -> dict[str, Any]:
    """The same search, with the model frozen."""
    from upslope.rl import loop

    with _flags(task, settings) as flags:
        return loop.execute(options.command(flags), progress) or {}


def ideate(
    task: Name | None = None, progress: Watcher = _silent, solutions: int | None = None, **settings: Any
) -> dict[str, Any]:
    """A search in which each program is developed from a few unrelated words."""
    from upslope.rl import loop
    from upslope.rl.runs import launch
    from upslope.rl.runs.run import Run, exists

    with _flags(task, {"attempts": solutions} | settings) as flags:
        asked = options.command(flags)
        command = asked._replace(settings={"strategy": "rsdict-sf"} | asked.settings)
        if exists(folder := launch.resolve(command)[1]):
            with Run.open(folder) as run:  # A run that is continued keeps its strategy.
                command.settings.update({"strategy": run.config.strategy or "rsdict-sf"} | asked.settings)
        return loop.run_to_limit(command, progress)


def distill(runs: Name | Sequence[Name], out: Name, progress: Watcher = _silent, **settings: Any) -> dict[str, Any]:
    """Train an adapter on the improving edits of some runs."""
    from upslope.rl import distilling

    own = {name: settings.pop(name) for name in ("epochs", "batch") if name in settings}
    with _flags(None, settings | {"out": out}) as flags:
        return distilling.distill(_names(runs), options.gather(flags), progress, **own)


def score(task: Name, source: str | None = None, split: Split | None = None, **settings: Any) -> Outcome:
    """Score a program's text, by default the seed's."""
    with judge(task, **settings) as opened:
        if source is None and not opened.task.seed:
            raise UserError(f"{opened.task.id} has no seed, so name a program to score.")
        return opened.score(
            opened.task.seed if source is None else source, split or ("all" if opened.task.data else "search")
        )


def judge(task: Name, **settings: Any) -> VerifierPool:
    """Score many programs without starting the sandbox for each: `with judge(task) as j: j.score(source)`."""
    with _flags(task, settings) as flags:
        config = as_config(options.gather(flags))
        if members(config.task[0], format=config.format):
            raise UserError(f"{task} is a suite. Name one of its problems.")
        (loaded,) = load_tasks(config.task, config.param, config.data, config.timeout, format=config.format)
    return VerifierPool(loaded, config.sandbox, config.workers or 1)


def evaluate(
    checkpoints: Name | Sequence[Name], task: Name | Sequence[Name], progress: Watcher = _silent, **settings: Any
) -> dict[str, Any]:
    from upslope.rl.analysis import evaluation
    from upslope.rl.report.publishing import published

    own = {name: settings.pop(name) for name in evaluation.Plan._fields if name in settings}
    plan = evaluation.Plan(**own)._replace(parents_from=_names(own.get("parents_from") or []))
    with _flags(task, settings) as flags:
        return published(evaluation.evaluate(_names(checkpoints), options.gather(flags), progress, plan))


def study(
    name: Name, progress: Watcher = _silent, seeds: int | None = None, jobs: int | None = None, **settings: Any
) -> dict[str, Any]:
    from upslope.rl.analysis.study import conduct
    from upslope.rl.report.publishing import published

    with _flags(None, settings) as flags:
        return published(conduct(os.fspath(name), options.gather(flags), progress, jobs, seeds))


@contextmanager
def open_run(folder: Name) -> Iterator["Queries"]:
    """A run as it is at this moment, also while it goes on."""
    from upslope.rl.runs.queries import Queries
    from upslope.rl.runs.run import Run

    with Run.open(Path(folder).expanduser()) as run:
        yield Queries(run)


def show(folder: Name, attempt: int | str | None = None, task: str | None = None) -> dict[str, Any]:
    """One attempt, by its id or as "STEP.GROUP.SAMPLE". By default it is the best."""
    from upslope.rl.runs import showing

    with open_run(folder) as opened:
        is_best = attempt is None or str(attempt).lower() == "best"
        return showing.described(opened.run, opened.best(task) if is_best else opened.get(showing.id_of(str(attempt))))


def hint(folder: Name, text: str | None, task: str | None = None) -> dict[str, Any]:
    """Advice for a run's prompts, from its next step on. None withdraws the earlier hints."""
    from upslope.rl.runs import steering

    with open_run(folder) as opened:
        return steering.hint(opened.run, text, task)


def add(folder: Name, source: str, task: str | None = None) -> dict[str, Any]:
    """A program's text, which joins a run at its next step."""
    from upslope.rl.runs import steering

    with open_run(folder) as opened:
        return steering.add(opened.run, source, task)


def export(
    folder: Name, out: Name, forms: Sequence[str] = ("program",), top: int = 1, with_data: bool = False
) -> dict[str, Any]:
    from upslope.rl.exports import export

    with open_run(folder) as opened:
        return export(opened.run, Path(out).expanduser(), forms, top, with_data)


def report(folder: Name, out: Name | None = None) -> Path:
    from upslope.rl.report.page import write

    return write(Path(folder).expanduser(), Path(out).expanduser() if out else None)


@contextmanager
def _flags(task: Name | Sequence[Name] | None, settings: Settings) -> Iterator[Settings]:
    """Keyword arguments as flags. Plug-ins that are passed as objects are known only until the block ends."""
    flags = {"from" if name == "from_run" else name: value for name, value in settings.items() if value is not None}
    flags = {name: os.fspath(value) if isinstance(value, os.PathLike) else value for name, value in flags.items()}
    flags |= {"task": task} if task else {}
    flags |= {name: _names(flags[name]) for name in flags.keys() & {"task", "data", "report_to"}}
    with plugins.own_objects():
        yield flags


def _names(names: Name | Sequence[Name]) -> list[str]:
    return [os.fspath(name) for name in ([names] if isinstance(names, str | os.PathLike) else names)]
