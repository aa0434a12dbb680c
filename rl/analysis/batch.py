"""Runs the searches of a comparison, several at a time. Each is an ordinary run, so a finished one is reused."""

import copy
import hashlib
import os
import pickle
import re
import signal
import uuid
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import as_completed
from contextlib import ExitStack, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import cloudpickle
import msgspec

from upslope.envs import files, plugins, progress
from upslope.envs.errors import MachineError, UserError
from upslope.envs.machine import usable_cores
from upslope.envs.task import Task
from upslope.envs.verify.pool import VerifierPool
from upslope.envs.watchdog import end_with
from upslope.rl import defaults, effects, loop, options, registry
from upslope.rl.analysis.comparison import Cell
from upslope.rl.config import Settings, as_config
from upslope.rl.options import Command
from upslope.rl.runs import create, launch, plugin_records, resume, validation
from upslope.rl.training import checkpoints


class Job(NamedTuple):
    cell: Cell
    settings: Settings
    learns: bool


def identity(task: Task, settings: Settings) -> list[Any]:
    """Everything about a task that a search depends on. Working it out also shows that the task can start."""
    with VerifierPool(task, as_config(settings).sandbox, workers=1) as verifier:
        create.score_seeds(verifier)
        scoring = resume.identify(task, verifier.verifier_files())
    # A `resume` decides what edits and trials a search can have.
    return [task.spec.statement, scoring, *([True] if task.spec.resume else [])]


def job(
    task: Task, known: list[Any], arm: str, seed: int, settings: Settings, learns: bool, free: Sequence[str] = ()
) -> Job:
    """One search. Its folder is named after everything that affects its result, except the settings in `free`."""
    settings = settings | {"task": [task.name], "param": task.spec.params, "seed": seed}
    ignored = ("out", "seed", "workers", "checkpoint", *free)
    deciding = {key: value for key, value in settings.items() if key not in ignored}
    # A plug-in counts by its code, so that an edited one never gets the results of the old.
    deciding |= {kind: _version_of(kind, each) for kind, each in plugin_records.describe(settings).items()}
    adapter = "checkpoint" in settings and files.digest(
        checkpoints.locate(settings["checkpoint"]) / checkpoints.WEIGHTS
    )
    digest = hashlib.sha256(msgspec.json.encode([deciding, learns, adapter, known], order="sorted")).hexdigest()[:8]
    name = re.sub(r"[^\w.-]+", "-", arm).strip("-.")[:60]
    return Job(Cell(task.id, arm, seed, f"{task.id}/{name}-{digest}-seed{seed}"), settings, learns)


def _version_of(kind: str, record: plugin_records.Record) -> list[str | None]:
    """An object counts by its contents too. If they cannot be read, its runs are never reused."""
    if not record.name.startswith(plugins.OBJECT):
        return [record.name, record.digest]
    try:
        return [record.name, hashlib.sha256(cloudpickle.dumps(plugins.load(kind, record.name))).hexdigest()]
    except (pickle.PicklingError, TypeError):
        return [record.name, uuid.uuid4().hex]


def check_have_effect(names: Iterable[str], jobs: Sequence[Job], where: str = "") -> None:
    """Raise an error for a setting that none of these runs would use. It is enough if one of them uses it."""
    idle = {name: "" for name in names if options.fields()[name].needs}
    for each in {(each.cell.task, each.cell.arm): each for each in jobs}.values():
        if not idle:
            return
        with ExitStack() as stack, TemporaryDirectory() as nowhere:
            config = launch.new(Path(nowhere), Command(each.settings, each.learns), stack, lambda _: None).config
        unused = effects.unused(config, each.learns, validation.load_plugins(config))
        idle = {name: unused[name] for name in idle if name in unused}
    if idle and jobs:
        raise UserError(where + next(iter(idle.values())))


def run_all(jobs: Sequence[Job], folder: Path, at_once: int | None) -> Iterator[tuple[Job, dict[str, Any]]]:
    """Yield each job with its run's summary, as they finish."""
    with progress.bar("searches", len(jobs)) as show:
        for done, finished in enumerate(_run_each(jobs, folder, at_once), 1):
            show(done)
            yield finished


def _run_each(jobs: Sequence[Job], folder: Path, at_once: int | None) -> Iterator[tuple[Job, dict[str, Any]]]:
    count, objects = min(at_once or _fitting(jobs), len(jobs)), plugins.objects.get({})
    if count == 1:
        yield from ((each, _run(each, folder, {}, objects)) for each in jobs)
        return
    import loky

    warnings.filterwarnings("ignore", "A worker was restarted")  # loky mistakes a loaded model for a memory leak.
    cores = max(1, usable_cores() // count)
    pool = loky.ProcessPoolExecutor(
        count, initializer=_follow, initargs=[os.getpid()], env={"OMP_NUM_THREADS": str(cores), "TQDM_DISABLE": "1"}
    )
    try:
        running = {pool.submit(_run, each, folder, {"workers": cores}, objects): each for each in jobs}
        yield from ((running[future], future.result()) for future in as_completed(running))
        pool.shutdown()
    except loky.BrokenProcessPool:
        raise MachineError("a search's process died, perhaps short of memory; lower --jobs") from None
    finally:
        pool.shutdown(kill_workers=True)


def _fitting(jobs: Sequence[Job]) -> int:
    """How many searches can run at once.

    Each needs a core and the memory for its model. One search is enough to keep a GPU or a server busy.
    """
    import psutil

    largest = 0
    for each in {each.cell.arm: each for each in jobs}.values():
        config = defaults.complete(each.settings, each.learns)
        if config.device == "cuda" or config.generator in ("endpoint", "vllm") or registry.is_custom(config.generator):
            return 1
        if config.generator == "transformers":
            from upslope.rl.training.architectures import describe

            largest = max(largest, describe(config.model or "").parameters)
    return max(1, min(usable_cores(), psutil.virtual_memory().available // (2**31 + 12 * largest)))


def _run(job: Job, folder: Path, shared: Settings, objects: Mapping[str, Any]) -> dict[str, Any]:
    """`objects` are the plug-ins that were passed to the API, which another process does not have."""
    settings = shared | job.settings | {"out": str(folder / job.cell.run)}
    with suppress(TypeError):
        objects = copy.deepcopy(objects)  # What one search teaches an object must not reach the next.
    with plugins.own_objects(objects):
        return loop.run_to_limit(Command(settings, job.learns), report=lambda _: None)


def _follow(parent: int) -> None:
    """Set up a worker process. It leaves Ctrl-C to its parent, and ends when the parent does."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    end_with(parent, signal.SIGKILL)
