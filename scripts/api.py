"""The commands, for Python. Settings are keyword arguments with the names in docs/configuration.md.

Each function returns what its command prints with `--json`. Wrong input raises `UserError`, and a run that had to stop
raises `MachineError`.
"""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from upslope.envs.errors import MachineError, UserError
from upslope.envs.loading import load_tasks
from upslope.envs.outcome import Outcome, Split
from upslope.envs.suites import members
from upslope.envs.verify.pool import VerifierPool
from upslope.rl.config import Settings, as_config, gather

if TYPE_CHECKING:
    from upslope.rl.runs.budget import Progress
    from upslope.rl.runs.queries import Queries

__all__ = [
    "MachineError",
    "UserError",
    "evaluate",
    "export",
    "ideate",
    "judge",
    "open_run",
    "report",
    "score",
    "search",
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

    return loop.execute(_given(task, settings), True, progress) or {}


def search(task: Name | Sequence[Name] | None = None, progress: Watcher = _silent, **settings: Any) -> dict[str, Any]:
    """The same search, with the model frozen."""
    from upslope.rl import loop

    return loop.execute(_given(task, settings), False, progress) or {}


def ideate(
    task: Name | None = None, progress: Watcher = _silent, solutions: int | None = None, **settings: Any
) -> dict[str, Any]:
    from upslope.rl import loop
    from upslope.rl.runs import launch
    from upslope.rl.runs.run import Run, exists

    given = _given(task, {"attempts": solutions} | settings)
    given |= {"words": str(Path(given["words"]).expanduser().resolve())} if "words" in given else {}
    strategy = "rsdict-sf"
    if exists(folder := launch.resolve({"strategy": strategy} | given, False)[1]):
        with Run.open(folder) as run:
            strategy = run.config.strategy or strategy
    return loop.lead({"strategy": strategy} | given, False, progress)


def score(task: Name, source: str | None = None, split: Split | None = None, **settings: Any) -> Outcome:
    """VerifierPool a program's text, by default the seed's."""
    with judge(task, **settings) as opened:
        if source is None and not opened.task.seed:
            raise UserError(f"{opened.task.id} has no seed, so name a program to score.")
        return opened.score(
            opened.task.seed if source is None else source, split or ("all" if opened.task.data else "search")
        )


def judge(task: Name, **settings: Any) -> VerifierPool:
    """For many programs: `with judge(task) as j: j.score(source)` keeps the sandbox warm."""
    config = as_config(_given(task, settings))
    if members(config.task[0]):
        raise UserError(f"{task} is a suite. Name one of its problems.")
    (loaded,) = load_tasks(config.task, config.param, config.data, config.timeout)
    return VerifierPool(loaded, config.sandbox, config.workers or 1)


def evaluate(
    checkpoints: Name | Sequence[Name], task: Name | Sequence[Name], progress: Watcher = _silent, **settings: Any
) -> dict[str, Any]:
    from upslope.rl.analysis import evaluation

    options = {name: settings.pop(name) for name in ("seeds", "k", "along", "jobs") if name in settings}
    return evaluation.evaluate(_names(checkpoints), _given(task, settings), progress, **options)


def study(
    name: Name, progress: Watcher = _silent, seeds: int | None = None, jobs: int | None = None, **settings: Any
) -> dict[str, Any]:
    from upslope.rl.analysis.study import conduct

    return conduct(os.fspath(name), _given(None, settings), progress, jobs, seeds)


@contextmanager
def open_run(folder: Name) -> Iterator["Queries"]:
    """A run as it is at this moment, also while it goes on."""
    from upslope.rl.runs.queries import Queries
    from upslope.rl.runs.run import Run

    with Run.open(Path(folder).expanduser()) as run:
        yield Queries(run)


def export(folder: Name, out: Name, forms: Sequence[str] = ("program",), top: int = 1) -> dict[str, Any]:
    from upslope.rl.exports import export

    with open_run(folder) as opened:
        return export(opened.run, Path(out).expanduser(), forms, top)


def report(folder: Name, out: Name | None = None) -> Path:
    from upslope.rl.report.page import write

    return write(Path(folder).expanduser(), Path(out).expanduser() if out else None)


def _given(task: Name | Sequence[Name] | None, settings: Settings) -> Settings:
    flags = {"from" if name == "from_run" else name: value for name, value in settings.items() if value is not None}
    flags = {name: os.fspath(value) if isinstance(value, os.PathLike) else value for name, value in flags.items()}
    flags |= {"task": task} if task else {}
    flags |= {name: _names(flags[name]) for name in flags.keys() & {"task", "data", "report_to"}}
    return gather(flags.pop("preset", None), flags.pop("config", None), flags)


def _names(names: Name | Sequence[Name]) -> list[str]:
    return [os.fspath(name) for name in ([names] if isinstance(names, str | os.PathLike) else names)]
