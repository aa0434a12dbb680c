"""Running the searches of a comparison, several at a time. Each is an ordinary run, so none is ever done twice."""

import hashlib
import os
import re
import signal
import warnings
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import as_completed
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from upslope.envs import files
from upslope.envs.errors import MachineError
from upslope.envs.machine import usable_cores
from upslope.envs.task import Task
from upslope.envs.verify.pool import VerifierPool
from upslope.envs.watchdog import end_with
from upslope.rl import loop
from upslope.rl.analysis.comparison import Cell
from upslope.rl.config import Settings, as_config
from upslope.rl.runs import create, resume
from upslope.rl.small import move
from upslope.rl.training import checkpoints


class Job(NamedTuple):
    cell: Cell
    settings: Settings
    learns: bool


class Identity(NamedTuple):
    statement: str
    scoring: dict[str, Any]
    movable: bool  # It decides what edits and trials a search can have.


def identity(task: Task, settings: Settings) -> Identity:
    """All that the task's scores depend on. Finding it out also shows that the task can start."""
    with VerifierPool(task, as_config(settings).sandbox, workers=1) as judge:
        movable = not move.obstacle(judge, create.score_seeds(judge)[0].solution)
        return Identity(task.spec.statement, resume.identify(task, judge.verifier_files()), movable)


def job(
    task: Task, known: Identity, arm: str, seed: int, settings: Settings, learns: bool, free: Sequence[str] = ()
) -> Job:
    """The run's folder is named after all that decides it, apart from the `free` settings."""
    settings = settings | {"task": [task.name], "param": task.spec.params, "seed": seed}
    deciding = {
        key: value for key, value in settings.items() if key not in ("out", "seed", "workers", "checkpoint", *free)
    }
    adapter = "checkpoint" in settings and files.digest(
        checkpoints.locate(settings["checkpoint"]) / checkpoints.WEIGHTS
    )
    problem = known if known.movable else known[:2]  # Moves rename the runs of no other task.
    digest = hashlib.sha256(msgspec.json.encode([deciding, learns, adapter, problem], order="sorted")).hexdigest()[:8]
    name = re.sub(r"[^\w.-]+", "-", arm).strip("-.")[:60]
    return Job(Cell(task.id, arm, seed, f"{task.id}/{name}-{digest}-seed{seed}"), settings, learns)


def run_all(jobs: Sequence[Job], folder: Path, at_once: int | None) -> Iterator[tuple[Job, dict[str, Any]]]:
    """Each job with its run's summary, as they finish."""
    count = min(at_once or _fitting(jobs), len(jobs))
    if count == 1:
        yield from ((each, _run(each, folder, {})) for each in jobs)
        return
    import loky

    warnings.filterwarnings("ignore", "A worker was restarted")  # loky takes a loaded model for a leak.
    cores = max(1, usable_cores() // count)
    pool = loky.ProcessPoolExecutor(
        count, initializer=_follow, initargs=[os.getpid()], env={"OMP_NUM_THREADS": str(cores)}
    )
    try:
        running = {pool.submit(_run, each, folder, {"workers": cores}): each for each in jobs}
        yield from ((running[future], future.result()) for future in as_completed(running))
        pool.shutdown()
    except loky.BrokenProcessPool:
        raise MachineError("a search's process died, perhaps short of memory; lower --jobs") from None
    finally:
        pool.shutdown(kill_workers=True)


def _fitting(jobs: Sequence[Job]) -> int:
    """A core and the memory of a small model for each. A GPU or a server is used to the full by one search."""
    import psutil

    from upslope.rl import defaults
    from upslope.rl.training import model

    distinct: Mapping[str, Job] = {each.cell.arm: each for each in jobs}
    configs = [defaults.complete(each.settings, each.learns) for each in distinct.values()]
    if any(config.device == "cuda" or config.endpoint or config.generator == "vllm" for config in configs):
        return 1
    sizes = [model.describe(config.model or "").parameters for config in configs if config.generator != "random"]
    return max(1, min(usable_cores(), psutil.virtual_memory().available // (2**31 + 12 * max(sizes, default=0))))


def _run(job: Job, folder: Path, defaults: Settings) -> dict[str, Any]:
    return loop.lead(defaults | job.settings | {"out": str(folder / job.cell.run)}, job.learns, report=lambda _: None)


def _follow(parent: int) -> None:
    """Ctrl-C is for the parent to handle, and a search does not outlive it."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    end_with(parent, signal.SIGKILL)
